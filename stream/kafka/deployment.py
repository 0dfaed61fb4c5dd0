"""Operations on a deployment's topics that do not join its consumer group."""

import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass

from consense.core.errors import ConsenseError
from consense.stream.engine import journal
from consense.stream.kafka.client.consumer import Consumer
from consense.stream.kafka.client.errors import BrokerError
from consense.stream.kafka.client.factory import ClientFactory
from consense.stream.kafka.client.record_batch import FetchedRecords
from consense.stream.kafka.client.types import Connection, Partition
from consense.stream.kafka.topics import Topics, fetch_partition_counts

POLL_TIMEOUT_S = 0.5


@dataclass(frozen=True)
class Deployment:
    """A consumer group and its topics. Methods block on the broker, and raise `BrokerError` on a timeout."""

    connection: Connection
    group: str
    topics: Topics

    @property
    def client_factory(self) -> ClientFactory:
        """Creates consumers and producers for this deployment's cluster."""
        return ClientFactory(self.connection)

    def list_partitions(self, topic: str, stop: threading.Event | None = None) -> list[Partition]:
        """Return the partitions of `topic`. Setting `stop` cancels the request.

        Raises:
            ConsenseError: If the topic does not exist.
        """
        count = fetch_partition_counts(self.connection, [topic], stop).get(topic)
        if count is None:
            raise ConsenseError(f"there is no topic {topic}; check --prefix, or start `consense run` first")
        return [(topic, index) for index in range(count)]

    def read_compacted_topic(self, topic: str) -> Iterator[FetchedRecords]:
        """Yield at least one record of every key that is committed in `topic` at the time of the call.

        Compaction may replace an unread record with one beyond any end offset that was fetched earlier. So each
        partition is read up to the end offset in its own last fetch response.
        """
        partitions = self.list_partitions(topic)
        with closing(self.client_factory.create_consumer()) as consumer:
            consumer.assign(consumer.fetch_beginning_offsets(partitions))
            while partitions:
                for fetched in consumer.poll(POLL_TIMEOUT_S / 5):
                    fetched.raise_if_oversized()
                    yield fetched
                partitions = [partition for partition in partitions if consumer.get_lag(partition) != 0]

    def broadcast_record(self, record: journal.Record) -> dict[Partition, int]:
        """Write `record` to every journal partition in one transaction, and return its offsets."""
        partitions = self.list_partitions(self.topics.journal)
        transactional_id = f"{self.group}-{uuid.uuid4()}"
        with closing(self.client_factory.create_producer(transactional_id=transactional_id)) as producer:
            for topic, index in partitions:
                producer.send(topic, [(None, journal.encode_record(record))], partition=index)
            return producer.commit()

    def initialize_journal(self, config_record: journal.Configure, stop: threading.Event) -> None:
        """Write `config_record` to each empty journal partition. Setting `stop` cancels the requests.

        Raises:
            ConsenseError: If the partition count differs from that in the journal's first records.
        """
        partitions = [(self.topics.journal, index) for index in range(config_record.partitions)]
        with closing(self.client_factory.create_consumer(stop=stop)) as consumer:
            high_watermarks = consumer.fetch_high_watermarks(partitions)
            if high_watermarks[partitions[0]]:
                starts, ends = (
                    consumer.fetch_beginning_offsets(partitions[:1]),
                    consumer.fetch_end_offsets(partitions[:1]),
                )
                fetches = read_range(consumer, starts, ends, stop)
                try:
                    self._check_partition_count(
                        (value for each in fetches for value in each.values), len(partitions)
                    )
                except ConsenseError:
                    if consumer.fetch_beginning_offsets(partitions[:1]) != starts:
                        raise BrokerError("another worker truncated the journal while it was read") from None
                    raise
        if empty_partitions := [partition for partition in partitions if not high_watermarks[partition]]:
            with closing(self.client_factory.create_producer(stop=stop)) as producer:
                for topic, index in empty_partitions:
                    producer.send(topic, [(None, journal.encode_record(config_record))], partition=index)
                producer.commit()

    def _check_partition_count(self, values: Iterator[bytes | None], partition_count: int) -> None:
        try:
            records = map(journal.decode_record, values)
            record = next(
                (each for each in records if isinstance(each, journal.Configure | journal.SnapshotPart)), None
            )
        except BrokerError:
            raise
        except ConsenseError as error:
            raise ConsenseError(f"cannot read the first record of {self.topics.journal}: {error}") from None
        if record and record.partitions != partition_count:
            raise ConsenseError(
                f"the journal {self.topics.journal} was created with {record.partitions} partitions and now "
                f"has {partition_count}, and entities cannot move between partitions; send the answers again "
                "under a new prefix"
            )


def read_range(
    consumer: Consumer,
    start_offsets: Mapping[Partition, int],
    end_offsets: Mapping[Partition, int],
    stop: threading.Event | None = None,
) -> Iterator[FetchedRecords]:
    """Yield the records in an offset range of each partition, and possibly later ones.

    Args:
        consumer: A consumer with no subscription. Its assignment is replaced.
        start_offsets: The first offset to read in each partition.
        end_offsets: The exclusive end offset of each partition.
        stop: Ends the iteration early when set.
    """
    remaining = {partition for partition, start in start_offsets.items() if start < end_offsets[partition]}
    if not remaining:
        return
    consumer.assign({partition: start_offsets[partition] for partition in remaining})
    while remaining and not (stop and stop.is_set()):
        for fetched in consumer.poll(POLL_TIMEOUT_S):
            fetched.raise_if_oversized()
            yield fetched
            # Compares the position: the last offset may be a transaction marker, or removed by compaction.
            if fetched.next_offset >= end_offsets[fetched.partition]:
                remaining.discard(fetched.partition)
