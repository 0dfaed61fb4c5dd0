"""Computes the contents of the report from an `OfflineValidator`."""

from typing import NamedTuple

from consense.core.arrays import Floats
from consense.core.evaluation.accumulator import EvaluationAccumulator
from consense.core.evaluation.gold import AnswerKey
from consense.core.evaluation.review import PrecisionEstimate, estimate_precision
from consense.core.evaluation.summary import (
    ReviewCandidate,
    SlotRow,
    SummaryAccumulator,
    SystemRow,
    compute_agreement,
)
from consense.stream.offline.validator import OfflineValidator

MAX_COMPARED_SYSTEMS = 60
"""The agreement matrix grows quadratically, and more labels than this do not fit on its axes."""


class ReportData(NamedTuple):
    method: str
    model: str
    entity_count: int
    systems: list[SystemRow]
    disabled_systems: list[str]
    slots: list[SlotRow]
    review_candidates: list[ReviewCandidate]
    compared_systems: list[str]
    """The row and column names of `agreement`."""
    agreement: Floats
    evaluation: EvaluationAccumulator | None
    cells: dict[tuple[str, str], list[int]]
    """The result of `SummaryAccumulator.summarize_cells`."""
    similar_entities: list[list[str]]
    precision_estimate: PrecisionEstimate | None


def collect_report_data(validator: OfflineValidator, answer_key: AnswerKey | None) -> ReportData:
    """Decide and summarize every batch.

    Args:
        validator: Contains the input.
        answer_key: The gold standard to score against. If None, `evaluation` is None.
    """
    config, fitted_method = validator.pipeline_config, validator.fit_method()
    summary, evaluation = SummaryAccumulator(), EvaluationAccumulator(answer_key) if answer_key else None
    for decided in validator.iter_decided_batches(fitted_method):
        summary.add(decided.batch, decided.decision)
        if evaluation:
            evaluation.add(decided.batch, decided.decision)
    systems = [
        row
        for row in summary.summarize_systems(fitted_method.system_weights)
        if row.name not in validator.disabled_systems
    ]
    compared_systems = [row.name for row in systems if row.answer_count][:MAX_COMPARED_SYSTEMS]
    return ReportData(
        config.model.method,
        config.model_id,
        summary.entity_count,
        systems,
        sorted(validator.disabled_systems),
        summary.summarize_slots(),
        summary.review_candidates,
        compared_systems,
        compute_agreement(validator.iter_batches(), compared_systems),
        evaluation,
        summary.summarize_cells(),
        list(summary.similar_entities.values()),
        estimate_precision(validator.sampled_judgements),
    )
