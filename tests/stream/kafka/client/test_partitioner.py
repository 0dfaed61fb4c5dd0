from hypothesis import given
from hypothesis import strategies as st
from kafka.partitioner import murmur2 as library_murmur2

from consense.stream.kafka.client.partitioner import compute_murmur2, partition_records


@given(st.lists(st.binary(max_size=40)))
def test_hashes_match_kafka_python(keys):
    assert compute_murmur2(keys).tolist() == [library_murmur2(key) for key in keys]


def test_records_without_keys_are_distributed_round_robin():
    records = [(None, b"%d" % number) for number in range(7)]
    assert partition_records(records, 3, round_robin_start=1) == {
        1: records[0::3],
        2: records[1::3],
        0: records[2::3],
    }
