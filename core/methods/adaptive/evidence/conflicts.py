"""Decides which passages discount their answer's vote. The absence of the filler alone never changes a verdict."""

from enum import Enum
from typing import NamedTuple

import numpy as np

from consense.core.arrays import Bools, Floats, Ints, factorize_pairs, max_by_group, sum_by_group
from consense.core.batch.batch import Batch


class Conflict(Enum):
    """A description that completes "its evidence ...", and the penalty. The first that applies is used."""

    CONTRADICTED = "gives another number or date", 2.5
    ENDED = "puts the statement in the past", 1.5
    OTHER_ENTITY = "is about another entity", 1.5
    NEGATED = "negates the filler", 1.0
    UNSUPPORTED = "lacks the filler and the relation, which the evidence of another filler states", 1.5
    MISSING = "lacks the filler", 1.5
    PARTIAL = "has only part of the filler", 1.0
    NONE = None, 0.0

    def __init__(self, description: str | None, penalty: float) -> None:
        self.description, self.penalty = description, penalty


CONFLICTS = tuple(Conflict)
PENALTIES: Floats = np.array([conflict.penalty for conflict in CONFLICTS])


class Findings(NamedTuple):
    """What each passage says on its own, as masks of shape (rows,). The first four are in the order of `Conflict`.

    Attributes:
        states_fact: The passage has the entity, the relation and the filler.
        is_relevant: It has a part of the filler, a pronoun or a word of the relation.
        lacks_filler, lacks_part: It lacks all, or some, of a filler that a passage can be expected to spell out.
    """

    is_contradicted: Bools
    has_ended: Bools
    has_other_entity: Bools
    is_negated: Bools
    states_fact: Bools
    is_relevant: Bools
    lacks_filler: Bools
    lacks_part: Bools


def classify_conflicts(batch: Batch, answers: Ints, findings: Findings) -> Ints:
    """Return the index in `CONFLICTS` for each of `answers`, which are the rows of `findings`."""
    key, filler = batch.answer_key[answers], batch.answer_filler[answers]
    own_conflicts = findings[:4]
    is_stated = findings.states_fact & ~np.any(own_conflicts, axis=0)
    # In a temporal slot, an earlier statement says nothing against a later answer.
    time = np.nan_to_num(batch.answer_time[answers])
    is_unsupported = (
        batch.key_single[key]
        & (max_by_group(key[is_stated], time[is_stated], batch.key_count, -np.inf)[key] >= time)
        & (sum_by_group(filler, findings.is_relevant, batch.filler_count)[filler] == 0)
    )
    is_alone = _mark_uncontested_keys(batch)[key]
    absences = is_unsupported, is_alone & findings.lacks_filler, is_alone & findings.lacks_part
    conflicts: Ints = np.argmax([*own_conflicts, *absences, np.ones_like(is_alone)], axis=0)
    return conflicts


def _mark_uncontested_keys(batch: Batch) -> Bools:
    """Return which keys have one answer, from their entity's only system. Such an answer is accepted at any score."""
    key, system = np.append(batch.answer_key, batch.nil_key), np.append(batch.answer_system, batch.nil_system)
    system_counts = sum_by_group(factorize_pairs(batch.key_entity[key], system)[0], None, len(batch.entities))
    is_uncontested: Bools = (system_counts[batch.key_entity] == 1) & (
        sum_by_group(key, None, batch.key_count) == 1
    )
    return is_uncontested
