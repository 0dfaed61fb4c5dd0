"""Fatal worker errors. Tests apply the fix that the error message gives, and then check the verdicts."""

import signal

import pytest
from deployment_fixture import DeploymentFixture, wait_until
from helpers import (
    encode_messages,
    generate_synthetic_messages,
    make_answer,
    run_consense,
    summarize_verdicts,
    write_lines,
)
from kafka import TopicPartition

OPTIONS = "--frozen", "--partitions", "2"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    runs = write_lines(tmp_path_factory.mktemp("dataset") / "runs", generate_synthetic_messages(6)[0])
    return runs, summarize_verdicts(run_consense("validate", runs, "--frozen").stdout)


@pytest.fixture
def harness(broker, prefix, tmp_path):
    return DeploymentFixture(broker, prefix, tmp_path)


def replay_and_check_verdicts(harness, dataset):
    runs, expected = dataset
    harness.run_command("replay", runs, "--partitions", 2)
    harness.run_until_idle(*OPTIONS)
    assert summarize_verdicts(harness.read_latest_verdicts()) == expected


def run_until_error(harness, *options):
    return harness.run_until_idle(*(options or OPTIONS), status=1).stderr.splitlines()[-1]


def test_invalid_journal_settings_are_corrected_or_reported(harness, admin, dataset):
    journal = f"{harness.prefix}.journal"
    settings = {"cleanup.policy": "compact", "retention.bytes": "1000000000"}
    admin.create_topics({journal: {"num_partitions": 2, "configs": settings}}, wait_for_metadata=True)
    assert "had unsafe settings (cleanup.policy=compact" in harness.run_until_idle(*OPTIONS).stderr
    assert "use --partitions 2" in run_until_error(harness, "--partitions", 3)
    replay_and_check_verdicts(harness, dataset)


def test_deleted_or_repartitioned_journal_is_fatal(harness, admin, dataset, broker):
    journal, verdicts = f"{harness.prefix}.journal", f"{harness.prefix}.verdicts"

    def delete_topic(topic):
        admin.delete_topics([topic])
        wait_until(lambda: topic not in admin.list_topics())

    replay_and_check_verdicts(harness, dataset)
    delete_topic(journal)
    assert "delete the verdict topic and then send them again" in run_until_error(harness)
    delete_topic(verdicts)
    replay_and_check_verdicts(harness, dataset)

    new_prefix_hint = "send the answers again under a new prefix"
    admin.create_partitions({journal: 3})
    assert new_prefix_hint in run_until_error(harness)
    assert (
        new_prefix_hint in (message := run_until_error(harness, "--frozen"))
        and "was created with 2 partitions" in message
    )
    # The new prefix reuses the state directory.
    replay_and_check_verdicts(DeploymentFixture(broker, f"{harness.prefix}-new", harness.directory), dataset)


def delete_all_records(harness, admin, topic):
    """Delete all records of both partitions, as retention does."""
    admin.delete_records({TopicPartition(f"{harness.prefix}.{topic}", index): -1 for index in range(2)})


@pytest.mark.parametrize("committed", [False, True])
def test_input_deleted_before_it_was_read_is_fatal(harness, admin, dataset, committed):
    runs, _ = dataset
    if committed:
        harness.run_until_idle(*OPTIONS)
    harness.run_command("replay", runs, "--partitions", 2, "--batch", 1)
    partitions = [record["partition"] for record in harness.read_records("answers")]
    deleted_ranges = [
        f"offsets 0 to {partitions.count(i) - 1} of {harness.prefix}.answers[{i}]" for i in range(2)
    ]
    delete_all_records(harness, admin, "answers")
    message = run_until_error(harness)
    assert ", ".join(deleted_ranges) in message and "start once with --skip-deleted" in message
    assert ", ".join(deleted_ranges) in harness.run_until_idle(*OPTIONS, "--skip-deleted").stderr
    replay_and_check_verdicts(harness, dataset)


def test_unread_input_deleted_while_a_worker_runs_is_fatal(harness, admin):
    with harness.start_worker(*OPTIONS, "--session-timeout", 60, status=1) as worker:
        wait_until(lambda: "holding" in harness.read_log())
        worker.send_signal(signal.SIGSTOP)
        # The worker may receive the first record, in response to a fetch that is already in flight.
        for filler in ("Rome", "Oslo"):
            harness.produce(encode_messages(make_answer(filler)), "-p", "0")
        delete_all_records(harness, admin, "answers")
        worker.send_signal(signal.SIGCONT)
        worker.wait(60)
    assert f"to 1 of {harness.prefix}.answers[0]; increase" in harness.read_log().splitlines()[-1]
