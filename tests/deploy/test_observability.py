"""Tests of the worker's health endpoints, label cardinality limit and JSON log."""

import json
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from datetime import datetime
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from deployment_fixture import DeploymentFixture, find_free_port, wait_until
from helpers import make_answer, make_assessment, run_consense

from consense.stream.api import validate
from consense.stream.engine.output import EngineOutput
from consense.stream.engine.state import WindowState
from consense.stream.engine.windows import Windows
from consense.stream.kafka.topics import Topics
from consense.stream.kafka.worker.transaction import Transaction
from consense.stream.observability import metrics as metrics_module
from consense.stream.observability.health import LIVENESS_TIMEOUT_S
from consense.stream.observability.http_server import start_http_server
from consense.stream.observability.metrics import OVERFLOW_LABEL, Metrics


def fetch_endpoint(port, path):
    """Return the HTTP status and body of `path` on `port`, or None if the connection fails."""
    with suppress(OSError):
        try:
            response = urlopen(f"http://127.0.0.1:{port}{path}", timeout=30)
        except HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode().strip()


def parse_log_events(log):
    parsed_events = [json.loads(line) for line in log.splitlines()]
    for event in parsed_events:
        assert list(event) == ["time", "level", "message"] and datetime.fromisoformat(event["time"]).tzinfo
    return parsed_events


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now, time=time.time)
    monkeypatch.setattr(metrics_module, "time", clock)
    return clock


@pytest.fixture
def unreachable_address():
    """An address that refuses connections."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{bound_socket.getsockname()[1]}"


def test_liveness_depends_on_main_loop_and_readiness_on_group_and_broker(clock):
    metrics, ok = Metrics(), (200, "ok")
    with start_http_server(metrics, "127.0.0.1", 0) as server:

        def fetch_probes():
            responses = [fetch_endpoint(server.server_port, path) for path in ("/healthz", "/readyz?verbose")]
            assert metrics.registry.get_sample_value("consense_ready") == (responses[1] == ok)
            return responses

        try:
            assert fetch_probes() == [ok, (503, "not in the consumer group")]
            metrics.record_iteration(in_group=True)
            clock.now += LIVENESS_TIMEOUT_S
            assert fetch_probes() == [ok, ok]
            clock.now += 1
            assert fetch_probes() == [(503, "no loop iteration for 121 s")] * 2
            metrics.record_iteration(in_group=True)
            metrics.is_broker_reachable = False
            assert fetch_probes() == [ok, (503, "Kafka is unreachable")]
            metrics.is_broker_reachable = True
            assert fetch_probes() == [ok, ok]
            assert fetch_endpoint(server.server_port, "/")[0] == 404
        finally:
            server.shutdown()


def test_a_worker_that_cannot_join_is_healthy_but_not_ready(unreachable_address, tmp_path):
    deployment, port = (
        DeploymentFixture(SimpleNamespace(bootstrap=unreachable_address), "unreachable", tmp_path),
        find_free_port(),
    )
    with deployment.start_worker("--metrics-port", port, "--log-format", "json"):
        assert wait_until(lambda: fetch_endpoint(port, "/readyz"))[0] == 503
        wait_until(lambda: fetch_endpoint(port, "/readyz") == (503, "Kafka is unreachable"))
        assert fetch_endpoint(port, "/healthz") == (200, "ok")
    assert "warning" in [event["level"] for event in parse_log_events(deployment.read_log())]


def record_answers(metrics, answers):
    output = EngineOutput(answer_counts=Counter(answers), accepted_counts=Counter(dict.fromkeys(answers, 1)))
    metrics.record_commit(Transaction(Topics.from_prefix("test"), 1000, outputs=[output]), 0)


def record_weights(metrics, weights):
    learner = SimpleNamespace(fitted_method=SimpleNamespace(system_weights=weights))
    metrics.update_gauges({}, [SimpleNamespace(learner=learner, windows=Windows(WindowState()))], 0)


def get_samples_by_system(metrics, name):
    samples = [sample for family in metrics.registry.collect() for sample in family.samples]
    return {
        sample.labels["system"]: sample.value
        for sample in samples
        if sample.name == f"consense_system_{name}"
    }


def test_systems_over_the_limit_are_counted_under_the_overflow_label():
    metrics = Metrics(max_systems=2)
    record_answers(metrics, {"small": 1, "large": 9, "middle": 5})
    record_answers(metrics, {"large": 1, **{f"new {n}": 2 for n in range(1000)}})
    record_weights(metrics, {"small": 0.1, "new 1": 0.2, "large": 0.9, "middle": 0.5})
    assert get_samples_by_system(metrics, "answers_total") == {"large": 10, "middle": 5, OVERFLOW_LABEL: 2001}
    assert get_samples_by_system(metrics, "accepted_total") == {"large": 2, "middle": 1, OVERFLOW_LABEL: 1001}
    assert get_samples_by_system(metrics, "weight") == {"large": 0.9, "middle": 0.5}


def test_verdicts_are_counted_by_slot_and_outcome_up_to_the_slot_limit():
    fillers = {"a": "Rome", "b": "Rome", "c": "Oslo", "d": None}
    answers = [
        make_answer(filler, system, entity=entity) for entity, filler in fillers.items() for system in "xyz"
    ]
    answers += [make_answer(None, slot=slot) for slot in ("per:age", "per:title")]
    verdicts = validate(answers, [make_assessment("Oslo", False, entity="c")], method="uniform")
    metrics, output = Metrics(max_slots=2), EngineOutput()
    output.verdicts += verdicts
    output.finalize_verdicts()
    metrics.record_commit(Transaction(Topics.from_prefix("test"), 1000, outputs=[output]), 0)
    assert {
        (sample.labels["slot"], sample.labels["outcome"]): sample.value
        for family in metrics.registry.collect()
        for sample in family.samples
        if sample.name == "consense_slot_verdicts_total"
    } == {
        ("per:city_of_birth", "accepted"): 2,
        ("per:city_of_birth", "empty"): 1,
        ("per:city_of_birth", "no_candidates"): 1,
        ("per:age", "accepted"): 0,
        ("per:age", "empty"): 0,
        ("per:age", "no_candidates"): 1,
        (OVERFLOW_LABEL, "no_candidates"): 1,
    }


@pytest.mark.parametrize(("max_systems", "system"), [(0, "north"), (5, OVERFLOW_LABEL)])
def test_overflow_label_has_no_weight(max_systems, system):
    metrics = Metrics(max_systems=max_systems)
    record_answers(metrics, {system: 3})
    record_weights(metrics, {system: 0.5})
    assert get_samples_by_system(metrics, "answers_total") == {
        OVERFLOW_LABEL: 3
    } and not get_samples_by_system(metrics, "weight")


def test_system_counters_start_at_zero_and_weights_are_cleared_without_partitions():
    metrics = Metrics()
    record_weights(metrics, {"north": 0.5})
    assert (
        get_samples_by_system(metrics, "answers_total")
        == get_samples_by_system(metrics, "accepted_total")
        == {"north": 0}
    )
    metrics.update_gauges({}, [], 0)
    assert not get_samples_by_system(metrics, "weight")


def test_a_fatal_error_is_one_json_line(unreachable_address, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        port = occupied_socket.getsockname()[1]
        arguments = "--bootstrap", unreachable_address, "--state-dir", tmp_path, "--metrics-port", port
        result = run_consense("run", *arguments, "--log-format", "json", status=1)
    [event] = parse_log_events(result.stderr)
    assert event["level"] == "error" and f"cannot serve metrics on 127.0.0.1, port {port}" in event["message"]
    assert not result.stdout


LOGGING_SCRIPT = r"""
import logging, threading, warnings
from consense.stream.observability.logging import configure_logging

class FailingFinalizer:
    def __del__(self):
        raise KeyError

configure_logging("json", "warning")
logging.info("below the level")
logging.getLogger("kafka.conn").error("client library error")
logging.warning("two\nlines, and a lone surrogate: \udc80")
warnings.warn("a warning")
FailingFinalizer()
threading.Thread(target=lambda: 1 / 0).start()
"""


def test_warnings_and_tracebacks_are_logged_as_json():
    result = subprocess.run(
        [sys.executable, "-c", LOGGING_SCRIPT], capture_output=True, text=True, check=True
    )
    text, warning, finalizer, thread = (event["message"] for event in parse_log_events(result.stderr))
    assert text == "two\nlines, and a lone surrogate: ?" and "a warning" in warning
    assert "KeyError" in finalizer and "Traceback" in thread and "ZeroDivisionError" in thread
