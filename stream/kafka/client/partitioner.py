"""A vectorized implementation of the Java client's key partitioner."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from consense.stream.kafka.client.types import OutgoingRecord

_SEED, _MULTIPLIER = np.uint32(0x9747B28C), np.uint32(0x5BD1E995)
_TAIL_MASKS = np.array([0, 0xFF, 0xFFFF, 0xFFFFFF], np.uint32)


def compute_murmur2(keys: Sequence[bytes]) -> NDArray[np.uint32]:
    """Return the 32-bit MurmurHash2 of each of `keys` with Kafka's seed, in shape `(len(keys),)`.

    Iteration `i` mixes in the `i`th 4-byte word of every key that has one.
    """
    lengths = np.fromiter(map(len, keys), np.int64, len(keys))
    joined = b"".join([*keys, bytes(4)])
    word_at_offset: NDArray[np.uint32] = np.ndarray(len(joined) - 3, "<u4", joined, strides=(1,))
    # Sorted by descending length, the keys with words remaining are always a prefix of the array.
    order = np.argsort(-lengths)
    offsets, lengths = (np.cumsum(lengths) - lengths)[order], lengths[order]
    hashes = _SEED ^ lengths.astype(np.uint32)
    word_counts = lengths // 4
    for active_count in np.searchsorted(-word_counts, -np.arange(word_counts.max(initial=0))).tolist():
        words = word_at_offset[offsets[:active_count]] * _MULTIPLIER
        hashes[:active_count] = (hashes[:active_count] * _MULTIPLIER) ^ (
            (words ^ (words >> 24)) * _MULTIPLIER
        )
        offsets[:active_count] += 4
    tail_lengths = lengths % 4
    tails = word_at_offset[offsets] & _TAIL_MASKS[tail_lengths]
    hashes = np.where(tail_lengths, (hashes ^ tails) * _MULTIPLIER, hashes)
    hashes = (hashes ^ (hashes >> 13)) * _MULTIPLIER
    result = np.empty(len(keys), np.uint32)
    result[order] = hashes ^ (hashes >> 15)
    return result


def partition_records(
    records: Sequence[OutgoingRecord], partition_count: int, round_robin_start: int
) -> dict[int, list[OutgoingRecord]]:
    """Group `records` by partition index, preserving their order.

    Args:
        records: (key, value) pairs. A key's partition is `(murmur2(key) & 0x7FFFFFFF) % partition_count`.
        partition_count: The number of partitions in the topic.
        round_robin_start: The partition of the first record without a key; the others follow round-robin.
    """
    is_keyless = np.array([key is None for key, _ in records], bool)
    hashes = compute_murmur2([key or b"" for key, _ in records]) & 0x7FFFFFFF
    indexes = np.where(is_keyless, round_robin_start + np.cumsum(is_keyless) - 1, hashes) % partition_count
    groups: list[list[OutgoingRecord]] = [[] for _ in range(partition_count)]
    for index, record in zip(indexes.tolist(), records):
        groups[index].append(record)
    return {index: group for index, group in enumerate(groups) if group}
