"""Checks that a cluster is reachable, on a dedicated connection with a short timeout."""

import threading

from consense.stream.kafka.client.internals.cluster_connection import ClusterConnection
from consense.stream.kafka.client.types import Connection


class ReachabilityProbe:
    """Sends empty metadata requests.

    Args:
        connection: The bootstrap servers and client options.
        stop: Cancels a request in progress when set.
        timeout_s: Timeout for connecting, and for each request.
    """

    def __init__(self, connection: Connection, stop: threading.Event, timeout_s: float) -> None:
        self._connection, self._stop, self._timeout_s = connection, stop, timeout_s
        self._cluster: ClusterConnection | None = None

    def check_reachable(self) -> None:
        """Block until a broker responds.

        Raises:
            BrokerError: If no broker responds within the timeout.
            ConsenseError: On an error that is not retriable, such as an authentication failure.
        """
        # The connection is reused: its metadata lists the other brokers, in case the bootstrap broker fails.
        self._cluster = cluster = (
            self._cluster
            or ClusterConnection(self._connection, self._stop, connect_timeout_s=self._timeout_s).start()
        )
        cluster.call_with_retries(lambda: cluster.fetch_metadata([]), "reach Kafka", self._timeout_s)

    def close(self) -> None:
        """Close the connection, if one was opened."""
        if self._cluster:
            self._cluster.close()
