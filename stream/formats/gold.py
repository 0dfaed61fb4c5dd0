"""Reads the scorer's inputs: keys, runs and outputs. An invalid row raises, since a partial score would mislead."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import msgspec

from consense.core.errors import ConsenseError
from consense.core.evaluation.gold import ASSESSED, TAC_2014, AnswerKey, GoldLabel, MatchingRules
from consense.core.evaluation.metrics import Response, convert_answers, convert_verdicts
from consense.core.ingest.message_table import Messages, list_values
from consense.core.ingest.validator import AnySlot, MessageValidator
from consense.core.schema.identity import select_current_answers
from consense.core.schema.limits import Limits
from consense.core.schema.messages import Answer, Assessment, Key
from consense.core.schema.slots import TAC_SLOTS, Schema
from consense.stream.formats.chunks import RecordChunk, decode_lines
from consense.stream.formats.cold_start import ParentLinker, list_second_hop_ids
from consense.stream.formats.csv import CsvHeader
from consense.stream.formats.detection import Format, InputFile, open_input_files
from consense.stream.formats.errors import RowError, raise_first_error
from consense.stream.formats.inputs import read_answer_chunks, read_answers, read_assessment_chunks
from consense.stream.formats.json import decode_verdicts
from consense.stream.formats.lines import Paths
from consense.stream.formats.parquet import has_verdict_columns, read_parquet_responses
from consense.stream.formats.tac import parse_key_row
from consense.stream.formats.verdict_csv import read_csv_responses


def iter_message_tables(chunks: Iterable[RecordChunk], kind: type[Answer | Assessment]) -> Iterator[Messages]:
    """Validate `chunks` as the engine does, for any slot. Raises ConsenseError at the first invalid row."""
    validator = MessageValidator(kind, AnySlot(), Limits())
    for source, line_numbers, records, errors in chunks:
        rejections = [
            (line_numbers[index], each.message) for index, each in validator.validate_records(records)
        ]
        raise_first_error(source, errors + rejections)
        yield validator.pop_messages()


def _decode_messages[Message: (Answer, Assessment)](
    chunks: Iterable[RecordChunk], kind: type[Message]
) -> Iterator[Message]:
    for messages in iter_message_tables(chunks, kind):
        yield from map(msgspec.json.Decoder(kind).decode, list_values(messages["raw"]))


def drop_superseded(answers: Iterable[Answer]) -> Iterator[Answer]:
    """Yield `answers` without those that a later one replaces or retracts."""
    by_key: defaultdict[Key, list[Answer]] = defaultdict(list)
    for answer in answers:
        by_key[answer.entity, answer.slot].append(answer)
    for group in by_key.values():
        rows = select_current_answers(group, [answer.provenance or () for answer in group]).current_rows
        yield from map(group.__getitem__, rows)


def load_answers(paths: Paths) -> list[Answer]:
    """Return the answers in `paths`, after replacements and retractions."""
    return list(drop_superseded(_decode_messages(read_answers(paths), Answer)))


def load_key(path: str | Path, schema: Schema = TAC_SLOTS, *, lenient: bool = False) -> AnswerKey:
    """Load a TAC key, with its year's rules, or assessments in JSON or CSV, from the file or directory `path`."""
    rows: defaultdict[MatchingRules, list[GoldLabel]] = defaultdict(list)
    assessments: list[Assessment] = []
    for source in open_input_files([path]):
        if source.format is not Format.KEY:
            assessments += _decode_messages(read_assessment_chunks(source, ParentLinker()), Assessment)
            continue
        for number, line in _read_non_blank_lines(source):
            try:
                row, rules = parse_key_row(line)
            except RowError as error:
                raise ConsenseError(f"{source.name}:{number}: {error}") from None
            if rules is TAC_2014:
                row = row._replace(
                    second_hop_ids=list_second_hop_ids(row.entity, row.filler, line.split("\t")[4])
                )
            rows[rules].append(row)
    if len(rows) + bool(assessments) > 1:
        raise ConsenseError(f"{path}: the key mixes formats that are scored by different rules")
    rules = next(iter(rows), ASSESSED)
    key = (
        AnswerKey.from_assessments(assessments, schema, lenient=lenient)
        if assessments
        else AnswerKey(rows[rules], rules, schema, lenient=lenient)
    )
    if not key.expected_counts:
        raise ConsenseError(f"{path}: the key has no judgements")
    return key


def _read_non_blank_lines(source: InputFile) -> Iterator[tuple[int, str]]:
    for number, line in decode_lines(source.blocks):
        if isinstance(line, RowError):
            raise ConsenseError(f"{source.name}:{number}: {line}")
        if line.strip():
            yield number, line


def read_sfv(source: InputFile) -> dict[str, bool]:
    """Return whether each answer id in `source` is accepted."""
    accepted: dict[str, bool] = {}
    for number, line in _read_non_blank_lines(source):
        id_, _, label = (part.strip() for part in line.rstrip().rpartition("\t"))
        if not id_ or label not in ("1", "-1"):
            raise ConsenseError(f"{source.name}:{number}: expected an answer id, a tab, and 1 or -1")
        if accepted.setdefault(id_, label == "1") != (label == "1"):
            raise ConsenseError(f"{source.name}:{number}: the id {id_!r} is judged both 1 and -1")
    return accepted


def read_responses(files: Iterable[InputFile], systems: set[str]) -> Iterator[Response]:
    """Yield the verdicts or answers of `files`, in any format but sfv, as one run.

    Answers replace and retract each other as in the engine. A TAC run is the exception: NIST's scorer counts
    every row. The answers' systems are added to `systems`.
    """
    answers: list[Answer] = []
    tac_rows: list[Answer] = []
    linker = ParentLinker()
    for source in files:
        if isinstance(source.format, CsvHeader) and "accepted" in source.format.fields:
            yield from read_csv_responses(source, source.format)
        elif source.format is Format.PARQUET and has_verdict_columns(source.name):
            yield from read_parquet_responses(source.name)
        elif source.format is Format.JSON and _contains_verdicts(source):
            yield from convert_verdicts(decode_verdicts(source.read_json_chunks()))
        else:
            target = tac_rows if source.format is Format.RUN else answers
            target += _decode_messages(read_answer_chunks(source, linker), Answer)
    current = [*tac_rows, *_decode_messages(linker.link_deferred(), Answer), *drop_superseded(answers)]
    systems.update(answer.system for answer in current)
    yield from convert_answers(current)


def _contains_verdicts(source: InputFile) -> bool:
    # A verdict's `fillers` field precedes any `filler` field.
    text = b"".join(source.head)
    return b'"fillers"' in text.partition(b'"filler"')[0]
