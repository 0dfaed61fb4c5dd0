"""Determines where a worker resumes after a rebalance, and detects records that the cluster has lost."""

import logging
import threading
from collections.abc import Mapping
from dataclasses import dataclass

from consense.stream.kafka.client.consumer import Consumer
from consense.stream.kafka.client.types import Partition
from consense.stream.kafka.deployment import Deployment
from consense.stream.kafka.topics import TopicMetadata, check_journal_end_offsets
from consense.stream.kafka.worker.input_positions import read_input_positions
from consense.stream.kafka.worker.offsets import skip_deleted_offsets

log = logging.getLogger(__name__)

_METADATA_PREFIX = "consense"


@dataclass
class ResumePlan:
    """The offsets from which a worker resumes.

    Attributes:
        positions: The next offset of each assigned partition.
        new_offsets: The positions that differ from the group's committed offsets.
        high_watermarks: The high watermark of every journal partition.
        log_starts: The first offset of every journal partition.
        republished: The journal partitions that must publish every key again.
    """

    positions: dict[Partition, int]
    new_offsets: dict[Partition, int]
    high_watermarks: dict[Partition, int]
    log_starts: dict[Partition, int]
    republished: list[Partition]


class Recovery:
    """Compares the group's committed offsets with the topics.

    The metadata of each committed offset holds the journal's topic id, which reveals a recreated journal, and the
    sum of the verdict topic's end offsets, which reveals the loss of its last records.

    Args:
        deployment: The group and its topics.
        topic_metadata: The topics' ids and partition counts.
        consumer: A member of the group.
        stop: Interrupts waits for the broker when set.
    """

    def __init__(
        self, deployment: Deployment, topic_metadata: TopicMetadata, consumer: Consumer, stop: threading.Event
    ) -> None:
        self._deployment, self._consumer, self._stop = deployment, consumer, stop
        topics, counts = deployment.topics, topic_metadata.partition_counts
        self._topic_ids = topic_metadata.topic_ids
        self._journal_id = self._topic_ids[topics.journal]
        self._journal_partitions = [(topics.journal, index) for index in range(counts[topics.journal])]
        self._verdict_ends = {(topics.verdicts, index): 0 for index in range(counts[topics.verdicts])}

    def build_offset_metadata(self, written_offsets: Mapping[Partition, int]) -> str:
        """Return the metadata for the offsets of a transaction whose last records are at `written_offsets`."""
        for partition in written_offsets.keys() & self._verdict_ends.keys():
            self._verdict_ends[partition] = written_offsets[partition] + 1
        return f"{_METADATA_PREFIX} {self._journal_id} {sum(self._verdict_ends.values())}"

    def plan_resume(self, partitions: frozenset[Partition], *, skip_deleted: bool) -> ResumePlan:
        """Return the plan for the assigned `partitions`.

        Raises:
            ConsenseError: The journal has lost records, or unread input was deleted and `skip_deleted` is false.
        """
        consumer, journal = self._consumer, self._journal_partitions
        # All journal partitions are checked, since routing could extend another worker's beyond its offset.
        commits = consumer.fetch_commits(partitions.union(journal))
        beginnings, high_watermarks = (
            consumer.fetch_beginning_offsets(partitions.union(journal)),
            consumer.fetch_high_watermarks(journal),
        )
        self._verdict_ends = consumer.fetch_high_watermarks(self._verdict_ends)
        offsets: dict[Partition, int] = {}
        verdict_count = 0
        for partition, (offset, metadata) in commits.items():
            match metadata.split():
                case [prefix, journal_id, count] if prefix == _METADATA_PREFIX:
                    if journal_id != self._journal_id:
                        continue
                    verdict_count = max(verdict_count, int(count))
            offsets[partition] = offset
        if len(offsets) < len(commits):
            log.warning("the journal was recreated; reading the input that it does not contain again")
        check_journal_end_offsets(
            self._deployment.topics,
            {partition: offsets.get(partition) for partition in journal},
            high_watermarks,
        )

        uncommitted = partitions - offsets.keys()
        new_offsets = dict.fromkeys(uncommitted, 0) | read_input_positions(
            self._deployment, uncommitted.difference(journal), self._topic_ids, self._stop
        )
        positions = {partition: offsets.get(partition, 0) for partition in partitions} | new_offsets
        log_starts = {partition: beginnings[partition] for partition in journal}
        input_positions = {
            partition: offset for partition, offset in positions.items() if partition not in log_starts
        }
        new_offsets |= skip_deleted_offsets(input_positions, beginnings, allowed=skip_deleted)
        new_offsets |= {
            each: start for each, start in log_starts.items() if positions.get(each, start) < start
        }
        # Kafka expires an idle group's offsets. Resuming from 0 would then republish old revisions.
        republished = sorted(uncommitted.intersection(journal)) if any(self._verdict_ends.values()) else []
        new_offsets |= consumer.fetch_end_offsets(republished)
        if sum(self._verdict_ends.values()) < verdict_count:
            log.warning("%s has lost its last records", self._deployment.topics.verdicts)
            # Committing the assigned offsets again replaces their metadata.
            republished, new_offsets = journal, positions | new_offsets
        return ResumePlan(positions | new_offsets, new_offsets, high_watermarks, log_starts, republished)
