"""Journal truncation and `consense erase`, on a real broker."""

import gzip
import json
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from deployment_fixture import DeploymentFixture, wait_until
from helpers import encode_messages, make_answer, summarize_verdicts, write_lines
from kafka import KafkaProducer, TopicPartition

from consense.stream import api
from consense.stream.engine.journal import Inputs
from consense.stream.engine.store import unpack_value
from consense.stream.kafka.client.admin import Admin
from consense.stream.kafka.deployment import Deployment
from consense.stream.kafka.journal_reader import read_journal
from consense.stream.kafka.topics import Topics, ensure_topics

OPTIONS = "--method", "uniform", "--frozen", "--partitions", "2"
ROOT = Path(__file__).parents[4]


@pytest.fixture
def deployment(connection, prefix):
    ensure_topics(connection, Topics.from_prefix(prefix), 2)
    return Deployment(connection, prefix, Topics.from_prefix(prefix))


@pytest.fixture
def harness(broker, deployment, tmp_path):
    return DeploymentFixture(broker, deployment.group, tmp_path)


def fetch_log_starts(deployment):
    with closing(Admin(deployment.connection)) as admin:
        return admin.fetch_beginning_offsets(deployment.list_partitions(deployment.topics.journal))


def read_journal_bytes(deployment):
    """Return the snapshots' contents and the records after them, decompressed."""
    entries = read_journal(deployment, deployment.list_partitions(deployment.topics.journal))
    return b"".join(
        record.decode_messages().serialize() if isinstance(record, Inputs) else msgspec.msgpack.encode(record)
        for *_, record in entries
    )


def read_store_bytes(directory):
    """Return the store files, and their values decompressed."""
    copy, parts = shutil.copytree(directory, directory.with_name("copy"), dirs_exist_ok=True), []
    parts += [path.read_bytes() for path in copy.iterdir()]
    for path in copy.glob("*.sqlite"):
        with closing(sqlite3.connect(path)) as database:
            values = database.execute("SELECT data FROM segment_data UNION ALL SELECT state FROM task")
            parts += [unpack_value(value) for (value,) in values if value]
    shutil.rmtree(copy)
    return b"".join(parts)


def test_corrections_truncate_the_journal_and_every_reader_uses_the_snapshot(
    harness, deployment, admin, tmp_path
):
    limit = "--max-key-fillers", 1
    harness.produce(
        encode_messages(make_answer("Rome", "first", entity="full"), make_answer("Oslo", entity="full")),
        "-p",
        "0",
    )
    for round_index in range(3):
        answers = [
            make_answer(f"v{round_index}", entity=f"e{n}", id="1", meta={"x": "y" * 1000}) for n in range(800)
        ]
        harness.produce(encode_messages(*answers))
        if round_index != 1:
            harness.run_until_idle(*OPTIONS, *limit)
            assert all(fetch_log_starts(deployment).values()) == (round_index == 2)
    assert b'"v0"' not in read_journal_bytes(deployment)
    assert "v2" in harness.run_command("explain", "e5", "per:city_of_birth").stdout
    harness.run_command("disable", "first")

    # The store and the group's offsets are both lost.
    shutil.rmtree(tmp_path / "state")
    admin.delete_groups([harness.prefix])
    harness.run_command("enable", "first")
    harness.run_until_idle(*OPTIONS)
    assert len(harness.read_records("dead-letters")) == 1
    harness.run_command("dead-letters resend")
    harness.run_until_idle(*OPTIONS)
    answers += [make_answer("Rome", "first", entity="full"), make_answer("Oslo", entity="full")]
    assert summarize_verdicts(harness.read_latest_verdicts()) == summarize_verdicts(
        api.validate(answers, method="uniform", frozen=True)
    )

    partition, start = min(fetch_log_starts(deployment).items())
    admin.delete_records({TopicPartition(*partition): start + 1})
    assert f"offsets 0 to {start} of the journal" in harness.run_until_idle(*OPTIONS, status=1).stderr


def test_erased_entity_leaves_no_trace_and_stays_erased(harness, deployment, tmp_path):
    kept = [make_answer("Rome", entity=f"e{index}") for index in range(20)]
    erased = [make_answer("MARKER town", entity="MARKER"), make_answer("MARKER name", "b", entity="e1")]
    expected = summarize_verdicts(api.validate(kept, method="uniform", frozen=True))
    harness.produce(encode_messages(*kept, *erased))
    harness.run_until_idle(*OPTIONS)
    shutil.copytree(tmp_path / "state", tmp_path / "stale")
    assert b"MARKER" in read_journal_bytes(deployment) and b"MARKER" in read_store_bytes(tmp_path / "state")

    arguments = "MARKER", "--filler", "marker NAME"
    assert "removes 2 answers" in harness.run_command("erase", *arguments, input="n\n", status=1).stdout
    assert "is not erased" in harness.run_command("erase", *arguments, "--lift", status=1).stderr
    with harness.start_worker(*OPTIONS):
        assert "The erasure is complete" in harness.run_command("erase", *arguments, "--yes").stdout
        assert b"MARKER" not in read_journal_bytes(deployment) + read_store_bytes(tmp_path / "state")
        assert "MARKER" not in str(harness.read_records("journal"))
    latest_values = {record["key"]: record["payload"] for record in harness.read_records("verdicts")}
    assert latest_values['["MARKER","per:city_of_birth"]'] is None and "MARKER" not in str(
        latest_values.values()
    )
    records = harness.run_kcat("verdicts", "-C", "-e", "-q", "-f", "%k\t%s\n").stdout
    subprocess.run(
        [sys.executable, ROOT / "docs/examples/loader.py", tmp_path / "kb"], input=records, check=True
    )
    with closing(sqlite3.connect(tmp_path / "kb")) as database:
        assert database.execute("SELECT filler, count(*) FROM facts GROUP BY 1").fetchall() == [("Rome", 20)]

    shutil.rmtree(tmp_path / "state")
    shutil.move(tmp_path / "stale", tmp_path / "state")
    harness.run_command("replay", write_lines(tmp_path / "all.jsonl", kept + erased))
    harness.run_until_idle(*OPTIONS)
    assert harness.summarize_export() == expected
    assert b"MARKER" not in read_journal_bytes(deployment) + read_store_bytes(tmp_path / "state")

    harness.run_command("erase", "MARKER", "--lift")
    harness.produce(encode_messages(*erased))
    harness.run_until_idle(*OPTIONS)
    assert harness.summarize_export() == summarize_verdicts(
        api.validate([*kept, erased[0]], method="uniform", frozen=True)
    )


def test_version_1_deployment_is_upgraded_truncated_and_rebuilt(harness, deployment, tmp_path):
    fixtures = ROOT / "tests/compatibility/v1"

    def read_fixture(name):
        return gzip.decompress((fixtures / name).read_bytes())

    with closing(KafkaProducer(bootstrap_servers=harness.bootstrap)) as producer:
        for partition, records in enumerate(
            msgspec.msgpack.decode(read_fixture("journals/adaptive.msgpack.gz"))
        ):
            for _, value in records:
                producer.send(deployment.topics.journal, value, partition=partition)
    (tmp_path / "state").mkdir()
    store_name = min(fixtures.glob("stores/adaptive-0-*")).relative_to(fixtures)
    (tmp_path / "state/journal-0.sqlite").write_bytes(read_fixture(store_name))
    options = "--schema", fixtures / "schema.toml", "--gap", 0.1
    with harness.start_worker(*options):
        wait_until(harness.read_verdicts)
        harness.run_command("erase", "nobody", "--yes")
    assert all(fetch_log_starts(deployment).values())
    shutil.rmtree(tmp_path / "state")
    harness.run_until_idle(*options, "--frozen")

    def list_answer_ids(verdicts):
        return {
            (verdict["entity"], verdict["slot"]): sorted(
                name
                for each in verdict["fillers"] + verdict["rejected"]
                for name in each["answer_ids"] + each.get("invalid_ids", [])
            )
            for verdict in verdicts
        }

    lines = b"".join(
        read_fixture(f"journals/adaptive-{index}.verdicts.jsonl.gz") for index in range(2)
    ).splitlines()
    verdicts = harness.read_latest_verdicts()
    assert list_answer_ids(verdicts) == list_answer_ids(map(json.loads, lines))
    assert {verdict["closed_by"] for verdict in verdicts} == {"sweep"}
