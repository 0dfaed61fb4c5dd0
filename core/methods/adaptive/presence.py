"""The presence model: whether each filler is true on its own, given who voted for it and who did not."""

from typing import NamedTuple

import numpy as np

from consense.core.arrays import Floats, Ints, divide_or_default, max_by_group, sigmoid, sum_by_group
from consense.core.batch.batch import UNLABELED
from consense.core.methods.adaptive.completeness import estimate_completeness
from consense.core.methods.adaptive.counts import PRIOR_STRENGTH, Counts, mark_corroborated
from consense.core.methods.adaptive.coverage import Coverage
from consense.core.methods.adaptive.estimation import interpolate_unit, logit, shrink_rate
from consense.core.methods.adaptive.votes import VoteIndex, VoteRecord
from consense.core.methods.statistics import NamedMatrix, SufficientStatistics

DEFAULT_PRECISION, DEFAULT_RECALL, DEFAULT_FALSE_POSITIVE_RATE = 0.5, 0.4, 0.1
SUPPORT_TABLE = "filler support"
"""One row: the fillers, and those with two independent votes."""
CORROBORATED_RATES = 0.2, 0.3
"""The fractions of such fillers below which a pool is noisy, and above which the fraction is a filler's prior."""
NOISY_BASE_RATE, DEFAULT_BASE_RATE, MAX_BASE_RATE = 0.07, 0.4, 0.6
UNPROPOSED_FALSE_RATIO = 2.0
"""False values that no system proposed, for each proposed one. Without them, every false filler has a vote,
which the model explains in a small pool by calling one system's lone fillers false and all others true."""
RATE_PSEUDOCOUNT = 15.0


class Presence(NamedTuple):
    """The presence model's result for a batch. `vote_weight` has a row for each vote, the rest for each filler."""

    logit: Floats
    posterior: Floats
    """The probability, given the assessments too."""
    vote_weight: Floats
    """The vote's discounted precision. A filler's sum of them is its strength."""
    vote_share: Floats
    """The fraction of the key's independent participants that voted for the filler."""


def compute_support_statistics(votes: VoteIndex, record: VoteRecord) -> NamedMatrix:
    """Return the row of `SUPPORT_TABLE`."""
    is_corroborated = mark_corroborated(votes.sum_by_filler(record.independence))
    return NamedMatrix(["all"], np.array([[len(is_corroborated), is_corroborated.sum()]]))


class PresenceModel:
    """A two-class Dawid–Skene model, in which each participant votes for a filler or does not.

    Attributes:
        precision: By system row, the fraction of its votes that are true.
        best_precision: The largest of those.
        corroboration: From 0 for a noisy pool, to 1 for one in which many fillers have two independent votes.
    """

    def __init__(self, counts: Counts, statistics: SufficientStatistics) -> None:
        [[filler_count, corroborated_count]] = statistics.lookup_rows(SUPPORT_TABLE, ["all"], 2)
        # A rate that is estimated from posteriors would drift upward wherever systems share errors.
        rate = shrink_rate(corroborated_count, filler_count, DEFAULT_BASE_RATE, 10).clip(max=MAX_BASE_RATE)
        self.corroboration = float(interpolate_unit(rate, *CORROBORATED_RATES))
        self._base_logit = logit(self.corroboration * rate + (1 - self.corroboration) * NOISY_BASE_RATE)
        self._completeness = 1 - self.corroboration * (not counts.is_equalized) * (
            1 - estimate_completeness(statistics, counts.systems.names)
        )
        by_system = counts.by_system
        has_prior = ~np.isnan(counts.prior_accuracy)
        mean = shrink_rate(by_system.true_votes.sum(), by_system.votes.sum(), DEFAULT_PRECISION, 10)
        prior = np.where(has_prior, counts.prior_accuracy, mean)
        self.precision = shrink_rate(
            by_system.true_votes, by_system.votes, prior, np.where(has_prior, PRIOR_STRENGTH, 10)
        )
        participant_count = shrink_rate(
            (by_system.true_exposure + by_system.false_exposure).sum(), filler_count, 3, 1
        )
        false_factor = (
            1 + self.corroboration * interpolate_unit(participant_count, 6, 3) * UNPROPOSED_FALSE_RATIO
        )
        self._base_logit -= np.log(false_factor)
        recall = _estimate_rates(by_system.true_votes, by_system.true_exposure, DEFAULT_RECALL)
        false_votes, false_exposure = (
            by_system.votes - by_system.true_votes,
            false_factor * by_system.false_exposure,
        )
        false_rate = _estimate_rates(false_votes, false_exposure, DEFAULT_FALSE_POSITIVE_RATE)
        prior_shift = has_prior * (
            logit(self.precision) - logit(shrink_rate(by_system.true_votes, by_system.votes, mean, 10))
        )
        # The limit on a lone filler's posterior. Without it, lone fillers could raise their own system's weight.
        self._lone_limit = shrink_rate(
            by_system.corroborated_votes, by_system.comparable_votes, 0.6, 10
        ).clip(0.05)
        self._vote_weight = np.maximum(np.log(recall / false_rate) + prior_shift, 0)
        self._absence_weight = np.maximum(np.log((1 - false_rate) / (1 - recall)), 0)
        self.best_precision = float(self.precision.max().clip(0.05))
        self._mean_confidence = shrink_rate(by_system.confidence, by_system.votes, 0, 1e-9)
        variance = (
            shrink_rate(by_system.squared_confidence, by_system.votes, 0, 1e-9) - self._mean_confidence**2
        )
        self._confidence_scale = shrink_rate(by_system.votes, by_system.votes, 0, 30) / (
            np.sqrt(variance.clip(0)) + 0.01
        )

    def standardize_confidence(self, confidence: Floats, system: Ints) -> Floats:
        """Return each `confidence` as a standard score within the system at its row `system`, clipped to ±3."""
        standard: Floats = (
            (confidence - self._mean_confidence[system]) * self._confidence_scale[system]
        ).clip(-3, 3)
        return standard

    def predict(
        self,
        votes: VoteIndex,
        system_rows: Ints,
        scale: Floats,
        participant_scale: Floats,
        coverage: Coverage | None,
    ) -> Presence:
        """Apply the model.

        With recall `r` and false-positive rate `f`, a vote adds `log(r / f)` to the filler's log-odds, and a
        participant that did not vote for it subtracts `log((1 − f) / (1 − r))`.

        Args:
            votes: The batch's votes.
            system_rows: The row in `Counts` of each of the batch's systems.
            scale: Each vote's discount for dependence and evidence.
            participant_scale: Each participant's discount for dependence.
            coverage: Limits whose absence counts, if the batch has temporal keys.
        """
        batch, system = votes.batch, system_rows[votes.system]
        is_list = ~batch.key_single[votes.participant_key] & (votes.participant_vote_count > 0)
        completeness = np.where(is_list, self._completeness[system_rows[votes.participant_system]], 1)

        def sum_non_voters(values: Floats) -> Floats:
            complete = values * coverage.is_complete if coverage else values
            total = sum_by_group(votes.participant_key, complete, batch.key_count)[batch.filler_key]
            total -= votes.sum_by_filler(complete[votes.participant])
            if coverage:
                total *= coverage.filler_factor
                total += sum_by_group(coverage.filler, values[coverage.participant], batch.filler_count)
            return total

        def sum_absent(values: Floats) -> Floats:
            """Sum `values` over the participants that did not vote for each filler, discounting incomplete lists.

            A filler that resembles a better one may be another spelling of it, so every absence counts against it.
            """
            return np.where(
                batch.features["is overlapping"],
                sum_non_voters(values),
                sum_non_voters(values * completeness),
            )

        absence = participant_scale * self._absence_weight[system_rows[votes.participant_system]]
        log_odds = (
            votes.sum_by_filler(scale * self._vote_weight[system]) + self._base_logit - sum_absent(absence)
        )
        voters = votes.sum_by_filler(participant_scale[votes.participant])
        vote_share = divide_or_default(voters, voters + sum_absent(participant_scale))
        is_corroborated = mark_corroborated(votes.sum_by_filler(scale))
        limit = np.maximum(
            is_corroborated,
            max_by_group(votes.filler, self._lone_limit[system], batch.filler_count),
        )
        unlabeled = np.minimum(sigmoid(log_odds), limit) * ~batch.labels.is_key_resolved[batch.filler_key]
        posterior = np.where(batch.labels.filler == UNLABELED, unlabeled, batch.labels.filler)
        return Presence(log_odds, posterior, scale * self.precision[system], vote_share)


def _estimate_rates(successes: Floats, trials: Floats, default: float) -> Floats:
    """Return each system's rate, shrunk to the pool's, which is shrunk to `default`."""
    pool_rate = shrink_rate(successes.sum(), trials.sum(), default, 5)
    return shrink_rate(successes, trials, pool_rate, RATE_PSEUDOCOUNT).clip(1e-4, 0.995)
