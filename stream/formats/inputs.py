"""Reads answers and assessments from any input format, as chunks of unvalidated JSON messages.

An invalid row is added to `RecordChunk.errors`. An unreadable file raises ConsenseError.
"""

from collections.abc import Iterator, Mapping
from functools import partial

from consense.core.errors import ConsenseError
from consense.core.evaluation.gold import TAC_2014
from consense.core.schema.messages import Answer, Assessment
from consense.stream.formats import review_queue
from consense.stream.formats.chunks import RecordChunk, decode_lines, encode_rows
from consense.stream.formats.cold_start import ParentLinker
from consense.stream.formats.csv import (
    Cells,
    CsvHeader,
    check_spreadsheet_conversions,
    parse_boolean,
    parse_json,
    parse_number,
    parse_parent_cell,
    read_csv_chunks,
)
from consense.stream.formats.detection import Format, InputFile, open_input_files
from consense.stream.formats.errors import RowError
from consense.stream.formats.lines import Paths, ProgressCallback
from consense.stream.formats.parquet import read_parquet_chunks
from consense.stream.formats.tac import build_run_parser, parse_key_row
from consense.stream.formats.tac_queries import Query

_ANSWER_FIELDS = frozenset(Answer.__struct_fields__)
_ASSESSMENT_FIELDS = frozenset(Assessment.__struct_encode_fields__)


def read_answers(
    paths: Paths, queries: Mapping[str, Query] | None = None, progress: ProgressCallback | None = None
) -> Iterator[RecordChunk]:
    """Yield the answers in JSON, CSV and TAC run files.

    Args:
        paths: Files, directories, or `-` for standard input.
        queries: TAC queries by id, used to set `entity_name` on the rows of a TAC run.
        progress: Receives the byte count of each read.
    """
    linker = ParentLinker()
    for input_file in open_input_files(paths, progress):
        yield from read_answer_chunks(input_file, linker, queries)
    yield from linker.link_deferred()


def read_assessments(paths: Paths, progress: ProgressCallback | None = None) -> Iterator[RecordChunk]:
    """Yield the assessments in JSON, CSV and TAC key files. Arguments are those of `read_answers`."""
    linker = ParentLinker()
    for input_file in open_input_files(paths, progress):
        yield from read_assessment_chunks(input_file, linker)
    yield from linker.link_deferred()


def read_answer_chunks(
    input_file: InputFile, linker: ParentLinker, queries: Mapping[str, Query] | None = None
) -> Iterator[RecordChunk]:
    """Yield the answers in `input_file`, except the second hops of a run, which `linker` defers."""
    match input_file.format:
        case Format.JSON:
            return input_file.read_json_chunks()
        case Format.PARQUET:
            return read_parquet_chunks(input_file.name, Answer)
        case Format.RUN:
            head = (line.decode(errors="replace") for line in input_file.head)
            parse_row = build_run_parser(head, queries or {}, linker)
            return linker.defer_second_hops(
                encode_rows(input_file.name, decode_lines(input_file.blocks), parse_row)
            )
        case CsvHeader() as header:
            return read_csv_chunks(
                input_file.name,
                header,
                input_file.blocks,
                fields=_ANSWER_FIELDS,
                required=("entity", "slot", "filler", "system"),
                parsers={
                    "confidence": parse_number,
                    "retract": parse_boolean,
                    "provenance": parse_json,
                    "meta": parse_json,
                    "parent": parse_parent_cell,
                },
                build_message=_build_csv_answer,
            )
    raise input_file.build_format_error("answers")


def read_assessment_chunks(input_file: InputFile, linker: ParentLinker) -> Iterator[RecordChunk]:
    """Yield the assessments in `input_file`. CSV without a `correct` column lists correct fillers."""
    match input_file.format:
        case Format.JSON:
            return input_file.read_json_chunks()
        case Format.PARQUET:
            return read_parquet_chunks(input_file.name, Assessment)
        case CsvHeader() as header if review_queue.is_review_queue(header.fields):
            return read_csv_chunks(
                input_file.name,
                header,
                input_file.blocks,
                fields=review_queue.COLUMNS,
                required=("entity", "slot", "filler"),
                parsers={"correct": parse_boolean, "parent": parse_parent_cell},
                build_message=partial(review_queue.convert_queue_row, {}),
            )
        case Format.KEY:
            parse_row = partial(_parse_key_assessment, linker)
            return linker.defer_second_hops(
                encode_rows(input_file.name, decode_lines(input_file.blocks), parse_row)
            )
        case CsvHeader() as header:
            defaults = {} if "correct" in header.fields else {"correct": True}
            # An unknown column may contain the labels; the default would then mark wrong fillers as correct.
            if defaults and (unknown_columns := set(header.fields) - _ASSESSMENT_FIELDS - {""}):
                raise ConsenseError(
                    f"{input_file.name}:{header.line_number}: the header has {min(unknown_columns)!r} "
                    "but no correct column. "
                    "Add that column, or to list correct fillers keep only entity, slot, filler and class"
                )
            return read_csv_chunks(
                input_file.name,
                header,
                input_file.blocks,
                fields=_ASSESSMENT_FIELDS,
                required=("entity", "slot", "filler"),
                parsers={
                    "correct": parse_boolean,
                    "retract": parse_boolean,
                    "provenance": parse_json,
                    "parent": parse_parent_cell,
                },
                build_message=lambda cells: defaults | _build_csv_assessment(cells),
            )
    raise input_file.build_format_error("assessments")


def _build_csv_answer(cells: Cells) -> Cells:
    """Convert `cells` in place: an empty filler becomes null, and unknown columns move into `meta`."""
    check_spreadsheet_conversions(cells)
    if "filler" not in cells and not cells.get("retract"):
        cells["filler"] = None
    if not _ANSWER_FIELDS.issuperset(cells):
        meta = cells.pop("meta", None) or {}
        if not isinstance(meta, dict):
            raise RowError("meta: the cell must contain a JSON object")
        unknown_columns = [column for column in cells if column not in _ANSWER_FIELDS]
        cells["meta"] = meta | {column: cells.pop(column) for column in unknown_columns}
    return cells


def _build_csv_assessment(cells: Cells) -> Cells:
    check_spreadsheet_conversions(cells)
    return {column: value for column, value in cells.items() if column in _ASSESSMENT_FIELDS}


def _parse_key_assessment(linker: ParentLinker, line: str) -> Assessment | None:
    if not line.strip():
        return None
    label, rules = parse_key_row(line)
    if rules is TAC_2014:
        linker.add_row(label.entity, label.slot, label.filler, line.split("\t")[4])
    return Assessment(
        entity=label.entity,
        slot=label.slot,
        filler=label.filler,
        correct=label.correct,
        provenance=label.provenance or None,
        class_=label.class_,
    )
