"""The output of one worker iteration. It is buffered first, so that the Kafka transaction is open briefly."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from consense.core.schema.limits import Rejection
from consense.stream.engine.output import EngineOutput
from consense.stream.kafka.client.producer import Producer
from consense.stream.kafka.client.types import Membership, OutgoingRecord, Partition
from consense.stream.kafka.dead_letters.codec import DeadLetter, encode_dead_letters
from consense.stream.kafka.topics import Topics


@dataclass
class Transaction:
    """Records and consumer offsets to commit atomically. False if there is nothing to commit.

    Attributes:
        journal: Journal records, by partition index.
        offsets: The next offset to read, by consumed partition.
        input_counts: For metrics: messages that the router read, by kind and outcome.
        rejection_counts: For metrics: rejected messages, by reason code.
        outputs: For metrics: the engine's counters for each applied record.
        has_erasure: Whether an `Erase` record was applied.
    """

    topics: Topics
    max_record_bytes: int
    journal: dict[int, list[OutgoingRecord]] = field(default_factory=dict)
    verdicts: list[OutgoingRecord] = field(default_factory=list)
    dead_letters: list[DeadLetter] = field(default_factory=list)
    offsets: dict[Partition, int] = field(default_factory=dict)
    input_counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    rejection_counts: Counter[str] = field(default_factory=Counter)
    outputs: list[EngineOutput] = field(default_factory=list)
    has_erasure: bool = False

    def __bool__(self) -> bool:
        return bool(self.offsets or self.journal)

    def write_journal(self, partition_index: int, value: bytes, key: bytes | None = None) -> None:
        """Buffer the encoded record `value` for the journal partition `partition_index`."""
        self.journal.setdefault(partition_index, []).append((key, value))

    def add_rejections(
        self,
        rejections: list[Rejection],
        source_partition: Partition,
        source_offset: int,
        source_key: bytes | None,
        source_value: bytes | None,
    ) -> None:
        """Buffer the dead letters of one source record. The parameters are those of `encode_dead_letters`."""
        self.dead_letters += encode_dead_letters(
            rejections, source_partition, source_offset, source_key, source_value, self.max_record_bytes
        )
        self.rejection_counts.update(rejection.reason for rejection in rejections)

    def commit(
        self,
        producer: Producer,
        membership: Membership,
        build_metadata: Callable[[Mapping[Partition, int]], str],
    ) -> dict[Partition, int]:
        """Send the records and commit them with the offsets. Blocks until the broker acknowledges.

        Args:
            producer: A transactional producer.
            membership: The group membership under which the offsets were read, for fencing.
            build_metadata: Returns the offsets' metadata, given the last offset written to each partition.

        Returns:
            The last offset written to each partition.

        Raises:
            BrokerError: If the commit was not acknowledged. It took effect either entirely or not at all.
        """
        for partition_index, records in self.journal.items():
            producer.send(self.topics.journal, records, partition=partition_index, compress=False)
        if self.verdicts:
            producer.send(self.topics.verdicts, self.verdicts)
        for key, value, headers in self.dead_letters:
            producer.send(self.topics.dead_letters, [(key, value)], headers=headers)
        return producer.commit(self.offsets, membership, build_metadata)
