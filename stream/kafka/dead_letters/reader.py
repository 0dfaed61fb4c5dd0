"""Reads the dead-letter topic, and reads and writes the markers that record which entries were resent.

Markers are stored in a separate topic. Consumer group offsets are unsuitable: they expire after a week, and
they cannot record that an entry was skipped while later ones were resent.
"""

from collections.abc import Iterator, Sequence
from contextlib import closing

import msgspec

from consense.core.errors import ConsenseError
from consense.stream.kafka.client.consumer import Consumer
from consense.stream.kafka.client.producer import Producer
from consense.stream.kafka.client.record_batch import FetchedRecords
from consense.stream.kafka.client.types import Partition, format_partition
from consense.stream.kafka.dead_letters.codec import DeadLetterEntry, DeadLetterId, decode_dead_letters
from consense.stream.kafka.deployment import Deployment, read_range
from consense.stream.kafka.topics import fetch_partition_counts, fetch_topic_id

_MAX_IDS_PER_MARKER = 5000


class ResendMarker(msgspec.Struct):
    """A record of the marker topic. The encoded field names are persisted."""

    topic_id: str  # UUID of the dead-letter topic, because a recreated topic reuses offsets
    entry_ids: Sequence[DeadLetterId] = msgspec.field(name="places")


class DeadLetterReader:
    """Reads the dead letters of `deployment`. Raises `ConsenseError` if their topic does not exist."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._topics = deployment, deployment.topics
        self._partitions = deployment.list_partitions(self._topics.dead_letters)
        self._topic_id = fetch_topic_id(deployment.connection, self._topics.dead_letters)

    def read_entries(self) -> Iterator[tuple[DeadLetterEntry, bool]]:
        """Yield each entry, and whether it was resent."""
        with closing(self._deployment.client_factory.create_consumer()) as consumer:
            resent_ids = set(self._read_resent_ids(consumer))
            for fetched in read_to_high_watermarks(consumer, self._partitions):
                for row, (offset, value) in enumerate(zip(fetched.offsets, fetched.values)):
                    for entry in decode_dead_letters(
                        fetched.partition[1], offset, fetched.get_key(row), value, fetched.get_headers(row)
                    ):
                        yield entry, entry.id in resent_ids

    def mark_resent(self, producer: Producer, entry_ids: Sequence[DeadLetterId]) -> None:
        """Add markers for `entry_ids` to the open transaction of `producer`."""
        for start in range(0, len(entry_ids), _MAX_IDS_PER_MARKER):
            marker = ResendMarker(self._topic_id, entry_ids[start : start + _MAX_IDS_PER_MARKER])
            producer.send(self._topics.resend_markers, [(None, msgspec.json.encode(marker))])

    def _read_resent_ids(self, consumer: Consumer) -> Iterator[DeadLetterId]:
        topic = self._topics.resend_markers
        partition_count = fetch_partition_counts(self._deployment.connection, [topic]).get(topic, 0)
        for fetched in read_to_high_watermarks(
            consumer, [(topic, index) for index in range(partition_count)]
        ):
            for offset, value in zip(fetched.offsets, fetched.values):
                try:
                    marker = msgspec.json.decode(value or b"", type=ResendMarker)
                except ValueError as error:
                    location = f"offset {offset} of {format_partition(fetched.partition)}"
                    raise ConsenseError(f"{location} is not a resend marker: {error}") from None
                if marker.topic_id == self._topic_id:
                    yield from marker.entry_ids


def read_to_high_watermarks(consumer: Consumer, partitions: list[Partition]) -> Iterator[FetchedRecords]:
    """Yield each committed record of `partitions` once, using `consumer`.

    Blocks until open transactions end, because committed records may follow them in the log.
    """
    return read_range(
        consumer, consumer.fetch_beginning_offsets(partitions), consumer.fetch_high_watermarks(partitions)
    )
