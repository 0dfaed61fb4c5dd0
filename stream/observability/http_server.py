"""The worker's HTTP server: `/metrics`, `/healthz` and `/readyz`."""

import socket
import threading
from http import HTTPStatus
from http.server import ThreadingHTTPServer

from prometheus_client import MetricsHandler, disable_created_metrics

from consense.core.errors import ConsenseError
from consense.stream.observability.metrics import Metrics


def start_http_server(metrics: Metrics, host: str, port: int) -> ThreadingHTTPServer:
    """Serve `metrics` on `host` and `port`, from a daemon thread that runs until the process exits.

    Raises:
        ConsenseError: If the address cannot be bound.
    """
    # Otherwise each counter also exports a `_created` series.
    disable_created_metrics()  # type: ignore[no-untyped-call]
    health_checks = {"/healthz": metrics.get_liveness_error, "/readyz": metrics.get_readiness_error}

    class Handler(MetricsHandler):
        registry = metrics.registry
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                super().do_GET()
            elif path not in health_checks:
                self._send_text(HTTPStatus.NOT_FOUND, "try /metrics, /healthz or /readyz")
            elif check_error := health_checks[path]():
                self._send_text(HTTPStatus.SERVICE_UNAVAILABLE, check_error)
            else:
                self._send_text(HTTPStatus.OK, "ok")

        def _send_text(self, status: HTTPStatus, text: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.end_headers()
            self.wfile.write(f"{text}\n".encode())

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, *_: object) -> None:
            """Suppress the traceback that is printed when a client disconnects."""

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise ConsenseError(f"cannot serve metrics on {host}, port {port}: {error.strerror}") from None
    threading.Thread(target=server.serve_forever, name="http-server", daemon=True).start()
    return server
