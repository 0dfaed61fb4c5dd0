"""The paper's filter: an RBF support vector machine on boolean features.

The features have few distinct rows, so training and inference process each distinct row once.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from consense.core.arrays import Bools, Floats, Ints
from consense.core.methods.statistics import NamedMatrix, SufficientStatistics

VECTOR_TABLE, SCALAR_TABLE = "svm", "svm scalars"
POSITIVE_WEIGHT_FACTOR = 2.0
"""Restricts the filter to probable errors: rows whose odds of being correct are under half the overall odds."""


def _find_unique_rows(rows: Bools) -> tuple[Floats, Ints, Ints]:
    """Return the distinct rows, each input row's index among them, and each distinct row's count."""
    codes = rows.astype(np.int64) @ (1 << np.arange(rows.shape[1]))
    _, first, inverse, counts = np.unique(codes, return_index=True, return_inverse=True, return_counts=True)
    return rows[first].astype(np.float64), inverse, counts


def fit_estimator(rows: Bools, correct: Bools) -> Any:
    """Return a scikit-learn `SVC` fitted to `rows`, shape `(n, d)`, and labels `correct`, shape `(n,)`.

    Duplicate examples are replaced by a sample weight, which gives an equivalent optimization problem.
    """
    from sklearn.svm import SVC

    examples, _, counts = _find_unique_rows(np.column_stack((rows, correct)))
    odds = correct.sum() / (~correct).sum()
    estimator = SVC(gamma=0.5, class_weight={0: 1.0, 1: POSITIVE_WEIGHT_FACTOR / odds})
    return estimator.fit(examples[:, :-1], examples[:, -1], counts)


def export_estimator(estimator: Any, feature_names: Sequence[str]) -> dict[str, NamedMatrix]:
    """Return the parameter tables of a fitted `SVC`.

    `VECTOR_TABLE` has one column per support vector: its features, followed by its dual coefficient.
    """
    vectors = np.vstack((estimator.support_vectors_.T, estimator.dual_coef_))
    scalars = np.array([[estimator.gamma], estimator.intercept_])
    return {
        VECTOR_TABLE: NamedMatrix([*feature_names, "dual"], vectors),
        SCALAR_TABLE: NamedMatrix(["gamma", "intercept"], scalars),
    }


class SvmFilter:
    """Evaluates the tables of `export_estimator` without scikit-learn."""

    def __init__(self, parameters: SufficientStatistics) -> None:
        table = parameters.tables[VECTOR_TABLE]
        *self.names, _ = table.index
        self._vectors, self._dual = table.values[:-1], table.values[-1]
        self._gamma, self._intercept = parameters.tables[SCALAR_TABLE].values[:, 0]

    def compute_margins(self, rows: Bools) -> Floats:
        """Return `Σᵢ dualᵢ·exp(−γ‖x − vᵢ‖²) + intercept` for each row `x`. A positive margin passes the filter.

        Args:
            rows: Features, shape `(n, len(self.names))`.
        """
        unique_rows, inverse, _ = _find_unique_rows(rows)
        distances = unique_rows @ (1 - self._vectors) + (1 - unique_rows) @ self._vectors
        margins: Floats = (np.exp(-self._gamma * distances) * self._dual).sum(axis=1) + self._intercept
        return margins[inverse]
