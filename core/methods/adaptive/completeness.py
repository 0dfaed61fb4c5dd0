"""Incomplete lists: a system that gives only the first author says little about the others."""

import numpy as np

from consense.core.arrays import (
    Bools,
    Floats,
    expand_ranges,
    factorize,
    factorize_pairs,
    max_by_group,
    sum_by_group,
)
from consense.core.batch.batch import Batch
from consense.core.methods.adaptive.estimation import compute_overdispersion, shrink_rate
from consense.core.methods.adaptive.votes import VoteIndex, VoteRecord
from consense.core.methods.statistics import NamedMatrix, SufficientStatistics, sum_columns_by_name

MIN_RELATIVE_SUPPORT, MIN_VOTES = 0.3, 2.5
"""A filler is common if it has this share of the best filler's independent votes, and this many."""
MIN_WORD_CHARS = 3
COMPLETENESS_TABLE = "list completeness"
"""By system: the common fillers that it listed, and those that it could have listed."""


def mark_overlapping_fillers(batch: Batch) -> Bools:
    """Return a mask of the list fillers that share a word with a filler of their key that has more answers."""
    fillers = np.flatnonzero((~batch.key_single & (np.diff(batch.key_start) > 1))[batch.filler_key])
    form_indices, form = np.unique(batch.filler_form[fillers], return_inverse=True)
    words = [
        [each for each in batch.forms[index].split() if len(each) >= MIN_WORD_CHARS]
        for index in form_indices.tolist()
    ]
    length = np.fromiter(map(len, words), np.intp, len(words))
    row, position = expand_ranges((np.cumsum(length) - length)[form], length[form])
    word = factorize([word for each in words for word in each])[1][position]
    group_key, group = factorize_pairs(batch.filler_key[fillers[row]], word)
    count = sum_by_group(batch.answer_filler[batch.select_votes()], None, batch.filler_count)[fillers[row]]
    is_outnumbered = count < max_by_group(group, count, len(group_key))[group]
    return sum_by_group(fillers[row], is_outnumbered, batch.filler_count) > 0


def compute_completeness_statistics(votes: VoteIndex, record: VoteRecord) -> dict[str, NamedMatrix]:
    """Return the rows of `COMPLETENESS_TABLE`."""
    batch, count, key = votes.batch, votes.sum_by_filler(record.independence), votes.batch.filler_key
    minimum = np.maximum(MIN_RELATIVE_SUPPORT * max_by_group(key, count, batch.key_count), MIN_VOTES)
    is_common = (count >= minimum[key]) & ~batch.features["is overlapping"] & ~batch.key_single[key]
    if not is_common.any():
        return {}
    # A list's first item is left out, since the question is whether a system goes on.
    listed = sum_by_group(votes.participant, is_common[votes.filler], len(votes.participant_key))
    available = sum_by_group(key, is_common, batch.key_count)[votes.participant_key]
    columns = (listed > 0) * (listed - 1), (listed > 0) * (available - 1)
    return {COMPLETENESS_TABLE: sum_columns_by_name(batch.systems, votes.participant_system, *columns)}


def estimate_completeness(statistics: SufficientStatistics, systems: list[str]) -> Floats:
    """Return the weight of each system's omissions, and then that of an unknown system's.

    It is the square of the system's recall of common fillers relative to that of the more complete systems, as
    far as the systems differ significantly.
    """
    listed, available = statistics.lookup_rows(COMPLETENESS_TABLE, [*systems, ""], 2).clip(0).T
    if not (is_tested := available > 0.5).any():
        return np.ones(len(listed))
    mean = float(shrink_rate(listed.sum(), available.sum(), 0.5, 2))
    chi_square = float(
        ((listed - mean * available)[is_tested] ** 2 / (mean * (1 - mean) * available[is_tested])).sum()
    )
    if not (excess := compute_overdispersion(chi_square, int(is_tested.sum()) - 1)):
        return np.ones(len(listed))
    recall = shrink_rate(listed, available, mean, max(float(np.median(available[is_tested])) / excess, 1))
    reference = np.quantile(recall[is_tested], 0.75, weights=available[is_tested], method="inverted_cdf")
    weights: Floats = np.minimum(recall / reference, 1) ** 2
    return weights
