"""Shutdown on SIGTERM, and broker outages."""

import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from broker import CRASH_SAFE_PROPERTIES, Broker
from deployment_fixture import DeploymentFixture, find_free_port, get_metric_value, wait_until
from helpers import (
    encode_messages,
    generate_synthetic_messages,
    make_answer,
    run_consense,
    summarize_verdicts,
    write_lines,
)

OPTIONS = "--frozen", "--partitions", "2", "--gap", "1", "--session-timeout", "4"
UNREACHABLE_MESSAGE, REACHABLE_MESSAGE = "is unreachable; retrying", "is reachable after"
DETECTION_TIMEOUT_S = 10


def terminate_workers(*workers):
    deadline = time.monotonic() + 10
    for worker in workers:
        assert worker.poll() is None
        worker.terminate()
    assert [worker.wait(deadline - time.monotonic()) for worker in workers] == [0] * len(workers)


def assert_clean_shutdown(*logs):
    for log in logs:
        assert "Traceback" not in log and "shutdown timed out" not in log, log


@pytest.fixture(scope="module")
def backlog(tmp_path_factory):
    runs = write_lines(tmp_path_factory.mktemp("backlog") / "runs", generate_synthetic_messages(80)[0])
    return runs, summarize_verdicts(run_consense("validate", runs, "--frozen").stdout)


def start_busy_worker(stack, harness, runs):
    """Return a worker that is about to write, so that an immediate outage interrupts a transaction."""
    harness.run_command("replay", runs, "--partitions", 2)
    port = find_free_port()
    worker = stack.enter_context(harness.start_worker(*OPTIONS, "--metrics-port", port))
    wait_until(lambda: get_metric_value(port, "open_windows"), pause_s=0.01)
    return worker


def start_idle_worker(stack, harness):
    worker = stack.enter_context(harness.start_worker(*OPTIONS))
    wait_until(lambda: "holding" in harness.read_log())
    return worker


def start_initializing_worker(stack, harness):
    """Return a worker that has installed its signal handlers, but has not loaded the engine yet."""
    worker = stack.enter_context(harness.start_worker(*OPTIONS))
    status = Path(f"/proc/{worker.pid}/status")
    if status.exists():
        wait_until(lambda: int(status.read_text().split("SigCgt:")[1].split()[0], 16) >> 14 & 1, pause_s=0.01)
    else:
        time.sleep(2)
    return worker


def create_deployments(broker, prefix, directory, *names):
    for name in names:
        (directory / name).mkdir()
    return [DeploymentFixture(broker, f"{prefix}-{name}", directory / name) for name in names]


def test_sigterm_with_the_broker_up(broker, prefix, tmp_path, backlog):
    runs, expected = backlog
    idle, busy, new = create_deployments(broker, prefix, tmp_path, "idle", "busy", "new")
    with ExitStack() as stack:
        terminate_workers(start_idle_worker(stack, idle))
        terminate_workers(start_busy_worker(stack, busy, runs))
        terminate_workers(start_initializing_worker(stack, new))
    assert_clean_shutdown(idle.read_log(), busy.read_log(), new.read_log())
    busy.run_until_idle(*OPTIONS)
    assert summarize_verdicts(busy.read_latest_verdicts()) == expected


def test_worker_recovers_from_broker_outages_and_they_do_not_delay_sigterm(java, prefix, tmp_path, backlog):
    runs, expected = backlog
    broker = Broker(tmp_path / "broker", CRASH_SAFE_PROPERTIES)
    [long_running] = create_deployments(broker, prefix, tmp_path, "long-running")
    interrupted = []

    def run_outage(number, start_outage):
        names = (f"{kind}-{number}" for kind in ("idle", "busy", "new"))
        idle, busy, new = create_deployments(broker, prefix, tmp_path, *names)
        with ExitStack() as stack:
            workers = start_idle_worker(stack, idle), start_busy_worker(stack, busy, runs)
            warning_count, start_s = long_running.read_log().count(UNREACHABLE_MESSAGE), time.monotonic()
            start_outage(stack)
            workers += (start_initializing_worker(stack, new),)
            wait_until(
                lambda: long_running.read_log().count(UNREACHABLE_MESSAGE) > warning_count,
                start_s + DETECTION_TIMEOUT_S - time.monotonic(),
            )
            terminate_workers(*workers)
        assert_clean_shutdown(idle.read_log(), busy.read_log(), new.read_log())
        interrupted.append(busy)

    def start_broker_and_check_recovery(number):
        broker.start()
        wait_until(
            lambda: (
                "holding" in long_running.read_log()
                and long_running.read_log().count(REACHABLE_MESSAGE) >= number
            )
        )
        long_running.produce(encode_messages(make_answer("Rome", entity=f"e{number}")))
        wait_until(lambda: len(long_running.read_latest_verdicts()) == number)

    try:
        with long_running.start_worker(*OPTIONS):
            wait_until(lambda: UNREACHABLE_MESSAGE in long_running.read_log(), DETECTION_TIMEOUT_S)
            start_broker_and_check_recovery(1)
            run_outage(1, lambda stack: stack.enter_context(broker.suspend_process()))
            start_broker_and_check_recovery(2)
            run_outage(2, lambda _: broker.kill())
            start_broker_and_check_recovery(3)
        assert_clean_shutdown(long_running.read_log())
        for harness in interrupted:
            harness.run_until_idle(*OPTIONS)
            assert summarize_verdicts(harness.read_latest_verdicts()) == expected
    finally:
        broker.kill()


def test_process_exits_after_the_shutdown_timeout():
    script = """
import os, signal, time
from consense.stream.cli import run
run.SHUTDOWN_TIMEOUT_S = 0.1
run._install_signal_handlers()
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(60)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=30)
    assert result.returncode == 0 and "shutdown timed out" in result.stderr
