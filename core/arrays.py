"""Array utilities: factorization, grouped reductions and row-wise arithmetic.

A `group` argument has shape `(rows,)` and holds each row's group index, in `range(group_count)`.
"""

from collections.abc import Hashable, Sequence
from itertools import count

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]
HASH_MULTIPLIER = 0x2545F4914F6CDD1D
"""An odd multiplier that distributes small integers over 64 bits, so that they can be added to hashes."""


def factorize[H: Hashable](values: Sequence[H]) -> tuple[list[H], Ints]:
    """Return `(uniques, codes)` with `uniques[codes[i]] == values[i]`, in order of first occurrence."""
    first_rows: dict[H, int] = {}
    first_row = np.fromiter(map(first_rows.setdefault, values, count()), np.intp, len(values))
    return list(first_rows), (np.cumsum(first_row == np.arange(len(first_row))) - 1)[first_row]


def factorize_sorted(values: Sequence[str]) -> tuple[list[str], Ints]:
    """Return `(uniques, codes)` with `uniques[codes[i]] == values[i]` and `uniques` sorted."""
    uniques, codes = factorize(values)
    order = sorted(range(len(uniques)), key=uniques.__getitem__)
    rank = np.empty(len(uniques), np.intp)
    rank[order] = np.arange(len(uniques))
    return list(map(uniques.__getitem__, order)), rank[codes]


def factorize_integers(values: Ints) -> tuple[Ints, Ints]:
    """Return `np.unique(values, return_inverse=True)` for small non-negative `values`, by counting."""
    is_present = np.bincount(values) > 0
    return np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[values]


def factorize_pairs(group: Ints, value: Ints) -> tuple[Ints, Ints]:
    """Number the distinct `(group[i], value[i])` pairs of non-negative integers, in sorted order.

    Returns:
        Each distinct pair's group, shape `(pairs,)`, and each row's pair index, shape `(rows,)`.
    """
    width = int(value.max(initial=0)) + 1
    pairs, pair_index = np.unique(group * width + value, return_inverse=True)
    return pairs // width, pair_index


def sum_by_group(group: Ints, values: Floats | Bools | Ints | None, group_count: int) -> Floats:
    """Return each group's sum of `values`, added in row order, or its row count if `values` is None."""
    return np.bincount(group, values, group_count).astype(np.float64, copy=False)


def max_by_group(group: Ints, values: Floats, group_count: int, initial: float = 0.0) -> Floats:
    """Return the maximum of `initial` and each group's `values`, shape `(group_count,)`."""
    maximum = np.full(group_count, initial, np.float64)
    np.maximum.at(maximum, group, values)
    return maximum


def argmax_by_group(group: Ints, group_count: int, *criteria: Floats | Bools) -> Ints:
    """Return the index of the maximal row of each non-empty group.

    Args:
        group: Each row's group, sorted.
        group_count: The number of groups.
        criteria: Arrays of shape `(rows,)`, compared lexicographically. The first row breaks a tie.
    """
    rows = np.arange(len(group))
    for criterion in criteria:
        values, row_group = criterion[rows].astype(np.float64, copy=False), group[rows]
        rows = rows[values == max_by_group(row_group, values, group_count, -np.inf)[row_group]]
    return rows[mark_group_starts(group[rows])]


def mark_group_starts(*columns: Ints) -> Bools:
    """Return a mask of the first row and of each row that differs from the previous one in any column."""
    is_start = np.zeros(len(columns[0]), np.bool_)
    is_start[:1] = True
    for column in columns:
        is_start[1:] |= column[1:] != column[:-1]
    return is_start


def compute_group_offsets(group: Ints, group_count: int) -> Ints:
    """Return `offsets` such that rows `offsets[g]:offsets[g + 1]` of the sorted `group` equal `g`."""
    return np.concatenate(([0], np.cumsum(np.bincount(group, minlength=group_count))))


def divide_or_default(numerator: Floats, denominator: Floats, default: float = 0.0) -> Floats:
    """Return `numerator / denominator` where `denominator > 0`, and `default` elsewhere."""
    result = np.full(np.shape(numerator), default, np.float64)
    np.divide(numerator, denominator, out=result, where=denominator > 0)
    return result


def expand_ranges(start: Ints, length: Ints) -> tuple[Ints, Ints]:
    """Concatenate `range(start[i], start[i] + length[i])` for all `i`.

    Returns:
        Each element's `i` and its value, both of shape `(length.sum(),)`.
    """
    row = np.repeat(np.arange(len(length)), length)
    return row, np.arange(len(row)) + (start - np.cumsum(length) + length)[row]


def sigmoid(logits: Floats) -> Floats:
    """Return `1 / (1 + exp(−logits))`, computed without overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * logits)


def dot_rows(rows: Floats, coefficients: Floats) -> Floats:
    """Return `rows @ coefficients` for shapes `(n, d)` and `(d,)`, computing each row independently.

    The rounding error of a BLAS matrix product would depend on a row's position in the batch.
    """
    result: Floats = np.einsum("ij,j->i", rows, coefficients)
    return result
