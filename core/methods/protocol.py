"""The interface that every validation method implements, and its result types."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from consense.core.arrays import Bools, Floats, Ints
from consense.core.batch.batch import Batch, Notations
from consense.core.batch.builder import Preprocessor
from consense.core.methods.statistics import SufficientStatistics

SCORE_DECIMALS = 9
"""Scores are rounded to this many decimals before comparison, so that rounding errors do not break ties."""
CONVERGENCE_TOLERANCE = 0.02
"""The largest change in a `FittedMethod.summary` value that counts as no change."""

BatchSource = Callable[[], Iterable[Batch]]
"""Each call returns a new iterable over the whole input."""


class StatisticsUpdate(NamedTuple):
    """The part of a decision that is stored, so that its statistics can be added now and subtracted later.

    `vote_statistics` and `examples` are one-dimensional after they are loaded from the state store.
    """

    vote_statistics: NDArray[np.float32]
    """Shape `(answers, width)`. The method defines the columns."""
    examples: NDArray[np.float32]
    """Labeled regression examples, one per row, sorted by key."""
    example_key: Ints
    """Each example's key index."""

    @classmethod
    def from_vote_statistics(cls, vote_statistics: Floats | Bools) -> StatisticsUpdate:
        """Return an update with no examples."""
        return cls(vote_statistics.astype(np.float32), np.zeros((0, 0), np.float32), np.zeros(0, np.intp))


class NoValueDecision(NamedTuple):
    """The result for the candidate "no value". The arrays by key apply to the keys of `nils`."""

    key_score: Floats
    key_accepted: Bools
    nils: Ints
    """The batch's NILs that vote for it, ascending."""
    nil_weight: Floats
    """The weight of each of `nils`."""


class Decision(NamedTuple):
    """A method's result for one batch. `filler_*`, `answer_*` and `key_*` arrays align with the batch's."""

    filler_score: Floats
    filler_accepted: Bools
    filler_weight: Floats
    answer_valid: Bools
    """Whether the answer is a valid justification of its filler."""
    answer_rank_score: Floats
    """A verdict represents each filler by its valid answer with the highest rank score."""
    answer_weight: Floats
    key_multiplier: Floats
    """The solver's Lagrange multiplier, to warm-start the key's next decision."""
    solver_iterations: int
    statistics_update: StatisticsUpdate
    key_threshold: Floats | None = None
    """The minimum score for acceptance, or None if no threshold was applied."""
    no_value: NoValueDecision | None = None


class FittedMethod(Protocol):
    """A method that is fitted to one set of parameters and statistics."""

    @property
    def system_weights(self) -> Mapping[str, float]:
        """The weight of each known system, in [0, 1]."""

    @property
    def summary(self) -> Mapping[str, float]:
        """Fitted values, scaled so that a change above `CONVERGENCE_TOLERANCE` justifies rescoring."""

    @property
    def notations(self) -> Notations:
        """How the systems write dates and numbers. Batches are built with them."""

    def decide_batch(
        self, batch: Batch, start: Floats | None = None, min_score: float | None = None
    ) -> Decision:
        """Score and select fillers. A key's result depends only on the messages of its own entity.

        Args:
            batch: The keys to decide.
            start: Each key's previous `key_multiplier`, to warm-start the solver.
            min_score: The minimum score of an accepted, unassessed filler.
        """

    def compute_update(self, batch: Batch) -> StatisticsUpdate:
        """Return `decide_batch(batch).statistics_update`, omitting the steps that do not affect it."""

    def compute_statistics(self, batch: Batch, update: StatisticsUpdate) -> SufficientStatistics:
        """Return the statistics of `batch` and `update`. They do not depend on the fitted values.

        The result is additive over entities, and also over keys unless `Method.is_entity_wide`.
        """


class Method(Preprocessor, Protocol):
    """An unfitted validation method."""

    @property
    def is_entity_wide(self) -> bool:
        """Whether a key's decision depends on the other keys of its entity."""

    @property
    def max_iterations(self) -> int:
        """The maximum number of decide-and-refit iterations on the same input."""

    def fit(self, parameters: SufficientStatistics, statistics: SufficientStatistics) -> FittedMethod:
        """Fit the method to trained `parameters` and accumulated `statistics`."""

    def train(
        self, batches: BatchSource, parameters: SufficientStatistics, prior: SufficientStatistics
    ) -> tuple[SufficientStatistics, SufficientStatistics]:
        """Return the parameters and statistics of a model trained on `batches`.

        Args:
            batches: The training input.
            parameters: The initial model's parameters, kept if the input has too few labels to train them.
            prior: The initial model's statistics.
        """


def exceeds_tolerance(
    before: Mapping[str, float], after: Mapping[str, float], tolerance: float = CONVERGENCE_TOLERANCE
) -> bool:
    """Return whether two summaries have different keys, or a value that differs by more than `tolerance`."""
    return before.keys() != after.keys() or any(abs(after[name] - before[name]) > tolerance for name in after)
