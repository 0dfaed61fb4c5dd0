"""Bounds the journal: a task writes a snapshot to its partition, and then deletes the records before it.

Records are deleted only after the task has read the snapshot's last part back. A crash at any step therefore leaves
a log start that is 0 or has a complete snapshot.
"""

import logging
import math
import tempfile
import threading
import time
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from consense.core.errors import ConsenseError
from consense.stream.engine import journal
from consense.stream.kafka.client.admin import Admin
from consense.stream.kafka.client.errors import BrokerError
from consense.stream.kafka.deployment import Deployment
from consense.stream.kafka.journal_reader import SNAPSHOT_KEY
from consense.stream.kafka.worker.task import Task
from consense.stream.kafka.worker.transaction import Transaction

log = logging.getLogger(__name__)

MAX_DEAD_RATIO, MIN_DEAD_BYTES = 0.9, 512 << 10
"""A snapshot is due when the dead bytes exceed both this fraction of the live bytes and this size."""
ERASURE_BYTES_PER_S = 1 << 20
"""The average rate to which snapshots for erasures are limited, since an erased entity may keep arriving."""
MAX_TRANSACTION_BYTES = 4 << 20
_PART_OVERHEAD_BYTES = 256


class SnapshotWriter:
    """Copies the state of `task` to a file in `directory`, and writes it to the journal over several transactions."""

    def __init__(self, task: Task, directory: Path, segment_ms: int) -> None:
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        task.write_snapshot(self._file)
        self._remaining_bytes = self._file.tell()
        self._file.seek(0)
        self.task, self.started_s = task, time.monotonic()
        self.part = task.engine.describe_snapshot(task.position, segment_ms)

    def write_parts(self, transaction: Transaction) -> None:
        """Add the next parts to `transaction`, if any remain."""
        part, part_bytes = self.part, transaction.max_record_bytes - _PART_OVERHEAD_BYTES
        for _ in range(math.ceil(min(self._remaining_bytes, MAX_TRANSACTION_BYTES) / part_bytes)):
            part.data = self._file.read(part_bytes)
            self._remaining_bytes -= len(part.data)
            part.is_last = not self._remaining_bytes
            transaction.write_journal(self.task.partition[1], journal.encode_record(part), SNAPSHOT_KEY)
            part.part_index, part.data = part.part_index + 1, b""
        if not self._remaining_bytes:
            self.close()

    def close(self) -> None:
        """Delete the file."""
        self._file.close()


class JournalTruncator:
    """Starts the snapshots of a worker's tasks, and deletes the records that they replace.

    Args:
        deployment: The deployment whose journal is truncated.
        directory: The directory for temporary files.
        segment_ms: The journal topic's `segment.ms`.
        stop: Interrupts waits for the broker when set.
    """

    def __init__(
        self, deployment: Deployment, directory: Path, segment_ms: int, stop: threading.Event
    ) -> None:
        self._deployment, self._directory, self._segment_ms, self._stop = (
            deployment,
            directory,
            segment_ms,
            stop,
        )
        self._writers: dict[Task, SnapshotWriter] = {}
        """The last snapshot of each open task."""
        self._is_permitted = True

    def write_records(self, tasks: Iterable[Task], transaction: Transaction, now_ms: int) -> None:
        """Add snapshot parts to `transaction`, and a `Tick` wherever a broker segment with erased text must roll."""
        tasks = list(tasks)
        for task in self._writers.keys() - tasks:
            self._writers.pop(task).close()
        for task in tasks:
            if writer := self._writers.get(task):
                writer.write_parts(transaction)
            if not task.is_waiting and task.engine.clock_ms < self._get_purge_time_ms(task) <= now_ms:
                transaction.write_journal(task.partition[1], journal.encode_record(journal.Tick()))

    def truncate_partitions(self, tasks: Iterable[Task]) -> None:
        """Delete the records before completed snapshots, and start those that are due. Call it after a commit."""
        for task in tasks:
            if task.position != task.committed_offset or task.position < task.assignment_end_offset:
                continue
            if (offset := task.engine.retention.snapshot_offset) > task.log_start_offset:
                self._delete_records(task, offset)
            # A deletion of nothing tests the permission, without which a snapshot would only add to the journal.
            if self._is_snapshot_due(task) and self._delete_records(task, task.log_start_offset):
                self._writers[task] = SnapshotWriter(task, self._directory, self._segment_ms)

    def is_idle(self, tasks: Iterable[Task]) -> bool:
        """Return whether no task has a snapshot in progress, or an erasure or a deletion that awaits one."""
        return not self._is_permitted or not any(
            self._is_writing(task)
            or task.engine.retention.is_erasure_pending
            or task.engine.retention.snapshot_offset > task.log_start_offset
            for task in tasks
        )

    def close(self) -> None:
        """Abandon the snapshots in progress."""
        while self._writers:
            self._writers.popitem()[1].close()

    def _is_writing(self, task: Task) -> bool:
        writer = self._writers.get(task)
        return writer is not None and task.engine.retention.snapshot_offset < writer.part.offset

    def _get_purge_time_ms(self, task: Task) -> float:
        """Return when the broker starts a segment after the one with erased text. A snapshot then frees that one."""
        since_ms = task.engine.retention.first_residue_ms
        return since_ms + self._segment_ms + 1 if since_ms else math.inf

    def _is_snapshot_due(self, task: Task) -> bool:
        if not self._is_permitted or self._is_writing(task):
            return False
        engine, previous = task.engine, self._writers.get(task)
        live_bytes = engine.live_bytes
        if engine.retention.is_erasure_pending and (
            not previous or time.monotonic() >= previous.started_s + live_bytes / ERASURE_BYTES_PER_S
        ):
            return True
        dead_bytes = engine.retention.written_bytes - engine.retention.freed_bytes - live_bytes
        is_purge_due = engine.clock_ms >= self._get_purge_time_ms(task)
        return is_purge_due or dead_bytes > max(MAX_DEAD_RATIO * live_bytes, MIN_DEAD_BYTES)

    def _delete_records(self, task: Task, offset: int) -> bool:
        """Delete the records before `offset`, and return whether that is permitted."""
        try:
            if self._is_permitted:
                with closing(Admin(self._deployment.connection, self._stop)) as admin:
                    admin.delete_records(task.partition, offset)
                task.log_start_offset = offset
        except BrokerError:
            raise
        except ConsenseError as error:
            self._is_permitted = False
            log.warning(
                "%s; the journal will keep growing and erasures cannot complete, until this worker has the "
                "permission Delete on %s and is restarted",
                error,
                task.partition[0],
            )
        return self._is_permitted
