"""Atomic file output, and protection against overwriting an input file."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from consense.core.errors import ConsenseError
from consense.stream.formats.lines import STDIN, Paths, list_files


@contextmanager
def open_atomic_output(target: str) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `target` if the block exits without an exception.

    Args:
        target: The output path, or `-` for standard output. Devices and pipes are written directly.

    Raises:
        ConsenseError: The file cannot be written or replaced.
    """
    if target == "-":
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    elif os.path.exists(target) and (target.startswith("/dev/") or not os.path.isfile(target)):
        with open(target, "wb") as device:
            yield device
    else:
        path = Path(target).resolve()
        temporary_path = path.with_name(f".{path.name}.{os.getpid()}")
        try:
            with temporary_path.open("wb") as output:
                if path.exists():
                    temporary_path.chmod(path.stat().st_mode)
                yield output
            temporary_path.replace(path)
        except OSError as error:
            raise ConsenseError(f"{target}: {error.strerror}") from None
        finally:
            temporary_path.unlink(missing_ok=True)


def check_not_input(target: Path, input_paths: Paths) -> None:
    """Raise ConsenseError if `target` is one of the files under `input_paths`.

    Files are compared by inode, which detects links, and a file that is redirected to standard input.
    """
    if target.is_file() and any(
        os.path.samestat(target.stat(), os.stat(0 if path == STDIN else path))
        for path in list_files(input_paths)
    ):
        raise ConsenseError(f"{target}: it is also an input; choose another name for the output")
