"""Small estimators that the parts of the adaptive method share."""

import math

import numpy as np

from consense.core.arrays import Floats

Values = Floats | float
SIGNIFICANCE = 2.5
"""The number of standard errors below which a difference is treated as sampling noise."""


def logit(probability: Values) -> Floats:
    """Return `log(p / (1 − p))`, with `p` clipped away from 0 and 1."""
    clipped = np.clip(probability, 1e-9, 1 - 1e-9)
    result: Floats = np.log(clipped / (1 - clipped))
    return result


def shrink_rate(successes: Values, trials: Values, prior: Values, strength: Values) -> Floats:
    """Return `(successes + strength · prior) / (trials + strength)`."""
    result: Floats = np.add(successes, np.multiply(strength, prior)) / np.add(trials, strength)
    return result


def interpolate_unit(value: Values, zero_at: float, one_at: float) -> Floats:
    """Map `zero_at` to 0 and `one_at` to 1 linearly, and clip the result to [0, 1]."""
    result: Floats = np.clip((np.asarray(value) - zero_at) / (one_at - zero_at), 0, 1)
    return result


def compute_overdispersion(chi_square: float, degrees_of_freedom: int) -> float:
    """Return the excess of `chi_square` over its critical value, for each degree of freedom, and at least 0."""
    critical = degrees_of_freedom + SIGNIFICANCE * math.sqrt(2 * degrees_of_freedom) + SIGNIFICANCE**2
    return max(chi_square - critical, 0) / max(degrees_of_freedom, 1)
