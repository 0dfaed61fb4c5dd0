"""Controls kafka-python's transaction manager, with a timeout on every wait."""

from collections.abc import Iterable, Mapping
from typing import Any

from kafka.structs import ConsumerGroupMetadata, OffsetAndMetadata, TopicPartition

from consense.stream.kafka.client.internals.cluster_connection import ClusterConnection
from consense.stream.kafka.client.types import Partition


class TransactionManager:
    """The transactions of one `KafkaProducer`. Adding partitions or offsets begins a transaction.

    Args:
        connection: The connection that created `producer`.
        producer: The `KafkaProducer`.
    """

    def __init__(self, connection: ClusterConnection, producer: Any) -> None:
        self._connection = connection
        self._manager = producer._transaction_manager
        # By default a fenced producer requests a new epoch and discards its open transaction's state.
        self._manager._NEEDS_EPOCH_BUMP_ERRORS = frozenset()
        self._is_open = False

    @property
    def last_error(self) -> BaseException | None:
        """The exception that put the transaction manager in an error state."""
        error: BaseException | None = self._manager.last_error
        return error

    def initialize(self) -> None:
        """Obtain a producer id and epoch, which fences the previous producer."""
        self._wait_for_response(self._manager.initialize_transactions(), "start transactions")

    def add_partitions(self, partitions: Iterable[TopicPartition]) -> None:
        """Register `partitions` as destinations of the transaction. Does not block."""
        self._ensure_transaction()
        for partition in partitions:
            self._manager.maybe_add_partition_to_transaction(partition)

    def send_offsets(
        self, offsets: Mapping[Partition, int], group: ConsumerGroupMetadata, metadata: str = ""
    ) -> None:
        """Add `offsets`, each with `metadata`, to the transaction. The broker rejects a stale `group` generation."""
        self._ensure_transaction()
        positions = {
            TopicPartition(*partition): OffsetAndMetadata(offset, metadata, -1)
            for partition, offset in offsets.items()
        }
        request = self._manager.send_offsets_to_transaction(positions, group)
        self._wait_for_response(request, "commit offsets")

    def commit(self) -> None:
        """Commit the open transaction, if any."""
        if self._is_open:
            self._wait_for_response(self._manager.begin_commit(), "commit")
            self._is_open = False

    def abort(self, timeout_s: float | None = None) -> None:
        """Abort the open transaction, if any, waiting for at most `timeout_s`."""
        if self._is_open:
            self._wait_for_response(self._manager.begin_abort(), "abort", timeout_s)
            self._is_open = False

    def _ensure_transaction(self) -> None:
        if not self._is_open:
            self._manager.begin_transaction()
            self._is_open = True

    def _wait_for_response(self, request: Any, action: str, timeout_s: float | None = None) -> None:
        def poll_request(wait_s: float) -> bool:
            is_done = request.wait(wait_s * 1000)
            # If the coordinator lookup fails, the request may never complete.
            if not is_done and self._manager.has_fatal_error():
                raise self._manager.last_error
            return bool(is_done)

        self._connection.loop.wakeup()
        self._connection.wait_until(poll_request, action, timeout_s)  # defect 6
