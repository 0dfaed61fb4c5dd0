"""Extends kafka-python's connection manager with custom transports and connection diagnostics."""

import ssl
from typing import Any

from kafka import errors
from kafka.net.inet import create_connection
from kafka.net.manager import KafkaConnectionManager

from consense.stream.kafka.client.errors import format_error
from consense.stream.kafka.client.internals.transport import PlaintextTransport, TlsTransport


class ConnectionManager(KafkaConnectionManager):  # type: ignore[misc]
    """Records connection errors. The base class only logs them and retries, even for a wrong password."""

    connect_error: BaseException | None = None  # of the last connection attempt
    _was_disconnected = False  # whether the peer closed an established connection

    async def _connect(self, node: Any, conn: Any, **options: Any) -> None:
        await super()._connect(node, conn, **options)
        self.connect_error = conn.init_future.exception
        if self.connect_error is None:
            conn.close_future.add_errback(self._record_disconnect)

    def _record_disconnect(self, error: BaseException) -> None:
        self._was_disconnected = isinstance(error, errors.KafkaConnectionError)

    async def _build_transport(self, node: Any, timeout_at: float | None = None) -> Any:
        config = self.config
        sock = await create_connection(
            self._net,
            node.host,
            node.port,
            config["socket_options"],
            proxy_url=config["proxy_url"],
            timeout_at=timeout_at,
        )
        if not self.ssl_enabled:
            return PlaintextTransport(self._net, sock, host=node.host)
        transport = TlsTransport(self._net, sock, host=node.host, **config)
        try:
            await transport.perform_handshake(timeout_at)
        except (OSError, errors.KafkaError) as error:
            transport.abort()
            raise errors.KafkaConnectionError(f"the TLS handshake failed: {error}") from error
        return transport

    def describe_failure(self) -> str:
        """Return a parenthesized suffix for a timeout message, or "" if there is no known cause.

        A protocol mismatch is only suggested: a broker closes the connection without an error response both
        on a mismatch and on shutdown.
        """
        if error := self.connect_error:
            was_closed = isinstance(error.__cause__, ssl.SSLEOFError | ConnectionResetError)
            return f" ({format_error(error)}{'; check that this port uses TLS' if was_closed else ''})"
        uses_sasl = self.config["security_protocol"].startswith("SASL")
        if self._was_disconnected and not self.bootstrapped and not uses_sasl:
            return " (the broker disconnected after ApiVersions; check whether this port requires SASL)"
        return ""
