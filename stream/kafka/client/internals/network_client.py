"""Adapts kafka-python's network client so that its sender retries while a broker is unavailable."""

from kafka import errors
from kafka.net.compat import KafkaNetClient

# A connection attempt continues after this timeout, while the sender checks whether the coordinator moved.
READY_TIMEOUT_MS = 1000
RETRY_BACKOFF_MS = 50


class NetworkClient(KafkaNetClient):  # type: ignore[misc]
    """Reports an unavailable broker as not ready. The base class raises an exception (defect 8)."""

    def maybe_connect(self, node_id: int | str, **options: object) -> None:
        """Start a connection to `node_id`, or a metadata refresh if its address is unknown."""
        try:
            super().maybe_connect(node_id, **options)
        except errors.UnknownBrokerIdError:
            # After an exception the sender skips its poll, so it would never receive new metadata.
            self.cluster.request_update()

    def await_ready(self, node_id: int | str, timeout_ms: float = READY_TIMEOUT_MS) -> bool:
        """Return whether `node_id` accepts requests. If not, the sender queues its request again."""
        try:
            return bool(super().await_ready(node_id, min(timeout_ms, READY_TIMEOUT_MS)))
        except errors.KafkaError:
            self.poll(RETRY_BACKOFF_MS)
            return False
