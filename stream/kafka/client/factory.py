"""Creates consumers and producers, so that a caller can be given substitutes for them."""

import threading
from collections.abc import Collection
from contextlib import closing
from dataclasses import dataclass

from consense.stream.kafka.client.admin import Admin
from consense.stream.kafka.client.consumer import DEFAULT_SESSION_TIMEOUT_S, Consumer
from consense.stream.kafka.client.producer import DEFAULT_MAX_RECORD_BYTES, Producer
from consense.stream.kafka.client.types import Connection, Partition


@dataclass(frozen=True)
class ClientFactory:
    """Creates clients for the cluster at `connection`. The caller closes each client."""

    connection: Connection

    def create_consumer(
        self,
        *,
        group: str | None = None,
        instance_id: str | None = None,
        session_timeout_s: float = DEFAULT_SESSION_TIMEOUT_S,
        stop: threading.Event | None = None,
    ) -> Consumer:
        """Return a connected consumer. See `Consumer` for the parameters, blocking and exceptions."""
        return Consumer(
            self.connection,
            group=group,
            instance_id=instance_id,
            session_timeout_s=session_timeout_s,
            stop=stop,
        )

    def create_producer(
        self,
        *,
        transactional_id: str | None = None,
        max_record_bytes: int = DEFAULT_MAX_RECORD_BYTES,
        stop: threading.Event | None = None,
    ) -> Producer:
        """Return a connected producer. See `Producer` for the parameters, blocking and exceptions."""
        return Producer(
            self.connection, transactional_id=transactional_id, max_record_bytes=max_record_bytes, stop=stop
        )

    def resume_producer(
        self,
        transactional_id: str,
        group: str,
        partitions: Collection[Partition],
        *,
        max_record_bytes: int = DEFAULT_MAX_RECORD_BYTES,
        stop: threading.Event | None = None,
    ) -> Producer:
        """Return a producer that has written the markers of its predecessor's last transaction again.

        After a crash, a Kafka 4.4 broker that is the last in-sync replica can record a transaction as complete and
        discard its markers. The records and offsets would stay pending, and take the next transaction's outcome.

        Args:
            transactional_id: The id that the predecessor used.
            group: The consumer group whose offsets it committed.
            partitions: The partitions to which it may have written.
            max_record_bytes: See `Producer`.
            stop: See `Producer`.
        """
        with closing(Admin(self.connection, stop)) as admin:
            # A new producer resets the state.
            state = admin.fetch_transaction_state(transactional_id)
            unstable_partitions = admin.find_unstable_partitions(partitions)
        producer = self.create_producer(
            transactional_id=transactional_id, max_record_bytes=max_record_bytes, stop=stop
        )
        if state in ("CompleteCommit", "CompleteAbort"):
            producer.write_markers(unstable_partitions, group, commit=state == "CompleteCommit")
        return producer
