"""Reads files as blocks of numbered lines. Memory use is bounded by one block plus one line."""

import gzip
import sys
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from io import BufferedIOBase, BufferedReader
from pathlib import Path
from typing import NamedTuple, cast

from consense.core.errors import ConsenseError

BLOCK_BYTES = 2**20
MAX_LINE_BYTES = 32 * 2**20
LINE_TOO_LONG_MESSAGE = f"the line is longer than {MAX_LINE_BYTES // 2**20} MiB"
NOT_UTF8_MESSAGE = "the text is not UTF-8; save the file as UTF-8"
STDIN = "-"
_GZIP_MAGIC = b"\x1f\x8b"

Paths = Sequence[str | Path]
ProgressCallback = Callable[[int], None]
"""Called with the number of bytes read since the previous call."""


class LineBlock(NamedTuple):
    """Consecutive lines without terminators. Empty `lines` represents one line over `MAX_LINE_BYTES`."""

    first_line_number: int
    lines: list[bytes]


def get_display_name(path: str | Path) -> str:
    """Return the name of `path` for error messages."""
    return "<stdin>" if path == STDIN else str(path)


def list_files(paths: Paths) -> list[str]:
    """Return `paths` with each directory expanded recursively to its non-hidden files, in sorted order.

    Raises:
        ConsenseError: A path is inaccessible, or a directory contains no files.
    """
    files: list[str] = []
    for path in paths:
        try:
            expanded = [STDIN] if str(path) == STDIN else list(_walk_path(Path(path)))
        except OSError as error:
            raise ConsenseError(f"{error.filename}: {error.strerror}") from None
        if not expanded:
            raise ConsenseError(f"{path}: the directory contains no files")
        files += expanded
    return files


def _walk_path(path: Path) -> Iterator[str]:
    path.stat()  # Raises for a nonexistent path before any file is read.
    if not path.is_dir():
        yield str(path)
        return
    for child in sorted(path.iterdir()):
        if not child.name.startswith("."):
            yield from _walk_path(child)


def compute_total_bytes(paths: Paths) -> int | None:
    """Return the total size of the files under `paths`, or None if one is not a regular file."""
    files = list_files(paths)
    if any(file == STDIN or not Path(file).is_file() for file in files):
        return None
    return sum(Path(file).stat().st_size for file in files)


def read_blocks(path: str, progress: ProgressCallback | None = None) -> Iterator[LineBlock]:
    """Yield the lines of the file at `path`. Arguments and errors are those of `read_buffers`."""
    return split_lines(read_buffers(path, progress))


def read_buffers(path: str, progress: ProgressCallback | None = None) -> Iterator[bytes]:
    """Yield a file's content in buffers of up to `BLOCK_BYTES`, without a UTF-8 byte order mark.

    Args:
        path: A file, or `STDIN`. Gzip content is decompressed.
        progress: Receives the byte count of each read, before decompression if the file is seekable.

    Raises:
        ConsenseError: The file is unreadable, or its gzip content is invalid.
    """
    try:
        with ExitStack() as stack:
            raw_stream = cast(
                BufferedReader, sys.stdin.buffer if path == STDIN else stack.enter_context(open(path, "rb"))
            )
            is_gzip = hasattr(raw_stream, "peek") and raw_stream.peek(2).startswith(_GZIP_MAGIC)
            stream: BufferedIOBase = gzip.GzipFile(fileobj=raw_stream) if is_gzip else raw_stream
            offset = 0
            while buffer := stream.read(BLOCK_BYTES):
                byte_count = raw_stream.tell() - offset if raw_stream.seekable() else len(buffer)
                yield buffer if offset else buffer.removeprefix(BOM_UTF8)
                offset += byte_count
                if progress:
                    progress(byte_count)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ConsenseError(
            f"{get_display_name(path)}: the gzip file is corrupt or truncated ({error})"
        ) from None
    except OSError as error:
        raise ConsenseError(f"{get_display_name(path)}: {error.strerror}") from None


def split_lines(buffers: Iterable[bytes]) -> Iterator[LineBlock]:
    """Split `buffers` at LF, CRLF or CR. The resulting lines do not depend on the buffer boundaries."""
    line_number = 1
    partial_line: list[bytes] = []  # Fragments of the unterminated line from previous buffers.
    line_size = 0
    ended_with_cr = False
    for buffer in buffers:
        if ended_with_cr:
            buffer = buffer.removeprefix(b"\n")
        ended_with_cr = buffer.endswith(b"\r")
        if b"\r" in buffer:
            buffer = buffer.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = buffer.split(b"\n")
        line_size += len(lines[0])
        if line_size <= MAX_LINE_BYTES:
            partial_line.append(lines[0])
        if len(lines) == 1:
            continue
        remainder = lines.pop()
        if line_size > MAX_LINE_BYTES:
            yield LineBlock(line_number, [])
            line_number += 1
            del lines[0]
        else:
            lines[0] = b"".join(partial_line)
        partial_line, line_size = [remainder], len(remainder)
        if lines:
            yield LineBlock(line_number, lines)
            line_number += len(lines)
    if line_size:
        yield LineBlock(line_number, [b"".join(partial_line)] if line_size <= MAX_LINE_BYTES else [])
