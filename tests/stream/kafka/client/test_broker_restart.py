"""Producers and consumers continue after a broker restart or a leader change."""

from contextlib import closing
from dataclasses import replace

from broker import Broker
from deployment_fixture import wait_until
from kafka import TopicPartition
from kafka.structs import ConsumerGroupMetadata

from consense.stream.kafka.client import producer as producer_module
from consense.stream.kafka.client.admin import Admin, TopicSpec
from consense.stream.kafka.client.consumer import Consumer
from consense.stream.kafka.client.factory import ClientFactory
from consense.stream.kafka.client.internals import cluster_connection
from consense.stream.kafka.client.internals.cluster_connection import ClusterConnection
from consense.stream.kafka.client.internals.network_client import NetworkClient
from consense.stream.kafka.client.producer import Producer
from consense.stream.kafka.client.types import Connection


def read_values_through(consumer, last_value):
    values = []

    def poll_values():
        values.extend(value for fetched in consumer.poll(0.2) for value in fetched.values)
        return last_value in values

    wait_until(poll_values, timeout_s=30)
    return values


def test_8_transaction_started_while_the_coordinator_is_down_commits(
    broker, connection, admin, prefix, close_on_exit, monkeypatch
):
    monkeypatch.setattr(cluster_connection, "OPERATION_TIMEOUT_S", 60)
    admin.create_topics({prefix: {"num_partitions": 1}}, wait_for_metadata=True)
    producer = close_on_exit(Producer(connection, transactional_id=prefix))
    producer.send(prefix, [(None, b"before")])
    producer.commit()

    broker.stop()
    try:
        producer.send(prefix, [(None, b"during")])
    finally:
        broker.start()
    producer.commit()

    consumer = close_on_exit(Consumer(connection))
    consumer.assign({(prefix, 0): 0})
    assert read_values_through(consumer, b"during") == [b"before", b"during"]


def test_markers_that_a_crashed_broker_discarded_are_written_again(
    java, tmp_path, prefix, close_on_exit, monkeypatch
):
    # The restarted broker aborts the expired transaction before it is registered, and loses the markers.
    monkeypatch.setattr(producer_module, "TRANSACTION_TIMEOUT_S", 3)
    with Broker(tmp_path) as broker:
        factory, partition = ClientFactory(Connection(broker.bootstrap)), (prefix, 0)
        admin = close_on_exit(Admin(factory.connection))
        admin.create_missing_topics({prefix: TopicSpec(1)})
        with closing(factory.create_producer(transactional_id=prefix)) as producer:
            producer.send(prefix, [(None, b"aborted")])
            producer._send_buffer.flush()
            producer._transactions.send_offsets({partition: 1}, ConsumerGroupMetadata(prefix))
            broker.kill()
        broker.start()
        wait_until(lambda: admin.fetch_transaction_state(prefix) == "CompleteAbort")

        producer = close_on_exit(factory.resume_producer(prefix, prefix, [partition]))
        consumer = close_on_exit(factory.create_consumer(group=prefix))
        assert consumer.fetch_committed_offsets([partition]) == {partition: None}
        producer.send(prefix, [(None, b"committed")])
        producer.commit()
        consumer.assign({partition: 0})
        assert read_values_through(consumer, b"committed") == [b"committed"]


def test_8_broker_missing_from_the_metadata_is_not_ready(connection, close_on_exit):
    cluster = close_on_exit(ClusterConnection(connection, None))
    client = NetworkClient(cluster.loop, cluster._manager)
    refreshed_at, unknown_node_id = cluster.metadata_refreshed_at, 99

    client.maybe_connect(unknown_node_id)

    wait_until(
        lambda: not client.await_ready(unknown_node_id) and cluster.metadata_refreshed_at > refreshed_at
    )


def test_9_partition_is_fetched_after_its_position_advances_during_validation(
    connection, admin, prefix, close_on_exit, monkeypatch
):
    admin.create_topics({prefix: {"num_partitions": 1}}, wait_for_metadata=True)
    producer, partition = close_on_exit(Producer(connection)), TopicPartition(prefix, 0)
    consumer = close_on_exit(Consumer(replace(connection, options={"request_timeout_ms": 300_000})))
    consumer.assign({partition: 0})
    producer.send(prefix, [(None, b"first")])
    producer.commit()
    read_values_through(consumer, b"first")

    fetcher, subscription = consumer._consumer._fetcher, consumer._consumer._subscription
    state, handle_response = (
        subscription.assignment[partition],
        fetcher._handle_offset_for_leader_epoch_response,
    )

    def advance_position_and_handle(*arguments):
        state.position = state.position._replace(offset=2)
        return handle_response(*arguments)

    monkeypatch.setattr(fetcher, "_handle_offset_for_leader_epoch_response", advance_position_and_handle)
    subscription.request_position_validation(partition)
    producer.send(prefix, [(None, b"second"), (None, b"third")])
    producer.commit()

    assert read_values_through(consumer, b"third") == [b"third"]
