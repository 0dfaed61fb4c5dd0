"""Feature selection and training for the paper's SVM filter and logistic weighter."""

import zlib
from collections import Counter
from collections.abc import Sequence
from statistics import median

import numpy as np

from consense.core.arrays import Bools, Floats
from consense.core.batch.batch import CORRECT, UNLABELED, Batch
from consense.core.errors import ConsenseError
from consense.core.methods import logistic
from consense.core.methods.paper import svm
from consense.core.methods.paper.features import STATIC_FEATURES
from consense.core.methods.paper.system_features import SYSTEM_FEATURE_NAMES, SystemFeatures
from consense.core.methods.protocol import BatchSource
from consense.core.methods.statistics import SufficientStatistics

MAX_SOURCES, MIN_SOURCE_ANSWERS = 20, 20
MAX_TRAINING_ROWS = 100_000
"""Of more assessed answers, an evenly spaced sample trains the classifiers. This bounds memory."""
STARRED_FEATURES = [feature.name for feature in STATIC_FEATURES if feature.starred]
_FEATURE_GROUPS = {feature.name: feature.group for feature in STATIC_FEATURES} | dict.fromkeys(
    SYSTEM_FEATURE_NAMES, "ensembling"
)
_STATIC_COLUMNS = {feature.name: column for column, feature in enumerate(STATIC_FEATURES)}


def _hash_source_names(batch: Batch) -> list[str]:
    """Return each source category's feature name. It is a hash, so a model contains no training text."""
    return [f"source-{zlib.crc32(name.encode()):08x}" for name in batch.features["sources"].tolist()]


def build_feature_matrix(batch: Batch, names: Sequence[str], system_features: SystemFeatures) -> Floats:
    """Return the static, system and one-hot source features in `names`, shape `(answers, len(names))`."""
    system_columns = dict(zip(SYSTEM_FEATURE_NAMES, system_features.compute_features(batch).T))
    source_indices = {name: index for index, name in enumerate(_hash_source_names(batch))}
    matrix = np.empty((batch.answer_count, len(names)))
    for column, name in enumerate(names):
        if name in _STATIC_COLUMNS:
            matrix[:, column] = batch.features["static"][:, _STATIC_COLUMNS[name]]
        elif name in system_columns:
            matrix[:, column] = system_columns[name]
        else:
            matrix[:, column] = batch.features["source"] == source_indices.get(name, -1)
    return matrix


def apply_svm_filter(batch: Batch, svm_filter: svm.SvmFilter) -> Bools:
    """Return a mask of the answers that pass `svm_filter`, shape `(answers,)`.

    The filter relies on data-type features, so every answer for a slot with no declared type passes.
    """
    rows = batch.features["static"][:, [_STATIC_COLUMNS[name] for name in svm_filter.names]] > 0
    slot_has_type = np.array([bool(slot.types) for slot in batch.slots], np.bool_)
    passed: Bools = (svm_filter.compute_margins(rows) > 0) | ~slot_has_type[batch.key_slot[batch.answer_key]]
    return passed


def collect_labeled_rows(
    batches: BatchSource, system_features: SystemFeatures
) -> tuple[list[str], Floats, Bools]:
    """Build the training set from the assessed answers in `batches`.

    Returns:
        The `d` feature names, the features with shape `(n, d)` and the labels with shape `(n,)`.

    Raises:
        ConsenseError: All labels are equal.
    """
    source_counts: Counter[str] = Counter()
    for batch in batches():
        source = batch.features["source"][batch.labels.answer != UNLABELED]
        source_counts.update(dict(zip(_hash_source_names(batch), np.bincount(source).tolist())))
    sources = [name for name, count in source_counts.most_common(MAX_SOURCES) if count >= MIN_SOURCE_ANSWERS]
    names = [*_FEATURE_GROUPS, *sorted(sources)]
    rows, labels, step = [], [], source_counts.total() // MAX_TRAINING_ROWS + 1
    for batch in batches():
        labeled = np.flatnonzero(batch.labels.answer != UNLABELED)[::step]
        rows.append(build_feature_matrix(batch, names, system_features)[labeled])
        labels.append(batch.labels.answer[labeled] == CORRECT)
    correct = np.concatenate(labels)
    if correct.all() or not correct.any():
        raise ConsenseError(
            f"every assessed answer is {'correct' if correct.all() else 'wrong'}; "
            "this method needs both correct and wrong answers"
        )
    return names, np.concatenate(rows), correct


def train_classifiers(
    batches: BatchSource, system_features: SystemFeatures, *, train_filter: bool, train_weighter: bool
) -> SufficientStatistics:
    """Train the requested classifiers and return their parameter tables.

    Args:
        batches: The training input.
        system_features: Features fitted to the same input.
        train_filter: Train the SVM filter, on the starred features.
        train_weighter: Train the logistic weighter, on all features that the filter does not use.
    """
    names, rows, correct = collect_labeled_rows(batches, system_features)
    starred = np.isin(names, STARRED_FEATURES)
    tables = {}
    if train_filter:
        tables = svm.export_estimator(svm.fit_estimator(rows[:, starred] > 0, correct), STARRED_FEATURES)
    if train_weighter:
        used = ~starred if train_filter else np.ones(len(names), np.bool_)
        used_names = [name for name, is_used in zip(names, used) if is_used]
        tables[logistic.TABLE] = logistic.fit_regression(
            used_names, rows[:, used], correct.astype(np.float64)
        )
    return SufficientStatistics(tables)


def rank_feature_groups(parameters: SufficientStatistics) -> dict[str, float]:
    """Return each feature group's median rank by absolute coefficient, ascending (the paper's Table 5)."""
    weighter = logistic.OnlineLogisticRegression(parameters, SufficientStatistics())
    ranks: dict[str, list[int]] = {}
    for rank, column in enumerate(np.argsort(-np.abs(weighter.coefficients[:-1])).tolist(), 1):
        ranks.setdefault(_FEATURE_GROUPS.get(weighter.names[column], "provenance"), []).append(rank)
    medians = {group: median(group_ranks) for group, group_ranks in ranks.items()}
    return dict(sorted(medians.items(), key=lambda item: item[1]))
