"""Transports with 1 MiB reads. kafka-python reads 4 KiB at a time and reacquires the GIL after each read."""

import ssl
from typing import Any

from kafka import errors
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport

from consense.stream.kafka.client.errors import TlsExpectedError

_READ_BYTES = 1 << 20
_TLS_RECORD_BYTES = 16 << 10
_TLS_ALERT = b"\x15\x03"

_ReceiveResult = tuple[bytes, Exception | None]


class PlaintextTransport(KafkaTCPTransport):  # type: ignore[misc]
    _has_received_data = False

    def _sock_recv(self) -> _ReceiveResult:
        try:
            data = self._sock.recv(_READ_BYTES)
        except BlockingIOError:
            return b"", None
        except OSError as error:
            return b"", errors.KafkaConnectionError(error)
        if not self._has_received_data and data.startswith(_TLS_ALERT):
            return b"", TlsExpectedError("the broker expects TLS")
        self._has_received_data = True
        return data, None if data else errors.KafkaConnectionError("socket disconnected")


class TlsTransport(KafkaSSLTransport):  # type: ignore[misc]
    async def perform_handshake(self, timeout_at: float | None) -> None:
        """Perform the TLS handshake by the deadline `timeout_at`. kafka-python's handshake has no timeout."""
        while True:
            try:
                self._sock.do_handshake()
                return
            except ssl.SSLWantReadError:
                await self._net.wait_read(self._sock, timeout_at)
            except ssl.SSLWantWriteError:
                await self._net.wait_write(self._sock, timeout_at)

    def write(self, data: Any) -> None:
        # kafka-python slices the buffer after each 16 KiB sent. Slicing `bytes` would copy the remainder.
        super().write(memoryview(data))

    def _sock_recv(self) -> _ReceiveResult:
        """Read whole TLS records, because the selector does not detect data buffered inside OpenSSL."""
        records: list[bytes] = []
        connection_error = None
        try:
            for _ in range(_READ_BYTES // _TLS_RECORD_BYTES):
                if not (record := self._sock.recv(_TLS_RECORD_BYTES)):
                    connection_error = errors.KafkaConnectionError("socket disconnected")
                    break
                records.append(record)
        except BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError:
            pass
        except OSError as error:
            connection_error = errors.KafkaConnectionError(error)
        # Return the data first, since it can contain the reason for a disconnect. The next read fails again.
        return b"".join(records), None if records else connection_error
