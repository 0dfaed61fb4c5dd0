"""The change model of temporal slots: a key's true value is replaced at random times, at a rate of its slot."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from consense.core.arrays import (
    Bools,
    Floats,
    Ints,
    compute_group_offsets,
    mark_group_starts,
    max_by_group,
    sum_by_group,
)
from consense.core.batch.batch import Batch
from consense.core.methods.adaptive.estimation import shrink_rate
from consense.core.methods.adaptive.votes import VoteIndex
from consense.core.methods.statistics import NamedMatrix, SufficientStatistics
from consense.core.schema.validity import SECONDS_PER_DAY

INTERVAL_TABLE = "agreement by interval"
"""By slot: for each of `_INTERVALS_S`, the pairs of votes that far apart; then those of them that agree."""
MAX_STEPS = 24
"""A key's distinct times beyond the latest this many are treated as one."""
PRIOR_LIFETIME_S, PRIOR_LOG_DEVIATION = 365 * SECONDS_PER_DAY, 2.5
CHANGE_LIMITS = 0.12, 0.5
"""The highest probability of a change between two votes, without data and with much.

Under it, a lone vote of a system that is mostly wrong cannot replace an established value.
"""
_INTERVALS_S = 4.0 ** np.arange(18)
_LIFETIMES_S = 2.0 ** np.arange(37)
_PAIR_DISTANCES = 1, 2, 4, 8
_PAIR_WEIGHT = 0.25
"""A vote is in several pairs, so they are not independent."""


class Observations(NamedTuple):
    """The key and time of each vote, and the state whose probability at that time is needed."""

    key: Ints
    time: Floats
    queried_state: Ints


class History(NamedTuple):
    """The result of `ChangeModel.infer_history`."""

    is_changing: Bools
    """For each key, whether it is single-valued and has observations or an assessment of different times."""
    current: Floats
    """Each state's probability at its key's latest observation."""
    past: Floats
    """The probability of each observation's queried state at its own time, given the assessments too."""


def compute_interval_statistics(votes: VoteIndex) -> dict[str, NamedMatrix]:
    """Return the rows of `INTERVAL_TABLE`. They do not depend on any posterior."""
    batch, time = votes.batch, votes.time
    if not len(rows := np.flatnonzero(~np.isnan(time) & batch.key_single[votes.key])):
        return {}
    rows = rows[np.lexsort((votes.system[rows], time[rows], votes.key[rows]))]
    counts = np.zeros((len(batch.slots), 2, len(_INTERVALS_S)))
    for distance in _PAIR_DISTANCES:
        is_pair = votes.key[rows[:-distance]] == votes.key[rows[distance:]]
        first, second = rows[:-distance][is_pair], rows[distance:][is_pair]
        interval = (
            np.rint(np.log2(time[second] - time[first] + 1) / 2)
            .astype(np.intp)
            .clip(max=len(_INTERVALS_S) - 1)
        )
        np.add.at(counts, (votes.slot[first], 0, interval), 1)
        np.add.at(counts, (votes.slot[first], 1, interval), votes.filler[first] == votes.filler[second])
    return {INTERVAL_TABLE: NamedMatrix(batch.slot_names, counts.reshape(len(counts), -1))}


def _fit_change_curve(pairs: Floats, agreeing: Floats) -> Floats:
    """Return the probability of a change within each of `_INTERVALS_S`, averaged over the posterior of the lifetime.

    Two votes `Δ` apart agree with the probability `p · (c + (1 − c) · exp(−Δ / lifetime))`.
    """
    survival = np.exp(-_INTERVALS_S / _LIFETIMES_S[:, None])
    level, chance = (
        np.linspace(0.05, 0.98, 24)[:, None, None, None],
        np.array([0.01, 0.25, 0.5])[:, None, None],
    )
    agreement = level * (chance + (1 - chance) * survival)
    log_weight = _PAIR_WEIGHT * (
        agreeing * np.log(agreement) + (pairs - agreeing) * np.log1p(-agreement)
    ).sum(axis=-1)
    log_weight -= (np.log(_LIFETIMES_S / PRIOR_LIFETIME_S) / PRIOR_LOG_DEVIATION) ** 2 / 2
    weight = np.exp(log_weight - log_weight.max()).sum(axis=(0, 1))
    limit = shrink_rate(CHANGE_LIMITS[1] * pairs.sum(), pairs.sum(), CHANGE_LIMITS[0], 200)
    # The lower bound lets recent agreement prevail in a slot in which no change has been seen yet.
    lower_bound = -np.expm1(-_INTERVALS_S / (5 * PRIOR_LIFETIME_S))
    curve: Floats = np.minimum(np.maximum(weight @ (1 - survival) / weight.sum(), lower_bound), limit)
    return curve


class ChangeModel:
    """A hidden Markov model of each single-valued temporal key, with one step for each distinct time of its votes."""

    def __init__(self, statistics: SufficientStatistics) -> None:
        names, rows = statistics.read_table(INTERVAL_TABLE, 2 * len(_INTERVALS_S))
        self._curves = {
            name: _fit_change_curve(*row.reshape(2, -1).clip(0)) for name, row in zip(names, rows)
        }
        self.summary = {f"change {name}": float(curve.mean()) for name, curve in self._curves.items()}

    def infer_history(
        self,
        batch: Batch,
        observations: Observations,
        sum_weights: Callable[[Bools], Floats],
        other_prior: Floats,
        is_excluded: Bools,
    ) -> History | None:
        """Run the forward-backward algorithm. Return None if the batch has no single-valued temporal key.

        The states are the fillers, followed by one more for each key.

        Args:
            batch: The batch.
            observations: The votes.
            sum_weights: Returns each state's log-likelihood, given a mask of the `observations` to include.
            other_prior: The prior of each key's additional state, relative to that of a filler.
            is_excluded: The states that assessments rule out. They apply in step 0, which follows the latest vote.
        """
        if not (batch.key_temporal & batch.key_single).any():
            return None
        step, step_time = _number_steps(batch, observations)
        is_changing = ~np.isnan(step_time[2]) | (step_time[0] > step_time[1])
        change = self._compute_change_probabilities(batch, np.nan_to_num(step_time[:-1] - step_time[1:]))
        key = np.append(batch.filler_key, np.arange(batch.key_count))

        def normalize(values: Floats) -> Floats:
            return values / sum_by_group(key, values, batch.key_count)[key]

        prior, emissions = normalize(np.append(np.ones(batch.filler_count), other_prior)), []
        for index in range(len(step_time)):
            weights = sum_weights(step == index) if index else -100.0 * is_excluded
            emissions.append(np.exp((weights - max_by_group(key, weights, batch.key_count)[key]).clip(-200)))
        forward = [prior] * len(step_time)
        for index in reversed(range(len(step_time) - 1)):
            mixed = forward[index + 1] + change[index, key] * (prior - forward[index + 1])
            forward[index] = normalize(
                np.where(np.isnan(step_time[index + 1, key]), prior, mixed) * emissions[index]
            )
        past, backward = np.zeros(len(step)), np.ones(len(key))
        for index in range(len(step_time) - 1):
            backward = normalize(backward * emissions[index])
            backward += change[index, key] * (
                sum_by_group(key, prior * backward, batch.key_count)[key] - backward
            )
            rows = np.flatnonzero(step == index + 1)
            past[rows] = normalize(forward[index + 1] * backward)[observations.queried_state[rows]]
        return History(is_changing, forward[1], past)

    def _compute_change_probabilities(self, batch: Batch, intervals_s: Floats) -> Floats:
        change, default_curve = (
            np.zeros_like(intervals_s),
            _fit_change_curve(*np.zeros((2, len(_INTERVALS_S)))),
        )
        for slot in np.unique(batch.key_slot[batch.key_temporal]).tolist():
            curve, keys = self._curves.get(batch.slot_names[slot], default_curve), batch.key_slot == slot
            change[:, keys] = np.interp(intervals_s[:, keys], [0, *_INTERVALS_S], [1e-12, *curve])
        return change


def _number_steps(batch: Batch, observations: Observations) -> tuple[Ints, Floats]:
    """Return each observation's step, from 1 for the latest or -1 if undated, and the times, shape (steps, keys)."""
    key, time, _ = observations
    rows = np.flatnonzero(~np.isnan(time) & batch.key_single[key])
    rows = rows[np.lexsort((-time[rows], key[rows]))]
    key, is_start = key[rows], mark_group_starts(key[rows], time[rows].view(np.intp))
    rank = np.cumsum(is_start) - compute_group_offsets(key[is_start], batch.key_count)[key]
    step = np.full(len(time), -1)
    step[rows] = rank.clip(max=MAX_STEPS)
    step_time = np.full((step.max(initial=1) + 2, batch.key_count), np.nan)
    is_kept = rank <= MAX_STEPS
    step_time[rank[is_kept], key[is_kept]] = time[rows[is_kept]]
    step_time[0] = np.fmax(step_time[1], batch.labels.key_time)
    return step, step_time
