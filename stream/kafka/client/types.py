"""Value types of the client interface."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kafka.structs import ConsumerGroupMetadata

Partition = tuple[str, int]  # topic name, partition index
OutgoingRecord = tuple[bytes | None, bytes | None]  # key, value


@dataclass(frozen=True)
class Connection:
    """The bootstrap addresses and client options for a Kafka cluster."""

    bootstrap: str
    # kafka-python options, passed to every client that accepts them. They can contain passwords.
    options: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Membership:
    """A consumer's assignment between two rebalances. The broker rejects offsets sent with a stale one."""

    partitions: frozenset[Partition]
    metadata: ConsumerGroupMetadata
    join_count: int  # a rejoin does not always change the generation


def format_partition(partition: Partition) -> str:
    """Return `topic[index]`."""
    return f"{partition[0]}[{partition[1]}]"
