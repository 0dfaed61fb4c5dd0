"""The exchange of statistics between partitions, at a cost linear in their number.

Each partition sends its statistics to the hub, and to itself as an acknowledgement. The hub relays to each other
partition the sum of all statistics but that partition's own.
"""

from collections.abc import Mapping

import numpy as np

from consense.core.methods.statistics import SufficientStatistics, sum_statistics
from consense.stream.engine.journal import StatisticsSnapshot
from consense.stream.engine.state import PeerStatistics

HUB_PARTITION = 0
RELAY_SENDER = -1
"""The `sender` of a relayed sum."""
PART_BYTES = 256 << 10


def decode_peer_statistics(
    peers: Mapping[int, PeerStatistics], fingerprint: str
) -> dict[int, SufficientStatistics]:
    """Return the statistics of the `peers` whose configuration has `fingerprint`, in order of partition."""
    return {
        sender: SufficientStatistics.decode(peer.encoded_statistics)
        for sender, peer in sorted(peers.items())
        if peer.fingerprint == fingerprint
    }


def build_snapshot_parts(
    sender: int, fingerprint: str, message_count: int, statistics: SufficientStatistics
) -> list[StatisticsSnapshot]:
    """Serialize `statistics` in single precision, as records with at most `PART_BYTES` of data each."""
    data = sum_statistics([statistics]).encode(np.float32)
    parts = [data[start : start + PART_BYTES] for start in range(0, len(data), PART_BYTES)]
    return [
        StatisticsSnapshot(sender, fingerprint, message_count, index, len(parts), part)
        for index, part in enumerate(parts)
    ]
