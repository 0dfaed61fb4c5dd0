"""The consumer interface. `internals/__init__.py` lists the numbered kafka-python defects."""

import contextlib
import threading
import time
from collections.abc import Iterable, Mapping

from kafka import KafkaConsumer, errors
from kafka.structs import TopicPartition

from consense.core.errors import ConsenseError
from consense.stream.kafka.client.assignor import StickyAssignor
from consense.stream.kafka.client.errors import BrokerError, translate_errors
from consense.stream.kafka.client.internals.cluster_connection import CLOSE_TIMEOUT_S, ClusterConnection
from consense.stream.kafka.client.internals.fetch_buffer import FetchBuffer
from consense.stream.kafka.client.internals.group_member import GroupMember
from consense.stream.kafka.client.options import check_topic_names
from consense.stream.kafka.client.record_batch import FetchedRecords
from consense.stream.kafka.client.types import Connection, Membership, Partition, format_partition

DEFAULT_SESSION_TIMEOUT_S = 10
METADATA_INTERVAL_S = 10
METADATA_TIMEOUT_S = 40
POLL_INTERVAL_S = 0.5


class Consumer:
    """Reads committed records. Offsets are committed by `Producer.commit`. Not thread-safe.

    The constructor blocks for up to 10 s for each of its two connections. Each `fetch_*` method blocks for
    up to 30 s. Every method except `get_lag` and `close` can raise `BrokerError` (retriable) or
    `ConsenseError` (permanent).

    Args:
        connection: The cluster to connect to.
        group: The consumer group id. Required by `subscribe` and `fetch_committed_offsets`.
        instance_id: The group instance id, for static membership.
        session_timeout_s: Time without heartbeats after which the broker removes this member.
        stop: After this event is set, every blocking call returns or raises within 3 s.

    Attributes:
        membership: The assignment as of the last `poll`, or None outside a stable group. When it changes,
            call `seek` for each of its partitions.
    """

    def __init__(
        self,
        connection: Connection,
        *,
        group: str | None = None,
        instance_id: str | None = None,
        session_timeout_s: float = DEFAULT_SESSION_TIMEOUT_S,
        stop: threading.Event | None = None,
    ) -> None:
        self.membership: Membership | None = None
        self._assignor = StickyAssignor()
        self._connection = ClusterConnection(
            connection,
            stop,
            group_id=group,
            group_instance_id=instance_id,
            session_timeout_ms=round(session_timeout_s * 1000),
            heartbeat_interval_ms=round(min(session_timeout_s / 4, 1) * 1000),
            partition_assignment_strategy=[self._assignor],
            isolation_level="read_committed",
            enable_auto_commit=False,
            auto_offset_reset="none",
            fetch_max_bytes=8 << 20,
            metadata_max_age_ms=METADATA_INTERVAL_S * 1000,
        )
        self._consumer = self._connection.create_client(KafkaConsumer)
        try:
            # On `_connection`, a request would be queued behind a pending fetch or join.
            self._control_connection = ClusterConnection(connection, stop).start()
        except BaseException:
            self._connection.close()
            raise
        self._wakeup = threading.Event()
        self._group_member = GroupMember(self._connection, self._consumer, self._wakeup.set)
        self._fetch_buffer = FetchBuffer(self._consumer, self._wakeup.set)
        self._topics: list[str] = []
        self._awaiting_seek: set[Partition] = set()
        self._last_timeout_at = 0.0
        self._is_closed = False

    def subscribe(self, topics: Iterable[str], preferred: Iterable[Partition] = ()) -> None:
        """Subscribe to `topics`. Does not wait for the broker: later calls of `poll` join the group.

        Args:
            topics: Topic names.
            preferred: Partitions to request if no other member owns them.
        """
        self._topics = list(topics)
        check_topic_names(self._topics)
        self._assignor.owned_partitions = list(preferred)
        with translate_errors("subscribe"):
            self._connection.loop.run(self._consumer.subscribe, self._topics)

    def assign(self, positions: Mapping[Partition, int]) -> None:
        """Read each partition in `positions` from its offset, with no group. Does not wait for the broker."""
        check_topic_names(topic for topic, _ in positions)
        self._fetch_buffer.clear()
        partitions = [TopicPartition(*partition) for partition in positions]
        with translate_errors("assign partitions"):
            self._connection.loop.run(self._consumer.assign, partitions)
        for partition, offset in positions.items():
            self.seek(partition, offset)

    def poll(self, timeout_s: float, max_bytes: int = 4 << 20) -> list[FetchedRecords]:
        """Block until records are available, `membership` changes or `timeout_s` elapses.

        Args:
            timeout_s: The maximum time to wait for records.
            max_bytes: Approximate limit on the uncompressed size of the result.

        Returns:
            At most one item for each partition. The list is empty on a timeout, when `membership` changes,
            and until `seek` has been called for each partition of the new `membership`.

        Raises:
            BrokerError: No metadata response arrived for `METADATA_TIMEOUT_S`, or this member was fenced.
            ConsenseError: Access is denied, a batch cannot be decoded, or a position no longer exists.
        """
        deadline = time.monotonic() + timeout_s
        with translate_errors("read from Kafka"):
            while True:
                self._wakeup.clear()
                self._check_connection()
                if self._update_membership_and_fetches():
                    return []
                if self._fetch_buffer:
                    fetches = self._fetch_buffer.pop_records(max_bytes)
                    if not self._fetch_buffer:
                        # Fetch the next records while the caller processes these.
                        self._connection.loop.run(self._fetch_buffer.send_fetches)
                    return fetches
                remaining_s = deadline - time.monotonic()
                is_woken = remaining_s > 0 and self._wakeup.wait(min(remaining_s, POLL_INTERVAL_S))
                if not is_woken and (remaining_s <= POLL_INTERVAL_S or self._connection.is_stopping):
                    return []

    def seek(self, partition: Partition, offset: int) -> None:
        """Make `offset` the next offset to read from `partition`. Does not block.

        Raises:
            BrokerError: `partition` is not assigned to this consumer.
        """
        if partition not in self._consumer.assignment():
            raise BrokerError(
                f"cannot seek {format_partition(partition)}: it is not assigned to this consumer"
            )
        self._fetch_buffer.seek(partition, offset)
        self._awaiting_seek.discard(partition)

    def fetch_committed_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int | None]:
        """Return the group's committed offset, or None, for each of `partitions`, assigned or not.

        Blocks while an open transaction contains offsets for them.
        """
        offsets: dict[Partition, int | None] = dict.fromkeys(partitions)
        return offsets | {partition: offset for partition, (offset, _) in self.fetch_commits(offsets).items()}

    def fetch_commits(self, partitions: Iterable[Partition]) -> dict[Partition, tuple[int, str]]:
        """Like `fetch_committed_offsets`, but return (offset, metadata) for each partition that has an offset."""
        return self._group_member.fetch_commits(partitions)

    def fetch_beginning_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """Return the log start offset of each of `partitions`."""
        return self._control_connection.fetch_beginning_offsets(partitions)

    def fetch_end_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """Return the last stable offset of each of `partitions`, which excludes open transactions."""
        return self._control_connection.fetch_end_offsets(partitions, stable=True)

    def fetch_high_watermarks(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """Return the high watermark of each of `partitions`, which includes open transactions."""
        return self._control_connection.fetch_end_offsets(partitions, stable=False)

    def get_lag(self, partition: Partition) -> int | None:
        """Return the last stable offset minus the position, or None before the first fetch. Does not block."""
        return self._fetch_buffer.get_lag(partition)

    def close(self, *, leave: bool = True) -> None:
        """Close the connections. Blocks for at most 2 s and does not raise.

        Args:
            leave: Whether to leave the group, including as a static member or during a join.
        """
        if self._is_closed:
            return
        self._is_closed, self.membership = True, None
        leave_request = self._group_member.build_leave_request() if leave else None
        self._group_member.stop_heartbeat()
        self._connection.close()
        if leave_request is not None:
            with contextlib.suppress(ConsenseError):
                self._control_connection.call_with_retries(
                    lambda: self._control_connection.send_request(*leave_request),
                    "leave the group",
                    CLOSE_TIMEOUT_S,
                )
        self._control_connection.close()

    def _update_membership_and_fetches(self) -> bool:
        """Update `membership` and process fetch responses. Return whether `membership` changed."""

        async def update_state() -> bool:
            previous, self.membership = self.membership, None
            if self._topics:
                self.membership = self._group_member.poll_membership(self._topics)
            if self.membership != previous:
                self._fetch_buffer.clear()
                self._awaiting_seek = set(self.membership.partitions if self.membership else ())  # defect 4
                return True
            if not self._awaiting_seek and (self.membership or not self._topics):
                await self._fetch_buffer.process_responses()
            return False

        try:
            return bool(self._connection.loop.run(update_state))
        except errors.OffsetOutOfRangeError as error:
            [(partition, position)] = error.args[0].items()
            if self._topics:
                # Otherwise every later poll raises this again, before the member can seek.
                self._awaiting_seek.add(partition)
            raise self._build_out_of_range_error(partition, position) from error

    def _check_connection(self) -> None:
        """Detect an outage from the periodic metadata refresh: kafka-python retries without raising."""
        self._connection.raise_if_rejected()
        if unauthorized_topics := self._connection.cluster.unauthorized_topics:
            raise errors.TopicAuthorizationFailedError(", ".join(sorted(unauthorized_topics)))
        now = time.monotonic()
        if now - max(self._connection.metadata_refreshed_at, self._last_timeout_at) > METADATA_TIMEOUT_S:
            self._last_timeout_at = now
            raise self._connection.build_timeout_error("read")

    def _build_out_of_range_error(self, partition: Partition, position: int) -> ConsenseError:
        name = format_partition(partition)
        beginning = self.fetch_beginning_offsets([partition])[partition]
        if position < beginning:
            # A group member restarts from its committed offsets and then reports the whole deleted range.
            error_type = BrokerError if self._topics else ConsenseError
            return error_type(f"offsets {position} to {beginning - 1} of {name} were deleted unread")
        end = self.fetch_high_watermarks([partition])[partition]
        if position <= end:
            return BrokerError(f"offset {position} of {name} was temporarily out of range")
        return ConsenseError(
            f"{name} ends at offset {end}, before the position {position}, so it was recreated "
            "or lost records; restore it or reset the group's offsets"
        )
