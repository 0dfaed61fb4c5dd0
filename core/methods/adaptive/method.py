"""The unfitted adaptive method: preprocessing, fitting and training."""

from itertools import repeat
from typing import Any

from numpy.typing import NDArray

from consense.core.arrays import Ints
from consense.core.batch.batch import Batch
from consense.core.batch.builder import NormalizedAnswers
from consense.core.ingest.answer_table import AnswerColumns
from consense.core.methods.adaptive.evidence.features import extract_evidence_features
from consense.core.methods.adaptive.fitted_method import FittedAdaptiveMethod
from consense.core.methods.adaptive.static_features import extract_static_features, extract_text_features
from consense.core.methods.adaptive.variant_clustering import cluster_answers
from consense.core.methods.fitting import fit_until_converged
from consense.core.methods.protocol import BatchSource
from consense.core.methods.statistics import SufficientStatistics
from consense.core.schema.slots import Slot
from consense.core.text.forms import format_value, parse_value
from consense.core.text.lexicon import Lexicon
from consense.core.text.values.readings import ParsedValue


class AdaptiveMethod:
    """Implements `Method`."""

    is_entity_wide = True
    max_iterations = 10
    merges_accents = checks_types = True

    def parse_fillers(self, fillers: list[str], slot: Slot, lexicon: Lexicon) -> list[ParsedValue]:
        return list(
            map(parse_value, fillers, repeat(slot.types), repeat(lexicon.resources), repeat(slot.unit))
        )

    def format_values(self, forms: list[str], slot: Slot, lexicon: Lexicon) -> list[str | None]:
        return list(map(format_value, forms, repeat(slot.types), repeat(lexicon.resources)))

    def cluster_variants(self, answers: NormalizedAnswers) -> Ints:
        return cluster_answers(answers)

    def extract_features(
        self, batch: Batch, columns: AnswerColumns, lexicon: Lexicon
    ) -> dict[str, NDArray[Any]]:
        features = extract_static_features(batch, columns) | extract_evidence_features(
            batch, columns, lexicon.resources
        )
        if "evidence answer" in features:
            features["evidence text"] = extract_text_features(batch, features["evidence answer"], lexicon)
            # An answer whose passage has the filler represents it better.
            features["format penalty"][features["evidence answer"]] += features["evidence features"][:, 0] / 2
        return features

    def fit(self, parameters: SufficientStatistics, statistics: SufficientStatistics) -> FittedAdaptiveMethod:
        return FittedAdaptiveMethod(parameters, statistics)

    def train(
        self, batches: BatchSource, parameters: SufficientStatistics, prior: SufficientStatistics
    ) -> tuple[SufficientStatistics, SufficientStatistics]:
        """Learn statistics from `batches`. The calibration is kept, since it is fitted across many data sets."""
        return parameters, fit_until_converged(self, batches, parameters, SufficientStatistics())[1]
