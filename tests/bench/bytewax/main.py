"""The Bytewax peer: state snapshots in SQLite and at-least-once output. speed.py defines the protocol.

Windows are implemented manually. Bytewax's event clock is per key, so a flush record cannot advance it, and
built-in windows would wait for the gap in real time. Keys are grouped into shards, and a flush goes to each.
"""

import sys
from datetime import timedelta
from pathlib import Path
from zlib import crc32

import bytewax.operators as op
from bytewax.connectors.kafka import KafkaSink, KafkaSinkMessage, KafkaSource
from bytewax.dataflow import Dataflow
from bytewax.recovery import RecoveryConfig, init_db_dir
from bytewax.run import cli_main

sys.path.append(str(Path(__file__).resolve().parents[1]))
import peer
from peer import FLUSH, PARTITIONS, encode_key, log_start_marker, split_answers

SHARD_KEYS = [str(shard) for shard in range(64)]
SNAPSHOT_INTERVAL = timedelta(seconds=10)
"""Bytewax's default epoch."""


def split_into_shards(messages):
    """Group (key, answer, timestamp) tuples by shard. A flush record becomes (None, partition, timestamp)."""
    log_start_marker()
    shards = [[] for _ in SHARD_KEYS]
    for message in messages:
        timestamp = message.timestamp[1]
        if message.value == FLUSH:
            for shard in shards:
                shard.append((None, message.partition, timestamp))
            continue
        for answer in split_answers(message.value):
            key = encode_key(answer)
            shards[crc32(key) % len(shards)].append((key, answer, timestamp))
    return [(name, shard) for name, shard in zip(SHARD_KEYS, shards) if shard]


class Windows(op.StatefulBatchLogic):
    def __init__(self, state):
        self.answers, self.open_windows, self.watermarks = state or ({}, {}, [0] * PARTITIONS)

    def on_batch(self, values):
        answers, last_timestamps, verdicts = self.answers, self.open_windows, []
        for shard in values:
            for key, answer, timestamp in shard:
                if key is None:
                    verdicts += self.close_windows(answer, timestamp)
                else:
                    answers.setdefault(key, []).append(answer)
                    if last_timestamps.get(key, 0) < timestamp:
                        last_timestamps[key] = timestamp
        return verdicts, self.RETAIN

    def close_windows(self, source_partition, timestamp):
        """Yield the verdicts of expired windows. The watermark is the minimum over the input partitions."""
        previous_watermark, self.watermarks[source_partition] = min(self.watermarks), timestamp
        if (watermark := min(self.watermarks)) == previous_watermark:
            return
        for key in [
            key
            for key, last_timestamp in self.open_windows.items()
            if last_timestamp + peer.SETTINGS.gap_ms <= watermark
        ]:
            del self.open_windows[key]
            yield KafkaSinkMessage(key, peer.encode_verdict(key, self.answers[key], watermark))

    def snapshot(self):
        return (
            {key: answers.copy() for key, answers in self.answers.items()},
            self.open_windows.copy(),
            self.watermarks.copy(),
        )


def main():
    flow = Dataflow("validate")
    source = KafkaSource(
        [peer.BOOTSTRAP], [f"{peer.PREFIX}.answers"], add_config=peer.CONSUMER_CONFIG, batch_size=20_000
    )
    shards = op.flat_map_batch("shards", op.input("answers", flow, source), split_into_shards)
    verdicts = op.key_rm("verdicts", op.stateful_batch("windows", shards, Windows))
    op.output(
        "publish", verdicts, KafkaSink([peer.BOOTSTRAP], f"{peer.PREFIX}.verdicts", peer.PRODUCER_CONFIG)
    )
    state = Path(peer.STATE_DIR)
    state.mkdir(exist_ok=True)
    if not any(state.iterdir()):
        init_db_dir(state, 1)
    cli_main(flow, epoch_interval=SNAPSHOT_INTERVAL, recovery_config=RecoveryConfig(state))


if __name__ == "__main__":
    main()
