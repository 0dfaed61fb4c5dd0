"""Writes the review queue as CSV, and interprets its rows after a reviewer has edited them in a spreadsheet."""

import csv
import io
import re
import zlib
from collections.abc import Collection, Iterable

from consense.core.evaluation.review import RANDOM_SAMPLE, ReviewRow
from consense.core.text.normalization import normalize_basic
from consense.stream.formats.csv import FORMULA_PATTERN, Cells, check_spreadsheet_conversions
from consense.stream.formats.errors import RowError
from consense.stream.formats.verdict_table import format_json_cell

COLUMNS = (
    "entity",
    "slot",
    "filler",
    "correct",
    "score",
    "verdict",
    "systems",
    "evidence",
    "parent",
    "sample",
    "checksum",
    "as_of",
)
MAX_CELL_CHARS = 1000
_KEY_COLUMNS = COLUMNS[:3]
_DETAIL_COLUMNS = frozenset(COLUMNS[4:]) - {"parent", "as_of"}
# What a spreadsheet would evaluate, or convert to a number, date or boolean.
_CONVERTED_TEXT = re.compile(
    rf"{FORMULA_PATTERN}|'*(?:\W*\d|(?:true|false)$|(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*\W*\d)",
    re.IGNORECASE,
)


def _escape_text(text: str) -> str:
    return f"'{text}" if _CONVERTED_TEXT.match(text) else text


def _compute_checksum(texts: Iterable[str]) -> str:
    return f"x{zlib.crc32(normalize_basic('|'.join(texts)).encode(errors='replace')):08x}"


def format_review_queue(rows: Iterable[ReviewRow]) -> bytes:
    """Return the CSV file. It has a byte order mark, without which Excel would not read UTF-8."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(COLUMNS)
    for row in rows:
        names = row.entity, row.slot, row.filler
        details = (
            _escape_text(each[:MAX_CELL_CHARS])
            for each in (", ".join(row.systems), " ".join(row.evidence.split()))
        )
        verdict, sample = "accepted" if row.accepted else "rejected", RANDOM_SAMPLE if row.is_random else ""
        cells = (
            "",
            row.score,
            verdict,
            *details,
            format_json_cell(row.parent),
            sample,
            _compute_checksum(names),
            _escape_text(row.as_of or ""),
        )
        writer.writerow((*map(_escape_text, names), *cells))
    return text.getvalue().encode("utf-8-sig")


def is_review_queue(columns: Collection[str]) -> bool:
    """Return whether a table of assessments with `columns` is a queue, from which some may have been deleted."""
    return (
        "correct" in columns
        and len(_DETAIL_COLUMNS.intersection(columns)) >= 3
        and "provenance" not in columns
    )


def convert_queue_row(times: dict[object, str], cells: Cells) -> Cells | None:
    """Return the fields of the assessment in a row of a queue, or None if the row is not reviewed.

    `times` has the last `as_of` of each key in the earlier rows. A row without one, such as an added one, takes that.

    Raises:
        RowError: The entity, slot or filler of a written row was changed.
    """
    check_spreadsheet_conversions(cells)
    for column in cells.keys() & {*_KEY_COLUMNS, "as_of"}:
        if _CONVERTED_TEXT.match(cells[column]):
            cells[column] = cells[column].removeprefix("'")
    fields = {column: cells[column] for column in (*_KEY_COLUMNS, "correct", "parent") if column in cells}
    key = cells.get("entity"), cells.get("slot")
    if as_of := cells.get("as_of", times.get(key)):
        fields["as_of"] = times[key] = as_of
    if "checksum" not in cells:
        # A written row whose checksum was cleared is still one that is not reviewed.
        return (
            None
            if "correct" not in cells and cells.keys() & _DETAIL_COLUMNS - {"evidence"}
            else {"correct": True} | fields
        )
    if cells["checksum"].lower() != _compute_checksum(cells.get(column, "") for column in _KEY_COLUMNS):
        raise RowError(
            "the entity, slot or filler was changed, by an edit or by the spreadsheet; restore it, or to assess the "
            "new text, fill in correct and clear checksum"
        )
    is_random = cells.get("sample", "").lower() == RANDOM_SAMPLE
    return fields | ({"sample": RANDOM_SAMPLE} if is_random else {}) if "correct" in cells else None
