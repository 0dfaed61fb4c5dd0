"""Fits the four pair classification systems with scikit-learn, and exports them as `scorers` structs.

Each system's threshold is fitted for macro-F1, because Y is often much less frequent than N.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.sparse import hstack
from sklearn.ensemble import BaggingClassifier, ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from consense.core.arrays import Bools, Floats
from consense.core.entailment.examples import HASHED_FEATURE_NAME, Examples
from consense.core.entailment.model import EntailmentModel
from consense.core.entailment.scorers import LEAF, Forest, LogisticScorer, PolynomialSvm, Scorer, Tree
from consense.core.entailment.thresholds import compute_macro_f1, fit_threshold, require_both_labels

FOLD_COUNT = 5
MAX_SVM_PAIRS = 10_000
"""A larger training set is subsampled, because a kernel SVM's cost is quadratic in the number of pairs."""
_MIN_OUT_OF_BAG_PAIRS = 20
"""With fewer pairs, a bootstrap sample may contain all of them, which leaves no out-of-bag pair."""
_MIN_SPLIT_GAIN_BITS = 5
"""The minimum information gain per additional leaf, in bits, below which a bagged tree's branch is pruned."""
_DENSE_FEATURE_SCALE = 0.3
"""The scale of the standardized dense features relative to the word counts. It sets their relative regularization."""

FitResult = tuple[Scorer, Floats]
"""A scorer, and scores of its training pairs that approximate its score distribution on held-out pairs."""


def fit_svm(examples: Examples, labels: Bools) -> FitResult:
    """Fit an SVM with a cubic kernel, on at most `MAX_SVM_PAIRS` pairs."""
    rows = np.arange(len(labels))
    if len(rows) > MAX_SVM_PAIRS:
        rng = np.random.default_rng(0)
        rows = np.concatenate(
            [rng.permutation(rows[labels == label])[: MAX_SVM_PAIRS // 2] for label in (False, True)]
        )
    svm = SVC(
        kernel="poly",
        degree=3,
        gamma=1 / len(examples.feature_names),
        coef0=1,
        C=0.2,
        class_weight="balanced",
    )
    scorer = export_svm(make_pipeline(StandardScaler(), svm).fit(examples.dense_features[rows], labels[rows]))
    # The model is strongly regularized, so its in-sample scores are close to held-out scores.
    return scorer, scorer.predict_scores(examples)


def export_svm(pipeline: Any) -> PolynomialSvm:
    """Convert a fitted pipeline of a `StandardScaler` and an `SVC`."""
    scaler, svm = pipeline
    parameters = scaler.mean_, scaler.scale_, svm.support_vectors_, svm.dual_coef_[0], svm.intercept_[0]
    mean, scale, vectors, dual, intercept = (array.tolist() for array in parameters)
    return PolynomialSvm(mean, scale, vectors, dual, intercept, svm.gamma, svm.degree)


def export_forest(ensemble: Any) -> Forest:
    """Convert a fitted scikit-learn ensemble of decision trees."""
    trees = []
    for index, estimator in enumerate(ensemble.estimators_):
        tree = estimator.tree_
        is_leaf = tree.children_left == LEAF
        feature = tree.feature.clip(0)
        if isinstance(ensemble, BaggingClassifier):  # Each bagged tree has its own column permutation.
            feature = ensemble.estimators_features_[index][feature]
        value = np.where(is_leaf, tree.value[:, 0, 1] / tree.value[:, 0].sum(axis=1), tree.threshold)
        trees.append(
            Tree(*(array.tolist() for array in (tree.children_left, tree.children_right, feature, value)))
        )
    return Forest(trees)


def _fit_trees(ensemble: Any, examples: Examples, labels: Bools) -> FitResult:
    use_out_of_bag = len(labels) >= _MIN_OUT_OF_BAG_PAIRS
    ensemble.set_params(bootstrap=True, oob_score=use_out_of_bag, random_state=0)
    ensemble.fit(examples.dense_features, labels)
    forest = export_forest(ensemble)
    scores = ensemble.oob_decision_function_[:, 1] if use_out_of_bag else forest.predict_scores(examples)
    return forest, scores


def fit_random_forest(examples: Examples, labels: Bools) -> FitResult:
    return _fit_trees(
        RandomForestClassifier(150, min_samples_leaf=_compute_leaf_size(labels)), examples, labels
    )


def fit_bagging(examples: Examples, labels: Bools) -> FitResult:
    alpha = min(_MIN_SPLIT_GAIN_BITS / len(labels), 0.05)
    tree = DecisionTreeClassifier(
        criterion="entropy", min_samples_leaf=_compute_leaf_size(labels), ccp_alpha=alpha
    )
    return _fit_trees(BaggingClassifier(tree, 50), examples, labels)


def fit_extra_trees(examples: Examples, labels: Bools) -> FitResult:
    forest = ExtraTreesClassifier(100, min_samples_leaf=_compute_leaf_size(labels), max_features=0.5)
    return _fit_trees(forest, examples, labels)


def _compute_leaf_size(labels: Bools) -> int:
    """Return the minimum leaf size. It is proportional to a large training set's size, which bounds the model size."""
    return max(len(labels) // 2000, min(len(labels) // 50 + 1, 3))


def build_logistic_matrix(examples: Examples, vocabulary: list[int], scaler: Any) -> Any:
    """Return a sparse matrix of the word counts and then the scaled dense features, with one row per pair."""
    return hstack(
        [
            examples.build_count_matrix(vocabulary),
            _DENSE_FEATURE_SCALE * scaler.transform(examples.dense_features),
        ]
    ).tocsr()


def export_logistic(estimator: Any, vocabulary: list[int], scaler: Any) -> LogisticScorer:
    """Convert a regression fitted on `build_logistic_matrix`, folding `scaler` into the weights and the intercept."""
    word_weights, scaled_weights = np.split(estimator.coef_[0], [len(vocabulary)])
    weights = scaled_weights * _DENSE_FEATURE_SCALE / scaler.scale_
    return LogisticScorer(
        weights.tolist(),
        float(estimator.intercept_[0] - weights @ scaler.mean_),
        vocabulary,
        word_weights.tolist(),
    )


def fit_logistic(examples: Examples, labels: Bools) -> FitResult:
    """Fit a logistic regression. The penalty is cross-validated, because word recurrence varies between data sets."""
    vocabulary, scaler = examples.build_vocabulary(), StandardScaler().fit(examples.dense_features)
    rows = build_logistic_matrix(examples, vocabulary, scaler)
    folds = StratifiedKFold(min(FOLD_COUNT, np.bincount(labels).min()), shuffle=True, random_state=0)
    estimators = [LogisticRegression(alpha=alpha, solver="newton-cg") for alpha in (10, 2.5, 0.625)]
    held_out_scores = [
        cross_val_predict(estimator, rows, labels, cv=folds, method="predict_proba")[:, 1]
        for estimator in estimators
    ]
    best_index = int(np.argmin([log_loss(labels, scores) for scores in held_out_scores]))
    scorer = export_logistic(estimators[best_index].fit(rows, labels), vocabulary, scaler)
    return scorer, held_out_scores[best_index]


SYSTEMS: dict[str, tuple[Callable[[Examples, Bools], FitResult], ...]] = {
    "best": (fit_logistic, fit_extra_trees),
    "sv-01": (fit_svm,),
    "sv-02": (fit_random_forest,),
    "sv-03": (fit_bagging,),
}


def train_model(system: str, examples: Examples, labels: Bools) -> EntailmentModel:
    """Fit the scorers and the threshold of a system.

    Args:
        system: A key of `SYSTEMS`.
        examples: The result of `build_examples` for the same system.
        labels: The label of each pair, shape (pairs,).

    Raises:
        ConsenseError: A label occurs fewer than two times.
    """
    require_both_labels(labels)
    scorers, scores = zip(*(fit(examples, labels) for fit in SYSTEMS[system]))
    threshold, _ = fit_threshold(np.mean(scores, axis=0), labels)
    return EntailmentModel(
        system=system,
        language=examples.language,
        features=examples.feature_names,
        threshold=threshold,
        scorers=list(scorers),
    )


def cross_validate(system: str, examples: Examples, labels: Bools) -> Bools:
    """Return each pair's out-of-fold prediction. Both the weights and the threshold are fitted without the pair."""
    require_both_labels(labels, FOLD_COUNT)
    predictions = np.zeros(len(labels), np.bool_)
    folds = StratifiedKFold(FOLD_COUNT, shuffle=True, random_state=0)
    for train_rows, test_rows in folds.split(labels, labels):
        model = train_model(system, examples.select_rows(train_rows), labels[train_rows])
        predictions[test_rows] = model.predict_scores(examples.select_rows(test_rows)) > model.threshold
    return predictions


def list_ablation_features(examples: Examples) -> list[str]:
    """Return the names that `Examples.drop_feature` accepts for `examples`."""
    return (
        [*examples.feature_names, HASHED_FEATURE_NAME]
        if any(examples.word_hashes)
        else list(examples.feature_names)
    )


def run_ablation(system: str, examples: Examples, labels: Bools) -> Iterator[float]:
    """Yield the cross-validated macro-F1 with all features, and then without each of `list_ablation_features`."""
    yield compute_macro_f1(labels, cross_validate(system, examples, labels))
    for name in list_ablation_features(examples):
        yield compute_macro_f1(labels, cross_validate(system, examples.drop_feature(name), labels))
