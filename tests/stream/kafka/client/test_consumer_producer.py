"""The consumer and the producer, against a real broker."""

import os
import shutil
import subprocess
import threading
import time
from dataclasses import replace

import pytest
from broker import Broker, find_free_ports
from kafka import KafkaConsumer, TopicPartition

from consense.core.errors import ConsenseError
from consense.stream.kafka.client import consumer as consumer_module
from consense.stream.kafka.client import producer as producer_module
from consense.stream.kafka.client.consumer import Consumer
from consense.stream.kafka.client.errors import BrokerError
from consense.stream.kafka.client.factory import ClientFactory
from consense.stream.kafka.client.internals import cluster_connection
from consense.stream.kafka.client.producer import Producer
from consense.stream.kafka.client.types import Connection
from consense.stream.kafka.topics import Topics, ensure_input_topics, fetch_partition_counts

requires_kcat = pytest.mark.skipif(shutil.which("kcat") is None, reason="needs kcat")


@pytest.fixture
def create_topic(admin, prefix):
    def create_topic(partitions=1, config=None, suffix=""):
        topic_spec = {"num_partitions": partitions, "configs": config or {}}
        admin.create_topics({prefix + suffix: topic_spec}, wait_for_metadata=True)
        return prefix + suffix

    return create_topic


@pytest.fixture
def topic(create_topic):
    return create_topic()


@pytest.fixture
def producer(connection, prefix, close_on_exit):
    return close_on_exit(ClientFactory(connection).create_producer(transactional_id=prefix))


@pytest.fixture
def create_member(connection, prefix, close_on_exit):
    def create_member(*topics, **options):
        options = {"session_timeout_s": 3, **options}
        consumer = close_on_exit(ClientFactory(connection).create_consumer(group=prefix, **options))
        consumer.subscribe(topics)
        return consumer

    return create_member


@pytest.fixture
def create_reader(connection, close_on_exit):
    def create_reader(topic, partitions=1):
        consumer = close_on_exit(Consumer(connection))
        consumer.assign({(topic, index): 0 for index in range(partitions)})
        return consumer

    return create_reader


def wait_until(condition):
    """Return the first truthy result of `condition`. The timeout only prevents a failing test from hanging."""
    deadline = time.monotonic() + 90
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return result


def wait_for_stable_group(*consumers):
    """Poll until all `consumers` are members of the same generation."""

    def poll_generations():
        for consumer in consumers:
            consumer.poll(0.02)
        generations = {
            consumer.membership and consumer.membership.metadata.generation_id for consumer in consumers
        }
        return None not in generations and len(generations) == 1

    wait_until(poll_generations)


def read_records(consumer, *partitions):
    """Return (partition, offset, key, value) for each record from the position to the last stable offset."""
    end_offsets, rows = {key: end for key, end in consumer.fetch_end_offsets(partitions).items() if end}, []

    def poll_to_end():
        for fetched in consumer.poll(0.1):
            rows.extend(
                (fetched.partition[1], offset, fetched.get_key(i), fetched.values[i])
                for i, offset in enumerate(fetched.offsets)
            )
            if fetched.next_offset >= end_offsets.get(fetched.partition, 0):
                end_offsets.pop(fetched.partition, None)
        return not end_offsets

    wait_until(poll_to_end)
    return sorted(rows)


def read_values(consumer, topic):
    return [row[3] for row in read_records(consumer, (topic, 0))]


def write_values(producer, topic, *payloads):
    producer.send(topic, [(None, value) for value in payloads], partition=0)
    return producer.commit()


def get_permanent_error(function, *arguments, **options):
    """Assert that `function` raises a non-retriable error, and return its message."""
    with pytest.raises(ConsenseError) as error_info:
        function(*arguments, **options)
    assert type(error_info.value) is ConsenseError
    return str(error_info.value)


def run_kcat(connection, *arguments, data=b""):
    command = ["kcat", "-q", "-b", connection.bootstrap, *arguments]
    return subprocess.run(command, input=data, stdout=subprocess.PIPE, check=True, timeout=90).stdout


class TestRecords:
    def test_only_committed_records_are_read(self, connection, topic, producer, create_reader, close_on_exit):
        consumer, partition = create_reader(topic), (topic, 0)
        assert write_values(producer, topic, b"a", None) == {partition: 1}
        wait_until(lambda: consumer.fetch_end_offsets([partition]) == {partition: 3})
        producer.send(topic, [(None, b"aborted")])
        wait_until(lambda: consumer.fetch_high_watermarks([partition]) == {partition: 4})
        assert consumer.fetch_end_offsets([partition]) == {partition: 3}
        producer.close()
        write_values(close_on_exit(Producer(connection)), topic, b"")
        wait_until(lambda: consumer.fetch_end_offsets([partition]) == {partition: 6})
        assert consumer.get_lag(partition) is None
        assert read_values(consumer, topic) == [b"a", None, b""]
        assert consumer.get_lag(partition) == 0
        assert consumer.fetch_beginning_offsets([partition]) == {partition: 0}

    def test_order_is_preserved_across_small_sends_and_full_buffers(
        self, connection, topic, create_reader, close_on_exit, monkeypatch
    ):
        monkeypatch.setattr(producer_module, "MAX_UNACKNOWLEDGED_BYTES", 2000)
        producer = close_on_exit(Producer(connection, max_record_bytes=500))
        sent = [b"%d" % number for number in range(3000)]
        for value in sent:
            producer.send(topic, [(None, value)], partition=0)
            assert producer._send_buffer._unacknowledged_bytes <= 2000
        assert producer.commit() == {(topic, 0): 2999}
        assert producer.commit() == {}
        assert read_values(create_reader(topic), topic) == sent

    def test_record_size_limit_is_inclusive(self, connection, topic, create_reader, close_on_exit):
        producer, value = close_on_exit(Producer(connection)), os.urandom(1_000_000 - 5)
        producer.send(topic, [(b"key", value)] * 2, headers=[("h", b"v")])
        producer.commit()
        assert read_values(create_reader(topic), topic) == [value] * 2
        assert "1,000,001 bytes" in get_permanent_error(producer.send, topic, [(b"longer", value)])

    def test_batch_over_topic_size_limit_fails_commit(self, create_topic, producer):
        topic = create_topic(config={"max.message.bytes": "1000"})
        assert "max.message.bytes" in get_permanent_error(
            write_values, producer, topic, os.urandom(700), os.urandom(700)
        )

    def test_poll_respects_max_bytes_and_rotates_partitions(
        self, connection, create_topic, create_reader, close_on_exit
    ):
        topic, producer = create_topic(3), close_on_exit(Producer(connection, max_record_bytes=1100))
        producer.send(topic, [(None, bytes(1000))] * 60)
        producer.commit()
        consumer = create_reader(topic, 3)
        polls = [wait_until(lambda: consumer.poll(1, max_bytes=1500)) for _ in range(6)]
        assert [sum(len(fetched.values) for fetched in poll) for poll in polls] == [2] * 6
        assert (
            sorted(fetched.partition[1] for poll in polls for fetched in poll) == [0] * 4 + [1] * 4 + [2] * 4
        )
        assert consumer.get_lag((topic, 0)) == 16
        consumer.seek((topic, 0), 1)
        assert [row[1] for row in read_records(consumer, (topic, 0)) if row[0] == 0] == list(range(1, 20))

    def test_out_of_range_error_reports_offsets(self, connection, admin, topic, create_reader, close_on_exit):
        write_values(close_on_exit(Producer(connection)), topic, b"a", b"b", b"c")
        admin.delete_records({TopicPartition(topic, 0): 2})
        consumer = create_reader(topic)
        assert f"offsets 0 to 1 of {topic}[0]" in get_permanent_error(consumer.poll, 90)
        consumer.seek((topic, 0), 9)
        assert "ends at offset 3" in get_permanent_error(consumer.poll, 90)

    @requires_kcat
    def test_records_and_partitioning_match_kcat(self, connection, create_topic, close_on_exit):
        producer_topic, kcat_topic = create_topic(5), create_topic(5, suffix="-kcat")
        records = [(b"key %d" % number**3, b"value" * number) for number in range(1, 200)]
        producer = close_on_exit(Producer(connection))
        producer.send(producer_topic, records, headers=[("reason", b"why")])
        producer.commit()
        lines = b"".join(b"%b:%b\n" % record for record in records)
        run_kcat(
            connection, "-Pt", kcat_topic, "-K:", "-H", "reason=why", "-X", "partitioner=murmur2", data=lines
        )
        options = "-e", "-X", "check.crcs=true", "-f", r"%p %o %k %s %h\n"
        first, second = (
            sorted(run_kcat(connection, "-Ct", name, *options).splitlines())
            for name in (producer_topic, kcat_topic)
        )
        assert first == second
        assert len(first) == len(records)

    @requires_kcat
    @pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
    def test_reads_kcat_compression_codecs(self, connection, topic, create_reader, codec):
        sent = [b"value %d " % number * 20 for number in range(500)]
        run_kcat(connection, "-Pt", topic, "-z", codec, data=b"\n".join(sent))
        assert read_values(create_reader(topic), topic) == sent


class TestGroups:
    def test_assignment_is_balanced_and_sticky(self, create_topic, create_member):
        topics = create_topic(4), create_topic(2, suffix="-other")
        first, second = create_member(*topics), create_member(*topics)
        wait_for_stable_group(first, second)
        before = first.membership
        assert [sum(name == topic for name, _ in before.partitions) for topic in topics] == [2, 1]
        assert len(before.partitions | second.membership.partitions) == 6
        third = create_member(*topics)
        wait_for_stable_group(first, second, third)
        assert first.membership != before
        assert first.membership.partitions <= before.partitions

    def test_close_leaves_group(self, create_topic, create_member):
        topic = create_topic(2)
        remaining, leaving = (
            create_member(topic),
            create_member(topic, instance_id="static", session_timeout_s=600),
        )
        wait_for_stable_group(remaining, leaving)
        leaving.close()
        wait_until(
            lambda: (
                remaining.poll(0.1) or (remaining.membership and len(remaining.membership.partitions) == 2)
            )
        )

    def test_restarted_static_member_fences_predecessor_and_detects_new_partitions(
        self, admin, topic, create_member, monkeypatch
    ):
        monkeypatch.setattr(consumer_module, "METADATA_INTERVAL_S", 1)
        old = create_member(topic, instance_id="same")
        wait_for_stable_group(old)
        new = create_member(topic, instance_id="same")
        wait_for_stable_group(new)
        with pytest.raises(BrokerError, match="FencedInstanceId"):
            wait_until(lambda: old.poll(0.1))
        assert old.membership is None
        old.close()
        admin.create_partitions({topic: 3})
        wait_until(lambda: new.poll(0.1) or (new.membership and len(new.membership.partitions) == 3))

    def test_lag_is_known_after_rebalance_on_idle_topic(self, topic, create_member):
        members = [create_member(topic)]
        for _ in range(2):
            wait_for_stable_group(*members)
            members[0].seek((topic, 0), 0)
            wait_until(lambda: members[0].poll(0.1) or members[0].get_lag((topic, 0)) == 0)
            members.append(create_member(topic))

    def test_offsets_are_committed_without_records(self, create_topic, producer, create_member):
        topic = create_topic(2)
        consumer = create_member(topic)
        wait_for_stable_group(consumer)
        assert producer.commit({(topic, 0): 5}, consumer.membership) == {}
        assert consumer.fetch_committed_offsets([(topic, 0), (topic, 1)]) == {(topic, 0): 5, (topic, 1): None}

    def test_new_producer_fences_previous_producer(
        self, connection, prefix, topic, producer, create_reader, close_on_exit
    ):
        producer.send(topic, [(None, b"old")])
        successor = close_on_exit(Producer(connection, transactional_id=prefix))
        with pytest.raises(BrokerError):
            write_values(producer, topic, b"older")
        write_values(successor, topic, b"new")
        assert wait_until(lambda: read_values(create_reader(topic), topic)) == [b"new"]


class TestLibraryDefects:
    """The numbers refer to the list in `client/internals/__init__.py`."""

    def test_1_expired_record_fails_commit(self, topic, producer, create_member):
        consumer = create_member(topic)
        wait_for_stable_group(consumer)
        producer._send_buffer._accumulator.config["delivery_timeout_ms"] = 0
        with pytest.raises(BrokerError, match="Expiring"):
            producer.send(topic, [(None, b"lost")])
            producer.commit({(topic, 0): 1}, consumer.membership)
        assert consumer.fetch_committed_offsets([(topic, 0)]) == {(topic, 0): None}

    def test_2_aborted_offsets_are_never_committed(
        self, connection, prefix, create_topic, producer, create_member, close_on_exit
    ):
        topic = create_topic(2)
        consumer = create_member(topic)
        wait_for_stable_group(consumer)
        current = consumer.membership
        stale = replace(current, metadata=current.metadata._replace(generation_id=99))
        for membership in stale, current:
            with pytest.raises(BrokerError):
                producer.commit({(topic, 0): 7}, membership)
        close_on_exit(Producer(connection, transactional_id=prefix)).commit({(topic, 1): 3}, current)
        assert consumer.fetch_committed_offsets([(topic, 0), (topic, 1)]) == {(topic, 0): None, (topic, 1): 3}

    def test_3_member_that_stopped_polling_cannot_commit(self, topic, producer, create_member, create_reader):
        consumer = create_member(topic)
        wait_for_stable_group(consumer)
        consumer._group_member._coordinator.heartbeat.config["max_poll_interval_ms"] = 1
        wait_until(lambda: consumer._consumer.group_metadata().generation_id == -1)
        producer.send(topic, [(None, b"fenced")])
        with pytest.raises(BrokerError):
            producer.commit({(topic, 0): 1}, consumer.membership)
        assert read_values(create_reader(topic), topic) == []
        consumer.poll(0)
        assert consumer.membership is None

    def test_3_offsets_require_membership(self, topic, producer):
        with pytest.raises(BrokerError, match="not in the group"):
            producer.commit({(topic, 0): 1}, None)

    def test_4_reassigned_partition_is_not_read_before_seek(
        self, connection, topic, create_member, close_on_exit
    ):
        producer, consumer = close_on_exit(Producer(connection)), create_member(topic)
        write_values(producer, topic, b"a")
        wait_for_stable_group(consumer)
        consumer.seek((topic, 0), 0)
        assert read_values(consumer, topic) == [b"a"]
        wait_for_stable_group(consumer, create_member(topic))
        assert consumer.membership.partitions == {(topic, 0)}
        write_values(producer, topic, b"b")
        assert consumer.poll(1) == []
        consumer.seek((topic, 0), 0)
        assert read_values(consumer, topic) == [b"a", b"b"]

    def test_5_join_completed_between_polls_is_retained(self, topic, create_member):
        consumer = create_member(topic)
        assert consumer.poll(0) == []
        wait_until(consumer._group_member._coordinator.stable)
        consumer.poll(0)
        assert consumer.membership.partitions == {(topic, 0)}

    def test_6_waits_are_bounded_during_broker_outage(self, java, tmp_path, close_on_exit, monkeypatch):
        with Broker(tmp_path) as broker:
            connection, stop, topics = (
                Connection(broker.bootstrap),
                threading.Event(),
                Topics.from_prefix("own"),
            )
            topic, partition = topics.answers, (topics.answers, 0)
            ensure_input_topics(connection, topics, 1)
            consumer = close_on_exit(Consumer(connection, group="own", stop=stop))
            consumer.subscribe([topic])
            wait_for_stable_group(consumer)
            consumer.seek(partition, 0)
            timed_out, stopped, closed = (
                close_on_exit(Producer(connection, transactional_id=name, stop=stop)) for name in "abc"
            )
            for producer in timed_out, stopped, closed:
                write_values(producer, topic, b"before")
            wait_until(lambda: consumer.fetch_end_offsets([partition]) == {partition: 6})
            assert read_values(consumer, topic) == [b"before"] * 3
            broker.kill()

            with monkeypatch.context() as patch:
                patch.setattr(cluster_connection, "OPERATION_TIMEOUT_S", 0.5)
                with pytest.raises(BrokerError):
                    timed_out.commit({partition: 1}, consumer.membership)
                patch.setattr(cluster_connection, "OPERATION_TIMEOUT_S", 3600)
                patch.setattr(cluster_connection, "STOP_GRACE_S", 0.2)
                patch.setattr(consumer_module, "METADATA_TIMEOUT_S", 0)
                closed.send(topic, [(None, b"dropped")])
                closed.close()
                stop.set()
                for wait in (
                    lambda: write_values(stopped, topic, b"dropped"),
                    lambda: consumer.fetch_committed_offsets([partition]),
                    lambda: consumer.fetch_end_offsets([partition]),
                    lambda: consumer.poll(3600),
                    lambda: Producer(connection, stop=stop),
                ):
                    with pytest.raises(BrokerError):
                        wait()
                stop.clear()

            broker.start()
            write_values(close_on_exit(Producer(connection, transactional_id="a")), topic, b"after")

            def poll_values():
                before, fetches = consumer.membership, consumer.poll(0.1)
                if consumer.membership not in (None, before):
                    consumer.seek(partition, 6)
                return [value for fetched in fetches for value in fetched.values]

            assert wait_until(poll_values) == [b"after"]
            broker.kill()
            consumer.close()

    def test_7_compacted_topic_is_readable(
        self, connection, create_topic, producer, create_reader, close_on_exit
    ):
        compaction_config = {"segment.ms": "1", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "0"}
        topic = create_topic(config={"cleanup.policy": "compact", **compaction_config})
        idempotent_producer = close_on_exit(Producer(connection))
        idempotent_producer.send(topic, [(b"key", b"old"), (b"kept", b"1")])
        idempotent_producer.commit()
        # If a transaction has no records, the log cleaner removes its marker but retains the empty batch.
        producer._transactions.add_partitions([TopicPartition(topic, 0)])
        producer.commit()

        def triggers_library_error():
            idempotent_producer.send(topic, [(b"key", b"new")])
            idempotent_producer.commit()
            options = {"isolation_level": "read_committed", "auto_offset_reset": "earliest"}
            with KafkaConsumer(topic, bootstrap_servers=connection.bootstrap, **options) as library_consumer:
                try:
                    library_consumer.poll(500)
                    library_consumer.poll(100)
                except RuntimeError:
                    return True

        wait_until(triggers_library_error)
        first, *remaining_rows = read_records(create_reader(topic), (topic, 0))
        assert first == (0, 1, b"kept", b"1")
        assert {row[2:] for row in remaining_rows} == {(b"key", b"new")}


class TestConnectionErrors:
    def test_unknown_option_error_omits_value(self):
        connection = Connection("127.0.0.1:1", {"sasl_plain_pasword": "secret"})
        assert "secret" not in repr(connection)
        message = get_permanent_error(Consumer, connection)
        assert "sasl_plain_pasword" in message
        assert "secret" not in message

    def test_malformed_address_is_permanent_error(self):
        assert "HOST:PORT" in get_permanent_error(Producer, Connection("127.0.0.1:port"))

    def test_unreachable_broker_is_retriable_error(self, monkeypatch):
        monkeypatch.setattr(cluster_connection, "CONNECT_TIMEOUT_S", 0.3)
        address = f"127.0.0.1:{find_free_ports(1)[0]}"
        with pytest.raises(BrokerError, match=address):
            fetch_partition_counts(Connection(address), ["topic"])

    def test_authentication_and_authorization_errors_are_permanent(self, java, tmp_path, close_on_exit):
        users = 'username="root" password="correct" user_root="correct" user_guest="correct"'
        broker_config = {
            "listener.security.protocol.map": "PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
            "inter.broker.listener.name": "PLAINTEXT",
            "sasl.enabled.mechanisms": "PLAIN",
            "sasl.mechanism.inter.broker.protocol": "PLAIN",
            "listener.name.plaintext.plain.sasl.jaas.config": (
                f"org.apache.kafka.common.security.plain.PlainLoginModule required {users};"
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:root;User:ANONYMOUS",
        }
        with Broker(tmp_path, broker_config) as broker:

            def build_connection(user, password):
                options = {"security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "PLAIN"}
                options |= {"sasl_plain_username": user, "sasl_plain_password": password}
                return Connection(broker.bootstrap, options)

            root, guest, topics = (
                build_connection("root", "correct"),
                build_connection("guest", "correct"),
                Topics.from_prefix("own"),
            )
            ensure_input_topics(root, topics, 1)
            write_values(close_on_exit(Producer(root)), topics.answers, b"value")
            assert "password" in get_permanent_error(Consumer, build_connection("root", "wrong"))
            assert "grant" in get_permanent_error(fetch_partition_counts, guest, [topics.answers])
            assert "grant" in get_permanent_error(Producer, guest, transactional_id="own")
            assert "grant" in get_permanent_error(
                write_values, close_on_exit(Producer(guest)), topics.answers, b"value"
            )
            consumer = close_on_exit(Consumer(guest, group="own"))
            assert "grant" in get_permanent_error(consumer.fetch_committed_offsets, [(topics.answers, 0)])
            consumer.subscribe([topics.answers])
            assert "grant" in get_permanent_error(wait_for_stable_group, consumer)
