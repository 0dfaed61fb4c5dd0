"""Indexes a batch's votes, and the systems that could have voted on each key."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from consense.core.arrays import (
    Floats,
    Ints,
    compute_group_offsets,
    divide_or_default,
    expand_ranges,
    sum_by_group,
)
from consense.core.batch.batch import NULL_VOTE, Batch
from consense.core.methods.statistics import encode_name_pair

MAX_ABSTAINING_SYSTEMS = 64
"""The silence of at most this many systems of an entity counts, the busiest. That keeps the cost linear."""


class VoteIndex:
    """A vote is a system's most confident answer for a filler. A null vote is its null answers for a key.

    A system participates in every key of each entity for which it sent anything, unless it only abstains there.

    Attributes:
        answer, filler, key, slot, system, team: For each vote, its indices in the batch.
        participant: For each vote, its index in the `participant_*` arrays.
        share: For each vote of a single-valued key, the fraction of its system's fillers that it stands for; else 1.
        time: For each vote, the latest time of its answers, or NaN.
        participant_key, participant_system, participant_team: One row for each key and participating system.
        participant_vote_count: The participant's number of votes in the key.
        participant_is_null: Whether it gave a null answer for the key, and no vote.
        participant_null_share: The fraction of its answers for the key that are null.
        nulls: The NILs that are null answers.
        null_participant: The participant of each of `nulls`.
        cells: The distinct pairs of slot and system among the participants, shape (2, cells).
        participant_cell: Each participant's index in `cells`.
    """

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.answer = answer = batch.select_votes()
        self.filler, self.key = batch.answer_filler[answer], batch.answer_key[answer]
        self.system, self.team = batch.answer_system[answer], batch.answer_team[answer]
        self.slot = batch.key_slot[self.key]
        self.time = np.fmax.reduceat(batch.answer_time, answer)
        self.nulls = np.flatnonzero(batch.nil_kind == NULL_VOTE)

        # The first row of each key and system is a vote, or else a null answer, an abstention or silence.
        width, nils = max(len(batch.systems), 1), np.argsort(batch.nil_kind != NULL_VOTE, kind="stable")
        key, system = np.append(self.key, batch.nil_key[nils]), np.append(self.system, batch.nil_system[nils])
        team = np.append(self.team, batch.nil_team[nils])
        joined_key, source_row = _join_entity_systems(batch, key, system)
        source_row = np.append(np.arange(len(key)), source_row)
        codes, first, participant = np.unique(
            np.append(key, joined_key) * width + system[source_row], return_index=True, return_inverse=True
        )
        statement_count = len(answer) + len(self.nulls)
        is_participant = (first < statement_count) | (first >= len(key))
        codes, first = codes[is_participant], first[is_participant]
        participant = (np.cumsum(is_participant) - 1)[participant[:statement_count]]
        self.participant, self.null_participant = participant[: len(answer)], participant[len(answer) :]
        self.participant_key, self.participant_system = np.divmod(codes, width)
        self.participant_team = team[source_row[first]]
        self.participant_vote_count = sum_by_group(self.participant, None, len(codes))
        self.participant_is_null = (first >= len(answer)) & (first < len(key))

        answer_count = np.diff(answer, append=batch.answer_count)
        filler_total = sum_by_group(self.participant, answer_count, len(codes))
        null_total = sum_by_group(self.null_participant, None, len(codes))
        self.share = np.where(batch.key_single[self.key], answer_count / filler_total[self.participant], 1.0)
        self.participant_null_share = divide_or_default(null_total, null_total + filler_total)
        cell_codes, self.participant_cell = np.unique(
            batch.key_slot[self.participant_key] * width + self.participant_system, return_inverse=True
        )
        self.cells = np.array(np.divmod(cell_codes, width))

    @cached_property
    def cell_names(self) -> list[str]:
        """The statistics row name of each of `cells`."""
        slots, systems = self.batch.slot_names, self.batch.systems
        return [encode_name_pair(slots[slot], systems[system]) for slot, system in self.cells.T.tolist()]

    @cached_property
    def participant_time(self) -> Floats:
        """The latest time of each participant's votes and null answers, or NaN."""
        time = np.full(len(self.participant_key), np.nan)
        np.fmax.at(time, self.participant, self.time)
        np.fmax.at(time, self.null_participant, self.batch.nil_time[self.nulls])
        return time

    def sum_by_filler(self, values: Floats | None) -> Floats:
        """Sum `values`, shape (votes,), over each filler's votes. None counts them."""
        return sum_by_group(self.filler, values, self.batch.filler_count)

    def to_filler_values(self, values: Floats) -> Floats:
        """Convert `values`, shape (votes,), which are equal within each filler, to shape (fillers,)."""
        return values[compute_group_offsets(self.filler, self.batch.filler_count)[:-1]]


@lru_cache(maxsize=1)
def index_votes(batch: Batch) -> VoteIndex:
    """Return the index of `batch`. Deciding a batch and computing its statistics share it."""
    return VoteIndex(batch)


def _join_entity_systems(batch: Batch, key: Ints, system: Ints) -> tuple[Ints, Ints]:
    """Pair each key with the busiest systems of its entity. Each system is given as one of its input rows."""
    entity = batch.key_entity[key]
    _, row, row_count = np.unique(entity * len(batch.systems) + system, return_index=True, return_counts=True)
    row = row[np.lexsort((-row_count, entity[row]))]
    offsets = compute_group_offsets(entity[row], len(batch.entities))
    lengths = np.minimum(np.diff(offsets), MAX_ABSTAINING_SYSTEMS)
    joined_key, index = expand_ranges(offsets[batch.key_entity], lengths[batch.key_entity])
    return joined_key, row[index]


class VoteRecord(NamedTuple):
    """The columns that are stored for each vote, from which its statistics are added and later subtracted."""

    choice_posterior: Floats
    presence_posterior: Floats
    """The filler's probability under each model, given the assessments."""
    error_posterior: Floats
    """The mixture of the two, from which shared errors are counted."""
    credit: Floats
    """`choice_posterior`, plus the part of the rivals' posteriors that near agreement earns."""
    independence: Floats
    """The vote's share of its system's vote, times the discount for dependence."""
    base_score: Floats
    """The filler's score before the supervised correction."""
    thresholded_score: Floats
    """Its final score, or -1 if no threshold applies to it."""
    null_fraction: Floats
    silent_fraction: Floats
    """The fractions of the key's participants that abstained in each way."""
    no_value_posterior: Floats
    past_no_value_posterior: Floats
    """The probability that the key has no value if nulls mean that: now, and at the time of the vote."""
    is_tracked: Floats
    is_recurring: Floats


class NameIndex:
    """Maps names to rows. An unknown name maps to -1, so arrays keep their default in an extra last row."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = list(names)
        self._rows = {name: row for row, name in enumerate(names)}

    def __len__(self) -> int:
        return len(self.names)

    def find_rows(self, names: Sequence[str]) -> Ints:
        """Return the row of each of `names`."""
        return np.array([self._rows.get(name, -1) for name in names], np.intp)
