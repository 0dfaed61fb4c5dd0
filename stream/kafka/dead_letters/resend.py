"""Resends dead letters to the input topics.

Invariants: an entry is committed in one transaction with its resend marker and with the other entries of its
key. An entry that the workers would reject again is not resent. Neither is one that might override a later
message, unless `force` is set.
"""

import math
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple

import msgspec

from consense.core.ingest.answer_table import join_lines
from consense.core.ingest.message_table import ASSESSMENT, list_lines_by_key
from consense.core.ingest.validator import AnySlot, MessageValidator
from consense.core.schema.identity import ConflictIndex
from consense.core.schema.limits import MAX_RECORD_BYTES, Limits
from consense.core.schema.messages import Answer, Assessment, Key, Message
from consense.core.schema.second_hops import get_storage_key
from consense.stream.engine import journal
from consense.stream.engine.configuration import build_schema, require_config_record
from consense.stream.kafka.client.consumer import Consumer
from consense.stream.kafka.client.types import OutgoingRecord, Partition
from consense.stream.kafka.dead_letters.codec import DeadLetterEntry, DeadLetterId
from consense.stream.kafka.dead_letters.reader import DeadLetterReader
from consense.stream.kafka.deployment import Deployment, read_range
from consense.stream.kafka.journal_reader import read_journal
from consense.stream.kafka.topics import ensure_resend_marker_topic

MAX_TRANSACTION_ENTRIES, MAX_TRANSACTION_BYTES = 5000, 8 << 20
"""A transaction ends after the key with which it reaches either limit."""

_MAXIMUM_LIMITS = Limits(filler_chars=MAX_RECORD_BYTES, answer_bytes=MAX_RECORD_BYTES)
_UNROUTED_OFFSET = 1 << 62  # sentinel journal offset of input that is not in the journal yet
_NO_POSITION = -1  # position of a message that the router rejected, and so is not in the journal
_encode_entry = msgspec.msgpack.Encoder().encode
_decode_entry = msgspec.msgpack.Decoder(DeadLetterEntry).decode


class ResendStatus(Enum):
    """The result for one entry. Only `SENT` entries are resent."""

    SENT = auto()
    REJECTED = auto()  # invalid under the workers' current settings
    CONFLICTING = auto()  # might override a later correction or retraction
    TRUNCATED = auto()  # its key or value is incomplete
    UNKNOWN_SOURCE = auto()  # not from this deployment's topics


@dataclass
class ResendSummary:
    """The number of entries with each status, and one example of each."""

    counts: Counter[ResendStatus] = field(default_factory=Counter)
    examples: dict[ResendStatus, DeadLetterEntry] = field(default_factory=dict)


class _Occurrence(NamedTuple):
    """One occurrence of a message in the input of its key."""

    position: int  # index among the key's messages
    journal_offset: int
    topic: str


class _Candidate(NamedTuple):
    """An entry that is valid under the workers' current settings."""

    position: int  # index among the key's messages, or _NO_POSITION
    entry: DeadLetterEntry
    topic: str
    message: Message


def resend_dead_letters(
    deployment: Deployment, reason: str | None, force: bool, on_progress: Callable[[int], object]
) -> ResendSummary:
    """Resend the dead letters that have not been resent yet.

    Args:
        deployment: The deployment whose dead letters are resent.
        reason: If given, only entries with this reason code are resent and counted.
        force: Also resend entries that might override a later correction or retraction.
        on_progress: Called with the number of records read since the previous call.

    Raises:
        BrokerError: If the broker is unreachable, or a concurrent resend fenced this one.
    """
    reader, client_factory = DeadLetterReader(deployment), deployment.client_factory
    ensure_resend_marker_topic(deployment.connection, deployment.topics)
    with (
        # Created first, with a fixed id: this fences any other resend, so the markers read later are final.
        closing(client_factory.create_producer(transactional_id=f"{deployment.group}-resend")) as producer,
        closing(client_factory.create_consumer(group=deployment.group)) as consumer,
        closing(sqlite3.connect("")) as database,
    ):
        planner = ResendPlanner(deployment, database, reason, force)
        planner.load_messages(reader, consumer, on_progress)
        for records_by_partition, entry_ids in planner.iter_transactions():
            for (topic, partition_index), records in records_by_partition.items():
                producer.send(topic, records, partition=partition_index)
            reader.mark_resent(producer, entry_ids)
            producer.commit()
    return planner.summary


class ResendPlanner:
    """Selects and orders the entries to resend.

    Pending entries, and all other input of their keys, are buffered in the temporary `database`. The other
    parameters are those of `resend_dead_letters`.
    """

    def __init__(
        self, deployment: Deployment, database: sqlite3.Connection, reason: str | None, force: bool
    ) -> None:
        self.summary = ResendSummary()
        self._database, self._reason, self._force = database, reason, force
        self._topics = topics = deployment.topics
        self._message_types: dict[str, type[Answer] | type[Assessment]] = {
            topics.answers: Answer,
            topics.assessments: Assessment,
        }
        self._partitions = {
            topic: deployment.list_partitions(topic) for topic in (*self._message_types, topics.journal)
        }
        # Lenient validators only extract a message's key. Strict ones apply the workers' settings.
        self._lenient_validators = {
            topic: MessageValidator(message_type, AnySlot(), _MAXIMUM_LIMITS)
            for topic, message_type in self._message_types.items()
        }
        self._strict_validators: dict[str, MessageValidator] = {}
        self._keys: set[Key] = set()
        self._deployment = deployment
        self._log_starts: dict[Partition, int] = {}
        database.executescript(
            """CREATE TABLE entries (entity TEXT, slot TEXT, source_offset INT, entry BLOB);
            CREATE TABLE inputs (entity TEXT, slot TEXT, topic TEXT, journal_offset INT, lines BLOB);
            CREATE INDEX inputs_by_key ON inputs (entity, slot);"""
        )

    def load_messages(
        self, reader: DeadLetterReader, consumer: Consumer, on_progress: Callable[[int], object]
    ) -> None:
        """Load the pending entries, and then their keys' messages from the journal and the input topics.

        Args:
            reader: Provides the entries.
            consumer: A consumer with the workers' group id and no subscription.
            on_progress: Called with the number of records read since the previous call.
        """
        partitions = [partition for topic in self._message_types for partition in self._partitions[topic]]
        # Fetched before the journal is read, so that concurrently routed input is read twice, never skipped.
        routed_offsets = consumer.fetch_committed_offsets(partitions)
        for entry, is_resent in reader.read_entries():
            on_progress(1)
            if not is_resent:
                self._add_entry(entry)
        if not self._keys:
            return
        self._read_journal(consumer, on_progress)
        start_offsets = {
            partition: max(offset, routed_offsets[partition] or 0)
            for partition, offset in consumer.fetch_beginning_offsets(partitions).items()
        }
        for fetched in read_range(consumer, start_offsets, consumer.fetch_end_offsets(partitions)):
            validator = self._lenient_validators[topic := fetched.partition[0]]
            validator.validate_records(fetched.values)
            for key, messages in validator.pop_groups().items():
                self._add_input(key, topic, _UNROUTED_OFFSET, b"\n".join(messages))
            on_progress(len(fetched.values))

    def iter_transactions(self) -> Iterator[tuple[dict[Partition, list[OutgoingRecord]], list[DeadLetterId]]]:
        """Yield, for each transaction, the records by partition and the ids of their entries."""
        records_by_partition: dict[Partition, list[OutgoingRecord]] = defaultdict(list)
        entry_ids, size_bytes = [], 0
        rows = self._database.execute(
            "SELECT entity, slot, entry FROM entries ORDER BY entity, slot, source_offset, rowid"
        )
        for key, group in groupby(rows, lambda row: row[:2]):
            for _, entry, topic, _ in self._select_entries(key, [_decode_entry(row[2]) for row in group]):
                partitions, partition = self._partitions[topic], (entry.source_topic, entry.source_partition)
                # An entry that a task rejected has no input partition, so it is partitioned as in `replay`.
                if partition not in partitions:
                    partition = partitions[journal.compute_partition(key[0], len(partitions))]
                records_by_partition[partition].append((entry.key, entry.value))
                entry_ids.append(entry.id)
                size_bytes += len(entry.value or b"")
            if len(entry_ids) >= MAX_TRANSACTION_ENTRIES or size_bytes >= MAX_TRANSACTION_BYTES:
                yield records_by_partition, entry_ids
                records_by_partition, entry_ids, size_bytes = defaultdict(list), [], 0
        if entry_ids:
            yield records_by_partition, entry_ids

    def _add_entry(self, entry: DeadLetterEntry) -> None:
        if entry.source_topic not in self._partitions:
            return self._record_status(ResendStatus.UNKNOWN_SOURCE, entry)
        if entry.is_truncated:
            return self._record_status(ResendStatus.TRUNCATED, entry)
        is_from_journal = entry.source_topic == self._topics.journal
        for topic in self._message_types if is_from_journal else [entry.source_topic]:
            if message := self._validate_entry(self._lenient_validators[topic], topic, entry):
                self._keys.add(key := get_storage_key(message))
                self._database.execute(
                    "INSERT INTO entries VALUES (?, ?, ?, ?)",
                    (*key, entry.source_offset, _encode_entry(entry)),
                )
                return None
        return self._record_status(ResendStatus.REJECTED, entry)

    def _add_input(self, key: Key, topic: str, journal_offset: int, lines: bytes) -> None:
        if key in self._keys:
            self._database.execute(
                "INSERT INTO inputs VALUES (?, ?, ?, ?, ?)", (*key, topic, journal_offset, lines)
            )

    def _read_journal(self, consumer: Consumer, on_progress: Callable[[int], object]) -> None:
        """Load the keys' messages, and build the strict validators from the latest `Configure` record."""
        partitions = self._partitions[self._topics.journal]
        indexes = {journal.compute_partition(entity, len(partitions)) for entity, _ in self._keys}
        config_record, config_timestamp_ms = None, -1
        self._log_starts = consumer.fetch_beginning_offsets(partitions)
        for _, offset, timestamp_ms, record in read_journal(
            self._deployment, [partitions[index] for index in indexes]
        ):
            if isinstance(record, journal.AnyInputs):
                messages = record.decode_messages()
                is_assessment = messages["flags"].to_numpy() & ASSESSMENT > 0
                for topic, mask in zip(self._message_types, (~is_assessment, is_assessment)):
                    for key, lines in list_lines_by_key(messages.filter(mask)).items():
                        self._add_input(key, topic, offset, join_lines(lines))
            elif isinstance(record, journal.Configure) and timestamp_ms >= config_timestamp_ms:
                config_record, config_timestamp_ms = record, timestamp_ms
            on_progress(1)
        config_record = require_config_record(config_record)
        schema = build_schema(config_record.slots)
        self._strict_validators = {
            topic: MessageValidator(message_type, schema, config_record.limits)
            for topic, message_type in self._message_types.items()
        }

    def _select_entries(self, key: Key, entries: list[DeadLetterEntry]) -> list[_Candidate]:
        """Return the entries of `key` to resend, in their original order, and record each entry's status."""
        conflicts = ConflictIndex()
        occurrences: dict[bytes | None, list[_Occurrence]] = defaultdict(list)
        rows = self._database.execute(
            "SELECT topic, journal_offset, lines FROM inputs WHERE entity = ? AND slot = ? ORDER BY rowid",
            key,
        )
        inputs = ((topic, offset, line) for topic, offset, lines in rows for line in lines.splitlines())
        for position, (topic, offset, line) in enumerate(inputs):
            conflicts.add(msgspec.json.decode(line, type=self._message_types[topic]), position)
            occurrences[line].append(_Occurrence(position, offset, topic))

        candidates = []
        for entry in entries:
            if (origin := self._find_origin(entry, occurrences[entry.value])) is None:
                self._record_status(ResendStatus.UNKNOWN_SOURCE, entry)
                continue
            position, topic = origin
            if message := self._validate_entry(self._strict_validators[topic], topic, entry):
                candidates.append(_Candidate(position, entry, topic, message))
            else:
                self._record_status(ResendStatus.REJECTED, entry)

        # An entry with no position may be the key's latest message, so it sorts last.
        candidates.sort(key=lambda candidate: (candidate.position == _NO_POSITION, candidate.position))
        selected = []
        # In reverse order, so that an answer is skipped whenever its retraction is.
        for candidate in reversed(candidates):
            has_conflict = not self._force and conflicts.has_conflict(candidate.message, candidate.position)
            status = ResendStatus.CONFLICTING if has_conflict else ResendStatus.SENT
            self._record_status(status, candidate.entry)
            if has_conflict or not self._matches_reason(candidate.entry):
                conflicts.add(candidate.message, math.inf)
            else:
                selected.append(candidate)
        return selected[::-1]

    def _find_origin(self, entry: DeadLetterEntry, occurrences: list[_Occurrence]) -> tuple[int, str] | None:
        """Return the entry's position and input topic, or None if it is missing from the journal.

        For an entry that a task rejected, they are those of its last occurrence up to `entry.source_offset`.
        """
        if entry.source_topic != self._topics.journal:
            return _NO_POSITION, entry.source_topic
        if entry.source_offset < self._log_starts.get((entry.source_topic, entry.source_partition), 0):
            return (
                _NO_POSITION,
                self._topics.assessments if entry.kind == "assessment" else self._topics.answers,
            )
        positions = {
            occurrence.topic: occurrence.position
            for occurrence in occurrences
            if occurrence.journal_offset <= entry.source_offset
        }
        if len(positions) > 1:  # identical bytes were sent to both input topics
            del positions[self._topics.answers if entry.kind == "assessment" else self._topics.assessments]
        return next(((position, topic) for topic, position in positions.items()), None)

    def _validate_entry(
        self, validator: MessageValidator, topic: str, entry: DeadLetterEntry
    ) -> Message | None:
        """Return the entry's value as a message of `topic`, or None if `validator` rejects it."""
        # A nested array is invalid as an array element, but would be accepted as a whole record.
        if not (entry.value or b"").startswith(b"{") or validator.validate_records([entry.value]):
            return None
        [[line]] = validator.pop_groups().values()
        message: Message = msgspec.json.decode(line, type=self._message_types[topic])
        return message

    def _matches_reason(self, entry: DeadLetterEntry) -> bool:
        return self._reason in (None, entry.reason)

    def _record_status(self, status: ResendStatus, entry: DeadLetterEntry) -> None:
        if self._matches_reason(entry):
            self.summary.counts[status] += 1
            self.summary.examples.setdefault(status, entry)
