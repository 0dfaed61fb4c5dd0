"""Previews, requests and awaits an erasure in a deployment."""

import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field

from consense.core.ingest.message_table import ASSESSMENT, index_keys
from consense.core.schema.messages import Key
from consense.core.schema.second_hops import get_message_key
from consense.stream.engine import journal
from consense.stream.engine.erasure import SuppressionList
from consense.stream.kafka.client.admin import Admin
from consense.stream.kafka.client.types import Partition
from consense.stream.kafka.deployment import Deployment
from consense.stream.kafka.journal_reader import read_journal

POLL_INTERVAL_S = 0.25


@dataclass
class ErasurePreview:
    """What an erasure matches in the journal, including replaced messages, and what is already erased."""

    message_counts: Counter[str] = field(default_factory=Counter)
    """By "answers" and "assessments"."""
    keys: set[Key] = field(default_factory=set)
    """The storage keys."""
    suppression_list: SuppressionList = field(default_factory=SuppressionList)

    def list_entities(self) -> set[str]:
        """Return the entities of the matched messages, and those of their parents."""
        return {entity for key in self.keys for entity in (key[0], get_message_key(key)[0])}


def preview_erasure(
    deployment: Deployment, names: SuppressionList, on_progress: Callable[[int], object]
) -> ErasurePreview:
    """Read the whole journal, and return what `names` matches. `on_progress` receives byte counts."""
    preview, partitions = ErasurePreview(), deployment.list_partitions(deployment.topics.journal)
    for partition_index, _, _, record in read_journal(deployment, partitions, on_progress):
        if isinstance(record, journal.Erase) and not partition_index:
            preview.suppression_list.update(record.names, remove=record.is_lifted)
        elif isinstance(record, journal.AnyInputs):
            messages = record.decode_messages()
            messages = messages.filter(names.mark_messages(messages))
            assessment_count = int((messages["flags"].to_numpy() & ASSESSMENT > 0).sum())
            preview.message_counts.update(
                answers=len(messages) - assessment_count, assessments=assessment_count
            )
            preview.keys.update(index_keys(messages)[0])
    return preview


def wait_for_truncation(deployment: Deployment, offsets: Mapping[Partition, int], timeout_s: float) -> int:
    """Wait until each partition starts after its offset in `offsets`. Return the number that do not at the timeout."""
    deadline_s = time.monotonic() + timeout_s
    with closing(Admin(deployment.connection)) as admin:
        while True:
            starts = admin.fetch_beginning_offsets(offsets)
            remaining_count = sum(starts[partition] <= offset for partition, offset in offsets.items())
            if not remaining_count or time.monotonic() >= deadline_s:
                return remaining_count
            time.sleep(POLL_INTERVAL_S)
