"""The dead-letter record format: the original bytes, with headers for the source and the rejection reason.

The header names and the prefixes of the `altered` header are persisted. Version 2 added the `kind` header.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec

from consense.core.schema.limits import Rejection
from consense.stream.kafka.client.types import Partition

RESERVED_BYTES = 12 << 10
"""The part of a record's size limit that is reserved for its key and headers."""
MAX_KEY_BYTES = 1024
MAX_DEAD_LETTERS_PER_RECORD = 100
"""Further rejected messages of one source record are grouped into JSON arrays, by reason and kind."""

_TRUNCATED_PREFIX, _ARRAY_PREFIX = "cut from", "an array of"
_KEY_LIMIT_REASONS = "key_full", "too_many_systems"
_VERSION_1_ASSESSMENT_MESSAGE = "its key has as many assessments as the limits allow"

DeadLetterId = tuple[int, int, int]
"""Partition index and offset in the dead-letter topic, and the index in that record's array (otherwise 0)."""


class DeadLetter(NamedTuple):
    """A record to write to the dead-letter topic."""

    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes]]


class DeadLetterEntry(NamedTuple):
    """One rejected message, decoded from the dead-letter topic.

    Attributes:
        altered: How `key` and `value` differ from the source record's. Empty if they are identical.
        kind: "answer" or "assessment" if a task rejected the message. Empty if the router did, because
            `source_topic` then determines the kind.
    """

    id: DeadLetterId
    reason: str
    message: str
    source_topic: str
    source_partition: int
    source_offset: int
    altered: str
    key: bytes | None
    value: bytes | None
    kind: str

    @property
    def is_truncated(self) -> bool:
        """Whether the key or the value was truncated to fit the topic."""
        return _TRUNCATED_PREFIX in self.altered


def decode_dead_letters(
    partition_index: int, offset: int, key: bytes | None, value: bytes | None, headers: Mapping[bytes, bytes]
) -> Iterator[DeadLetterEntry]:
    """Yield the entries in one record of the dead-letter topic.

    Records of other producers are accepted: a missing or invalid header decodes as "", -1 or "unknown".

    Args:
        partition_index: The record's partition in the dead-letter topic.
        offset: The record's offset.
        key: The record's key.
        value: The record's value.
        headers: The record's headers, by name.
    """

    def decode_text(name: bytes) -> str:
        return headers.get(name, b"").decode(errors="replace")

    def decode_integer(name: bytes) -> int:
        digits = headers.get(name, b"")
        return int(digits) if digits.isdigit() and len(digits) < 19 else -1

    source = (
        decode_text(b"source_topic"),
        decode_integer(b"source_partition"),
        decode_integer(b"source_offset"),
    )
    reason = decode_text(b"reason") or "unknown"
    message, altered = decode_text(b"message"), decode_text(b"altered")
    kind = decode_text(b"kind") or _decode_version_1_kind(reason, message)
    elements = [value]
    if altered.startswith(_ARRAY_PREFIX):
        with suppress(ValueError, RecursionError):
            elements = list(map(bytes, msgspec.json.decode(value or b"", type=list[msgspec.Raw])))
    for index, element in enumerate(elements):
        entry_id = partition_index, offset, index
        yield DeadLetterEntry(entry_id, reason, message, *source, altered, key, element, kind)


def _decode_version_1_kind(reason: str, message: str) -> str:
    """Return the kind of a record that has no `kind` header. Version 1 stored it only in `message`."""
    if reason not in _KEY_LIMIT_REASONS:
        return ""
    return "assessment" if message == _VERSION_1_ASSESSMENT_MESSAGE else "answer"


def encode_dead_letters(
    rejections: list[Rejection],
    source_partition: Partition,
    source_offset: int,
    source_key: bytes | None,
    source_value: bytes | None,
    max_record_bytes: int,
) -> Iterator[DeadLetter]:
    """Yield the dead letters for the rejected messages of one source record.

    Args:
        rejections: The rejected messages.
        source_partition: The source record's topic and partition.
        source_offset: The source record's offset.
        source_key: The source record's key. It is truncated to `MAX_KEY_BYTES`.
        source_value: The source record's value, or None for a journal record. A message that differs from it
            gets an `altered` header.
        max_record_bytes: Size limit of each dead letter. Values are truncated to fit.
    """
    max_value_bytes = max(max_record_bytes - RESERVED_BYTES, 0)

    def encode_rejection(rejection: Rejection, *alterations: str) -> DeadLetter:
        value = rejection.record
        if value and len(value) > max_value_bytes:
            alterations = (*alterations, f"{_TRUNCATED_PREFIX} {len(value)} bytes")
            value = value[:max_value_bytes]
        if source_key and len(source_key) > MAX_KEY_BYTES:
            alterations = (*alterations, f"key {_TRUNCATED_PREFIX} {len(source_key)} bytes")
        headers = {
            "source_topic": source_partition[0],
            "source_partition": str(source_partition[1]),
            "source_offset": str(source_offset),
            "reason": rejection.reason,
            "message": rejection.message,
            "altered": "; ".join(alterations),
            "kind": rejection.kind,
        }
        encoded_headers = [(name, text.encode(errors="replace")) for name, text in headers.items() if text]
        return DeadLetter(source_key and source_key[:MAX_KEY_BYTES], value, encoded_headers)

    for rejection in rejections[:MAX_DEAD_LETTERS_PER_RECORD]:
        if rejection.record == source_value:
            yield encode_rejection(rejection)
        else:
            yield encode_rejection(rejection, "extracted from its record")
    groups: defaultdict[tuple[str, str | None], list[Rejection]] = defaultdict(list)
    for rejection in rejections[MAX_DEAD_LETTERS_PER_RECORD:]:
        groups[rejection.reason, rejection.kind].append(rejection)
    for group in groups.values():
        for chunk in _split_by_size([rejection.record or b"null" for rejection in group], max_value_bytes):
            yield encode_rejection(
                group[0]._replace(record=b"[%s]" % b",".join(chunk)),
                f"{_ARRAY_PREFIX} {len(chunk)} messages from the record, rejected for this reason",
            )


def _split_by_size(messages: list[bytes], max_array_bytes: int) -> Iterator[list[bytes]]:
    """Yield consecutive chunks that have one message, or fit `max_array_bytes` as a JSON array."""
    start, array_bytes = 0, 1
    for end, message in enumerate(messages):
        if end > start and array_bytes + len(message) + 1 > max_array_bytes:
            yield messages[start:end]
            start, array_bytes = end, 1
        array_bytes += len(message) + 1
    yield messages[start:]
