"""`consense run`: starts a Kafka worker."""

import logging
import os
import signal
import sys
import threading
import time
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import click

from consense.core.errors import ConsenseError
from consense.stream.cli import options
from consense.stream.cli.help_sections import SectionedCommand
from consense.stream.cli.options import define_setting
from consense.stream.defaults import BUFFER_MIB, WINDOW_GAP_S, WINDOW_MAX_AGE_S

_SECONDS = click.FloatRange(0, 1e9)
SHUTDOWN_TIMEOUT_S = 8.0


def _install_signal_handlers() -> threading.Event:
    """Return an event that SIGTERM and SIGINT set. The process exits at most `SHUTDOWN_TIMEOUT_S` later."""
    stop = threading.Event()
    # Setting the event in the handler could deadlock: the interrupted code may hold the event's lock.
    signals: SimpleQueue[int] = SimpleQueue()

    def enforce_shutdown() -> None:
        signals.get()
        stop.set()
        time.sleep(SHUTDOWN_TIMEOUT_S)
        # Equivalent to a crash: the broker aborts the open transaction, and the last checkpoint remains.
        try:
            logging.warning("shutdown timed out; uncommitted records will be reprocessed")
        finally:
            os._exit(0)

    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, lambda received, _: signals.put(received))
    threading.Thread(target=enforce_shutdown, name="shutdown", daemon=True).start()
    return stop


@click.command(cls=SectionedCommand)
@options.deployment
@options.model
@define_setting(
    "--partitions", type=click.IntRange(1), metavar="N", help="Partitions of new topics. [default: 8]"
)
@define_setting(
    "--state-dir",
    type=click.Path(path_type=Path),
    help="The directory of the local stores. [default: ~/.local/state/consense/PREFIX]",
)
@define_setting(
    "--gap",
    type=_SECONDS,
    default=WINDOW_GAP_S,
    metavar="SECONDS",
    help="Close a window after this long without input.",
)
@define_setting(
    "--max-age",
    type=_SECONDS,
    default=WINDOW_MAX_AGE_S,
    metavar="SECONDS",
    help="Close a window this long after it opened.",
)
@define_setting(
    "--buffer-mib",
    type=click.IntRange(1),
    default=BUFFER_MIB,
    metavar="N",
    help="Close windows early when open windows exceed this size.",
)
@define_setting(
    "--until-idle/--forever", default=False, help="Process all input, close all windows, rescore and exit."
)
@define_setting(
    "--skip-deleted/--no-skip-deleted", default=False, help="Skip input that was deleted before it was read."
)
@define_setting(
    "--instance-id", metavar="NAME", help="Static group member id, for restarts without a rebalance."
)
@define_setting(
    "--session-timeout",
    type=_SECONDS,
    default=10,
    metavar="SECONDS",
    help="Time without heartbeats before a worker's partitions are reassigned.",
)
@define_setting(
    "--metrics-port", type=click.IntRange(1, 65535), metavar="N", help="Serve /metrics, /healthz and /readyz."
)
@define_setting(
    "--metrics-host", default="127.0.0.1", metavar="ADDRESS", help="Bind address for --metrics-port."
)
@define_setting(
    "--metrics-systems",
    type=click.IntRange(0),
    default=100,
    metavar="N",
    help="Maximum number of systems with separate metric series.",
)
@define_setting(
    "--metrics-slots",
    type=click.IntRange(0),
    default=100,
    metavar="N",
    help="Maximum number of slots with separate metric series.",
)
@define_setting(
    "--log-format", type=click.Choice(["text", "json"]), default="text", help="The format of log lines."
)
@define_setting(
    "--log-level",
    type=click.Choice(["info", "warning", "error"], case_sensitive=False),
    default="info",
    help="The lowest level to log.",
)
@options.schema_and_limits
def run(**settings: Any) -> None:
    """Validate the answers on a topic. For more throughput, start more workers with the same prefix."""
    stop = _install_signal_handlers()

    from consense.stream.observability.logging import configure_logging

    configure_logging(settings["log_format"], settings["log_level"])
    try:
        _start_worker(settings, stop)
    except Exception as error:
        if settings["log_format"] == "text":
            raise
        logging.error("%s", error, exc_info=not isinstance(error, ConsenseError))
        sys.exit(1)


def _start_worker(settings: options.Settings, stop: threading.Event) -> None:
    from consense.stream.engine.journal import Windowing
    from consense.stream.kafka.broker_probe import monitor_broker
    from consense.stream.kafka.worker.worker import WorkerConfig, run_worker
    from consense.stream.observability.http_server import start_http_server
    from consense.stream.observability.metrics import Metrics

    state_home = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    config = WorkerConfig(
        deployment=options.build_deployment(settings),
        pipeline=options.build_pipeline_config(settings),
        windowing=Windowing(
            round(settings["gap"] * 1000), round(settings["max_age"] * 1000), settings["buffer_mib"] << 20
        ),
        state_directory=settings["state_dir"] or state_home / "consense" / settings["prefix"],
        partition_count=settings["partitions"],
        until_idle=settings["until_idle"],
        instance_id=settings["instance_id"],
        session_timeout_s=settings["session_timeout"],
        skip_deleted=settings["skip_deleted"],
    )
    metrics = Metrics(settings["metrics_systems"], settings["metrics_slots"])
    if port := settings["metrics_port"]:
        start_http_server(metrics, settings["metrics_host"], port)

    def record_probe_result(is_reachable: bool) -> None:
        metrics.is_broker_reachable = is_reachable

    with monitor_broker(config.deployment.connection, record_probe_result):
        run_worker(config, config.deployment.client_factory, metrics, stop)
