"""Connections to a cluster, on which every wait has a timeout and can be interrupted."""

import contextlib
import threading
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable
from typing import Any, Self

from kafka import KafkaConsumer, errors
from kafka.net.selector import NetworkSelector
from kafka.protocol.consumer import ListOffsetsRequest
from kafka.protocol.metadata import MetadataRequest

from consense.core.errors import ConsenseError
from consense.stream.kafka.client.errors import (
    BrokerError,
    get_error_hint,
    raise_for_error_code,
    translate_error,
    translate_errors,
)
from consense.stream.kafka.client.internals.connection_manager import ConnectionManager
from consense.stream.kafka.client.internals.network_client import NetworkClient
from consense.stream.kafka.client.internals.position_validation import retry_discarded_validations
from consense.stream.kafka.client.options import check_option_names
from consense.stream.kafka.client.types import Connection, Partition, format_partition

CONNECT_TIMEOUT_S = 10.0
# Longer than a crashed worker's transaction stays open: its 10 s timeout plus the broker's 10 s check interval.
OPERATION_TIMEOUT_S = 30.0
# After `stop` is set, a pending operation has this long to complete.
STOP_GRACE_S = 2.0
CLOSE_TIMEOUT_S = 1.0
WAIT_INTERVAL_S = 0.2

_EARLIEST_TIMESTAMP, _LATEST_TIMESTAMP = -2, -1
_DEFAULT_OPTIONS = {
    "client_id": "consense",
    "request_timeout_ms": 15_000,
    "retry_backoff_ms": 50,
    "reconnect_backoff_max_ms": 1000,
    "receive_message_max_bytes": 100_000_000,
}


class ClusterConnection:
    """An event loop and its broker connections. Call `start` or `create_client` to start the I/O thread.

    The constructor blocks until it is connected.

    Args:
        connection: The cluster to connect to. Its options override `client_options`.
        stop: After this event is set, every wait ends within about `STOP_GRACE_S`.
        connect_timeout_s: Defaults to `CONNECT_TIMEOUT_S`.
        **client_options: kafka-python options.
    """

    def __init__(
        self,
        connection: Connection,
        stop: threading.Event | None,
        connect_timeout_s: float | None = None,
        **client_options: Any,
    ) -> None:
        check_option_names(connection.options)
        self.bootstrap = connection.bootstrap
        self._stop = stop or threading.Event()
        self._options = {
            **_DEFAULT_OPTIONS,
            **client_options,
            **connection.options,
            "bootstrap_servers": connection.bootstrap,
            "allow_auto_create_topics": False,
            "metrics_enabled": False,
        }
        # Disable slow-task warnings: the I/O thread often waits for the GIL while the engine runs.
        self.loop = NetworkSelector(slow_task_threshold_secs=0)
        try:
            self._manager = ConnectionManager(self.loop, **self._options)
        except ValueError as error:
            self.loop.close()
            raise ConsenseError(
                f"invalid broker address {self.bootstrap!r}: {error}; use HOST:PORT"
            ) from error
        self.cluster = self._manager.cluster
        try:
            self._connect(connect_timeout_s or CONNECT_TIMEOUT_S)
        except BaseException:
            self.close()
            raise

    def _connect(self, timeout_s: float) -> None:
        future = self._manager.bootstrap_async()

        def poll_future(wait_s: float) -> bool:
            self.loop.poll(wait_s * 1000, future)
            return bool(future.is_done)

        self.wait_until(poll_future, "connect", timeout_s)
        if future.failed():
            raise translate_error(future.exception, f"connect to {self.bootstrap}")

    def start(self) -> Self:
        """Start the I/O thread."""
        self.loop.start()
        return self

    def create_client(self, client_class: Any) -> Any:
        """Return a `KafkaConsumer` or `KafkaProducer` (`client_class`) that uses these connections."""
        options = {
            name: value for name, value in self._options.items() if name in client_class.DEFAULT_CONFIG
        }
        options["kafka_client"] = lambda **_: NetworkClient(self.loop, self._manager)
        try:
            client = client_class(**options)
        except (errors.KafkaError, ValueError, TypeError) as error:
            self.close()
            raise ConsenseError(f"cannot start a Kafka client: {error}; check the Kafka options") from error
        if isinstance(client, KafkaConsumer):
            retry_discarded_validations(client)
        return client

    @property
    def is_stopping(self) -> bool:
        return self._stop.is_set()

    @property
    def metadata_refreshed_at(self) -> float:
        """The `time.monotonic()` value of the last successful metadata refresh."""
        return float(self.cluster._last_successful_refresh_ms / 1000)

    def raise_if_rejected(self) -> None:
        """Raise `ConsenseError` if the last connection attempt failed with a permanent error."""
        if (error := self._manager.connect_error) and get_error_hint(error):
            raise translate_error(error, f"connect to {self.bootstrap}")

    def wait_until(
        self, condition: Callable[[float], bool], action: str, timeout_s: float | None = None
    ) -> None:
        """Call `condition` until it returns true.

        Args:
            condition: Receives the number of seconds for which it may block.
            action: The verb phrase that follows "cannot" in an error message.
            timeout_s: Defaults to `OPERATION_TIMEOUT_S`.

        Raises:
            BrokerError: The timeout or the stop grace period elapsed.
            ConsenseError: The broker permanently rejected the connection.
        """
        deadline = time.monotonic() + (OPERATION_TIMEOUT_S if timeout_s is None else timeout_s)
        while not condition(WAIT_INTERVAL_S):
            self.raise_if_rejected()
            if self.is_stopping:
                deadline = min(deadline, time.monotonic() + STOP_GRACE_S)
            if time.monotonic() >= deadline:
                raise self.build_timeout_error(action)

    def build_timeout_error(self, action: str) -> BrokerError:
        """Return the error for a timeout of `action`, including the last connection failure."""
        cause = self._manager.describe_failure()
        return BrokerError(f"cannot {action}: timed out waiting for Kafka at {self.bootstrap}{cause}")

    def call_with_retries[T](
        self, operation: Callable[[], Awaitable[T]], action: str, timeout_s: float | None = None
    ) -> T:
        """Run `operation` on the I/O thread, retry it after retriable errors, and return its result.

        `action`, `timeout_s` and the exceptions are as for `wait_until`. Other errors are translated.
        """
        finished = threading.Event()
        last_error: Exception | None = None

        async def retry_operation() -> T | None:
            nonlocal last_error
            while not finished.is_set():
                try:
                    return await operation()
                except (errors.RetriableError, errors.UnknownBrokerIdError, OSError) as error:
                    last_error = error
                    self.cluster.request_update()
                    await self.loop.sleep(self._options["retry_backoff_ms"] / 1000)
            return None

        future = self.loop.call_soon_with_future(retry_operation).add_both(lambda _: finished.set())
        try:
            self.wait_until(finished.wait, action, timeout_s)
        except BrokerError:
            if isinstance(cause := last_error, errors.BrokerResponseError):
                raise translate_error(cause, action) from cause
            raise
        finally:
            finished.set()
        with translate_errors(action):
            if future.failed():
                raise future.exception
        result: T = future.value
        return result

    async def send_request(self, request: Any, node_id: int | None = None) -> Any:
        """Send `request` to the broker `node_id`, by default the least loaded one. Return the response."""
        return await self._manager.send(request, node_id=node_id)

    async def fetch_metadata(self, names: Collection[str]) -> dict[str, Any]:
        """Return uncached metadata by name for the topics in `names` that exist."""
        request = MetadataRequest(
            topics=[MetadataRequest.MetadataRequestTopic(name=name) for name in names],
            allow_auto_topic_creation=False,
        )
        metadata = {}
        for topic in (await self.send_request(request)).topics:
            if topic.error_code != errors.UnknownTopicOrPartitionError.errno:
                raise_for_error_code(topic.error_code, topic.name)
                metadata[topic.name] = topic
        return metadata

    def fetch_beginning_offsets(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        """Return the log start offset of each of `partitions`."""
        return self._fetch_offsets(partitions, _EARLIEST_TIMESTAMP, stable=False)

    def fetch_end_offsets(self, partitions: Iterable[Partition], *, stable: bool) -> dict[Partition, int]:
        """Return the last stable offsets of `partitions` if `stable`, otherwise their high watermarks."""
        return self._fetch_offsets(partitions, _LATEST_TIMESTAMP, stable=stable)

    def _fetch_offsets(
        self, partitions: Iterable[Partition], timestamp: int, *, stable: bool
    ) -> dict[Partition, int]:
        requested = set(partitions)
        PartitionQuery = ListOffsetsRequest.ListOffsetsTopic.ListOffsetsPartition

        async def request_offsets() -> dict[Partition, int]:
            topics = await self.fetch_metadata({topic for topic, _ in requested})
            leaders = {
                (name, partition.partition_index): partition.leader_id
                for name, topic in topics.items()
                for partition in topic.partitions
            }
            queries: dict[int, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
            for name, index in requested:
                if leaders.get((name, index), -1) < 0:
                    raise errors.LeaderNotAvailableError(format_partition((name, index)))
                queries[leaders[name, index]][name].append(
                    PartitionQuery(partition_index=index, timestamp=timestamp)
                )
            offsets = {}
            for leader, by_topic in queries.items():
                request = ListOffsetsRequest(
                    replica_id=-1, isolation_level=int(stable), topics=list(by_topic.items()), max_version=7
                )
                for topic in (await self.send_request(request, leader)).topics:
                    for result in topic.partitions:
                        partition = topic.name, result.partition_index
                        raise_for_error_code(result.error_code, format_partition(partition))
                        offsets[partition] = result.offset
            return offsets

        return self.call_with_retries(request_offsets, "list offsets") if requested else {}

    def close(self) -> None:
        """Stop the I/O thread, waiting for at most 0.5 s, and close the connections."""
        self.loop.stop(timeout_ms=500)
        # If the I/O thread is blocked in a DNS lookup, the loop cannot be closed. The thread is a daemon.
        with contextlib.suppress(RuntimeError):
            self._manager.close()
            self.loop.close()
