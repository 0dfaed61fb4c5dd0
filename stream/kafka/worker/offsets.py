"""Detects input records that were deleted before the consumer group read them."""

import logging
from collections.abc import Mapping

from consense.core.errors import ConsenseError
from consense.stream.kafka.client.types import Partition, format_partition

log = logging.getLogger(__name__)


def skip_deleted_offsets(
    committed_offsets: Mapping[Partition, int],
    beginning_offsets: Mapping[Partition, int],
    *,
    allowed: bool,
) -> dict[Partition, int]:
    """Return the offset to commit for each partition in which unread records were deleted.

    Args:
        committed_offsets: The group's offset for each partition.
        beginning_offsets: The first retained offset of each partition.
        allowed: Whether deleted records may be skipped, with a warning.

    Raises:
        ConsenseError: If unread records were deleted and `allowed` is false.
    """
    first_deleted_offsets = {
        partition: offset
        for partition, offset in sorted(committed_offsets.items())
        if offset < beginning_offsets[partition]
    }
    ranges = ", ".join(
        f"offsets {offset} to {beginning_offsets[partition] - 1} of {format_partition(partition)}"
        for partition, offset in first_deleted_offsets.items()
    )
    if first_deleted_offsets and not allowed:
        raise ConsenseError(
            f"input was deleted that this group has not committed: {ranges}; increase the topic's "
            "retention, start once with --skip-deleted, and resend the missing input"
        )
    if first_deleted_offsets:
        log.warning("skipping deleted input: %s", ranges)
    return {partition: beginning_offsets[partition] for partition in first_deleted_offsets}
