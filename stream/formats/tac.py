"""Parses TAC KBP run and key rows, and writes verdicts as a run. The column count identifies the year."""

import re
from base64 import b64decode
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, Literal

from consense.core.errors import ConsenseError
from consense.core.evaluation.gold import TAC_2012, TAC_2013, TAC_2014, GoldGrade, GoldLabel, MatchingRules
from consense.core.evaluation.metrics import decode_best_answer, require_detail
from consense.core.schema.messages import Answer, Filler, Parent, Span, Verdict
from consense.stream.formats.cold_start import HASH_INDEX_FIELD, ParentLinker, list_second_hop_ids
from consense.stream.formats.csv import parse_number
from consense.stream.formats.errors import RowError
from consense.stream.formats.tac_queries import Query

Role = Literal["filler", "entity", "relation"]

NIL = "NIL"
ADDED_QUOTES_MESSAGE = (
    "a spreadsheet may have added quotes, which TAC files cannot have; use the original file"
)
# Distinguishes the Cold Start filler type column from an extra tab in a 2014 row.
_FILLER_TYPES = frozenset(("PER", "ORG", "GPE", "LOC", "FAC", "STRING"))
# NIST's 2014 files contain the Windows-1252 byte 0x96. Runs and keys decode it identically, so they match.
_WINDOWS_1252_DASH = "\udc96"
_DELIMITER = re.compile(r"[\t\n\r]")
_ROW_ID = re.compile(r"(.+_\d+)_\d+")
_OFFSET_RANGE = re.compile(r"\s*(-?\d{1,15})-(-?\d{1,15})\s*")
_GRADES = {
    **dict.fromkeys(("C", "1"), GoldGrade.CORRECT),
    **dict.fromkeys(("R", "2"), GoldGrade.KNOWN),
    **dict.fromkeys(("W", "-1", "X", "3", "I"), GoldGrade.WRONG),
}


def _split_row(line: str) -> list[str]:
    """Return the unstripped columns of `line`, without trailing empty columns."""
    return line.rstrip().replace(_WINDOWS_1252_DASH, "\ufffd").split("\t")


def _is_cold_start_row(columns: list[str]) -> bool:
    return len(columns) in (8, 9) and columns[5].upper() in _FILLER_TYPES


def _parse_span(doc: str, offsets: str, role: Role) -> Span:
    match = _OFFSET_RANGE.fullmatch(offsets)
    if not match and '"' in offsets:
        raise RowError(f"the {role} offsets {offsets[:40]!r} contain a quote: {ADDED_QUOTES_MESSAGE}")
    if not match:
        raise RowError(f"the {role} offsets {offsets[:40]!r} are not start-end")
    start, end = int(match[1]), int(match[2])
    # Some systems write -1 for an unknown offset.
    return Span(doc, start, end, role) if start >= 0 and end >= 0 else Span(doc, role=role)


def _parse_single_document_spans(doc: str, **offsets_by_role: str) -> tuple[Span, ...]:
    """Parse provenance until 2013: one document, and a `start-end,start-end` column per role."""
    doc = doc.strip()
    columns: Iterable[tuple[Any, str]] = offsets_by_role.items()
    spans = [
        _parse_span(doc, part, role)
        for role, column in columns
        if column.strip()
        for part in column.split(",")
    ]
    return tuple(spans) or (Span(doc),)


def _parse_multi_document_spans(filler: str, relation: str) -> tuple[Span, ...]:
    """Parse provenance from 2014: a `doc:start-end,doc:start-end` column per role."""
    spans = []
    columns: tuple[tuple[Role, str], ...] = (("filler", filler), ("relation", relation))
    for role, column in columns:
        for part in column.replace(";", ",").split(","):
            doc, colon, offsets = part.strip().rpartition(":")
            if colon and offsets[:1] in "-0123456789":
                spans.append(_parse_span(doc, offsets, role))
            elif part.strip() not in ("", NIL):
                spans.append(Span(part.strip(), role=role))
    return tuple(spans)


def _parse_run_columns(columns: list[str]) -> tuple[tuple[Span, ...], str]:
    """Return the provenance and the unparsed confidence of a non-NIL run row."""
    match columns[3:]:
        case [doc, _, start, end, relation_start, relation_end, confidence]:
            filler, relation = f"{start}-{end}", f"{relation_start}-{relation_end}"
            spans = _parse_single_document_spans(doc, filler=filler, relation=relation)
        case [relation, _, filler_type, filler, confidence, *node_id] if (
            filler_type.upper() in _FILLER_TYPES and len(node_id) < 2
        ):
            spans = _parse_multi_document_spans(filler, relation)
        case [doc, _, filler, entity, relation, confidence]:
            spans = _parse_single_document_spans(doc, filler=filler, entity=entity, relation=relation)
        case [relation, _, filler, confidence]:
            spans = _parse_multi_document_spans(filler, relation)
        case _:
            raise RowError(
                f"the row's {len(columns)} tab-separated columns match no TAC run layout: "
                "10 in 2012, 9 in 2013, 7 in 2014 or 8 in Cold Start, ending with the confidence"
            )
    return spans, confidence


@lru_cache(maxsize=1024)
def _infer_team(system: str) -> str:
    return system.rstrip("0123456789").rstrip("_-.") or system


def build_run_parser(
    head: Iterable[str], queries: Mapping[str, Query], linker: ParentLinker
) -> Callable[[str], Answer | None]:
    """Return a function that parses one run row. It returns None for a blank line, and may raise RowError.

    Args:
        head: The first rows of the run, used to detect whether column 3 is a run id or a row id.
        queries: TAC queries by id, used to set `Answer.entity_name`.
        linker: Receives each Cold Start row.
    """
    # A run id such as `team_2014_1` matches `_ROW_ID`, but a row id never occurs with two keys.
    keys_by_id: defaultdict[str, set[tuple[str, str]]] = defaultdict(set)
    for row in map(_split_row, head):
        if len(row) > 2:
            keys_by_id[row[2].strip()].add((row[0], row[1]))
    run_ids = {identifier for identifier, keys in keys_by_id.items() if len(keys) > 1}

    def parse_row(line: str) -> Answer | None:
        columns = _split_row(line)
        if columns == [""] or line.startswith("#"):
            return None
        filler = provenance = confidence = None
        if len(columns) < 4 or columns[3].strip() != NIL:
            provenance, confidence_text = _parse_run_columns(columns)
            filler = columns[4].strip()
            try:
                confidence = parse_number(confidence_text)
            except RowError as error:
                raise RowError(f"confidence: {error}") from None
        entity, identifier = columns[0].strip().lstrip("\ufeff"), columns[2].strip()
        row_id = None if identifier in run_ids else _ROW_ID.fullmatch(identifier)
        system = row_id[1] if row_id else identifier
        if _is_cold_start_row(columns):
            linker.add_row(entity, columns[1].strip(), columns[4], columns[6])
        meta: dict[str, Any] = {"tac": columns}
        if _WINDOWS_1252_DASH in line:
            meta["tac_bytes"] = line.rstrip().encode(errors="surrogateescape")  # Base64-encoded in JSON.
        query = queries.get(entity)
        return Answer(
            entity=entity,
            slot=columns[1].strip(),
            filler=filler,
            system=system,
            team=_infer_team(system),
            id=identifier if row_id else None,
            confidence=confidence,
            entity_name=query.name if query else None,
            provenance=provenance or None,
            meta=meta,
        )

    return parse_row


def parse_key_row(line: str) -> tuple[GoldLabel, MatchingRules]:
    """Parse one key row, and return its label and the matching rules of its year.

    Raises:
        RowError: `line` is not a valid row in any key layout.
    """
    columns = [column.strip() for column in _split_row(line)]
    match columns[2:]:
        case [doc, grade, class_, filler, _, _, _, _] if grade.lstrip("-").isdigit():
            rules, spans = TAC_2012, _parse_single_document_spans(doc)
        case [doc, filler, offsets, entity, relation, _, _, _, grade, class_]:
            rules = TAC_2013
            spans = _parse_single_document_spans(doc, filler=offsets, entity=entity, relation=relation)
        case [relation, filler, offsets, grade, _, class_] | [
            relation,
            filler,
            offsets,
            grade,
            _,
            _,
            class_,
            _,
        ]:
            rules, spans = TAC_2014, _parse_multi_document_spans(offsets, relation)
        case _:
            raise RowError(
                f"the row's {len(columns)} tab-separated columns match no TAC key layout: "
                "10 in 2012 and 2016, 12 in 2013 or 8 in 2014"
            )
    entity, colon, slot = columns[1].partition(":")
    if not colon:
        raise RowError(f"column 2 is {entity[:40]!r}, not query:slot")
    if grade not in _GRADES:
        raise RowError(f"the grade {grade[:40]!r} is not one of {', '.join(_GRADES)}")
    has_class = _GRADES[grade] is not GoldGrade.WRONG and class_ != "0"
    return GoldLabel(entity, slot, filler, spans, _GRADES[grade], class_ if has_class else None), rules


def replace_delimiters(text: str) -> str:
    """Replace each tab and line break in `text` with a space, because TAC formats have no quoting.

    Spreadsheet formulas are not escaped, because the NIST scorer matches fillers and ids exactly.
    """
    return _DELIMITER.sub(" ", text)


def format_run_lines(verdicts: Iterable[Verdict], run_id: str, queries: Mapping[str, Query]) -> Iterator[str]:
    """Yield a row per accepted filler, then a NIL row per requested slot without an accepted filler.

    Cold Start has no NIL rows. There, a second hop gets the query id that derives from its parent's row.

    Args:
        verdicts: The verdicts to write.
        run_id: The value of column 3.
        queries: TAC queries by id, which specify the requested slots.

    Raises:
        ConsenseError: `run_id` is not one word, or a required verdict field was truncated.
    """
    if len(run_id.split()) != 1:
        raise ConsenseError(f"the run id {run_id!r} must be one word")
    nil_keys = dict.fromkeys(
        (entity, slot) for entity, query in queries.items() if not query.is_cold_start for slot in query.slots
    )
    second_hop_ids: dict[Parent, tuple[str, ...]] = {}
    for verdict in verdicts:
        require_detail(verdict, ("answer", "fillers"), "the tac format")
        for filler in verdict.fillers:
            nil_keys.pop((verdict.entity, verdict.slot), None)
            entity = verdict.entity
            if verdict.parent and verdict.parent in second_hop_ids:
                entity = second_hop_ids[verdict.parent][
                    HASH_INDEX_FIELD in (decode_best_answer(filler).meta or {})
                ]
            columns = [entity, verdict.slot, run_id, *_build_filler_columns(filler)]
            if _is_cold_start_row(columns) and not verdict.parent:
                second_hop_ids[Parent(entity, verdict.slot, filler.filler)] = list_second_hop_ids(
                    entity, columns[4], columns[6]
                )
            yield _format_row(columns)
    for entity, slot in nil_keys:
        yield _format_row([entity, slot, run_id, NIL])


def _format_row(columns: Iterable[str]) -> str:
    return "\t".join(map(replace_delimiters, columns)) + "\n"


def _build_filler_columns(filler: Filler) -> list[str]:
    """Return the columns from 4 onward: the original ones in `meta["tac"]`, or else the 2014 layout."""
    answer = decode_best_answer(filler)
    meta = answer.meta or {}
    match row := meta.get("tac"):
        # If the filler column differs, `meta` was copied from another answer and is ignored.
        case [_, _, _, _, str(text), _, _, *_] if text.strip() == filler.filler.strip():
            with suppress(KeyError, TypeError, ValueError):
                original_line = b64decode(meta["tac_bytes"]).decode(errors="surrogateescape")
                if _split_row(original_line) == row:
                    row = original_line.split("\t")
            return list(map(str, row[3:]))
    spans = answer.provenance or ()
    confidence = filler.score if answer.confidence is None else answer.confidence
    return [
        ",".join(_format_span(span) for span in spans if span.role != "filler"),
        filler.filler,
        ",".join(_format_span(span) for span in spans if span.role == "filler"),
        f"{confidence:.6f}",
    ]


def _format_span(span: Span) -> str:
    return span.doc if span.start is None or span.end is None else f"{span.doc}:{span.start}-{span.end}"
