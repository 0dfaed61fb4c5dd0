"""The first stage: validates input records, and writes the valid messages to the journal. It has no durable state."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from itertools import groupby
from typing import NamedTuple

from msgspec.structs import replace

from consense.core.ingest.message_table import concatenate_tables
from consense.core.ingest.validator import MessageValidator
from consense.core.methods.registry import PipelineConfig
from consense.core.schema.limits import Limits, Rejection
from consense.core.schema.messages import Answer, Assessment
from consense.core.schema.slots import Schema
from consense.stream.engine import journal
from consense.stream.helper_process import HelperProcess
from consense.stream.kafka.client.record_batch import FetchedRecords
from consense.stream.kafka.client.types import Partition
from consense.stream.kafka.worker.transaction import Transaction

MAX_SLICE_RECORDS, MAX_SLICE_BYTES = 4000, 1 << 20
MAX_TRANSACTION_DEAD_LETTERS, MAX_TRANSACTION_REJECTIONS = 5000, 200_000
"""Invalid input is slow to process. Above these counts, routing stops so that the transaction does not time out."""
JOURNAL_OVERHEAD_BYTES = 2 << 10
"""Upper bound on a journal record's framing. Its columns hold at most two more copies of a message's fields."""
HELPER_CAPACITY, MAX_PENDING_POLLS = 5, 7
MIN_HELPER_BYTES = 512 << 10
"""A smaller poll is routed in the worker's own process, so that it is committed in the same iteration."""


class _Settings(NamedTuple):
    schema: Schema
    limits: Limits
    partition_count: int
    max_record_bytes: int


class _Input(NamedTuple):
    """The records of one fetch. `kind` is "answer" or "assessment"."""

    kind: str
    values: list[bytes | None]
    timestamps_ms: list[int]


class _Output(NamedTuple):
    """For each input, `routed_counts` is the number of its records that were read, and `rejections` is by record."""

    journal_values: list[tuple[int, bytes]]
    accepted_counts: dict[str, int]
    routed_counts: list[int]
    rejections: list[list[tuple[int, list[Rejection]]]]


class Router:
    """Validates input records and partitions the valid messages by entity, under load in a helper process.

    Args:
        pipeline_config: Provides the slot schema and the limits.
        partition_count: The number of journal partitions.
        max_record_bytes: The size limit of a journal record.
        list_timestamps_ms: Returns the timestamps by which the records of a fetch are ordered.
        seek: Sets the consumer's position in a partition, whose remaining records are deferred.
    """

    def __init__(
        self,
        pipeline_config: PipelineConfig,
        partition_count: int,
        max_record_bytes: int,
        list_timestamps_ms: Callable[[FetchedRecords], list[int]],
        seek: Callable[[Partition, int], None],
    ) -> None:
        # A message too large for a journal record would fail every worker that reads it, so it is rejected.
        max_message_bytes = (journal.get_table_capacity(max_record_bytes) - JOURNAL_OVERHEAD_BYTES) // 3
        limits = pipeline_config.limits
        limits = replace(limits, answer_bytes=min(limits.answer_bytes, max_message_bytes))
        self._helper = HelperProcess(
            _Settings(dict(pipeline_config.schema), limits, partition_count, max_record_bytes),
            HELPER_CAPACITY,
        )
        self._list_timestamps_ms, self._seek = list_timestamps_ms, seek
        self._pending: deque[tuple[list[FetchedRecords], Future[_Output]]] = deque()

    @property
    def is_busy(self) -> bool:
        """Whether records were passed to `route_inputs` that are in no transaction yet."""
        return bool(self._pending)

    def route_inputs(self, fetches: list[FetchedRecords], transaction: Transaction, *, wait: bool) -> None:
        """Start routing `fetches`, and add the output and offsets of the finished calls to `transaction`, in order.

        Args:
            fetches: Records of the answer and assessment topics.
            transaction: Receives journal records, dead letters and offsets.
            wait: Whether to wait for the oldest unfinished call, since the worker has nothing else to do.
        """
        if fetches:
            inputs = [
                _Input(_get_kind(each, transaction), each.values, self._list_timestamps_ms(each))
                for each in fetches
            ]
            size_bytes = sum(fetched.size_bytes for fetched in fetches)
            future = self._helper.submit(
                _route_records, inputs, size_bytes * (size_bytes >= MIN_HELPER_BYTES)
            )
            self._pending.append((fetches, future))
        while self._pending and (
            wait or self._pending[0][1].done() or len(self._pending) > MAX_PENDING_POLLS
        ):
            fetches, future = self._pending.popleft()
            wait = False
            if positions := _add_output(fetches, future.result(), transaction):
                self._rewind_consumer(positions)
            # The limits on dead letters apply to one call.
            if transaction.dead_letters and len(self._pending) <= MAX_PENDING_POLLS:
                break

    def discard_pending(self) -> None:
        """Forget the records in progress. The consumer must then seek to its committed offsets."""
        self._pending.clear()

    def close(self) -> None:
        """Stop the helper process."""
        self._helper.close()

    def _rewind_consumer(self, positions: dict[Partition, int]) -> None:
        """Fetch the records from `positions` again, and those of all later calls."""
        for fetched in (each for fetches, _ in self._pending for each in fetches):
            positions.setdefault(fetched.partition, fetched.start_offset)
        self._pending.clear()
        for partition, offset in positions.items():
            self._seek(partition, offset)


def _add_output(
    fetches: list[FetchedRecords], output: _Output, transaction: Transaction
) -> dict[Partition, int]:
    """Return the next offset of each partition whose remaining records are deferred."""
    deferred = {}
    for partition_index, value in output.journal_values:
        transaction.write_journal(partition_index, value)
    for kind, count in output.accepted_counts.items():
        transaction.input_counts[kind, "accepted"] += count
    for fetched, routed_count, rejections in zip(fetches, output.routed_counts, output.rejections):
        partition, counter = fetched.partition, (_get_kind(fetched, transaction), "dead_letter")
        transaction.input_counts[counter] += sum(len(group) for _, group in rejections)
        for row, group in rejections:
            transaction.add_rejections(
                group, partition, fetched.offsets[row], fetched.get_key(row), fetched.values[row]
            )
        transaction.offsets[partition] = fetched.next_offset
        if routed_count < len(fetched.values):
            transaction.offsets[partition] = deferred[partition] = fetched.offsets[routed_count]
        elif batch := fetched.oversized_batch:
            transaction.input_counts[counter] += 1
            rejection = Rejection(
                "too_large", f"{batch.message}; send its records in smaller batches", batch.data
            )
            transaction.add_rejections([rejection], partition, batch.offset, None, batch.data)
    return deferred


def _get_kind(fetched: FetchedRecords, transaction: Transaction) -> str:
    return "answer" if fetched.partition[0] == transaction.topics.answers else "assessment"


def _route_records(settings: _Settings, inputs: list[_Input]) -> _Output:
    validators = {
        "answer": MessageValidator(Answer, settings.schema, settings.limits),
        "assessment": MessageValidator(Assessment, settings.schema, settings.limits),
    }
    output, totals = _Output([], {}, [], []), Counter[str]()
    for kind, values, timestamps_ms in inputs:
        output.routed_counts.append(0)
        output.rejections.append(by_record := [])
        for start, end in _iter_slices(values):
            if (
                totals["records"] > MAX_TRANSACTION_DEAD_LETTERS
                or totals["rejections"] > MAX_TRANSACTION_REJECTIONS
            ):
                break
            rejections = validators[kind].validate_records(values[start:end], timestamps_ms[start:end])
            groups = [
                (start + index, [each for _, each in group])
                for index, group in groupby(rejections, lambda pair: pair[0])
            ]
            totals.update(records=len(groups), rejections=len(rejections))
            by_record += groups
            output.routed_counts[-1] = end
    output.accepted_counts.update({kind: validator.accepted_count for kind, validator in validators.items()})
    messages = concatenate_tables([validator.pop_messages() for validator in validators.values()])
    for index, part in journal.route_messages(messages, settings.partition_count).items():
        output.journal_values.extend(
            (index, value) for value in journal.encode_inputs(part, settings.max_record_bytes)
        )
    return output


def _iter_slices(values: list[bytes | None]) -> Iterator[tuple[int, int]]:
    """Yield (start, end) index ranges that cover `values`, bounded in record count and in bytes.

    The byte bound is needed because one JSON array can contain hundreds of thousands of invalid messages.
    """
    start = 0
    while start < len(values):
        count = min(MAX_SLICE_RECORDS, len(values) - start)
        while count > 1 and sum(map(len, filter(None, values[start : start + count]))) > MAX_SLICE_BYTES:
            count //= 2
        yield start, start + count
        start += count
