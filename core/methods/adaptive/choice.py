"""The choice model: which of a single-valued key's fillers is true, given that one value is."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from consense.core.arrays import Bools, Floats, Ints, divide_or_default, max_by_group, sigmoid, sum_by_group
from consense.core.batch.batch import UNLABELED, WRONG, Batch
from consense.core.methods.adaptive import confusion
from consense.core.methods.adaptive.change import ChangeModel, Observations
from consense.core.methods.adaptive.counts import PRIOR_STRENGTH, Counts
from consense.core.methods.adaptive.estimation import (
    compute_overdispersion,
    interpolate_unit,
    logit,
    shrink_rate,
)
from consense.core.methods.adaptive.votes import VoteIndex, VoteRecord
from consense.core.methods.statistics import NamedMatrix, SufficientStatistics, sum_columns_by_name

SLOT_TABLE = "slot choices"
"""By slot: keys, independent votes, keys with two votes, their agreement, equal and all error pairs."""
DEFAULT_ACCURACY, DEFAULT_COLLISION, OPEN_DOMAIN_COLLISION = 0.7, 0.25, 0.1
MIN_SYSTEM_PSEUDOCOUNT, MIN_CELL_PSEUDOCOUNT = 4.0, 100.0
MIN_WEIGHT = 0.02
"""Of a vote, so that the plurality wins even among systems that seem no better than chance."""
MIN_NEAR_WEIGHT = 0.05
"""Where exact agreement is common, near agreement only breaks ties."""
EXACT_AGREEMENT, INEXACT_AGREEMENT = 0.24, 0.16
"""The rates of exact agreement at which near agreement has its least and its full weight."""


class Choice(NamedTuple):
    """The choice model's result for a batch."""

    logit: Floats
    """Each filler's log-odds of being the true one."""
    posterior: Floats
    """Each filler's probability, given the assessments too. If its key changes, that of having been true."""
    credit: Floats
    """Each vote's filler's `posterior`, plus its rivals' posteriors in proportion to near agreement."""
    vote_weight: Floats
    """Each vote's contribution to its filler's log-odds."""
    is_changing: Bools
    """Whether the change model applies to each filler."""
    unproposed: Floats
    """For each filler, the number of possible values that no system proposed for its key."""
    add_near_agreement: Callable[[Floats], Floats]
    """Adds to each filler's weight that of the others, in proportion to near agreement."""


def compute_key_agreement(batch: Batch, support: Floats) -> tuple[Floats, Floats]:
    """Return each key's weight in [0, 1], and the fraction of its pairs of independent votes that agree.

    `support` is the number of independent votes of each filler. A key needs two for the weight 1.
    """
    total = sum_by_group(batch.filler_key, support, batch.key_count)
    agreeing = sum_by_group(batch.filler_key, support * np.maximum(support - 1, 0), batch.key_count)
    return interpolate_unit(total, 1.5, 2) * batch.key_single, divide_or_default(
        agreeing, total * (total - 1)
    )


def compute_slot_statistics(votes: VoteIndex, record: VoteRecord) -> NamedMatrix:
    """Return the rows of `SLOT_TABLE`."""
    batch, support = votes.batch, votes.sum_by_filler(record.independence)
    key, posterior, count = (
        batch.filler_key,
        votes.to_filler_values(record.choice_posterior),
        votes.sum_by_filler(None),
    )

    def sum_by_key(values: Floats) -> Floats:
        return sum_by_group(key, values, batch.key_count) * batch.key_single

    total = sum_by_key(count)
    error_count = total[key] - count
    error_pairs = sum_by_key(posterior * error_count * (error_count - 1)) + np.maximum(
        1 - sum_by_key(posterior), 0
    ) * total * (total - 1)
    weight, agreement = compute_key_agreement(batch, support)
    columns = (
        total > 0,
        sum_by_key(support),
        weight,
        weight * agreement,
        sum_by_key((1 - posterior) * count * (count - 1)),
        error_pairs,
    )
    return sum_columns_by_name(batch.slot_names, batch.key_slot, *columns)


def interpolate_near_weight(agreement: Floats) -> Floats:
    """Return the weight of near agreement for each slot, from its rate of exact `agreement`."""
    return np.maximum(interpolate_unit(agreement, EXACT_AGREEMENT, INEXACT_AGREEMENT), MIN_NEAR_WEIGHT)


class ChoiceModel:
    """Accuracies by system and slot, shrunk to the slot's mean as far as the systems do not differ significantly.

    Attributes:
        system_accuracy: By system row.
        key_count: By slot row, the number of single-valued keys.
        collision: By slot row, the probability that two wrong votes are equal.
        mean_support: By slot row, the mean number of independent votes in a key.
    """

    def __init__(self, counts: Counts, statistics: SufficientStatistics) -> None:
        slot_names = [*counts.slots.names, ""]
        keys, support, contested_keys, agreement, collisions, error_pairs = statistics.lookup_rows(
            SLOT_TABLE, slot_names, 6
        ).T
        self.key_count = keys
        self._agreement = shrink_rate(agreement, contested_keys, 0.6, 8)
        self.mean_support = shrink_rate(support, keys, 3, 1)
        self._near_weight = interpolate_near_weight(self._agreement)
        sketch = statistics.lookup_rows(confusion.SKETCH_TABLE, slot_names, 2 * confusion.SKETCH_BUCKETS)
        # In an open domain, equal errors are mostly copies, which the dependence model has already discounted.
        self.collision = np.where(
            confusion.find_categorical_slots(sketch)[0],
            shrink_rate(collisions, error_pairs, DEFAULT_COLLISION, 10).clip(0.01, 1),
            shrink_rate(OPEN_DOMAIN_COLLISION * keys, keys, DEFAULT_COLLISION, 50),
        )
        self._fit_accuracies(counts)
        self.confusion = confusion.ConfusionModel(statistics)
        self.change = ChangeModel(statistics)

    def _fit_accuracies(self, counts: Counts) -> None:
        trials, successes = counts.by_system.contested_votes, counts.by_system.credit
        cell_trials = counts.by_cell.contested_votes
        slot_accuracy = shrink_rate(
            counts.by_slot.credit, counts.by_slot.contested_votes, DEFAULT_ACCURACY, 10
        )
        slot_accuracy = slot_accuracy.clip(0.01, 0.999)
        cell_mean = slot_accuracy[counts.cell_slot]
        expected, variance = (
            counts.sum_by_system(cell_trials * each) for each in (cell_mean, cell_mean * (1 - cell_mean))
        )
        has_prior = ~np.isnan(counts.prior_accuracy)
        is_tested = trials > 0.5
        chi_square = float(divide_or_default((successes - expected) ** 2, variance)[is_tested].sum())
        excess = compute_overdispersion(chi_square, max(int(is_tested.sum()) - 1, 0))
        # With no significant difference the pseudocount is infinite in effect, and all systems weigh the same.
        pseudocount = (
            max(float(trials[is_tested].mean()) / excess, MIN_SYSTEM_PSEUDOCOUNT) if excess else 1e30
        )

        mean = divide_or_default(expected, trials, DEFAULT_ACCURACY)
        prior = np.where(has_prior, counts.prior_accuracy, mean)
        self.system_accuracy = shrink_rate(
            successes, trials, prior, np.where(has_prior, PRIOR_STRENGTH, pseudocount)
        )
        self._system_offset, self._slot_logit = (
            logit(self.system_accuracy) - logit(mean),
            logit(slot_accuracy),
        )
        cell_prior = self._slot_logit[counts.cell_slot] + self._system_offset[counts.cell_system]
        cell_accuracy = shrink_rate(
            counts.by_cell.credit, cell_trials, sigmoid(cell_prior), max(pseudocount, MIN_CELL_PSEUDOCOUNT)
        )
        self._cell_offset = logit(cell_accuracy) - cell_prior

    def predict(self, votes: VoteIndex, system: Ints, slot: Ints, cell: Ints, scale: Floats) -> Choice:
        """Apply the model. A vote weighs `log(accuracy / ((1 − accuracy) · collision))`.

        Args:
            votes: The batch's votes.
            system, slot, cell: Each vote's rows in `Counts`.
            scale: Each vote's discount for dependence and evidence.
        """
        batch = votes.batch
        accuracy_logit = self._slot_logit[slot] + self._system_offset[system] + self._cell_offset[cell]
        accuracy, collision = sigmoid(accuracy_logit).clip(0.01, 0.995), self.collision[slot]
        weight = np.maximum(logit(accuracy) - np.log(collision), MIN_WEIGHT)
        near_weight = votes.to_filler_values(self._near_weight[slot])
        source, target = batch.features["similar pairs"]
        similarity = batch.features["similarity"] * np.maximum(
            near_weight[target], batch.features["has full weight"]
        )

        def add_near_agreement(values: Floats) -> Floats:
            return values + sum_by_group(target, similarity * values[source], len(values))

        addition, margin = self.confusion.compute_adjustments(votes, accuracy, collision, weight, scale)
        log_likelihood = add_near_agreement(votes.sum_by_filler(weight * scale)) + addition
        unproposed = np.maximum(
            1 / votes.to_filler_values(collision) + 1 - np.diff(batch.key_start)[batch.filler_key], 0.1
        )
        log_odds = compute_log_odds(batch, log_likelihood, unproposed)

        is_excluded = (batch.labels.filler == WRONG) | batch.labels.is_key_resolved[batch.filler_key]
        posterior = sigmoid(log_odds)
        if is_excluded.any():
            posterior = sigmoid(
                compute_log_odds(batch, np.where(is_excluded, -1e3, log_likelihood), unproposed)
            )
            posterior = np.where(batch.labels.filler == UNLABELED, posterior, batch.labels.filler)
        credit = np.minimum(add_near_agreement(posterior), 1)[votes.filler]

        def sum_weights(is_included: Bools) -> Floats:
            weights = add_near_agreement(votes.sum_by_filler(weight * scale * is_included))
            return np.append(weights, np.zeros(batch.key_count))

        is_changing = np.zeros(batch.filler_count, np.bool_)
        if history := self.change.infer_history(
            batch,
            Observations(votes.key, votes.time, votes.filler),
            sum_weights,
            max_by_group(batch.filler_key, unproposed, batch.key_count, 0.1),
            np.append(is_excluded, np.zeros(batch.key_count, np.bool_)),
        ):
            is_changing = history.is_changing[batch.filler_key]
            log_odds = np.where(is_changing, logit(history.current[: batch.filler_count]), log_odds)
            posterior = np.where(
                is_changing, max_by_group(votes.filler, history.past, batch.filler_count), posterior
            )
            credit = np.where(is_changing[votes.filler], history.past, credit)
        vote_weight = (weight + margin) * scale
        return Choice(
            log_odds,
            posterior,
            credit,
            vote_weight,
            is_changing,
            unproposed,
            add_near_agreement,
        )


def compute_log_odds(batch: Batch, log_likelihood: Floats, unproposed: Floats) -> Floats:
    """Return `uᵢ − log(unproposed + Σ exp(uⱼ))`, summed over the other fillers `j` of each filler's key.

    `unproposed` is the number of values that no system proposed, whose `u` is 0. All shapes are (fillers,).
    """
    key = batch.filler_key

    def sum_rivals(values: Floats) -> tuple[Floats, Floats]:
        """Return the key's largest value, at least 0, and the sum of the exponentials relative to it."""
        largest = max_by_group(key, values, batch.key_count)[key]
        return largest, sum_by_group(key, np.exp(values - largest), batch.key_count)[
            key
        ] + unproposed * np.exp(-largest)

    largest, total = sum_rivals(log_likelihood)
    probability = np.exp(log_likelihood - largest) / total
    # For a dominant filler, 1 − p would lose all precision, so its rivals are summed without it.
    is_dominant = probability > 0.75
    runner_up, rival_total = sum_rivals(np.where(is_dominant, -np.inf, log_likelihood))
    rivals = np.where(
        is_dominant,
        runner_up + np.log(rival_total),
        largest + np.log(total * (1 - probability * ~is_dominant)),
    )
    log_odds: Floats = log_likelihood - rivals
    return log_odds
