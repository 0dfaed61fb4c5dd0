"""The producer interface. `internals/__init__.py` lists the numbered kafka-python defects."""

import contextlib
import random
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from kafka import KafkaProducer, errors
from kafka.structs import ConsumerGroupMetadata, TopicPartition

from consense.core.errors import ConsenseError
from consense.stream.kafka.client.errors import BrokerError, translate_error
from consense.stream.kafka.client.internals.cluster_connection import (
    CLOSE_TIMEOUT_S,
    CONNECT_TIMEOUT_S,
    ClusterConnection,
)
from consense.stream.kafka.client.internals.send_buffer import SendBuffer
from consense.stream.kafka.client.internals.transaction_manager import TransactionManager
from consense.stream.kafka.client.options import check_topic_names
from consense.stream.kafka.client.partitioner import partition_records
from consense.stream.kafka.client.record_batch import encode_headers
from consense.stream.kafka.client.types import (
    Connection,
    Membership,
    OutgoingRecord,
    Partition,
    format_partition,
)

DEFAULT_MAX_RECORD_BYTES = 1_000_000
MAX_UNACKNOWLEDGED_BYTES = 32 << 20
TRANSACTION_TIMEOUT_S = 10


class Producer:
    """Writes each record exactly once and in order. Not thread-safe.

    The constructor blocks for up to 10 s to connect, and each later wait for a response takes up to 30 s.
    Every method except `close` can raise `BrokerError` (retriable) or `ConsenseError` (permanent). Any
    exception closes the producer, so the caller must create a new one.

    Args:
        connection: The cluster to connect to.
        transactional_id: Enables transactions. The constructor fences the previous producer with this id
            and waits for its open transaction to end.
        max_record_bytes: Limit on the total size of a record's key, value and headers.
        stop: After this event is set, every wait for the broker ends within 3 s.
    """

    def __init__(
        self,
        connection: Connection,
        *,
        transactional_id: str | None = None,
        max_record_bytes: int = DEFAULT_MAX_RECORD_BYTES,
        stop: threading.Event | None = None,
    ) -> None:
        self._connection = ClusterConnection(
            connection,
            stop,
            transactional_id=transactional_id,
            transaction_timeout_ms=TRANSACTION_TIMEOUT_S * 1000,
            enable_idempotence=True,
            linger_ms=0,
            max_request_size=8 << 20,
            # A transaction that starts immediately after another usually gets a retriable error.
            retry_backoff_ms=10,
        )
        producer = self._connection.create_client(KafkaProducer)
        self._transactions = TransactionManager(self._connection, producer)
        self._send_buffer = SendBuffer(self._connection, producer, max_record_bytes)
        self._max_record_bytes = max_record_bytes
        self._is_transactional = transactional_id is not None
        self._is_closed = False
        if self._is_transactional:
            with self._close_on_error("start transactions"):
                self._transactions.initialize()

    def send(
        self,
        topic: str,
        records: Sequence[OutgoingRecord],
        *,
        partition: int | None = None,
        headers: Sequence[tuple[str, bytes]] = (),
        compress: bool = True,
    ) -> None:
        """Queue `records` in the open transaction or a new one.

        Blocks for up to 10 s until `topic` is in the metadata, and while more than
        `MAX_UNACKNOWLEDGED_BYTES` are unacknowledged.

        Args:
            topic: The destination topic.
            records: (key, value) pairs.
            partition: The destination partition index. If None, keys are partitioned as by the Java client,
                and records without a key are distributed round-robin.
            headers: Headers to add to every record.
            compress: Whether to compress the batches. It is wasted on values that are already compressed.

        Raises:
            BrokerError: A wait timed out, or a queued batch failed with a retriable error.
            ConsenseError: A record exceeds `max_record_bytes`, `partition` does not exist, or the broker
                permanently rejected a batch.
        """
        with self._close_on_error(f"write to {topic}"):
            if not records:
                return
            self._check_record_sizes(topic, records, headers)
            records_by_partition = self._group_by_partition(topic, records, partition)
            if self._is_transactional:
                self._transactions.add_partitions(records_by_partition)
            encoded_headers = encode_headers(headers)
            for destination, group in records_by_partition.items():
                queued_count = 0
                while queued_count < len(group):
                    queued_count = self._send_buffer.add(
                        destination, group, queued_count, encoded_headers, compress=compress
                    )
                    self._connection.loop.wakeup()
                    self._send_buffer.wait_for_acks(MAX_UNACKNOWLEDGED_BYTES)

    def commit(
        self,
        offsets: Mapping[Partition, int] | None = None,
        membership: Membership | None = None,
        build_metadata: Callable[[Mapping[Partition, int]], str] = lambda _: "",
    ) -> dict[Partition, int]:
        """Commit the queued records and `offsets` atomically, or only flush if not transactional.

        Blocks until the broker has acknowledged every record and the commit.

        Args:
            offsets: The next offset that the consumer group reads from each partition.
            membership: The consumer's membership when it read the input. Required with `offsets`.
            build_metadata: Receives this method's result, and returns the metadata to commit with each offset.

        Returns:
            The last offset written to each partition since the previous commit.

        Raises:
            BrokerError: The outcome is unknown. To determine it, create a new producer and then fetch the
                group's committed offsets.
            ConsenseError: The broker permanently rejected a batch or the commit.
        """
        with self._close_on_error("commit"):
            last_offsets = self._send_buffer.flush()  # defect 1
            if offsets:
                if membership is None:  # defect 3
                    raise BrokerError("cannot commit offsets: this worker is not in the group")
                self._transactions.send_offsets(offsets, membership.metadata, build_metadata(last_offsets))
            self._transactions.commit()
            return last_offsets

    def write_markers(self, partitions: Iterable[Partition], group: str, *, commit: bool) -> None:
        """Commit or abort an empty transaction on `partitions` and on the offsets of `group`."""
        with self._close_on_error("write transaction markers"):
            self._transactions.add_partitions(TopicPartition(*partition) for partition in partitions)
            self._transactions.send_offsets({}, ConsumerGroupMetadata(group))
            if commit:
                self._transactions.commit()
            else:
                self._transactions.abort()

    def close(self) -> None:
        """Discard queued records and try to abort the transaction. Blocks for at most 2 s; does not raise."""
        if self._is_closed:
            return
        self._is_closed = True
        with contextlib.suppress(errors.KafkaError, ConsenseError, OSError):
            self._transactions.abort(CLOSE_TIMEOUT_S)
        self._send_buffer.close(CLOSE_TIMEOUT_S / 2)

    @contextlib.contextmanager
    def _close_on_error(self, action: str) -> Iterator[None]:
        if self._is_closed:
            raise BrokerError(f"cannot {action}: the producer has failed or was closed")
        try:
            yield
        except BaseException as error:
            # After a transaction error, kafka-python's later exceptions omit the original cause.
            cause = self._transactions.last_error or error
            self.close()  # defect 2
            if isinstance(error, errors.KafkaError | OSError):
                raise translate_error(cause, action) from error
            raise

    def _check_record_sizes(
        self, topic: str, records: Sequence[OutgoingRecord], headers: Sequence[tuple[str, bytes]]
    ) -> None:
        size = max([len(key or b"") + len(value or b"") for key, value in records])
        size += sum(len(name.encode()) + len(value) for name, value in headers)
        if size > self._max_record_bytes:
            raise ConsenseError(
                f"cannot write {size:,} bytes to {topic}: the record size limit is {self._max_record_bytes:,}"
            )

    def _group_by_partition(
        self, topic: str, records: Sequence[OutgoingRecord], partition: int | None
    ) -> dict[TopicPartition, Sequence[OutgoingRecord]]:
        partition_count = self._wait_for_partition_count(topic)
        if partition is None:
            groups = partition_records(records, partition_count, random.randrange(partition_count))
            return {TopicPartition(topic, index): group for index, group in groups.items()}
        if not 0 <= partition < partition_count:
            raise ConsenseError(
                f"cannot write to {format_partition((topic, partition))}: it has {partition_count} partitions"
            )
        return {TopicPartition(topic, partition): records}

    def _wait_for_partition_count(self, topic: str) -> int:
        cluster = self._connection.cluster
        check_topic_names([topic])
        self._send_buffer.register_topic(topic)
        partitions: set[int] = set()

        def poll_metadata(wait_s: float) -> bool:
            if topic in cluster.unauthorized_topics:
                raise errors.TopicAuthorizationFailedError(topic)
            partitions.update(cluster.partitions_for_topic(topic) or ())
            if not partitions:
                time.sleep(wait_s / 50)
            return bool(partitions)

        self._connection.wait_until(poll_metadata, f"find the topic {topic}", CONNECT_TIMEOUT_S)
        return len(partitions)
