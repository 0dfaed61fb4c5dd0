"""Iterative fitting of a method to a complete input."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from consense.core.batch.batch import Batch
from consense.core.methods import logistic
from consense.core.methods.protocol import BatchSource, FittedMethod, Method, exceeds_tolerance
from consense.core.methods.statistics import NamedMatrix, SufficientStatistics, sum_statistics

SAMPLE_BATCHES = 12
PORTABLE_SLOT_ANSWERS = 100
"""The maximum number of assessed answers per slot in a portable model's statistics."""
PORTABLE_CURVATURE = 200
"""The maximum Hessian entry of a portable model's intercept. It corresponds to about 1,000 examples."""


def fit_until_converged(
    method: Method, batches: BatchSource, parameters: SufficientStatistics, prior: SufficientStatistics
) -> tuple[FittedMethod, SufficientStatistics]:
    """Alternate between computing statistics and refitting, until convergence or `method.max_iterations`.

    Args:
        method: The method to fit.
        batches: The input, which is read once per iteration.
        parameters: The model's trained parameters.
        prior: The model's statistics.

    Returns:
        The fitted method, and the sum of `prior` and the input's statistics.
    """
    sample_is_complete = True

    def iter_sample() -> Iterator[Batch]:
        nonlocal sample_is_complete
        remaining = iter(batches())
        yield from islice(remaining, SAMPLE_BATCHES if method.max_iterations > 2 else None)
        sample_is_complete = sample_is_complete and next(remaining, None) is None

    # After convergence on a sample, a large input typically needs only one or two full iterations.
    fitted, statistics = _iterate_fit(method, iter_sample, parameters, prior, method.fit(parameters, prior))
    if sample_is_complete:
        return fitted, statistics
    return _iterate_fit(method, batches, parameters, prior, fitted)


def _iterate_fit(
    method: Method,
    batches: BatchSource,
    parameters: SufficientStatistics,
    prior: SufficientStatistics,
    fitted: FittedMethod,
) -> tuple[FittedMethod, SufficientStatistics]:
    statistics = prior
    for _ in range(method.max_iterations):
        observed = SufficientStatistics()
        for batch in batches():
            observed.add(fitted.compute_statistics(batch, fitted.compute_update(batch)))
        statistics = sum_statistics([prior, observed])
        previous, fitted = fitted, method.fit(parameters, statistics)
        if not exceeds_tolerance(previous.summary, fitted.summary):
            break
    return fitted, statistics


def make_model_portable(
    parameters: SufficientStatistics, statistics: SufficientStatistics
) -> tuple[SufficientStatistics, SufficientStatistics]:
    """Return a model's `parameters` and `statistics`, adapted for use with other systems.

    Per-system statistics are removed. Slot statistics and the regression's Hessian are scaled down, so that
    new assessments can outweigh them.
    """
    slot_names, rows = statistics.read_table("slots", 2)
    scale = PORTABLE_SLOT_ANSWERS / np.maximum(rows[:, :1], PORTABLE_SLOT_ANSWERS)
    parameters = SufficientStatistics(parameters.tables)
    if table := parameters.tables.get(logistic.TABLE):
        hessian = table.values[:, 1:]
        hessian = hessian * min(1, PORTABLE_CURVATURE / hessian[-1, -1]) + np.eye(len(hessian))
        parameters.tables[logistic.TABLE] = NamedMatrix(
            list(table.index), np.column_stack((table.values[:, 0], hessian))
        )
    slot_statistics = SufficientStatistics({"slots": NamedMatrix(slot_names, rows * scale)})
    return parameters, sum_statistics([slot_statistics])
