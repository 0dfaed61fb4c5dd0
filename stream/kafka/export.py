"""Reads the latest verdict of each key from the verdict topic."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, suppress

import msgspec

from consense.core.errors import ConsenseError
from consense.core.schema.messages import Key, Parent, Verdict
from consense.core.schema.second_hops import build_storage_key, get_message_key
from consense.stream.kafka.client.types import format_partition
from consense.stream.kafka.deployment import Deployment


class _VerdictVersion(msgspec.Struct, gc=False):
    """The fields of a verdict that identify its key and revision."""

    entity: str
    slot: str
    revision: int
    parent: Parent | None = None


_decode_version = msgspec.json.Decoder(_VerdictVersion).decode
_decode_verdict = msgspec.json.Decoder(Verdict).decode
_decode_identity = msgspec.json.Decoder(list[str]).decode
_TOMBSTONE_REVISION = 2**63 - 1
"""A tombstone overrides every verdict of its key, except a later one in its own partition."""


def _decode_record_key(record_key: bytes | None) -> Key:
    entity, slot, *parent_entities = _decode_identity(record_key or b"")
    return build_storage_key(entity, slot, Parent(parent_entities[0], "", "") if parent_entities else None)


def _check_verdicts_retained(deployment: Deployment) -> None:
    partitions = deployment.list_partitions(deployment.topics.verdicts)
    with closing(deployment.client_factory.create_consumer()) as consumer:
        beginnings, ends = (
            consumer.fetch_beginning_offsets(partitions),
            consumer.fetch_high_watermarks(partitions),
        )
    for partition in partitions:
        if 0 < beginnings[partition] == ends[partition]:
            raise ConsenseError(
                f"all verdicts of {format_partition(partition)} were deleted; start `consense run` to republish them"
            )


def read_latest_verdicts(
    deployment: Deployment, on_progress: Callable[[int], object], entity: str | None = None
) -> Iterator[Verdict]:
    """Yield the highest revision of each key's verdict, in the order of `validate`.

    Verdicts are buffered in a temporary database, so memory use is bounded.

    Args:
        deployment: The deployment whose verdict topic is read.
        on_progress: Called with the number of verdicts in each fetch.
        entity: If given, only this entity's verdicts are yielded, and there must be one.

    Raises:
        ConsenseError: If a record is not a verdict, or if the topic has lost all records of a partition.
    """
    _check_verdicts_retained(deployment)
    with closing(sqlite3.connect("")) as database:
        database.execute("PRAGMA cache_size = -65536")
        database.execute(
            "CREATE TABLE latest (entity TEXT, slot TEXT, revision INT, json BLOB, part INT, UNIQUE (entity, slot))"
        )
        for fetched in deployment.read_compacted_topic(deployment.topics.verdicts):
            rows: list[tuple[str, str, int, bytes | None, int]] = []
            for row, (offset, value) in enumerate(zip(fetched.offsets, fetched.values)):
                try:
                    if value is None:
                        with suppress(ValueError):  # A tombstone with any other key deletes no verdict.
                            key = _decode_record_key(fetched.get_key(row))
                            rows.append((*key, _TOMBSTONE_REVISION, None, fetched.partition[1]))
                    else:
                        version = _decode_version(value)
                        key = build_storage_key(version.entity, version.slot, version.parent)
                        rows.append((*key, version.revision, value, fetched.partition[1]))
                except ValueError as error:
                    raise ConsenseError(
                        f"offset {offset} of {format_partition(fetched.partition)} is not a verdict: {error}"
                    ) from None
            # Compares revisions, not offsets: a key's partition changes when partitions are added.
            database.executemany(
                """INSERT INTO latest VALUES (?, ?, ?, ?, ?) ON CONFLICT DO UPDATE
                SET revision = excluded.revision, json = excluded.json, part = excluded.part
                WHERE excluded.revision >= revision OR (json IS NULL AND excluded.part = part)""",
                rows if entity is None else [row for row in rows if get_message_key(row[:2])[0] == entity],
            )
            on_progress(len(rows))
        if entity is not None and not database.execute("SELECT 1 FROM latest WHERE json NOT NULL").fetchone():
            raise ConsenseError(f"{deployment.topics.verdicts} has no verdict for the entity {entity!r}")
        for (value,) in database.execute("SELECT json FROM latest WHERE json NOT NULL ORDER BY entity, slot"):
            yield _decode_verdict(value)
