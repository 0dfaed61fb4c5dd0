"""Cluster settings, retention and producers that could lose, repeat or reorder records."""

import json
import shutil
import threading
import time
from contextlib import closing

import pytest
from deployment_fixture import DeploymentFixture, wait_until
from helpers import encode_messages, make_answer
from kafka import KafkaProducer, TopicPartition
from kafka.admin import ConfigResource
from kafka.structs import OffsetAndMetadata

from consense.core.errors import ConsenseError
from consense.stream.kafka.client.compression import MAX_BATCH_BYTES
from consense.stream.kafka.topics import Topics, ensure_topics
from consense.stream.kafka.worker import topic_monitor
from consense.stream.kafka.worker.state_directory import StateDirectory

OPTIONS = "--method", "uniform", "--partitions", "2"
HOUR_MS = 3_600_000


@pytest.fixture
def harness(broker, prefix, tmp_path, connection):
    ensure_topics(connection, Topics.from_prefix(prefix), 2)
    return DeploymentFixture(broker, prefix, tmp_path)


def send_records(harness, *records, **options):
    """Send each (value, partition, timestamp_ms) in a separate batch, without a key."""
    with closing(KafkaProducer(bootstrap_servers=harness.bootstrap, **options)) as producer:
        for value, partition, timestamp_ms in records:
            value = value if isinstance(value, bytes) else json.dumps(value).encode()
            producer.send(
                f"{harness.prefix}.answers", value, partition=partition, timestamp_ms=timestamp_ms
            ).get(60)


def export_fillers(harness):
    verdicts = map(json.loads, harness.run_command("export").stdout.splitlines())
    fillers = {verdict["entity"]: [filler["filler"] for filler in verdict["fillers"]] for verdict in verdicts}
    return {entity: names for entity, names in fillers.items() if names}


def test_journal_that_ends_before_its_committed_offset_is_fatal(harness, admin, broker):
    harness.produce(encode_messages(make_answer("Rome")))
    harness.run_until_idle(*OPTIONS)
    # This is the state after an unclean leader election.
    offsets = {TopicPartition(f"{harness.prefix}.journal", 1): OffsetAndMetadata(5000, "", -1)}
    admin.alter_group_offsets(harness.prefix, offsets)
    message = harness.run_until_idle(*OPTIONS, status=1).stderr.splitlines()[-1]
    assert "but 5000 was committed" in message
    recovered = DeploymentFixture(broker, f"{harness.prefix}-new", harness.directory)
    recovered.run_until_idle(*OPTIONS, *message.split("and with ")[1].split())
    assert export_fillers(recovered) == {"e": ["Rome"]}


def test_input_positions_survive_the_loss_of_group_offsets(harness, admin):
    send_records(harness, (make_answer("Rome"), 0, None), (b"{oops", 1, None))
    harness.run_until_idle(*OPTIONS)
    admin.delete_records({TopicPartition(f"{harness.prefix}.answers", 0): -1})
    admin.delete_groups([harness.prefix])
    assert not admin.list_group_offsets(harness.prefix)[harness.prefix]
    send_records(harness, (make_answer("Oslo", entity="f"), 1, None))
    harness.run_until_idle(*OPTIONS)
    assert len(harness.read_records("dead-letters")) == 1
    assert export_fillers(harness) == {"e": ["Rome"], "f": ["Oslo"]}


@pytest.mark.parametrize("loss", ["records", "topic"])
def test_lost_verdicts_are_republished(harness, admin, loss):
    verdicts = f"{harness.prefix}.verdicts"
    harness.produce(encode_messages(make_answer("Rome")))
    harness.run_until_idle(*OPTIONS)
    if loss == "topic":
        admin.delete_topics([verdicts])
        wait_until(lambda: verdicts not in admin.list_topics())
    else:
        admin.alter_configs([ConfigResource("topic", verdicts, {"cleanup.policy": "delete"})])
        wait_until(lambda: "delete" in str(admin.describe_configs([ConfigResource("topic", verdicts)])))
        admin.delete_records({TopicPartition(verdicts, index): -1 for index in range(2)})
        assert "were deleted" in harness.run_command("export", status=1).stderr
    harness.run_until_idle(*OPTIONS)
    assert export_fillers(harness) == {"e": ["Rome"]}


def test_journal_deleted_before_the_first_verdict_is_refilled_from_the_input(harness, admin):
    harness.produce(encode_messages(make_answer("Rome")))
    with harness.start_worker(*OPTIONS, "--gap", 600, "--max-age", 600):
        wait_until(lambda: "Messages" in str(harness.read_records("journal")))
    admin.delete_topics([journal := f"{harness.prefix}.journal"])
    wait_until(lambda: journal not in admin.list_topics())
    assert "the journal was recreated" in harness.run_until_idle(*OPTIONS).stderr
    assert export_fillers(harness) == {"e": ["Rome"]}


def test_verdicts_lost_from_the_end_of_the_topic_are_republished(harness, broker):
    harness.produce(encode_messages(make_answer("Rome")))
    harness.run_until_idle(*OPTIONS)
    broker.stop()
    try:
        for directory in (broker.directory / "data").glob(f"{harness.prefix}.verdicts-*"):
            shutil.rmtree(directory)
    finally:
        broker.start()
    assert "has lost its last records" in harness.run_until_idle(*OPTIONS).stderr
    assert export_fillers(harness) == {"e": ["Rome"]}
    assert "has lost" not in harness.run_until_idle(*OPTIONS).stderr


def test_record_timestamps_order_corrections_and_retractions(harness):
    now_ms = int(time.time() * 1000)
    messages = [
        (make_answer("Oslo", entity="corrected", id="1"), 0, now_ms - 1000),
        (make_answer("Rome", entity="corrected", id="1"), 0, now_ms - 2000),
        (make_answer("Rome", entity="retracted", id="2", retract=True), 0, now_ms - 1000),
        (make_answer("Rome", entity="future", id="3"), 0, now_ms + HOUR_MS // 2),
    ]
    send_records(harness, *messages)
    harness.run_until_idle(*OPTIONS)
    send_records(
        harness,
        (make_answer("Rome", entity="retracted", id="2"), 1, now_ms - 2000),
        (make_answer("Oslo", entity="future", id="3"), 1, None),
    )
    harness.run_until_idle(*OPTIONS)
    assert export_fillers(harness) == {"corrected": ["Oslo"], "future": ["Oslo"]}


@pytest.mark.parametrize("codec", ["zstd", "gzip"])
def test_oversized_batch_becomes_a_dead_letter(harness, codec):
    limits = {"max_request_size": 2 * MAX_BATCH_BYTES, "compression_type": codec}
    batching = {"batch_size": 2 * MAX_BATCH_BYTES, "linger_ms": 60_000}
    # Each of these records would be a dead letter, if the batch were decompressed.
    with closing(KafkaProducer(bootstrap_servers=harness.bootstrap, **limits, **batching)) as producer:
        for _ in range(4):
            producer.send(f"{harness.prefix}.answers", b" " * (MAX_BATCH_BYTES // 4 + 1), partition=0)
        producer.flush()
    send_records(harness, (make_answer("Rome"), 0, None))
    harness.run_until_idle(*OPTIONS)
    [dead_letter] = harness.read_records("dead-letters")
    assert "too_large" in dead_letter["headers"]
    assert export_fillers(harness) == {"e": ["Rome"]}


def test_schema_registry_and_connect_records(harness):
    frame = b"\0\0\0\0\7"
    values = [
        frame + encode_messages(make_answer("Rome", entity="framed"))[0],
        {"schema": {"type": "struct"}, "payload": make_answer("Oslo", entity="connect")},
        frame + b"\x02e\x08Rome",
        {"before": None, "after": make_answer("Bern"), "op": "c"},
    ]
    send_records(harness, *((value, 0, None) for value in values))
    harness.run_until_idle(*OPTIONS)
    avro, debezium = (str(record["headers"]) for record in harness.read_records("dead-letters"))
    assert "Schema Registry" in avro and "ExtractNewRecordState" in debezium
    assert export_fillers(harness) == {"framed": ["Rome"], "connect": ["Oslo"]}


def test_removed_slot_is_reported(harness, tmp_path):
    (schema := tmp_path / "schema.toml").write_text('[slots.shoe]\nvalues = "single"\n')
    harness.produce(encode_messages(make_answer("42", slot="shoe")))
    harness.run_until_idle(*OPTIONS, "--schema", schema)
    assert "no longer declares the slots ['shoe']" in harness.run_until_idle(*OPTIONS).stderr


def test_settings_are_checked_periodically(connection, admin, prefix, monkeypatch):
    monkeypatch.setattr(topic_monitor, "CHECK_INTERVAL_S", 0.1)
    topics = Topics(
        *(f"{prefix}.{name}" for name in ("answers", "assessments", "journal", "verdicts", "shared"))
    )

    def check_topics(stop):
        return ensure_topics(connection, topics, 1, stop)

    with closing(topic_monitor.TopicMonitor(check_topics, check_topics(threading.Event()))) as monitor:
        assert not monitor.has_metadata_changed()
        admin.alter_configs([ConfigResource("topic", topics.dead_letters, {"retention.ms": "1000"})])
        with pytest.raises(ConsenseError, match=r"--add-config retention\.ms=-1"):
            wait_until(monitor.has_metadata_changed)


def test_copied_state_directory_has_another_id(tmp_path):
    def read_id(name):
        with closing(StateDirectory(tmp_path / name)) as directory:
            return directory.id

    original_id = read_id("original")
    shutil.copytree(tmp_path / "original", tmp_path / "copy")
    assert read_id("original") == original_id != read_id("copy")
