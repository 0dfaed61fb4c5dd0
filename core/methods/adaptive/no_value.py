"""The candidate "no value": whether a slot's nulls vote for it, and its probability in a key.

A null may also mean "I do not know". If systems lack coverage, they are null independently, and those that do answer
agree. Neither statistic depends on a posterior, so neither can reinforce itself.
"""

from typing import NamedTuple

import numpy as np

from consense.core.arrays import (
    Bools,
    Floats,
    divide_or_default,
    factorize_integers,
    max_by_group,
    sum_by_group,
)
from consense.core.batch.batch import CORRECT, WRONG, Batch
from consense.core.methods.adaptive.change import ChangeModel, Observations
from consense.core.methods.adaptive.choice import Choice
from consense.core.methods.adaptive.estimation import interpolate_unit, logit, shrink_rate
from consense.core.methods.adaptive.votes import NameIndex, VoteIndex, VoteRecord
from consense.core.methods.statistics import (
    NamedMatrix,
    SufficientStatistics,
    decode_name_pair,
    sum_columns_by_name,
)

NULL_TABLE = "null counts"
PRIOR_CORRELATION, CORRELATION_PSEUDOCOUNT = 0.5, 10
"""With few nulls, they are votes."""
PRIOR_AGREEMENT = 0.45
MIN_CORRELATION, MAX_AGREEMENT = 0.21, 0.33
"""Nulls are votes if they correlate this much, or if under this fraction of the minority's fillers have support."""
MISS_RATES, PAIR_PSEUDOCOUNT = (0.2, 0.3), 500
"""The pool's rates of nulls in keys with a value at which `sparseness` is 0 and 1."""
DEFAULT_ERROR_RATE, DEFAULT_NO_VALUE_RATE, RATE_PSEUDOCOUNT = 0.1, 0.35, 20
"""Without data, a null weighs as much as a filler, and the filler wins a tie."""


class NullCounts(NamedTuple):
    """The columns of `NULL_TABLE`, by cell, over the keys that the system and another one answered.

    `x` is the fraction of the system's answers that are null, and `y` is the mean of the other systems' fractions.
    """

    keys: Floats
    x: Floats
    xx: Floats
    y: Floats
    xy: Floats
    no_value_keys: Floats
    """The expected number of keys that had no value."""
    no_value_nulls: Floats
    """The sum of `x` over those."""
    minority_votes: Floats
    supported_minority_votes: Floats
    """The votes in keys with a null majority and another voter, and those with which another vote agrees."""
    agreeing_pairs: Floats
    agreeing_pair_nulls: Floats
    """The ordered pairs of votes for each key's most common filler, and their sum weighted by `x`."""


class NoValue(NamedTuple):
    """The result of `NoValueModel.predict`. Probabilities assume that nulls are votes."""

    probability: Floats
    """For each key, given the assessments too."""
    past_probability: Floats
    """The same for each vote, at its own time."""
    participant_weight: Floats
    """The contribution of each participant's nulls to the log-odds."""


def _mark_recent_participants(votes: VoteIndex) -> Bools:
    """Return the participants that answered, in a temporal key during the later half of its time span.

    Statements of different periods disagree if a value has ended, which says nothing of the meaning of nulls.
    """
    batch, key = votes.batch, votes.participant_key
    has_answer: Bools = (votes.participant_null_share > 0) | (votes.participant_vote_count > 0)
    if not batch.key_temporal.any():
        return has_answer
    time = votes.participant_time
    dated = np.flatnonzero(~np.isnan(time))
    latest, earliest = (
        sign * max_by_group(key[dated], sign * time[dated], batch.key_count, -np.inf)[key[dated]]
        for sign in (1, -1)
    )
    has_answer[dated] &= time[dated] - earliest >= latest - time[dated]
    return has_answer


def compute_null_statistics(votes: VoteIndex, record: VoteRecord) -> dict[str, NamedMatrix]:
    """Return the rows of `NULL_TABLE`."""
    batch, is_recent = votes.batch, _mark_recent_participants(votes)
    answer_count = sum_by_group(votes.participant_key[is_recent], None, batch.key_count)
    rows = np.flatnonzero(is_recent & (answer_count > 1)[votes.participant_key])
    key, x, has_vote = (
        votes.participant_key[rows],
        votes.participant_null_share[rows],
        votes.participant_vote_count[rows].clip(max=1),
    )

    def max_by_participant(values: Floats) -> Floats:
        return max_by_group(votes.participant, values, len(is_recent))[rows]

    y = (sum_by_group(key, x, batch.key_count)[key] - x) / (answer_count[key] - 1)
    current = np.ones(batch.key_count)
    current[votes.key] = record.no_value_posterior
    no_value = np.where(has_vote, max_by_participant(record.past_no_value_posterior), current[key])
    no_value *= ~batch.key_temporal_list[key]
    count, (source, target) = (
        votes.sum_by_filler(is_recent[votes.participant] * 1.0),
        batch.features["similar pairs"],
    )
    support = count - 1 + sum_by_group(target, batch.features["similarity"] * count[source], len(count))
    is_minority = (sum_by_group(key, has_vote, batch.key_count) > 1)[key] & (y >= 0.5)
    largest = max_by_group(batch.filler_key, count, batch.key_count) * ~batch.key_temporal_list
    pairs = (largest * (largest - 1))[key]
    counts = NullCounts(
        np.ones(len(x)), x, x * x, y, x * y, no_value, no_value * x,
        is_minority * has_vote, is_minority * max_by_participant(support.clip(max=1)[votes.filler]),
        pairs, pairs * x,
    )  # fmt: skip
    cells, cell = factorize_integers(votes.participant_cell[rows])
    return {
        NULL_TABLE: sum_columns_by_name([votes.cell_names[index] for index in cells.tolist()], cell, *counts)
    }


class NoValueModel:
    """A two-class Dawid–Skene model of each slot. Arrays by cell or slot end in a default row.

    Attributes:
        sparseness: 0 if the systems find most values, and 1 if they miss so many that a minority is often right.
        summary: What the nulls of each slot that has any mean and weigh, and how often its keys have no value.
    """

    def __init__(self, statistics: SufficientStatistics) -> None:
        names, rows = statistics.read_table(NULL_TABLE, len(NullCounts._fields))
        slot_names = [decode_name_pair(name)[0] for name in names]
        self._cells, self._slots = NameIndex(names), NameIndex(sorted(set(slot_names)))
        slot = np.append(self._slots.find_rows(slot_names), len(self._slots))
        counts = NullCounts(*np.pad(rows.clip(0), ((0, 1), (0, 0))).T)

        def sum_by_slot(values: Floats) -> Floats:
            return sum_by_group(slot, values, len(self._slots) + 1)

        # The moments are taken within each system, since systems differ in how often they are null.
        covariance, variance = (
            sum_by_slot(product - divide_or_default(counts.x * mean, counts.keys))
            for product, mean in ((counts.xy, counts.y), (counts.xx, counts.x))
        )
        # Where values are rare, a few strays make any correlation small, so it is relative to the rate of fillers.
        filler_rate = 1 - divide_or_default(sum_by_slot(counts.x), sum_by_slot(counts.keys))
        correlation = shrink_rate(
            covariance, variance * filler_rate, PRIOR_CORRELATION, CORRELATION_PSEUDOCOUNT
        )
        agreement = shrink_rate(
            sum_by_slot(counts.supported_minority_votes),
            sum_by_slot(counts.minority_votes),
            PRIOR_AGREEMENT,
            RATE_PSEUDOCOUNT,
        )
        self._has_null_votes = (correlation > MIN_CORRELATION) | (agreement < MAX_AGREEMENT)

        def estimate_rates(errors: Floats, trials: Floats) -> Floats:
            """Return the rate of each cell, and then of an unknown system in each slot."""
            slot_rate = shrink_rate(
                sum_by_slot(errors), sum_by_slot(trials), DEFAULT_ERROR_RATE, RATE_PSEUDOCOUNT
            )
            cell_rate = shrink_rate(errors, trials, slot_rate[slot], RATE_PSEUDOCOUNT)
            return np.append(cell_rate[:-1], slot_rate).clip(0.005, 0.99)

        false_rate = estimate_rates(counts.no_value_keys - counts.no_value_nulls, counts.no_value_keys)
        miss_rate = estimate_rates(counts.x - counts.no_value_nulls, counts.keys - counts.no_value_keys)
        # A key with many agreeing votes has a value, so its nulls are misses.
        pool_miss_rate = shrink_rate(
            counts.agreeing_pair_nulls.sum(),
            counts.agreeing_pairs.sum(),
            DEFAULT_ERROR_RATE,
            PAIR_PSEUDOCOUNT,
        )
        self.sparseness = float(interpolate_unit(pool_miss_rate, *MISS_RATES))
        self._vote_weight = np.log((1 - miss_rate) / false_rate).clip(0)
        # Without the limit, hard keys, on which some systems give up, would be learned as keys without a value.
        self._null_weight = np.log((1 - false_rate) / miss_rate).clip(0, self._vote_weight)
        rate = shrink_rate(
            sum_by_slot(counts.no_value_keys),
            sum_by_slot(counts.keys),
            DEFAULT_NO_VALUE_RATE,
            RATE_PSEUDOCOUNT,
        )
        self._prior_logit = logit(rate)
        null_count = sum_by_slot(counts.x)
        mean_null_weight = divide_or_default(
            sum_by_slot(counts.x * self._null_weight[: len(slot)]), null_count
        )
        measures = {
            "null votes": self._has_null_votes * 1.0,
            "no value": rate,
            "null weight": mean_null_weight * self._has_null_votes,
        }
        self.summary = {
            f"{measure} {self._slots.names[row]}": float(values[row])
            for row in np.flatnonzero(null_count > 0.5).tolist()
            for measure, values in measures.items()
        } | {"sparseness": self.sparseness}

    def mark_voting_slots(self, slot_names: list[str]) -> Bools:
        """Return a mask of the `slot_names` whose nulls are votes, not abstentions."""
        return self._has_null_votes[self._slots.find_rows(slot_names)]

    def predict(
        self,
        votes: VoteIndex,
        scale: Floats,
        null_scale: Floats,
        chosen: Choice,
        change: ChangeModel,
    ) -> NoValue:
        """Let "no value" compete with the fillers of each key that has a null answer, except a temporal list.

        With the rates `f` of fillers in keys without a value, and `m` of nulls in the others, a null adds
        `log((1 − f) / m)` to "no value". A vote adds `log((1 − m) / f)` to its filler.

        Args:
            votes: The batch's votes.
            scale: Each vote's discount for dependence and evidence.
            null_scale: Each participant's discount for its dependence on the key's other nulls.
            chosen: The choice model's result.
            change: The model of temporal keys.
        """
        batch, null_share = votes.batch, votes.participant_null_share
        slot_rows = self._slots.find_rows(batch.slot_names) % (len(self._slots) + 1)
        rows = self._cells.find_rows(votes.cell_names)
        rows = np.where(rows < 0, len(self._cells) + slot_rows[votes.cells[0]], rows)[votes.participant_cell]
        null_weight = self._null_weight[rows] * null_scale * null_share
        nulls = np.flatnonzero(null_share * ~batch.key_temporal_list[votes.participant_key])
        null_key = votes.participant_key[nulls]
        if not len(nulls):
            return NoValue(np.zeros(batch.key_count), np.zeros(len(scale)), null_weight)
        vote_weight = scale * (self._vote_weight[rows] * (1 - null_share))[votes.participant]

        def sum_weights(is_included: Bools) -> Floats:
            """Return the log-likelihoods of the fillers and then the keys. The mask has the votes, then the nulls."""
            has_vote, has_null = np.split(is_included, [len(scale)])
            by_filler = chosen.add_near_agreement(votes.sum_by_filler(vote_weight * has_vote))
            return np.append(
                by_filler, sum_by_group(null_key, null_weight[nulls] * has_null, batch.key_count)
            )

        state_key = np.append(batch.filler_key, np.arange(batch.key_count))
        is_wrong = np.append(batch.labels.filler == WRONG, np.zeros(batch.key_count, np.bool_))
        prior = np.exp(self._prior_logit[slot_rows[batch.key_slot]])
        observed_key = np.append(votes.key, null_key)
        weights = np.where(is_wrong, -np.inf, sum_weights(np.ones(len(observed_key), np.bool_)))
        largest = max_by_group(state_key, weights, batch.key_count)
        odds, unproposed = np.exp(weights - largest[state_key]), np.exp(-largest)
        odds[batch.filler_count :] *= prior

        def normalize_odds(state_odds: Floats, other_odds: Floats | float) -> Floats:
            total = sum_by_group(state_key, state_odds, batch.key_count) + other_odds
            return divide_or_default(state_odds[batch.filler_count :], total)

        probability = normalize_odds(odds, unproposed)
        past = probability[votes.key]
        null_time = np.full(len(null_share), np.nan)
        np.fmax.at(null_time, votes.null_participant, batch.nil_time[votes.nulls])
        observations = Observations(
            observed_key, np.append(votes.time, null_time[nulls]), batch.filler_count + observed_key
        )
        if history := change.infer_history(batch, observations, sum_weights, prior, is_wrong):
            probability = np.where(
                history.is_changing, normalize_odds(history.current * ~is_wrong, 0), probability
            )
            past = np.where(history.is_changing[votes.key], history.past[: len(past)], past)
        has_nulls = sum_by_group(null_key, None, batch.key_count) > 0
        is_open, is_confirmed = (
            has_nulls & ~batch.labels.is_key_resolved,
            has_nulls & _mark_assessed_empty(batch),
        )
        return NoValue(
            np.where(is_open, probability, is_confirmed),
            np.where(is_open[votes.key], past, is_confirmed[votes.key]),
            null_weight,
        )


def mark_keys_with_value(batch: Batch, is_true: Bools) -> Bools:
    """Return a mask of the keys that have a filler in the mask `is_true`, or a correction."""
    has_value = sum_by_group(batch.filler_key, is_true, batch.key_count) > 0
    has_value[[correction.key for correction in batch.corrections]] = True
    return has_value


def _mark_assessed_empty(batch: Batch) -> Bools:
    """Return a mask of the keys that a correct null value resolves."""
    has_value = mark_keys_with_value(batch, batch.labels.filler == CORRECT)
    is_empty: Bools = batch.labels.is_key_resolved & ~has_value
    return is_empty
