"""A workload as Kafka record batches, encoded once so that each run loads it in about a second."""

import time
from collections import defaultdict
from itertools import islice
from typing import NamedTuple

import msgspec
from kafka.record.default_records import DefaultRecordBatchBuilder

from consense.core.schema.messages import Answer
from consense.stream.config import load_pipeline_config

PARTITIONS = 8
BATCH_BYTES = 256 << 10
GAP_MS, HOUR_MS = 30_000, 3_600_000
FLUSH = b'{"flush":true}'

_decode_answer = msgspec.json.Decoder(Answer).decode


class Stage(NamedTuple):
    batches: list[tuple[int, bytes]]
    """(partition, encoded batch) pairs."""
    keys: set[bytes]
    """Record keys of the expected verdicts."""


class EncodedWorkload:
    def __init__(self, stages, per_record):
        self.answer_count, self._teams = 0, defaultdict(set)
        # The broker rejects timestamps far in the future, so the first stage starts one day in the past.
        start_ms = time.time_ns() // 1_000_000 - 24 * HOUR_MS
        self.stages = [
            self._encode_stage(iter(lines), per_record, start_ms + 2 * index * HOUR_MS)
            for index, lines in enumerate(stages)
        ]

    def _encode_stage(self, lines, per_record, time_ms):
        keys = set()

        def generate_records():
            while chunk := list(islice(lines, per_record)):
                for answer in map(_decode_answer, chunk):
                    keys.add(msgspec.json.encode((answer.entity, answer.slot)))
                    self._teams[answer.team or answer.system].add(answer.system)
                self.answer_count += len(chunk)
                yield chunk[0] if per_record == 1 else b"[%b]" % b",".join(chunk)

        # Assign batches to partitions round-robin, as Kafka's producer does for unkeyed records.
        batches = [
            (index % PARTITIONS, batch)
            for index, batch in enumerate(_encode_batches(generate_records(), time_ms))
        ]
        [flush] = _encode_batches([FLUSH], time_ms + HOUR_MS)
        return Stage(batches + [(partition, flush) for partition in range(PARTITIONS)], keys)

    def build_peer_settings(self):
        """Return the peers' settings: the initial parameters of `uniform` and the team sizes that it learns."""
        config = load_pipeline_config("uniform")
        fitted, slots = config.fit(config.prior), list(config.schema)
        return {
            "team_sizes": {team: len(systems) for team, systems in self._teams.items()},
            "single": [slot for slot in slots if config.schema[slot].single],
            "precision": dict(zip(slots, fitted.estimate_precision(slots).tolist())),
            "lambdas": dict(zip(slots, fitted.get_lambdas(slots).tolist())),
            "gap_ms": GAP_MS,
        }


def _encode_batches(values, time_ms):
    def create_builder():
        lz4, no_producer = DefaultRecordBatchBuilder.CODEC_LZ4, (-1, -1, -1)
        return DefaultRecordBatchBuilder(2, lz4, False, *no_producer, BATCH_BYTES), 0

    builder, offset = create_builder()
    for value in values:
        while not builder.append(offset, time_ms, None, value, []):
            yield bytes(builder.build())
            builder, offset = create_builder()
        offset += 1
    if offset:
        yield bytes(builder.build())
