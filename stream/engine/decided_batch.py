"""The step from a batch to verdicts, shared by the engine and the offline validator."""

from collections.abc import Iterable

from consense.core.arrays import Floats, Ints
from consense.core.batch.batch import Batch
from consense.core.methods.protocol import FittedMethod
from consense.core.methods.registry import PipelineConfig
from consense.core.schema.messages import Verdict
from consense.core.verdicts.builder import build_verdicts
from consense.core.verdicts.explanation import Explanation, explain_key
from consense.core.verdicts.second_hops import limit_second_hops


class DecidedBatch:
    """A batch and its decision, which the constructor computes.

    Args:
        config: Supplies `min_score`, and the method name and model id that verdicts report.
        fitted_method: The method that decides the batch.
        batch: The answers to decide.
        initial_multipliers: The solver's warm start, shape (key_count,), or None for a cold start.
    """

    def __init__(
        self,
        config: PipelineConfig,
        fitted_method: FittedMethod,
        batch: Batch,
        initial_multipliers: Floats | None = None,
    ) -> None:
        self.batch = batch
        self.decision = limit_second_hops(
            batch, fitted_method.decide_batch(batch, initial_multipliers, config.min_score)
        )
        self._method_name, self._model_id = config.model.method, config.model_id

    def build_verdicts(self, key_indices: Ints, revision: int, closed_by: Iterable[str]) -> list[Verdict]:
        """Return the verdicts of the selected keys.

        Args:
            key_indices: Indices of keys in the batch, in ascending order.
            revision: The revision of every verdict.
            closed_by: The `closed_by` value of each selected key.
        """
        return build_verdicts(
            self.batch, self.decision, key_indices, revision, self._method_name, self._model_id, closed_by
        )

    def explain_key(self, key_index: int) -> Explanation:
        """Return the explanation of the decision for the key at `key_index` in the batch."""
        return explain_key(self.batch, self.decision, key_index, self._method_name, self._model_id)
