"""Online logistic regression, updated from additive statistics.

Training gives coefficients `β₀` and the Hessian `H₀` of the loss. A later example `(x, y)`, scored with logit `z`
and probability `p`, adds `w·xxᵀ` to `H` and `(w·z + y − p)·x` to `b`, where `w ≈ p(1−p)`. Solving
`(H₀ + H)β = H₀β₀ + b` is one Newton step on all examples. Each rescoring of the examples performs another step.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from consense.core.arrays import Floats, Ints, dot_rows, sigmoid
from consense.core.methods.statistics import NamedMatrix, SufficientStatistics

TABLE = "regression"
INTERCEPT = "intercept"


def compute_newton_terms(logits: Floats, labels: Floats | Ints) -> tuple[Floats, Floats]:
    """Return each example's weight `w = max(p(1−p), |y − p| / 2)` and residual `y − p`.

    Undamped Newton steps diverge on confident misclassifications. The lower bound on `w` limits each example's
    step to two logits, and does not change the optimum.
    """
    p = sigmoid(logits)
    return np.maximum(p * (1 - p), np.abs(labels - p) / 2), labels - p


def fit_regression(names: Sequence[str], rows: Floats, labels: Floats, c: float = 1.0) -> NamedMatrix:
    """Train an L2-regularized logistic regression.

    Args:
        names: The `d` feature names.
        rows: Features, shape `(n, d)`.
        labels: 0 or 1, shape `(n,)`.
        c: The inverse regularization strength.

    Returns:
        `[β₀ | H₀]`, shape `(d + 1, d + 2)`. The last row is the intercept's.
    """
    from sklearn.linear_model import LogisticRegression

    estimator = LogisticRegression(alpha=1 / c, solver="newton-cholesky").fit(rows, labels)
    rows = np.column_stack((rows, np.ones(len(rows))))
    coefficients = np.append(estimator.coef_[0], estimator.intercept_)
    p = sigmoid(rows @ coefficients)
    hessian = (rows.T * (p * (1 - p))) @ rows + np.eye(len(coefficients)) / c
    return NamedMatrix([*names, INTERCEPT], np.column_stack((coefficients, hessian)))


def compute_example_statistics(examples: NDArray[np.float32], width: int) -> NamedMatrix:
    """Return `[b | H]`, shape `(width − 2, width − 1)`.

    Args:
        examples: The result of `OnlineLogisticRegression.build_examples`, optionally flattened.
        width: The number of values per example.
    """
    table = examples.reshape(-1, width).astype(np.float64)
    rows, logits, labels = table[:, :-2], table[:, -2], table[:, -1]
    weight, residual = compute_newton_terms(logits, labels)
    values = np.column_stack((rows.T @ (weight * logits + residual), (rows.T * weight) @ rows))
    return NamedMatrix(_make_row_names(width - 2), values)


def _make_row_names(count: int) -> list[str]:
    return [f"{index:03d}" for index in range(count)]


class OnlineLogisticRegression:
    """The regression in `parameters`, after one Newton step on the examples summed in `statistics`."""

    def __init__(self, parameters: SufficientStatistics, statistics: SufficientStatistics) -> None:
        table = parameters.tables[TABLE]
        *self.names, _ = table.index
        self.coefficients, hessian = table.values[:, 0], table.values[:, 1:]
        size = len(self.coefficients)
        self.example_width = size + 2
        observed = statistics.lookup_rows(TABLE, _make_row_names(size), size + 1)
        gradient = observed[:, 0] - observed[:, 1:] @ self.coefficients
        self.coefficients = self.coefficients + np.linalg.solve(hessian + observed[:, 1:], gradient)

    def compute_logits(self, rows: Floats) -> Floats:
        """Return the logit of each of `rows`, shape `(n, len(self.names))`."""
        result: Floats = dot_rows(rows, self.coefficients[:-1]) + self.coefficients[-1]
        return result

    @staticmethod
    def build_examples(rows: Floats, logits: Floats, labels: Floats) -> NDArray[np.float32]:
        """Return `[rows | 1 | logits | labels]`, shape `(n, example_width)`."""
        return np.column_stack((rows, np.ones(len(rows)), logits, labels)).astype(np.float32)
