"""The paper's Algorithm 1: aggregate the votes, solve the quadratic program and select fillers."""

from typing import NamedTuple

import numpy as np

from consense.core.arrays import (
    Bools,
    Floats,
    Ints,
    argmax_by_group,
    compute_group_offsets,
    divide_or_default,
    max_by_group,
    sum_by_group,
)
from consense.core.batch.batch import Batch
from consense.core.methods.protocol import SCORE_DECIMALS
from consense.core.methods.solver import MIN_WEIGHT, solve_program


class AggregatedVotes(NamedTuple):
    """Each filler's weight `W` and confidence `c`. `W` is zero for a filler with no valid answer."""

    weight: Floats
    confidence: Floats


class SelectionResult(NamedTuple):
    """`scores` and `accepted` have shape `(fillers,)`; `multipliers` has shape `(keys,)`."""

    scores: Floats
    accepted: Bools
    multipliers: Floats
    solver_iterations: int


def aggregate_votes(batch: Batch, valid: Bools, weight: Floats, confidence_weight: Floats) -> AggregatedVotes:
    """Compute `W = Σ w` and `c = Σ m·confidence / Σ m` (equations 3 and 4), over one vote per system.

    Args:
        batch: The answers.
        valid: The answers that may vote, shape `(answers,)`.
        weight: `w`, shape `(answers,)`.
        confidence_weight: `m`, shape `(answers,)`.
    """
    votes = batch.select_votes(valid)
    filler, confidence_weight = batch.answer_filler[votes], confidence_weight[votes]
    return AggregatedVotes(
        sum_by_group(filler, np.maximum(weight[votes], MIN_WEIGHT), batch.filler_count),
        divide_or_default(
            sum_by_group(filler, confidence_weight * batch.answer_confidence[votes], batch.filler_count),
            sum_by_group(filler, confidence_weight, batch.filler_count),
        ),
    )


def score_and_select(
    batch: Batch, votes: AggregatedVotes, precision: Floats, lambdas: Floats, start: Floats | None = None
) -> SelectionResult:
    """Solve each key's quadratic program and select its fillers.

    A single-valued key has `budget = 1` and `floor = 0`. A list-valued key has `budget = fillers × precision`
    and `floor = 1 / (2λ)`.

    Args:
        batch: The keys to decide.
        votes: The result of `aggregate_votes`.
        precision: Each slot's estimated precision, shape `(slots,)`.
        lambdas: Each slot's λ, shape `(slots,)`.
        start: The solver's initial multipliers, shape `(keys,)`.
    """
    rows = np.flatnonzero(votes.weight)
    key, weight, confidence = batch.filler_key[rows], votes.weight[rows], votes.confidence[rows]
    filler_counts = sum_by_group(key, None, batch.key_count)
    budget = np.where(batch.key_single, 1.0, filler_counts * precision[batch.key_slot])
    floor = np.where(batch.key_single, 0.0, 0.5 / lambdas[batch.key_slot])
    solution = solve_program(key, weight, confidence, budget, floor, start)
    scores, accepted = np.zeros(batch.filler_count), np.zeros(batch.filler_count, np.bool_)
    scores[rows] = solution.scores
    accepted[rows] = select_fillers(key, solution.scores, weight, confidence, batch.key_single)
    return SelectionResult(scores, accepted, solution.multipliers, solution.iterations)


def compute_gap_errors(key: Ints, sorted_scores: Floats, key_count: int) -> tuple[Ints, Floats]:
    """Compute the error of each split of a key's scores into a high and a low part (equation 6).

    The error is `Σ |x − mean|`, summed over both parts. It is computed from integer prefix sums, so it takes
    `O(n log n)` time for `n` fillers and is independent of the other keys in the batch.

    Args:
        key: Each filler's key index, sorted, shape `(fillers,)`.
        sorted_scores: The scores, in descending order within each key, shape `(fillers,)`.
        key_count: The number of keys.

    Returns:
        The last row of each split's high part, and each split's error. Equal scores are never split.
    """
    integer_scores = np.rint(sorted_scores * 10**SCORE_DECIMALS).astype(np.int64)
    prefix_sums = np.concatenate(([0], np.cumsum(integer_scores)))
    stride = int(integer_scores.max(initial=0)) + 1
    search_keys = key * stride - integer_scores  # Ascending over the whole batch.
    splits = np.flatnonzero((key[:-1] == key[1:]) & (integer_scores[:-1] > integer_scores[1:]))
    split_key, offsets = key[splits], compute_group_offsets(key, key_count)

    def sum_deviations(start: Ints, end: Ints) -> Floats:
        total, count = prefix_sums[end] - prefix_sums[start], end - start
        mean_row = np.searchsorted(search_keys, split_key * stride - total // count)
        sum_above_mean = prefix_sums[mean_row] - prefix_sums[start]
        result: Floats = 2 * (sum_above_mean * count - (mean_row - start) * total) / count
        return result

    error = sum_deviations(offsets[split_key], splits + 1) + sum_deviations(
        splits + 1, offsets[split_key + 1]
    )
    return splits, error / 10**SCORE_DECIMALS


def select_fillers(key: Ints, scores: Floats, weight: Floats, confidence: Floats, key_single: Bools) -> Bools:
    """Select each single-valued key's best filler, and each list-valued key's fillers above its best split.

    If all of a key's scores are zero, the filler with the largest `W·c` is selected. Ties are broken by the
    larger `W` and then by row order.

    Args:
        key: Each filler's key index, shape `(fillers,)`. Rows are sorted by key, then by normalized text.
        scores: The solver's scores, shape `(fillers,)`.
        weight: `W`, shape `(fillers,)`.
        confidence: `c`, shape `(fillers,)`.
        key_single: Whether each key is single-valued, shape `(keys,)`.

    Returns:
        A mask of shape `(fillers,)`.
    """
    key_count = len(key_single)
    scores, weight = scores.round(SCORE_DECIMALS), weight.round(SCORE_DECIMALS)
    all_zero = max_by_group(key, scores, key_count) == 0
    rank_score = np.where(all_zero[key], (weight * confidence).round(SCORE_DECIMALS), scores)
    selected = np.zeros(len(key), np.bool_)
    selected[argmax_by_group(key, key_count, rank_score, weight)] = True

    list_rows = np.flatnonzero(~(key_single | all_zero)[key])
    list_rows = list_rows[np.lexsort((-scores[list_rows], key[list_rows]))]
    list_key, sorted_scores = key[list_rows], scores[list_rows]
    # A key whose scores are all equal has no split. Its cutoff remains zero, which selects every filler.
    cutoff = np.zeros(key_count)
    splits, errors = compute_gap_errors(list_key, sorted_scores, key_count)
    best_splits = splits[argmax_by_group(list_key[splits], key_count, -errors.round(SCORE_DECIMALS))]
    cutoff[list_key[best_splits]] = sorted_scores[best_splits]
    selected[list_rows] = sorted_scores >= cutoff[list_key]
    return selected
