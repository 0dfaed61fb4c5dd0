"""Session windows that buffer each key's new messages. The caller supplies all times, in milliseconds."""

import zlib
from collections.abc import Callable
from itertools import compress, repeat

import numpy as np

from consense.core.arrays import Bools, Ints, sum_by_group
from consense.core.ingest.message_table import (
    Messages,
    concatenate_tables,
    decode_table,
    index_keys,
    measure_rows,
)
from consense.stream.engine.journal import Windowing
from consense.stream.engine.state import WindowState

WINDOW_OVERHEAD_BYTES = 250
"""Python object overhead. Including it makes the buffer limit bound memory for any message size."""
_MIN_CHUNK_ROWS = 1000
_OPENED, _UPDATED, _SIZE, _ENTITY_HASH = _FIELDS = range(4)
"""The rows of `Windows._fields`. A closed window has the size 0."""


class Windows:
    """The open windows of one partition, numbered in the order of opening.

    Each `select_*` method returns window numbers for `close_windows`. It stops at the first entity boundary after
    their total size reaches `max_bytes`, so that an entity is decided once.

    Args:
        state: The windows to restore.
    """

    def __init__(self, state: WindowState) -> None:
        self._keys = list(state.keys)
        self._numbers = {key: number for number, key in enumerate(self._keys)}
        self._fields = np.frombuffer(state.fields, np.int64).reshape(len(_FIELDS), -1).copy()
        self._chunks = [
            (decode_table(data), np.frombuffer(numbers, np.int64)) for data, numbers in state.chunks
        ]
        """The messages in order of arrival, with each row's window number."""
        self.size_bytes = int(self._fields[_SIZE].sum())
        self.message_count = sum(len(numbers) for _, numbers in self._chunks)
        self.closed_bytes = 0
        """Total size of the windows closed since construction."""
        self._earliest_ms: list[int] | None = None

    def __len__(self) -> int:
        return len(self._numbers)

    def export_state(self) -> WindowState:
        """Return the state for a checkpoint."""
        self._remove_closed_windows()
        chunks = [
            (messages.serialize().to_pybytes(), numbers.tobytes()) for messages, numbers in self._chunks
        ]
        return WindowState(self._keys, self._fields[:, : len(self._keys)].tobytes(), chunks)

    def add_messages(self, messages: Messages, now_ms: int) -> None:
        """Append `messages` to their keys' windows, opening windows as needed. `now_ms` is the engine's clock."""
        columns, order, key = index_keys(messages)
        keys, first = list(columns), len(self._keys)
        number = np.fromiter(map(self._numbers.get, keys, repeat(-1)), np.intp, len(keys))
        if new_keys := list(compress(keys, (is_new := number < 0).tolist())):
            self._keys += new_keys
            self._numbers.update(zip(new_keys, range(first, len(self._keys))))
            if len(self._keys) > self._fields.shape[1]:
                self._fields = np.pad(self._fields, ((0, 0), (0, len(self._keys))))
            number[is_new] = opened = np.arange(first, len(self._keys))
            hashes = np.array([zlib.crc32(entity.encode()) for entity in columns.entities])
            self._fields[_OPENED, opened], self._fields[_ENTITY_HASH, opened] = (
                now_ms,
                hashes[columns.entity[is_new]],
            )
        sizes = (
            sum_by_group(key, measure_rows(messages)[order], len(keys)).astype(np.intp)
            + is_new * WINDOW_OVERHEAD_BYTES
        )
        self._fields[_UPDATED, number] = now_ms
        self._fields[_SIZE, number] += sizes
        self.size_bytes += int(sizes.sum())
        self.message_count += len(messages)
        self._earliest_ms = None
        row_number = np.empty(len(messages), np.intp)
        row_number[order] = number[key]
        self._append_chunk(messages, row_number)

    def get_next_deadline_ms(self, windowing: Windowing) -> int | None:
        """Return the earliest time at which a window reaches a timeout of `windowing`, or None if empty."""
        if not self._numbers:
            return None
        if self._earliest_ms is None:
            times, is_open = self._fields[_OPENED : _UPDATED + 1], self._fields[_SIZE] > 0
            self._earliest_ms = times.min(axis=1, initial=2**62, where=is_open).tolist()
        return min(
            self._earliest_ms[_OPENED] + windowing.max_age_ms, self._earliest_ms[_UPDATED] + windowing.gap_ms
        )

    def select_due_windows(
        self, now_ms: int, windowing: Windowing, max_bytes: int
    ) -> tuple[Ints, Ints, Bools]:
        """Return the windows that have timed out, their deadlines, and whether each reached its maximum age first."""
        numbers = np.flatnonzero(self._fields[_SIZE])
        idle_ms, expiry_ms = (
            self._fields[_UPDATED, numbers] + windowing.gap_ms,
            self._fields[_OPENED, numbers] + windowing.max_age_ms,
        )
        deadlines_ms = np.where(is_expired := idle_ms > now_ms, expiry_ms, idle_ms)
        due = np.flatnonzero(deadlines_ms <= now_ms)
        due = due[np.argsort(deadlines_ms[due], kind="stable")]
        due = due[self._select_prefix(numbers[due], max_bytes)]
        return numbers[due], deadlines_ms[due], is_expired[due]

    def select_oldest_windows(self, max_bytes: int) -> Ints:
        """Return the oldest windows, each with its entity's other windows."""
        numbers = np.flatnonzero(self._fields[_SIZE])
        return numbers[self._select_prefix(numbers, max_bytes)]

    def select_matching_windows(self, mark_messages: Callable[[Messages], Bools]) -> Ints:
        """Return the windows that have a message in the mask that `mark_messages` returns."""
        matches = [numbers[mark_messages(messages)] for messages, numbers in self._chunks]
        return np.unique(np.concatenate([np.zeros(0, np.intp), *matches]))

    def close_windows(self, numbers: Ints, labels: Ints) -> tuple[Messages, Ints]:
        """Remove the windows `numbers`. Return their messages in order of arrival, each with its window's label."""
        label = np.full(len(self._keys), -1)
        label[numbers] = labels
        closed, closed_labels, chunks, self._chunks = [], [np.zeros(0, np.intp)], self._chunks, []
        for messages, row_number in chunks:
            is_closed = (row_label := label[row_number]) >= 0
            if len(rows := np.flatnonzero(is_closed)):
                closed.append(messages if is_closed.all() else messages.take(rows))
                closed_labels.append(row_label[rows])
                messages, row_number = messages.take(rows := np.flatnonzero(~is_closed)), row_number[rows]
            self._append_chunk(messages, row_number)
        for number in numbers.tolist():
            del self._numbers[self._keys[number]]
        size_bytes = int(self._fields[_SIZE, numbers].sum())
        self._fields[_SIZE, numbers], self._earliest_ms = 0, None
        self.size_bytes -= size_bytes
        self.closed_bytes += size_bytes
        self.message_count -= sum(map(len, closed))
        if len(self._keys) > 2 * len(self._numbers):
            self._remove_closed_windows()
        return concatenate_tables(closed), np.concatenate(closed_labels)

    def _select_prefix(self, numbers: Ints, max_bytes: int) -> Ints:
        """Group the windows `numbers` by entity in order of first occurrence, and return the indices of a prefix."""
        _, first, entity = np.unique(
            self._fields[_ENTITY_HASH, numbers], return_index=True, return_inverse=True
        )
        order = np.argsort(first)
        sizes = sum_by_group(entity, self._fields[_SIZE, numbers], len(first))[order]
        return np.flatnonzero(np.isin(entity, order[np.cumsum(sizes) - sizes < max_bytes]))

    def _append_chunk(self, messages: Messages, row_number: Ints) -> None:
        """Small chunks are merged, since each has a fixed cost."""
        while self._chunks and len(self._chunks[-1][1]) < min(_MIN_CHUNK_ROWS, 2 * len(row_number)):
            earlier, earlier_number = self._chunks.pop()
            messages, row_number = (
                concatenate_tables([earlier, messages]),
                np.append(earlier_number, row_number),
            )
        if len(row_number):
            self._chunks.append((messages, row_number))

    def _remove_closed_windows(self) -> None:
        is_open = self._fields[_SIZE] > 0
        if len(self._keys) > len(self._numbers):
            new_number = np.cumsum(is_open) - 1
            self._keys, self._fields = (
                list(compress(self._keys, is_open.tolist())),
                self._fields[:, is_open].copy("C"),
            )
            self._numbers = dict(zip(self._keys, range(len(self._keys))))
            self._chunks = [(messages, new_number[row_number]) for messages, row_number in self._chunks]
