"""Reading record batches that other clients compressed, or that the log cleaner compacted."""

import struct

from deployment_fixture import DeploymentFixture, wait_until
from helpers import (
    encode_messages,
    generate_synthetic_messages,
    run_consense,
    summarize_verdicts,
    write_lines,
)
from kafka.admin import ConfigResource

from consense.stream.kafka.deployment import Deployment
from consense.stream.kafka.topics import Topics, ensure_input_topics, ensure_topics

CODECS = "gzip", "snappy", "lz4", "zstd"  # in the order of Kafka's codes, from 1


def read_batch_headers(broker, topic, partition):
    """Yield the attributes and record count of each batch on the broker's disk."""
    for segment in sorted((broker.directory / "data" / f"{topic}-{partition}").glob("*.log")):
        data, position = segment.read_bytes(), 0
        while position < len(data):
            length, attributes, count = struct.unpack_from(">8xi9xh34xi", data, position)
            yield attributes, count
            position += 12 + length


def test_every_codec_is_read(broker, connection, prefix, tmp_path):
    harness, (answers, _) = DeploymentFixture(broker, prefix, tmp_path), generate_synthetic_messages(8)
    ensure_input_topics(connection, Topics.from_prefix(prefix), 4)
    for index, codec in enumerate(CODECS):
        harness.produce(
            encode_messages(*answers[index::4]), "-z", codec, "-p", str(index), "-X", "linger.ms=100"
        )
        # librdkafka sends uncompressed batches if it does not detect broker support for the codec.
        assert index + 1 in {
            attributes & 7 for attributes, _ in read_batch_headers(broker, f"{prefix}.answers", index)
        }
    harness.run_until_idle("--frozen", "--partitions", 1)
    runs = write_lines(tmp_path / "runs", answers)
    assert harness.summarize_export() == summarize_verdicts(run_consense("validate", runs, "--frozen").stdout)


def test_export_of_an_empty_topic_is_empty(broker, connection, prefix, tmp_path):
    ensure_topics(connection, Topics.from_prefix(prefix), 1)
    assert DeploymentFixture(broker, prefix, tmp_path).run_command("export").stdout == ""


def test_export_reads_a_compacted_topic(broker, admin, prefix, tmp_path):
    harness, (answers, _), topic = (
        DeploymentFixture(broker, prefix, tmp_path),
        generate_synthetic_messages(8),
        f"{prefix}.verdicts",
    )
    runs = write_lines(tmp_path / "runs", answers)
    harness.run_command("replay", runs, "--partitions", 1)
    for method in ("uniform", "invrank", "adaptive"):
        # Each state directory has its own producer id. The cleaner retains each producer's last batch, empty.
        harness.run_until_idle(
            "--frozen", "--partitions", 1, "--method", method, "--state-dir", tmp_path / method
        )
    expected, written_count = (
        summarize_verdicts(run_consense("validate", runs, "--frozen").stdout),
        len(harness.read_verdicts()),
    )
    assert written_count == 3 * len(expected)
    compaction_config = {"segment.ms": "100", "min.cleanable.dirty.ratio": "0", "delete.retention.ms": "0"}
    admin.alter_configs([ConfigResource("topic", topic, compaction_config)])

    def is_compacted():
        # Only a closed segment is cleaned, and only a write closes one.
        harness.produce([b"tombstone|"], "-Z", "-K|", topic="verdicts")
        try:
            has_empty_batch = any(not count for _, count in read_batch_headers(broker, topic, 0))
        except FileNotFoundError:  # the cleaner swapped a segment
            return False
        return has_empty_batch and sum(
            record["key"] != "tombstone" for record in harness.read_records("verdicts")
        ) == len(expected)

    wait_until(is_compacted)
    assert harness.summarize_export() == expected


def test_compacted_topic_is_read_until_a_fetch_reaches_its_end(broker, connection, prefix, tmp_path):
    harness, topics = DeploymentFixture(broker, prefix, tmp_path), Topics.from_prefix(prefix)
    ensure_input_topics(connection, topics, 2)
    record = b"x" * 600_000
    harness.produce([record] * 6, "-p", "0")
    read_count = 0
    for fetched in Deployment(connection, prefix, topics).read_compacted_topic(topics.answers):
        read_count += len(fetched.values)
        # The end offset moves during the first pass over the records, and during the next two.
        if read_count <= 14:
            harness.produce([record] * len(fetched.values), "-p", "0")
    assert read_count == len(harness.run_kcat("answers", "-C", "-e", "-f", ".").stdout) > 18
