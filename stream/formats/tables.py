"""Converts the rows of pandas, Polars and Arrow tables, and so of Parquet files, to JSON messages."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from importlib import import_module
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from consense.core.errors import ConsenseError
from consense.core.ingest.message_table import list_values
from consense.core.schema.messages import Answer, Assessment
from consense.stream.formats.chunks import RecordChunk
from consense.stream.formats.csv import (
    normalize_title,
    parse_boolean,
    parse_json,
    parse_number,
    parse_parent_cell,
)
from consense.stream.formats.errors import RowError

CHUNK_ROWS = 10_000
LIBRARIES = "pandas", "polars", "pyarrow"
type Column = pa.Array | pa.ChunkedArray | list[Any]
"""A list holds the objects of a pandas column that have no common Arrow type."""

_NESTED_FIELDS = "provenance", "meta", "parent"
_TEXT_PARSERS = {
    "confidence": parse_number,
    "retract": parse_boolean,
    "correct": parse_boolean,
    "provenance": parse_json,
    "meta": parse_json,
    "parent": parse_parent_cell,
}


def get_library(table: object) -> str | None:
    """Return the one of `LIBRARIES` that defines the type of `table`, or None. It imports none of them."""
    return next(
        (name for each in type(table).__mro__ if (name := each.__module__.partition(".")[0]) in LIBRARIES),
        None,
    )


def convert_to_library(table: pa.Table, library: str) -> Any:
    """Return `table` as a table of `library`, which is one of `LIBRARIES`."""
    if library not in LIBRARIES:
        raise ConsenseError(f"the library {library!r} is not one of {', '.join(LIBRARIES)}")
    if library == "polars":
        return import_module("polars").from_arrow(table)
    return table.to_pandas() if library == "pandas" else table


def convert_to_builtin(value: Any) -> Any:
    """Convert the types in data frame rows that msgspec cannot encode: mappings, timestamps and NumPy values."""
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "isoformat"):
        return value.isoformat().removesuffix("T00:00:00")  # A data frame stores a date as midnight.
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be encoded as JSON")


def read_table_chunks(
    source: str, table: Any, kind: type[Answer | Assessment], first_row: int = 0
) -> Iterator[RecordChunk]:
    """Convert each row of `table` to a message of the type `kind`, by the rules of CSV files.

    Args:
        source: The table's name in errors.
        table: A table of one of `LIBRARIES`.
        kind: The message type.
        first_row: The number of the first row in `RecordChunk.line_numbers`.

    Raises:
        ConsenseError: A required column is missing, or one occurs twice.
    """
    fields, columns = kind.__struct_encode_fields__, dict[str, Column]()
    for title, column in _list_columns(source, table):
        name = normalize_title(title) if normalize_title(title) in fields else title
        if columns.setdefault(name, column) is not column:
            raise ConsenseError(f"{source}: the table has the column {name!r} twice")
    if kind is Assessment and "verdict" in columns and "checksum" in columns:
        raise ConsenseError(
            f"{source}: this is a review queue, whose text is escaped for spreadsheets; pass the CSV file to a "
            "command as --assessments, or its path as `assessments`"
        )
    required = "entity", "slot", "filler", "system" if kind is Answer else "correct"
    if missing := [name for name in required if name not in columns]:
        raise ConsenseError(
            f"{source}: the table has no {' or '.join(missing)} column; it requires {', '.join(required)}"
        )
    for start in range(0, len(columns["entity"]), CHUNK_ROWS):
        errors: dict[int, str] = {}
        cells = {
            name: _convert_column(name, column[start : start + CHUNK_ROWS], errors)
            for name, column in columns.items()
            if name in fields or kind is Answer
        }
        records = _encode_rows(cells, kind, errors)
        rows = [row for row, record in enumerate(records) if record and row not in errors]
        yield RecordChunk(
            source,
            [first_row + start + row for row in rows],
            list(map(records.__getitem__, rows)),
            [(first_row + start + row, cause) for row, cause in sorted(errors.items())],
        )


def _list_columns(source: str, table: Any) -> Iterator[tuple[str, Column]]:
    if hasattr(type(table), "collect"):
        table = table.collect()
    if not hasattr(table, "columns"):
        raise ConsenseError(f"{source}: expected a table, not a {type(table).__name__}")
    if get_library(table) != "pandas":
        table = table.to_arrow() if get_library(table) == "polars" else table
        for field, column in zip(table.schema, table.columns):
            if "pandas.period" in f"{field.type} {field.metadata}":
                raise ConsenseError(
                    f"{source}: the column {field.name!r} has pandas periods; convert it to text"
                )
            yield field.name, column
        return
    if index_names := [name for name in table.index.names if name and name not in table.columns]:
        table = table.reset_index(index_names)
    for title, series in table.items():
        if str(series.dtype).startswith("period"):
            series = series.astype("str")
        try:
            yield str(title), pa.array(series) if title not in _NESTED_FIELDS else _list_objects(series)
        except pa.ArrowException, OverflowError:
            yield str(title), _list_objects(series)


def _list_objects(series: Any) -> list[Any]:
    values = (convert_to_builtin(each) if isinstance(each, datetime) else each for each in series.tolist())
    return [value if is_present else None for value, is_present in zip(values, series.notna().tolist())]


def _convert_column(name: str, column: Column, errors: dict[int, str]) -> list[Any]:
    """Return the cells as JSON values, with None for a missing one. A cell that cannot be parsed adds to `errors`."""
    values = column if isinstance(column, list) else _list_arrow_values(name, column)
    if parse := _TEXT_PARSERS.get(name):
        for row in [row for row, value in enumerate(values) if isinstance(value, str)]:
            try:
                values[row] = parse(text) if (text := values[row].strip()) else None
            except RowError as error:
                errors[row] = f"{name}: {error}"
    return values


def _list_arrow_values(name: str, column: pa.Array | pa.ChunkedArray) -> list[Any]:
    types = pa.types
    column = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    column = column.dictionary_decode() if types.is_dictionary(column.type) else column
    if types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
    if types.is_timestamp(column.type):
        return [each and convert_to_builtin(each) for each in column.to_pylist()]
    is_number = (
        types.is_integer(column.type) or types.is_floating(column.type) or types.is_decimal(column.type)
    )
    if types.is_decimal(column.type) and name == "filler":
        return [number if number is None else msgspec.Raw(f"{number:f}") for number in column.to_pylist()]
    if (is_number and name in ("retract", "correct")) or (
        types.is_decimal(column.type) and name == "confidence"
    ):
        column = column.cast(pa.string())
    elif types.is_floating(column.type) and name != "confidence":
        # pandas stores integers as floats if any is missing.
        numbers = column.cast(pa.string()).cast(pa.float64()).to_pylist()
        return [int(each) if each is not None and each.is_integer() else each for each in numbers]
    elif types.is_string_view(column.type) or (
        is_number and name in ("entity", "slot", "filler", "system", "team", "id")
    ):
        column = column.cast(pa.string())
    if types.is_string(column.type) or types.is_large_string(column.type):
        return list_values(pc.if_else(pc.equal(pc.utf8_trim_whitespace(column), ""), None, column))
    values: list[Any] = (
        column.to_pylist(maps_as_pydicts="lossy") if types.is_map(column.type) else column.to_pylist()
    )
    return values


def _encode_rows(
    cells: dict[str, list[Any]], kind: type[Answer | Assessment], errors: dict[int, str]
) -> list[bytes]:
    """Return each row's JSON. It is empty for a row that fails, or for an assessment that has no judgement."""
    if unknown := {
        name: cells.pop(name) for name in list(cells) if name not in kind.__struct_encode_fields__
    }:
        extras = [
            {name: each for name, each in zip(unknown, row) if each is not None}
            for row in zip(*unknown.values())
        ]
        metas = cells.get("meta") or [None] * len(extras)
        cells["meta"] = [
            meta | extra if isinstance(meta, dict) else meta or extra or None
            for meta, extra in zip(metas, extras)
        ]
    retracts = cells.get("retract") or [None] * len(cells["filler"])
    if any(retracts):
        cells["filler"] = [
            msgspec.UNSET if retract and filler is None else filler
            for filler, retract in zip(cells["filler"], retracts)
        ]
    definitions: list[Any] = [(name, Any, msgspec.UNSET if name == "filler" else None) for name in cells]
    row_type = msgspec.defstruct("Row", definitions, omit_defaults=True, gc=False)
    records: list[bytes] = []
    remaining = map(msgspec.json.Encoder(enc_hook=convert_to_builtin).encode, map(row_type, *cells.values()))
    while len(records) < len(retracts):
        try:
            records.extend(remaining)  # An exception leaves the earlier records in the list.
        except (TypeError, ValueError, RecursionError) as error:
            errors[len(records)] = str(error)
            records.append(b"")
    if kind is Assessment:
        return [
            record * bool(retract or correct is not None)
            for record, retract, correct in zip(records, retracts, cells["correct"])
        ]
    return records
