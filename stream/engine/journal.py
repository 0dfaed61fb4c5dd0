"""Journal record types and their codec, format version 2. Version 1 is still read.

A task's state is a function of its journal partition's records. An encoded record is one byte of
format version, then MessagePack. Tags and encoded field names are part of the format.
"""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import lz4.block
import msgspec
import numpy as np
import pyarrow as pa
from msgspec import field

from consense.core.arrays import compute_group_offsets
from consense.core.errors import ConsenseError
from consense.core.ingest.message_table import (
    Messages,
    build_messages,
    concatenate_tables,
    decode_table,
    index_keys,
)
from consense.core.schema.limits import Limits
from consense.core.schema.messages import Answer, Assessment, Key
from consense.core.schema.slots import Slot
from consense.stream.defaults import BUFFER_MIB, WINDOW_GAP_S, WINDOW_MAX_AGE_S
from consense.stream.engine.erasure import SuppressionList

FORMAT_VERSION = 2
_FRAMING_BYTES = 64
_MAX_FORMAT_VERSION = 8
"""A larger first byte can start text (9 is a tab), so it indicates a record from another producer."""


class _Record(msgspec.Struct, tag=True):
    """Base class of all records. The MessagePack tag defaults to the class name."""


class Inputs(_Record, tag="Messages"):
    """Validated messages, in arrival order within each key."""

    data: bytes
    """A table with the columns `message_table.SCHEMA`, as an Arrow IPC record batch message in an LZ4 block.

    It is compressed here, and not by the producer, so that the copies on its way through Kafka are small.
    """

    @classmethod
    def from_messages(cls, messages: Messages) -> Inputs:
        """Invert `decode_messages`."""
        return cls(lz4.block.compress(memoryview(messages.serialize())))

    def decode_messages(self) -> Messages:
        """Return the table. Raises ConsenseError if it is corrupt."""
        with _report_corruption():
            return decode_table(lz4.block.decompress(self.data))


class Version1Inputs(_Record, tag="Inputs"):
    """Validated messages in format version 1: for each key, its message count and its JSON lines."""

    answers: list[tuple[Key, int, bytes]]
    assessments: list[tuple[Key, int, bytes]]

    def decode_messages(self) -> Messages:
        """Return the messages as a table, without timestamps. Raises ConsenseError if they are corrupt."""
        tables = []
        for message_type, groups in ((Answer, self.answers), (Assessment, self.assessments)):
            rows = [(*key, line) for key, _, lines in groups for line in lines.splitlines()]
            entities, slots, lines = (
                [row[0] for row in rows],
                [row[1] for row in rows],
                [row[2] for row in rows],
            )
            with _report_corruption():
                messages: Any = list(map(msgspec.json.Decoder(message_type).decode, lines))
            tables.append(
                build_messages(
                    messages, (entities, slots), np.zeros(len(rows), np.intp), pa.array(lines, pa.binary())
                )
            )
        return concatenate_tables(tables)


class Tick(_Record):
    """Advances the engine's clock, so that windows close when there is no input."""


class Rescore(_Record, tag="Sweep"):
    """Decides the next slice of stored keys again.

    If no rescore pass is in progress, it refits the method and starts a pass if the generation has changed.
    """


class Drain(_Record):
    """A phase of `--until-idle`. Phase 1 closes every window; each later phase is one fitting iteration."""

    phase: int


class StatisticsSnapshot(_Record, tag="Share"):
    """One part of the serialized statistics of partition `sender`."""

    sender: int
    fingerprint: str
    message_count: int = field(name="inputs")
    """The sender's message count. It is unchanged if only a rescore pass changed the statistics."""
    part_index: int = field(name="part")
    part_count: int = field(name="parts")
    data: bytes


class Relayed(_Record):
    """Ends a relay of statistics by the hub partition."""

    version: int
    """The hub's `RelayState.version` when it built the relay."""
    is_refit_requested: bool


class SetSystemEnabled(_Record, tag="Switch"):
    """Includes or excludes the answers of `system`."""

    system: str
    enabled: bool


class Windowing(msgspec.Struct, frozen=True):
    """The conditions that close a window."""

    gap_ms: int = WINDOW_GAP_S * 1000
    """Idle timeout, measured from the window's last message."""
    max_age_ms: int = WINDOW_MAX_AGE_S * 1000
    """Maximum lifetime, measured from the window's first message."""
    buffer_bytes: int = BUFFER_MIB << 20
    """Maximum total size of the open windows of all partitions."""


class Configure(_Record, omit_defaults=True):
    """The configuration for later records. Applying it resets the statistics and republishes every key."""

    fingerprint: str
    partitions: int
    windowing: Windowing
    limits: Limits
    slots: dict[str, Slot]
    """The slot definitions that differ from the built-in TAC schema."""
    system_priors: dict[str, float] = {}
    """The prior accuracy of each system that the schema declares."""
    verdict_log_id: str = ""
    """Identifies the verdict topic and its first offsets. If it changes, verdicts were lost."""


class InputPositions(_Record):
    """The next offsets of input partitions, committed with the messages before them.

    Kafka deletes the offsets of an inactive group, and the input would then be read again.
    """

    offsets: list[tuple[str, int, int]]
    """Each is a topic id, a partition index and an offset."""


class Erase(_Record):
    """Removes the messages that `names` matches, and suppresses later ones. If `is_lifted`, ends that suppression."""

    names: SuppressionList
    is_lifted: bool = False


class SnapshotPart(_Record):
    """A part of the partition's state before the record at `offset`, in the format of the module `snapshot`."""

    offset: int
    partitions: int
    freed_bytes: int
    """The `RetentionState.freed_bytes` once the records before `offset` are deleted."""
    purged_before_ms: int
    """That deletion frees every broker segment that was started before this time."""
    part_index: int = 0
    is_last: bool = False
    data: bytes = b""


AnyInputs = Inputs | Version1Inputs
Record = (
    AnyInputs
    | Relayed
    | Tick
    | Rescore
    | Drain
    | StatisticsSnapshot
    | SetSystemEnabled
    | Configure
    | InputPositions
    | Erase
    | SnapshotPart
)

_encoder = msgspec.msgpack.Encoder()
_decoder = msgspec.msgpack.Decoder(Record)


def encode_record(record: Record) -> bytes:
    """Return the Kafka record value for `record`."""
    return bytes([FORMAT_VERSION]) + _encoder.encode(record)


def decode_record(value: bytes | None) -> Record:
    """Decode the Kafka record value `value`.

    Raises:
        ConsenseError: `value` has a newer format version, is not a journal record, or is corrupt.
    """
    if value and FORMAT_VERSION < value[0] <= _MAX_FORMAT_VERSION:
        raise ConsenseError(
            f"the record's format version is {value[0]}, "
            f"and this release reads {FORMAT_VERSION}: upgrade consense"
        )
    if not value or not 1 <= value[0] <= FORMAT_VERSION:
        raise ConsenseError(
            "the record was not written by consense. Send answers to the answer topic, never to the journal; "
            "to recover, resend all input under a new prefix"
        )
    with _report_corruption():
        record: Record = _decoder.decode(memoryview(value)[1:])
    return record


@contextmanager
def _report_corruption() -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError, lz4.block.LZ4BlockError) as error:
        raise ConsenseError(f"the record is corrupt ({error})") from None


def compute_partition(entity: str, partition_count: int) -> int:
    """Return the journal partition of `entity`: CRC-32 of its UTF-8 bytes, modulo `partition_count`.

    This function is part of the format: another one would not locate the keys of an existing journal.
    """
    return zlib.crc32(entity.encode()) % partition_count


def route_messages(messages: Messages, partition_count: int) -> dict[int, Messages]:
    """Split `messages` by their entity's journal partition. Each part is sorted by key, which compresses better."""
    keys, order, key = index_keys(messages)
    entity_partition = np.array([compute_partition(name, partition_count) for name in keys.entities], np.intp)
    partition = entity_partition[keys.entity[key]]
    ordered = messages.take(
        order[np.argsort(partition.astype(np.min_scalar_type(partition_count)), kind="stable")]
    )
    bounds = pairwise(compute_group_offsets(partition, partition_count).tolist())
    return {
        index: ordered.slice(start, end - start) for index, (start, end) in enumerate(bounds) if end > start
    }


def get_table_capacity(max_record_bytes: int) -> int:
    """Return the size of the largest table that fits a record, even if LZ4 expands it."""
    return max_record_bytes - max_record_bytes // 255 - _FRAMING_BYTES


def encode_inputs(messages: Messages, max_bytes: int) -> Iterator[bytes]:
    """Encode `messages` as `Inputs` records of at most `max_bytes` each, preserving their order.

    Raises:
        ConsenseError: A single message exceeds `max_bytes`.
    """
    if (size := pa.ipc.get_record_batch_size(messages)) <= get_table_capacity(max_bytes):
        yield encode_record(Inputs.from_messages(messages))
    elif len(messages) == 1:
        raise ConsenseError("the journal's max.message.bytes is too small for one answer: increase it")
    else:
        row_count = -(-len(messages) // (size // get_table_capacity(max_bytes) + 1))
        for start in range(0, len(messages), row_count):
            yield from encode_inputs(messages.slice(start, row_count), max_bytes)
