"""Confusion between the recurring values of a categorical slot, for biased and constant systems.

Values are identified by hash, so the statistics contain no filler text.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from consense.core.arrays import Bools, Floats, Ints, compute_group_offsets, expand_ranges, sum_by_group
from consense.core.batch.batch import Batch
from consense.core.methods.adaptive.estimation import compute_overdispersion
from consense.core.methods.adaptive.votes import NameIndex, VoteIndex
from consense.core.methods.statistics import (
    NamedMatrix,
    SufficientStatistics,
    decode_name_pair,
    encode_name_pair,
)

SKETCH_TABLE, CONFUSION_TABLE = "value sketch", "confusion"
SKETCH_BUCKETS = 128
"""A slot's values are counted in a count-min sketch of two rows, so that its size is fixed."""
MIN_VALUE_SHARE, MIN_VALUE_COUNT = 0.025, 8
"""A value recurs if it is this share of its slot's fillers, and occurs in this many keys."""
MIN_RECURRING_SHARE = 0.8
"""A slot is categorical if this share of its fillers recur."""
MIN_OVERDISPERSION = 2.0
"""Confusion is modeled only where the systems' matrices differ by more than this."""
MAX_ONE_VALUE_SHARE = 0.9
PSEUDOCOUNT = 20.0


def _find_buckets(batch: Batch) -> Ints:
    value_hash: Ints = batch.features["value hash"]
    return np.array((value_hash % SKETCH_BUCKETS, SKETCH_BUCKETS + (value_hash >> 16) % SKETCH_BUCKETS))


def compute_value_sketch(batch: Batch) -> NamedMatrix:
    """Return the rows of `SKETCH_TABLE`: for each single-valued slot, its fillers by hash bucket."""
    width, slots = 2 * SKETCH_BUCKETS, np.flatnonzero([slot.single for slot in batch.slots])
    is_single = batch.key_single[batch.filler_key]
    row = np.searchsorted(slots, batch.key_slot[batch.filler_key[is_single]])
    sketch = sum_by_group(
        (row * width + _find_buckets(batch)[:, is_single]).ravel(), None, len(slots) * width
    )
    return NamedMatrix([batch.slot_names[slot] for slot in slots.tolist()], sketch.reshape(-1, width))


def estimate_value_counts(batch: Batch, statistics: SufficientStatistics) -> Floats:
    """Return an upper bound on the number of keys of its slot in which each filler's value was proposed."""
    sketch = statistics.lookup_rows(SKETCH_TABLE, batch.slot_names, 2 * SKETCH_BUCKETS)
    counts: Floats = sketch[batch.key_slot[batch.filler_key], _find_buckets(batch)].min(axis=0)
    return counts


def find_categorical_slots(sketch: Floats) -> tuple[Bools, Bools]:
    """Return which slots are categorical, and which buckets hold recurring values. `sketch` has a row a slot."""
    filler_count = sketch.sum(axis=1, keepdims=True) / 2
    is_frequent = sketch >= np.maximum(MIN_VALUE_SHARE * filler_count, MIN_VALUE_COUNT)
    return (sketch * is_frequent).sum(axis=1) > 2 * MIN_RECURRING_SHARE * filler_count[:, 0], is_frequent


def mark_recurring_fillers(batch: Batch, statistics: SufficientStatistics) -> Bools:
    """Return which fillers to count in `CONFUSION_TABLE`. The batch's own values count too, which saves a round."""
    own = SufficientStatistics({SKETCH_TABLE: compute_value_sketch(batch)})
    sketch = np.maximum(
        *(each.lookup_rows(SKETCH_TABLE, batch.slot_names, 2 * SKETCH_BUCKETS) for each in (statistics, own))
    )
    is_categorical, is_frequent = find_categorical_slots(sketch)
    slot = batch.key_slot[batch.filler_key]
    is_recurring: Bools = is_categorical[slot] & is_frequent[slot, _find_buckets(batch)].all(axis=0)
    return is_recurring


def _pair_votes_with_fillers(votes: VoteIndex, vote_mask: Bools, filler_mask: Bools) -> tuple[Ints, Ints]:
    """Return each pair of a vote in `vote_mask` and a filler in `filler_mask` that have the same key."""
    fillers = np.flatnonzero(filler_mask)
    offsets = compute_group_offsets(votes.batch.filler_key[fillers], votes.batch.key_count)
    vote, index = expand_ranges(offsets[votes.key], np.diff(offsets)[votes.key] * vote_mask)
    return vote, fillers[index]


def compute_confusion_counts(
    votes: VoteIndex, posterior: Floats, is_recurring: Bools, is_tracked: Bools
) -> NamedMatrix:
    """Return the rows of `CONFUSION_TABLE`: the posterior mass of each true value, answered value, slot and system.

    Args:
        votes: The batch's votes.
        posterior: Shape (fillers,).
        is_recurring: Shape (fillers,).
        is_tracked: Shape (votes,).
    """
    vote, truth = _pair_votes_with_fillers(votes, is_tracked & is_recurring[votes.filler], is_recurring)
    hashes, value = np.unique(votes.batch.features["value hash"] * is_recurring, return_inverse=True)
    shape = votes.cells.shape[1], len(hashes), len(hashes)
    cell = votes.participant_cell[votes.participant[vote]]
    codes, row = np.unique(
        (cell * shape[1] + value[truth]) * shape[2] + value[votes.filler[vote]], return_inverse=True
    )
    cell_names, hash_names = votes.cell_names if len(codes) else [], hashes.tolist()
    names = [
        encode_name_pair(f"{hash_names[true]} {hash_names[answered]}", cell_names[each])
        for each, true, answered in zip(
            *(part.tolist() for part in np.unravel_index(codes, np.maximum(shape, 1)))
        )
    ]
    return NamedMatrix(names, sum_by_group(row, posterior[truth], len(codes))[:, None])


class _SlotConfusion(NamedTuple):
    """Arrays by system end in a row of zeros for an unknown system."""

    systems: NameIndex
    value_hashes: Ints
    counts: Floats
    """Shape (systems + 1, true values, answered values)."""
    exposure: Floats
    """The number of keys on which the system could have given each answer, shape (systems + 1, true values)."""
    log_prior: Floats
    pseudocount: float


class ConfusionModel:
    """The confusion matrices of the slots in which the systems' matrices differ significantly."""

    def __init__(self, statistics: SufficientStatistics) -> None:
        names, rows = statistics.read_table(CONFUSION_TABLE, 1)
        entries: defaultdict[str, list[tuple[str, int, int, float]]] = defaultdict(list)
        for name, count in zip(names, rows[:, 0].tolist()):
            values, cell = decode_name_pair(name)
            (slot, system), (true, answered) = decode_name_pair(cell), map(int, values.split())
            if count > 0:
                entries[slot].append((system, true, answered, count))
        self._slots = {slot: fitted for slot, each in entries.items() if (fitted := _fit_slot(each))}
        self.summary = {
            f"confusion {encode_name_pair(slot, system)}": value
            for slot, each in self._slots.items()
            for system, value in zip(
                each.systems.names,
                np.ptp(each.counts.diagonal(0, 1, 2) / (each.exposure + 30), axis=1).tolist(),
            )
        }
        for slot, each in self._slots.items():
            self.summary |= {
                f"prior {value} {slot}": 2 * prior
                for value, prior in zip(each.value_hashes, each.log_prior.tolist())
            }

    def compute_adjustments(
        self, votes: VoteIndex, accuracy: Floats, collision: Floats, weight: Floats, scale: Floats
    ) -> tuple[Floats, Floats]:
        """Return what confusion and the values' prior add to the log-likelihoods of the one-coin model.

        A vote for `a` adds `log(P(a | v) / P₀(a | v))` to the candidate `v`, where
        `P(a | v) = (count + κ P₀) / (exposure + κ)`. It never adds more to a rival than to its own filler.

        Args:
            votes: The batch's votes.
            accuracy: Each vote's one-coin accuracy, which is `P₀(a | a)`.
            collision: Each vote's collision rate `q`. `P₀(a | v) = (1 − accuracy) q` for `a ≠ v`.
            weight: Each vote's one-coin weight.
            scale: Each vote's discount for dependence and evidence.

        Returns:
            The addition for each filler; and for each vote, the change of its filler's margin over the rivals.
        """
        batch = votes.batch
        addition, margin = np.zeros(batch.filler_count), np.zeros(len(votes.filler))
        for slot_index, name in enumerate(batch.slot_names):
            if not (slot := self._slots.get(name)) or not batch.slots[slot_index].single:
                continue
            value = np.searchsorted(slot.value_hashes[:-1], batch.features["value hash"])
            is_known = slot.value_hashes[value] == batch.features["value hash"]
            is_known &= batch.key_slot[batch.filler_key] == slot_index
            vote, candidate = _pair_votes_with_fillers(votes, is_known[votes.filler], is_known)
            system, is_own = (
                slot.systems.find_rows(batch.systems)[votes.system[vote]],
                candidate == votes.filler[vote],
            )
            one_coin = np.where(is_own, accuracy[vote], ((1 - accuracy) * collision)[vote])
            count = slot.counts[system, value[candidate], value[votes.filler[vote]]]
            term = np.log(
                (count / one_coin + slot.pseudocount)
                / (slot.exposure[system, value[candidate]] + slot.pseudocount)
            )
            own_term = sum_by_group(vote, term * is_own, len(margin))
            # The floor keeps the vote from favoring a value that is absent from the matrices.
            own_term = np.maximum(own_term, -weight)
            term = np.where(is_own, own_term[vote], np.minimum(term, (own_term + weight)[vote]))
            addition += (
                sum_by_group(candidate, term * scale[vote], batch.filler_count)
                + slot.log_prior[value] * is_known
            )
            rival_count = np.maximum(sum_by_group(vote, ~is_own, len(margin)), 1)
            margin += own_term - sum_by_group(vote, term * ~is_own, len(margin)) / rival_count
        return addition, margin


def _fit_slot(entries: list[tuple[str, int, int, float]]) -> _SlotConfusion | None:
    system_names, true, answered, count = zip(*entries)
    systems, hashes = NameIndex(sorted(set(system_names))), np.unique(true + answered)
    counts = np.zeros((len(systems) + 1, len(hashes), len(hashes)))
    counts[
        systems.find_rows(system_names), np.searchsorted(hashes, true), np.searchsorted(hashes, answered)
    ] = count

    by_answer = counts.sum(axis=1)
    # If each system gives one value, as labeling rules do, its abstentions carry the information instead.
    if by_answer[np.count_nonzero(by_answer, axis=1) == 1].sum() > MAX_ONE_VALUE_SHARE * by_answer.sum():
        return None
    table = counts[:-1].reshape(len(systems), -1)
    table = table[:, table.any(axis=0)]
    expected = np.outer(table.sum(axis=1), table.sum(axis=0)) / table.sum()
    chi_square = float(((table - expected) ** 2 / (expected + 0.1)).sum())
    excess = (
        compute_overdispersion(chi_square, (table.shape[0] - 1) * (table.shape[1] - 1)) - MIN_OVERDISPERSION
    )
    if excess <= 0:
        return None
    prior = (counts.sum(axis=(0, 2)) + 1) / (counts.sum() + len(hashes))
    # The prior stands in for the keys that a system did not answer, since it may answer only for some true values.
    exposure = np.outer(counts.sum(axis=(1, 2)), prior)
    pseudocount = PSEUDOCOUNT + float(table.sum(axis=1).mean()) / max(excess, excess**2 / 3)
    return _SlotConfusion(systems, hashes, counts, exposure, np.log(prior * len(hashes)), pseudocount)
