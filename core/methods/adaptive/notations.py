"""Learns which order of day and month, and which decimal mark, each system uses."""

import numpy as np

from consense.core.batch.batch import Batch
from consense.core.methods.statistics import NamedMatrix, SufficientStatistics, sum_columns_by_name
from consense.core.text.values.readings import NOTATIONS

NOTATION_TABLE = "notations"
"""By system, the number of its answers that are valid only under each of `NOTATIONS`."""
MIN_SHARE = 0.9


def compute_notation_statistics(batch: Batch) -> dict[str, NamedMatrix]:
    """Return the rows of `NOTATION_TABLE`."""
    if not batch.answer_notation.any():
        return {}
    columns = (batch.answer_notation == notation for notation in NOTATIONS)
    return {NOTATION_TABLE: sum_columns_by_name(batch.systems, batch.answer_system, *columns)}


def estimate_notations(statistics: SufficientStatistics) -> dict[str, int]:
    """Return the flags of the notations that have `MIN_SHARE` of each system's examples."""
    names, rows = statistics.read_table(NOTATION_TABLE, len(NOTATIONS))
    rivals = rows.reshape(-1, 2, 2)
    is_used = (rivals > 0.5) & (rivals >= MIN_SHARE * rivals.sum(axis=2, keepdims=True))
    flags = is_used.reshape(rows.shape) @ np.array(NOTATIONS)
    return {name: flag for name, flag in zip(names, flags.tolist()) if flag}
