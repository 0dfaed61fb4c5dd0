"""CSV reader for spreadsheet exports: common separators, title rows, empty rows and decimal commas."""

import csv
import math
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from consense.core.errors import ConsenseError
from consense.core.schema.slots import TAC_SLOTS
from consense.stream.formats.chunks import RecordChunk, decode_lines, encode_rows
from consense.stream.formats.errors import RowError
from consense.stream.formats.lines import MAX_LINE_BYTES, LineBlock

Cells = dict[str, Any]
"""The non-empty cells of a row, by column name."""

FORMULA_PATTERN = r"'*(?:[\t\r]|\s*[=+@＝＋＠－-])"
"""Text that a spreadsheet evaluates as a formula. Leading apostrophes match too, so escaping is reversible."""
_SEPARATORS = ",;\t|"
_HEADER_DETECTION_COLUMNS = {"entity", "slot", "filler", "system"}
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1", "1.0"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0", "0.0"), False),
}
_SCIENTIFIC_NOTATION = re.compile(r"\d(?:[.,]\d+)?E\+\d\d")
_DATE_SLOTS = frozenset(name for name, slot in TAC_SLOTS.items() if slot.type == "date")
_LINE_OVERHEAD_BYTES = 100  # Approximate memory per buffered line, excluding its text.


class CsvHeader(NamedTuple):
    """The header row of a CSV file. `titles` are its cells before normalization."""

    line_number: int
    separator: str
    titles: list[str]

    @property
    def fields(self) -> list[str]:
        """`titles` in snake case."""
        return [normalize_title(title) for title in self.titles]


def normalize_title(title: str) -> str:
    """Return the column title `title` in snake case."""
    return re.sub(r"[\s-]+", "_", title.strip().lstrip("\ufeff").casefold())


def parse_header(line_number: int, line: str) -> CsvHeader | None:
    """Return `line` as a header if a separator splits it into at least two known columns, else None."""
    for separator in _SEPARATORS:
        titles = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        header = CsvHeader(line_number, separator, [title.strip() for title in titles])
        if len(_HEADER_DETECTION_COLUMNS.intersection(header.fields)) > 1:
            return header
    return None


def parse_number(text: str) -> float:
    """Parse `text` as a finite number with an optional decimal comma or percent sign, or raise RowError.

    Valid values are in [0, 1], so a comma is never a thousands separator.
    """
    try:
        number = float(text.replace(",", ".").removesuffix("%"))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise RowError(f"{text[:40]!r} is not a number")
    return number / 100 if text.endswith("%") else number


def parse_boolean(text: str) -> bool:
    """Parse `text` as true/false, yes/no or 1/0 in any letter case, or raise RowError."""
    try:
        return _BOOLEANS[text.casefold()]
    except KeyError:
        raise RowError(f"{text[:40]!r} is not true or false") from None


def parse_json(text: str) -> Any:
    """Parse `text` as JSON, or raise RowError."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise RowError(f"the cell must contain JSON ({error})") from None


def parse_parent_cell(text: str) -> object:
    """Parse a JSON object. Other text is the user's own data, which is passed through."""
    return parse_json(text) if text.startswith("{") else text


def check_spreadsheet_conversions(cells: Cells) -> None:
    """Raise RowError for an id or date that a spreadsheet converted to a number. Rounded ids can collide."""
    for column in ("entity", "id", "filler_id"):
        if "E+" in (text := cells.get(column, "")) and _SCIENTIFIC_NOTATION.fullmatch(text):
            raise RowError(f"{column}: a spreadsheet has rounded it to {text}; import that column as text")
    if cells.get("slot") in _DATE_SLOTS and len(text := cells.get("filler", "")) == 5 and text.isdecimal():
        raise RowError(
            f"filler: {text} may be a spreadsheet serial number for a date; write it as YYYY-MM-DD"
        )


def read_csv_chunks(
    source: str,
    header: CsvHeader,
    blocks: Iterable[LineBlock],
    *,
    fields: Collection[str],
    required: Collection[str],
    parsers: Mapping[str, Callable[[str], object]],
    build_message: Callable[[Cells], object],
) -> Iterator[RecordChunk]:
    """Convert each row of a CSV file to a JSON message.

    Args:
        source: Display name of the file.
        header: The detected header.
        blocks: All lines of the file, including the header.
        fields: Known column names. Any other column is named by its unnormalized title.
        required: Columns that `header` must contain.
        parsers: Cell parser by column name. Cells of other columns remain strings.
        build_message: Returns the message for a row, or None to skip the row. It may raise RowError.

    Raises:
        ConsenseError: `header` lacks a required column or contains a duplicate column.
    """
    columns = [
        field if field in fields else title or f"column {number}"
        for number, (field, title) in enumerate(zip(header.fields, header.titles), 1)
    ]
    if missing := [field for field in required if field not in columns]:
        raise ConsenseError(
            f"{source}:{header.line_number}: the header has no {' or '.join(missing)} column; "
            f"it requires {', '.join(required)}"
        )
    if len(set(columns)) < len(columns):
        duplicate = max(columns, key=columns.count)
        raise ConsenseError(f"{source}:{header.line_number}: the header has the column {duplicate!r} twice")
    column_count, min_cell_count = len(columns), max(map(columns.index, required)) + 1
    column_parsers = [(column, parsers[column]) for column in columns if column in parsers]
    entity_title = header.titles[columns.index("entity")]

    def convert_row(row: list[str]) -> object:
        cells: Cells = {column: text for column, cell in zip(columns, row) if (text := cell.strip())}
        if (
            len(row) != column_count
            and "".join(row).strip()
            and (len(row) < min_cell_count or "".join(row[column_count:]).strip())
        ):
            hint = f"; quote any cell that contains {header.separator!r}" if len(row) > column_count else ""
            raise RowError(f"the row has {len(row)} cells and the header has {column_count}{hint}")
        # Concatenated files repeat the header.
        if not cells or (
            cells.get("entity") == entity_title and list(map(normalize_title, row)) == header.fields
        ):
            return None
        for column, parse in column_parsers:
            if column in cells:
                try:
                    cells[column] = parse(cells[column])
                except RowError as error:
                    raise RowError(f"{column}: {error}") from None
        return build_message(cells)

    return encode_rows(source, _parse_rows(header, decode_lines(blocks), len(required)), convert_row)


def _parse_rows(
    header: CsvHeader, lines: Iterator[tuple[int, str | RowError]], required_count: int
) -> Iterator[tuple[int, list[str] | RowError]]:
    """Yield `(line number, cells)` for each row after `header`.

    An unbalanced quote invalidates only the first line of its row: the following lines are parsed again.
    """
    # A line before the header is a title, unless it has as many non-empty cells as a data row.
    data_cell_count = max(required_count, len(header.titles))
    for line_number, line in lines:
        if line_number == header.line_number:
            break
        if isinstance(line, RowError):
            yield line_number, line
        elif sum(bool(cell.strip()) for cell in line.split(header.separator)) >= data_cell_count:
            yield line_number, RowError(f"the row is above the header, which is on line {header.line_number}")

    row_lines: list[tuple[int, str | RowError]] = []
    retry_lines: deque[tuple[int, str | RowError]] = deque()

    def iterate_lines() -> Iterator[str]:
        row_size = 0
        while item := retry_lines.popleft() if retry_lines else next(lines, None):
            line = item[1]
            if not row_lines:
                row_size = 0
            row_lines.append(item)
            if isinstance(line, RowError):
                raise line
            row_size += len(line) + _LINE_OVERHEAD_BYTES
            if row_size > MAX_LINE_BYTES:
                raise csv.Error("the row exceeds the size limit")
            yield line + "\n"

    csv.field_size_limit(MAX_LINE_BYTES)
    while True:
        try:
            reader = csv.reader(
                iterate_lines(), delimiter=header.separator, skipinitialspace=True, strict=True
            )
            for row in reader:
                yield row_lines[0][0], row
                row_lines.clear()
            return
        except (csv.Error, RowError) as error:
            cause = f'a quote is not closed, or a quote inside a cell is not escaped as "" ({error})'
            row_error = error if isinstance(error, RowError) and len(row_lines) == 1 else RowError(cause)
            yield row_lines[0][0], row_error
            retry_lines.extendleft(reversed(row_lines[1:]))
            row_lines.clear()
