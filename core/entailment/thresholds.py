"""Macro-F1, and the decision threshold that maximizes it. The label Y is true and the label N is false."""

import numpy as np

from consense.core.arrays import Bools, Floats, sigmoid
from consense.core.errors import ConsenseError

_GRID_SIZE = 200
_SMOOTHING_FACTOR = 0.1


def require_both_labels(labels: Bools, min_count: int = 2) -> None:
    """Raise ConsenseError unless each label occurs at least `min_count` times in `labels`."""
    positive_count, negative_count = int(labels.sum()), int((~labels).sum())
    if min(positive_count, negative_count) < min_count:
        raise ConsenseError(
            f"at least {min_count} examples of each label are required, "
            f"and there are {positive_count} Y and {negative_count} N"
        )


def compute_macro_f1(labels: Bools, predictions: Bools | Floats) -> float:
    """Return the mean F1 of Y and N. A label that occurs in neither argument is excluded from the mean.

    Args:
        labels: The true labels, shape (examples,).
        predictions: The predicted labels, or soft predictions of Y in [0, 1], shape (examples,).
    """
    true_positives = float(predictions[labels].sum())
    errors = float(predictions.sum()) + int(labels.sum()) - 2 * true_positives
    correct_counts = (true_positives, len(labels) - errors - true_positives)
    return float(np.mean([2 * count / (2 * count + errors) for count in correct_counts if count or errors]))


def fit_threshold(scores: Floats, labels: Bools) -> tuple[float, float]:
    """Return the threshold on `scores` that maximizes a smoothed macro-F1, and that macro-F1.

    Each prediction is `sigmoid((score − threshold) / width)`, where `width` is `_SMOOTHING_FACTOR` times the
    standard deviation of `scores`. The smoothing prefers a wide optimum to a narrow one that is caused by noise.
    """
    width = _SMOOTHING_FACTOR * float(scores.std()) or 1.0
    candidates = np.linspace(scores.min(), scores.max(), _GRID_SIZE)[1:-1].clip(1e-6, 1 - 1e-6)
    f1, threshold = max(
        (compute_macro_f1(labels, sigmoid((scores - candidate) / width)), candidate)
        for candidate in candidates.tolist()
    )
    return threshold, f1


def compute_confidence(score: float, threshold: float) -> float:
    """Return the confidence in the predicted label: 0.5 at `threshold`, rising linearly to 1 at scores 0 and 1."""
    return 0.5 + 0.5 * abs(score - threshold) / (1 - threshold if score > threshold else threshold)
