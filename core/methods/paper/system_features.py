"""The features of the paper's Table 1 that depend on running statistics of each system's answers."""

import numpy as np

from consense.core.arrays import Floats, Ints, divide_or_default, factorize_sorted, sum_by_group
from consense.core.batch.batch import Batch
from consense.core.methods.statistics import (
    NamedMatrix,
    SufficientStatistics,
    decode_name_pair,
    encode_name_pair,
    sum_columns_by_name,
)

SYSTEM_TABLE = "habits"
"""The table's name in format version 1 of models, journals and state stores."""
SYSTEM_FEATURE_NAMES = ("per-system-confidence-normed", "per-system-slot-fraction", "per-slot-system-rank")
_DEFAULT_FEATURES = (0.0, 0.05, 0.5)
"""Typical values, for a system that has no statistics."""


def _factorize_slot_systems(batch: Batch) -> tuple[list[str], Ints]:
    """Return the row names of the distinct `(slot, system)` pairs, and each answer's pair index."""
    system_count = len(batch.systems)
    codes, pair_index = np.unique(
        batch.key_slot[batch.answer_key] * system_count + batch.answer_system, return_inverse=True
    )
    names = [
        encode_name_pair(batch.slot_names[code // system_count], batch.systems[code % system_count])
        for code in codes.tolist()
    ]
    return names, pair_index


def compute_system_statistics(batch: Batch) -> NamedMatrix:
    """Return the answer count, `Σ confidence` and `Σ confidence²` of each `(slot, system)` pair."""
    confidence = batch.answer_confidence
    return sum_columns_by_name(*_factorize_slot_systems(batch), None, confidence, confidence**2)


class SystemFeatures:
    """Computes the `SYSTEM_FEATURE_NAMES` columns from the `SYSTEM_TABLE` of `statistics`."""

    def __init__(self, statistics: SufficientStatistics) -> None:
        names, rows = statistics.read_table(SYSTEM_TABLE, 3)
        pairs = list(map(decode_name_pair, names))
        systems, system = factorize_sorted([pair[1] for pair in pairs])
        slot = factorize_sorted([pair[0] for pair in pairs])[1]
        answer_count, confidence_sum, square_sum = (
            sum_by_group(system, column, len(systems)) for column in rows.T
        )
        mean = divide_or_default(confidence_sum, answer_count)
        std = np.sqrt(np.maximum(divide_or_default(square_sum, answer_count) - mean**2, 0))
        fraction = divide_or_default(rows[:, 0], answer_count[system])
        sort_key = slot + fraction / 2  # Orders by slot, then by fraction.
        sorted_keys = np.sort(sort_key)
        lower_count = np.searchsorted(sorted_keys, sort_key) - np.searchsorted(sorted_keys, slot)
        rank = lower_count / np.bincount(slot)[slot]
        self._tables = SufficientStatistics(
            {
                "systems": NamedMatrix(systems, np.column_stack((answer_count, mean, std))),
                "pairs": NamedMatrix(names, np.column_stack((fraction, rank))),
            }
        )
        self.summary = {f"confidence {name}": value for name, value in zip(systems, mean.tolist())}

    def compute_features(self, batch: Batch) -> Floats:
        """Return an array of shape `(answers, 3)` with these columns.

        1. `tanh((confidence − mean) / (2·std + 0.01))`, with the mean and std of the system's confidences.
        2. The fraction of the system's answers that are for this slot.
        3. The proportion of this slot's systems whose fraction is lower.
        """
        answer_count, mean, std = self._tables.lookup_rows("systems", batch.systems, 3)[batch.answer_system].T
        names, pair_index = _factorize_slot_systems(batch)
        normalized = np.tanh((batch.answer_confidence - mean) / (2 * std + 0.01))
        features = np.column_stack((normalized, self._tables.lookup_rows("pairs", names, 2)[pair_index]))
        features[answer_count == 0] = _DEFAULT_FEATURES
        return features
