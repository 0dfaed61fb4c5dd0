"""`RecordChunk`, the output type of every reader: rows encoded as JSON messages, and row errors."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec

from consense.stream.formats.errors import RowError, raise_first_error
from consense.stream.formats.lines import BLOCK_BYTES, LINE_TOO_LONG_MESSAGE, NOT_UTF8_MESSAGE, LineBlock


class RecordChunk(NamedTuple):
    """Consecutive rows of one file.

    Attributes:
        source: Display name of the file.
        line_numbers: Line number of each element of `records`.
        records: JSON encoding of each parsed row.
        errors: `(line number, cause)` of each row that could not be parsed.
    """

    source: str
    line_numbers: Sequence[int]
    records: list[bytes]
    errors: list[tuple[int, str]]


def decode_lines(blocks: Iterable[LineBlock]) -> Iterator[tuple[int, str | RowError]]:
    """Yield `(line number, text)` for each line of `blocks`, with a RowError for an oversized line.

    Invalid UTF-8 bytes decode to surrogates, which `encode_rows` reports as a row error.
    """
    for first_line_number, lines in blocks:
        if lines:
            text = b"\n".join(lines).decode(errors="surrogateescape")
            yield from enumerate(text.split("\n"), first_line_number)
        else:
            yield first_line_number, RowError(LINE_TOO_LONG_MESSAGE)


def encode_rows[Row](
    source: str, rows: Iterable[tuple[int, Row | RowError]], convert: Callable[[Row], object]
) -> Iterator[RecordChunk]:
    """Convert rows to JSON messages, and yield them in chunks of about `BLOCK_BYTES`.

    Args:
        source: Display name of the file.
        rows: `(line number, row)` pairs.
        convert: Returns the message for a row, or None to skip the row. It may raise RowError.
    """
    encode = msgspec.json.Encoder().encode
    line_numbers: list[int] = []
    records: list[bytes] = []
    errors: list[tuple[int, str]] = []
    chunk_size = 0
    for line_number, row in rows:
        try:
            if isinstance(row, RowError):
                raise row
            message = convert(row)
            if message is None:
                continue
            record = encode(message)
        except (RowError, UnicodeEncodeError) as error:
            cause = str(error) if isinstance(error, RowError) else NOT_UTF8_MESSAGE
            errors.append((line_number, cause))
            chunk_size += len(cause)
        else:
            line_numbers.append(line_number)
            records.append(record)
            chunk_size += len(record)
        if chunk_size >= BLOCK_BYTES:
            yield RecordChunk(source, line_numbers, records, errors)
            line_numbers, records, errors, chunk_size = [], [], [], 0
    if chunk_size:
        yield RecordChunk(source, line_numbers, records, errors)


def iterate_records(chunks: Iterable[RecordChunk]) -> Iterator[tuple[str, int, bytes]]:
    """Yield `(source, line number, record)` for each record of `chunks`.

    Raises:
        ConsenseError: A chunk contains a row error.
    """
    for source, line_numbers, records, errors in chunks:
        raise_first_error(source, errors)
        for line_number, record in zip(line_numbers, records):
            yield source, line_number, record
