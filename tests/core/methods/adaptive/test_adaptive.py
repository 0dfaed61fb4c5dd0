"""Behavior of the default method, through the API."""

import random
from itertools import pairwise

import msgspec
import pytest
from helpers import (
    encode_messages,
    generate_synthetic_messages,
    get_accepted_fillers,
    make_answer,
    make_assessment,
    run_consense,
    summarize_verdicts,
    write_lines,
)

from consense.core.methods.adaptive import dependence, votes
from consense.core.methods.statistics import sum_statistics
from consense.core.schema.slots import TAC_SLOTS, Slot
from consense.stream.api import train, validate
from consense.stream.config import MODEL_DIRECTORY, load_pipeline_config, read_model
from consense.stream.offline.validator import OfflineValidator

ANSWERS, ASSESSMENTS = generate_synthetic_messages(40, teams=6)


@pytest.fixture(scope="module")
def verdicts():
    return validate(ANSWERS)


def list_accepted(verdicts):
    return {(v.entity, v.slot, filler) for v in verdicts for filler in get_accepted_fillers(v)}


def compute_f1(verdicts):
    classes = {(a.entity, a.slot, a.filler): (a.entity, a.slot, a.class_) for a in ASSESSMENTS if a.correct}
    accepted = list_accepted(verdicts)
    found = {classes[each] for each in accepted if each in classes}
    return 2 * len(found) / (len(accepted) + len(set(classes.values())))


def generate_town(rng):
    return "".join(rng.choice("bdgklmnprst") + rng.choice("aeiou") for _ in range(4)).capitalize()


def generate_disputes(other_systems):
    """`good` is right and `poor` wrong. Other systems answer only on the `seen` entities."""
    rng = random.Random(0)
    answers, true_fillers = [], {}
    for entity in (f"{kind}{n}" for kind in ("seen", "dispute") for n in range(60 if kind == "seen" else 20)):
        true_fillers[entity] = generate_town(rng)
        answers += [
            make_answer(true_fillers[entity], "good", entity=entity),
            make_answer(generate_town(rng), "poor", entity=entity),
        ]
        for system in other_systems if entity.startswith("seen") else ():
            answers.append(
                make_answer(
                    true_fillers[entity] if rng.random() < 0.7 else generate_town(rng), system, entity=entity
                )
            )
    return answers, true_fillers


def count_correct_disputes(verdicts, true_fillers):
    """Count the disputed keys in which the true filler scores higher than its rival."""
    ranked = [(v.entity, *v.fillers, *v.rejected) for v in verdicts if v.entity.startswith("dispute")]
    return sum(
        best.filler == true_fillers[entity] and best.score > other.score for entity, best, other in ranked
    )


@pytest.mark.parametrize("count", [1, 10, None])
def test_a_lone_system_is_accepted(count):
    verdicts = validate([each for each in ANSWERS if each.system == "north_1"][:count])
    assert verdicts and all(verdict.fillers and not verdict.rejected for verdict in verdicts)


def test_a_key_can_have_every_filler_rejected(verdicts):
    answerable = {(each.entity, each.slot) for each in ASSESSMENTS if each.correct}
    is_answerable = [(v.entity, v.slot) in answerable for v in verdicts if v.rejected and not v.fillers]
    assert is_answerable.count(False) > is_answerable.count(True)


def test_scores_are_probabilities(verdicts):
    for verdict in verdicts:
        scores = [filler.score for filler in verdict.fillers + verdict.rejected]
        assert all(0 <= score <= 1 for score in scores)
        if TAC_SLOTS[verdict.slot].single:
            assert sum(scores) <= 1 + 1e-5
            assert len(verdict.fillers) <= 1


def test_copies_of_a_bad_system_do_not_lower_f1(verdicts):
    copies = [
        msgspec.structs.replace(each, system=f"copy{n}", team=f"copy{n}", id=f"{each.id} {n}")
        for each in ANSWERS
        if each.system == "vale_1"
        for n in range(5)
    ]
    assert copies
    assert compute_f1(validate(ANSWERS + copies)) > compute_f1(verdicts) - 0.03


def test_a_reliable_system_outweighs_a_poor_one():
    answers, true_fillers = generate_disputes("abc")
    assert count_correct_disputes(validate(answers), true_fillers) == 20
    assert count_correct_disputes(validate(answers, frozen=True), true_fillers) < 15


def test_assessments_override_their_filler():
    answers = [make_answer("Paris", system) for system in "abcd"] + [make_answer("Lyon", "e")]
    assert get_accepted_fillers(*validate(answers)) == ["Paris"]
    (verdict,) = validate(answers, [make_assessment("Lyon", True)])
    assert [(each.filler, each.score, each.assessed) for each in verdict.fillers] == [("Lyon", 1, True)]
    (verdict,) = validate(answers, [make_assessment("Paris", False)])
    assert ("Paris", 0, True) in [(each.filler, each.score, each.assessed) for each in verdict.rejected]


def test_assessments_improve_the_other_keys():
    answers, true_fillers = generate_disputes("")
    assessments = [
        make_assessment(each["filler"], each["system"] == "good", entity=each["entity"])
        for each in answers
        if each["entity"].startswith("seen")
    ]
    assert count_correct_disputes(validate(answers), true_fillers) < 15
    assert count_correct_disputes(validate(answers, assessments), true_fillers) == 20


def test_min_score_is_applied_and_monotone():
    sets = []
    for min_score in (0, 0.2, 0.5, 0.8, 1):
        verdicts = validate(ANSWERS, min_score=min_score)
        for verdict in verdicts:
            assert all(filler.score >= min_score for filler in verdict.fillers)
            if not (TAC_SLOTS[verdict.slot].single and verdict.fillers):
                assert not any(filler.score >= min_score for filler in verdict.rejected)
        sets.append(list_accepted(verdicts))
    assert all(looser > stricter for looser, stricter in pairwise(sets))


def test_min_score_on_the_command_line(tmp_path, verdicts):
    done = run_consense("validate", write_lines(tmp_path / "answers.jsonl", ANSWERS), "--min-score", 0.8)
    assert (
        summarize_verdicts(done.stdout)
        == summarize_verdicts(validate(ANSWERS, min_score=0.8))
        != summarize_verdicts(verdicts)
    )


def test_names_make_no_difference(verdicts):
    fields = ("system", "team", "slot", "entity")
    names = sorted({getattr(each, field) for each in ANSWERS for field in fields})
    random.Random(0).shuffle(names)
    new = {name: f"n{n}" for n, name in enumerate(names)}
    renamed = [
        msgspec.structs.replace(each, **{field: new[getattr(each, field)] for field in fields})
        for each in ANSWERS
    ]
    schema = {new[name]: slot for name, slot in TAC_SLOTS.items() if name in new}
    expected = {(new[entity], new[slot], filler) for entity, slot, filler in list_accepted(verdicts)}
    assert list_accepted(validate(renamed, schema=schema)) == expected


def test_the_shipped_model_names_no_system():
    shipped = read_model(MODEL_DIRECTORY / "adaptive.json")
    assert not shipped.counts
    # Rows are named for features, in plain words, and a system's name would have a digit, capital or underscore.
    names = {name for rows in shipped.parameters.values() for name in rows.names}
    assert names and not [name for name in names if any(c.isdigit() or c.isupper() or c == "_" for c in name)]


def test_training_without_labels_keeps_the_calibration(tmp_path, verdicts):
    (path := tmp_path / "model.json").write_bytes(train(ANSWERS).to_json())
    model = read_model(path)
    assert model.counts and model.parameters == read_model(MODEL_DIRECTORY / "adaptive.json").parameters
    assert compute_f1(validate(ANSWERS, model=path, frozen=True)) > compute_f1(verdicts) - 0.03


@pytest.mark.parametrize("is_single", [True, False])
def test_schema_prior_outweighs_two_systems_until_the_data_overrules_it(is_single):
    schema = {"value": Slot("single" if is_single else "list"), "systems": {"registry": {"accuracy": 0.98}}}

    def get_scores(other_count, schema):
        rng, answers = random.Random(0), []
        for index in range(1 + 300 * bool(other_count)):
            truth, entity = generate_town(rng), f"e{index}"
            answers.append(
                make_answer(generate_town(rng) if index else "Prior", "registry", None, "value", entity)
            )
            systems = "abcde"[: 2 + (other_count if index else 0)]
            answers += [
                make_answer(
                    "Pair" if not index else truth if rng.random() < 0.9 else generate_town(rng),
                    system,
                    None,
                    "value",
                    entity,
                )
                for system in systems
            ]
        verdict = validate(answers, schema=schema)[0]
        return {filler.filler: filler.score for filler in verdict.fillers + verdict.rejected}

    with_prior, without_prior = get_scores(0, schema), get_scores(0, {"value": schema["value"]})
    assert with_prior["Prior"] > without_prior["Prior"]
    assert not is_single or with_prior["Prior"] > with_prior["Pair"]
    overruled = get_scores(3, schema)
    assert overruled["Pair"] > 2 * overruled["Prior"]


def test_statistics_add_over_entities_and_a_key_is_decided_alike_in_any_batch(monkeypatch):
    monkeypatch.setattr(votes, "MAX_ABSTAINING_SYSTEMS", 4)
    monkeypatch.setattr(dependence, "MAX_TRACKED_SYSTEMS", 5)
    config = load_pipeline_config(model=train(ANSWERS, ASSESSMENTS[::5]), frozen=True)

    def process(entities):
        with OfflineValidator(config, pytest.fail) as validator:
            for target, messages in ((validator.answers, ANSWERS), (validator.assessments, ASSESSMENTS[::7])):
                validator.add_records(
                    target, encode_messages(*(each for each in messages if each.entity in entities))
                )
            [batch], fitted = validator.iter_batches(), config.fit(config.prior)
            statistics = fitted.compute_statistics(batch, fitted.compute_update(batch))
            return summarize_verdicts(validator.iter_verdicts()), statistics

    entities = sorted({each.entity for each in ANSWERS})[:6]
    (expected, difference), parts = process(entities), [process([entity]) for entity in entities]
    assert {key: value for verdicts, _ in parts for key, value in verdicts.items()} == expected
    difference = sum_statistics([difference])
    assert len(difference.tables) > 5
    for _, statistics in parts:
        difference.add(statistics, -1)
    assert not sum_statistics([difference]).tables


def test_a_system_that_repeats_others_at_random_has_no_effect():
    answers, _ = generate_synthetic_messages(60, seed=3, teams=6)
    rng, by_key = random.Random(0), {}
    for each in answers:
        if each.filler:
            by_key.setdefault((each.entity, each.slot), {})[each.filler.lower()] = each
    repeated_answers = [
        msgspec.structs.replace(rng.choice(list(choices.values())), system="echo", team="echo", id=None)
        for choices in by_key.values()
    ]
    before, after = (
        sum(len(v.fillers) for v in validate(each)) for each in (answers, answers + repeated_answers)
    )
    assert abs(after - before) <= 0.03 * before
