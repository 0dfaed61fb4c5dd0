"""Replaces the record timestamps that cannot be true, so that a wrong clock cannot pin an answer."""

from collections import defaultdict

from consense.stream.kafka.client.record_batch import FetchedRecords
from consense.stream.kafka.client.types import Partition

MAX_CLOCK_SKEW_MS = 10_000
"""A timestamp further in the future than this is replaced."""


class InputClock:
    """Tracks, for each input partition, a time at or before which no unread record was written."""

    def __init__(self) -> None:
        self._lower_bounds_ms: defaultdict[Partition, int] = defaultdict(lambda: 1)

    def mark_caught_up(self, partition: Partition, now_ms: int) -> None:
        """Note that `partition` had no unread record at `now_ms`."""
        self._lower_bounds_ms[partition] = max(self._lower_bounds_ms[partition], now_ms)

    def list_timestamps_ms(self, fetched: FetchedRecords, now_ms: int) -> list[int]:
        """Return each record's timestamp. One that is missing or in the future gets the partition's lower bound.

        The current time would be wrong for a backlog: the record would override its own corrections.
        """
        timestamps, lower_bound = fetched.list_timestamps_ms(), self._lower_bounds_ms[fetched.partition]
        for index, timestamp in enumerate(timestamps):
            if not 0 < timestamp <= now_ms + MAX_CLOCK_SKEW_MS:
                timestamps[index] = lower_bound
            elif timestamp > lower_bound:
                lower_bound = timestamp
        self._lower_bounds_ms[fetched.partition] = lower_bound
        return timestamps
