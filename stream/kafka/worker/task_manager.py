"""Opens and closes a worker's tasks on rebalance, schedules their control records, and estimates broker time."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import IO

from consense.core.errors import ConsenseError
from consense.core.methods.registry import PipelineConfig
from consense.stream.engine.journal import Configure, Rescore, encode_record
from consense.stream.engine.store import Store, StoreError
from consense.stream.kafka.client.record_batch import FetchedRecords
from consense.stream.kafka.client.types import Partition
from consense.stream.kafka.worker.state_directory import StateDirectory
from consense.stream.kafka.worker.task import Task
from consense.stream.kafka.worker.transaction import Transaction

log = logging.getLogger(__name__)

RESCORE_DURATION_S = 0.5
"""Assumed upper bound on the time to apply one `Rescore` record."""
RESCORE_INTERVAL_S = 1.0
"""Minimum time between `Rescore` records while a window is due within `RESCORE_DURATION_S`."""

SnapshotOpener = Callable[[Partition, int], AbstractContextManager[IO[bytes]]]
"""Fetches the snapshot of a partition's first offset."""


class TaskManager(dict[Partition, Task]):
    """The task of each assigned journal partition.

    Any method may raise `StoreError`. The caller must then call `reset_store` and `close_tasks`.
    """

    def __init__(
        self,
        directory: StateDirectory,
        journal_id: str,
        pipeline_config: PipelineConfig,
        config_record: Configure,
        open_snapshot: SnapshotOpener,
    ) -> None:
        self._open_snapshot = open_snapshot
        self._directory, self._journal_id = directory, journal_id
        self._pipeline_config, self._config_record = pipeline_config, config_record
        self._last_store_index = 0
        """Index of the partition whose store was accessed last. A `StoreError` is attributed to it."""
        self._tasks_with_control_records: list[Task] = []
        self._clock_skew_ms = 0

    def estimate_broker_time_ms(self) -> int:
        """Return the local time plus the clock skew that was estimated from journal timestamps."""
        return _get_local_time_ms() + self._clock_skew_ms

    def assign_partitions(
        self,
        committed_offsets: Mapping[Partition, int],
        high_watermarks: Mapping[Partition, int],
        log_starts: Mapping[Partition, int],
    ) -> None:
        """Checkpoint and close the tasks of revoked partitions, and open tasks for new partitions.

        Args:
            committed_offsets: The group's offset for each assigned journal partition.
            high_watermarks: The high watermark of each of those partitions.
            log_starts: The first offset of every journal partition.
        """
        for partition in self.keys() - committed_offsets.keys():
            self._last_store_index = partition[1]
            self[partition].checkpoint(now=True)
            self.pop(partition).close()
        for partition in committed_offsets:
            self._last_store_index = partition[1]
            if partition not in self:
                self._open_task(partition)
        self.apply_log_starts(log_starts)
        for partition, offset in committed_offsets.items():
            self._last_store_index = partition[1]
            task = self[partition]
            if task.position > offset:
                raise StoreError(
                    f"store offset {task.position} exceeds the group's committed offset {offset}"
                )
            task.committed_offset, task.barrier_offset = offset, high_watermarks[partition]
            task.assignment_end_offset = high_watermarks[partition]

    def _open_task(self, partition: Partition, snapshot: tuple[IO[bytes], int] | None = None) -> None:
        path = self._directory.get_store_path(partition[1])
        self[partition] = Task(
            partition, path, self._journal_id, self._pipeline_config, self._config_record, snapshot
        )

    def apply_log_starts(self, log_starts: Mapping[Partition, int]) -> None:
        """Check that each of `log_starts` has a snapshot, and restore the tasks that are behind it.

        An unassigned partition's store is deleted if the partition is truncated, since it may contain erased text.

        Raises:
            ConsenseError: Records were deleted that no snapshot replaces.
        """
        self.delete_unassigned_stores(partition for partition, start in log_starts.items() if start)
        for partition, task in list(self.items()):
            start, self._last_store_index = log_starts[partition], partition[1]
            if start > task.log_start_offset and start != task.engine.retention.snapshot_offset:
                with self._open_snapshot(partition, start) as file:
                    if task.position < start:
                        self.pop(partition).close()
                        Store.delete_files(self._directory.get_store_path(partition[1]))
                        self._open_task(partition, (file, start))
            self[partition].log_start_offset = max(start, task.log_start_offset)

    def delete_unassigned_stores(self, partitions: Iterable[Partition]) -> None:
        """Delete the stores of those `partitions` that have no task."""
        for _, index in set(partitions) - self.keys():
            Store.delete_files(self._directory.get_store_path(index))

    def apply_records(
        self, fetches: list[FetchedRecords], transaction: Transaction, time_limit_s: float
    ) -> None:
        """Pass each fetch to its task, with an equal share of `time_limit_s`. Output goes to `transaction`."""
        for fetched in fetches:
            task = self[fetched.partition]
            if fetched.values:
                skew_ms = fetched.get_timestamp_ms(len(fetched.values) - 1) - _get_local_time_ms()
                # A timestamp is a lower bound on broker time. It is tight for a record that was just written.
                is_recent = task.has_unread_control_record and fetched.next_offset >= task.barrier_offset
                self._clock_skew_ms = skew_ms if is_recent else max(self._clock_skew_ms, skew_ms)
                task.has_unread_control_record &= not is_recent
            self._last_store_index = fetched.partition[1]
            task.apply_records(fetched, transaction, time.monotonic() + time_limit_s / len(fetches))

    def write_control_records(self, transaction: Transaction, *, caught_up: bool, draining: bool) -> None:
        """Add the control records that are due to `transaction`.

        Rescoring delays the closing of windows, so each call lets one task rescore, in round-robin order.

        Args:
            transaction: Receives the records.
            caught_up: Whether the worker's lag is 0. Tasks rescore only then.
            draining: Whether the worker runs with `--until-idle`. All tasks may then rescore at once.
        """
        now_ms, now_s = self.estimate_broker_time_ms(), time.monotonic()
        self._tasks_with_control_records = []
        tasks = sorted(self.values(), key=lambda task: task.last_rescore_s)
        has_interval_elapsed = not tasks or now_s >= tasks[-1].last_rescore_s + RESCORE_INTERVAL_S
        may_rescore = caught_up and (
            draining or has_interval_elapsed or self.get_seconds_until_due() >= RESCORE_DURATION_S
        )
        for task in tasks:
            records = task.write_control_records(
                transaction, now_ms, caught_up=may_rescore, draining=draining
            )
            if records:
                self._tasks_with_control_records.append(task)
            if Rescore() in records and not draining:
                task.last_rescore_s, may_rescore = now_s, False

    def republish_partitions(self, partitions: list[Partition], transaction: Transaction) -> None:
        """Add a `Configure` record to `transaction` for each of `partitions`, whether assigned or not."""
        for partition in partitions:
            if partition in self:
                self[partition].write_config_record(transaction)
            else:
                transaction.write_journal(partition[1], encode_record(self._config_record))

    def get_seconds_until_due(self) -> float:
        """Return the time until a task must write a `Tick` record, or infinity if none has a deadline."""
        deadlines_ms = [task.engine.next_deadline_ms for task in self.values() if not task.is_waiting]
        return (min(filter(None, deadlines_ms), default=math.inf) - self.estimate_broker_time_ms()) / 1000

    def get_next_drain_phase(self) -> int | None:
        """Return the lowest drain phase that a task has not completed, or None if the drain is complete."""
        next_phases = [
            task.engine.drain_phase + 1
            for task in self.values()
            if task.engine.drain_phase < task.engine.drain_phase_count
        ]
        return min(next_phases, default=None)

    def get_committed_offsets(self) -> dict[Partition, int]:
        """Return the committed offset of each assigned journal partition."""
        return {partition: task.committed_offset for partition, task in self.items()}

    def record_commit(
        self, committed_offsets: Mapping[Partition, int], written_offsets: Mapping[Partition, int]
    ) -> None:
        """Update the tasks after a transaction has committed.

        Args:
            committed_offsets: The consumer offsets in the transaction.
            written_offsets: The last offset that the transaction wrote to each partition.
        """
        for partition, task in self.items():
            task.committed_offset = committed_offsets.get(partition, task.committed_offset)
        for task in self._tasks_with_control_records:
            task.barrier_offset, task.has_unread_control_record = written_offsets[task.partition] + 1, True
        self._tasks_with_control_records = []

    def checkpoint(self, *, now: bool = False) -> None:
        """Checkpoint each task whose interval has elapsed, or every task if `now`."""
        for partition, task in self.items():
            self._last_store_index = partition[1]
            task.checkpoint(now=now)

    def close_tasks(self) -> None:
        """Close and remove every task, discarding changes since its last checkpoint."""
        self._tasks_with_control_records = []
        while self:
            self.popitem()[1].close()

    def reset_store(self, error: StoreError) -> None:
        """Delete the store that raised `error`, so that it is rebuilt from the journal.

        Raises:
            ConsenseError: If `error` is a disk error, which a rebuild would not resolve.
        """
        path = self._directory.get_store_path(self._last_store_index)
        if error.is_disk_error:
            raise ConsenseError(f"{path}: {error}; free disk space and restart. No data is lost")
        log.warning("%s: %s; rebuilding it from the journal", path, error)
        self.close_tasks()
        Store.delete_files(path)


def _get_local_time_ms() -> int:
    return time.time_ns() // 1_000_000
