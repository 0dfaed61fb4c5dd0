"""Computes the expected verdicts by replaying the journal once without faults.

Unlike `validate`, this covers online learning and every intermediate revision.
"""

import msgspec

from consense.stream.config import load_pipeline_config
from consense.stream.engine import journal
from consense.stream.engine.engine import Engine
from consense.stream.engine.store import Store


def replay_journal(topics, partitions, model):
    """Yield the key and JSON of each verdict or tombstone. If `model` is given, it is used with learning disabled."""
    config = load_pipeline_config(None, model, frozen=bool(model))
    for partition in range(partitions):
        engine, store = None, Store()
        for offset, timestamp_ms, value in topics.read_journal(partition):
            record = journal.decode_record(value)
            engine = engine or Engine(config, record, partition, store)
            output = engine.apply(record, offset, timestamp_ms)
            yield from ((verdict.identity, msgspec.json.encode(verdict)) for verdict in output.verdicts)
            yield from ((identity, b"") for identity in output.tombstones)
        store.close()
