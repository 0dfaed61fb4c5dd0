"""The CONSENSE quadratic program, solved exactly and vectorized over keys."""

from typing import NamedTuple

import numpy as np

from consense.core.arrays import Floats, Ints, divide_or_default, sum_by_group

MIN_WEIGHT = 1e-6


class Solution(NamedTuple):
    scores: Floats
    """`x`, shape `(fillers,)`."""
    multipliers: Floats
    """`τ`, shape `(keys,)`."""
    iterations: int
    """The number of Newton steps, summed over the keys."""


def solve_program(
    key: Ints, weight: Floats, confidence: Floats, budget: Floats, floor: Floats, start: Floats | None = None
) -> Solution:
    """For each key, minimize `Σ W (x − c)² + 2·floor·Σ x` subject to `x ≥ 0` and `Σ x ≤ budget`.

    The optimum is `x = max(0, c − τ/W)` at the smallest multiplier `τ ≥ floor` that satisfies the budget.
    `Σ x` is convex and piecewise linear in τ, so the first Newton step gives a τ at or below the optimum, and
    later steps increase τ until it is optimal. The last step depends only on the set of positive scores, so
    the result is independent of `start`.

    Args:
        key: Each filler's key index, shape `(fillers,)`.
        weight: `W`, shape `(fillers,)`. Values below `MIN_WEIGHT` are clamped.
        confidence: `c`, shape `(fillers,)`.
        budget: The upper bound of `Σ x`, shape `(keys,)`.
        floor: The lower bound of τ, shape `(keys,)`.
        start: The initial τ, shape `(keys,)`. The default is `floor`.
    """
    key_count = len(budget)

    def count_by_key(fillers: Ints) -> Floats:
        return sum_by_group(key[fillers], None, key_count)

    slope = 1 / np.maximum(weight, MIN_WEIGHT)
    breakpoints = confidence / slope  # A filler's score is zero from this τ upwards.
    rows = np.flatnonzero(breakpoints > floor[key])
    tau = floor if start is None else np.where(count_by_key(rows), np.maximum(start, floor), floor)
    iterations, is_first_step = 0, True
    while len(rows):
        active = rows[breakpoints[rows] > tau[key[rows]]]
        active_key = key[active]
        unconverged = count_by_key(rows) > 0
        iterations += int(unconverged.sum())
        active_count = sum_by_group(active_key, None, key_count)
        # If `start` exceeds all of a key's breakpoints, its active set is empty and τ is reset to `floor`.
        next_tau = divide_or_default(
            sum_by_group(active_key, confidence[active], key_count) - budget,
            sum_by_group(active_key, slope[active], key_count),
        )
        next_tau = np.maximum(next_tau, floor if is_first_step else tau)
        tau = np.where(unconverged, next_tau, tau)
        if not is_first_step:
            rows = active
        next_active = rows[breakpoints[rows] > tau[key[rows]]]
        changed = count_by_key(next_active) != active_count
        rows, is_first_step = next_active[changed[key[next_active]]], False
    return Solution(np.maximum(0, confidence - tau[key] * slope), tau, iterations)
