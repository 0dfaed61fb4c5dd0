"""The pair classification systems and their model files, tested on synthetic pairs."""

import json
from functools import cache

import numpy as np
import pytest
from sklearn.metrics import f1_score
from synthetic_pairs import generate_synthetic_pairs

from consense.core.arrays import sigmoid
from consense.core.entailment import training
from consense.core.entailment.examples import HASHED_FEATURE_NAME, build_examples
from consense.core.entailment.model import parse_entailment_model
from consense.core.entailment.thresholds import compute_confidence, compute_macro_f1, fit_threshold
from consense.core.errors import ConsenseError
from consense.stream.defaults import PAIR_SYSTEMS
from consense.stream.word_lists import INSTALLED_RESOURCES


@cache
def build_dataset(system, seed, count=120):
    pairs = generate_synthetic_pairs(count, seed)
    return build_examples(pairs, system, INSTALLED_RESOURCES), np.array([pair.label for pair in pairs])


@cache
def train_model_json(system):
    return training.train_model(system, *build_dataset(system, 0)).to_json()


def test_the_command_line_lists_every_system():
    assert tuple(training.SYSTEMS) == PAIR_SYSTEMS


@pytest.mark.parametrize("system", PAIR_SYSTEMS)
def test_loaded_model_classifies_held_out_pairs(system):
    model = parse_entailment_model(train_model_json(system))
    examples, labels = build_dataset(system, 1)
    assert compute_macro_f1(labels, model.predict_scores(examples) > model.threshold) > 0.85


@pytest.mark.parametrize("system", PAIR_SYSTEMS)
def test_loaded_model_scores_equal_scikit_learn_scores(system, monkeypatch):
    fitted = {}
    for name in ("export_svm", "export_forest", "export_logistic"):
        export = getattr(training, name)

        def spy(estimator, *arguments, name=name, export=export):
            fitted[name] = estimator, *arguments
            return export(estimator, *arguments)

        monkeypatch.setattr(training, name, spy)
    examples, labels = build_dataset(system, 0)
    noisy_labels = labels ^ (
        np.random.default_rng(0).random(len(labels)) < 0.15
    )  # Label noise produces deep trees.
    model = parse_entailment_model(training.train_model(system, examples, noisy_labels).to_json())
    test_examples, _ = build_dataset(system, 1)
    expected = []
    for name, (estimator, *arguments) in fitted.items():
        if name == "export_svm":
            expected.append(sigmoid(estimator.decision_function(test_examples.dense_features)))
        else:
            rows = (
                training.build_logistic_matrix(test_examples, *arguments)
                if arguments
                else test_examples.dense_features
            )
            expected.append(estimator.predict_proba(rows)[:, 1])
    assert model.predict_scores(test_examples) == pytest.approx(np.mean(expected, axis=0), abs=1e-9)


def test_training_is_deterministic():
    assert training.train_model("best", *build_dataset("best", 0)).to_json() == train_model_json("best")


@pytest.mark.parametrize("system", PAIR_SYSTEMS)
def test_training_requires_two_pairs_of_each_label(system):
    assert (
        parse_entailment_model(training.train_model(system, *build_dataset(system, 0, 4)).to_json()).system
        == system
    )
    with pytest.raises(ConsenseError, match="2 Y and 1 N"):
        training.train_model(system, *build_dataset(system, 0, 3))


def test_svm_subsamples_a_large_training_set(monkeypatch):
    monkeypatch.setattr(training, "MAX_SVM_PAIRS", 20)
    assert len(training.train_model("sv-01", *build_dataset("sv-01", 0)).scorers[0].vectors) <= 20


def test_cross_validation_cannot_learn_random_labels():
    examples, _ = build_dataset("best", 0)
    labels = np.random.default_rng(1).random(len(examples.dense_features)) < 0.5
    assert compute_macro_f1(labels, training.cross_validate("best", examples, labels)) < 0.62


def test_ablation_identifies_the_only_informative_feature():
    examples, labels = build_dataset("sv-01", 0)
    dense_features = np.random.default_rng(0).random(examples.dense_features.shape)
    dense_features[:, examples.feature_names.index("lcs")] = labels
    baseline_f1, *ablated_f1 = training.run_ablation(
        "sv-01", examples._replace(dense_features=dense_features), labels
    )
    assert [name for name, f1 in zip(examples.feature_names, ablated_f1) if f1 < baseline_f1 - 0.2] == ["lcs"]
    hashed_examples, _ = build_dataset("best", 0)
    assert training.list_ablation_features(hashed_examples)[-1] == HASHED_FEATURE_NAME and not any(
        hashed_examples.drop_feature(HASHED_FEATURE_NAME).word_hashes
    )


def test_macro_f1_threshold_and_confidence():
    labels, predictions = np.random.default_rng(0).random((2, 50)) < 0.3
    assert compute_macro_f1(labels, predictions) == pytest.approx(
        f1_score(labels, predictions, average="macro")
    )
    threshold, _ = fit_threshold(np.array([0.1, 0.2, 0.6, 0.7]), np.array([False, False, True, True]))
    assert threshold == pytest.approx(0.4, abs=0.05)
    assert [compute_confidence(score, 0.2) for score in (0, 0.2, 0.6, 1)] == pytest.approx([1, 0.5, 0.75, 1])


@pytest.mark.parametrize(
    ("system", "corrupt", "message"),
    [
        ("best", lambda model: model.update(version=2), "version 2.*upgrade"),
        ("best", lambda model: model.update(format="other"), "its format is 'other'"),
        ("best", lambda model: model.update(threshold=1), "damaged"),
        ("best", lambda model: model["features"].pop(), "not those of best"),
        ("best", lambda model: model["scorers"][0]["codes"].pop(), "are inconsistent"),
        ("sv-01", lambda model: model["scorers"][0]["vectors"][0].pop(), "are inconsistent"),
        (
            "sv-02",
            lambda model: model["scorers"][0]["trees"][0]["left"].__setitem__(0, 0),
            "are inconsistent",
        ),
        (
            "sv-02",
            lambda model: model["scorers"][0]["trees"][0]["feature"].__setitem__(0, 12),
            "are inconsistent",
        ),
    ],
)
def test_corrupt_model_is_rejected(system, corrupt, message):
    model = json.loads(train_model_json(system))
    corrupt(model)
    with pytest.raises(ConsenseError, match=message):
        parse_entailment_model(json.dumps(model).encode())


def test_truncated_file_or_other_format_is_rejected():
    with pytest.raises(ConsenseError, match="truncated"):
        parse_entailment_model(train_model_json("best")[:500])
    with pytest.raises(ConsenseError, match="not a consense-entailment-model file"):
        parse_entailment_model(b"\x80\x04K\x01.")
