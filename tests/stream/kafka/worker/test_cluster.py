"""Replication settings, unclean leader election and concurrent workers on a cluster of three brokers.

The tests use only the CLI, kcat and the admin client, so they can also run against another version of consense.
"""

import re
import shutil
from collections import Counter

import pytest
from broker import CRASH_SAFE_PROPERTIES
from cluster import Cluster
from deployment_fixture import DeploymentFixture, find_free_port, get_metric_value, wait_until
from helpers import encode_messages, make_answer
from kafka import KafkaAdminClient
from kafka.admin import ConfigResource

OPTIONS = "--method", "uniform", "--partitions", "2"
MIN_ISR, UNCLEAN_ELECTION = "min.insync.replicas", "unclean.leader.election.enable"
SAFE_CONFIG = {MIN_ISR: "2", UNCLEAN_ELECTION: "false"}
UNSAFE_CONFIG = {MIN_ISR: "1", UNCLEAN_ELECTION: "true"}
MANAGED_SERVICE_DEFAULTS = {"default.replication.factor": 2, **UNSAFE_CONFIG}
OUTPUT_CONFIGS = {
    "journal": {"retention.ms": "-1", "message.timestamp.type": "LogAppendTime"},
    "verdicts": {"cleanup.policy": "compact"},
    "dead-letters": {"retention.ms": "-1"},
}


@pytest.fixture(scope="module")
def cluster(java, tmp_path_factory):
    properties = CRASH_SAFE_PROPERTIES | MANAGED_SERVICE_DEFAULTS
    with Cluster(tmp_path_factory.mktemp("cluster"), properties=properties) as instance:
        yield instance


@pytest.fixture
def admin(cluster):
    """An admin client of the cluster. Nodes that a failed test left stopped are started first."""
    cluster.start()
    with KafkaAdminClient(bootstrap_servers=cluster.bootstrap) as client:
        wait_until(lambda: len(client.describe_cluster()["brokers"]) == len(cluster.nodes))
        yield client


@pytest.fixture
def harness(cluster, admin, prefix, tmp_path):
    return DeploymentFixture(cluster, prefix, tmp_path)


def fetch_partitions(admin, topic):
    return admin.describe_topics([topic])[0]["partitions"]


def fetch_replication_config(admin, topic):
    """Return the effective values of `MIN_ISR` and `UNCLEAN_ELECTION`, including broker defaults."""
    configs = admin.describe_configs([ConfigResource("topic", topic)], config_filter="all")
    return {key: entry["value"] for key, entry in configs["topic"][topic].items() if key in SAFE_CONFIG}


def wait_for_leader(node, topic, expected_leader_id):
    """Block until the metadata of `node` has `expected_leader_id` as the only ISR member and leader of `topic`."""
    with KafkaAdminClient(bootstrap_servers=node.bootstrap) as admin:
        wait_until(
            lambda: all(
                (partition["leader_id"], partition["isr_nodes"]) == (expected_leader_id, [expected_leader_id])
                for partition in fetch_partitions(admin, topic)
            )
        )


def produce_answers(harness, entities):
    harness.produce(encode_messages(*(make_answer("Rome", entity=entity) for entity in entities)))


def test_created_topics_override_unsafe_broker_defaults(harness, admin):
    harness.run_until_idle(*OPTIONS)
    for suffix in ("answers", "assessments", *OUTPUT_CONFIGS):
        topic = f"{harness.prefix}.{suffix}"
        assert {len(partition["replica_nodes"]) for partition in fetch_partitions(admin, topic)} == {3}
        assert fetch_replication_config(admin, topic) == SAFE_CONFIG


def test_unsafe_replication_settings_of_existing_topics_are_corrected(harness, admin):
    topics = {
        f"{harness.prefix}.{suffix}": {"num_partitions": 2, "replication_factor": 3, "configs": config}
        for suffix, config in OUTPUT_CONFIGS.items()
    }
    admin.create_topics(topics, wait_for_metadata=True)
    harness.run_until_idle(*OPTIONS)
    wait_until(lambda: all(fetch_replication_config(admin, topic) == SAFE_CONFIG for topic in topics))


def test_workers_with_copies_of_a_state_directory_do_not_fence_each_other(harness):
    harness.run_until_idle(*OPTIONS)
    shutil.copytree(harness.directory / "state", harness.directory / "copy")
    options = *OPTIONS, "--gap", "0.2", "--min-score", "0.5", "--session-timeout", "30"
    entities = [f"entity-{index}" for index in range(40)]

    def assert_no_fencing():
        for name in ("state", "copy"):
            assert not re.search("ProducerFenced|InvalidProducerEpoch", harness.read_log(name))

    def have_minimum_metric_value(name, minimum):
        assert_no_fencing()
        return all(get_metric_value(port, name) >= minimum for port in (original_port, copy_port))

    original_port = find_free_port()
    with harness.start_worker(*options, "--metrics-port", original_port):
        wait_until(lambda: get_metric_value(original_port, "journal_partitions") == 2)
        copy_port = find_free_port()
        with harness.start_worker(*options, "--metrics-port", copy_port, name="copy"):
            wait_until(lambda: have_minimum_metric_value("journal_partitions", 1))
            produce_answers(harness, entities)
            wait_until(lambda: have_minimum_metric_value("verdicts_total", 1))
            wait_until(lambda: len(harness.read_latest_verdicts()) == len(entities))
    assert_no_fencing()
    assert Counter(verdict["entity"] for verdict in harness.read_verdicts()) == Counter(entities)


def test_journal_truncated_by_an_unclean_election_is_fatal_and_recoverable(harness, admin, cluster):
    journal = f"{harness.prefix}.journal"
    leader, follower, other_node = cluster.nodes.values()
    specification = {"assignments": {0: [1, 2], 1: [1, 2]}, "configs": OUTPUT_CONFIGS["journal"]}
    # The other topics have 3 replicas, so only the journal loses records.
    other_topics = {
        f"{harness.prefix}.{suffix}": {
            "num_partitions": 2 if suffix in ("answers", "verdicts") else 1,
            "replication_factor": 3,
            "configs": OUTPUT_CONFIGS.get(suffix, {}),
        }
        for suffix in ("answers", "assessments", "verdicts", "dead-letters")
    }
    admin.create_topics({journal: specification, **other_topics}, wait_for_metadata=True)
    entities = [f"entity-{index}" for index in range(60)]
    harness.run_until_idle(*OPTIONS)
    replicated_count = len(harness.read_records("journal"))

    follower.stop()
    wait_for_leader(other_node, journal, 1)
    produce_answers(harness, entities[:48])
    harness.run_until_idle(*OPTIONS)
    assert len(harness.read_records("journal")) > replicated_count

    # The worker disabled unclean election on the journal.
    with KafkaAdminClient(bootstrap_servers=other_node.bootstrap) as client:
        client.alter_configs([ConfigResource("topic", journal, {UNCLEAN_ELECTION: "true"})])
        wait_until(lambda: fetch_replication_config(client, journal) == UNSAFE_CONFIG)
    # The leader stops first, or the follower would replicate the tail. The follower restores the controller quorum.
    leader.stop()
    follower.start()
    wait_for_leader(other_node, journal, 2)
    leader.start()
    wait_until(lambda: len(harness.read_records("journal")) == replicated_count)

    shutil.rmtree(harness.directory / "state")
    produce_answers(harness, entities[48:])
    message = harness.run_until_idle(*OPTIONS, status=1).stderr.splitlines()[-1]
    assert "was committed" in message

    recovered = DeploymentFixture(cluster, f"{harness.prefix}-new", harness.directory)
    recovered.run_until_idle(*OPTIONS, *message.split("and with ")[1].split())
    assert {entity for entity, _ in recovered.summarize_export()} == set(entities)
