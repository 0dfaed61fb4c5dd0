"""The current answers and assessments of many keys, as the methods read them."""

from collections.abc import Callable, Iterable
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct

from consense.core.arrays import Bools, Ints
from consense.core.ingest import message_table
from consense.core.ingest.message_table import (
    ASSESSMENT,
    HAS_EVIDENCE,
    TOMBSTONE,
    GroupedMessages,
    Messages,
    list_values,
)
from consense.core.schema.messages import Assessment, DecimalNumber, Provenance

JsonLines = bytes
"""Validated JSON messages, each terminated by a line feed."""


class SparseFields(Struct, gc=False):
    """The fields of an answer that are not columns."""

    entity_name: str | None = None
    evidence: str | None = None
    as_of: Any = None
    parent: Any = None


class _ProvenanceField(Struct, gc=False):
    provenance: Provenance | None = None


class _TypedAssessment(Assessment, kw_only=True):
    filler: Any
    """A string, which is a `DecimalNumber` if it was sent as a number."""


_decode_sparse_fields = msgspec.json.Decoder(SparseFields).decode
_decode_provenance_field = msgspec.json.Decoder(_ProvenanceField).decode
decode_assessments: Callable[[JsonLines], Any] = msgspec.json.Decoder(
    _TypedAssessment, float_hook=DecimalNumber
).decode_lines


def join_lines(messages: Iterable[bytes]) -> JsonLines:
    """Concatenate `messages`, terminating each with a line feed."""
    return b"\n".join([*messages, b""])


class RawJsonColumn(Struct):
    """The original JSON of each answer. Row `i` is `data[start[i]:end[i]]`."""

    data: pa.Buffer
    start: Ints
    end: Ints

    @classmethod
    def from_messages(cls, messages: Messages) -> RawJsonColumn:
        """Return the column `raw` of `messages`."""
        offsets = message_table.get_value_offsets(messages["raw"])
        return cls(messages["raw"].buffers()[2] or pa.py_buffer(b""), offsets[:-1], offsets[1:])

    def select_rows(self, rows: Ints) -> RawJsonColumn:
        """Return a view of the rows with the indices `rows`."""
        return RawJsonColumn(self.data, self.start[rows], self.end[rows])

    def to_list(self) -> list[bytes]:
        """Return each row's JSON."""
        data = memoryview(self.data)
        return [data[start:end].tobytes() for start, end in zip(self.start.tolist(), self.end.tolist())]

    def decode_provenance(self) -> list[Provenance]:
        """Return all the spans of each row."""
        return [_decode_provenance_field(each).provenance or () for each in self.to_list()]

    def decode_sparse_fields(self, rows: Ints) -> list[SparseFields]:
        """Return the fields of the `rows` that are not columns."""
        return list(map(_decode_sparse_fields, self.select_rows(rows).to_list()))


class AnswerColumns:
    """The answers at the indices `rows` of `messages`. Each column is converted when it is read."""

    def __init__(self, messages: Messages, rows: Ints) -> None:
        self.messages, self.rows = messages, rows

    def select_rows(self, rows: Ints) -> AnswerColumns:
        """Return a view of the answers with the indices `rows`."""
        return AnswerColumns(self.messages, self.rows[rows])

    def factorize_strings(self, name: str, *, sort: bool = True) -> tuple[list[str], Ints]:
        """Return the distinct values of the column `name`, sorted if `sort`, and each answer's index into them."""
        if len(self.rows) < len(self.messages):
            return message_table.factorize_column(self.messages[name].take(self.rows), sort=sort)
        values, codes = message_table.factorize_column(self.messages[name], sort=sort)
        return values, codes[self.rows]

    def list_strings(self, name: str) -> list[str | None]:
        """Return each answer's value in the column `name`."""
        return list_values(self.messages[name].take(self.rows))

    def read_numbers(self, name: str, default: float) -> np.ndarray:
        """Return the numeric column `name`, with `default` for null."""
        column = self.messages[name]
        numbers: np.ndarray = (column.fill_null(default) if column.null_count else column).to_numpy()[
            self.rows
        ]
        return numbers

    def has_values(self, name: str) -> bool:
        """Return whether the column `name` may have a value that is not null."""
        return bool(self.messages[name].null_count < len(self.messages))

    def mark_evidence(self) -> Bools:
        """Return a mask of the answers that have evidence."""
        return self.mark_flag(HAS_EVIDENCE)

    def mark_flag(self, flag: int) -> Bools:
        """Return a mask of the answers whose `flags` have the bit `flag`."""
        has_flag: Bools = self.read_numbers("flags", 0) & flag > 0
        return has_flag


class AnswerTable:
    """The messages of `grouped` that are not tombstones, which must be deduplicated.

    `keys` and `assessments` have a row for each key. `columns`, `raw_json`, `key` and `system` (an index into
    `systems`) have a row for each answer.
    """

    def __init__(self, grouped: GroupedMessages) -> None:
        messages, kind = grouped.messages, grouped.messages["flags"].to_numpy() & (ASSESSMENT | TOMBSTONE)
        rows, raw_json = np.flatnonzero(kind == 0), RawJsonColumn.from_messages(messages)
        self.keys, self.key = grouped.keys, grouped.key[rows]
        self.columns, self.raw_json = AnswerColumns(messages, rows), raw_json.select_rows(rows)
        self.systems, self.system = self.columns.factorize_strings("system")
        lines_by_key: dict[int, list[bytes]] = {}
        rows = np.flatnonzero(kind == ASSESSMENT)
        for key, line in zip(grouped.key[rows].tolist(), message_table.list_typed_lines(messages.take(rows))):
            lines_by_key.setdefault(key, []).append(line)
        self.assessments = [b""] * len(self.keys)
        for key, lines in lines_by_key.items():
            self.assessments[key] = join_lines(lines)
