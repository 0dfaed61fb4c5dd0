"""Changes to a deployment's settings or topics, between restarts or while a worker runs."""

import json
import shutil

import pytest
from deployment_fixture import DeploymentFixture, find_free_port, get_metric_value, wait_until
from helpers import (
    encode_messages,
    generate_synthetic_messages,
    make_answer,
    run_consense,
    summarize_verdicts,
    write_lines,
)

LONG_GAP = "--gap", "3600", "--max-age", "3600"


@pytest.fixture
def harness(broker, prefix, tmp_path):
    return DeploymentFixture(broker, prefix, tmp_path)


def get_model_ids(verdicts):
    return {(verdict["method"], verdict["model"]) for verdict in verdicts}


@pytest.fixture(scope="module")
def config_steps(tmp_path_factory):
    """For each step: the changed setting, the answers sent before it, the new options, and `validate`'s output."""
    directory = tmp_path_factory.mktemp("config_steps")
    answers, assessments = generate_synthetic_messages(12)
    runs, key = write_lines(directory / "runs", answers), write_lines(directory / "key", assessments)
    run_consense("train", runs, "--assessments", key, "--method", "logreg", "-o", directory / "model")
    for values in ("list", "single"):
        (directory / values).write_text(f'[slots.pet]\nvalues = "{values}"\n')
    pets = [make_answer(name, system, 0.9, "pet") for name in ("Rex", "Tom") for system in "abc"]
    model = "--model", directory / "model"
    steps = [
        ("start", "--schema", directory / "list"),
        ("gap", "--schema", directory / "list"),
        ("method", "--schema", directory / "list", "--method", "logreg"),
        ("model", "--schema", directory / "list", *model),
        ("schema", "--schema", directory / "single", *model),
    ]
    # Half of the entities get no input after the first step, so only rescoring can update their verdicts.
    late = [answer for answer in answers if int(answer.entity[1:]) % 2]
    parts = [[answer for answer in answers if answer not in late] + pets, *(late[i::4] for i in range(4))]
    sent, results = [], []
    for (change, *options), part in zip(steps, parts):
        sent += part
        output = run_consense("validate", write_lines(directory / "sent", sent), *options, "--frozen").stdout
        results.append((change, part, [*options, "--frozen"], list(map(json.loads, output.splitlines()))))
    accepted_pets = [len(summarize_verdicts(verdicts)["e", "pet"][0]) for *_, verdicts in results]
    assert (
        accepted_pets[-2:] == [2, 1] and len({get_model_ids(verdicts).pop() for *_, verdicts in results}) == 3
    )
    return results


@pytest.mark.parametrize("store", ["kept", "deleted"])
def test_new_settings_lose_no_open_window_and_leave_no_stale_verdict(harness, config_steps, store):
    (_, part, old_options, _), *steps = config_steps
    harness.run_command(
        "replay", write_lines(harness.directory / "runs", part), *old_options[:2], "--partitions", 2
    )
    harness.run_until_idle(*old_options, *LONG_GAP, "--partitions", 2)
    for change, part, new_options, expected in steps:
        port, published = find_free_port(), harness.read_latest_verdicts()
        with harness.start_worker(*old_options, *LONG_GAP, "--metrics-port", port):
            harness.produce(encode_messages(*part))
            wait_until(lambda: get_metric_value(port, "buffered_answers") == len(part))  # noqa: B023
        assert (
            summarize_verdicts(harness.read_latest_verdicts())
            == summarize_verdicts(published)
            != summarize_verdicts(expected)
        )
        if store == "deleted":
            shutil.rmtree(harness.directory / "state")
        if change == "gap":
            with harness.start_worker(*new_options, "--gap", "0.1"):
                wait_until(
                    lambda expected=expected: (
                        summarize_verdicts(harness.read_latest_verdicts()) == summarize_verdicts(expected)
                    )
                )
        else:
            harness.run_until_idle(*new_options, *LONG_GAP)
        verdicts = harness.read_latest_verdicts()
        assert summarize_verdicts(verdicts) == summarize_verdicts(expected), change
        assert get_model_ids(verdicts) == get_model_ids(expected), change
        old_options = new_options
    assert not harness.read_records("dead-letters")


def test_open_window_is_published_after_its_slot_is_removed_from_the_schema(harness):
    (schema := harness.directory / "schema").write_text('[slots.pet]\nvalues = "list"\n')
    port = find_free_port()
    with harness.start_worker("--schema", schema, "--partitions", 1, "--metrics-port", port, *LONG_GAP):
        wait_until(lambda: "holding" in harness.read_log())
        harness.produce(encode_messages(make_answer("Rex", slot="pet")))
        wait_until(lambda: get_metric_value(port, "open_windows"))
    shutil.rmtree(harness.directory / "state")
    harness.run_until_idle("--method", "uniform")
    assert (
        summarize_verdicts(verdicts := harness.read_latest_verdicts()).keys() == {("e", "pet")}
        and verdicts[0]["method"] == "uniform"
    )


def test_partitions_can_be_added_while_a_worker_is_running_or_stopped(harness, admin):
    answers, _ = generate_synthetic_messages(8)
    expected = summarize_verdicts(
        run_consense("validate", write_lines(harness.directory / "runs", answers), "--frozen").stdout
    )
    with harness.start_worker("--frozen", "--partitions", 2, "--gap", "0.05"):
        wait_until(lambda: "holding" in harness.read_log())
        harness.produce(encode_messages(*answers[0::3]))
        wait_until(harness.read_verdicts)
        admin.create_partitions({f"{harness.prefix}.answers": 3, f"{harness.prefix}.verdicts": 3})
        harness.produce(encode_messages(*answers[1::3]), "-p", "2")
        wait_until(lambda: json.dumps(answers[1].id) in json.dumps(harness.read_verdicts()))
    admin.create_partitions({f"{harness.prefix}.answers": 4})
    harness.produce(encode_messages(*answers[2::3]), "-p", "3")
    harness.run_until_idle("--frozen", "--partitions", 2)
    assert harness.summarize_export() == expected
