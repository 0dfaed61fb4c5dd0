"""Writes verdicts as CSV with one row per filler, and reads the accepted fillers from that format."""

import csv
import re
from collections.abc import Iterable, Iterator

import msgspec

from consense.core.evaluation.metrics import Response
from consense.core.schema.messages import Provenance, Verdict
from consense.stream.formats.chunks import iterate_records
from consense.stream.formats.csv import (
    FORMULA_PATTERN,
    Cells,
    CsvHeader,
    parse_boolean,
    parse_json,
    read_csv_chunks,
)
from consense.stream.formats.detection import InputFile
from consense.stream.formats.errors import RowError
from consense.stream.formats.verdict_table import VERDICT_SCHEMA, format_json_cell, iter_verdict_rows

COLUMNS = tuple(VERDICT_SCHEMA.names)
_FORMULA = re.compile(FORMULA_PATTERN)
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


class _PassthroughWriter:
    """File-like object that makes `csv.writer(...).writerow` return the formatted line."""

    def write(self, line: str) -> str:
        return line


def _escape_formula(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def _unescape_formula(text: str) -> str:
    return text.removeprefix("'") if _FORMULA.match(text) else text


def _format_cell(value: object) -> object:
    if isinstance(value, str):
        return _escape_formula(value)
    if isinstance(value, bool):
        return "true" if value else "false"
    return format_json_cell(value) if isinstance(value, list) else value


def format_csv_lines(verdicts: Iterable[Verdict]) -> Iterator[str]:
    """Yield the header and one line per filler. A verdict without fillers has one line with empty cells.

    Raises:
        ConsenseError: One of `verdicts` is truncated.
    """
    format_row = csv.writer(_PassthroughWriter()).writerow
    yield format_row(COLUMNS)
    for row in iter_verdict_rows(verdicts):
        yield format_row(map(_format_cell, row))


def read_csv_responses(input_file: InputFile, header: CsvHeader) -> Iterator[Response]:
    """Yield the accepted fillers of `input_file`, a verdict CSV file with the given `header`.

    Raises:
        ConsenseError: The header or a row is invalid.
    """
    chunks = read_csv_chunks(
        input_file.name,
        header,
        input_file.blocks,
        fields=COLUMNS,
        required=("entity", "slot", "filler", "accepted"),
        parsers={"accepted": parse_boolean, "provenance": parse_json},
        build_message=_build_response,
    )
    decode = msgspec.json.Decoder(Response).decode
    return (decode(record) for _, _, record in iterate_records(chunks))


def _build_response(cells: Cells) -> Response | None:
    if "filler" in cells and "accepted" not in cells:
        raise RowError("accepted: the cell is empty")
    if not cells.get("accepted"):
        return None
    try:
        entity, slot, filler = (_unescape_formula(cells[column]) for column in COLUMNS[:3])
        return Response(entity, slot, filler, msgspec.convert(cells.get("provenance", ()), Provenance))
    except KeyError as error:
        raise RowError(f"{error.args[0]}: the cell is empty") from None
    except msgspec.ValidationError as error:
        raise RowError(f"provenance: {error}") from None
