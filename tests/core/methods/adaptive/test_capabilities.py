"""What the default method does beyond a majority vote, on synthetic inputs."""

import random
from statistics import fmean

import pytest
from synthetic_pools import generate_pool, get_accepted_fillers, invent_word

from consense.stream.api import Slot, validate

SLOT = "attribute"
ENTITY = "Norvane"
UNTYPED = Slot("single")


def make_answer(entity, system, filler, **fields):
    return {"entity": entity, "slot": SLOT, "system": system, "filler": filler, **fields}


def make_assessment(entity, filler, is_correct):
    return {"entity": entity, "slot": SLOT, "filler": filler, "correct": is_correct}


def validate_key(slot, fillers, assessments=(), evidence=None):
    """Return the accepted fillers of one key. Each of `fillers` has its own system, and `evidence[filler]`."""
    answers = [
        make_answer(ENTITY, f"system{index}", filler, evidence=(evidence or {}).get(filler))
        for index, filler in enumerate(fillers)
    ]
    (verdict,) = validate(answers, assessments, schema={SLOT: slot})
    return verdict.fillers


def get_texts(fillers):
    return [each.filler for each in fillers]


def validate_table(table, slot=UNTYPED, assessments=()):
    """Return the accepted fillers of each entity of `table`, which maps entity to system to filler."""
    answers = [make_answer(entity, *item) for entity, row in table.items() for item in row.items()]
    return {
        verdict.entity: get_texts(verdict.fillers)
        for verdict in validate(answers, assessments, schema={SLOT: slot})
    }


def compute_accuracy(accepted, truth):
    return fmean(accepted.get(entity) == [filler] for entity, filler in truth.items())


def draw_truth(rng, labels, key_count):
    return {f"entity{index}": rng.choice(labels) for index in range(key_count)}


def draw_labels(rng, true_label, labels, accuracy, system_count, prefix="independent"):
    """Return the label of each of `system_count` independent systems."""
    wrong_labels = [label for label in labels if label != true_label]
    return {
        f"{prefix}{index}": true_label if rng.random() < accuracy else rng.choice(wrong_labels)
        for index in range(system_count)
    }


@pytest.mark.parametrize(
    ("slot_type", "filler", "system_count", "min_score"),
    [("date", "1874", 2, 0.5), ("city", "Pravoskel", 5, 0.8), ((), "QX40417", 3, 0.5)],
)
def test_unanimous_filler_has_high_score_without_history(slot_type, filler, system_count, min_score):
    accepted = validate_key(Slot("single", slot_type), [filler] * system_count)
    assert get_texts(accepted) == [filler]
    assert accepted[0].score >= min_score


def test_majority_in_long_date_format_outweighs_iso_date():
    fillers = ["1931-04-09", "October 23, 1977", "October 23, 1977"]
    assert get_texts(validate_key(Slot("single", "date"), fillers)) == ["October 23, 1977"]


@pytest.mark.parametrize(
    ("slot_type", "expected", "wrong"),
    [("person", "Ilse Marwick", "Marwick"), ("date", "1984", "1984-06-17")],
)
def test_wrong_variant_does_not_reject_majority_without_history(slot_type, expected, wrong):
    assessments = [make_assessment(ENTITY, wrong, False)]
    accepted = validate_key(Slot("single", slot_type), [wrong, expected, expected, expected], assessments)
    assert get_texts(accepted) == [expected]


@pytest.mark.parametrize("seed", range(3))
def test_constant_systems_are_ignored(seed):
    rng, labels = random.Random(seed), ["spam", "legitimate"]
    truth = draw_truth(rng, labels, 400)
    table = {entity: draw_labels(rng, label, labels, 0.9, 3) for entity, label in truth.items()}
    extended = {entity: row | {"constant0": "spam", "constant1": "spam"} for entity, row in table.items()}
    # The expected accuracy of a vote is 0.97 without the constant systems, and 0.86 with them.
    assert (
        compute_accuracy(validate_table(extended), truth)
        >= compute_accuracy(validate_table(table), truth) - 0.02
    )


@pytest.mark.parametrize("seed", range(3))
def test_systematic_confusion_is_learned(seed):
    rng, labels = random.Random(seed), ["oak", "elm", "ash", "fir"]
    truth, table = draw_truth(rng, labels, 600), {}
    for entity, label in truth.items():
        table[entity] = draw_labels(rng, label, labels, 0.85, 3)
        biased_labels = draw_labels(rng, label, labels, 0.85, 3, prefix="biased")
        table[entity] |= {system: "oak" if each == "elm" else each for system, each in biased_labels.items()}
    # A vote gets under half of these keys right, because the biased systems report "elm" as "oak".
    confused = {entity: label for entity, label in truth.items() if label == "elm"}
    accepted = validate_table(table)
    assert compute_accuracy(accepted, confused) >= 0.85
    assert compute_accuracy(accepted, truth) >= 0.92


@pytest.mark.parametrize("value_format", ["label", "town"])
@pytest.mark.parametrize("null_rate", [0.4, 0.75])
def test_uninformative_nulls_do_not_lower_accuracy(value_format, null_rate):
    pool = generate_pool(
        1,
        value_format=value_format,
        null_rate=null_rate,
        system_count=8,
        key_count=400,
        is_single=True,
        slot_count=1,
    )
    non_null_answers = [answer for answer in pool.answers if answer["filler"] is not None]
    actual, baseline = (
        pool.score_accuracy(validate(answers, schema=pool.schema))
        for answers in (pool.answers, non_null_answers)
    )
    assert actual >= max(baseline, pool.score_vote()) - 0.02, pool


@pytest.mark.parametrize("cardinality", ["single", "list"])
def test_informative_nulls_reject_lone_fillers(cardinality):
    rng, table, truth, lone_entities = random.Random(0), {}, {}, []
    for index in range(400):
        entity, has_true_filler = f"entity{index}", index % 2 == 0
        wrong_fillers = {f"system{system}": invent_word(1000 + 6 * index + system) for system in range(6)}
        if has_true_filler:
            truth[entity] = invent_word(index)
            table[entity] = {
                system: rng.choices([truth[entity], wrong, None], [0.85, 0.1, 0.05])[0]
                for system, wrong in wrong_fillers.items()
            }
        else:
            table[entity] = {
                system: wrong if rng.random() < 0.1 else None for system, wrong in wrong_fillers.items()
            }
            if sum(filler is not None for filler in table[entity].values()) == 1:
                lone_entities.append(entity)
    accepted = validate_table(table, Slot(cardinality, "city"))
    assert fmean(accepted[entity] == [] for entity in lone_entities) >= 0.95
    assert compute_accuracy(accepted, truth) >= 0.95


@pytest.mark.parametrize("outlier", ["1", "9750000"], ids=["sorts_first", "sorts_last"])
@pytest.mark.parametrize("outlier_index", [0, 3])
def test_close_numbers_outweigh_outlier(outlier, outlier_index):
    close = ["5630", "5685", "5710"]
    fillers = [*close[:outlier_index], outlier, *close[outlier_index:]]
    assert get_texts(validate_key(Slot("single", "number"), fillers)) in [[each] for each in close]


def test_central_number_is_preferred_when_no_systems_agree():
    rng = random.Random(0)
    truth = {f"entity{index}": rng.uniform(200, 900) for index in range(300)}
    table = {
        entity: {f"system{index}": f"{rng.gauss(value, 5):.3f}" for index in range(7)}
        for entity, value in truth.items()
    }
    accepted = validate_table(table, Slot("single", "number"))
    assert all(len(fillers) == 1 for fillers in accepted.values())
    # The expected absolute error is 4.0 for one system, and 1.8 for the median of seven.
    assert fmean(abs(float(accepted[entity][0]) - value) for entity, value in truth.items()) <= 2.5


@pytest.mark.parametrize("seed", range(3))
def test_biased_system_does_not_shift_the_selected_number(seed):
    rng = random.Random(seed)
    truth = {f"entity{index}": rng.uniform(200, 900) for index in range(200)}
    error_distributions = [(0, 1), (0, 2), (0, 5), (0, 20), (50, 3)]
    table = {
        entity: {
            f"system{index}": f"{value + rng.gauss(*error):.3f}"
            for index, error in enumerate(error_distributions)
        }
        for entity, value in truth.items()
    }
    accepted = validate_table(table, Slot("single", "number"))
    # The mean of the five systems has a bias of 10, and the number nearest to it an error of about 7.
    assert fmean(abs(float(accepted[entity][0]) - value) for entity, value in truth.items()) <= 4


@pytest.mark.parametrize("slot_type", [(), "text"], ids=["untyped", "text"])
@pytest.mark.parametrize(
    "outlier",
    ["all seven goats were counted twice", "zinc prices fell sharply in early trading"],
    ids=["sorts_first", "sorts_last"],
)
def test_overlapping_sentences_outweigh_unrelated_sentence(slot_type, outlier):
    overlapping = [
        "please move the grey boxes into the north storeroom",
        "please move the gray boxes into the north storeroom",
        "please move the grey boxes to the north storeroom",
    ]
    accepted = validate_key(Slot("single", slot_type), [outlier, *overlapping])
    assert get_texts(accepted) in [[each] for each in overlapping]


@pytest.mark.parametrize(
    "majority_evidence",
    [
        "Norvane opened a warehouse near the coast.",
        "Anton Reiss is not the treasurer of Norvane.",
    ],
    ids=["lacks_filler", "contradicts_filler"],
)
def test_evidence_outweighs_majority_of_two_to_one(majority_evidence):
    slot = Slot("single", "person", "{filler} is the treasurer of {entity}")
    evidence = {
        "Anton Reiss": majority_evidence,
        "Petra Lindqvist": "Petra Lindqvist is the treasurer of Norvane.",
    }
    fillers = ["Anton Reiss", "Anton Reiss", "Petra Lindqvist"]
    assert get_texts(validate_key(slot, fillers)) == ["Anton Reiss"]
    assert get_texts(validate_key(slot, fillers, evidence=evidence)) == ["Petra Lindqvist"]


# A majority of inexact copies cannot be told from a majority of accurate systems without assessments.
@pytest.mark.parametrize(("copy_count", "copy_rate"), [(3, 1.0), (3, 0.9), (6, 1.0)])
def test_copies_of_inaccurate_system_are_discounted(copy_count, copy_rate):
    rng, towns = random.Random(0), [invent_word(index) for index in range(300)]
    truth, table = draw_truth(rng, towns, 400), {}
    for entity, town in truth.items():
        source = draw_labels(rng, town, towns, 0.4, 1, prefix="source")
        copies = draw_labels(rng, town, towns, 0.4, copy_count, prefix="copy")
        copies = {
            system: source["source0"] if rng.random() < copy_rate else own for system, own in copies.items()
        }
        table[entity] = draw_labels(rng, town, towns, 0.85, 4) | source | copies
    # A vote of the four independent systems alone has an expected accuracy of 0.99.
    assert compute_accuracy(validate_table(table, Slot("single", "city")), truth) >= 0.93


def test_correct_fillers_alone_identify_accurate_system():
    rng, labels = random.Random(0), ["valid", "invalid"]
    truth = draw_truth(rng, labels, 50)
    table = {
        entity: {"accurate": label} | draw_labels(rng, label, labels, 0.55, 2, prefix="inaccurate")
        for entity, label in truth.items()
    }
    table["unassessed"] = {"accurate": "valid", "inaccurate0": "invalid", "inaccurate1": "invalid"}
    assessments = [make_assessment(entity, label, True) for entity, label in truth.items()]
    assert validate_table(table, assessments=assessments)["unassessed"] == ["valid"]


@pytest.mark.parametrize("value_format", ["year", "long_date", "town", "code"])
def test_lone_dissenter_loses_among_three_accurate_systems(value_format):
    pool = generate_pool(
        2, value_format=value_format, accuracies=[0.9] * 3, key_count=600, is_single=True, coverage=1.0, null_rate=0.0,
        error_model="domain", skew=0,
    )  # fmt: skip
    accepted = get_accepted_fillers(validate(pool.answers, schema=pool.schema))
    splits = {
        key: {counts.most_common(1)[0][0]} for key, counts in pool.vote_counts.items() if len(counts) == 2
    }
    assert splits
    assert {key: accepted[key] for key in splits} == splits, pool
