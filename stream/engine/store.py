"""The local store: an SQLite cache of the state derived from one journal partition.

Changes become durable only at a checkpoint, atomically with the journal offset that they reflect.
Every failure raises `StoreError`. A corrupt store is never repaired: it is rebuilt from the journal.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import batched, count, groupby, pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from crc32c import crc32c
from lz4.block import compress, decompress

from consense.core.ingest.message_table import factorize_column, split_by_size
from consense.core.schema.messages import Key
from consense.stream.engine.segment import Segment, concatenate_segments

FORMAT_VERSION = 2
SEGMENT_BYTES = 256 << 10
"""A larger segment is cheaper to write, and costs more when one of its keys is reopened."""
_PAGE_BYTES = 8192
_NEEDS_VACUUM = 1
"""As the `user_version`, it survives a crash between the commit of an erasure and the vacuum."""
_MAX_QUERY_PARAMETERS, _MAX_SLICE_SEGMENTS = 500, 1000
_DISK_ERROR_CODES = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
)


class KeyLocation(NamedTuple):
    """A stored key, its position in its segment, and the approximate size of its messages."""

    entity: str
    slot: str
    segment_id: int
    position: int
    size: int


class StoreError(Exception):
    """The store is unusable. `is_disk_error` is true if the cause is the file system, not the content."""

    def __init__(self, cause: Exception | str) -> None:
        super().__init__(str(cause))
        self.is_disk_error = getattr(cause, "sqlite_errorcode", 0) & 0xFF in _DISK_ERROR_CODES


def pack_value(data: bytes) -> bytes:
    """Compress `data` and prepend a CRC-32C, because SQLite does not detect corrupt bytes in a value."""
    compressed: bytes = compress(data)
    return crc32c(compressed).to_bytes(4) + compressed


def unpack_value(value: bytes) -> bytes:
    """Invert `pack_value`. Raises StoreError if the checksum differs."""
    if crc32c(memoryview(value)[4:]).to_bytes(4) != value[:4]:
        raise StoreError("a stored value does not match its checksum")
    data: bytes = decompress(memoryview(value)[4:])
    return data


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, ValueError) as error:
        raise StoreError(error) from error


def _group_by_segment(locations: Sequence[KeyLocation]) -> Iterator[tuple[int, Iterator[KeyLocation]]]:
    return groupby(sorted(locations, key=attrgetter("segment_id")), attrgetter("segment_id"))


def _read_main_file_offset(path: Path) -> int:
    """Return the offset in the database file, ignoring the write-ahead log, or 0 if it is unreadable."""
    with suppress(OSError, sqlite3.Error):
        # SQLite would read the missing part of a page as zeros.
        if path.stat().st_size % _PAGE_BYTES:
            raise StoreError("the database file is truncated")
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as connection:
            # After an interrupted copy from the log, the header may count more pages than the file has.
            connection.execute("PRAGMA writable_schema = ON")
            return int(connection.execute("SELECT coalesce(max(offset), 0) FROM task").fetchone()[0])
    return 0


class Store:
    """The keys' messages and states in segments, an index of the keys, and the engine's last checkpoint.

    Segment ids and contents depend only on the sequence of calls, so a rebuilt store rescores in the same order.

    Args:
        path: The database file, which is created if missing. None selects an in-memory database.
        journal_id: Identifies the journal partition. An existing file must have the same value.

    Raises:
        StoreError: The file is unreadable or truncated, or has another journal id or format version.
    """

    def __init__(self, path: Path | None = None, journal_id: str = "") -> None:
        main_file_offset = _read_main_file_offset(path) if path else 0
        with _translate_errors():
            self._connection = sqlite3.connect(path or ":memory:", isolation_level=None)
        try:
            self._initialize_database(f"{FORMAT_VERSION} {journal_id}")
            # The pages of a truncated log would override newer pages in the database file.
            if self.offset < main_file_offset:
                raise StoreError("the write-ahead log is truncated")
            self._commit_changes()
        except StoreError:
            self.close()
            raise

    def _initialize_database(self, origin: str) -> None:
        with _translate_errors():
            self._connection.executescript(f"""
                PRAGMA page_size = {_PAGE_BYTES};
                PRAGMA locking_mode = EXCLUSIVE;
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = NORMAL;
                PRAGMA cache_size = -4096;
                CREATE TABLE IF NOT EXISTS task (origin TEXT NOT NULL, offset INTEGER NOT NULL, state BLOB);
                CREATE TABLE IF NOT EXISTS keys (
                    entity TEXT, slot TEXT, segment_id INTEGER, position INTEGER, size INTEGER,
                    PRIMARY KEY (entity, slot)) WITHOUT ROWID;
                CREATE TABLE IF NOT EXISTS segments (id INTEGER PRIMARY KEY, generation, size, live_size);
                CREATE TABLE IF NOT EXISTS segment_data (id INTEGER PRIMARY KEY, data BLOB);
                BEGIN;
            """)
            row = self._connection.execute("SELECT origin, offset FROM task").fetchone()
            if row is None:
                self._connection.execute("INSERT INTO task VALUES (?, 0, NULL)", (origin,))
            elif row[0] != origin:
                raise StoreError("the store was built from another journal, or in another format version")
        self._sparse_segments: dict[int, int] = {}
        """The live size of each segment that awaits compaction."""
        self.live_bytes: int = self._query("SELECT coalesce(sum(live_size), 0) FROM segments")[0][0]
        """The approximate size of the stored messages."""
        self.offset: int = row[1] if row else 0
        """The next journal offset to read, as of the last checkpoint."""

    @staticmethod
    def delete_files(path: Path) -> None:
        """Delete the database file `path` and its auxiliary files, if they exist."""
        for suffix in ("-wal", "-shm", ""):
            Path(f"{path}{suffix}").unlink(missing_ok=True)

    def read_state(self) -> bytes | None:
        """Return the encoded `EngineState` of the last checkpoint, or None if there is none."""
        with _translate_errors():
            value = self._connection.execute("SELECT state FROM task").fetchone()[0]
            state: bytes | None = value and unpack_value(value)
        return state

    def checkpoint(self, offset: int, state: bytes) -> None:
        """Commit all changes atomically.

        Args:
            offset: The next journal offset to read.
            state: The encoded `EngineState` at that offset.
        """
        with _translate_errors():
            self._connection.execute("UPDATE task SET offset = ?, state = ?", (offset, pack_value(state)))
        self._commit_changes()
        self.offset = offset

    @property
    def needs_vacuum(self) -> bool:
        """Whether the files may contain erased text until the next checkpoint."""
        return self._query("PRAGMA user_version") == [(_NEEDS_VACUUM,)]

    def _commit_changes(self) -> None:
        self._query("COMMIT")
        if self.needs_vacuum:
            for statement in "VACUUM", "PRAGMA wal_checkpoint(TRUNCATE)", "PRAGMA user_version = 0":
                self._query(statement)
        self._query("BEGIN")

    def purge_removed_keys(self) -> None:
        """Rewrite the segments with removed keys. The next checkpoint also clears SQLite's free pages and log."""
        self._sparse_segments.update(self._query("SELECT id, live_size FROM segments WHERE live_size < size"))
        self.compact_segments()
        self._query(f"PRAGMA user_version = {_NEEDS_VACUUM}")

    def iter_segments(self) -> Iterator[tuple[int, Segment]]:
        """Yield the id and the keys that were not removed of each segment."""
        for segment_id, is_whole in self._query("SELECT id, live_size = size FROM segments ORDER BY id"):
            segment = self._read_segment(segment_id)
            yield segment_id, segment if is_whole else self._select_live_keys(segment_id, segment)

    def close(self) -> None:
        """Close the database, discarding all changes since the last checkpoint."""
        self._connection.close()

    def is_empty(self) -> bool:
        """Return whether the store has no keys."""
        return not self._query("SELECT 1 FROM segments LIMIT 1")

    def find_keys(self, entities: Iterable[str]) -> list[KeyLocation]:
        """Return the locations of all the stored keys of `entities`, sorted by key."""
        rows = []
        for chunk in batched(sorted(entities), _MAX_QUERY_PARAMETERS, strict=False):
            query = f"SELECT * FROM keys WHERE entity IN ({','.join('?' * len(chunk))}) ORDER BY entity, slot"
            rows += self._query(query, *chunk)
        return list(map(KeyLocation._make, rows))

    def find_stale_keys(self, generation: int, max_bytes: int) -> list[Key]:
        """Return the keys of the oldest segments that were decided before `generation`, up to about `max_bytes`."""
        keys: list[Key] = []
        query = "SELECT id, live_size FROM segments WHERE generation < ? ORDER BY id LIMIT ?"
        for segment_id, live_size in self._query(query, generation, _MAX_SLICE_SEGMENTS):
            keys += [
                location[:2] for location in self._find_live_keys(segment_id, self._read_segment(segment_id))
            ]
            if (max_bytes := max_bytes - live_size) <= 0:
                break
        return keys

    def has_stale_keys(self, generation: int) -> bool:
        """Return whether any key was last decided before `generation`."""
        return bool(self._query("SELECT 1 FROM segments WHERE generation < ? LIMIT 1", generation))

    def read_keys(self, locations: Sequence[KeyLocation]) -> Segment:
        """Return the keys at `locations`."""
        return concatenate_segments(
            [
                self._read_segment(segment_id).select_keys(np.sort([each.position for each in group]))
                for segment_id, group in _group_by_segment(locations)
            ]
        )

    def pop_keys(self, locations: Sequence[KeyLocation]) -> Segment:
        """Remove the keys at `locations`, and return them. `compact_segments` must follow before any other read."""
        with _translate_errors():
            self._connection.executemany(
                "DELETE FROM keys WHERE entity = ? AND slot = ?", [each[:2] for each in locations]
            )
        for segment_id, group in _group_by_segment(locations):
            query = "UPDATE segments SET live_size = live_size - ? WHERE id = ? RETURNING live_size, size"
            [(live_size, size)] = self._query(
                query, removed_size := sum(each.size for each in group), segment_id
            )
            self.live_bytes -= removed_size
            if 2 * live_size < size:
                self._sparse_segments[segment_id] = live_size
        return self.read_keys(locations)

    def compact_segments(self) -> None:
        """Rewrite the segments of which over half was removed. This invalidates all key locations."""
        while self._sparse_segments:
            segment_id, live_size = self._sparse_segments.popitem()
            if live_size:
                self.write_segment(
                    segment_id, self._select_live_keys(segment_id, self._read_segment(segment_id))
                )
            else:
                self._query("DELETE FROM segments WHERE id = ?", segment_id)
                self._query("DELETE FROM segment_data WHERE id = ?", segment_id)

    def write_keys(self, segment: Segment) -> None:
        """Add the keys of `segment`, which are not stored and have one generation, in segments of bounded size."""
        [(next_id,)] = self._query("SELECT coalesce(max(id), 0) + 1 FROM segments")
        offsets, bounds = segment.get_row_offsets(), split_by_size(segment.measure_keys(), SEGMENT_BYTES)
        for segment_id, (start, end) in enumerate(pairwise(bounds), next_id):
            messages = segment.messages.slice(offsets[start], offsets[end] - offsets[start])
            self.write_segment(segment_id, Segment(messages, segment.states.slice(start, end - start)))

    def write_segment(self, segment_id: int, segment: Segment) -> None:
        """Store `segment`, whose keys have one generation, in place of any segment with the id `segment_id`."""
        generation, sizes = segment.states["generation"][0].as_py(), segment.measure_keys().tolist()
        replaced = self._query("DELETE FROM segments WHERE id = ? RETURNING live_size", segment_id)
        self.live_bytes += (size := sum(sizes)) - (replaced[0][0] if replaced else 0)
        self._query("INSERT INTO segments VALUES (?, ?, ?, ?)", segment_id, generation, size, size)
        self._query("REPLACE INTO segment_data VALUES (?, ?)", segment_id, pack_value(segment.encode()))
        with _translate_errors():
            rows = zip(*zip(*segment.list_keys()), count(), sizes)
            self._connection.executemany(f"REPLACE INTO keys VALUES (?, ?, {segment_id:d}, ?, ?)", rows)

    def _query(self, query: str, *parameters: object) -> list[Any]:
        with _translate_errors():
            return self._connection.execute(query, parameters).fetchall()

    def _read_segment(self, segment_id: int) -> Segment:
        with _translate_errors():
            [(value,)] = self._query("SELECT data FROM segment_data WHERE id = ?", segment_id)
            return Segment.decode(unpack_value(value))

    def _find_live_keys(self, segment_id: int, segment: Segment) -> list[KeyLocation]:
        locations = self.find_keys(factorize_column(segment.messages["entity"])[0])
        return [location for location in locations if location.segment_id == segment_id]

    def _select_live_keys(self, segment_id: int, segment: Segment) -> Segment:
        return segment.select_keys(
            np.sort([each.position for each in self._find_live_keys(segment_id, segment)])
        )
