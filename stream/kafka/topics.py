"""Names and creates a deployment's topics, and checks that state can be rebuilt from the journal topic."""

import threading
from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import astuple, dataclass, field
from typing import Self

from consense.core.errors import ConsenseError
from consense.stream.kafka.client.admin import Admin, TopicDescription, TopicSpec
from consense.stream.kafka.client.errors import BrokerError
from consense.stream.kafka.client.options import check_topic_names
from consense.stream.kafka.client.producer import DEFAULT_MAX_RECORD_BYTES
from consense.stream.kafka.client.types import Connection, Partition, format_partition
from consense.stream.kafka.topic_config import (
    INFINITE_RETENTION,
    JOURNAL_CONFIG,
    JOURNAL_PURGE_CONFIG,
    VERDICT_CONFIG,
    VERDICT_PURGE_CONFIG,
    enforce_topic_config,
)

DEFAULT_PARTITIONS = 8

_SIZE_LIMIT_KEY = "max.message.bytes"


@dataclass(frozen=True)
class Topics:
    """The topic names of one deployment."""

    answers: str
    assessments: str
    journal: str
    verdicts: str
    dead_letters: str

    @classmethod
    def from_prefix(cls, prefix: str) -> Self:
        """Return the default names: `prefix.answers`, `prefix.assessments` and so on."""
        suffixes = "answers", "assessments", "journal", "verdicts", "dead-letters"
        return cls(*(f"{prefix}.{suffix}" for suffix in suffixes))

    @property
    def resend_markers(self) -> str:
        """The topic that records which dead letters were resent."""
        return f"{self.dead_letters}.resent"


@dataclass(frozen=True)
class TopicMetadata:
    partition_counts: dict[str, int]  # by topic name
    topic_ids: dict[str, str]  # UUIDs by topic name; that of a recreated topic is new
    verdict_log_id: str  # changes if the verdict topic is recreated, or records are deleted from it
    max_record_bytes: int  # the largest record that the journal, verdict and dead-letter topics all accept
    journal_segment_ms: int
    journal_starts: dict[Partition, int] = field(compare=False)


def fetch_partition_counts(
    connection: Connection, names: Collection[str], stop: threading.Event | None = None
) -> dict[str, int]:
    """Return the partition count of each topic in `names` that exists. Setting `stop` interrupts waits."""
    check_topic_names(names)
    with closing(Admin(connection, stop)) as admin:
        return _count_partitions(admin.describe_topics(names))


def fetch_topic_id(connection: Connection, name: str) -> str:
    """Return the UUID of the topic `name`, or "" if it does not exist."""
    with closing(Admin(connection)) as admin:
        topic = admin.describe_topics([name]).get(name)
    return topic.topic_id if topic else ""


def ensure_resend_marker_topic(connection: Connection, topics: Topics) -> None:
    """Create the topic `topics.resend_markers` if it is missing.

    Raises:
        ConsenseError: An unsafe setting was not corrected. An expired marker would cause a duplicate resend.
    """
    name = topics.resend_markers
    check_topic_names([name])
    with closing(Admin(connection)) as admin:
        _enforce_configs(admin, topics, admin.create_missing_topics({name: TopicSpec(1, INFINITE_RETENTION)}))


def ensure_input_topics(
    connection: Connection, topics: Topics, partitions: int | None, stop: threading.Event | None = None
) -> dict[str, int]:
    """Create the answer and assessment topics if they are missing, and return their partition counts.

    Args:
        connection: The cluster to connect to.
        topics: The deployment's topic names.
        partitions: The partition count of a new answer topic. None selects `DEFAULT_PARTITIONS`.
        stop: Interrupts waits for the broker when set.
    """
    _check_deployment_names(topics)
    specs = _build_input_specs(topics, partitions or DEFAULT_PARTITIONS)
    with closing(Admin(connection, stop)) as admin:
        return _count_partitions(admin.create_missing_topics(specs))


def ensure_topics(
    connection: Connection, topics: Topics, partitions: int | None, stop: threading.Event | None = None
) -> TopicMetadata:
    """Create the missing topics, enforce their settings and check the journal. Workers can call this concurrently.

    Args:
        connection: The cluster to connect to.
        topics: The deployment's topic names.
        partitions: The partition count of new answer, journal and verdict topics. An existing journal must
            have this count. None accepts any existing count and selects `DEFAULT_PARTITIONS` for new topics.
        stop: Interrupts waits for the broker when set.

    Raises:
        ConsenseError: A topic could lose records, or the journal has another partition count.
    """
    _check_deployment_names(topics)
    partition_count = partitions or DEFAULT_PARTITIONS
    output_specs = {
        topics.verdicts: TopicSpec(partition_count, VERDICT_CONFIG, VERDICT_PURGE_CONFIG),
        topics.dead_letters: TopicSpec(1, INFINITE_RETENTION),
    }
    with closing(Admin(connection, stop)) as admin:
        _check_verdicts_have_journal(admin, topics)
        descriptions = admin.create_missing_topics(
            {topics.journal: TopicSpec(partition_count, JOURNAL_CONFIG, JOURNAL_PURGE_CONFIG)}
        )
        journal = descriptions[topics.journal]
        _check_partition_count(topics.journal, len(journal.partitions), partitions)
        descriptions |= admin.create_missing_topics(
            _build_input_specs(topics, partition_count) | output_specs
        )
        _enforce_configs(admin, topics, descriptions | _find_resend_marker_topic(admin, topics))
        verdicts = descriptions[topics.verdicts]
        verdict_log_id = (
            f"{verdicts.topic_id} {sum(admin.fetch_beginning_offsets(verdicts.partitions).values())}"
        )
        size_limit = min(
            int(admin.fetch_topic_config(name, [_SIZE_LIMIT_KEY])[_SIZE_LIMIT_KEY])
            for name in (topics.journal, *output_specs)
        )
        segment_ms = int(admin.fetch_topic_config(topics.journal, ["segment.ms"])["segment.ms"])
        journal_starts = admin.fetch_beginning_offsets(journal.partitions)
    # The margin covers the batch header, and growth if the broker recompresses incompressible data.
    max_record_bytes = min(DEFAULT_MAX_RECORD_BYTES, size_limit - size_limit // 100 - 512)
    topic_ids = {name: topic.topic_id for name, topic in descriptions.items()}
    return TopicMetadata(
        _count_partitions(descriptions),
        topic_ids,
        verdict_log_id,
        max_record_bytes,
        segment_ms,
        journal_starts,
    )


def check_journal_end_offsets(
    topics: Topics,
    committed_offsets: Mapping[Partition, int | None],
    high_watermarks: Mapping[Partition, int],
) -> None:
    """Raise `ConsenseError` if a journal partition ends before its committed offset, which was fetched first."""
    for partition, offset in sorted(committed_offsets.items()):
        if offset and offset > high_watermarks[partition]:
            raise ConsenseError(
                f"the journal {format_partition(partition)} ends at offset {high_watermarks[partition]}, but "
                f"{offset} was committed: the cluster lost records, as in an unclean leader election; to read the "
                f"retained input again, run with a new --prefix and with --answers-topic {topics.answers} "
                f"--assessments-topic {topics.assessments}"
            )


def _build_input_specs(topics: Topics, partition_count: int) -> dict[str, TopicSpec]:
    return {topics.answers: TopicSpec(partition_count), topics.assessments: TopicSpec(1)}


def _check_deployment_names(topics: Topics) -> None:
    names = astuple(topics)
    check_topic_names(names)
    if duplicates := [name for name in names if names.count(name) > 1]:
        raise ConsenseError(
            f"the topic {duplicates[0]} is configured for two roles; use a separate topic for each"
        )


def _check_verdicts_have_journal(admin: Admin, topics: Topics) -> None:
    # Check the verdicts first: a worker that starts concurrently writes to the journal before any verdict.
    if admin.has_records(topics.verdicts) and not admin.has_records(topics.journal):
        raise ConsenseError(
            f"the journal {topics.journal} is missing or empty, but {topics.verdicts} contains verdicts; "
            "restore the journal, or send the answers again under a new prefix. To keep the prefix, delete "
            "the verdict topic and then send them again"
        )


def _check_partition_count(name: str, count: int, expected_count: int | None) -> None:
    if expected_count not in (None, count):
        raise ConsenseError(
            f"the journal {name} has {count} partitions, not {expected_count}, and entities cannot be "
            f"repartitioned; if it was created with {count}, use --partitions {count}, otherwise send the "
            "answers again under a new prefix"
        )


def _enforce_configs(admin: Admin, topics: Topics, descriptions: Mapping[str, TopicDescription]) -> None:
    """Enforce the settings of each topic in `descriptions` that must retain its records."""
    defaults = Topics.from_prefix(topics.journal.removesuffix(".journal"))
    for name, default_name, config in (
        (topics.journal, topics.journal, JOURNAL_CONFIG),
        (topics.verdicts, defaults.verdicts, VERDICT_CONFIG),
        (topics.dead_letters, defaults.dead_letters, INFINITE_RETENTION),
        (topics.resend_markers, topics.resend_markers, INFINITE_RETENTION),
    ):
        if name in descriptions:
            enforce_topic_config(
                admin, name, config, descriptions[name].replica_count, is_owned=name == default_name
            )


def _find_resend_marker_topic(admin: Admin, topics: Topics) -> dict[str, TopicDescription]:
    # A worker's ACLs need not cover this topic. `dead-letters resend` checks it before each use.
    try:
        return admin.describe_topics([topics.resend_markers])
    except BrokerError:
        raise
    except ConsenseError:
        return {}


def _count_partitions(descriptions: Mapping[str, TopicDescription]) -> dict[str, int]:
    return {name: len(topic.partitions) for name, topic in descriptions.items()}
