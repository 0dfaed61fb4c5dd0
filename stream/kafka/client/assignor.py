"""Assigns partitions to group members: balanced within each topic, moving as few partitions as possible.

kafka-python's sticky assignor balances only the total count, so one worker could get every journal partition.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import msgspec
from kafka.coordinator.assignors.abstract import AbstractPartitionAssignor
from kafka.protocol.consumer.metadata import ConsumerProtocolAssignment, ConsumerProtocolSubscription

from consense.stream.kafka.client.types import Partition


class MemberSubscription(msgspec.Struct, frozen=True):
    """A member's topics and previous assignment. The encoded field names are part of the group protocol."""

    topics: list[str]
    owned_partitions: list[Partition] = msgspec.field(name="held", default_factory=list)
    generation: int = -1  # if two members list the same partition, the higher generation owns it


def assign_partitions(
    partitions: Mapping[str, Collection[int]], subscriptions: Mapping[str, MemberSubscription]
) -> dict[str, list[Partition]]:
    """Return the partitions of each member. Within a topic, subscribers' counts differ by at most one.

    Args:
        partitions: Partition indexes by topic name.
        subscriptions: Subscriptions by member id.
    """
    by_generation = sorted(subscriptions, key=lambda member: (subscriptions[member].generation, member))
    owners = {
        partition: member for member in by_generation for partition in subscriptions[member].owned_partitions
    }
    assignments: dict[str, list[Partition]] = {member: [] for member in subscriptions}
    for topic, indexes in sorted(partitions.items()):
        topic_partitions = [(topic, index) for index in sorted(indexes)]
        members = [member for member in sorted(subscriptions) if topic in subscriptions[member].topics]
        if not members:
            continue
        owned = {
            member: [partition for partition in topic_partitions if owners.get(partition) == member]
            for member in members
        }
        quota, remainder = divmod(len(topic_partitions), len(members))
        # The remainder goes first to members for which it avoids a move, then to the least loaded members.
        members.sort(key=lambda member: (len(owned[member]) <= quota, len(assignments[member])))
        quotas = {member: quota + (rank < remainder) for rank, member in enumerate(members)}
        retained = {member: owned[member][: quotas[member]] for member in members}
        unassigned = sorted(set(topic_partitions).difference(*retained.values()))
        for member in members:
            missing_count = quotas[member] - len(retained[member])
            assignments[member] += retained[member] + [unassigned.pop() for _ in range(missing_count)]
    return assignments


class StickyAssignor(AbstractPartitionAssignor):  # type: ignore[misc]
    """Implements kafka-python's assignor interface with `assign_partitions`."""

    name = "consense-sticky"

    def __init__(self) -> None:
        self.owned_partitions: list[Partition] = []
        self._generation = -1

    def metadata(self, topics: Iterable[str]) -> Any:
        subscription = MemberSubscription(sorted(topics), self.owned_partitions, self._generation)
        return ConsumerProtocolSubscription(0, subscription.topics, msgspec.json.encode(subscription))

    def assign(self, cluster: Any, members: Iterable[Any]) -> dict[str, Any]:
        subscriptions = {
            member.member_id: msgspec.json.decode(member.metadata.user_data, type=MemberSubscription)
            for member in members
        }
        topics = {topic for subscription in subscriptions.values() for topic in subscription.topics}
        partitions = {topic: cluster.partitions_for_topic(topic) or () for topic in topics}
        assignments = {}
        for member_id, assigned in assign_partitions(partitions, subscriptions).items():
            indexes_by_topic = defaultdict(list)
            for topic, index in assigned:
                indexes_by_topic[topic].append(index)
            assignments[member_id] = ConsumerProtocolAssignment(0, list(indexes_by_topic.items()), b"")
        return assignments

    def on_assignment(self, assignment: Any, generation: int) -> None:
        self.owned_partitions, self._generation = assignment.partitions(), generation
