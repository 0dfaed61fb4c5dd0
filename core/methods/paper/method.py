"""The paper's five methods. Each combines an answer weighter and an optional filter with Algorithm 1."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from consense.core.arrays import Bools, Floats, divide_or_default, sigmoid, sum_by_group
from consense.core.batch.batch import CORRECT, UNLABELED, WRONG, Batch, Notations
from consense.core.batch.builder import DefaultPreprocessor
from consense.core.batch.labels import apply_label_overrides
from consense.core.ingest.answer_table import AnswerColumns
from consense.core.methods import logistic, teams
from consense.core.methods.fitting import fit_until_converged
from consense.core.methods.paper.classifiers import apply_svm_filter, build_feature_matrix, train_classifiers
from consense.core.methods.paper.features import extract_paper_features
from consense.core.methods.paper.scoring import (
    AggregatedVotes,
    SelectionResult,
    aggregate_votes,
    score_and_select,
)
from consense.core.methods.paper.svm import SvmFilter
from consense.core.methods.paper.system_features import (
    SYSTEM_TABLE,
    SystemFeatures,
    compute_system_statistics,
)
from consense.core.methods.protocol import BatchSource, Decision, StatisticsUpdate
from consense.core.methods.statistics import (
    NamedMatrix,
    SufficientStatistics,
    sum_columns_by_name,
    sum_statistics,
)
from consense.core.text.lexicon import Lexicon

DEFAULT_PRECISION = 0.24
"""The precision of list-valued slots in the paper's Table 2."""
PRIOR_ANSWERS = 10
"""The pseudo-count of `DEFAULT_PRECISION`. It prevents one wrong answer from setting a slot's budget to zero."""
LAMBDAS = np.arange(1, 31) / 10
"""The search grid of Algorithm 2."""


@dataclass(frozen=True)
class PaperMethod(DefaultPreprocessor):
    """Implements `Method`.

    Attributes:
        weighter: Weights answers equally, by their system's inverse rank, or by logistic regression.
        has_filter: Whether the SVM filter removes answers before they are aggregated.
    """

    weighter: Literal["uniform", "invrank", "logreg"]
    has_filter: bool = False

    @property
    def is_entity_wide(self) -> bool:
        return self.has_filter or self.weighter == "logreg"

    @property
    def max_iterations(self) -> int:
        return {"uniform": 1, "invrank": 2, "logreg": 3}[self.weighter]

    def extract_features(
        self, batch: Batch, columns: AnswerColumns, lexicon: Lexicon
    ) -> dict[str, NDArray[Any]]:
        return extract_paper_features(batch, columns, lexicon) if self.is_entity_wide else {}

    def fit(self, parameters: SufficientStatistics, statistics: SufficientStatistics) -> FittedPaperMethod:
        return FittedPaperMethod(self, parameters, statistics)

    def train(
        self, batches: BatchSource, parameters: SufficientStatistics, prior: SufficientStatistics
    ) -> tuple[SufficientStatistics, SufficientStatistics]:
        if not any((batch.labels.answer != UNLABELED).any() for batch in batches()):
            return parameters, fit_until_converged(self, batches, parameters, prior)[1]
        # With labeled input, the initial model is discarded.
        parameters = SufficientStatistics()
        if self.is_entity_wide:
            system_statistics = sum_statistics(
                SufficientStatistics({SYSTEM_TABLE: compute_system_statistics(batch)}) for batch in batches()
            )
            parameters = train_classifiers(
                batches,
                SystemFeatures(system_statistics),
                train_filter=self.has_filter,
                train_weighter=self.weighter == "logreg",
            )
        fitted = self.fit(parameters, SufficientStatistics())
        statistics = sum_statistics(
            fitted.compute_statistics(batch, fitted.compute_update(batch)) for batch in batches()
        )
        # The coefficients were trained on these examples, which must not be counted twice.
        statistics.tables.pop(logistic.TABLE, None)
        parameters.tables["lambdas"] = train_lambdas(self.fit(parameters, statistics), batches)
        return parameters, statistics


class FittedPaperMethod:
    """Implements `FittedMethod`."""

    def __init__(
        self, method: PaperMethod, parameters: SufficientStatistics, statistics: SufficientStatistics
    ) -> None:
        self._method, self._parameters, self._statistics = method, parameters, statistics
        self.notations: Notations = {}
        self._membership = teams.TeamMembership(statistics)
        self._inverse_ranks = _compute_inverse_ranks(statistics)
        self._svm_filter = SvmFilter(parameters) if method.has_filter else None
        self._regression = (
            logistic.OnlineLogisticRegression(parameters, statistics) if method.weighter == "logreg" else None
        )
        self._system_features = SystemFeatures(statistics)
        self.system_weights = {
            name: share * self._inverse_ranks.get(name, 1.0)
            for name, share in self._membership.vote_shares.items()
        }
        slots = statistics.read_table("slots", 2)[0]
        precision = self.estimate_precision(slots).tolist()
        self.summary = {f"system {name}": weight for name, weight in self.system_weights.items()}
        self.summary |= self._system_features.summary
        self.summary |= {f"slot {name}": value for name, value in zip(slots, precision)}
        if self._regression:
            coefficients = self._regression.coefficients.tolist()
            self.summary |= {f"beta {index}": value / 4 for index, value in enumerate(coefficients)}

    def estimate_precision(self, slots: list[str]) -> Floats:
        """Return the assessed precision of each of `slots`, smoothed towards `DEFAULT_PRECISION`."""
        labeled, correct = self._statistics.lookup_rows("slots", slots, 2).T
        return divide_or_default(correct + PRIOR_ANSWERS * DEFAULT_PRECISION, labeled + PRIOR_ANSWERS)

    def get_lambdas(self, slots: list[str]) -> Floats:
        """Return the trained λ of each of `slots`, or 1 if it has none."""
        trained = self._parameters.lookup_rows("lambdas", slots, 1)[:, 0]
        return np.where(trained > 0, trained, 1.0)

    def filter_answers(self, batch: Batch) -> Bools:
        """Return a mask of the answers that pass the SVM filter. Without a filter, all answers pass."""
        if self._svm_filter:
            return apply_svm_filter(batch, self._svm_filter)
        return np.ones(batch.answer_count, np.bool_)

    def weight_answers(self, batch: Batch, valid: Bools) -> tuple[AggregatedVotes, Floats, StatisticsUpdate]:
        """Weight the answers (section 3.3 of the paper) and aggregate those in the mask `valid`.

        Returns:
            The aggregated votes, each answer's weight, and the batch's statistics update.
        """
        weight = confidence_weight = 1 / self._membership.compute_team_sizes(batch)
        update = StatisticsUpdate.from_vote_statistics(np.zeros((batch.answer_count, 0)))
        if self._method.weighter == "invrank":
            uniform = self._select(batch, aggregate_votes(batch, valid, weight, weight))
            update = StatisticsUpdate.from_vote_statistics(uniform.accepted[batch.answer_filler, None])
            # A system without statistics ranks below all others.
            default = 1 / (len(self._inverse_ranks) + 1)
            inverse_ranks = np.array([self._inverse_ranks.get(name, default) for name in batch.systems])
            weight = confidence_weight = weight * inverse_ranks[batch.answer_system]
        elif self._regression:
            rows = build_feature_matrix(batch, self._regression.names, self._system_features)
            logits = self._regression.compute_logits(rows)
            weight, confidence_weight = weight * sigmoid(logits), np.ones(batch.answer_count)
            labeled = batch.labels.answer != UNLABELED
            examples = self._regression.build_examples(
                rows[labeled], logits[labeled], batch.labels.answer[labeled].astype(np.float64)
            )
            update = StatisticsUpdate(update.vote_statistics, examples, batch.answer_key[labeled])
        return aggregate_votes(batch, valid, weight, confidence_weight), weight, update

    def _find_valid_answers(self, batch: Batch) -> Bools:
        """Return `filter_answers`, overridden by assessments."""
        valid: Bools = self.filter_answers(batch) | (batch.labels.filler == CORRECT)[batch.answer_filler]
        valid &= batch.labels.answer != WRONG
        return valid

    def _select(self, batch: Batch, votes: AggregatedVotes, start: Floats | None = None) -> SelectionResult:
        slots = batch.slot_names
        return score_and_select(batch, votes, self.estimate_precision(slots), self.get_lambdas(slots), start)

    def compute_update(self, batch: Batch) -> StatisticsUpdate:
        return self.weight_answers(batch, self._find_valid_answers(batch))[2]

    def decide_batch(
        self, batch: Batch, start: Floats | None = None, min_score: float | None = None
    ) -> Decision:
        valid = self._find_valid_answers(batch)
        votes, weight, update = self.weight_answers(batch, valid)
        result = self._select(batch, votes, start)
        accepted = result.accepted & (result.scores >= (min_score or 0))
        return Decision(
            *apply_label_overrides(batch, result.scores, accepted),
            filler_weight=votes.weight,
            answer_valid=valid,
            answer_rank_score=batch.answer_confidence,
            answer_weight=weight,
            key_multiplier=result.multipliers,
            solver_iterations=result.solver_iterations,
            statistics_update=update,
            key_threshold=np.full(batch.key_count, min_score) if min_score else None,
        )

    def compute_statistics(self, batch: Batch, update: StatisticsUpdate) -> SufficientStatistics:
        labeled, correct = batch.labels.answer != UNLABELED, batch.labels.answer == CORRECT
        tables = {
            teams.TABLE: teams.count_members(batch),
            "slots": sum_columns_by_name(
                batch.slot_names, batch.key_slot[batch.answer_key], labeled, correct
            ),
        }
        if self._method.weighter == "invrank":
            accepted_by_uniform = update.vote_statistics.ravel()
            tables["systems"] = sum_columns_by_name(
                batch.systems, batch.answer_system, labeled, correct, None, accepted_by_uniform
            )
        elif self._regression:
            tables[SYSTEM_TABLE] = compute_system_statistics(batch)
            tables[logistic.TABLE] = logistic.compute_example_statistics(
                update.examples, self._regression.example_width
            )
        return SufficientStatistics(tables)


def _compute_inverse_ranks(statistics: SufficientStatistics) -> dict[str, float]:
    """Return each system's `1 / rank` by assessed precision.

    For a system with no assessments, precision is the fraction of its answers that `uniform` accepts.
    """
    names, rows = statistics.read_table("systems", 4)
    labeled, correct, answer_count, accepted = rows.T
    precision = np.where(
        labeled > 0, divide_or_default(correct, labeled), divide_or_default(accepted, answer_count)
    ).round(9)
    higher_count = np.searchsorted(np.sort(-precision), -precision)
    return dict(zip(names, (1 / (higher_count + 1)).tolist()))


def train_lambdas(fitted: FittedPaperMethod, batches: BatchSource) -> NamedMatrix:
    """Run Algorithm 2, and return a matrix with one row per assessed list-valued slot.

    A slot's λ is the value in `LAMBDAS` that minimizes `|accepted answers − correct answers|`.
    """
    excess: defaultdict[str, Floats] = defaultdict(lambda: np.zeros(len(LAMBDAS)))
    for batch in batches():
        valid, slot_count = fitted.filter_answers(batch), len(batch.slot_names)
        votes, precision = fitted.weight_answers(batch, valid)[0], fitted.estimate_precision(batch.slot_names)
        labeled = (batch.labels.answer != UNLABELED) & ~batch.key_single[batch.answer_key]
        slot, filler = batch.key_slot[batch.answer_key[labeled]], batch.answer_filler[labeled]
        correct_counts = sum_by_group(slot, batch.labels.answer[labeled], slot_count)
        results = (score_and_select(batch, votes, precision, np.full(slot_count, value)) for value in LAMBDAS)
        accepted_counts = np.array(
            [sum_by_group(slot, result.accepted[filler] & valid[labeled], slot_count) for result in results]
        )
        for index in np.unique(slot).tolist():
            excess[batch.slot_names[index]] += accepted_counts[:, index] - correct_counts[index]
    names = sorted(excess)
    return NamedMatrix(names, np.array([LAMBDAS[np.abs(excess[name]).argmin()] for name in names])[:, None])
