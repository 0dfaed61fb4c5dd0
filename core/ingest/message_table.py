"""The columnar form of validated messages, in which they are journaled, buffered and stored.

`SCHEMA` is part of the formats of the journal and the store. The fields that few messages have are not columns:
they are decoded from `raw` where a flag or the slot calls for them.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, overload

import msgspec
import numpy as np
import pyarrow as pa

from consense.core.arrays import Bools, Ints, compute_group_offsets, mark_group_starts
from consense.core.schema.messages import Answer, Assessment, Key, Span

type Messages = pa.RecordBatch
"""A table with the columns `SCHEMA`. Within a key, its rows are in order of arrival."""

_STRING_COLUMNS = "entity", "slot", "system", "team", "filler", "id", "filler_id", "doc"
SCHEMA = pa.schema(
    [
        *((name, pa.string()) for name in _STRING_COLUMNS),
        *((name, pa.int64()) for name in ("start", "end")),
        ("confidence", pa.float64()),
        ("flags", pa.uint8()),
        ("timestamp", pa.int64()),
        ("raw", pa.binary()),
    ]
)
"""`entity` and `slot` are the storage key. `doc`, `start` and `end` are the first span. `timestamp` is that of the
record in milliseconds, or 0 if it is unknown. `raw` is the message as one line of JSON."""
ASSESSMENT, RETRACTION, HAS_EVIDENCE, TOMBSTONE, HAS_DECIMAL_NUMBER = 1, 2, 4, 8, 16
"""The bits of `flags`. A tombstone is a retraction or a retracted message, kept in case an older one arrives.
The last marks a filler that was sent as a JSON number with a decimal point, and is a string in `raw`."""
NO_MESSAGES = pa.record_batch([pa.nulls(0, field.type) for field in SCHEMA], schema=SCHEMA)
ROW_OVERHEAD_BYTES = 150
"""The typical size of a row's columns other than `raw`."""

_NO_SPAN = Span("")


def build_messages(
    messages: Sequence[Answer] | Sequence[Assessment],
    keys: tuple[list[str], list[str]],
    timestamps: Ints,
    raw: Any,
    has_decimal_number: Bools | bool = False,
) -> Messages:
    """Return the table of `messages`, which are all of one type.

    Args:
        messages: The decoded messages.
        keys: The entity and the slot of each one's storage key.
        timestamps: The record timestamp of each.
        raw: The JSON of each, as an Arrow array.
        has_decimal_number: The flag `HAS_DECIMAL_NUMBER` of each.
    """
    if not messages:
        return NO_MESSAGES
    columns: dict[str, Any] = {"entity": keys[0], "slot": keys[1]}
    flags = np.array([each.retract for each in messages], np.bool_) * np.uint8(RETRACTION)
    flags |= has_decimal_number * np.uint8(HAS_DECIMAL_NUMBER)
    if isinstance(messages[0], Assessment):
        flags |= ASSESSMENT
    else:
        answers: Any = messages
        flags |= np.array([each.evidence for each in answers], object).astype(np.bool_) * np.uint8(
            HAS_EVIDENCE
        )
        spans = [each.provenance[0] if each.provenance else _NO_SPAN for each in answers]
        columns |= {
            "system": [each.system for each in answers],
            "team": [each.team or each.system for each in answers],
            "filler": [each.filler or "" for each in answers],
            "id": [each.id for each in answers],
            "filler_id": [each.filler_id for each in answers],
            "doc": [each.doc for each in spans],
            "start": [each.start for each in spans],
            "end": [each.end for each in spans],
            "confidence": [each.confidence for each in answers],
        }
    columns |= {"flags": flags, "timestamp": timestamps}
    arrays = [
        pa.array(columns[field.name], field.type)
        if field.name in columns
        else pa.nulls(len(messages), field.type)
        for field in SCHEMA
        if field.name != "raw"
    ]
    return pa.record_batch([*arrays, raw], schema=SCHEMA)


def concatenate_tables(
    tables: Sequence[pa.RecordBatch], empty: pa.RecordBatch = NO_MESSAGES
) -> pa.RecordBatch:
    """Return the rows of all `tables`, or `empty` if there are none."""
    tables = [table for table in tables if len(table)]
    return pa.concat_batches(tables) if len(tables) > 1 else tables[0] if tables else empty


def decode_table(data: bytes | memoryview, schema: pa.Schema = SCHEMA) -> pa.RecordBatch:
    """Invert `RecordBatch.serialize`. Raises ValueError if `data` is not such a table."""
    try:
        table = pa.ipc.read_record_batch(pa.py_buffer(data), schema)
        table.validate(full=True)
    except (pa.ArrowException, OSError, EOFError) as error:
        raise ValueError(error) from None
    return table


def list_values(column: pa.Array) -> list[Any]:
    """Return the strings or bytes of `column`, several times faster than `to_pylist`."""
    values: list[Any] = column.to_numpy(zero_copy_only=False).tolist()
    return values


def get_value_offsets(column: pa.Array) -> Ints:
    """Return where each value of a string or binary `column` starts in its data buffer, and where the last ends."""
    if not len(column):
        return np.zeros(1, np.intp)
    return np.frombuffer(column.buffers()[1], np.int32, len(column) + 1, 4 * column.offset).astype(np.intp)


def get_value_bytes(column: pa.Array) -> bytes:
    """Return the concatenated values of a string or binary `column`."""
    start, end = get_value_offsets(column)[[0, -1]].tolist()
    return bytes(memoryview(column.buffers()[2])[start:end]) if end > start else b""


def build_binary_column(data: bytes, offsets: Ints) -> pa.Array:
    """Return the array whose value `i` is `data[offsets[i] : offsets[i + 1]]`."""
    buffers = None, pa.py_buffer(offsets.astype(np.int32)), pa.py_buffer(data)
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def measure_rows(messages: Messages) -> Ints:
    """Return the approximate size of each row in bytes. It depends only on the row."""
    return np.diff(get_value_offsets(messages["raw"])) + ROW_OVERHEAD_BYTES


def factorize_column(column: pa.Array, *, sort: bool = True) -> tuple[list[str], Ints]:
    """Return the distinct strings of `column`, sorted if `sort`, and each row's index into them. Null is ""."""
    encoded = (column.fill_null("") if column.null_count else column).dictionary_encode()
    values, codes = list_values(encoded.dictionary), encoded.indices.to_numpy().astype(np.intp)
    if not sort:
        return values, codes
    order = sorted(range(len(values)), key=values.__getitem__)
    rank = np.empty(len(values), np.intp)
    rank[order] = np.arange(len(values))
    return list(map(values.__getitem__, order)), rank[codes]


class KeyColumns(Sequence[Key]):
    """Distinct storage keys in ascending order. `entity` and `slot` index `entities` and `slots`, which are sorted."""

    def __init__(self, entities: list[str], slots: list[str], entity: Ints, slot: Ints) -> None:
        self.entities, self.slots, self.entity, self.slot = entities, slots, entity, slot

    def __len__(self) -> int:
        return len(self.entity)

    @overload
    def __getitem__(self, index: int) -> Key: ...
    @overload
    def __getitem__(self, index: slice) -> list[Key]: ...
    def __getitem__(self, index: int | slice) -> Key | list[Key]:
        if isinstance(index, slice):
            return list(self)[index]
        return self.entities[self.entity[index]], self.slots[self.slot[index]]

    def __iter__(self) -> Iterator[Key]:
        return zip(
            map(self.entities.__getitem__, self.entity.tolist()),
            map(self.slots.__getitem__, self.slot.tolist()),
        )


def index_keys(messages: Messages) -> tuple[KeyColumns, Ints, Ints]:
    """Return the keys of `messages`, the stable order that sorts the rows by key, and each sorted row's key index."""
    (entities, entity), (slots, slot) = (
        factorize_column(messages["entity"]),
        factorize_column(messages["slot"]),
    )
    code = entity * len(slots) + slot
    # With the row as its last digits, no two codes are equal, so the faster unstable sort serves.
    order = np.argsort(code * len(code) + np.arange(len(code)))
    is_first = mark_group_starts(code[order])
    return (
        KeyColumns(entities, slots, entity[order[is_first]], slot[order[is_first]]),
        order,
        np.cumsum(is_first) - 1,
    )


class GroupedMessages(NamedTuple):
    """`messages` sorted by key. `key` is each row's index in `keys`, and `source` its row before sorting."""

    keys: KeyColumns
    messages: Messages
    key: Ints
    source: Ints

    def get_key_offsets(self) -> Ints:
        """Return the first row of each key, and then the row count."""
        return compute_group_offsets(self.key, len(self.keys))

    def select_rows(self, rows: Ints) -> GroupedMessages:
        """Return the `rows`, which must be sorted by key. `keys` is unchanged, so a key may have no rows."""
        if len(rows) == len(self.key) and (np.diff(rows) > 0).all():
            return self
        return GroupedMessages(self.keys, self.messages.take(rows), self.key[rows], self.source[rows])


def group_messages(messages: Messages) -> GroupedMessages:
    """Sort `messages` by key, keeping the order within each key."""
    keys, order, key = index_keys(messages)
    return GroupedMessages(keys, messages.take(order), key, order)


def list_typed_lines(messages: Messages) -> list[bytes]:
    """Return the JSON of each of `messages`, in which a filler that was sent as a decimal number is one again."""
    lines = list_values(messages["raw"])
    for row in np.flatnonzero(messages["flags"].to_numpy() & HAS_DECIMAL_NUMBER).tolist():
        fields = msgspec.json.decode(lines[row], type=dict[str, msgspec.Raw])
        lines[row] = msgspec.json.encode(fields | {"filler": msgspec.Raw(bytes(fields["filler"])[1:-1])})
    return lines


def list_lines_by_key(messages: Messages, *, is_typed: bool = False) -> dict[Key, list[bytes]]:
    """Return the JSON of each key's messages: `raw`, or if `is_typed` the result of `list_typed_lines`."""
    grouped = group_messages(messages)
    lines = list_typed_lines(grouped.messages) if is_typed else list_values(grouped.messages["raw"])
    offsets = grouped.get_key_offsets().tolist()
    return {key: lines[start:end] for key, start, end in zip(grouped.keys, offsets, offsets[1:])}


def split_by_size(sizes: Ints, max_bytes: int) -> list[int]:
    """Return the bounds of ranges of `sizes`. Each ends with the item that reaches a multiple of `max_bytes`."""
    starts = np.flatnonzero(mark_group_starts((np.cumsum(sizes) - sizes) // max_bytes))
    return [*starts.tolist(), len(sizes)]
