"""Compares the report's statistics with the verdicts and the scorer."""

import random
from collections import Counter, defaultdict
from itertools import product

import msgspec
import numpy as np
import pytest
from helpers import encode_messages, generate_synthetic_messages, make_answer

from consense.core.evaluation.gold import AnswerKey
from consense.core.evaluation.metrics import (
    Response,
    score_ensemble,
    score_run,
    score_run_by_slot,
    sum_scores,
)
from consense.core.schema.messages import Answer, Assessment
from consense.core.schema.slots import TAC_SLOTS
from consense.stream.config import load_pipeline_config
from consense.stream.offline import validator as validator_module
from consense.stream.report.data import collect_report_data


def run_report(answers, assessments=(), key=None, method="adaptive"):
    with validator_module.OfflineValidator(
        load_pipeline_config(method, None, None, False), pytest.fail
    ) as validator:
        assert not validator.add_records(validator.answers, encode_messages(*answers))
        assert not validator.add_records(validator.assessments, encode_messages(*assessments))
        return collect_report_data(validator, key), list(validator.iter_verdicts())


class Scenario:
    """Multi-batch input with NILs, duplicates, a late system, two assessed entities and an incomplete key."""

    def __init__(self, method):
        rng, (answers, gold_labels) = random.Random(1), generate_synthetic_messages(12)
        entities = sorted({answer.entity for answer in answers})
        late = [
            answer for answer in answers if answer.system == answers[0].system and answer.entity > entities[5]
        ]
        answers += [msgspec.structs.replace(answer, system="late", team=None) for answer in late]
        answers += rng.sample(answers, 40)
        answers += [Answer(entity=entities[0], slot="per:title", filler=None, system="late")]
        self.answers = [
            msgspec.structs.replace(answer, id=str(n), confidence=rng.random())
            for n, answer in enumerate(answers)
        ]
        self.non_nil_answers = [answer for answer in self.answers if answer.filler]
        assessments = [label for label in gold_labels if label.entity in entities[1:3]]
        gold_labels = [label for label in gold_labels if label.entity != entities[3] and rng.random() < 0.9]
        gold_labels = [msgspec.structs.replace(label, class_=rng.choice("abc")) for label in gold_labels]
        gold_labels += [Assessment(entity="unanswered", slot="per:title", filler="cook", correct=True)]
        key = AnswerKey.from_assessments(gold_labels)
        self.assessed, self.key = set(entities[1:3]), key.restrict_entities(key.entities - set(entities[1:3]))
        self.data, self.verdicts = run_report(self.answers, assessments, key, method)
        self.scored = [verdict for verdict in self.verdicts if verdict.entity in self.key.scored_entities]

    def iter_fillers(self):
        """Yield each filler's verdict, the filler, whether it was accepted, and its answers."""
        by_id = {answer.id: answer for answer in self.answers}
        for verdict in self.verdicts:
            for filler in verdict.fillers + verdict.rejected:
                ids = filler.answer_ids + (filler.invalid_ids or [])
                yield verdict, filler, filler in verdict.fillers, [by_id[id_] for id_ in ids]


@pytest.fixture(scope="module", params=["adaptive", "uniform"])
def scenario(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(validator_module, "BATCH_BYTES", 40_000)
        return Scenario(request.param)


def test_systems_are_counted_and_ranked(scenario):
    answers = Counter(answer.system for answer in scenario.non_nil_answers)
    accepted = Counter(
        answer.system
        for _, _, is_accepted, filler_answers in scenario.iter_fillers()
        if is_accepted
        for answer in filler_answers
    )
    rows = scenario.data.systems
    assert {row.name: (row.answer_count, row.accepted_count) for row in rows} == {
        name: (count, accepted[name]) for name, count in answers.items()
    }
    assert [row.weight for row in rows] == pytest.approx(sorted((row.weight for row in rows), reverse=True))
    assert scenario.data.entity_count == 12


def test_slots_are_counted(scenario):
    expected = defaultdict(lambda: np.zeros(4))
    for verdict in scenario.verdicts:
        if fillers := len(verdict.fillers + verdict.rejected):
            expected[verdict.slot] += 1, fillers, len(verdict.fillers), not verdict.fillers
    assert {row.name: row[1:5] for row in scenario.data.slots} == {k: tuple(v) for k, v in expected.items()}


def test_agreement_is_the_overlap_on_shared_entities(scenario):
    fillers_by_system, entities_by_system = defaultdict(set), defaultdict(set)
    for index, (verdict, _, _, filler_answers) in enumerate(scenario.iter_fillers()):
        for answer in filler_answers:
            fillers_by_system[answer.system].add((verdict.entity, index))
    for answer in scenario.answers:
        entities_by_system[answer.system].add(answer.entity)
    for (i, a), (j, b) in product(enumerate(scenario.data.compared_systems), repeat=2):
        union = {
            filler
            for filler in fillers_by_system[a] | fillers_by_system[b]
            if filler[0] in entities_by_system[a] & entities_by_system[b]
        }
        assert scenario.data.agreement[i, j] == pytest.approx(
            len(fillers_by_system[a] & fillers_by_system[b]) / len(union)
        )


def test_review_candidates_are_the_most_uncertain_keys(scenario):
    uncertainties = defaultdict(list)
    for verdict, filler, _, filler_answers in scenario.iter_fillers():
        if verdict.entity not in scenario.assessed:
            systems = len({answer.system for answer in filler_answers})
            uncertainties[verdict.entity, verdict.slot].append(filler.score * (1 - filler.score) * systems)
    priority = {key: sum(sorted(values)[-3:]) for key, values in uncertainties.items()}
    actual = scenario.data.review_candidates
    assert [candidate.priority for candidate in actual] == pytest.approx(
        sorted(priority.values())[::-1][:20], abs=1e-4
    )
    assert [candidate.priority for candidate in actual] == pytest.approx(
        [priority[candidate[:2]] for candidate in actual], abs=1e-4
    )


def test_verdict_score_matches_the_scorer_and_excludes_assessed_entities(scenario):
    assert scenario.data.evaluation.excluded_entities == scenario.assessed
    expected = score_ensemble(scenario.verdicts, scenario.key)
    assert scenario.data.evaluation.score_verdicts() == expected
    assert expected.unlabeled_count and expected.redundant_count


def test_system_scores_match_the_scorer(scenario):
    runs = defaultdict(list)
    for answer in sorted(scenario.non_nil_answers, key=lambda answer: -answer.confidence):
        runs[answer.system].append(answer)
    actual = scenario.data.evaluation.score_systems()
    assert actual.keys() == runs.keys()
    for name, answers in runs.items():
        expected = score_run(answers, scenario.key)
        assert (actual[name].precision, actual[name].recall) == (expected.precision, expected.recall)


def test_curve_points_match_the_scorer(scenario):
    curve = scenario.data.evaluation.compute_curve()
    assert len(curve) > 10
    for threshold, actual in curve.items():
        responses = [
            Response(verdict.entity, verdict.slot, filler.filler)
            for verdict in scenario.scored
            for filler in (verdict.fillers + verdict.rejected)[
                : 1 if TAC_SLOTS[verdict.slot].single else None
            ]
            if filler.score >= threshold
        ]
        expected = sum_scores(score_run_by_slot(responses, scenario.key))
        assert (actual.precision, actual.recall) == (expected.precision, expected.recall)


def test_calibration_counts_every_filler(scenario):
    bins = defaultdict(list)
    for verdict in scenario.scored:
        for filler in verdict.fillers + verdict.rejected:
            correct = scenario.key.is_credited(
                scenario.key.find_label(verdict.entity, verdict.slot, filler.filler)
            )
            bins[min(int(filler.score * 10), 9)].append((filler.score, correct))
    expected = [(len(rows), *np.mean(rows, axis=0)) for _, rows in sorted(bins.items())]
    np.testing.assert_allclose(scenario.data.evaluation.compute_calibration(), expected, atol=1e-6)


def test_systems_with_no_entity_in_common_have_no_agreement():
    data, _ = run_report([make_answer("Oslo", "a", entity="e"), make_answer("Oslo", "b", entity="f")])
    assert np.isnan(data.agreement[0, 1])
