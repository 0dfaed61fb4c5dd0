"""A Kafka broker for tests and benchmarks: one KRaft node on loopback, run from the Apache jars.

`python tests/broker.py [--port 9092]` runs it in the foreground until Ctrl-C.
"""

import argparse
import contextlib
import fcntl
import hashlib
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

POM = Path(__file__).resolve().with_name("pom.xml")
CACHE = POM.parent.parent / ".cache"
START_TIMEOUT_S = 180

PROPERTIES = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 500,
    "log.cleaner.backoff.ms": 200,
    "log.cleaner.dedupe.buffer.size": 16 << 20,
    "log.initial.task.delay.ms": 100,
    # A killed broker can register again only after its previous session expires.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 4000,
}


CRASH_SAFE_PROPERTIES = {"transaction.abort.timed.out.transaction.cleanup.interval.ms": 10_000}
"""Kafka's default. A broker that aborts a transaction during startup loses the markers, and only a restarted
worker writes them again."""


def find_missing_programs() -> list[str]:
    return [name for name in ("java", "mvn") if shutil.which(name) is None]


def fetch_jars() -> Path:
    """Return the directory of the broker's jars. Maven downloads them on first use."""
    jar_directory = CACHE / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:12]}"
    CACHE.mkdir(exist_ok=True)
    with (CACHE / "kafka.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not jar_directory.exists():
            staging_directory = jar_directory.with_suffix(".partial")
            goal = ["dependency:copy-dependencies", f"-DoutputDirectory={staging_directory}"]
            subprocess.run(["mvn", "-q", "-B", "-f", POM, *goal], check=True)
            staging_directory.rename(jar_directory)
    return jar_directory


def find_free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in sockets]


class ServerContext:
    """A context manager that calls the subclass's `start` on entry, and its `kill` on exit or if `start` fails."""

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()


class Broker(ServerContext):
    """A broker process. After `stop` or `kill`, `start` reuses the same data and ports."""

    def __init__(
        self,
        directory: Path,
        extra_properties: Mapping[str, object] | None = None,
        port: int | None = None,
        listeners: Sequence[str] = (),
        *,
        controller_port: int | None = None,
        heap_mib: int = 1024,
    ) -> None:
        """Write the broker's configuration file.

        Args:
            directory: Directory for the configuration, data and log.
            extra_properties: Broker properties that override the defaults.
            port: Port of the PLAINTEXT listener. The default is a free port.
            listeners: Names of additional listeners. `self.ports` maps each name to its port.
            controller_port: Port of the CONTROLLER listener. The default is a free port.
            heap_mib: Maximum size of the JVM's heap.
        """
        default_port, default_controller_port, *ports = find_free_ports(2 + len(listeners))
        controller_port = controller_port or default_controller_port
        self._heap_mib = heap_mib
        self.ports = dict(zip(listeners, ports))
        extra_listeners = "".join(
            f",{name}://127.0.0.1:{listener_port}" for name, listener_port in self.ports.items()
        )
        self.bootstrap = f"127.0.0.1:{port or default_port}"
        self.directory = Path(directory)
        self.log = self.directory / "broker.log"
        self._config_path = self.directory / "server.properties"
        self._process: subprocess.Popen[bytes] | None = None
        properties = {
            **PROPERTIES,
            "log.dirs": self.directory / "data",
            "listeners": f"PLAINTEXT://{self.bootstrap},CONTROLLER://127.0.0.1:{controller_port}{extra_listeners}",
            "controller.quorum.voters": f"1@127.0.0.1:{controller_port}",
            **(extra_properties or {}),
        }
        self.directory.mkdir(parents=True, exist_ok=True)
        self._config_path.write_text("".join(f"{name}={value}\n" for name, value in properties.items()))

    def start(self) -> None:
        """Start the broker and block until it accepts requests."""
        if self._process is not None:
            return
        if not (self.directory / "data" / "meta.properties").exists():
            options = ["--cluster-id", "Y29uc2Vuc2UtYnJva2VyMQ", "--config", str(self._config_path)]
            if self._start_java("kafka.tools.StorageTool", "format", *options).wait():
                raise RuntimeError(f"formatting the broker's storage failed:\n{self._read_log_tail()}")
        log_offset = self.log.stat().st_size
        self._process = self._start_java("kafka.Kafka", str(self._config_path))
        deadline = time.monotonic() + START_TIMEOUT_S
        while b"Kafka Server started" not in self.log.read_bytes()[log_offset:]:
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise RuntimeError(f"the broker did not start:\n{self._read_log_tail()}")
            time.sleep(0.1)

    def stop(self) -> None:
        """Shut down gracefully with SIGTERM, and send SIGKILL after 30 s."""
        if self._process is not None:
            self._process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(30)
        self.kill()

    def kill(self) -> None:
        """Simulate a crash with SIGKILL."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    @contextlib.contextmanager
    def suspend_process(self) -> Iterator[None]:
        """Suspend the broker with SIGSTOP. Connections stay open, and requests get no response."""
        assert self._process is not None
        process = self._process
        process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            process.send_signal(signal.SIGCONT)

    def _start_java(self, *arguments: str) -> subprocess.Popen[bytes]:
        # The C1 compiler and the serial collector minimize the broker's CPU use on a small machine.
        options = [f"-Xmx{self._heap_mib}m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        options += ["-Dorg.slf4j.simpleLogger.showDateTime=true", "-cp", f"{fetch_jars()}/*"]
        with self.log.open("ab") as log:
            return subprocess.Popen(
                ["java", *options, *arguments], stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def _read_log_tail(self) -> str:
        return self.log.read_text(errors="replace")[-4000:]


def main() -> None:
    parser = argparse.ArgumentParser(description="Run a temporary Kafka broker on loopback, until Ctrl-C.")
    parser.add_argument("--port", type=int, default=9092)
    port = parser.parse_args().port
    if missing := find_missing_programs():
        parser.exit(1, f"The broker requires Java 25 and Maven 3.10; not found: {', '.join(missing)}\n")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (
        contextlib.suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="consense-broker-") as directory,
        Broker(Path(directory), port=port) as broker,
    ):
        print(
            f"Kafka listens on {broker.bootstrap} and logs to {broker.log}. Ctrl-C deletes its data.",
            flush=True,
        )
        signal.pause()


if __name__ == "__main__":
    main()
