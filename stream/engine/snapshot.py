"""A snapshot: a partition's complete state at one offset, which replaces the journal's earlier records.

It is a sequence of frames, each preceded by its id and length: the `EngineState` with the id 0, and then the store's
segments with their ids. The journal holds it in `SnapshotPart` records, so it is part of the journal's format.
"""

import struct
from collections.abc import Iterator
from typing import IO

import msgspec

from consense.core.ingest.message_table import decode_table
from consense.stream.engine import journal
from consense.stream.engine.segment import Segment
from consense.stream.engine.state import EngineState
from consense.stream.engine.store import Store, pack_value, unpack_value

_FRAME_HEADER = struct.Struct(">QQ")


def write_snapshot(store: Store, file: IO[bytes]) -> None:
    """Write the state of `store`, which must be unchanged since its last checkpoint, to `file`."""

    def write_frame(frame_id: int, data: bytes) -> None:
        file.writelines((_FRAME_HEADER.pack(frame_id, len(packed := pack_value(data))), packed))

    write_frame(0, store.read_state() or b"")
    for segment_id, segment in store.iter_segments():
        write_frame(segment_id, segment.encode())


def _read_frames(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    file.seek(0)
    while header := file.read(_FRAME_HEADER.size):
        frame_id, length = _FRAME_HEADER.unpack(header)
        yield frame_id, unpack_value(file.read(length))


def restore_snapshot(file: IO[bytes], offset: int, store: Store) -> None:
    """Load the snapshot of the journal offset `offset` into the empty `store`."""
    frames = _read_frames(file)
    _, state = next(frames)
    for segment_id, data in frames:
        store.write_segment(segment_id, Segment.decode(data))
    store.checkpoint(offset, state)


def expand_snapshot(file: IO[bytes], partition: int) -> Iterator[journal.Record]:
    """Yield records with the configuration, statistics and messages of a snapshot, for readers without an engine."""
    frames = _read_frames(file)
    state = msgspec.msgpack.decode(next(frames)[1], type=EngineState)
    yield state.config
    yield journal.InputPositions(
        [(*partition, offset) for partition, offset in state.input_positions.items()]
    )
    yield journal.Erase(state.suppression_list)
    yield from (journal.SetSystemEnabled(system, False) for system in state.disabled_systems)
    yield journal.StatisticsSnapshot(
        partition, state.config.fingerprint, 0, 0, 1, state.learner.local_statistics
    )
    for sender, peer in state.learner.peers.items():
        yield journal.StatisticsSnapshot(sender, peer.fingerprint, 0, 0, 1, peer.encoded_statistics)
    yield from (journal.Inputs.from_messages(Segment.decode(data).messages) for _, data in frames)
    yield from (journal.Inputs.from_messages(decode_table(data)) for data, _ in state.windows.chunks)
