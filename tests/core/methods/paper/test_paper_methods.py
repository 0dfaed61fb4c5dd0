"""Compares the paper's five methods with the reference implementation and with scikit-learn's estimators."""

import numpy as np
import pytest
import reference_implementation
from helpers import encode_messages, generate_synthetic_messages, make_answer, make_assessment
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from sklearn.linear_model import LogisticRegression

from consense.core.arrays import sigmoid
from consense.core.batch.batch import CORRECT
from consense.core.methods.logistic import OnlineLogisticRegression
from consense.core.methods.model_format import parse_model
from consense.core.methods.paper import classifiers, svm
from consense.core.methods.paper.system_features import (
    SYSTEM_TABLE,
    SystemFeatures,
    compute_system_statistics,
)
from consense.core.methods.statistics import SufficientStatistics
from consense.core.text.normalization import normalize_basic
from consense.stream import api
from consense.stream.config import load_pipeline_config
from consense.stream.engine.in_memory import InMemoryPipeline
from consense.stream.offline.validator import OfflineValidator

PAPER_METHODS = ["uniform", "invrank", "logreg", "svm-uniform", "svm-logreg"]


def make_batch(config, answers, assessments=()):
    with OfflineValidator(config, print) as validator:
        validator.add_records(validator.answers, encode_messages(*answers))
        validator.add_records(validator.assessments, encode_messages(*assessments))
        [batch] = validator.iter_batches()
    return batch


def generate_noisy_messages(entities, seed):
    """Return synthetic answers and assessments, with duplicates and with errors that the filter can detect."""
    answers, assessments = generate_synthetic_messages(entities, seed)
    corrupted = [replace(answer, filler=f"{answer.filler}'s", id=f"{answer.id}j") for answer in answers[::9]]
    duplicates = [
        replace(answer, confidence=answer.confidence / 2, id=f"{answer.id}r") for answer in answers[::7]
    ]
    assessments += [
        api.Assessment(entity=answer.entity, slot=answer.slot, filler=answer.filler, correct=False)
        for answer in corrupted
    ]
    return answers + corrupted + duplicates, assessments


class TrainedModel:
    """A serialized and reloaded model, with reference estimators and counts for the same training data."""

    def __init__(self, method, seed):
        self.method = method
        self.answers, assessments = generate_noisy_messages(6, seed)
        self.model = parse_model(api.train(self.answers, assessments, method=method).to_json())
        self.config = load_pipeline_config(model=self.model, frozen=True)
        labels = {
            (answer.entity, answer.slot, normalize_basic(answer.filler)): answer.correct
            for answer in assessments
        }
        self.labeled = {
            a.id: (a.slot, labels[a.entity, a.slot, normalize_basic(a.filler)]) for a in self.answers
        }
        self.team_sizes = {
            a.team: len({b.system for b in self.answers if b.team == a.team}) for a in self.answers
        }
        runs = reference_implementation.group_rows(self.answers, lambda answer: answer.system)
        precision = {run[0].system: sum(self.labeled[a.id][1] for a in run) / len(run) for run in runs}
        self.ranks = {
            name: 1 + sum(other > precision[name] for other in precision.values()) for name in precision
        }
        if method in PAPER_METHODS[2:]:
            batch = make_batch(self.config, self.answers, assessments)
            self.system_features = SystemFeatures(
                SufficientStatistics({SYSTEM_TABLE: compute_system_statistics(batch)})
            )
            self.names, rows, correct = classifiers.collect_labeled_rows(
                lambda: [batch], self.system_features
            )
            self.starred = np.isin(self.names, classifiers.STARRED_FEATURES)
            self.weighter_columns = (
                ~self.starred if method == "svm-logreg" else np.ones(len(self.names), bool)
            )
            self.svc = svm.fit_estimator(rows[:, self.starred] > 0, correct)
            self.logreg = LogisticRegression(solver="newton-cholesky").fit(
                rows[:, self.weighter_columns], correct
            )

    def estimate_precision(self, slot):
        labels = [correct for answer_slot, correct in self.labeled.values() if answer_slot == slot]
        return (sum(labels) + 2.4) / (len(labels) + 10)

    def build_rows(self, answers):
        weight = {a.id: 1 / self.ranks[a.system] if self.method == "invrank" else 1 for a in answers}
        passed = None
        if self.method in PAPER_METHODS[2:]:
            batch = make_batch(self.config, answers)
            table = classifiers.build_feature_matrix(batch, self.names, self.system_features)
            if "logreg" in self.method:
                weight = dict(
                    zip(batch.answer_id, self.logreg.predict_proba(table[:, self.weighter_columns])[:, 1])
                )
            if "svm" in self.method:
                passed = dict(zip(batch.answer_id, self.svc.predict(table[:, self.starred])))
                assert 0 < sum(passed.values()) < len(passed)
        return [
            reference_implementation.Row(
                a.id, a.entity, a.slot, a.filler, a.system, a.team, a.confidence, weight[a.id]
            )
            for a in answers
            if passed is None or passed[a.id]
        ]

    def validate_rows(self, rows, lambdas):
        return reference_implementation.validate_rows(
            rows, self.team_sizes, self.estimate_precision, lambdas, "logreg" in self.method
        )


@pytest.mark.parametrize("method", PAPER_METHODS)
@given(seed=st.integers(0, 10_000))
@settings(max_examples=4)
def test_training_and_validating_match_algorithms_1_and_2(method, seed):
    trained = TrainedModel(method, seed)
    rows = trained.build_rows(trained.answers)
    lambdas = reference_implementation.train_lambdas(
        trained.labeled, lambda lam: trained.validate_rows(rows, lambda _: lam)[0]
    )
    table = trained.model.parameters["lambdas"]
    assert dict(zip(table.names, table.values)) == lambdas

    unseen, _ = generate_noisy_messages(5, seed + 1)
    retained, scaled = trained.validate_rows(trained.build_rows(unseen), lambdas.get)
    verdicts = api.validate(unseen, model=trained.model, frozen=True)
    assert {id_ for v in verdicts for filler in v.fillers for id_ in filler.answer_ids} == retained
    scores = {id_: f.score for v in verdicts for f in v.fillers + v.rejected for id_ in f.answer_ids}
    assert {id_: scores[id_] for id_ in scaled} == pytest.approx(scaled, abs=2e-6)


def test_loaded_model_matches_the_estimators():
    trained = TrainedModel("svm-logreg", 0)
    rows = np.random.default_rng(0).random((300, len(trained.names)))
    filter_rows, weighter_rows = rows[:, trained.starred] > 0.8, rows[:, trained.weighter_columns]
    assert svm.SvmFilter(trained.config.parameters).compute_margins(filter_rows) == pytest.approx(
        trained.svc.decision_function(filter_rows)
    )
    weighter = OnlineLogisticRegression(trained.config.parameters, trained.config.prior)
    assert sigmoid(weighter.compute_logits(weighter_rows)) == pytest.approx(
        trained.logreg.predict_proba(weighter_rows)[:, 1]
    )


def test_system_features():
    answers = [make_answer(f"x{n}", "a", 0.2 + n / 5, "per:title") for n in range(3)]
    answers += [make_answer("1", "a", 0.4, "per:age"), make_answer("1", "b", 0.9, "per:age")]
    batch = make_batch(load_pipeline_config("logreg"), answers)
    normalized, fraction, rank = (
        SystemFeatures(SufficientStatistics({SYSTEM_TABLE: compute_system_statistics(batch)}))
        .compute_features(batch)
        .T
    )
    assert np.sign(normalized.round(6)).tolist() == [0, 0, -1, 0, 1]
    assert (fraction.tolist(), rank.tolist()) == ([0.25, 1, 0.75, 0.75, 0.75], [0, 0.5, 0, 0, 0])


def test_online_regression_approaches_retraining():
    (first, first_assessments), (second, second_assessments) = (
        generate_noisy_messages(20, 0),
        generate_noisy_messages(20, 1),
    )
    second = [replace(answer, entity=f"new {answer.entity}") for answer in second]
    # The new assessments contradict the training labels: only the corrupted fillers are correct.
    second_assessments = [
        replace(t, entity=f"new {t.entity}", correct=t.filler.endswith("'s")) for t in second_assessments
    ]
    config = load_pipeline_config(model=api.train(first, first_assessments, method="logreg"))
    pipeline = InMemoryPipeline(config, partitions=2)
    pipeline.send_messages(encode_messages(*second))
    pipeline.advance_clock(60)
    pipeline.send_messages([], encode_messages(*second_assessments))
    for _ in range(5):
        pipeline.advance_clock(60)

    batch = make_batch(config, second, second_assessments)

    def compute_loss(fitted_method):
        update = fitted_method.weight_answers(batch, batch.labels.answer == CORRECT)[2]
        return np.abs(sigmoid(update.examples[:, -2]) - update.examples[:, -1]).mean()

    retrained = load_pipeline_config(
        model=api.train(first + second, first_assessments + second_assessments, method="logreg")
    )
    initial_loss, online_loss, retrained_loss = (
        compute_loss(config.fit(config.prior)),
        compute_loss(pipeline.engines[0].learner.fitted_method),
        compute_loss(retrained.fit(retrained.prior)),
    )
    assert abs(online_loss - retrained_loss) < 0.25 * (initial_loss - retrained_loss)


def test_answers_for_an_untyped_slot_pass_the_filter():
    answers = [make_answer("Cairo", slot="birthplace"), make_answer("1950", slot="founded")]
    schema = dict.fromkeys(("birthplace", "founded"), api.Slot("single"))
    assert all(verdict.fillers for verdict in api.validate(answers, method="svm-uniform", schema=schema))


def test_training_requires_both_classes():
    with pytest.raises(api.ConsenseError, match="needs both correct and wrong answers"):
        api.train([make_answer("x")], [make_assessment("x", True)], method="logreg")
