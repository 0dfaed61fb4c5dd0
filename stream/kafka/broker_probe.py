"""Monitors whether Kafka is reachable, and logs each change.

The worker's clients retry without logging and need long timeouts, so the probe uses a separate connection.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from consense.core.errors import ConsenseError
from consense.stream.kafka.client.errors import BrokerError
from consense.stream.kafka.client.probe import ReachabilityProbe
from consense.stream.kafka.client.types import Connection

log = logging.getLogger(__name__)

PROBE_INTERVAL_S, PROBE_TIMEOUT_S = 2.0, 3.0


@contextmanager
def monitor_broker(connection: Connection, on_result: Callable[[bool], None]) -> Iterator[None]:
    """Probe the cluster on a background thread while the context is active.

    Args:
        connection: The bootstrap servers and client options.
        on_result: Called on that thread after each probe, with whether a broker responded.
    """
    stop = threading.Event()
    # A daemon thread that is never joined, so that it cannot delay shutdown.
    threading.Thread(
        target=_run_probes, args=(connection, on_result, stop), name="broker-probe", daemon=True
    ).start()
    try:
        yield
    finally:
        stop.set()


def _run_probes(connection: Connection, on_result: Callable[[bool], None], stop: threading.Event) -> None:
    last_response_s, is_reachable = time.monotonic(), True
    with closing(ReachabilityProbe(connection, stop, PROBE_TIMEOUT_S)) as probe:
        while not stop.is_set():
            try:
                probe.check_reachable()
            except BrokerError:
                if is_reachable:
                    log.warning("Kafka at %s is unreachable; retrying", connection.bootstrap)
                is_reachable = False
            except ConsenseError:
                return  # Not retriable. The worker receives the same error and reports it.
            else:
                if not is_reachable:
                    outage_s = time.monotonic() - last_response_s
                    log.info("Kafka at %s is reachable after %.0f s", connection.bootstrap, outage_s)
                last_response_s, is_reachable = time.monotonic(), True
            on_result(is_reachable)
            stop.wait(PROBE_INTERVAL_S)
