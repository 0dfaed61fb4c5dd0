"""The candidate "no value", divided votes, and fillers that a rejection must not promote."""

import random
from statistics import fmean

import msgspec
import pytest
from helpers import get_accepted_fillers, make_answer, make_assessment, run_consense, write_lines
from synthetic_pools import invent_word

from consense.stream.api import Slot, Validator, train, validate
from consense.stream.config import load_pipeline_config
from consense.stream.engine.in_memory import InMemoryPipeline

SLOT = "per:city_of_birth"


def make_votes(*fillers, **fields):
    return [make_answer(filler, f"s{index}", **fields) for index, filler in enumerate(fillers)]


def make_samples(system, *fillers, **fields):
    return [make_answer(filler, system, id=str(index), **fields) for index, filler in enumerate(fillers)]


def cite_document(document, filler, systems):
    return [make_answer(filler, system, provenance=[{"doc": document}]) for system in systems]


def decide_key(answers, assessments=(), **options):
    [verdict] = validate(answers, assessments, **options)
    return verdict


def generate_extractions(slot, value_rate, recall, stray_rate, labels=None, key_count=500, seed=0):
    """Return the answers of six systems, and each key's list of true fillers."""
    rng, answers, truth = random.Random(seed), [], {}
    for index in range(key_count):
        entity, values = f"e{index}", labels or [invent_word(10 * index + offset) for offset in range(4)]
        truth[entity, slot] = [rng.choice(values)] if rng.random() < value_rate else []
        for system in range(6):
            if truth[entity, slot]:
                filler = rng.choices(
                    [truth[entity, slot][0], rng.choice(values), None],
                    [0.9 * recall, 0.1 * recall, 1 - recall],
                )[0]
            else:
                filler = rng.choice(values) if rng.random() < stray_rate else None
            answers.append(make_answer(filler, f"s{system}", slot=slot, entity=entity))
    return answers, truth


def compute_f1(verdicts, truth):
    pairs = [
        (get_accepted_fillers(verdict), truth[key])
        for verdict in verdicts
        if (key := (verdict.entity, verdict.slot)) in truth
    ]
    true_count = sum(len({*actual} & {*expected}) for actual, expected in pairs)
    return 2 * true_count / sum(len(actual + expected) for actual, expected in pairs)


@pytest.mark.parametrize("null_count", range(6))
@pytest.mark.parametrize("filler_count", range(1, 6))
def test_without_history_a_null_is_a_vote_and_a_filler_wins_a_tie(filler_count, null_count):
    verdict = decide_key(make_votes(*["Ghent"] * filler_count, *[None] * null_count))
    assert bool(verdict.fillers) == (filler_count >= null_count)
    if null_count:
        assert verdict.no_value.accepted == (null_count > filler_count)
        assert len(verdict.no_value.systems) == null_count
        assert verdict.no_value.score + (verdict.fillers + verdict.rejected)[0].score <= 1 + 1e-6
    else:
        assert verdict.no_value is None


def test_null_majority_empties_a_list():
    verdict = decide_key(make_votes("Ghent", None, None, None, slot="per:cities_of_residence"))
    assert not verdict.fillers and verdict.no_value.accepted


def test_null_plurality_beats_fillers_that_disagree():
    assert decide_key(make_votes("Ghent", "Lille", "Aalst", None, None)).no_value.accepted


def test_strays_lose_where_no_key_has_a_value():
    answers, _ = generate_extractions("s", 0, 0.9, 0.15)
    answers = [
        answer | {"filler": answer["filler"] and invent_word(index)} for index, answer in enumerate(answers)
    ]
    assert sum(bool(verdict.fillers) for verdict in validate(answers, schema={"s": Slot("single")})) <= 5


def test_only_nulls_give_no_value_and_only_refusals_do_not():
    assert decide_key(make_votes(None, None)).no_value.accepted
    assert decide_key(make_votes("not stated", "n/a")).no_value is None


@pytest.mark.parametrize("cardinality", ["single", "list"])
def test_nulls_abstain_in_a_required_slot(cardinality):
    verdict = decide_key(
        make_votes("Ghent", None, None, None), schema={SLOT: Slot(cardinality, required=True)}
    )
    assert (get_accepted_fillers(verdict), verdict.no_value) == (["Ghent"], None)


def test_null_rows_do_not_change_a_required_slot():
    answers, _ = generate_extractions("s", 0.5, 0.8, 0.2, ["oak", "elm"])
    schema = {"s": Slot("single", required=True)}
    with_nulls = [verdict for verdict in validate(answers, schema=schema) if verdict.fillers]
    assert with_nulls == validate([answer for answer in answers if answer["filler"]], schema=schema)


@pytest.mark.parametrize("cardinality", ["single", "list"])
@pytest.mark.parametrize("labels", [None, ["oak", "elm", "ash"]], ids=["open", "categorical"])
@pytest.mark.parametrize(("value_rate", "stray_rate"), [(0.5, 0.15), (0.2, 0.1), (0.03, 0.05)])
def test_strays_lose_where_keys_lack_values(labels, value_rate, stray_rate, cardinality):
    answers, truth = generate_extractions("s", value_rate, 0.9, stray_rate, labels, key_count=1000)
    assert compute_f1(validate(answers, schema={"s": Slot(cardinality)}), truth) >= 0.93


@pytest.mark.parametrize("cardinality", ["single", "list"])
def test_meaning_of_nulls_is_learned_for_each_slot(cardinality):
    extracted, extracted_truth = generate_extractions("extracted", 0.5, 0.9, 0.1)
    sparse, sparse_truth = generate_extractions("sparse", 1, 0.35, 0, seed=1)
    schema = {"extracted": Slot(cardinality), "sparse": Slot(cardinality)}
    verdicts = validate(extracted + sparse, schema=schema)
    assert compute_f1(verdicts, extracted_truth) >= 0.93
    assert compute_f1(verdicts, sparse_truth) >= 0.85
    assert {verdict.slot for verdict in verdicts if verdict.no_value} == {"extracted"}

    options = {"model": train(extracted + sparse, schema=schema), "schema": schema, "frozen": True}
    assert not decide_key(make_votes("Ghent", *[None] * 5, slot="extracted"), **options).fillers
    assert decide_key(make_votes("Ghent", *[None] * 5, slot="sparse"), **options).fillers


def test_system_without_coverage_does_not_end_a_value():
    answers, _ = generate_extractions("s", 0.5, 0.9, 0.05)
    rng, feeds = random.Random(0), ["feed0", "feed1", "feed2"]
    answers += [
        answer | {"system": feed, "filler": answer["filler"] if rng.random() < 0.1 else None}
        for answer in answers
        if answer["system"] == "s0"
        for feed in feeds
    ]
    answers += make_votes("Ghent", "Ghent", slot="s", entity="new")
    answers += [make_answer(None, feed, slot="s", entity="new") for feed in feeds]
    assert get_accepted_fillers(validate(answers, schema={"s": Slot("single")})[-1]) == ["Ghent"]


@pytest.mark.parametrize("frozen", [True, False], ids=["frozen", "learning"])
def test_stream_agrees_with_validate(frozen):
    answers, _ = generate_extractions(SLOT, 0.4, 0.85, 0.1, key_count=200)
    records = list(map(msgspec.json.encode, answers))
    random.Random(0).shuffle(records)
    pipeline = InMemoryPipeline(load_pipeline_config(frozen=frozen), partitions=2)
    for index in range(3):
        pipeline.send_messages(records[index::3])
        pipeline.advance_clock(31)
    streamed = pipeline.drain()
    pairs = [
        (streamed[verdict.entity, verdict.slot], verdict) for verdict in validate(answers, frozen=frozen)
    ]
    if frozen:
        assert all(
            (first.fillers, first.no_value) == (second.fillers, second.no_value) for first, second in pairs
        )
    else:
        assert (
            fmean(get_accepted_fillers(first) == get_accepted_fillers(second) for first, second in pairs)
            >= 0.99
        )


def test_correct_filler_overrides_no_value():
    verdict = decide_key(make_votes("Ghent", None, None, None), [make_assessment("Ghent", True)])
    assert (get_accepted_fillers(verdict), verdict.no_value.score, verdict.no_value.accepted) == (
        ["Ghent"],
        0,
        False,
    )


def test_null_speaks_only_for_its_document():
    found = cite_document("d1", "Ghent", "ab")
    elsewhere = [answer for document in ("d2", "d3") for answer in cite_document(document, None, "abcde")]
    assert get_accepted_fillers(decide_key(found + elsewhere)) == ["Ghent"]
    assert decide_key(found + elsewhere + cite_document("d1", None, "cde")).no_value.accepted


def test_explain_and_report_show_no_value(tmp_path):
    answers = make_votes("Ghent", None, None, None, "not stated", "1988")
    explanation = Validator().fit(answers).explain("e", SLOT)
    assert explanation.no_value.accepted and [answer.system for answer in explanation.no_value.answers] == [
        "s1",
        "s2",
        "s3",
    ]
    assert [(answer.filler, answer.note) for answer in explanation.abstentions] == [
        ("not stated", "a placeholder or refusal"),
        ("1988", "not of the slot's type"),
    ]
    path = write_lines(tmp_path / "answers.jsonl", answers)
    text = run_consense("explain", "e", SLOT, path).stdout
    assert (
        text.index("accepted  (no value)")
        < text.index("rejected  Ghent")
        < text.index('"no value" ranks first')
    )
    run_consense("report", path, "-o", tmp_path / "report.html")
    cells = "".join(f'<td class="figure">{count}</td>' for count in (1, 3, 2))
    assert cells in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("fillers", "expected"),
    [
        (["Ghent"] * 3 + ["Lille"], []),
        (["Ghent"] * 3 + ["Lille"] * 2 + [None] * 3, []),
        (["Ghent"] * 4 + ["Lille", "Aalst", "Zwolle", "Breda", "Namur"], []),
        (["Ghent"] * 5 + ["Lille"] * 2, ["Lille"]),
        (["Ghent", "Lille"], ["Lille"]),
    ],
)
def test_rejection_promotes_only_a_supported_filler(fillers, expected):
    assert (
        get_accepted_fillers(decide_key(make_votes(*fillers), [make_assessment("Ghent", False)])) == expected
    )


def test_rejection_promotes_the_other_boolean():
    verdict = decide_key(
        make_votes("yes", "yes", "yes", "no"),
        [make_assessment("yes", False)],
        schema={SLOT: Slot("single", "boolean")},
    )
    assert get_accepted_fillers(verdict) == ["no"]


@pytest.mark.parametrize("minority", ["Aalst", "Zwolle"])
def test_samples_divide_a_vote_by_their_number(minority):
    assert get_accepted_fillers(decide_key(make_samples("model", minority, "Ghent", "Ghent"))) == ["Ghent"]
    documents = [
        answer
        for index, filler in enumerate([minority, "Ghent", "Ghent"])
        for answer in cite_document(f"d{index}", filler, "a")
    ]
    assert get_accepted_fillers(decide_key(documents)) == ["Ghent"]


def test_null_samples_count():
    assert decide_key(make_samples("model", "Ghent", None, None, None)).no_value.accepted
    assert decide_key(make_samples("model", "Ghent", "Ghent", "Ghent", None)).fillers


def test_repetition_gives_one_vote():
    once, repeated = (
        decide_key(make_samples("crawler", *["Lille"] * count) + make_votes("Ghent", "Ghent"))
        for count in (1, 50)
    )
    assert get_accepted_fillers(repeated) == ["Ghent"]
    assert repeated.rejected[0].score == once.rejected[0].score
    assert get_accepted_fillers(
        decide_key(make_samples("hedging", "Lille", "Aalst") + make_votes("Ghent"))
    ) == ["Ghent"]
