"""Reads JSON Lines and multiline JSON as records. Reads and writes verdicts in JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import batched
from typing import IO

import msgspec

from consense.core.errors import ConsenseError
from consense.core.evaluation.metrics import decode_best_answer
from consense.core.schema.messages import Verdict
from consense.stream.formats.chunks import RecordChunk, encode_rows, iterate_records
from consense.stream.formats.errors import RowError
from consense.stream.formats.lines import LINE_TOO_LONG_MESSAGE, MAX_LINE_BYTES, LineBlock

_VALUE_DELIMITERS = re.compile(r"[\s,\[\]]*")
_LINE_BREAK = re.compile(r"\n\s*")
_VERDICTS_PER_WRITE = 1000


def is_multiline_json(head: list[bytes]) -> bool:
    """Return whether `head`, the first non-blank lines of a file, starts a multiline JSON value."""
    has_one_line_object = any(line.startswith(b"{") and line.rstrip().endswith(b"}") for line in head[:2])
    first_line = head[0].strip()
    return (
        first_line.startswith((b"[", b"{"))
        and first_line.endswith((b"[", b"{", b","))
        and (first_line.startswith(b"[") or not has_one_line_object)
    )


def read_json_lines(source: str, blocks: Iterable[LineBlock]) -> Iterator[RecordChunk]:
    """Yield each non-blank line of `blocks` as an unparsed record. `source` is the file name."""
    for start, lines in blocks:
        if not lines:
            yield RecordChunk(source, [], [], [(start, LINE_TOO_LONG_MESSAGE)])
        elif all(lines) and not any(map(bytes.isspace, lines)):
            yield RecordChunk(source, range(start, start + len(lines)), lines, [])
        else:
            line_numbers = [number for number, line in enumerate(lines, start) if line.strip()]
            yield RecordChunk(source, line_numbers, [lines[number - start] for number in line_numbers], [])


def read_multiline_json(source: str, blocks: Iterable[LineBlock]) -> Iterator[RecordChunk]:
    """Yield each object of a pretty-printed array or object sequence as a single-line record.

    Raises:
        ConsenseError: The JSON in `blocks` is malformed, or one value exceeds `MAX_LINE_BYTES`.
    """
    return encode_rows(source, _split_values(source, blocks), _remove_line_breaks)


def _remove_line_breaks(value: str) -> msgspec.Raw:
    return msgspec.Raw(_LINE_BREAK.sub("", value).encode())


def _split_values(source: str, blocks: Iterable[LineBlock]) -> Iterator[tuple[int, str | RowError]]:
    # Only the end offset of each value is used, so integers are not converted.
    decode = json.JSONDecoder(parse_int=str).raw_decode
    text, line_number, array_depth = "", 1, 0
    for first_line_number, lines in blocks:
        if not lines:
            raise ConsenseError(f"{source}:{first_line_number}: {LINE_TOO_LONG_MESSAGE}")
        text += b"\n".join(lines).decode(errors="surrogateescape") + "\n"
        offset = 0
        while delimiters := _VALUE_DELIMITERS.match(text, offset):
            array_depth += delimiters[0].count("[") - delimiters[0].count("]")
            line_number += delimiters[0].count("\n")
            offset = delimiters.end()
            try:
                end = decode(text, offset)[1]
            except json.JSONDecodeError as error:
                if error.pos == len(text):  # The value continues in the next block.
                    break
                line_number += text.count("\n", offset, error.pos)
                raise ConsenseError(f"{source}:{line_number}: not valid JSON: {error.msg}") from None
            except RecursionError:
                raise ConsenseError(f"{source}:{line_number}: the JSON is nested too deeply") from None
            yield line_number, text[offset:end]
            line_number += text.count("\n", offset, end)
            offset = end
        text = text[offset:]
        if len(text) > MAX_LINE_BYTES:
            raise ConsenseError(
                f"{source}:{line_number}: the JSON value is too long; write one message per line"
            )
    if text or array_depth:
        yield line_number - (not text), RowError("the JSON is truncated: a bracket is not closed")


def decode_verdicts(chunks: Iterable[RecordChunk]) -> Iterator[Verdict]:
    """Yield the verdicts in `chunks`.

    Raises:
        ConsenseError: A record is neither a verdict nor an array of verdicts.
    """
    decode = msgspec.json.Decoder(Verdict | list[Verdict]).decode
    for source, line_number, record in iterate_records(chunks):
        try:
            decoded = decode(record)
            verdicts = decoded if isinstance(decoded, list) else [decoded]
            for verdict in verdicts:
                for filler in verdict.fillers:
                    # `Filler.answer` is raw JSON. Validate it here, where the line number is known.
                    decode_best_answer(filler)
        except (ValueError, RecursionError) as error:
            raise ConsenseError(f"{source}:{line_number}: not a verdict: {error}") from None
        yield from verdicts


def write_json_lines(verdicts: Iterable[Verdict], output: IO[bytes]) -> None:
    """Write each of `verdicts` to `output` as one line of JSON."""
    encoder = msgspec.json.Encoder()
    for batch in batched(verdicts, _VERDICTS_PER_WRITE, strict=False):
        data = encoder.encode_lines(batch)
        if data.count(b"\n") != len(batch) or b"\r" in data:  # A raw `Filler.answer` contains line breaks.
            data = b"".join(
                msgspec.json.format(encoder.encode(verdict), indent=-1) + b"\n" for verdict in batch
            )
        output.write(data)
