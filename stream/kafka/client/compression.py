"""Decompresses record batches with bounded memory. A few kilobytes of input can expand to gigabytes."""

import gzip
from collections.abc import Callable
from compression import zstd
from io import BufferedIOBase, BytesIO

import lz4.frame
from cramjam import snappy

from consense.core.schema.limits import MAX_RECORD_BYTES

MAX_BATCH_BYTES = 2 * MAX_RECORD_BYTES
_SNAPPY = 2
_STREAM_TYPES: dict[int, Callable[[BytesIO], BufferedIOBase]] = {
    1: lambda stream: gzip.GzipFile(fileobj=stream),
    3: lz4.frame.LZ4FrameFile,
    4: zstd.ZstdFile,
}
_XERIAL_MAGIC, _XERIAL_HEADER_BYTES = b"\x82SNAPPY\0", 16
_READ_BYTES = 1 << 20


class BatchTooLargeError(Exception):
    """Its message completes a sentence whose subject is the batch."""


def decompress_bounded(codec_id: int, data: bytes) -> bytes:
    """Decompress `data` with the Kafka codec `codec_id`.

    Raises:
        BatchTooLargeError: The result would exceed `MAX_BATCH_BYTES`.
    """
    if codec_id == _SNAPPY:
        blocks = _split_snappy_blocks(data)
        _check_size(sum(map(snappy.decompress_raw_len, blocks)))
        return b"".join([bytes(snappy.decompress_raw(block)) for block in blocks])
    chunks, size = [], 0
    with _STREAM_TYPES[codec_id](BytesIO(data)) as stream:
        while chunk := stream.read(_READ_BYTES):
            _check_size(size := size + len(chunk))
            chunks.append(chunk)
    return b"".join(chunks)


def _check_size(size: int) -> None:
    if size > MAX_BATCH_BYTES:
        raise BatchTooLargeError(f"exceeds {MAX_BATCH_BYTES} bytes when it is decompressed")


def _split_snappy_blocks(data: bytes) -> list[bytes]:
    """Java's client writes length-prefixed blocks after a header. librdkafka writes one bare block."""
    if not data.startswith(_XERIAL_MAGIC):
        return [data]
    blocks, cursor = [], _XERIAL_HEADER_BYTES
    while cursor < len(data):
        end = cursor + 4 + int.from_bytes(data[cursor : cursor + 4])
        blocks.append(data[cursor + 4 : end])
        cursor = end
    return blocks
