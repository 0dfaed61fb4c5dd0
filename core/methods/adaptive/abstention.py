"""Estimates how far a single-valued slot follows the presence model, from its nulls and its silence.

If systems abstain because a key has no true value, the systems that do answer it agree less often. The slope of
agreement on each kind of abstention measures that. It does not depend on any posterior, so it cannot reinforce itself.
"""

import numpy as np

from consense.core.arrays import Floats, divide_or_default, max_by_group
from consense.core.methods.adaptive.choice import compute_key_agreement
from consense.core.methods.adaptive.estimation import SIGNIFICANCE, interpolate_unit
from consense.core.methods.adaptive.votes import VoteIndex, VoteRecord
from consense.core.methods.statistics import NamedMatrix, SufficientStatistics, sum_columns_by_name

TABLES = "null agreement", "silence agreement"
"""By slot, with the abstaining fraction x and the agreement y: keys and Σx; then weighted n, Σx, Σy, Σx², Σxy, Σy²."""
PRIOR_SLOPE = 0.4
NO_EFFECT, FULL_EFFECT = 0.05, 0.15
"""The mean losses of agreement at which the presence model gets the weights 0 and 1."""


def compute_abstention_statistics(votes: VoteIndex, record: VoteRecord) -> dict[str, NamedMatrix]:
    """Return the rows of both `TABLES`."""
    batch, tables = votes.batch, {}
    weight, y = compute_key_agreement(batch, votes.sum_by_filler(record.independence))
    has_fillers = batch.key_single & (np.diff(batch.key_start) > 0)
    for name, fraction in zip(TABLES, (record.null_fraction, record.silent_fraction)):
        x = max_by_group(votes.key, fraction, batch.key_count) * has_fillers
        moments = (weight * each for each in (1, x, y, x * x, x * y, y * y))
        tables[name] = sum_columns_by_name(batch.slot_names, batch.key_slot, has_fillers, x, *moments)
    return tables


def estimate_presence_weights(
    statistics: SufficientStatistics, slot_names: list[str], list_precision: float, collision: Floats
) -> Floats:
    """Return the weight in [0, 1] of the presence model, against the choice model, for each of `slot_names`.

    The weight grows with `Σ slope · mean(x)` over both kinds of abstention. Each slope is pooled within slots,
    and reduced by `SIGNIFICANCE` standard errors. It is at least `PRIOR_SLOPE` if most votes in list-valued slots
    are false, by the estimate `list_precision`: such systems also answer single-valued keys that have no value.
    `collision` is each slot's probability that two wrong votes are equal.
    """
    agreement_loss = np.zeros(len(slot_names))
    prior_slope = PRIOR_SLOPE * float(interpolate_unit(list_precision, 0.45, 0.35))
    for table in TABLES:
        key_count, total_x, n, x, y, xx, xy, yy = statistics.lookup_rows(table, slot_names, 8).T
        variance_x, covariance, variance_y = (
            float((product - divide_or_default(first * second, n)).sum())
            for product, first, second in ((xx, x, x), (xy, x, y), (yy, y, y))
        )
        degrees_of_freedom = float(np.maximum(n - 1, 0).sum())
        slope = 0.0
        if variance_x > 1e-3 and degrees_of_freedom > 20:
            standard_error = np.sqrt(max(variance_y, 0) / degrees_of_freedom / variance_x)
            slope = max(-covariance / variance_x - SIGNIFICANCE * standard_error, 0)
        agreement_loss += max(slope, prior_slope) * divide_or_default(total_x, key_count)
    # Among a few classes, any answer is often right by chance, so disagreement does not indicate an empty key.
    return interpolate_unit(agreement_loss, NO_EFFECT, FULL_EFFECT) * interpolate_unit(collision, 0.45, 0.3)
