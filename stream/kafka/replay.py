"""Sends validated messages to an input topic."""

import time
from collections.abc import Iterator

from consense.core.ingest.validator import MessagesByKey
from consense.stream.engine.journal import compute_partition
from consense.stream.kafka.client.producer import Producer
from consense.stream.kafka.client.types import OutgoingRecord

MAX_ARRAY_BYTES = 500_000


class Replayer:
    """Partitions messages by entity, so that a correction is consumed after the message that it replaces.

    Args:
        producer: Sends the records. The caller commits it.
        batch_size: Maximum messages per record. Above 1, each record is a JSON array.
        rate_limit: Maximum messages per second, or None for no limit.
    """

    def __init__(self, producer: Producer, batch_size: int, rate_limit: float | None) -> None:
        self._producer, self._batch_size, self._rate_limit = producer, batch_size, rate_limit
        self._start_s = time.monotonic()
        self._sent_count = 0

    def send_messages(self, topic: str, partition_count: int, messages_by_key: MessagesByKey) -> None:
        """Send messages to `topic`, which has `partition_count` partitions. Sleeps to apply the rate limit."""
        messages_by_partition: list[list[bytes]] = [[] for _ in range(partition_count)]
        for (entity, _), messages in messages_by_key.items():
            messages_by_partition[compute_partition(entity, partition_count)] += messages
        for partition_index, messages in enumerate(messages_by_partition):
            # With a rate limit, each chunk has the messages of 0.1 s, and at least one batch.
            chunk_size = round(self._rate_limit / 10) if self._rate_limit else len(messages)
            chunk_size = max(chunk_size, self._batch_size)
            for start in range(0, len(messages), chunk_size):
                chunk = messages[start : start + chunk_size]
                if self._rate_limit:
                    time.sleep(max(0, self._start_s + self._sent_count / self._rate_limit - time.monotonic()))
                records = list(_build_records(chunk, self._batch_size))
                self._producer.send(topic, records, partition=partition_index)
                self._sent_count += len(chunk)


def _build_records(messages: list[bytes], batch_size: int) -> Iterator[OutgoingRecord]:
    """Yield records of up to `batch_size` messages, halving each array that exceeds `MAX_ARRAY_BYTES`."""
    for start in range(0, len(messages), batch_size):
        batch = messages[start : start + batch_size]
        value = batch[0] if batch_size == 1 else b"[%s]" % b",".join(batch)
        if len(value) > MAX_ARRAY_BYTES and len(batch) > 1:
            yield from _build_records(batch, (len(batch) + 1) // 2)
        else:
            yield None, value
