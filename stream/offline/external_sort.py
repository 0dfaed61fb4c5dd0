"""External merge sort of messages by entity, using temporary files."""

import heapq
import os
import pickle
import tempfile
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import pairwise

import numpy as np

from consense.core.arrays import compute_group_offsets, sum_by_group
from consense.core.ingest.message_table import (
    Messages,
    concatenate_tables,
    factorize_column,
    measure_rows,
    split_by_size,
)

RUN_BYTES = 48 << 20
"""Buffered input above this size is written to disk as a sorted run."""
_BLOCK_BYTES = 256 << 10
"""The approximate size of the part of each run that the merge has in memory."""


class DiskBackedIterable[T]:
    """Makes a one-pass iterable repeatable, by caching each item in a temporary file when it is first read.

    The file has no name and is private to this process, so unpickling it is safe. The last item read stays in
    memory, so a source with one item is never read back.

    Args:
        exit_stack: Closes the file.
        items: The source, which is consumed lazily.
    """

    def __init__(self, exit_stack: ExitStack, items: Iterable[T]) -> None:
        self._file = exit_stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._items = iter(items)
        self._offsets: list[int] = []
        self._last_item: dict[int, T] = {}

    def __iter__(self) -> Iterator[T]:
        yield from map(self.read_item, range(len(self._offsets)))
        for item in self._items:
            self._last_item = {self.append_item(item): item}
            yield item

    def append_item(self, item: T) -> int:
        """Write `item` to the file, and return its index."""
        self._offsets.append(self._file.seek(0, os.SEEK_END))
        pickle.dump(item, self._file, pickle.HIGHEST_PROTOCOL)
        return len(self._offsets) - 1

    def read_item(self, index: int) -> T:
        """Return the cached item at `index`."""
        if index not in self._last_item:
            self._file.seek(self._offsets[index])
            self._last_item = {index: pickle.load(self._file)}
        return self._last_item[index]


class ExternalSorter:
    """Stores runs of messages on disk, in blocks of whole entities, and merges them.

    Args:
        exit_stack: Closes the temporary file.
    """

    def __init__(self, exit_stack: ExitStack) -> None:
        self._blocks = DiskBackedIterable[Messages](exit_stack, ())
        self._buffer: list[Messages] = []
        self._buffered_bytes = 0
        self._runs: list[list[tuple[str, str, int]]] = []
        """The first entity, last entity and index of each block."""

    def add_messages(self, messages: Messages) -> None:
        """Buffer `messages`."""
        self._buffer.append(messages)
        self._buffered_bytes += messages.nbytes
        if self._buffered_bytes > RUN_BYTES:
            self._spill_run()

    def _spill_run(self) -> None:
        """Sort the buffer by entity, keeping its order otherwise, and write it to disk."""
        messages, self._buffer, self._buffered_bytes = concatenate_tables(self._buffer), [], 0
        entities, entity = factorize_column(messages["entity"])
        order, offsets = (
            np.argsort(entity * len(entity) + np.arange(len(entity))),
            compute_group_offsets(entity, len(entities)),
        )
        sizes = sum_by_group(entity, measure_rows(messages), len(entities)).astype(np.intp)
        self._runs.append(
            [
                (
                    entities[start],
                    entities[end - 1],
                    self._blocks.append_item(messages.take(order[offsets[start] : offsets[end]])),
                )
                for start, end in pairwise(split_by_size(sizes, _BLOCK_BYTES))
            ]
        )

    def merge_runs(self, max_bytes: int) -> Iterator[Iterator[Messages]]:
        """Yield consecutive ranges of entities of about `max_bytes`, each as its parts in order of run."""
        self._spill_run()
        blocks = sorted(
            (last, first, run, index) for run, each in enumerate(self._runs) for first, last, index in each
        )
        unread = [(first, index) for _, first, _, index in blocks]
        heapq.heapify(unread)
        remainders: dict[int, Messages] = {}

        def read_range(last_entity: str) -> Iterator[Messages]:
            indices = list(remainders)
            while unread and unread[0][0] <= last_entity:
                indices.append(heapq.heappop(unread)[1])
            for index in sorted(indices):
                block = remainders.pop(index) if index in remainders else self._blocks.read_item(index)
                entity = block["entity"]
                if (count := bisect_right(entity, last_entity, key=str)) < len(block):
                    remainders[index] = block.slice(count)
                yield block.slice(0, count)

        step = max(max_bytes // _BLOCK_BYTES, 1)
        for start in range(0, len(blocks), step):
            yield read_range(blocks[start : start + step][-1][0])
