"""Limits second hops by the decision on their parents."""

import numpy as np

from consense.core.arrays import Bools, Floats, Ints, argmax_by_group, max_by_group, sum_by_group
from consense.core.batch.batch import NO_PARENT, Batch
from consense.core.methods.protocol import Decision

CHAIN_RANK_BONUS = 0.5
"""Added to the rank of an answer whose system gives both hops, so that the quoted answers form one chain."""


def get_parent_outcomes(batch: Batch, decision: Decision, parent: Ints) -> tuple[Floats, Bools]:
    """Return the score and acceptance of each of `parent`, which are indices as in `SecondHops`."""
    is_accepted = [each.is_accepted for each in batch.corrections]
    # The last three rows are those of CONFLICTING_PARENT, NO_PARENT and MISSING_PARENT.
    scores = np.concatenate((decision.filler_score, np.ones(len(is_accepted)), [0, np.inf, 0]))
    return scores[parent], np.concatenate((decision.filler_accepted, [*is_accepted, False, True, False]))[
        parent
    ]


def decide_corrections(batch: Batch, decision: Decision) -> tuple[Floats, Bools]:
    """Return the score and acceptance of each of `batch.corrections`, which a parent limits."""
    is_accepted = np.array([each.is_accepted for each in batch.corrections], np.bool_)
    if not (hops := batch.second_hops):
        return np.ones(len(is_accepted)), is_accepted
    scores, has_accepted_parent = get_parent_outcomes(
        batch, decision, hops.key_parent[[each.key for each in batch.corrections]]
    )
    return scores.clip(max=1), is_accepted & has_accepted_parent


def limit_second_hops(batch: Batch, decision: Decision) -> Decision:
    """Cap each second-hop filler's score by its best parent's, and reject it unless a parent is accepted."""
    if not (hops := batch.second_hops):
        return decision
    filler, key = batch.answer_filler, batch.filler_key
    parent_score, has_accepted_parent = get_parent_outcomes(batch, decision, hops.answer_parent)
    is_supported = sum_by_group(filler, has_accepted_parent, batch.filler_count) > 0
    limit = max_by_group(
        filler, parent_score * (has_accepted_parent | ~is_supported[filler]), batch.filler_count
    )
    scores, accepted = np.minimum(decision.filler_score, limit), decision.filler_accepted & is_supported

    # In a single-valued key, the best filler that has an accepted parent replaces a withdrawn one.
    is_vacant = (
        sum_by_group(key, decision.filler_accepted & ~is_supported, batch.key_count) * batch.key_single > 0
    )
    best = argmax_by_group(key, batch.key_count, is_supported, decision.filler_score, decision.filler_weight)
    threshold = 0 if decision.key_threshold is None else decision.key_threshold[key[best]]
    accepted[best] |= is_vacant[key[best]] & is_supported[best] & (decision.filler_score[best] > threshold)

    width, is_child = len(batch.systems), hops.answer_parent != NO_PARENT
    chains = hops.answer_parent * width + batch.answer_system
    rank = decision.answer_rank_score + CHAIN_RANK_BONUS * np.isin(
        filler * width + batch.answer_system, chains[is_child]
    )
    quoted = argmax_by_group(filler, batch.filler_count, decision.answer_valid, rank)
    rank += (
        2
        * CHAIN_RANK_BONUS
        * (is_child & np.isin(chains, filler[quoted] * width + batch.answer_system[quoted]))
    )
    return decision._replace(
        filler_score=scores,
        filler_accepted=accepted,
        answer_valid=decision.answer_valid & (has_accepted_parent | ~is_supported[filler]),
        answer_rank_score=rank,
    )
