"""The registry of validation methods, and the pipeline configuration."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from consense.core.batch.batch import Batch
from consense.core.batch.builder import build_batch
from consense.core.batch.forms import NO_NOTATIONS, SystemNotations
from consense.core.errors import ConsenseError
from consense.core.ingest.answer_table import AnswerTable
from consense.core.methods.adaptive.method import AdaptiveMethod
from consense.core.methods.model_format import Model
from consense.core.methods.paper.method import PaperMethod
from consense.core.methods.protocol import FittedMethod, Method
from consense.core.methods.statistics import (
    SYSTEM_PRIORS_TABLE,
    NamedMatrix,
    SufficientStatistics,
    sum_statistics,
)
from consense.core.schema.limits import Limits
from consense.core.schema.slots import TAC_SLOTS, Schema
from consense.core.text.lexicon import Lexicon

METHODS: dict[str, Method] = {
    "adaptive": AdaptiveMethod(),
    "uniform": PaperMethod("uniform"),
    "invrank": PaperMethod("invrank"),
    "logreg": PaperMethod("logreg"),
    "svm-uniform": PaperMethod("uniform", has_filter=True),
    "svm-logreg": PaperMethod("logreg", has_filter=True),
}


def find_method(name: str) -> Method:
    """Return `METHODS[name]`.

    Raises:
        ConsenseError: `name` is not a method.
    """
    if name not in METHODS:
        raise ConsenseError(f"there is no method {name!r}; choose from {', '.join(METHODS)}")
    return METHODS[name]


@dataclass(frozen=True)
class PipelineConfig:
    """All settings that affect a verdict.

    Attributes:
        model: The method's name, parameters and prior statistics.
        schema: The declared slots.
        frozen: If true, the input's statistics are not added to the model's.
        limits: The size limits on messages and keys.
        lexicon: The word lists for type detection.
        min_score: The minimum score of an accepted, unassessed filler. None selects the method's own rule.
        system_priors: The prior accuracy of each system that the schema declares.
    """

    model: Model
    schema: Schema = field(default_factory=lambda: TAC_SLOTS)
    frozen: bool = False
    limits: Limits = field(default_factory=Limits)
    lexicon: Lexicon = field(kw_only=True)
    min_score: float | None = None
    system_priors: Mapping[str, float] = field(default_factory=dict, kw_only=True)

    @cached_property
    def method(self) -> Method:
        return find_method(self.model.method)

    @cached_property
    def model_id(self) -> str:
        return self.model.compute_id()

    @cached_property
    def parameters(self) -> SufficientStatistics:
        """The model's parameters, and `system_priors` as the table `SYSTEM_PRIORS_TABLE` unless it is empty."""
        parameters = SufficientStatistics.deserialize(self.model.parameters)
        if priors := self.system_priors:
            parameters.tables[SYSTEM_PRIORS_TABLE] = NamedMatrix(
                list(priors), np.array([*priors.values()])[:, None]
            )
        return parameters

    @cached_property
    def prior(self) -> SufficientStatistics:
        return sum_statistics([SufficientStatistics.deserialize(self.model.counts)])

    def fit(self, statistics: SufficientStatistics) -> FittedMethod:
        """Fit the method to the model's parameters and `statistics`, which must include `prior`."""
        return self.method.fit(self.parameters, statistics)

    def build_batch(
        self,
        table: AnswerTable,
        disabled_systems: Collection[str] = (),
        notations: SystemNotations = NO_NOTATIONS,
    ) -> Batch:
        """Build a batch from `table`, excluding `disabled_systems`, and reading ambiguous fillers by `notations`."""
        return build_batch(table, self.schema, self.method, self.lexicon, disabled_systems, notations)
