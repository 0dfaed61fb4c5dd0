"""Queues whole batches for kafka-python's sender and tracks each until the broker acknowledges it."""

from collections import deque
from collections.abc import Sequence
from typing import Any

from kafka.producer.producer_batch import ProducerBatch
from kafka.structs import TopicPartition

from consense.stream.kafka.client.internals.cluster_connection import ClusterConnection
from consense.stream.kafka.client.record_batch import BatchBuilder
from consense.stream.kafka.client.types import OutgoingRecord, Partition


class SendBuffer:
    """The unacknowledged batches of one `KafkaProducer`.

    Args:
        connection: The connection that created `producer`.
        producer: The `KafkaProducer`.
        max_batch_bytes: Limit on the uncompressed size of a batch with more than one record.
    """

    def __init__(self, connection: ClusterConnection, producer: Any, max_batch_bytes: int) -> None:
        self._connection = connection
        self._producer = producer
        self._accumulator = producer._accumulator
        self._max_batch_bytes = max_batch_bytes
        self._batches: deque[Any] = deque()
        self._unacknowledged_bytes = 0
        self._last_offsets: dict[Partition, int] = {}
        # Splitting an oversized batch would create futures that `wait_for_acks` does not check.
        producer._sender._can_split = lambda *_: False

    def register_topic(self, topic: str) -> None:
        """Include `topic` in the sender's metadata requests."""
        self._producer._sender.add_topic(topic)

    def add(
        self,
        partition: TopicPartition,
        records: Sequence[OutgoingRecord],
        start: int,
        encoded_headers: bytes,
        *,
        compress: bool,
    ) -> int:
        """Queue at most one batch of `records[start:]`. Return the index of the first record not queued."""
        with self._accumulator._tp_lock(partition):
            queue = self._accumulator._batches[partition]
            # Append to the last batch until the sender closes it, so that small sends share a request.
            if queue and (end := self._extend_batch(queue[-1], records, start, encoded_headers)) > start:
                return end
            batch = ProducerBatch(partition, BatchBuilder(self._max_batch_bytes, compress=compress))
            end = self._extend_batch(batch, records, start, encoded_headers)
            self._accumulator._incomplete.add(batch)
            self._batches.append(batch)
            queue.append(batch)
            return end

    def _extend_batch(
        self, batch: Any, records: Sequence[OutgoingRecord], start: int, encoded_headers: bytes
    ) -> int:
        builder: BatchBuilder = batch.records
        previous_bytes = builder.uncompressed_bytes
        end = builder.extend(records, start, encoded_headers)
        self._unacknowledged_bytes += builder.uncompressed_bytes - previous_bytes
        return end

    def wait_for_acks(self, max_bytes: int) -> None:
        """Block until at most `max_bytes` are unacknowledged. Raises the exception of a failed batch."""
        while self._batches and (self._unacknowledged_bytes > max_bytes or self._batches[0].is_done):
            batch = self._batches.popleft()
            self._connection.wait_until(batch.produce_future.wait, f"write to {batch.topic_partition.topic}")
            # The future also succeeds for a failed batch; its value then contains the records' errors.
            base_offset, _, get_record_error = batch.produce_future.value
            if get_record_error is not None:
                raise get_record_error(0)
            self._unacknowledged_bytes -= batch.records.uncompressed_bytes
            self._last_offsets[batch.topic_partition] = base_offset + batch.record_count - 1

    def flush(self) -> dict[Partition, int]:
        """Wait for every batch. Return the last offset written to each partition since the previous flush."""
        self.wait_for_acks(0)
        last_offsets, self._last_offsets = self._last_offsets, {}
        return last_offsets

    def close(self, timeout_s: float) -> None:
        """Discard the queued batches and wait for at most `timeout_s` for the sender to stop."""
        # `KafkaProducer.close` would flush first. It also runs on garbage collection and at process exit.
        self._producer._closed = True
        self._producer._unregister_cleanup()
        self._producer._sender.force_close()
        self._producer._sender.join(timeout_s)
