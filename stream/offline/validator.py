"""Validates a finite input. A large input is sorted on disk, so memory use is bounded."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import repeat
from typing import Self

import numpy as np
from msgspec.structs import replace

from consense.core.batch.batch import Batch
from consense.core.batch.builder import DefaultPreprocessor, build_batch
from consense.core.batch.forms import SystemNotations
from consense.core.errors import ConsenseError
from consense.core.evaluation.review import list_sampled_judgements
from consense.core.ingest.answer_table import AnswerTable
from consense.core.ingest.deduplication import Deduplicator
from consense.core.ingest.message_table import GroupedMessages, Messages, concatenate_tables, group_messages
from consense.core.ingest.validator import MessageValidator
from consense.core.methods.adaptive.notations import compute_notation_statistics, estimate_notations
from consense.core.methods.fitting import fit_until_converged, make_model_portable
from consense.core.methods.model_format import Model
from consense.core.methods.protocol import FittedMethod, Method
from consense.core.methods.registry import PipelineConfig
from consense.core.methods.statistics import SYSTEM_PRIORS_TABLE, SufficientStatistics, sum_statistics
from consense.core.schema.limits import Rejection
from consense.core.schema.messages import Answer, Assessment, Key, Verdict
from consense.core.schema.slots import Slot
from consense.core.text.lexicon import Lexicon
from consense.core.text.values.readings import ParsedValue
from consense.core.verdicts.explanation import Explanation
from consense.stream.engine.decided_batch import DecidedBatch
from consense.stream.engine.erasure import SuppressionList
from consense.stream.offline.external_sort import RUN_BYTES, DiskBackedIterable, ExternalSorter

BATCH_BYTES = 12 << 20
"""The approximate size of a batch, which has whole entities."""


class _FillerParser(DefaultPreprocessor):
    """Parses fillers as `method` does, without its clustering and features."""

    def __init__(self, method: Method) -> None:
        self._method = method

    def parse_fillers(self, fillers: list[str], slot: Slot, lexicon: Lexicon) -> list[ParsedValue]:
        return self._method.parse_fillers(fillers, slot, lexicon)


class OfflineValidator:
    """Computes verdicts, explanations or a model. Add all input before requesting any of them.

    Use it as a context manager, which deletes its temporary files.

    Args:
        config: The pipeline configuration.
        on_rejection: Called, while batches are built, for each message that exceeds a key or system limit.
    """

    def __init__(self, config: PipelineConfig, on_rejection: Callable[[Rejection], None]) -> None:
        self.pipeline_config, self._on_rejection = config, on_rejection
        self.answers = MessageValidator(Answer, config.schema, config.limits)
        self.assessments = MessageValidator(Assessment, config.schema, config.limits)
        self.on_batch: Callable[[int], object] = lambda answer_count: None
        """Progress callback. It receives the answer count of each processed batch."""
        self.disabled_systems: set[str] = set()
        self.suppression_list = SuppressionList()
        self.fixed_statistics: SufficientStatistics | None = None
        """If set, the method is fitted to these statistics instead of to the input."""
        self.sampled_judgements: list[bool] = []
        """The assessments of a review queue's random sample, in the batches that were built."""
        self._exit_stack = ExitStack()
        self._sorter = ExternalSorter(self._exit_stack)
        self._batches: DiskBackedIterable[Batch] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def add_records(
        self, validator: MessageValidator, records: Sequence[bytes]
    ) -> list[tuple[int, Rejection]]:
        """Validate JSON records and add their valid messages.

        Args:
            validator: `self.answers` or `self.assessments`.
            records: The JSON records.

        Returns:
            Each rejection, with the index of its record in `records`.
        """
        rejections = validator.validate_records(records)
        self.add_messages(validator.pop_messages())
        return rejections

    def add_messages(self, messages: Messages) -> None:
        """Add `messages` that are already validated."""
        self._sorter.add_messages(messages)

    def iter_batches(self) -> Iterator[Batch]:
        """Iterate over batches of whole entities, in key order. Later calls read them from a disk cache."""
        if self._batches is None:
            self._batches = DiskBackedIterable(self._exit_stack, self._build_batches())
        return self._report_progress(self._batches)

    def fit_method(self) -> FittedMethod:
        """Fit the method to `fixed_statistics` if set, to the prior if frozen, and otherwise to the input."""
        config = self.pipeline_config
        if config.frozen or self.fixed_statistics is not None:
            return config.fit(self.fixed_statistics or config.prior)
        return fit_until_converged(config.method, self.iter_batches, config.parameters, config.prior)[0]

    def _build_batches(self) -> Iterator[Batch]:
        """Build the batches, reading ambiguous fillers by the notations that the model and the whole input show."""
        config = self.pipeline_config
        statistics = sum_statistics([self.fixed_statistics or config.prior])
        initial = SystemNotations(estimate_notations(statistics))
        is_learning = not config.frozen and self.fixed_statistics is None
        tables = self._iter_tables()
        for table in tables:
            batch = config.build_batch(table, self.disabled_systems, initial)
            if is_learning:
                statistics.add(SufficientStatistics(compute_notation_statistics(batch)))
                if batch.used_notations:
                    break
            yield batch
        else:
            return
        # From the first table with an ambiguous filler on, batches are built once all notations are known.
        deferred, parser = DiskBackedIterable[AnswerTable](self._exit_stack, ()), _FillerParser(config.method)
        deferred.append_item(table)
        for table in tables:
            batch = build_batch(table, config.schema, parser, config.lexicon, self.disabled_systems)
            statistics.add(SufficientStatistics(compute_notation_statistics(batch)))
            deferred.append_item(table)
        notations = SystemNotations(estimate_notations(statistics))
        yield from (config.build_batch(each, self.disabled_systems, notations) for each in deferred)

    def iter_decided_batches(self, fitted_method: FittedMethod) -> Iterator[DecidedBatch]:
        """Decide each batch with `fitted_method`, the result of `fit_method`."""
        return (DecidedBatch(self.pipeline_config, fitted_method, batch) for batch in self.iter_batches())

    def iter_verdicts(self) -> Iterator[Verdict]:
        """Fit the method, then yield one verdict for each key, in key order."""
        unused_priors = set(self.pipeline_config.system_priors)
        for decided in self.iter_decided_batches(self.fit_method()):
            unused_priors.difference_update(decided.batch.systems)
            yield from decided.build_verdicts(
                np.arange(decided.batch.key_count), revision=0, closed_by=repeat("flush")
            )
        if unused_priors:
            logging.getLogger(__name__).warning(
                "the schema has priors for systems with no answers: %s; check their spelling",
                sorted(unused_priors),
            )

    def explain_key(self, key: Key, parent: str | None = None) -> Explanation:
        """Return the explanation of the verdict for `key`, under the parent entity `parent` if given.

        Raises:
            ConsenseError: The input has no answers for `key`.
        """
        entity, slot = key
        fitted_method, slots = self.fit_method(), []
        for batch in (batch for batch in self.iter_batches() if entity in batch.entities):
            is_named = np.array([name == entity for name in batch.entities])
            for index in np.flatnonzero(is_named[batch.key_entity]).tolist():
                slots.append(batch.slot_names[batch.key_slot[index]])
                if slots[-1] == slot and parent in (None, _get_parent_entity(batch, index)):
                    return DecidedBatch(self.pipeline_config, fitted_method, batch).explain_key(index)
        if not slots:
            raise ConsenseError(f"there are no answers for the entity {entity!r}")
        raise ConsenseError(f"{entity!r} has no answers for {slot!r}; it has them for {', '.join(slots)}")

    def train_model(self, *, portable: bool = False) -> Model:
        """Train a model on the input. If `portable`, the model omits all per-system statistics."""
        config = self.pipeline_config
        parameters, statistics = config.method.train(self.iter_batches, config.parameters, config.prior)
        # System priors belong to the schema. The copy keeps them in `config.parameters`.
        parameters = SufficientStatistics(parameters.tables)
        parameters.tables.pop(SYSTEM_PRIORS_TABLE, None)
        if portable:
            parameters, statistics = make_model_portable(parameters, statistics)
        return replace(config.model, counts=statistics.serialize(), parameters=parameters.serialize())

    def _report_progress(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            yield batch
            self.on_batch(batch.answer_count)

    def _iter_tables(self) -> Iterator[AnswerTable]:
        """Merge the runs into deduplicated tables of whole entities."""
        deduplicator = Deduplicator(self.pipeline_config.limits, set(), self.pipeline_config.schema)

        def deduplicate_parts(parts: list[Messages]) -> GroupedMessages:
            grouped = deduplicator.deduplicate_messages(group_messages(concatenate_tables(parts)))
            while deduplicator.rejections:
                self._on_rejection(deduplicator.rejections.pop())
            return grouped

        for entity_range in self._sorter.merge_runs(BATCH_BYTES):
            parts, added_bytes = list[Messages](), 0
            for part in map(self.suppression_list.remove_messages, entity_range):
                # A large key's limits are enforced between runs, which bounds its size in memory.
                if added_bytes > RUN_BYTES:
                    parts, added_bytes = [deduplicate_parts(parts).messages], 0
                parts.append(part)
                added_bytes += part.nbytes
            if any(map(len, parts)):
                table = AnswerTable(deduplicate_parts(parts))
                self.sampled_judgements += list_sampled_judgements(table.assessments)
                yield table


def _get_parent_entity(batch: Batch, key: int) -> str | None:
    parent = batch.second_hops.parent_fields.get(key) if batch.second_hops else None
    return parent.entity if parent else None
