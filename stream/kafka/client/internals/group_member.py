"""Controls kafka-python's consumer coordinator: joins, heartbeats and committed offsets."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from kafka import errors
from kafka.protocol.consumer import LeaveGroupRequest
from kafka.structs import TopicPartition

from consense.stream.kafka.client.internals.cluster_connection import ClusterConnection
from consense.stream.kafka.client.types import Membership, Partition


class GroupMember:
    """The group membership of one `KafkaConsumer`.

    Args:
        connection: The connection that created `consumer`.
        consumer: The `KafkaConsumer`.
        on_join: Called on the I/O thread when a join succeeds or fails.
    """

    def __init__(self, connection: ClusterConnection, consumer: Any, on_join: Callable[[], None]) -> None:
        self._connection = connection
        self._consumer = consumer
        self._coordinator = consumer._coordinator
        self._on_join = on_join
        self._join_future: Any = None
        self._join_count = 0

    def poll_membership(self, topics: Collection[str]) -> Membership | None:
        """Return the membership, or None during a join. Starts a join for `topics` if one is required.

        Must run on the I/O thread, so that the generation and the assignment are consistent (defect 3).
        """
        coordinator = self._coordinator
        if self._join_future is not None:
            if not self._join_future.is_done:
                return None
            join_error, self._join_future = self._join_future.exception, None
            if isinstance(join_error, errors.FencedInstanceIdError):
                coordinator.reset_generation()
            if join_error is not None and not isinstance(join_error, errors.RetriableError):
                raise join_error
        coordinator.poll_heartbeat()
        metadata = coordinator.group_metadata()
        # When another process uses this instance id, kafka-python only disables heartbeats.
        if not (coordinator.stable() and metadata.generation_id >= 0 and coordinator._heartbeat_enabled):
            coordinator.request_rejoin()
        if coordinator.need_rejoin():
            future = self._connection.loop.call_soon_with_future(self._join_group, topics)
            self._join_future = future.add_both(lambda _: self._on_join())
            return None
        return Membership(frozenset(self._consumer.assignment()), metadata, self._join_count)

    async def _join_group(self, topics: Collection[str]) -> None:
        coordinator, cluster = self._coordinator, self._connection.cluster
        if not cluster.topics().issuperset(topics):
            await cluster.request_update()
        await coordinator.ensure_active_group_async(timeout_ms=None)  # defect 5
        self._join_count += 1
        # Only the leader detects new partitions, and a static member can be leader without being notified.
        if coordinator._assignment_snapshot is None:
            coordinator._assignment_snapshot = coordinator._metadata_snapshot

    def fetch_commits(self, partitions: Iterable[Partition]) -> dict[Partition, tuple[int, str]]:
        """Return the group's committed offset and its metadata, for each of `partitions` that has one."""
        requested = [TopicPartition(*partition) for partition in partitions]
        if not requested:
            return {}

        async def request_offsets() -> Any:
            await self._coordinator.ensure_coordinator_ready_async(timeout_ms=1000)
            # kafka-python's retry loop can return the response to an earlier call.
            return await self._coordinator._send_offset_fetch_request(requested)

        offsets = self._connection.call_with_retries(request_offsets, "read the group's offsets")
        return {partition: (commit.offset, commit.metadata or "") for partition, commit in offsets.items()}

    def build_leave_request(self) -> tuple[Any, int] | None:
        """Return a LeaveGroup request and the coordinator's node id, or None if this is not a member."""
        broker = self._connection.cluster.broker_metadata(self._coordinator.coordinator_id)
        metadata = self._coordinator.group_metadata()
        if broker is None or not metadata.member_id:
            return None
        identity = LeaveGroupRequest.MemberIdentity(
            member_id=metadata.member_id, group_instance_id=metadata.group_instance_id
        )
        request = LeaveGroupRequest(group_id=metadata.group_id, members=[identity], min_version=3)
        return request, int(broker.node_id.removeprefix("coordinator-"))

    def stop_heartbeat(self) -> None:
        self._coordinator._close_heartbeat()
