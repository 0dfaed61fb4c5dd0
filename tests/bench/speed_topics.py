"""The topics of one benchmark run: creation, input loading, verdict reading and deletion."""

from contextlib import ExitStack, closing, contextmanager

from kafka import KafkaAdminClient
from kafka.protocol.producer import ProduceRequest
from speed_input import PARTITIONS

from consense.stream.kafka.client.consumer import Consumer
from consense.stream.kafka.client.errors import raise_for_error_code
from consense.stream.kafka.client.internals.cluster_connection import ClusterConnection
from consense.stream.kafka.client.types import Connection


class BenchmarkTopics:
    def __init__(self, connection, cluster, prefix):
        self._connection, self._cluster, self._answers_topic = connection, cluster, f"{prefix}.answers"
        self._positions = {(f"{prefix}.verdicts", partition): 0 for partition in range(PARTITIONS)}
        # This also waits for the new partitions' leaders.
        cluster.fetch_beginning_offsets(
            [*self._positions, *((self._answers_topic, partition) for partition in range(PARTITIONS))]
        )

    def load_batches(self, batches):
        Topic = ProduceRequest.TopicProduceData
        for partition, batch in batches:
            data = Topic(name=self._answers_topic, partition_data=[(partition, batch)])
            request = ProduceRequest(acks=1, timeout_ms=30_000, topic_data=[data], max_version=9)
            [topic] = self._cluster.call_with_retries(
                lambda request=request: self._cluster.send_request(request), "load"
            ).responses
            raise_for_error_code(topic.partition_responses[0].error_code, self._answers_topic)

    def count_unread(self):
        """Return the approximate number of unread committed verdicts. Transaction markers are included."""
        return sum(self._cluster.fetch_end_offsets(self._positions, stable=True).values()) - sum(
            self._positions.values()
        )

    def read_verdicts(self):
        """Yield the key, value and broker timestamp in seconds of each verdict committed since the last call."""
        end_offsets = self._cluster.fetch_end_offsets(self._positions, stable=True)
        with closing(Consumer(self._connection)) as consumer:
            consumer.assign(self._positions)
            while any(self._positions[partition] < end for partition, end in end_offsets.items()):
                for fetched in consumer.poll(1):
                    self._positions[fetched.partition] = fetched.next_offset
                    for index, value in enumerate(fetched.values):
                        yield fetched.get_key(index), value, fetched.get_timestamp_ms(index) / 1000


@contextmanager
def create_topics(bootstrap, prefix):
    connection = Connection(bootstrap)
    with ExitStack() as stack:
        admin = stack.enter_context(closing(KafkaAdminClient(bootstrap_servers=bootstrap)))
        topic_options = {"num_partitions": PARTITIONS, "replication_factor": 1}
        verdict_options = {**topic_options, "configs": {"message.timestamp.type": "LogAppendTime"}}
        admin.create_topics({f"{prefix}.answers": topic_options, f"{prefix}.verdicts": verdict_options})
        cluster = stack.enter_context(closing(ClusterConnection(connection, None).start()))
        yield BenchmarkTopics(connection, cluster, prefix)
        admin.delete_topics([name for name in admin.list_topics() if prefix in name])
