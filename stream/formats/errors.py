"""Errors in input files, reported with the path and line number."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from consense.core.errors import ConsenseError


class RowError(Exception):
    """One row cannot be parsed. The reader continues with the next row."""


def raise_first_error(source: str, errors: Sequence[tuple[int, str]]) -> None:
    """Raise the error with the lowest line number, if any. For callers that must not skip rows.

    Args:
        source: File name for the error message.
        errors: `(line number, cause)` pairs.
    """
    if errors:
        line_number, cause = min(errors)
        raise ConsenseError(f"{source}:{line_number}: {cause}")


@contextmanager
def prefix_errors_with_path(path: str | Path) -> Iterator[None]:
    """Re-raise ConsenseError, OSError and UnicodeDecodeError as a ConsenseError prefixed with `path`."""
    try:
        yield
    except ConsenseError as error:
        raise ConsenseError(f"{path}: {error}") from None
    except OSError as error:
        raise ConsenseError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConsenseError(f"{path}: not UTF-8 text; save it as UTF-8") from None
