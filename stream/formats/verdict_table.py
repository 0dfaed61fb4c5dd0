"""Verdicts as an Arrow table with one row per filler. CSV, Parquet and data frames have its columns."""

from collections.abc import Iterable, Iterator
from itertools import batched
from typing import Any

import msgspec
import pyarrow as pa

from consense.core.evaluation.metrics import decode_best_answer, require_detail
from consense.core.schema.messages import Verdict

_TEXT, _TEXTS = pa.string(), pa.list_(pa.string())
VERDICT_SCHEMA = pa.schema(
    {
        "entity": _TEXT, "slot": _TEXT, "filler": _TEXT, "accepted": pa.bool_(), "score": pa.float64(),
        "assessed": pa.bool_(), "filler_id": _TEXT, "systems": _TEXTS, "answer_ids": _TEXTS, "invalid_ids": _TEXTS,
        "provenance": _TEXT, "revision": pa.int64(), "method": _TEXT, "model": _TEXT, "closed_by": _TEXT,
        "value": _TEXT, "as_of": _TEXT, "parent": _TEXT,
    }
)  # fmt: skip
"""`provenance` and `parent` are JSON."""
_BATCH_ROWS = 50_000
_NO_FILLER = (None,) * 9


def format_json_cell(value: object) -> str | None:
    """Return `value` as JSON, or None if it is empty."""
    return msgspec.json.encode(value).decode() if value else None


def iter_verdict_rows(verdicts: Iterable[Verdict]) -> Iterator[tuple[Any, ...]]:
    """Yield the cells of each filler, in the order of `VERDICT_SCHEMA`. A verdict without fillers has one row.

    Raises:
        ConsenseError: One of `verdicts` is truncated.
    """
    for verdict in verdicts:
        if verdict.truncated:
            require_detail(verdict, verdict.truncated, "a table")
        entity, slot, parent = verdict.entity, verdict.slot, format_json_cell(verdict.parent)
        revision, method, model, closed_by = (
            verdict.revision,
            verdict.method,
            verdict.model,
            verdict.closed_by,
        )
        for is_accepted, fillers in (True, verdict.fillers), (False, verdict.rejected):
            for each in fillers:
                provenance = format_json_cell(decode_best_answer(each).provenance) if is_accepted else None
                yield (
                    entity, slot, each.filler, is_accepted, each.score, each.assessed, each.filler_id, each.systems,
                    each.answer_ids, each.invalid_ids, provenance, revision, method, model, closed_by, each.value,
                    each.as_of, parent,
                )  # fmt: skip
        if not (verdict.fillers or verdict.rejected):
            yield entity, slot, *_NO_FILLER, revision, method, model, closed_by, None, None, parent


def iter_verdict_batches(verdicts: Iterable[Verdict]) -> Iterator[pa.RecordBatch]:
    """Yield the result of `iter_verdict_rows` as record batches."""
    for rows in batched(iter_verdict_rows(verdicts), _BATCH_ROWS, strict=False):
        yield pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(VERDICT_SCHEMA)))


def build_verdict_table(verdicts: Iterable[Verdict]) -> pa.Table:
    """Return the result of `iter_verdict_rows` as one table."""
    return pa.Table.from_batches(iter_verdict_batches(verdicts), VERDICT_SCHEMA)
