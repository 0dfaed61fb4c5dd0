"""Keeps a copy of the group's input offsets in the journal, because Kafka expires those of an inactive group."""

import threading
from collections.abc import Collection, Mapping

from consense.stream.engine import journal
from consense.stream.kafka.client.types import Partition
from consense.stream.kafka.deployment import Deployment
from consense.stream.kafka.journal_reader import read_journal
from consense.stream.kafka.worker.transaction import Transaction


def write_input_positions(
    transaction: Transaction, offsets: Mapping[Partition, int], topic_ids: Mapping[str, str]
) -> None:
    """Add the positive `offsets` of input partitions to `transaction`, as a record of journal partition 0."""
    positions = [
        (topic_ids[topic], index, offset)
        for (topic, index), offset in offsets.items()
        if offset and topic != transaction.topics.journal
    ]
    if positions:
        transaction.write_journal(0, journal.encode_record(journal.InputPositions(positions)))


def read_input_positions(
    deployment: Deployment,
    partitions: Collection[Partition],
    topic_ids: Mapping[str, str],
    stop: threading.Event,
) -> dict[Partition, int]:
    """Return the last offset in the journal for each of `partitions` that has one.

    A recreated topic has a new id in `topic_ids`, and therefore no offsets. Setting `stop` cancels the read.
    """
    if not partitions:
        return {}
    offsets: dict[tuple[str, int], int] = {}
    for *_, record in read_journal(deployment, [(deployment.topics.journal, 0)], stop=stop):
        if isinstance(record, journal.InputPositions):
            offsets |= {(topic_id, index): offset for topic_id, index, offset in record.offsets}
    return {
        (topic, index): offsets[topic_ids[topic], index]
        for topic, index in partitions
        if (topic_ids[topic], index) in offsets
    }
