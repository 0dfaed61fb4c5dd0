"""The additive counts by system, slot and cell (a pair of slot and system): their computation and lookup."""

from typing import NamedTuple

import numpy as np

from consense.core.arrays import Floats, sum_by_group
from consense.core.batch.batch import UNLABELED
from consense.core.methods.adaptive.estimation import interpolate_unit
from consense.core.methods.adaptive.votes import NameIndex, VoteIndex, VoteRecord
from consense.core.methods.statistics import (
    SYSTEM_PRIORS_TABLE,
    NamedMatrix,
    SufficientStatistics,
    decode_name_pair,
    sum_columns_by_name,
)

CELL_TABLE = "cell counts"
PRIOR_STRENGTH = 30.0
"""The number of votes that a system's accuracy in the schema is worth."""


class CellCounts(NamedTuple):
    """The columns of `CELL_TABLE`."""

    votes: Floats
    contested_votes: Floats
    """The votes in single-valued keys that have another independent vote or a label."""
    credit: Floats
    """The sum of `VoteRecord.credit` over the contested votes."""
    true_votes: Floats
    """The sum of the presence posteriors of the votes."""
    true_exposure: Floats
    false_exposure: Floats
    """The expected numbers of true and false fillers in the keys in which the system participated."""
    confidence: Floats
    squared_confidence: Floats
    errors: Floats
    lone_errors: Floats
    """The expected numbers of wrong votes, and of those that no other team shares."""
    comparable_votes: Floats
    corroborated_votes: Floats
    """The votes in keys that have another participant, and those that have a second independent vote."""
    independent_votes: Floats


def mark_corroborated(support: Floats) -> Floats:
    """Return 1 for each filler whose `support` is two independent votes or more, falling to 0 at one and a half."""
    return interpolate_unit(support, 1.5, 2)


def compute_cell_counts(votes: VoteIndex, record: VoteRecord) -> NamedMatrix:
    """Return the rows of `CELL_TABLE` for a batch."""
    batch, names = votes.batch, votes.cell_names
    is_labeled = (batch.labels.filler != UNLABELED)[votes.filler] | batch.labels.is_key_resolved[votes.key]
    has_other_vote = sum_by_group(votes.key, record.independence, batch.key_count)[votes.key] > 1.5
    contested = votes.share * batch.key_single[votes.key] * (has_other_vote | is_labeled)
    cell, confidence = votes.participant_cell[votes.participant], batch.answer_confidence[votes.answer]
    posterior = votes.to_filler_values(record.presence_posterior)
    exposures = (
        sum_by_group(batch.filler_key, each, batch.key_count)[votes.participant_key]
        for each in (posterior, 1 - posterior)
    )
    error = 1 - record.error_posterior
    is_other_team = votes.team != votes.to_filler_values(votes.team * 1.0)[votes.filler]
    is_lone = votes.sum_by_filler(is_other_team * 1.0)[votes.filler] == 0
    has_other_participant = np.bincount(votes.participant_key)[votes.key] > 1
    is_corroborated = mark_corroborated(votes.sum_by_filler(record.independence))[votes.filler]
    by_vote = None, contested, contested * record.credit, record.presence_posterior
    parts = (
        sum_columns_by_name(names, cell, *by_vote),
        sum_columns_by_name(names, votes.participant_cell, *exposures),
        sum_columns_by_name(
            names,
            cell,
            confidence,
            confidence**2,
            error,
            error * is_lone,
            has_other_participant,
            is_corroborated,
            record.independence / votes.share,
        ),
    )
    return NamedMatrix(names, np.hstack([part.values for part in parts]))


class Counts:
    """The cells in which a system has voted, indexed. Arrays by cell, system or slot end in a default row.

    Attributes:
        cells, systems, slots: The row names.
        cell_system, cell_slot: The system row and slot row of each cell.
        by_cell, by_system, by_slot: The counts, and their sums.
        prior_accuracy: Each system's accuracy in the schema, or NaN.
        is_equalized: Whether `equalize_systems` was called.
    """

    def __init__(self, parameters: SufficientStatistics, statistics: SufficientStatistics) -> None:
        names, rows = statistics.read_table(CELL_TABLE, len(CellCounts._fields))
        has_votes = rows[:, 0] > 0.5
        self.cells = NameIndex([name for name, keep in zip(names, has_votes.tolist()) if keep])
        self.unused_cells = frozenset(names).difference(self.cells.names)
        """The cells whose system participated in the slot's keys, but never voted."""
        pairs = list(map(decode_name_pair, self.cells.names))
        prior_names, priors = parameters.read_table(SYSTEM_PRIORS_TABLE, 1)
        self.slots = NameIndex(sorted({slot for slot, _ in pairs}))
        self.systems = NameIndex(sorted({system for _, system in pairs}.union(prior_names)))
        self.cell_slot = np.append(self.slots.find_rows([slot for slot, _ in pairs]), len(self.slots))
        self.cell_system = np.append(
            self.systems.find_rows([system for _, system in pairs]), len(self.systems)
        )
        self.by_cell = CellCounts(*np.pad(np.maximum(rows[has_votes], 0), ((0, 1), (0, 0))).T)
        self._sum_cells()
        self.is_equalized = False
        self.prior_accuracy = np.full(len(self.systems) + 1, np.nan)
        self.prior_accuracy[self.systems.find_rows(prior_names)] = priors[:, 0]

    def equalize_systems(self) -> None:
        """Replace each system's correct votes by those that the mean accuracy of all systems would give it."""
        cells, tiny, self.is_equalized = self.by_cell, 1e-9, True
        self.by_cell = cells._replace(
            credit=cells.contested_votes * cells.credit.sum() / (cells.contested_votes.sum() + tiny),
            true_votes=cells.votes * cells.true_votes.sum() / (cells.votes.sum() + tiny),
        )
        self._sum_cells()

    def _sum_cells(self) -> None:
        self.by_system = CellCounts(*map(self.sum_by_system, self.by_cell))
        self.by_slot = CellCounts(
            *(sum_by_group(self.cell_slot, each, len(self.slots) + 1) for each in self.by_cell)
        )

    def sum_by_system(self, values: Floats) -> Floats:
        """Sum `values`, which has a row for each cell, by system."""
        return sum_by_group(self.cell_system, values, len(self.systems) + 1)
