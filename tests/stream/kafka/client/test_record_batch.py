"""Tests the record batch codec against kafka-python's implementation."""

import os
import struct

import pytest
from crc32c import crc32c
from hypothesis import given
from hypothesis import strategies as st
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatchBuilder

from consense.core.errors import ConsenseError
from consense.stream.kafka.client.errors import BrokerError
from consense.stream.kafka.client.record_batch import BatchBuilder, BatchReader, encode_headers

PARTITION = ("topic", 3)
LOG_APPEND_TIME, TRANSACTIONAL, CONTROL = 0x08, 0x10, 0x20
ABORT, COMMIT = b"\0\0\0\0", b"\0\0\0\1"

# Sizes around the boundaries between 1-byte, 2-byte and 3-byte varints.
sizes = st.integers(0, 70) | st.integers(8170, 8200)
fields = st.none() | st.binary(max_size=8) | sizes.map(lambda size: (b"\xff\x80abc" * size)[:size])
headers = st.lists(st.tuples(st.text(max_size=4), st.binary(max_size=70)), max_size=2)
# Offset increment, timestamp, key, value, headers.
records = st.tuples(st.sampled_from([1, 1, 1, 2, 9000]), st.integers(0, 2**41), fields, fields, headers)
batches = st.lists(st.tuples(st.integers(0, 4), st.lists(records, min_size=1, max_size=5)), max_size=4)


def encode_batch(rows, *, base_offset=None, codec=0, flags=0, producer_id=-1, last_offset=None):
    """Encode (offset, timestamp, key, value, headers) rows with kafka-python, as a broker stores them."""
    base_offset = rows[0][0] if base_offset is None else base_offset
    builder = DefaultRecordBatchBuilder(2, codec, False, producer_id, -1, -1, 1 << 30)
    for offset, *record_fields in rows:
        builder.append(offset - base_offset, *record_fields)
    data = builder.build()
    struct.pack_into(">q", data, 0, base_offset)
    data[22] |= flags
    if last_offset is not None:
        struct.pack_into(">i", data, 23, last_offset - base_offset)
    struct.pack_into(">I", data, 17, crc32c(data[21:]))
    return bytes(data)


def encode_transactional_record(offset, producer_id):
    return encode_batch([(offset, 0, None, b"%d" % offset, [])], flags=TRANSACTIONAL, producer_id=producer_id)


def encode_marker(offset, producer_id, marker_key):
    rows = [(offset, 0, marker_key, bytes(6), [])] if marker_key else []
    return encode_batch(rows, base_offset=offset, flags=TRANSACTIONAL | CONTROL, producer_id=producer_id)


def read_all(data, position=0, aborted=(), max_bytes=1 << 30):
    reader, rows = BatchReader(PARTITION, position, data, aborted), []
    while not reader.is_exhausted:
        fetched = reader.read(max_bytes)
        assert len(fetched.offsets) == len(fetched.values)
        assert fetched.next_offset == reader.position
        rows += [
            (offset, fetched.get_timestamp_ms(i), fetched.get_key(i), fetched.values[i])
            for i, offset in enumerate(fetched.offsets)
        ]
    return rows, reader.position


@given(batches, st.integers(0, 4), st.sampled_from([0, 100, 1 << 30]))
def test_reader_decodes_kafka_python_batches(batches, position, max_bytes):
    data, expected, offset = b"", [], -1
    for codec, batch in batches:
        rows = [(offset := offset + step, *record_fields) for step, *record_fields in batch]
        data += encode_batch(rows, codec=codec)
        expected += [row[:4] for row in rows if row[0] >= position]
    end = max(position, offset + 1)
    assert read_all(data, position, max_bytes=max_bytes) == (expected, end)


@given(st.lists(st.tuples(fields, fields), min_size=1, max_size=80), headers, st.integers(1, 30_000))
def test_kafka_python_decodes_built_batches(records, headers, max_bytes):
    start, decoded = 0, []
    while start < len(records):
        builder = BatchBuilder(max_bytes)
        end = builder.extend(records[: start + 1], start, encode_headers(headers))
        end = builder.extend(records, end, encode_headers(headers))
        builder.set_producer_state(7, 2, start, True)
        builder.close()
        assert builder.uncompressed_bytes <= max_bytes or end == start + 1
        batch = MemoryRecords(builder.buffer()).next_batch()
        assert batch.validate_crc()
        assert batch.is_transactional
        assert (batch.producer_id, batch.producer_epoch, batch.base_sequence) == (7, 2, start)
        assert batch.next_offset == builder.next_offset() == end - start
        decoded += [(start + record.offset, record.key, record.value, record.headers) for record in batch]
        start = end
    assert decoded == [(index, key, value, headers) for index, (key, value) in enumerate(records)]


def test_closed_batch_accepts_no_records():
    builder = BatchBuilder(1000)
    builder.extend([(None, b"a")], 0, encode_headers([]))
    builder.close()
    assert builder.extend([(None, b"b")], 0, encode_headers([])) == 0


def test_compression_is_used_only_if_smaller():
    def get_encoded_size(value):
        builder = BatchBuilder(1 << 20)
        builder.extend([(None, value)], 0, encode_headers([]))
        builder.close()
        return builder.size_in_bytes()

    assert get_encoded_size(bytes(500_000)) < 10_000
    assert get_encoded_size(os.urandom(500_000)) < 500_080


def test_log_append_time_overrides_producer_timestamps():
    data = encode_batch([(0, 5, None, b"a", []), (1, 900, None, b"b", [])], flags=LOG_APPEND_TIME)
    assert [row[1] for row in read_all(data)[0]] == [900, 900]


def test_position_advances_past_compacted_records():
    data = encode_batch([(12, 0, b"k", b"v", [])], base_offset=10, last_offset=19) + encode_batch(
        [], base_offset=20, last_offset=29
    )
    assert read_all(data) == ([(12, 0, b"k", b"v")], 30)


@pytest.mark.parametrize("max_bytes", [1, 1000])
def test_interleaved_aborted_transactions_are_skipped(max_bytes):
    log = [
        encode_transactional_record(0, 1),
        encode_marker(1, 1, COMMIT),
        encode_transactional_record(2, 1),
        encode_transactional_record(3, 2),
        encode_transactional_record(4, 1),
        encode_marker(5, 1, ABORT),
    ]
    log += [
        encode_transactional_record(6, 1),
        encode_marker(7, 2, COMMIT),
        encode_marker(8, 1, COMMIT),
        encode_transactional_record(9, 2),
        encode_marker(10, 2, ABORT),
    ]
    rows, position = read_all(b"".join(log), aborted=[(9, 2), (2, 1)], max_bytes=max_bytes)
    assert ([row[0] for row in rows], position) == ([0, 3, 6], 11)


def test_defect_7_empty_control_batch_is_skipped():
    rows, position = read_all(
        encode_marker(0, 1, None) + encode_transactional_record(1, 1) + encode_marker(2, 1, None)
    )
    assert ([row[0] for row in rows], position) == ([1], 3)


def test_truncated_batch_does_not_advance_position():
    first, second = encode_transactional_record(0, 1), encode_transactional_record(1, 1)
    for size in range(len(second)):
        assert read_all(first + second[:size]) == ([(0, 0, None, b"0")], 1)


def test_corrupt_batch_fails_checksum():
    data = encode_transactional_record(4, 1)
    with pytest.raises(BrokerError, match=r"offset 4 of topic\[3\] fails its checksum"):
        read_all(data[:-2] + b"x" + data[-1:])


def test_unknown_codec_error_reports_offset():
    with pytest.raises(ConsenseError, match=r"offset 0 of topic\[3\] cannot be decoded"):
        read_all(encode_batch([(0, 0, None, b"v", [])], flags=7))


def test_legacy_format_shorter_than_header_is_rejected():
    builder = LegacyRecordBatchBuilder(1, 0, 1000)
    builder.append(0, 0, None, b"v")
    with pytest.raises(ConsenseError, match=r"before Kafka 0\.11"):
        read_all(bytes(builder.build()))
