"""Converts an adaptive model of format version 1, whose scores came from a network, to the current format."""

import numpy as np

from consense.core.arrays import divide_or_default
from consense.core.methods.adaptive.counts import CELL_TABLE, CellCounts
from consense.core.methods.adaptive.dependence import PAIR_TABLE
from consense.core.methods.adaptive.selection import SCORE_TABLE
from consense.core.methods.model_format import Model
from consense.core.methods.statistics import (
    NamedMatrix,
    SufficientStatistics,
    decode_name_pair,
    sum_statistics,
)

MODEL_VERSION = 2
_UNCHANGED_TABLES = SCORE_TABLE, "evidence terms", "evidence slots", "evidence words"


def migrate_model(model: Model, shipped: Model) -> Model:
    """Return the version 1 `model` with its statistics converted, and the calibration of the `shipped` model.

    Accuracies by system and slot, confidences, shared errors, the score histogram and the evidence model carry over.
    The networks are dropped, and so is the regression on their errors.
    """
    old = SufficientStatistics.deserialize(model.counts)
    tables = {name: table for name, table in old.tables.items() if name in _UNCHANGED_TABLES}

    names, rows = old.read_table("cells", 4)
    votes, true_votes, agreement, true_exposure = rows.T
    system_rows = old.lookup_rows("systems", [decode_name_pair(name)[1] for name in names], 11)
    system_votes, confidence, squared_confidence = system_rows.T[:3]
    filler_count, true_count = old.read_table(SCORE_TABLE, 2)[1].sum(axis=0)
    false_exposure = np.maximum(
        true_exposure * (filler_count - true_count) / max(true_count, 1), votes - true_votes
    )
    share = divide_or_default(votes, system_votes)
    counts = CellCounts(
        votes,
        votes,
        true_votes,
        true_votes,
        true_exposure,
        false_exposure,
        share * confidence,
        share * squared_confidence,
        votes - true_votes,
        share * system_rows[:, 7],
        votes,
        agreement,
        0 * votes,
    )
    tables[CELL_TABLE] = NamedMatrix(names, np.column_stack(counts))

    names, shared_errors = old.read_table("pairs", 1)
    errors = old.lookup_rows("systems", [system for name in names for system in decode_name_pair(name)], 11)[
        :, 4
    ]
    tables[PAIR_TABLE] = NamedMatrix(
        names, np.column_stack((shared_errors, errors.reshape(-1, 2), np.zeros((len(names), 3))))
    )
    statistics = sum_statistics([SufficientStatistics(tables)])
    return Model(
        version=MODEL_VERSION,
        method=model.method,
        counts=statistics.serialize(),
        parameters=shipped.parameters,
    )
