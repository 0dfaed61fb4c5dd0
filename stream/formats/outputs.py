"""Writes verdicts in the requested output format."""

from collections.abc import Iterable, Mapping
from itertools import batched
from typing import BinaryIO

from consense.core.errors import ConsenseError
from consense.core.schema.messages import Verdict
from consense.stream.defaults import OUTPUT_FORMATS
from consense.stream.formats.json import write_json_lines
from consense.stream.formats.parquet import write_parquet
from consense.stream.formats.sfv import format_sfv_lines
from consense.stream.formats.tac import format_run_lines
from consense.stream.formats.tac_queries import Query
from consense.stream.formats.verdict_csv import format_csv_lines

_LINES_PER_WRITE = 1000


def write_verdicts(
    verdicts: Iterable[Verdict],
    output: BinaryIO,
    format: str,
    *,
    run_id: str = "consense",
    queries: Mapping[str, Query] | None = None,
) -> None:
    """Write `verdicts` incrementally to `output`.

    Args:
        verdicts: The verdicts, in output order.
        output: The destination stream.
        format: One of `OUTPUT_FORMATS`.
        run_id: Run id column of the `tac` format.
        queries: TAC queries by id, used for the NIL rows of the `tac` format.

    Raises:
        ConsenseError: `format` is unknown, or a verdict lacks a field that `format` requires.
    """
    match format:
        case "jsonl":
            write_json_lines(verdicts, output)
            return
        case "parquet":
            write_parquet(verdicts, output)
            return
        case "csv":
            lines = format_csv_lines(verdicts)
        case "tac":
            lines = format_run_lines(verdicts, run_id, queries or {})
        case "sfv":
            lines = format_sfv_lines(verdicts)
        case _:
            raise ConsenseError(f"the format {format!r} is not one of {', '.join(OUTPUT_FORMATS)}")
    for batch in batched(lines, _LINES_PER_WRITE, strict=False):
        output.write("".join(batch).encode(errors="surrogateescape"))
