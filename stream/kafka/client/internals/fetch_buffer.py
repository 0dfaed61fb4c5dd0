"""Controls kafka-python's fetcher and buffers its responses undecoded until a poll requests them."""

from collections import deque
from collections.abc import Callable
from typing import Any

from kafka.structs import OffsetAndMetadata, TopicPartition

from consense.stream.kafka.client.record_batch import BatchReader, FetchedRecords
from consense.stream.kafka.client.types import Partition


class FetchBuffer:
    """The fetched but unread records of one `KafkaConsumer`. An empty buffer is falsy.

    Args:
        consumer: The `KafkaConsumer`.
        on_response: Called on the I/O thread when a fetch succeeds.
    """

    def __init__(self, consumer: Any, on_response: Callable[[], None]) -> None:
        self._fetcher = consumer._fetcher
        self._subscription = consumer._subscription
        self._on_response = on_response
        self._readers: deque[BatchReader] = deque()
        self._stable_offsets: dict[Partition, int] = {}
        # Disable kafka-python's decoder (defect 7). It still handles each response's error code.
        self._fetcher.PartitionRecords = lambda *_, **__: True

    def __bool__(self) -> bool:
        return bool(self._readers)

    async def process_responses(self) -> None:
        """Buffer the completed fetches, and send new ones if the buffer is empty. Runs on the I/O thread.

        While some partitions have buffered records, a fetch for the others would block the connection,
        because the broker delays an empty response.
        """
        fetcher = self._fetcher
        while fetcher._completed_fetches:
            completed = fetcher._completed_fetches.popleft()
            partition, response = completed.topic_partition, completed.partition_data
            # The broker reports each change only once, so record it even if a seek made the records stale.
            if not response.error_code:
                self._stable_offsets[partition] = response.last_stable_offset
            if fetcher._parse_fetched_data(completed) and response.records:
                self._add_response(partition, completed.fetched_offset, response)
        # After a leader change, these calls check that the log was not truncated before the position.
        fetcher.maybe_validate_positions()
        fetcher.validate_offsets_if_needed()
        if not self._readers:
            await self.send_fetches()

    async def send_fetches(self) -> None:
        """Send a fetch request to each broker that has none in flight. Runs on the I/O thread."""
        for future in await self._fetcher._send_fetches_async():
            # A failed fetch is retried after the poll interval; an immediate retry could busy-loop.
            future.add_callback(lambda _: self._on_response())

    def _add_response(self, partition: Partition, position: int, response: Any) -> None:
        self._discard_records(partition)
        aborted = [(entry.first_offset, entry.producer_id) for entry in response.aborted_transactions or ()]
        self._readers.append(BatchReader(partition, position, bytes(response.records), aborted))
        # The broker fills a response in request order, so rotating the partitions prevents starvation.
        self._subscription.move_partition_to_end(partition)

    def pop_records(self, max_bytes: int) -> list[FetchedRecords]:
        """Decode about `max_bytes`, divided equally among the partitions, and advance their positions.

        Partitions are read round-robin, starting with those that the previous call did not read.
        """
        results = []
        try:
            for remaining_count in range(len(self._readers), 0, -1):
                reader = self._readers.popleft()
                fetched = reader.read(max_bytes // remaining_count)
                results.append((reader, fetched))
                if not reader.is_exhausted:
                    self._readers.append(reader)
                max_bytes -= fetched.size_bytes
                if max_bytes <= 0:
                    break
        except BaseException:
            # No position has advanced yet, so the discarded records are fetched again.
            self._readers.clear()
            raise
        for reader, _ in results:
            position = OffsetAndMetadata(reader.position, "", reader.leader_epoch)
            self._subscription.assignment[reader.partition].position = position
        return [fetched for _, fetched in results]

    def seek(self, partition: Partition, offset: int) -> None:
        """Discard the buffered records of `partition` and set its position to `offset`."""
        self._discard_records(partition)
        self._subscription.seek(TopicPartition(*partition), offset)

    def get_lag(self, partition: Partition) -> int | None:
        """Return the last stable offset of `partition` minus its position, or None if either is unknown."""
        state = self._subscription.assignment.get(partition)
        if state is None or state.position is None or partition not in self._stable_offsets:
            return None
        return max(0, self._stable_offsets[partition] - int(state.position.offset))

    def clear(self) -> None:
        """Discard all buffered records, and the stable offsets of partitions that are no longer assigned."""
        self._readers.clear()
        for partition in self._stable_offsets.keys() - self._subscription.assigned_partitions():
            del self._stable_offsets[partition]

    def _discard_records(self, partition: Partition) -> None:
        self._readers = deque(reader for reader in self._readers if reader.partition != partition)
