"""Listing and resending dead letters, through the command line."""

import base64
import json
from contextlib import closing

import pytest
from deployment_fixture import DeploymentFixture
from helpers import (
    encode_messages,
    make_answer,
    make_assessment,
    run_consense,
    summarize_verdicts,
    write_lines,
)

from consense.stream.kafka.client.errors import BrokerError
from consense.stream.kafka.client.producer import Producer
from consense.stream.kafka.dead_letters import resend
from consense.stream.kafka.dead_letters.codec import MAX_DEAD_LETTERS_PER_RECORD
from consense.stream.kafka.dead_letters.reader import DeadLetterReader
from consense.stream.kafka.dead_letters.resend import ResendStatus
from consense.stream.kafka.deployment import Deployment
from consense.stream.kafka.topics import Topics, ensure_input_topics

OPTIONS = "--frozen", "--partitions", 2


@pytest.fixture
def deployment(connection, prefix):
    ensure_input_topics(connection, Topics.from_prefix(prefix), 2)
    return Deployment(connection, prefix, Topics.from_prefix(prefix))


@pytest.fixture
def harness(broker, deployment, tmp_path):
    return DeploymentFixture(broker, deployment.group, tmp_path)


@pytest.fixture
def schema_options(tmp_path):
    (tmp_path / "slots.toml").write_text('[slots.shoe]\nvalues = "list"')
    return "--schema", tmp_path / "slots.toml"


def make_shoe_answer(filler, **fields):
    return make_answer(filler, slot="shoe", **fields)


def list_dead_letters(harness, *options):
    return [
        json.loads(line)
        for line in harness.run_command("dead-letters list", "--json", *options).stdout.splitlines()
    ]


def count_by_reason(harness):
    return {row["reason"]: (row["waiting"], row["resent"], row["cut"]) for row in list_dead_letters(harness)}


def run_resend(deployment, reason=None, force=False):
    return resend.resend_dead_letters(deployment, reason, force, lambda _: None).counts


def validate_offline(harness, answers, assessments, *options):
    runs, key_path = (
        write_lines(harness.directory / "runs", answers),
        write_lines(harness.directory / "key", assessments),
    )
    return summarize_verdicts(
        run_consense("validate", runs, "--assessments", key_path, "--frozen", *options).stdout
    )


def test_dead_letters_are_listed_and_resent_once_after_schema_change(
    harness, deployment, connection, schema_options
):
    corrections = [make_shoe_answer("8", id="1"), make_shoe_answer("9", id="1")]
    array_answers = [
        make_shoe_answer(str(size), entity="array") for size in range(MAX_DEAD_LETTERS_PER_RECORD + 20)
    ]
    assessment, invalid_bytes, topics = (
        make_assessment("9", True, slot="shoe"),
        b"\x1b[2J\xff\xc2\x9b",
        deployment.topics,
    )
    with closing(Producer(connection)) as producer:
        values = (
            *encode_messages(
                *corrections, [*array_answers, make_answer("x", slot="hat"), [make_shoe_answer("nested")]]
            ),
            invalid_bytes,
            None,
        )
        producer.send(topics.answers, [(b"k", value) for value in values], partition=1)
        producer.send(
            topics.answers, [(None, *encode_messages(make_shoe_answer("x" * 995_000)))], partition=0
        )
        producer.send(topics.assessments, [(None, *encode_messages(assessment))])
        producer.commit()
        harness.run_until_idle(*OPTIONS)
        producer.send(topics.dead_letters, [(None, b"from another producer")])
        producer.commit()
    other_counts = dict.fromkeys(["bad_json", "null_record", "invalid_field", "unknown"], (1, 0, 0))
    other_counts["too_large"] = 0, 0, 1
    assert count_by_reason(harness) == {"unknown_slot": (124, 0, 0), **other_counts}
    assert harness.run_command("dead-letters list").stdout.splitlines()[1].split()[:5] == [
        "unknown_slot",
        "124",
        "0",
        "0",
        "slot",
    ]
    assert r"> \x1b[2J\xff\x9b" in harness.run_command("dead-letters list", "--reason", "bad_json").stdout
    assert (
        base64.b64decode(list_dead_letters(harness, "--reason", "bad_json")[0]["value_base64"])
        == invalid_bytes
    )

    assert run_resend(deployment) == {
        ResendStatus.REJECTED: 127,
        ResendStatus.TRUNCATED: 1,
        ResendStatus.UNKNOWN_SOURCE: 1,
    }
    harness.run_until_idle(*OPTIONS, *schema_options)
    assert run_resend(deployment, "bad_json") == {ResendStatus.REJECTED: 1}
    report = harness.run_command("dead-letters resend").stderr
    assert "resent 123\nskipped 4 that the workers'" in report and "skipped 1 that were truncated" in report
    assert ResendStatus.SENT not in run_resend(deployment, force=True)
    harness.run_until_idle(*OPTIONS, *schema_options)
    assert count_by_reason(harness) == {"unknown_slot": (1, 123, 0), **other_counts}
    resent_records = [record for record in harness.read_records("answers") if record["partition"] == 1][5:]
    assert [record["key"] for record in resent_records] == ["k"] * 122
    assert summarize_verdicts(harness.read_latest_verdicts()) == validate_offline(
        harness, corrections + array_answers, [assessment], *schema_options
    )


def test_resend_does_not_override_later_messages(harness, deployment, schema_options):
    old = [
        make_shoe_answer("8", entity="corrected", id="1"),
        make_shoe_answer("8", entity="retracted"),
        make_shoe_answer("8", entity="unread", id="1"),
        make_shoe_answer("8", entity="cleared"),
        {"entity": "cleared", "slot": "shoe", "system": "a", "retract": True},
        make_shoe_answer("8", entity="corrected", system="untouched", id="1"),
    ]
    new = [
        make_shoe_answer("9", entity="corrected", id="1"),
        make_shoe_answer("8", entity="retracted", retract=True),
        make_shoe_answer("9", entity="cleared"),
    ]
    unread = make_shoe_answer("9", entity="unread", id="1")
    assessments = [make_assessment("9", correct, "shoe", "corrected") for correct in (False, True)]
    harness.produce(encode_messages(*old), "-p", "0")
    harness.produce(encode_messages(assessments[0]), topic="assessments")
    harness.run_until_idle(*OPTIONS)
    harness.produce(encode_messages(*new), "-p", "0")
    harness.produce(encode_messages(assessments[1]), topic="assessments")
    harness.run_until_idle(*OPTIONS, *schema_options)
    harness.produce(encode_messages(unread), "-p", "0")
    assert run_resend(deployment) == {ResendStatus.SENT: 1, ResendStatus.CONFLICTING: 6}
    harness.run_until_idle(*OPTIONS, *schema_options)
    assert summarize_verdicts(harness.read_latest_verdicts()) == validate_offline(
        harness, [*old, *new, unread], assessments, *schema_options
    )
    assert harness.run_command("dead-letters resend", "--force").stderr == "resent 6\n"


def test_messages_rejected_by_a_task_are_resent_to_their_input_topic(harness, deployment):
    # Each message is valid both as an answer and as an assessment.
    answers = [make_answer(city, correct=False) for city in ("Rome", "Oslo", "Bern")]
    assessments = [make_assessment(city, True, system="judge") for city in ("Rome", "Oslo")]
    harness.produce(encode_messages(*answers), "-p", "0")
    harness.produce(encode_messages(*assessments), topic="assessments")
    low_limit_options = *OPTIONS, "--max-key-answers", 1
    harness.run_until_idle(*low_limit_options)
    assert run_resend(deployment) == {ResendStatus.SENT: 3}
    answers.append(make_answer("Bern", retract=True))
    harness.run_until_idle(*low_limit_options)
    assert count_by_reason(harness) == {"key_full": (3, 3, 0)}
    harness.produce(encode_messages(answers[-1]), "-p", "0")
    assert run_resend(deployment) == {ResendStatus.SENT: 2, ResendStatus.CONFLICTING: 1}
    harness.run_until_idle(*OPTIONS)
    assert summarize_verdicts(harness.read_latest_verdicts()) == validate_offline(
        harness, answers, assessments
    )


def test_concurrent_resends_produce_no_duplicates(harness, deployment, schema_options, monkeypatch):
    harness.produce(encode_messages(*(make_shoe_answer("9", entity=name) for name in "abc")))
    harness.run_until_idle(*OPTIONS)
    harness.run_until_idle(*OPTIONS, *schema_options)
    monkeypatch.setattr(resend, "MAX_TRANSACTION_ENTRIES", 1)
    original_mark_resent, calls = DeadLetterReader.mark_resent, []

    def mark_and_resend_concurrently(*arguments):
        original_mark_resent(*arguments)
        calls.append(None)
        if len(calls) == 2:
            assert run_resend(deployment) == {ResendStatus.SENT: 2}

    monkeypatch.setattr(DeadLetterReader, "mark_resent", mark_and_resend_concurrently)
    with pytest.raises(BrokerError):
        run_resend(deployment)
    assert sorted(
        json.loads(record["payload"])["entity"] for record in harness.read_records("answers")
    ) == list("aabbcc")
