"""The Quix Streams peer: exactly-once, with state in RocksDB and a changelog. speed.py defines the protocol.

Windows are implemented manually, because `session_window` is several times slower. A `State` is scoped to one
record key, so answers are grouped into one shard per partition, and a flush closes all windows of a shard.
An array is written to the repartition topic as one record per shard.
"""

import struct
import sys
from pathlib import Path
from zlib import crc32

from quixstreams import Application, message_context
from quixstreams.models import Serializer

sys.path.append(str(Path(__file__).resolve().parents[1]))
import peer
from peer import FLUSH, PARTITIONS, encode_key, log_start_marker, split_answers

SHARD_KEYS = [b"2", b"4", b"20", b"7", b"0", b"16", b"5", b"1"]
"""One key per partition under the murmur2 partitioner."""
HEADER = struct.Struct(">q")
"""Prefix of a key's stored answers: the last answer's timestamp, or 0 after its window has closed."""
PAGE_BYTES = 4096
"""A `State` cannot be iterated, so the open keys are listed in pages of this size."""


def split_into_shards(record):
    """Return one value per shard: its digit, then alternating key and answer lines or a flush's partition."""
    log_start_marker()
    if record == FLUSH:
        return [b"%d%d" % (shard, message_context().partition) for shard in range(PARTITIONS)]
    shards = {}
    for answer in split_answers(record):
        key = encode_key(answer)
        shards.setdefault(crc32(key) % PARTITIONS, []).extend((key, answer))
    return [b"%d%b" % (shard, b"\n".join(lines)) for shard, lines in shards.items()]


def add_open_keys(keys, state):
    page = state.get_bytes(b"open", b"") + b"\n".join([*keys, b""])
    if len(page) > PAGE_BYTES:
        pages = state.get(b"pages", 0)
        state.set_bytes(b"open %d" % pages, page)
        state.set(b"pages", pages + 1)
        page = b""
    state.set_bytes(b"open", page)


def pop_open_keys(state):
    keys = []
    for name in [*(b"open %d" % page for page in range(state.get(b"pages", 0))), b"open"]:
        keys += state.get_bytes(name, b"").splitlines()
        state.delete(name)
    state.delete(b"pages")
    return keys


def close_windows(source_partition, timestamp, state):
    """Yield the verdicts of expired windows. The watermark is the minimum over the input partitions."""
    watermarks = state.get(b"watermarks", [0] * PARTITIONS)
    previous_watermark, watermarks[source_partition] = min(watermarks), timestamp
    state.set(b"watermarks", watermarks)
    if (watermark := min(watermarks)) == previous_watermark:
        return
    for key in pop_open_keys(state):
        stored = state.get_bytes(key)
        if HEADER.unpack_from(stored)[0] + peer.SETTINGS.gap_ms > watermark:
            add_open_keys([key], state)
        else:
            state.set_bytes(key, HEADER.pack(0) + stored[HEADER.size :])
            yield key, peer.encode_verdict(key, stored[HEADER.size :].splitlines(), watermark)


def update_windows(value, _key, timestamp, _headers, state):
    lines = value[1:].split(b"\n")
    if len(lines) == 1:
        return close_windows(int(lines[0]), timestamp, state)
    header, closed_header, opened_keys = HEADER.pack(timestamp), HEADER.pack(0), []
    for key, answer in zip(lines[::2], lines[1::2]):
        stored = state.get_bytes(key, closed_header)
        if stored.startswith(closed_header):
            opened_keys.append(key)
        state.set_bytes(
            key, b"".join((max(header, stored[: HEADER.size]), stored[HEADER.size :], answer, b"\n"))
        )
    if opened_keys:
        add_open_keys(opened_keys, state)
    return ()


class PairValueSerializer(Serializer):
    def __call__(self, value, ctx):
        return value[1]


def main():
    app = Application(
        peer.BOOTSTRAP,
        consumer_group=peer.PREFIX,
        state_dir=peer.STATE_DIR,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        # Repartitioned records are readable only after a commit, so a longer interval adds latency.
        commit_interval=1,
        consumer_poll_timeout=0.05,
        consumer_extra_config=peer.CONSUMER_CONFIG,
        producer_extra_config=peer.PRODUCER_CONFIG,
        broker_availability_timeout=0,
        loglevel="WARNING",
    )
    raw = {
        f"{part}_{direction}": "bytes"
        for part in ("key", "value")
        for direction in ("serializer", "deserializer")
    }
    verdicts = app.topic(f"{peer.PREFIX}.verdicts", value_serializer=PairValueSerializer())
    (
        app.dataframe(app.topic(f"{peer.PREFIX}.answers", **raw))
        .apply(split_into_shards, expand=True)
        .group_by(lambda value: SHARD_KEYS[value[0] - ord("0")], name="shard", **raw)
        .apply(update_windows, stateful=True, metadata=True, expand=True)
        .to_topic(verdicts, key=lambda pair: pair[0])
    )
    app.run()


if __name__ == "__main__":
    main()
