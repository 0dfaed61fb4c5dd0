"""Prometheus scrapes a worker during a replay, using the configuration, rules and dashboard in deploy/."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import urlencode
from urllib.request import urlopen

import pytest
import yaml
from deployment_fixture import (
    DeploymentFixture,
    find_free_port,
    get_metric_value,
    require_program,
    wait_until,
)
from helpers import encode_messages, generate_synthetic_messages, make_answer, write_lines

ROOT = Path(__file__).parents[2]
CONFIG_DIRECTORY = ROOT / "deploy" / "prometheus"
ALERT_TESTS_PATH = Path(__file__).with_name("alerts.yml")
DASHBOARD = json.loads((ROOT / "deploy/grafana/dashboards/consense.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", ())]
ALERTS = {
    rule["alert"]: rule["expr"]
    for group in yaml.safe_load((CONFIG_DIRECTORY / "alerts.yml").read_text())["groups"]
    for rule in group["rules"]
}
SPECIAL_SYSTEM_NAMES = ['quo"te', "back\\slash", "new\nline", "nul\0", "{a=b},# c", "系统 🙂", "x" * 1024]


def run_promtool(*arguments, **options):
    require_program("promtool")
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def substitute_variables(expression):
    """Return `expression` with Grafana's template variables replaced by values."""
    for name, value in {"job": "consense", "system": ".*", "__rate_interval": "5m", "__range": "1h"}.items():
        expression = expression.replace(f"${name}", value)
    return expression


def extract_selectors(expression):
    """Return each metric selector in `expression`, including its label matchers."""
    stripped = re.sub(r"\b(\w+ by|on|group_left) \(.*?\)|\[\w+\]|\b(and|or|unless|offset)\b", " ", expression)
    return re.findall(r"\b[a-z_]\w*\b(?!\()(?:\{.*?\})?", stripped)


def extract_grouping_labels(expression):
    return {name for names in re.findall(r"\b(?:by|on) \((.*?)\)", expression) for name in names.split(", ")}


@contextmanager
def start_prometheus(directory, worker_port):
    """Run Prometheus in `directory`, scraping `worker_port`. Yield a function that calls its HTTP API."""
    settings = yaml.safe_load((CONFIG_DIRECTORY / "prometheus.yml").read_text())
    settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    [job] = settings["scrape_configs"]
    job["static_configs"] = [{"targets": [f"127.0.0.1:{worker_port}"]}]
    (directory / "prometheus.yml").write_text(yaml.safe_dump(settings))
    shutil.copy(CONFIG_DIRECTORY / "alerts.yml", directory)
    address = f"127.0.0.1:{find_free_port()}"

    def call_api(path, **parameters):
        with urlopen(f"http://{address}/api/v1/{path}?{urlencode(parameters)}", timeout=30) as response:
            return json.load(response)["data"]

    def is_scraping():
        assert process.poll() is None, (directory / "prometheus.log").read_text()
        with suppress(OSError):
            return call_api("query", query="up == 1")["result"]

    flags = "--config.file=prometheus.yml", "--storage.tsdb.path=samples", f"--web.listen-address={address}"
    with (directory / "prometheus.log").open("w") as log:
        process = subprocess.Popen(["prometheus", *flags], cwd=directory, stderr=log)
    try:
        wait_until(is_scraping)
        yield call_api
    finally:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def monitored(broker, tmp_path_factory):
    require_program("prometheus")
    directory, port = tmp_path_factory.mktemp("monitored"), find_free_port()
    deployment = DeploymentFixture(broker, "monitored", directory)
    answers, assessments = generate_synthetic_messages(20)
    runs, key = write_lines(directory / "runs", answers), write_lines(directory / "key", assessments[::5])
    settings = "--gap", "0.3", "--partitions", "2", "--metrics-port", port, "--log-format", "json"
    with deployment.start_worker(*settings), start_prometheus(directory, port) as call_api:

        def run_query(expression):
            return call_api("query", query=expression)["result"]

        wait_until(lambda: run_query("consense_journal_partitions == 2"))
        deployment.run_command("replay", runs, "--assessments", key, "--rate", len(answers) / 4)
        deployment.produce(
            [b"{invalid", *encode_messages(*(make_answer("Rome", system) for system in SPECIAL_SYSTEM_NAMES))]
        )
        total = sum(answer.filler is not None for answer in answers) + len(SPECIAL_SYSTEM_NAMES)
        wait_until(lambda: run_query(f"sum(consense_system_answers_total) == {total}"))
        wait_until(
            lambda: run_query("sum(consense_dead_letters_total) == 1") and run_query("consense_system_weight")
        )
        yield SimpleNamespace(
            deployment=deployment, port=port, call_api=call_api, run_query=run_query, answers=answers
        )


def test_every_dashboard_query_returns_data(monitored):
    for expression in map(substitute_variables, QUERIES):
        assert any(item["value"][1] != "NaN" for item in monitored.run_query(expression)), expression


def test_legends_and_variables_reference_existing_labels(monitored):
    for panel in DASHBOARD["panels"]:
        for target in panel.get("targets", ()):
            labels = set(re.findall(r"\{\{(\w+)\}\}", target["legendFormat"]))
            assert labels <= monitored.run_query(substitute_variables(target["expr"]))[0]["metric"].keys(), (
                panel["title"]
            )
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            assert monitored.call_api(f"label/{label}/values", **{"match[]": substitute_variables(selector)})


def test_queries_and_alerts_reference_existing_series_and_labels(monitored):
    assert extract_selectors('sum by (a) (rate(b{c="d"}[1m] offset 1h)) or e > 1') == ['b{c="d"}', "e"]
    for expression in (*map(substitute_variables, QUERIES), *ALERTS.values()):
        series_by_selector = {
            selector: monitored.run_query(selector) for selector in extract_selectors(expression)
        }
        assert series_by_selector and all(series_by_selector.values()), expression
        labels = {label for series in series_by_selector.values() for label in series[0]["metric"]}
        assert extract_grouping_labels(expression) <= labels, expression


def test_every_alert_is_evaluated_and_none_fires(monitored):
    def fetch_rules():
        return [rule for group in monitored.call_api("rules")["groups"] for rule in group["rules"]]

    wait_until(lambda: all(rule["health"] != "unknown" for rule in fetch_rules()))
    assert {rule["name"]: rule["health"] for rule in fetch_rules()} == dict.fromkeys(ALERTS, "ok")
    for name, expression in ALERTS.items():
        assert not monitored.run_query(expression), name


def test_counters_match_the_replay_and_special_system_names_are_preserved(monitored):
    [inputs] = monitored.run_query('consense_inputs_total{kind="answer", outcome="accepted"}')
    assert int(inputs["value"][1]) == len(monitored.answers) + len(SPECIAL_SYSTEM_NAMES)
    systems = {item["metric"]["system"] for item in monitored.run_query("consense_system_answers_total > 0")}
    assert systems == {item.system for item in monitored.answers} | set(SPECIAL_SYSTEM_NAMES)
    assert monitored.run_query("sum(consense_slot_verdicts_total) == sum(consense_verdicts_total) > 0")
    wait_until(lambda: not get_metric_value(monitored.port, "lag_records"))


def test_metrics_pass_promtool_and_all_metrics_and_alerts_are_documented(monitored):
    with urlopen(f"http://127.0.0.1:{monitored.port}/metrics") as response:
        exposition = response.read().decode()
    run_promtool("check", "metrics", input=exposition)
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    assert set(re.findall(r"(?m)^# TYPE (consense_\w+)", exposition)) == set(
        re.findall(r"`(consense_\w+)`", manual)
    )
    assert set(ALERTS) == set(re.findall(r"`(Consense\w+)`", manual))


def test_a_worker_that_has_joined_is_healthy_and_ready_and_logs_json(monitored):
    for path in ("healthz", "readyz"):
        with urlopen(f"http://127.0.0.1:{monitored.port}/{path}") as response:
            assert response.read() == b"ok\n"
    events = [json.loads(line) for line in monitored.deployment.read_log().splitlines()]
    assert "holding journal partitions [0, 1]" in [event["message"] for event in events]


def test_scrape_configs_are_valid():
    run_promtool("check", "config", CONFIG_DIRECTORY / "prometheus.yml", CONFIG_DIRECTORY / "kubernetes.yml")


def test_each_alert_passes_firing_and_non_firing_cases():
    run_promtool("test", "rules", ALERT_TESTS_PATH)
    cases = [
        case
        for test in yaml.safe_load(ALERT_TESTS_PATH.read_text())["tests"]
        for case in test["alert_rule_test"]
    ]
    covered = {(case["alertname"], "exp_alerts" in case) for case in cases}
    assert covered == {(name, fires) for name in ALERTS for fires in (True, False)}
