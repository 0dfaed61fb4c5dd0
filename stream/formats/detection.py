"""Detects a file's format from its first lines, because TAC run files have no extension."""

import os
import re
from collections.abc import Iterator
from enum import Enum
from itertools import chain, islice
from typing import NamedTuple

from consense.core.errors import ConsenseError
from consense.stream.formats.chunks import RecordChunk
from consense.stream.formats.csv import CsvHeader, parse_header
from consense.stream.formats.json import is_multiline_json, read_json_lines, read_multiline_json
from consense.stream.formats.lines import (
    LINE_TOO_LONG_MESSAGE,
    NOT_UTF8_MESSAGE,
    STDIN,
    LineBlock,
    Paths,
    ProgressCallback,
    get_display_name,
    list_files,
    read_blocks,
)
from consense.stream.formats.tac import ADDED_QUOTES_MESSAGE

_HEAD_LINES = 100
_HEAD_LINE_BYTES = 2**16
_ZIP_MAGIC, _PARQUET_MAGIC = b"PK\x03\x04", b"PAR1\x15"


class Format(Enum):
    """Input formats other than CSV. Each value is the format's description in error messages."""

    JSON = "JSON"
    PARQUET = "a Parquet file"
    RUN = "a TAC run"
    KEY = "a TAC key"
    SFV = "a list of labeled answer ids (sfv)"


_LINE_PATTERNS = {
    Format.JSON: re.compile(r'\s*(\{\s*("|\}|$)|\[\s*([{\]]|$))'),
    Format.KEY: re.compile(r"[^\t]*\t[^\t:]+:\w+:\w+\s*(\t[^\t]*){6}"),
    Format.RUN: re.compile(r"[^\t]+\t[^\t]+\t[^\t]+\t(NIL\s*$|([^\t]*\t){3,6}[\d.,eE+-]+\s*(\t|$))"),
    Format.SFV: re.compile(r"[^\t]+\t-?1\s*$"),
}


class InputFile(NamedTuple):
    """An open file and its detected format.

    Attributes:
        name: Display name for error messages.
        format: The header if the file is CSV, otherwise a `Format`.
        head: The first non-blank lines.
        blocks: The lines of the file, including `head`. Can be iterated once.
    """

    name: str
    format: Format | CsvHeader
    head: list[bytes]
    blocks: Iterator[LineBlock]

    def read_json_chunks(self) -> Iterator[RecordChunk]:
        """Yield the records of a JSON Lines or multiline JSON file."""
        read_chunks = read_multiline_json if is_multiline_json(self.head) else read_json_lines
        return read_chunks(self.name, self.blocks)

    def build_format_error(self, expected: str) -> ConsenseError:
        """Return an error that names the detected format and the `expected` content."""
        actual = "a CSV file" if isinstance(self.format, CsvHeader) else self.format.value
        return ConsenseError(f"{self.name}: this is {actual}, not {expected}")


def open_input_files(paths: Paths, progress: ProgressCallback | None = None) -> Iterator[InputFile]:
    """Open each non-empty file under `paths`, one at a time, and detect its format.

    Args:
        paths: Files, directories, or `-` for standard input.
        progress: Receives the byte count of each read.

    Raises:
        ConsenseError: A file is unreadable or has an unknown format.
    """
    for path in list_files(paths):
        if _is_parquet_file(path):
            yield InputFile(path, Format.PARQUET, [], iter(()))
            continue
        name, blocks = get_display_name(path), read_blocks(path, progress)
        oversized_blocks: list[LineBlock] = []
        for block in blocks:
            nonblank_lines = (
                (line_number, line[:_HEAD_LINE_BYTES])
                for line_number, line in enumerate(block.lines, block.first_line_number)
                if line.strip()
            )
            if head := dict(islice(nonblank_lines, _HEAD_LINES)):
                all_blocks = chain(oversized_blocks, [block], blocks)
                yield InputFile(name, _detect_format(name, head), list(head.values()), all_blocks)
                break
            if not block.lines:
                oversized_blocks.append(block)
        else:
            if oversized_blocks:
                raise ConsenseError(
                    f"{name}:{oversized_blocks[0].first_line_number}: {LINE_TOO_LONG_MESSAGE}; "
                    "write one message per line"
                )


def _is_parquet_file(path: str) -> bool:
    """Only a regular file is examined, since Parquet needs random access, and a pipe can be read only once."""
    if path == STDIN or not os.path.isfile(path) or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(len(_PARQUET_MAGIC)) == _PARQUET_MAGIC


def _detect_format(name: str, head: dict[int, bytes]) -> Format | CsvHeader:
    """Return the format of the first recognized line in `head`, which maps line numbers to lines."""
    for line_number, raw_line in head.items():
        line = raw_line.decode(errors="replace")
        if not _LINE_PATTERNS[Format.JSON].match(line) and (header := parse_header(line_number, line)):
            return header
        for format, pattern in _LINE_PATTERNS.items():
            if pattern.match(line):
                return format
    line_number, first_line = next(iter(head.items()))
    if first_line.startswith(_ZIP_MAGIC):
        raise ConsenseError(f"{name}: this is a workbook or a zip archive; save it as CSV, or extract it")
    if first_line.startswith(_PARQUET_MAGIC):
        raise ConsenseError(
            f"{name}: Parquet cannot be read from a pipe or a gzip file; pass the file itself"
        )
    if b"\0" in first_line:
        raise ConsenseError(f"{name}:{line_number}: {NOT_UTF8_MESSAGE}")
    if first_line.startswith(b'"') and b'"\t"' in first_line:
        raise ConsenseError(
            f"{name}:{line_number}: there is no header with entity, slot and filler, or {ADDED_QUOTES_MESSAGE}"
        )
    raise ConsenseError(
        f"{name}:{line_number}: expected JSON, a CSV header with entity, slot and filler, or TAC or sfv rows "
        f"(tab-separated, with no quotes), but found {first_line.decode(errors='replace')[:60]!r}"
    )
