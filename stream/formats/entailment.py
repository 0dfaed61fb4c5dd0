"""Readers for entailment pairs, statements, corpora and models, and the writer of RITE-VAL run lines."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from consense.core.entailment.model import EntailmentModel, parse_entailment_model
from consense.core.entailment.pairs import Page, Pair
from consense.core.errors import ConsenseError
from consense.stream.formats.documents import read_records
from consense.stream.formats.errors import prefix_errors_with_path
from consense.stream.formats.lines import get_display_name

MAX_TEXT_CHARS = 20_000
_PREMISE_FIELDS = ("t1", "t", "premise", "sentence1", "text")
_HYPOTHESIS_FIELDS = ("t2", "h", "hypothesis", "sentence2", "statement", "claim")
_LABEL_FIELDS = ("label", "entailment", "value", "gold_label")
# Includes RITE's four classes and the three-way labels of later data sets.
# 0 and 1 are excluded, because their meaning differs between data sets.
_LABEL_VALUES = {
    **dict.fromkeys(("y", "yes", "true", "entailment", "f", "b"), True),
    **dict.fromkeys(("n", "no", "false", "not_entailment", "no entailment", "c", "i"), False),
    **dict.fromkeys(("contradiction", "neutral", "unknown"), False),
}
_UNSAFE_IN_ID = re.compile(r"[%\s\x00-\x1f\x7f-\x9f]")
_UNSAFE_IN_COLUMN = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")

Fields = dict[str, Any]
ErrorCallback = Callable[[str], None]
"""Receives a message with the location and cause of each invalid record. The record is then skipped."""


def _get_text(fields: Fields, *names: str) -> str:
    """Return the first non-null value among the fields `names` as a stripped string, or "" if there is none."""
    for name in names:
        if isinstance(value := fields.get(name), dict | list):
            raise ConsenseError(f"{name} must be text")
        if value is not None:
            return str(value).strip()
    return ""


def _parse_sentence(fields: Fields, *names: str) -> str:
    text = _get_text(fields, *names)
    if not text:
        raise ConsenseError(f"{names[0]} is missing or empty")
    if len(text) > MAX_TEXT_CHARS:
        raise ConsenseError(f"{names[0]} has {len(text):,} characters; the limit is {MAX_TEXT_CHARS:,}")
    return " ".join(text.split())


def _parse_label(fields: Fields, required: bool) -> bool | None:
    label = _get_text(fields, *_LABEL_FIELDS)
    if label and label.lower() not in _LABEL_VALUES:
        raise ConsenseError(f"the label is {label[:40]!r}; write Y or N")
    if required and not label:
        raise ConsenseError("there is no label, and training requires one")
    return _LABEL_VALUES.get(label.lower())


def _read_items[T: (Pair, Page)](
    path: str, tag: str, build_item: Callable[[str, Fields], T], on_error: ErrorCallback
) -> list[T]:
    """Return `build_item(id, fields)` for each valid record. The default id is the record's number.

    Raises:
        ConsenseError: No record is valid. The file is then probably of another type, so only the first error is
            reported.
    """
    items: dict[str, T] = {}
    errors = []
    for record_number, record in enumerate(read_records(path, tag), 1):
        try:
            if record.error:
                raise ConsenseError(record.error)
            item_id = _get_text(record.fields, "id") or str(record_number)
            if item_id in items:
                raise ConsenseError(f"the id {item_id[:40]!r} is used twice")
            items[item_id] = build_item(item_id, record.fields)
        except ConsenseError as error:
            id_suffix = f" (id {record.fields['id']!r:.40})" if "id" in record.fields else ""
            errors.append(f"{record.location}{id_suffix}: {error}")
    if not items:
        raise ConsenseError(errors[0] if errors else f"{get_display_name(path)}: there is no {tag} in it")
    for message in errors:
        on_error(message)
    return list(items.values())


def read_pairs(path: str, on_error: ErrorCallback, *, labelled: bool = False) -> list[Pair]:
    """Read the pairs in the file at `path`. If `labelled` is true, a pair without a label is invalid."""

    def build_pair(pair_id: str, fields: Fields) -> Pair:
        t1, t2 = _parse_sentence(fields, *_PREMISE_FIELDS), _parse_sentence(fields, *_HYPOTHESIS_FIELDS)
        return Pair(pair_id, t1, t2, _parse_label(fields, labelled))

    return _read_items(path, "pair", build_pair, on_error)


def read_statements(path: str, on_error: ErrorCallback, *, labelled: bool = False) -> list[Pair]:
    """Read statements as pairs with an empty `t1`. If `labelled` is true, one without a label is invalid."""

    def build_statement(pair_id: str, fields: Fields) -> Pair:
        t2 = _parse_sentence(fields, *_HYPOTHESIS_FIELDS, "text")
        return Pair(pair_id, "", t2, _parse_label(fields, labelled))

    return _read_items(path, "pair", build_statement, on_error)


def read_pages(path: str, on_error: ErrorCallback) -> list[Page]:
    """Read the pages of the corpus at `path`."""

    def build_page(page_id: str, fields: Fields) -> Page:
        if "text" not in fields:
            raise ConsenseError("text is missing")
        return Page(page_id, _get_text(fields, "title"), _get_text(fields, "text"))

    return _read_items(path, "page", build_page, on_error)


def read_entailment_model(path: str | Path) -> EntailmentModel:
    """Read and validate the model file at `path`."""
    with prefix_errors_with_path(path):
        return parse_entailment_model(Path(path).read_bytes())


def format_run_line(pair_id: str, label: bool, confidence: float, *columns: str) -> bytes:
    """Return the line `ID LABEL CONFIDENCE`, followed by `columns`, each after a tab.

    Whitespace and control characters are percent-encoded in `pair_id` and become spaces in `columns`, so that no
    input can add a line or a field.
    """
    escaped_id = _UNSAFE_IN_ID.sub(lambda match: quote(match[0]), pair_id)
    prediction = f"{escaped_id} {'Y' if label else 'N'} {confidence:.3f}"
    return (
        "\t".join([prediction, *(_UNSAFE_IN_COLUMN.sub(" ", column) for column in columns)]).encode() + b"\n"
    )
