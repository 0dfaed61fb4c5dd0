"""The second stage, for one journal partition: an engine, its state store and its offsets.

Invariants: the output of records below the committed offset is discarded, because it is already published.
The store is checkpointed only at a committed offset.
"""

import logging
import math
import time
from pathlib import Path
from typing import IO

import msgspec

from consense.core.errors import ConsenseError
from consense.core.methods.registry import PipelineConfig
from consense.core.schema.slots import TAC_SLOTS
from consense.core.verdicts.builder import encode_truncated_verdict
from consense.stream.engine import journal
from consense.stream.engine.engine import Engine
from consense.stream.engine.output import EngineOutput
from consense.stream.engine.snapshot import restore_snapshot, write_snapshot
from consense.stream.engine.store import Store, StoreError
from consense.stream.kafka.client.record_batch import FetchedRecords
from consense.stream.kafka.client.types import Partition, format_partition
from consense.stream.kafka.worker.transaction import Transaction

log = logging.getLogger(__name__)

MIN_CHECKPOINT_INTERVAL_S, MAX_CHECKPOINT_INTERVAL_S = 2.0, 30.0
NEGLIGIBLE_WINDOW_BYTES = 1 << 20
"""Total size of open windows below which the cost of writing them is ignored."""

_encode_json = msgspec.json.Encoder().encode


class Task:
    """Applies one journal partition to an engine.

    Args:
        partition: The journal partition.
        store_path: The partition's state store, which is created if missing.
        journal_id: The journal topic's UUID. It identifies the journal from which the store was built.
        pipeline_config: The worker's model, schema and limits.
        config_record: The worker's settings, as a journal record.
        snapshot: A snapshot's file and offset, to load into the store, which must be missing.

    Attributes:
        position: Offset of the next record to apply.
        committed_offset: The group's committed offset for the partition.
        barrier_offset: Offset that `position` must reach before the task writes another control record.
            It is past the last control record of this task, or of the partition's previous owner.
        assignment_end_offset: The partition's end at its assignment, past all records of the previous owner.
        log_start_offset: The partition's first offset, which is 0 or that of a snapshot.
        has_unread_control_record: Whether this task committed a control record that it has not fetched yet.
        last_rescore_s: Monotonic time at which the task last wrote a `Rescore` record.

    Raises:
        StoreError: If the store cannot be used.
    """

    def __init__(
        self,
        partition: Partition,
        store_path: Path,
        journal_id: str,
        pipeline_config: PipelineConfig,
        config_record: journal.Configure,
        snapshot: tuple[IO[bytes], int] | None = None,
    ) -> None:
        self.partition, self._config_record = partition, config_record
        self._store = Store(store_path, f"{journal_id} {partition[1]}")
        try:
            if snapshot:
                restore_snapshot(*snapshot, self._store)
            self.engine = Engine(pipeline_config, config_record, partition[1], self._store)
        except StoreError:
            self._store.close()
            raise
        self.position = self._store.offset
        self.committed_offset = 0
        self.barrier_offset = self.assignment_end_offset = self.log_start_offset = 0
        self.has_unread_control_record = False
        self.last_rescore_s = -math.inf
        self._is_config_record_pending = False
        self._last_checkpoint_s = time.monotonic()
        self._closed_bytes_at_checkpoint = 0

    @property
    def is_recovering(self) -> bool:
        """Whether the task is replaying records whose output is already committed."""
        return self.position < self.committed_offset

    @property
    def is_waiting(self) -> bool:
        """Whether the task must read more records before it writes a control record."""
        return self.position < self.barrier_offset

    def apply_records(self, fetched: FetchedRecords, transaction: Transaction, deadline_s: float) -> None:
        """Apply journal records to the engine, and advance `position`.

        Args:
            fetched: Records starting at `position`.
            transaction: Receives the verdicts, the dead letters and the new offset.
            deadline_s: Monotonic time after which no further record is applied. The first is always applied.

        Raises:
            ConsenseError: If a record cannot be decoded.
        """
        fetched.raise_if_oversized()
        for index, (offset, value) in enumerate(zip(fetched.offsets, fetched.values)):
            if index and time.monotonic() > deadline_s:
                self.position = offset
                break
            try:
                record = journal.decode_record(value)
                output = self.engine.apply(record, offset, fetched.get_timestamp_ms(index))
            except ConsenseError as error:
                raise ConsenseError(
                    f"cannot read offset {offset} of {format_partition(self.partition)}: {error}"
                ) from None
            if isinstance(record, journal.Configure):
                self._is_config_record_pending = False
            transaction.has_erasure |= isinstance(record, journal.Erase)
            if offset >= self.committed_offset:
                self._add_output(output, offset, transaction)
        else:
            self.position = fetched.next_offset
        if self.position > self.committed_offset:
            transaction.offsets[self.partition] = self.position
            # Under other settings, windows close without a verdict. The record that causes those verdicts to
            # be published must be in the same transaction as the offset.
            if not self.engine.is_configured and not self._is_config_record_pending:
                self.write_config_record(transaction)

    def write_config_record(self, transaction: Transaction) -> None:
        """Add this worker's `Configure` record to `transaction`. Applying it republishes every key."""
        log.info("%s: republishing every key under this worker's settings", format_partition(self.partition))
        if (
            removed := self.engine.journal_config.slots.keys()
            - self._config_record.slots.keys()
            - TAC_SLOTS.keys()
        ):
            log.warning(
                "%s: the schema no longer declares the slots %s; their verdicts stay published, and new answers "
                "for them become dead letters. To keep them, pass the previous --schema",
                format_partition(self.partition),
                sorted(removed),
            )
        transaction.write_journal(self.partition[1], journal.encode_record(self._config_record))
        self._is_config_record_pending = True

    def write_control_records(
        self, transaction: Transaction, now_ms: int, *, caught_up: bool, draining: bool
    ) -> list[journal.Record]:
        """Add the control records that are due to `transaction`.

        Args:
            transaction: Receives the records.
            now_ms: The estimated broker time.
            caught_up: Whether low-priority work, such as rescoring, may be scheduled.
            draining: Whether the worker runs with `--until-idle`.

        Returns:
            The records that were added, other than a `Configure` record.
        """
        if self.is_waiting:
            return []
        has_lost_verdicts = self.engine.journal_config.verdict_log_id != self._config_record.verdict_log_id
        if has_lost_verdicts or not self.engine.is_configured:
            if not self._is_config_record_pending:
                self.write_config_record(transaction)
            return []
        control_records = self.engine.get_control_records(now_ms, caught_up=caught_up, draining=draining)
        for partition_index, record in control_records:
            transaction.write_journal(partition_index, journal.encode_record(record))
        return [record for _, record in control_records]

    def checkpoint(self, *, now: bool = False) -> None:
        """Checkpoint the store if `position` is committed, and either the interval has elapsed or `now`."""
        windows = self.engine.windows
        # A checkpoint writes all open windows, so it is deferred until it saves more replay than it costs.
        closed_bytes = windows.closed_bytes - self._closed_bytes_at_checkpoint
        is_cost_effective = 4 * (windows.size_bytes - NEGLIGIBLE_WINDOW_BYTES) <= closed_bytes
        interval_s = MIN_CHECKPOINT_INTERVAL_S if is_cost_effective else MAX_CHECKPOINT_INTERVAL_S
        is_due = now or self._store.needs_vacuum or time.monotonic() - self._last_checkpoint_s >= interval_s
        if is_due and self._store.offset < self.position <= self.committed_offset:
            self.engine.checkpoint(self.position)
            self._last_checkpoint_s, self._closed_bytes_at_checkpoint = time.monotonic(), windows.closed_bytes

    def write_snapshot(self, file: IO[bytes]) -> None:
        """Checkpoint the store, and copy its state to `file`. `position` must be committed."""
        self.checkpoint(now=True)
        write_snapshot(self._store, file)

    def close(self) -> None:
        """Close the store, discarding changes since the last checkpoint."""
        self._store.close()

    def _add_output(self, output: EngineOutput, offset: int, transaction: Transaction) -> None:
        for verdict in output.verdicts:
            key = _encode_json(verdict.identity)
            value = encode_truncated_verdict(verdict, transaction.max_record_bytes - len(key))
            transaction.verdicts.append((key, value))
        transaction.verdicts += [(_encode_json(identity), None) for identity in output.tombstones]
        if output.rejections:
            transaction.add_rejections(output.rejections, self.partition, offset, None, None)
        output.verdicts, output.rejections = [], []
        transaction.outputs.append(output)
