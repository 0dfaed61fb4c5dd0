"""End-to-end tests of the worker, on a real broker."""

import csv
import json
import os
import random
from urllib.request import urlopen

import pytest
from deployment_fixture import DeploymentFixture, find_free_port, wait_until
from helpers import (
    encode_messages,
    generate_synthetic_messages,
    make_answer,
    run_consense,
    summarize_verdicts,
    write_lines,
)
from prometheus_client.parser import text_string_to_metric_families

from consense.stream.defaults import METHOD_NAMES
from consense.stream.formats.inputs import read_answers


@pytest.fixture
def harness(broker, prefix, tmp_path):
    return DeploymentFixture(broker, prefix, tmp_path)


@pytest.fixture(scope="module", params=["synthetic", "tac-2013"])
def dataset(request, tmp_path_factory):
    """The runs, the options of a frozen model, and the summarized output of `validate`."""
    directory = tmp_path_factory.mktemp("dataset")
    if request.param == "synthetic":
        answers, assessments = generate_synthetic_messages(60)
        runs, key = write_lines(directory / "runs", answers), write_lines(directory / "key", assessments)
    else:
        year = request.getfixturevalue("shared_data") / "tac" / "2013"
        runs, key = year / "runs", year / "key-tenth.tsv"
    run_consense("train", runs, "--assessments", key, "-o", directory / "model")
    model = "--model", directory / "model", "--frozen"
    return runs, model, summarize_verdicts(run_consense("validate", runs, *model).stdout)


@pytest.mark.parametrize("partitions", [1, 8])
def test_replay_run_and_export_agree_with_validate(harness, dataset, partitions):
    runs, model, expected = dataset
    harness.run_command("replay", runs)
    harness.run_until_idle(*model, "--partitions", partitions)
    assert len(expected) > 400 and harness.summarize_export() == expected


@pytest.mark.parametrize("partitions", [1, 8])
def test_shuffled_unkeyed_answers_from_kcat_agree_with_validate(harness, dataset, partitions):
    runs, model, expected = dataset
    lines = [record for chunk in read_answers([runs]) for record in chunk.records]
    random.Random(0).shuffle(lines)
    harness.run_until_idle(*model, "--partitions", partitions)
    harness.produce(lines)
    harness.run_until_idle(*model, "--gap", "0.05")
    assert harness.summarize_export() == expected


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_files_and_topics_agree_for_every_method(harness, method, tmp_path):
    answers, assessments = generate_synthetic_messages(30)
    runs, key = write_lines(tmp_path / "runs", answers), write_lines(tmp_path / "key", assessments[::3])
    run_consense("train", runs, "--assessments", key, "--method", method, "-o", tmp_path / "model")
    model = "--model", tmp_path / "model", "--frozen"
    harness.run_command("replay", runs, "--assessments", key, "--batch", "1")
    harness.run_until_idle(*model, "--gap", "0", "--partitions", "3")
    assert harness.summarize_export() == summarize_verdicts(
        run_consense("validate", runs, "--assessments", key, *model).stdout
    )


@pytest.mark.parametrize("year", ["2012", "2013", "2014"])
def test_tac_rows_are_unchanged_by_replay_and_export(harness, shared_data, year, tmp_path):
    runs, key = shared_data / "tac" / year / "runs", shared_data / "tac" / year / "key.tsv"
    harness.run_command("replay", runs)
    harness.run_until_idle("--frozen")
    harness.run_command("export", "--format", "tac", "--run-id", "ours", "-o", tmp_path / "run")

    def read_rows(path):
        return {
            (*row[:2], *row[3:]) for row in (line.split(b"\t") for line in path.read_bytes().splitlines())
        }

    exported = read_rows(tmp_path / "run")
    assert exported and exported <= set().union(*map(read_rows, runs.iterdir()))
    assert json.loads(run_consense("score", tmp_path / "run", "--key", key, "--json").stdout)["right"] > 0


def test_learning_workers_reject_strays_as_validate_does(harness, shared_data):
    directory = shared_data / "extraction" / "tacred"
    answers, schema = directory / "answers.csv", ("--schema", directory / "slots.toml")
    with (directory / "truth.csv").open(encoding="utf-8", newline="") as file:
        expected = {(row["entity"], row["filler"]) for row in csv.DictReader(file) if row["filler"]}

    def compute_f1(result):
        verdicts = map(json.loads, result.stdout.splitlines())
        actual = {
            (verdict["entity"], filler["filler"]) for verdict in verdicts for filler in verdict["fillers"]
        }
        return 2 * len(actual & expected) / (len(actual) + len(expected))

    harness.run_command("replay", answers, *schema)
    harness.run_until_idle(*schema, "--partitions", 4)
    f1 = compute_f1(harness.run_command("export"))
    assert f1 >= 0.78
    assert f1 == pytest.approx(compute_f1(run_consense("validate", answers, *schema)), abs=0.002)


def test_replay_is_idempotent_and_a_disabled_system_has_no_effect(harness, tmp_path):
    answers, assessments = generate_synthetic_messages(20)
    runs, key = write_lines(tmp_path / "runs", answers), write_lines(tmp_path / "key", assessments[::7])
    other_runs = write_lines(
        tmp_path / "other_runs", [answer for answer in answers if answer.system != "north_1"]
    )
    run_consense("train", runs, "-o", tmp_path / "model")
    model = "--model", tmp_path / "model", "--frozen"
    with_system, without_system = (
        summarize_verdicts(run_consense("validate", path, "--assessments", key, *model).stdout)
        for path in (runs, other_runs)
    )
    replay = "replay", runs, "--assessments", key, "--batch", "7"
    for command, expected in (
        (replay, with_system), (replay, with_system),
        (("disable", "north_1"), without_system), (("enable", "north_1"), with_system)
    ):  # fmt: skip
        harness.run_command(*command)
        harness.run_until_idle(*model, "--partitions", "2")
        assert harness.summarize_export() == expected
    journal_length = len(harness.read_records("journal"))
    harness.run_until_idle(*model)
    assert len(harness.read_records("journal")) == journal_length


def scrape_metrics(port):
    with urlopen(f"http://127.0.0.1:{port}/metrics") as response:
        families = text_string_to_metric_families(response.read().decode())
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


def test_idle_window_closes_late_answer_revises_and_invalid_input_is_rejected(harness):
    port = find_free_port()
    with harness.start_worker(
        "--gap", "0.3", "--partitions", "1", "--frozen", "--method", "uniform", "--metrics-port", port
    ):
        wait_until(lambda: "holding" in harness.read_log())
        harness.produce(encode_messages(make_answer("Rome", "a"), make_answer("Rome", "b")))
        [first] = wait_until(harness.read_verdicts)
        invalid_values = [
            b"{oops",
            b'{"entity":"e"}',
            *encode_messages(make_answer("x", confidence=7), make_answer("x", slot="shoe")),
        ]
        harness.produce(
            [b"k|" + line for line in (*invalid_values, b"", *encode_messages(make_answer("Oslo", "late")))],
            "-Z",
            "-K|",
        )
        [second] = wait_until(lambda: harness.read_verdicts()[1:])
        metrics = wait_until(
            lambda: (samples := scrape_metrics(port))["consense_verdicts_total",] == 2 and samples
        )

    assert first["closed_by"] == "gap" and second["revision"] > first["revision"]
    assert [second["fillers"][0]["systems"], second["rejected"][0]["systems"]] == [["a", "b"], ["late"]]
    assert harness.read_records("verdicts")[0]["key"] == '["e","per:city_of_birth"]'
    dead_letters = harness.read_records("dead-letters")
    headers = [dict(zip(record["headers"][::2], record["headers"][1::2])) for record in dead_letters]
    assert [record["payload"] for record in dead_letters] == [*map(bytes.decode, invalid_values), None]
    assert [(header["reason"], header["source_offset"]) for header in headers] == list(
        zip(["bad_json", "missing_field", "invalid_field", "unknown_slot", "null_record"], "23456")
    )
    assert metrics["consense_inputs_total", "answer", "accepted"] == 3
    assert metrics["consense_inputs_total", "answer", "dead_letter"] == 5
    assert (
        metrics["consense_windows_closed_total", "gap"]
        == metrics["consense_publish_delay_seconds_count",]
        == 2
    )
    assert metrics["consense_open_windows",] == metrics["consense_buffered_answers",] == 0
    assert (
        metrics["consense_solver_passes_total",] > 0
        and metrics["consense_transactions_total", "committed"] > 0
    )
    assert {("consense_lag_records", "router"), ("consense_lag_records", "task")} <= metrics.keys()


def test_a_static_member_restarts_with_no_rebalance(harness):
    common_options = "--method", "uniform", "--partitions", "2", "--session-timeout", "60"
    with harness.start_worker(*common_options, name="peer"):
        wait_until(lambda: "holding" in harness.read_log("peer"))
        for start in (1, 2):
            with harness.start_worker(*common_options, "--instance-id", "pod", name="pod"):
                wait_until(lambda start=start: harness.read_log("pod").count("holding") == start)
                wait_until(lambda: harness.read_log("peer").count("holding") >= 2)
        assert harness.read_log("peer").count("holding") == 2


def test_replay_ignores_the_prefix_in_the_environment(tmp_path):
    result = run_consense("replay", tmp_path, status=2, env=os.environ | {"CONSENSE_PREFIX": "production"})
    assert "--prefix" in result.stderr
