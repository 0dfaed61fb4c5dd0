"""The interface for creating and inspecting topics.

`KafkaAdminClient` (3.0.13) is not used: a stop event cannot interrupt its calls, and `describe_configs`
discards error codes, so a denied request would be reported as an empty configuration.
"""

import threading
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from kafka import errors
from kafka.admin import AlterConfigOp, ConfigResourceType
from kafka.protocol.admin import (
    CreateTopicsRequest,
    DeleteRecordsRequest,
    DescribeConfigsRequest,
    DescribeTransactionsRequest,
    IncrementalAlterConfigsRequest,
)
from kafka.protocol.metadata import CoordinatorType, FindCoordinatorRequest

from consense.core.errors import ConsenseError
from consense.stream.kafka.client.errors import raise_for_error_code
from consense.stream.kafka.client.internals.cluster_connection import ClusterConnection
from consense.stream.kafka.client.types import Connection, Partition

SAFE_REPLICATION_FACTOR = 3
UNCLEAN_ELECTION, MIN_ISR = "unclean.leader.election.enable", "min.insync.replicas"
_POLICY_ERROR_CODES = (
    errors.PolicyViolationError.errno,
    errors.InvalidReplicationFactorError.errno,
    errors.InvalidConfigurationError.errno,
)


@dataclass(frozen=True)
class TopicSpec:
    """The parameters for creating a topic."""

    partition_count: int
    config: Mapping[str, str] = field(default_factory=dict)
    optional_config: Mapping[str, str] = field(default_factory=dict)
    """Settings that are omitted if the cluster rejects the request."""


@dataclass(frozen=True)
class TopicDescription:
    topic_id: str  # a UUID, which changes if the topic is recreated
    partitions: list[Partition]
    replica_count: int


class Admin:
    """Creates and inspects topics.

    The constructor blocks for up to 10 s, and each request is retried for up to 30 s. Every method except
    `close` can raise `BrokerError` (retriable) or `ConsenseError` (permanent).

    Args:
        connection: The cluster to connect to.
        stop: After this event is set, every wait for the broker ends within 3 s.
    """

    def __init__(self, connection: Connection, stop: threading.Event | None = None) -> None:
        self._connection = ClusterConnection(connection, stop).start()

    def describe_topics(self, names: Collection[str]) -> dict[str, TopicDescription]:
        """Return descriptions by name for the topics in `names` that exist."""
        metadata = self._connection.call_with_retries(
            lambda: self._connection.fetch_metadata(names), "describe topics"
        )
        return _convert_metadata(metadata)

    def create_missing_topics(self, specs: Mapping[str, TopicSpec]) -> dict[str, TopicDescription]:
        """Create the topics in `specs` that do not exist, and wait until every partition leader responds.

        Topics get no unclean leader election and, on a cluster of 3 or more brokers, 3 replicas of which 2 must be
        in sync. If the cluster rejects those settings, its defaults apply.

        Returns:
            Descriptions by name for all topics in `specs`. Existing topics are not changed.
        """
        connection, use_defaults = self._connection, False

        async def request_creation() -> dict[str, Any]:
            nonlocal use_defaults
            metadata = await connection.fetch_metadata(specs)
            is_replicated = not use_defaults and len(connection.cluster.brokers()) >= SAFE_REPLICATION_FACTOR
            replication_config = {} if use_defaults else {UNCLEAN_ELECTION: "false"}
            if is_replicated:
                replication_config[MIN_ISR] = "2"
            missing = [
                CreateTopicsRequest.CreatableTopic(
                    name=name,
                    num_partitions=spec.partition_count,
                    replication_factor=SAFE_REPLICATION_FACTOR if is_replicated else -1,
                    configs=[
                        *spec.config.items(),
                        *replication_config.items(),
                        *({} if use_defaults else spec.optional_config).items(),
                    ],
                )
                for name, spec in specs.items()
                if name not in metadata
            ]
            if not missing:
                return metadata
            controller = connection.cluster.controller
            request = CreateTopicsRequest(topics=missing, timeout_ms=10_000)
            response = await connection.send_request(request, controller.node_id if controller else None)
            if not use_defaults and any(topic.error_code in _POLICY_ERROR_CODES for topic in response.topics):
                use_defaults = True
                return await request_creation()
            for topic in response.topics:
                if topic.error_code != errors.TopicAlreadyExistsError.errno:
                    raise_for_error_code(topic.error_code, topic.name, topic.error_message)
            # This error is retriable, so the next attempt fetches the metadata again.
            raise errors.LeaderNotAvailableError("the new topics are not in the metadata yet")

        topics = _convert_metadata(connection.call_with_retries(request_creation, "create topics"))
        self.fetch_beginning_offsets(partition for topic in topics.values() for partition in topic.partitions)
        return topics

    def fetch_topic_config(self, name: str, keys: Collection[str]) -> dict[str, str]:
        """Return the effective values of the configuration `keys` of the topic `name`."""

        async def request_config() -> dict[str, str]:
            resource = DescribeConfigsRequest.DescribeConfigsResource(
                resource_type=ConfigResourceType.TOPIC, resource_name=name, configuration_keys=list(keys)
            )
            response = await self._connection.send_request(DescribeConfigsRequest(resources=[resource]))
            [result] = response.results
            raise_for_error_code(result.error_code, name, result.error_message)
            return {entry.name: entry.value for entry in result.configs}

        return self._connection.call_with_retries(request_config, f"read the configuration of {name}")

    def alter_topic_config(self, name: str, config: Mapping[str, str]) -> None:
        """Set the keys in `config` on the topic `name`. Its other settings are not changed."""

        async def request_change() -> None:
            entries = [(key, AlterConfigOp.SET, value) for key, value in config.items()]
            request = IncrementalAlterConfigsRequest(
                resources=[(ConfigResourceType.TOPIC, name, entries)], validate_only=False
            )
            [result] = (await self._connection.send_request(request)).responses
            raise_for_error_code(result.error_code, name, result.error_message)

        self._connection.call_with_retries(request_change, "alter them")

    def fetch_beginning_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """Return the log start offset of each of `partitions`."""
        return self._connection.fetch_beginning_offsets(partitions)

    def delete_records(self, partition: Partition, offset: int) -> None:
        """Advance the log start offset of `partition` to `offset`, if it is lower."""
        name, index = partition

        async def request_deletion() -> None:
            topic = (await self._connection.fetch_metadata([name])).get(name)
            leaders = {each.partition_index: each.leader_id for each in topic.partitions} if topic else {}
            if leaders.get(index, -1) < 0:
                raise errors.LeaderNotAvailableError(name)
            request = DeleteRecordsRequest(topics=[(name, [(index, offset)])], timeout_ms=5000)
            [[result]] = (
                each.partitions
                for each in (await self._connection.send_request(request, leaders[index])).topics
            )
            # A new leader's high watermark may still be below `offset`.
            if result.error_code == errors.OffsetOutOfRangeError.errno:
                raise errors.LeaderNotAvailableError(name)
            raise_for_error_code(result.error_code, name)

        self._connection.call_with_retries(request_deletion, f"delete old records of {name}")

    def has_records(self, name: str) -> bool:
        """Return whether the topic `name` exists and contains any record, committed or not."""
        topic = self.describe_topics([name]).get(name)
        partitions = topic.partitions if topic else []
        beginnings = self.fetch_beginning_offsets(partitions)
        return beginnings != self._connection.fetch_end_offsets(partitions, stable=False)

    def find_unstable_partitions(self, partitions: Collection[Partition]) -> list[Partition]:
        """Return the members of `partitions` that contain an open transaction."""
        stable_offsets = self._connection.fetch_end_offsets(partitions, stable=True)
        high_watermarks = self._connection.fetch_end_offsets(partitions, stable=False)
        return [
            partition for partition in partitions if stable_offsets[partition] < high_watermarks[partition]
        ]

    def fetch_transaction_state(self, transactional_id: str) -> str | None:
        """Return the coordinator's state of `transactional_id`, or None if it is unknown, as before Kafka 3.0."""
        connection = self._connection

        async def request_state() -> str | None:
            coordinator = await connection.send_request(
                FindCoordinatorRequest(
                    key=transactional_id, key_type=CoordinatorType.TRANSACTION.value, max_version=3
                )
            )
            raise_for_error_code(coordinator.error_code, transactional_id)
            request = DescribeTransactionsRequest(transactional_ids=[transactional_id])
            with suppress(errors.TransactionalIdNotFoundError, errors.UnsupportedVersionError):
                [state] = (await connection.send_request(request, coordinator.node_id)).transaction_states
                raise_for_error_code(state.error_code, transactional_id)
                return str(state.transaction_state)
            return None

        return connection.call_with_retries(request_state, "start transactions")

    def close(self) -> None:
        """Close the connections. Blocks for at most 0.5 s and does not raise."""
        self._connection.close()


def _convert_metadata(metadata: Mapping[str, Any]) -> dict[str, TopicDescription]:
    if names := [name for name, topic in metadata.items() if not topic.topic_id]:
        raise ConsenseError(
            f"the broker reports no topic id for {names[0]}, so a recreated topic would not be detected; "
            "use Kafka 2.8 or later, with an inter.broker.protocol.version of at least 2.8"
        )
    return {
        name: TopicDescription(
            str(topic.topic_id),
            [(name, partition.partition_index) for partition in topic.partitions],
            min(len(partition.replica_nodes) for partition in topic.partitions),
        )
        for name, topic in metadata.items()
    }
