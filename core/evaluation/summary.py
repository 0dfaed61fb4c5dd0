"""Summaries of a complete input: systems, slots, agreement between systems and review candidates."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from consense.core.arrays import Floats, Ints, compute_group_offsets, divide_or_default, sum_by_group
from consense.core.batch.batch import CORRECT, UNLABELED, Batch
from consense.core.methods.protocol import SCORE_DECIMALS, Decision
from consense.core.methods.statistics import (
    SufficientStatistics,
    decode_name_pair,
    encode_name_pair,
    sum_columns_by_name,
)
from consense.core.text.normalization import normalize_basic
from consense.core.verdicts.builder import select_representative_answers

MAX_REVIEW_CANDIDATES = 20
FILLERS_PER_CANDIDATE = 3
"""Assessment cost is per filler. This limit prevents a key from ranking first by its filler count alone."""


class SystemRow(NamedTuple):
    name: str
    weight: float | None
    """None if the model has no statistics for the system."""
    answer_count: int
    accepted_count: int

    @property
    def accepted_fraction(self) -> float:
        return self.accepted_count / self.answer_count if self.answer_count else 0.0


class SlotRow(NamedTuple):
    name: str
    key_count: int
    filler_count: int
    accepted_count: int
    empty_key_count: int
    """The keys that have fillers, but no accepted one."""
    no_value_key_count: int
    """The keys in which "no value" is accepted."""
    null_vote_count: int
    abstention_count: int


class UncertainFiller(NamedTuple):
    filler: str
    score: float
    accepted: bool
    system_count: int


class ReviewCandidate(NamedTuple):
    """A key and its most uncertain fillers. `priority` is their sum of `score × (1 − score) × system_count`."""

    entity: str
    slot: str
    priority: float
    fillers: list[UncertainFiller]


class SummaryAccumulator:
    """Accumulates decided batches. Memory use is proportional to the number of entities, systems and slots."""

    def __init__(self) -> None:
        self.entity_count = 0
        self.review_candidates: list[ReviewCandidate] = []
        self._totals = SufficientStatistics()
        self._entity_by_form: dict[str, str] = {}
        self.similar_entities: dict[str, list[str]] = {}
        """The groups of entities that differ only in letter case, spacing or Unicode form, by their first member."""

    def add(self, batch: Batch, decision: Decision) -> None:
        """Add `batch` and its `decision`. An entity must occur in only one batch."""
        accepted = decision.filler_accepted
        filler_counts = sum_by_group(batch.filler_key, None, batch.key_count)
        accepted_counts = sum_by_group(batch.filler_key, accepted, batch.key_count)
        is_empty = (filler_counts > 0) & (accepted_counts == 0)
        is_empty[[each.key for each in batch.corrections if each.is_accepted]] = False
        systems = sum_columns_by_name(batch.systems, batch.answer_system, None, accepted[batch.answer_filler])
        null_votes, is_no_value = np.zeros(batch.key_count), np.zeros(batch.key_count, np.bool_)
        if no_value := decision.no_value:
            null_votes = sum_by_group(batch.nil_key[no_value.nils], None, batch.key_count)
            is_no_value = no_value.key_accepted & (null_votes > 0)
        abstentions = sum_by_group(batch.nil_key, None, batch.key_count) - null_votes
        columns = (
            filler_counts > 0,
            filler_counts,
            accepted_counts,
            is_empty,
            is_no_value,
            null_votes,
            abstentions,
        )
        slots = sum_columns_by_name(batch.slot_names, batch.key_slot, *columns)
        codes, cell = np.unique(
            batch.answer_system * len(batch.slot_names) + batch.key_slot[batch.answer_key],
            return_inverse=True,
        )
        names = [
            encode_name_pair(batch.systems[system], batch.slot_names[slot])
            for system, slot in zip(*np.divmod(codes, len(batch.slot_names) or 1))
        ]
        cells = sum_columns_by_name(names, cell, None, accepted[batch.answer_filler])
        for entity in batch.entities:
            first = self._entity_by_form.setdefault(
                normalize_basic(unicodedata.normalize("NFKC", entity)), entity
            )
            if first != entity and entity not in (group := self.similar_entities.setdefault(first, [first])):
                group.append(entity)
        self._totals.add(SufficientStatistics({"systems": systems, "slots": slots, "cells": cells}))
        self.entity_count += len(batch.entities)
        candidates = self.review_candidates + _find_review_candidates(batch, decision)
        candidates.sort(key=lambda candidate: (-candidate.priority, candidate.entity, candidate.slot))
        self.review_candidates = candidates[:MAX_REVIEW_CANDIDATES]

    def summarize_systems(self, weights: Mapping[str, float]) -> list[SystemRow]:
        """Return one row per system, sorted by descending value in `weights`, then by accepted fraction."""
        names, values = self._totals.read_table("systems", 2)
        rows = (
            SystemRow(name, weights.get(name), *row) for name, row in zip(names, values.astype(int).tolist())
        )
        return sorted(
            rows, key=lambda row: (-round(row.weight or 0, SCORE_DECIMALS), -row.accepted_fraction, row.name)
        )

    def summarize_cells(self) -> dict[tuple[str, str], list[int]]:
        """Return the numbers of answers and of accepted ones, by system and slot."""
        names, values = self._totals.read_table("cells", 2)
        return dict(zip(map(decode_name_pair, names), values.astype(int).tolist()))

    def summarize_slots(self) -> list[SlotRow]:
        """Return one row per slot that has fillers, sorted by descending filler count."""
        names, values = self._totals.read_table("slots", len(SlotRow._fields) - 1)
        rows = (SlotRow(name, *row) for name, row in zip(names, values.astype(int).tolist()) if row[0])
        return sorted(rows, key=lambda row: (-row.filler_count, row.name))


def _find_review_candidates(batch: Batch, decision: Decision) -> list[ReviewCandidate]:
    """Return the batch's highest-priority keys.

    An assessment is most informative when the score is near 0.5 and many systems gave the filler.
    """
    key, score, label = batch.filler_key, decision.filler_score, batch.labels.filler
    system_counts = sum_by_group(batch.answer_filler[batch.select_votes()], None, batch.filler_count)
    resolved = batch.key_single & (sum_by_group(key, label == CORRECT, batch.key_count) > 0)
    uncertainty: Floats = score * (1 - score) * system_counts * (label == UNLABELED) * ~resolved[key]
    uncertainty = uncertainty.round(SCORE_DECIMALS)
    rows = np.lexsort((-uncertainty, key))
    rank_in_key = np.arange(batch.filler_count) - batch.key_start[key]
    rows = rows[(rank_in_key < FILLERS_PER_CANDIDATE) & (uncertainty[rows] > 0)]
    priority = sum_by_group(key[rows], uncertainty[rows], batch.key_count).round(SCORE_DECIMALS)
    offsets = compute_group_offsets(key[rows], batch.key_count)
    text_index = batch.answer_text[select_representative_answers(batch, decision)]

    def build_filler(row: int) -> UncertainFiller:
        text, accepted = batch.texts[text_index[row]].strip(), bool(decision.filler_accepted[row])
        return UncertainFiller(text, float(score[row]), accepted, int(system_counts[row]))

    return [
        ReviewCandidate(
            batch.entities[batch.key_entity[index]],
            batch.slot_names[batch.key_slot[index]],
            float(priority[index]),
            list(map(build_filler, rows[offsets[index] : offsets[index + 1]].tolist())),
        )
        for index in np.argsort(-priority, kind="stable")[:MAX_REVIEW_CANDIDATES].tolist()
        if priority[index] > 0
    ]


def compute_agreement(batches: Iterable[Batch], systems: Sequence[str]) -> Floats:
    """Return the Jaccard index `|A ∩ B| / |A ∪ B|` of the filler sets of each pair of `systems`.

    Only entities that both systems answered for are counted, so a duplicate system that started later still
    has an index of 1.

    Returns:
        A matrix of shape `(len(systems), len(systems))`, with NaN where the union is empty.
    """
    size, system_columns = len(systems), {name: index for index, name in enumerate(systems)}
    intersection, filler_counts = np.zeros((size, size)), np.zeros((size, size))

    def count_occurrences(row: Ints, row_count: int, column: Ints) -> csr_array:
        included = column >= 0
        return csr_array((np.ones(included.sum()), (row[included], column[included])), (row_count, size))

    for batch in batches:
        system_column = np.array([system_columns.get(name, -1) for name in batch.systems], np.intp)
        votes, entity_count = batch.select_votes(), len(batch.entities)
        vote_column = system_column[batch.answer_system[votes]]
        filler_votes = count_occurrences(batch.answer_filler[votes], batch.filler_count, vote_column)
        entity_votes = count_occurrences(batch.key_entity[batch.answer_key[votes]], entity_count, vote_column)
        nils = count_occurrences(
            batch.key_entity[batch.nil_key], entity_count, system_column[batch.nil_system]
        )
        intersection += (filler_votes.T @ filler_votes).toarray()
        filler_counts += (entity_votes.T @ (entity_votes + nils).sign()).toarray()
    return divide_or_default(intersection, filler_counts + filler_counts.T - intersection, np.nan)
