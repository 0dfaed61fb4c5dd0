"""A deployment on the test broker, controlled through the CLI and inspected with kcat."""

import json
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from urllib.request import urlopen

import pytest
from helpers import CONSENSE_COMMAND, run_consense, summarize_verdicts
from prometheus_client.parser import text_string_to_metric_families


def wait_until(condition, timeout_s=90, pause_s=0.2):
    """Call `condition` every `pause_s` seconds and return its first truthy result. Fail after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_s} s"
        time.sleep(pause_s)
    return result


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def get_metric_value(port, name):
    """Return the sum of the `consense_{name}` samples served on `port`, or 0 if the request fails."""
    with suppress(OSError), urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"consense_{name}"
        )
    return 0


def require_program(program):
    """Skip the test if `program` is not on PATH. In CI, fail instead."""
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"requires {program}")


class DeploymentFixture:
    """Runs commands against the topics under `prefix`. Worker state and logs are stored in `directory`."""

    def __init__(self, broker, prefix, directory):
        self.bootstrap, self.prefix, self.directory = broker.bootstrap, prefix, directory
        self.connection_arguments = ["--bootstrap", self.bootstrap, "--prefix", prefix]

    def run_command(self, command, *arguments, **options):
        return run_consense(*command.split(), *arguments, *self.connection_arguments, **options)

    def run_until_idle(self, *arguments, **options):
        return self.run_command(
            "run", "--until-idle", "--state-dir", self.directory / "state", *arguments, **options
        )

    def summarize_export(self):
        return summarize_verdicts(self.run_command("export").stdout)

    @contextmanager
    def start_worker(self, *arguments, name="state", status=0):
        """Run a worker in the background. On exit, terminate it and assert that its exit code is `status`."""
        command = [
            *CONSENSE_COMMAND,
            "run",
            *self.connection_arguments,
            "--state-dir",
            self.directory / name,
            *arguments,
        ]
        with (self.directory / f"{name}.log").open("a") as log:
            process = subprocess.Popen(list(map(str, command)), stderr=log)
        try:
            yield process
            process.terminate()
            assert process.wait(60) == status, self.read_log(name)
        finally:
            process.kill()
            process.wait()

    def read_log(self, name="state"):
        return (self.directory / f"{name}.log").read_text()

    def run_kcat(self, topic, *arguments, **options):
        require_program("kcat")
        command = ["kcat", "-b", self.bootstrap, "-t", f"{self.prefix}.{topic}", *arguments]
        return subprocess.run(command, capture_output=True, timeout=120, **options)

    def produce(self, lines, *arguments, topic="answers"):
        disable_sticky_partitioning = "-X", "sticky.partitioning.linger.ms=0"
        self.run_kcat(
            topic,
            "-P",
            *disable_sticky_partitioning,
            *arguments,
            input=b"".join(line + b"\n" for line in lines),
            check=True,
        )

    def read_records(self, topic):
        result = self.run_kcat(topic, "-C", "-e", "-J", "-X", "fetch.wait.max.ms=10")
        return [json.loads(line) for line in result.stdout.decode(errors="replace").splitlines()]

    def read_verdicts(self):
        return [json.loads(record["payload"]) for record in self.read_records("verdicts")]

    def read_latest_verdicts(self):
        """Return the last verdict of each key, and assert that its revisions are strictly increasing."""
        latest_by_key = {}
        for verdict in self.read_verdicts():
            key = verdict["entity"], verdict["slot"]
            assert key not in latest_by_key or latest_by_key[key]["revision"] < verdict["revision"]
            latest_by_key[key] = verdict
        return list(latest_by_key.values())
