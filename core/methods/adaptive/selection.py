"""The rules of selection: the threshold, strays, and each filler's best answer."""

import numpy as np

from consense.core.arrays import Bools, Floats, divide_or_default, max_by_group, sum_by_group
from consense.core.batch.batch import WRONG, Batch
from consense.core.methods.adaptive.counts import mark_corroborated
from consense.core.methods.adaptive.estimation import shrink_rate
from consense.core.methods.adaptive.votes import VoteIndex
from consense.core.methods.statistics import NamedMatrix, SufficientStatistics, sum_columns_by_name

SCORE_TABLE = "scores"
"""A histogram of the scores to which a threshold applies: the count and the sum of each bin."""
ASSUMED_POOL_RECALL = 0.95
"""The fraction of the true fillers that some system is assumed to propose."""
DEFAULT_THRESHOLD, THRESHOLD_PSEUDOCOUNT = 0.3, 20
_BIN_NAMES = [f"{index:02d}" for index in range(50)]


def compute_score_histogram(scores: Floats) -> NamedMatrix:
    """Return the rows of `SCORE_TABLE`."""
    bins = np.minimum(scores * len(_BIN_NAMES), len(_BIN_NAMES) - 1).astype(np.intp)
    return sum_columns_by_name(_BIN_NAMES, bins, None, scores)


def estimate_threshold(statistics: SufficientStatistics) -> float:
    """Return half of the best F1 that the scores predict. For calibrated scores, that threshold maximizes F1."""
    filler_counts, true_counts = statistics.lookup_rows(SCORE_TABLE, _BIN_NAMES, 2)[::-1].cumsum(axis=0).T
    true_count = true_counts[-1]
    half_f1 = divide_or_default(true_counts, filler_counts + true_count / ASSUMED_POOL_RECALL).max()
    return float(shrink_rate(half_f1 * true_count, true_count, DEFAULT_THRESHOLD, THRESHOLD_PSEUDOCOUNT))


def mark_strays(votes: VoteIndex, independence: Floats, weight: Floats) -> Bools:
    """Return the fillers with one independent vote, and under half the `weight` of a filler that is assessed as wrong.

    A filler that precedes every such rival is no stray, since it may have been true at its time.
    """
    batch, key = votes.batch, votes.batch.filler_key
    if not (is_wrong := batch.labels.filler == WRONG).any():
        return is_wrong
    is_outweighed = max_by_group(key, weight * is_wrong, batch.key_count)[key] > 2 * weight + 1e-6
    time, wrong = np.nan_to_num(votes.time), is_wrong[votes.filler]
    first_rival_time = -max_by_group(votes.key[wrong], -time[wrong], batch.key_count, -np.inf)
    is_opposed = max_by_group(votes.filler, time, batch.filler_count, -np.inf) >= first_rival_time[key]
    is_stray: Bools = is_outweighed & is_opposed & (mark_corroborated(votes.sum_by_filler(independence)) == 0)
    return is_stray


def rank_answers(batch: Batch, answer_weight: Floats, evidence_penalty: Floats) -> tuple[Bools, Floats]:
    """Return which answers are valid justifications of their filler, and a score that ranks them within it.

    An answer is invalid if it is assessed as wrong, or if its evidence is worse than that of another answer.
    The rank favors the spelling, document and passage with the largest share of the filler's weight.

    Args:
        batch: The batch.
        answer_weight: The weight of each answer's vote, and 0 for a system's further answers.
        evidence_penalty: Shape (answers,).
    """
    filler, is_allowed = batch.answer_filler, batch.labels.answer != WRONG
    weight = (answer_weight + 1e-6) * is_allowed
    total = sum_by_group(filler, weight, batch.filler_count)[filler]

    def compute_share(name: str) -> Floats:
        group = batch.features[name]
        return divide_or_default(sum_by_group(group, weight, batch.answer_count)[group], total)

    least_penalty = -max_by_group(
        filler[is_allowed], -evidence_penalty[is_allowed], batch.filler_count, -np.inf
    )
    rank = compute_share("spelling") + (compute_share("document") + compute_share("passage")) / 4
    rank += 0.2 * divide_or_default(weight, total) + 1e-3 * batch.answer_confidence
    rank -= batch.features["format penalty"] + evidence_penalty / 2
    return is_allowed & (evidence_penalty < least_penalty[filler] + 1), rank.round(9)
