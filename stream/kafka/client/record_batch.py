"""Encodes and decodes Kafka record batches (format version 2) without creating an object for each record.

A batch is a 61-byte header followed by optionally compressed records. A record is: length, attributes (one
byte), timestamp delta, offset delta, key length, key, value length, value, headers. Its integers are
zigzag varints, and a length of -1 means null. A record's field offset is the byte offset of its timestamp
delta in the uncompressed records.
"""

import struct
import time
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from crc32c import crc32c
from kafka import codec

from consense.core.errors import ConsenseError
from consense.stream.kafka.client.compression import BatchTooLargeError, decompress_bounded
from consense.stream.kafka.client.errors import BrokerError
from consense.stream.kafka.client.types import OutgoingRecord, Partition, format_partition

# Base offset, length, leader epoch, format, checksum. The length counts the bytes that follow it.
_PREFIX = struct.Struct(">qiibI")
_LENGTH_END, _FORMAT_OFFSET = 12, 16
# Attributes, last offset delta, first and maximum timestamp, producer id, epoch and sequence, record count.
# The checksum covers these fields and the records.
_CHECKSUMMED_FIELDS = struct.Struct(">hiqqqhii")
_HEADER = struct.Struct(_PREFIX.format + _CHECKSUMMED_FIELDS.format[1:])

_CODEC_MASK, _LOG_APPEND_TIME, _TRANSACTIONAL, _CONTROL = 0x07, 0x08, 0x10, 0x20
_LZ4 = 3
MAX_BATCH_RECORDS = 1_000_000
"""Each record costs about 100 bytes of Python objects, however small it is."""
_ABORT_KEY = b"\0\0\0\0"  # the version and type fields of an abort marker


def _read_varint(data: bytes, cursor: int) -> tuple[int, int]:
    """Return the varint at `cursor` and the byte offset after it."""
    number = shift = 0
    while (byte := data[cursor]) > 127:
        number |= (byte & 127) << shift
        shift += 7
        cursor += 1
    number |= byte << shift
    return (number >> 1) ^ -(number & 1), cursor + 1


def _read_deltas_and_key(data: bytes, cursor: int) -> tuple[int, int, bytes | None]:
    """Return the timestamp delta, offset delta and key of the record whose field offset is `cursor`."""
    timestamp_delta, cursor = _read_varint(data, cursor)
    offset_delta, cursor = _read_varint(data, cursor)
    size, cursor = _read_varint(data, cursor)
    return timestamp_delta, offset_delta, None if size < 0 else data[cursor : cursor + size]


def _read_bytes(data: bytes, cursor: int) -> tuple[bytes, int]:
    """Return the length-prefixed field at `cursor` (empty if null) and the byte offset after it."""
    size, cursor = _read_varint(data, cursor)
    end = cursor + max(size, 0)
    return data[cursor:end], end


def _scan_records(data: bytes, count: int, field_offsets: list[int], values: list[bytes | None]) -> None:
    """Append each record's field offset and value to the lists. Lengths under 8 KiB are decoded inline."""
    cursor = 0
    for _ in range(count):
        low, high = data[cursor], data[cursor + 1]
        if low < 128:
            size, cursor = low >> 1, cursor + 1
        elif high < 128:
            size, cursor = ((low - 128) >> 1) + high * 64, cursor + 2
        else:
            size, cursor = _read_varint(data, cursor)
        end = cursor + size
        cursor += 1
        field_offsets.append(cursor)
        while data[cursor] > 127:  # timestamp delta
            cursor += 1
        cursor += 1
        while data[cursor] > 127:  # offset delta
            cursor += 1
        low = data[cursor + 1]
        if low < 128:  # key length; null is encoded as 1, which also shifts to 0
            cursor += 2 + (low >> 1)
        else:
            size, cursor = _read_varint(data, cursor + 1)
            cursor += size
        low, high = data[cursor], data[cursor + 1]
        if low < 128:
            size, cursor = low >> 1, cursor + 1
        elif high < 128:
            size, cursor = ((low - 128) >> 1) + high * 64, cursor + 2
        else:
            size, cursor = _read_varint(data, cursor)
        values.append(None if low == 1 else data[cursor : cursor + size])
        cursor = end


class OversizedBatch(NamedTuple):
    """A batch that was not decoded, because it exceeds a limit."""

    offset: int
    message: str
    data: bytes
    """The whole batch, still compressed."""


class FetchedRecords:
    """Consecutive committed records of one partition. Empty if only markers or aborted records were read."""

    def __init__(self, partition: Partition, position: int) -> None:
        self.partition = partition
        self.start_offset = position
        self.offsets: list[int] = []
        self.values: list[bytes | None] = []
        self.next_offset = position  # the offset after these records and any trailing markers
        self.size_bytes = 0  # uncompressed
        self.oversized_batch: OversizedBatch | None = None  # skipped; it follows `values`
        self._field_offsets: list[int] = []
        self._base_offsets: list[int] = []
        self._batches: list[tuple[bytes, int, int]] = []  # records, timestamp, LogAppendTime flag

    def get_timestamp_ms(self, index: int) -> int:
        """Return the timestamp of the record `values[index]`."""
        data, timestamp, is_log_append_time = self._get_batch(index)
        if is_log_append_time:
            return timestamp
        return timestamp + _read_deltas_and_key(data, self._field_offsets[index])[0]

    def list_timestamps_ms(self) -> list[int]:
        """Return the timestamp of each of `values`."""
        timestamps: list[int] = []
        ends = [bisect_left(self.offsets, base) for base in self._base_offsets[1:]] + [len(self.offsets)]
        for (data, timestamp, is_log_append_time), end in zip(self._batches, ends):
            timestamps += [
                timestamp
                if is_log_append_time or not data[cursor]
                else timestamp + _read_varint(data, cursor)[0]
                for cursor in self._field_offsets[len(timestamps) : end]
            ]
        return timestamps

    def raise_if_oversized(self) -> None:
        """Raise `ConsenseError` if a batch was skipped. Only the router can dead-letter one instead."""
        if self.oversized_batch:
            raise ConsenseError(f"{self.oversized_batch.message}; delete it from the topic")

    def get_key(self, index: int) -> bytes | None:
        """Return the key of the record `values[index]`."""
        return _read_deltas_and_key(self._get_batch(index)[0], self._field_offsets[index])[2]

    def get_headers(self, index: int) -> dict[bytes, bytes]:
        """Return the headers of the record `values[index]`. A null header value is returned as empty."""
        data, cursor = self._get_batch(index)[0], self._field_offsets[index]
        for read_field in (_read_varint, _read_varint, _read_bytes, _read_bytes):  # two deltas, key and value
            cursor = read_field(data, cursor)[1]
        count, cursor = _read_varint(data, cursor)
        headers: dict[bytes, bytes] = {}
        for _ in range(count):
            name, cursor = _read_bytes(data, cursor)
            headers[name], cursor = _read_bytes(data, cursor)
        return headers

    def _get_batch(self, index: int) -> tuple[bytes, int, int]:
        return self._batches[bisect_right(self._base_offsets, self.offsets[index]) - 1]


class BatchReader:
    """Incrementally decodes one partition's fetch response with `read_committed` isolation.

    Args:
        partition: The fetched partition.
        position: The requested offset. Earlier records are skipped.
        data: The concatenated batches.
        aborted: The first offset and the producer id of each aborted transaction in `data`.
    """

    def __init__(
        self, partition: Partition, position: int, data: bytes, aborted: Iterable[tuple[int, int]] = ()
    ) -> None:
        self.partition = partition
        self.position = position
        self.leader_epoch = -1
        self._data = data
        self._cursor = 0
        self._pending_aborts = sorted(aborted, reverse=True)
        self._aborted_producers: set[int] = set()

    @property
    def is_exhausted(self) -> bool:
        return self._cursor >= len(self._data)

    def read(self, max_bytes: int) -> FetchedRecords:
        """Decode whole batches, at least one, until their uncompressed size reaches `max_bytes`.

        Raises:
            BrokerError: A batch fails its checksum.
            ConsenseError: A batch cannot be decoded, or has format version 0 or 1.
        """
        fetched = FetchedRecords(self.partition, self.position)
        offsets, field_offsets, values = fetched.offsets, fetched._field_offsets, fetched.values
        data, cursor, size, position = self._data, self._cursor, 0, self.position
        while size < max_bytes or not size:
            if data[cursor + _FORMAT_OFFSET : cursor + _FORMAT_OFFSET + 1] in (b"\0", b"\1"):
                raise ConsenseError(
                    f"{self._describe_batch(position)} has a format from before Kafka 0.11; send it again"
                )
            # The broker can truncate the last batch of a response.
            if cursor + _HEADER.size > len(data):
                cursor = len(data)
                break
            base, length, epoch, _, crc, flags, last_delta, first_ms, max_ms, producer_id, _, _, count = (
                _HEADER.unpack_from(data, cursor)
            )
            end = cursor + _LENGTH_END + length
            if end > len(data):
                cursor = len(data)
                break
            if crc32c(data[cursor + _PREFIX.size : end]) != crc:
                raise BrokerError(f"{self._describe_batch(base)} fails its checksum")
            records, cursor = data[cursor + _HEADER.size : end], end
            position, self.leader_epoch = base + last_delta + 1, epoch
            try:
                if flags & (_TRANSACTIONAL | _CONTROL) and self._should_skip_batch(
                    flags, producer_id, position, records
                ):
                    continue
                if flags & _CODEC_MASK and count:
                    records = decompress_bounded(flags & _CODEC_MASK, records)
                if count > MAX_BATCH_RECORDS:
                    raise BatchTooLargeError(f"has over {MAX_BATCH_RECORDS} records")
                _scan_records(records, count, field_offsets, values)
            except BatchTooLargeError as error:
                message = f"{self._describe_batch(base)}, which ends at offset {position - 1}, {error}"
                fetched.oversized_batch = OversizedBatch(
                    base, message, data[end - length - _LENGTH_END : end]
                )
                break
            except Exception as error:  # each codec raises different exception types
                raise ConsenseError(f"{self._describe_batch(base)} cannot be decoded: {error!r}") from error
            if count == last_delta + 1:
                offsets += range(base, position)
            else:  # compaction left gaps
                offsets += [
                    base + _read_deltas_and_key(records, field_offset)[1]
                    for field_offset in field_offsets[len(offsets) :]
                ]
            is_log_append_time = flags & _LOG_APPEND_TIME
            fetched._base_offsets.append(base)
            fetched._batches.append((records, max_ms if is_log_append_time else first_ms, is_log_append_time))
            size += len(records)
        # The first batch can begin before the requested offset.
        skipped_count = bisect_left(offsets, self.position)
        del offsets[:skipped_count], field_offsets[:skipped_count], values[:skipped_count]
        self._cursor, self.position = cursor, max(position, self.position)
        fetched.next_offset, fetched.size_bytes = self.position, size
        return fetched

    def _should_skip_batch(self, flags: int, producer_id: int, end_offset: int, records: bytes) -> bool:
        """Update the set of aborted producers. Return whether the batch is a control batch or was aborted."""
        while self._pending_aborts and self._pending_aborts[-1][0] < end_offset:
            self._aborted_producers.add(self._pending_aborts.pop()[1])
        if not flags & _CONTROL:
            return producer_id in self._aborted_producers
        # Compaction can leave an empty control batch (defect 7).
        if records and _read_deltas_and_key(records, _read_varint(records, 0)[1] + 1)[2] == _ABORT_KEY:
            self._aborted_producers.discard(producer_id)
        return True

    def _describe_batch(self, offset: int) -> str:
        return f"the batch at offset {offset} of {format_partition(self.partition)}"


class _VarintCache(dict[int, bytes]):
    """Maps an integer to its zigzag varint encoding. Encodings of integers below 2**15 are cached."""

    def __missing__(self, number: int) -> bytes:
        remainder, encoded = (number << 1) ^ (number >> 63), bytearray()
        while remainder > 127:
            encoded.append(remainder & 127 | 128)
            remainder >>= 7
        result = bytes([*encoded, remainder])
        if number < 1 << 15:
            self[number] = result
        return result


_VARINTS = _VarintCache()


def encode_headers(headers: Sequence[tuple[str, bytes]]) -> bytes:
    """Return the record encoding of the (name, value) pairs in `headers`."""
    fields = [field for name, value in headers for field in (name.encode(), value)]
    return _VARINTS[len(headers)] + b"".join(_VARINTS[len(field)] + field for field in fields)


class BatchBuilder:
    """Builds one batch of at most `max_bytes` of uncompressed records, with LZ4 if `compress`.

    All methods except `extend` implement the interface that kafka-python's sender calls.
    """

    def __init__(self, max_bytes: int, *, compress: bool = True) -> None:
        self._compress = compress
        self.uncompressed_bytes = 0
        self.producer_id = self.producer_epoch = self.base_sequence = -1
        self._max_bytes = max_bytes
        self._timestamp_ms = time.time_ns() // 1_000_000
        self._flags = 0
        self._count = 0
        self._parts: list[bytes] = []
        self._encoded = b""

    def extend(self, records: Sequence[OutgoingRecord], start: int, encoded_headers: bytes) -> int:
        """Add `records[start:]` while they fit, and return the index of the first record not added.

        An empty batch accepts one record of any size. A closed batch accepts none.
        """
        if self._encoded:
            return start
        varints, parts, join = _VARINTS, self._parts, b"".join
        count, remaining_bytes = self._count, self._max_bytes - self.uncompressed_bytes
        for index in range(start, len(records)):
            key, value = records[index]
            body = join(
                (
                    b"\0\0",  # attributes and timestamp delta
                    varints[count],
                    varints[-1 if key is None else len(key)],
                    key or b"",
                    varints[-1 if value is None else len(value)],
                    value or b"",
                    encoded_headers,
                )
            )
            length = varints[len(body)]
            size = len(length) + len(body)
            if size > remaining_bytes and count:
                break
            parts += (length, body)
            remaining_bytes -= size
            count += 1
        added_count, self._count = count - self._count, count
        self.uncompressed_bytes = self._max_bytes - remaining_bytes
        return start + added_count

    def set_producer_state(self, producer_id: int, epoch: int, sequence: int, transactional: bool) -> None:
        self.producer_id, self.producer_epoch, self.base_sequence = producer_id, epoch, sequence
        self._flags = _TRANSACTIONAL if transactional else 0

    def close(self) -> None:
        if self._encoded:
            return
        flags, records = self._flags, b"".join(self._parts)
        self._parts = []
        # Use compression only if it reduces the size, so that the batch stays within the broker's limit.
        if self._compress and len(compressed := codec.lz4_encode(records)) < len(records):
            flags, records = flags | _LZ4, compressed
        producer = self.producer_id, self.producer_epoch, self.base_sequence
        timestamp_ms = self._timestamp_ms
        checksummed_fields = _CHECKSUMMED_FIELDS.pack(
            flags, self._count - 1, timestamp_ms, timestamp_ms, *producer, self._count
        )
        length = _HEADER.size - _LENGTH_END + len(records)
        crc = crc32c(records, crc32c(checksummed_fields))
        self._encoded = b"".join((_PREFIX.pack(0, length, -1, 2, crc), checksummed_fields, records))

    def buffer(self) -> bytes:
        return self._encoded

    def next_offset(self) -> int:
        return self._count

    def size_in_bytes(self) -> int:
        return len(self._encoded) or _HEADER.size + self.uncompressed_bytes

    def is_full(self) -> bool:
        return bool(self._encoded) or self.uncompressed_bytes >= self._max_bytes
