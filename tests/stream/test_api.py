"""Validation semantics, tested through the Python API."""

import random
from functools import partial

import msgspec
import pytest
from helpers import (
    encode_messages,
    generate_synthetic_messages,
    get_accepted_fillers,
    make_answer,
    make_assessment,
    summarize_verdicts,
)

from consense.core.methods import fitting
from consense.core.methods.registry import METHODS
from consense.core.schema.limits import Limits
from consense.core.verdicts.builder import encode_truncated_verdict
from consense.stream import api
from consense.stream.config import load_pipeline_config
from consense.stream.defaults import METHOD_NAMES
from consense.stream.offline import external_sort, python_input, validator

validate_uniform = partial(api.validate, model=api.Model(method="uniform"))
make_residence_answer = partial(make_answer, slot="per:cities_of_residence")
DOC1, DOC2 = [{"doc": "one", "start": 1, "end": 9}], [{"doc": "two", "start": 1, "end": 9}]
parametrize_methods = pytest.mark.parametrize("method", METHOD_NAMES)


def get_scores(verdict):
    return {filler.filler: filler.score for filler in verdict.fillers + verdict.rejected}


def test_cli_lists_every_method():
    assert set(METHOD_NAMES) == set(METHODS)


def test_paper_method_gives_teams_equal_weight():
    [verdict] = validate_uniform(
        [*(make_answer("f1", f"one_{run}", team="one") for run in "abc"), make_answer("f2", "two")]
    )
    assert get_scores(verdict) == {"f1": 0.5, "f2": 0.5}


def test_paper_method_selects_most_confident_answer_of_each_filler():
    answers = [
        make_residence_answer("Washington DC", "s1", 0.9, id="q1"),
        make_residence_answer("washington dc", "s2", 0.7, id="q5"),
    ]
    answers += [
        make_residence_answer("Baltimore MD", f"s{n}", c, id=f"q{n}")
        for n, c in ((2, 0.7), (3, 0.75), (4, 0.7))
    ]
    answers += [make_residence_answer(f"Nowhere {n}", "s5", 0.1) for n in range(6)]
    [verdict] = validate_uniform(answers)
    assert {filler.filler: filler.best_answer().id for filler in verdict.fillers} == {
        "Washington DC": "q1",
        "Baltimore MD": "q3",
    }


def test_system_has_one_vote_at_its_highest_confidence():
    duplicates = [make_answer("x", "a", c, id=str(c)) for c in (0.2, 0.8, 0.3)]
    assert get_scores(validate_uniform([*duplicates, make_answer("y", "b", 0.8)])[0]) == {"x": 0.5, "y": 0.5}


def test_invrank_ranks_by_assessed_precision_and_ties_share_a_rank():
    past = [make_answer(filler, system, entity="past") for system, filler in zip("abc", "xxy")]
    assessments = [make_assessment("x", True, entity="past"), make_assessment("y", False, entity="past")]
    model = api.train(past, assessments, method="invrank")
    config = load_pipeline_config(model=model)
    assert config.fit(config.prior).system_weights == {"a": 1, "b": 1, "c": pytest.approx(1 / 3)}
    [verdict] = api.validate([make_answer("z", "a"), make_answer("k", "c")], model=model, frozen=True)
    assert get_scores(verdict) == {"z": 0.75, "k": 0.25}


@parametrize_methods
def test_nil_only_input_has_no_fillers(method):
    [verdict] = api.validate([make_answer(None)], method=method)
    assert (verdict.fillers, verdict.rejected) == ([], [])
    assert api.validate([], method=method) == []


@parametrize_methods
def test_filler_ids_merge_and_separate_fillers(method):
    answers = [
        make_answer("Paris", "a", filler_id="Q90"),
        make_answer("Lutetia", "b", filler_id="Q90"),
        make_answer("lutetia", "d"),
    ]
    [verdict] = api.validate([*answers, make_answer("Paris", "c", filler_id="Q830149")], method=method)
    assert {f.filler_id: f.systems for f in verdict.fillers + verdict.rejected} == {
        "Q90": ["a", "b", "d"],
        "Q830149": ["c"],
    }


@pytest.mark.parametrize(
    ("later", "remaining_fillers"),
    [
        ({"id": "1", "filler": "new"}, {"new", "y", "z"}),
        ({"id": "1", "retract": True}, {"y", "z"}),
        ({"filler": "y", "retract": True}, {"x", "z"}),
        ({"filler": "y", "provenance": DOC2, "retract": True}, {"x", "y", "z"}),
        ({"filler": None, "retract": True}, {"z"}),
        ({"retract": True}, {"z"}),
    ],
)
def test_corrections_and_retractions(later, remaining_fillers):
    answers = [make_answer("x", id="1"), make_answer("y", provenance=DOC1), make_answer("z", "b", id="1")]
    later = {"entity": "e", "slot": "per:city_of_birth", "system": "a", **later}
    assert set(get_scores(validate_uniform([*answers, later])[0])) == remaining_fillers
    assert set(get_scores(validate_uniform([later, *answers])[0])) == {"x", "y", "z"}


@parametrize_methods
class TestAssessments:
    ANSWERS = (
        make_answer("Rome", "a", 0.9, id="1", provenance=DOC1),
        make_answer("Rome", "b", 0.8, id="2", provenance=DOC2),
        make_answer("Oslo", "c", 0.3, id="3", provenance=DOC1),
    )

    def compute_verdict(self, method, *assessments):
        return api.validate(self.ANSWERS, assessments, method=method)[0]

    def test_correct_filler_is_accepted_and_marked_assessed(self, method):
        [filler] = self.compute_verdict(method, make_assessment("oslo", True)).fillers
        assert (filler.filler, filler.score, filler.assessed) == ("Oslo", 1, True)

    def test_incorrect_filler_is_rejected(self, method):
        verdict = self.compute_verdict(
            method, make_assessment("Rome", False), make_assessment("Rome", True, provenance=DOC1)
        )
        assert [(f.score, f.assessed) for f in verdict.rejected if f.filler == "Rome"] == [(0, True)]

    def test_incorrect_justification_invalidates_only_its_answers(self, method):
        assessments = (
            make_assessment("Rome", False, provenance=DOC1),
            make_assessment("Rome", True, provenance=DOC2),
        )
        [filler] = self.compute_verdict(method, *assessments).fillers
        assert (filler.answer_ids, filler.invalid_ids, filler.best_answer().id) == (["2"], ["1"], "2")

    def test_single_valued_slot_accepts_best_correct_filler(self, method):
        assert get_accepted_fillers(
            self.compute_verdict(method, make_assessment("Oslo", True), make_assessment("Rome", True))
        ) == ["Rome"]

    def test_equivalence_class_has_one_accepted_filler(self, method):
        answers = [
            make_residence_answer("NYC", "a"),
            make_residence_answer("NYC", "b"),
            make_residence_answer("Gotham", "c"),
            make_residence_answer("Oslo", "c"),
        ]
        classes = {"NYC": 1, "Gotham": 1, "Oslo": 2}
        assessments = [
            make_assessment(f, True, "per:cities_of_residence", **{"class": c}) for f, c in classes.items()
        ]
        assert sorted(get_accepted_fillers(api.validate(answers, assessments, method=method)[0])) == [
            "NYC",
            "Oslo",
        ]

    def test_unmatched_wrong_and_retracted_assessments_have_no_effect(self, method):
        assessments = (
            make_assessment("Bonn", False),
            make_assessment("Oslo", True),
            make_assessment("Oslo", None, retract=True),
        )
        assert summarize_verdicts([self.compute_verdict(method, *assessments)]) == summarize_verdicts(
            [self.compute_verdict(method)]
        )


@parametrize_methods
def test_verdicts_are_independent_of_order_batching_and_spilling(method, monkeypatch):
    answers, assessments = generate_synthetic_messages(12)
    model = api.train(answers, assessments[:200], method=method)
    expected = summarize_verdicts(api.validate(answers, assessments[:50], model=model, frozen=True))
    random.Random(1).shuffle(answers)
    monkeypatch.setattr(validator, "RUN_BYTES", 20_000)
    monkeypatch.setattr(external_sort, "RUN_BYTES", 20_000)
    monkeypatch.setattr(validator, "BATCH_BYTES", 1)
    monkeypatch.setattr(fitting, "SAMPLE_BATCHES", None)
    monkeypatch.setattr(python_input, "CHUNK_ROWS", 40)
    assert (
        summarize_verdicts(api.validate(answers + answers[:99], assessments[:50], model=model, frozen=True))
        == expected
    )


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"confidence": 7}, "confidence"), ({"evidence": "\ud800"}, "surrogates"), ({"id": object()}, "object")],
)
def test_error_reports_index_of_invalid_answer(fields, cause):
    with pytest.raises(api.ConsenseError, match=rf"answers\[1\]: .*{cause}"):
        api.validate([make_answer("x"), make_answer("y", **fields)])


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        (Limits(key_fillers=3), "key_full"),
        (Limits(key_answers=3), "key_full"),
        (Limits(answer_bytes=100, key_bytes=300), "key_full"),
        (Limits(systems=3), "too_many_systems"),
    ],
)
def test_earliest_answers_are_retained_when_limit_is_exceeded(limits, reason):
    rejections, records = [], encode_messages(*(make_answer(name, name) for name in "dcba"))
    with validator.OfflineValidator(
        load_pipeline_config("uniform", limits=limits), rejections.append
    ) as offline_validator:
        offline_validator.add_records(offline_validator.answers, records)
        [verdict] = offline_validator.iter_verdicts()
    assert set(get_scores(verdict)) == set("dcb")
    assert [(rejection.reason, rejection.record) for rejection in rejections] == [(reason, records[3])]


def test_truncation_removes_details_before_fillers():
    answers = [
        make_residence_answer(f"city {n % 20}", f"system {n}", 0.9 if n % 20 < 9 else 0.1, id=f"id {n}")
        for n in range(200)
    ]
    [verdict] = validate_uniform(answers)
    truncation_levels = set()
    for limit in range(250, len(msgspec.json.encode(verdict)) + 100, 100):
        record = encode_truncated_verdict(verdict, limit)
        decoded = msgspec.json.decode(record, type=api.Verdict)
        assert len(record) <= limit
        assert (
            get_accepted_fillers(decoded) == get_accepted_fillers(verdict)
            or decoded.truncated[-1] == "fillers"
        )
        truncation_levels.add((decoded.truncated or ["nothing"])[-1])
    assert truncation_levels == {"nothing", "rejected", "answer_ids", "answer", "systems", "fillers"}
