"""Reads a journal partition that may start with a snapshot instead of its first record."""

import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import IO, NamedTuple

from consense.core.errors import ConsenseError
from consense.stream.engine import journal
from consense.stream.engine.snapshot import expand_snapshot
from consense.stream.kafka.client.consumer import Consumer
from consense.stream.kafka.client.errors import BrokerError
from consense.stream.kafka.client.record_batch import FetchedRecords
from consense.stream.kafka.client.types import Partition, format_partition
from consense.stream.kafka.deployment import Deployment, read_range

SNAPSHOT_KEY = b"snapshot"
"""The record key of a `SnapshotPart`. It lets a reader find them without decoding the other records."""


class JournalEntry(NamedTuple):
    """A record. One from a snapshot has the offset before the snapshot's, and the timestamp 0."""

    partition_index: int
    offset: int
    timestamp_ms: int
    record: journal.Record


def _check_log_start(consumer: Consumer, partition: Partition, start: int) -> None:
    if consumer.fetch_beginning_offsets([partition])[partition] != start:
        raise BrokerError(f"{format_partition(partition)} was truncated while it was read; try again")


def _read_from_start(
    consumer: Consumer, partition: Partition, start: int, end: int, stop: threading.Event | None
) -> Iterator[FetchedRecords]:
    """Like `read_range` from the log start `start`, but a concurrent truncation raises the retriable `BrokerError`."""
    try:
        yield from read_range(consumer, {partition: start}, {partition: end}, stop)
    except ConsenseError:
        _check_log_start(consumer, partition, start)
        raise
    if stop and stop.is_set():
        raise BrokerError("the worker is stopping")


@contextmanager
def open_snapshot(
    consumer: Consumer, partition: Partition, start: int, stop: threading.Event | None = None
) -> Iterator[IO[bytes]]:
    """Yield a temporary file with the snapshot of `start`, which is the first offset of `partition`.

    Raises:
        ConsenseError: There is no such snapshot, so the earlier records were not deleted by a worker.
        BrokerError: `stop` was set, or the partition was truncated again.
    """
    end = consumer.fetch_high_watermarks([partition])[partition]
    with ExitStack() as stack:
        for fetched in _read_from_start(consumer, partition, start, end, stop):
            for row, value in enumerate(fetched.values):
                part = journal.decode_record(value) if fetched.get_key(row) == SNAPSHOT_KEY else None
                if not isinstance(part, journal.SnapshotPart) or part.offset != start:
                    continue
                if not part.part_index:  # Any earlier parts are those of an interrupted attempt.
                    file = stack.enter_context(tempfile.TemporaryFile())
                file.write(part.data)
                if part.is_last:
                    yield file
                    return
    _check_log_start(consumer, partition, start)
    raise ConsenseError(
        f"offsets 0 to {start - 1} of the journal {format_partition(partition)} were deleted, so its "
        "state cannot be rebuilt; restore the topic, or send the answers again under a new prefix"
    )


def read_journal(
    deployment: Deployment,
    partitions: Iterable[Partition],
    on_progress: Callable[[int], object] = lambda _: None,
    stop: threading.Event | None = None,
) -> Iterator[JournalEntry]:
    """Yield the contents of each of `partitions` in turn, up to at least its current end.

    Args:
        deployment: The deployment whose journal is read.
        partitions: The journal partitions.
        on_progress: Called with the size of each fetch in bytes.
        stop: Cancels the read with a `BrokerError`.
    """
    with closing(deployment.client_factory.create_consumer(stop=stop)) as consumer:
        for partition, end in sorted(consumer.fetch_high_watermarks(partitions).items()):
            index = partition[1]
            if start := consumer.fetch_beginning_offsets([partition])[partition]:
                with open_snapshot(consumer, partition, start, stop) as file:
                    yield from (
                        JournalEntry(index, start - 1, 0, each) for each in expand_snapshot(file, index)
                    )
            for fetched in _read_from_start(consumer, partition, start, end, stop):
                for row, (offset, value) in enumerate(zip(fetched.offsets, fetched.values)):
                    yield JournalEntry(
                        index, offset, fetched.get_timestamp_ms(row), journal.decode_record(value)
                    )
                on_progress(fetched.size_bytes)
