from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial

import pytest
from deployment_fixture import wait_until
from kafka.admin import ConfigResource

from consense.core.errors import ConsenseError
from consense.stream.kafka.client.admin import Admin
from consense.stream.kafka.client.internals import cluster_connection
from consense.stream.kafka.client.producer import Producer
from consense.stream.kafka.topics import Topics, ensure_input_topics, ensure_topics, fetch_partition_counts

JOURNAL_CONFIG = {"retention.ms": "-1", "message.timestamp.type": "LogAppendTime"}


@pytest.fixture
def topics(prefix):
    return Topics.from_prefix(prefix)


@pytest.fixture
def write_record(connection, close_on_exit):
    def write_record(topic):
        producer = close_on_exit(Producer(connection))
        producer.send(topic, [(b"key", b"value")], partition=0)
        producer.commit()

    return write_record


def create_topic(admin, name, config):
    admin.create_topics({name: {"num_partitions": 1, "configs": config}}, wait_for_metadata=True)


def get_permanent_error(*arguments):
    with pytest.raises(ConsenseError) as error_info:
        ensure_topics(*arguments)
    assert type(error_info.value) is ConsenseError
    return str(error_info.value)


def test_topic_names_from_prefix():
    assert Topics.from_prefix("p") == Topics(
        "p.answers", "p.assessments", "p.journal", "p.verdicts", "p.dead-letters"
    )


def test_concurrent_workers_get_identical_metadata(connection, admin, topics):
    with ThreadPoolExecutor(4) as pool:
        metadata, *others = pool.map(lambda _: ensure_topics(connection, topics, None), range(4))
    assert others == [metadata] * 3
    counts = {topics.answers: 8, topics.assessments: 1, topics.journal: 8, topics.verdicts: 8}
    assert metadata.partition_counts == {**counts, topics.dead_letters: 1}
    assert metadata.max_record_bytes == 1_000_000
    assert metadata.topic_ids[topics.journal] == str(admin.describe_topics([topics.journal])[0]["topic_id"])
    names = topics.verdicts, topics.dead_letters
    config = admin.describe_configs([ConfigResource("topic", name) for name in names])["topic"]
    assert config[topics.verdicts]["cleanup.policy"]["value"] == "compact"
    assert config[topics.dead_letters]["retention.ms"]["value"] == "-1"


def test_input_topics_are_created_once(connection, topics):
    inputs = {topics.answers: 3, topics.assessments: 1}
    assert (
        fetch_partition_counts(connection, [topics.answers]) == fetch_partition_counts(connection, []) == {}
    )
    assert ensure_input_topics(connection, topics, 3) == ensure_input_topics(connection, topics, 5) == inputs
    assert fetch_partition_counts(connection, [*inputs, topics.journal]) == inputs


def test_partition_count_is_checked_only_if_specified(connection, topics):
    metadata = ensure_topics(connection, topics, 2)
    assert ensure_topics(connection, topics, None) == metadata
    assert "has 2 partitions, not 3" in get_permanent_error(connection, topics, 3)


@pytest.mark.parametrize(
    ("setting", "value", "hint"),
    [
        ("retention.ms", "86400000", "retention.ms=-1"),
        ("retention.bytes", "1000000000", "retention.bytes=-1"),
        ("cleanup.policy", "compact,delete", "cleanup.policy=delete"),
        ("message.timestamp.type", "CreateTime", "message.timestamp.type=LogAppendTime"),
    ],
)
def test_unsafe_journal_config_is_corrected(connection, admin, topics, setting, value, hint):
    create_topic(admin, topics.journal, {**JOURNAL_CONFIG, setting: value})
    ensure_topics(connection, topics, None)
    wait_until(lambda: f"{setting}={fetch_setting(connection, topics.journal, setting)}" == hint)


def fetch_setting(connection, topic, key):
    with closing(Admin(connection)) as admin:
        return admin.fetch_topic_config(topic, [key])[key]


@pytest.mark.parametrize(
    ("role", "key", "expected"),
    [
        ("verdicts", "cleanup.policy", "compact"),
        ("dead_letters", "retention.ms", "-1"),
        ("resend_markers", "retention.ms", "-1"),
    ],
)
def test_topic_created_with_broker_defaults_is_corrected(connection, admin, topics, role, key, expected):
    create_topic(admin, getattr(topics, role), {})
    ensure_topics(connection, topics, 1)
    wait_until(lambda: fetch_setting(connection, getattr(topics, role), key) == expected)


def test_unsafe_topic_with_a_custom_name_is_not_altered(connection, admin, topics, prefix):
    create_topic(admin, name := f"{prefix}.shared", {})
    message = get_permanent_error(connection, replace(topics, verdicts=name), 1)
    assert f"--entity-name {name} --add-config cleanup.policy=compact" in message
    assert fetch_setting(connection, name, "cleanup.policy") == "delete"


def test_broker_without_topic_ids_is_rejected(connection, topics, monkeypatch):
    ensure_topics(connection, topics, 1)
    request_type = cluster_connection.MetadataRequest
    old_request = partial(request_type, max_version=9)
    old_request.MetadataRequestTopic = request_type.MetadataRequestTopic
    monkeypatch.setattr(cluster_connection, "MetadataRequest", old_request)
    assert "reports no topic id" in get_permanent_error(connection, topics, 1)


def test_verdicts_without_journal_are_rejected(connection, admin, topics, write_record):
    create_topic(admin, topics.verdicts, {"cleanup.policy": "compact"})
    write_record(topics.verdicts)
    assert "missing or empty" in get_permanent_error(connection, topics, None)
    assert fetch_partition_counts(connection, [topics.journal]) == {}
    create_topic(admin, topics.journal, JOURNAL_CONFIG)
    assert "missing or empty" in get_permanent_error(connection, topics, None)
    write_record(topics.journal)
    ensure_topics(connection, topics, None)


def test_concurrent_worker_start_is_not_reported_as_lost_journal(
    connection, topics, write_record, monkeypatch
):
    has_records = Admin.has_records

    def start_worker_after_check(self, name):
        result = has_records(self, name)
        monkeypatch.undo()
        ensure_topics(connection, topics, 1)
        write_record(topics.journal)
        write_record(topics.verdicts)
        return result

    monkeypatch.setattr(Admin, "has_records", start_worker_after_check)
    ensure_topics(connection, topics, 1)


def test_record_size_limit_is_minimum_over_topics(connection, admin, topics):
    create_topic(admin, topics.dead_letters, {"max.message.bytes": "50000"})
    assert 48_000 < ensure_topics(connection, topics, 1).max_record_bytes < 49_900


def test_invalid_topic_names_are_rejected(connection, topics):
    assert "invalid topic name" in get_permanent_error(connection, Topics.from_prefix("no spaces"), None)
    assert "two roles" in get_permanent_error(connection, replace(topics, verdicts=topics.answers), None)
