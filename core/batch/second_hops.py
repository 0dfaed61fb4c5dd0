"""Links second hops to their parents' fillers, and pools the keys whose parents are one filler."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from consense.core.arrays import Ints
from consense.core.batch.batch import MISSING_PARENT, NO_PARENT, Batch, SecondHops
from consense.core.batch.forms import FormReader
from consense.core.batch.matching import AMBIGUOUS, FillerMatcher
from consense.core.ingest.answer_table import AnswerTable, JsonLines, decode_assessments
from consense.core.schema.messages import Key, Parent
from consense.core.schema.second_hops import is_second_hop, parse_parent
from consense.core.text.lexicon import Lexicon
from consense.core.text.normalization import normalize_basic

CONFLICTING_PARENT = NO_PARENT - 1
"""The parent of an answer whose key has the verdict of another parent filler."""


class ParentResolver:
    """Finds parents among the fillers and corrections of `batch`, whose storage keys are `storage_keys`."""

    def __init__(
        self, batch: Batch, storage_keys: Sequence[Key], reader: FormReader, lexicon: Lexicon
    ) -> None:
        self._batch, self._reader, self._lexicon = batch, reader, lexicon
        self._key_indices = {key: index for index, key in enumerate(storage_keys)}
        self._matchers: dict[int, FillerMatcher] = {}
        self._resolved: dict[Parent, int] = {}
        self._corrections = {
            (each.key, each.form): batch.filler_count + index for index, each in enumerate(batch.corrections)
        }

    def resolve_parent(self, parent: Parent) -> int:
        """Return the index of `parent` among the fillers followed by the corrections, or `MISSING_PARENT`."""
        if parent not in self._resolved:
            self._resolved[parent] = self._find_candidate(parent)
        return self._resolved[parent]

    def are_different_fillers(self, first: Parent, second: Parent) -> bool:
        """Return whether both parents were proposed, and are neither one filler nor one spelling in two slots."""
        candidates = {self.resolve_parent(first), self.resolve_parent(second)}
        if len(candidates) == 1 or MISSING_PARENT in candidates:
            return False
        return first.slot == second.slot or normalize_basic(first.filler) != normalize_basic(second.filler)

    def _find_candidate(self, parent: Parent) -> int:
        if (key := self._key_indices.get((parent.entity, parent.slot))) is None:
            return MISSING_PARENT
        [form] = self._reader.normalize_fillers([parent.filler], self._batch.get_slot(key))
        if (key, form) in self._corrections:
            return self._corrections[key, form]
        if key not in self._matchers:
            self._matchers[key] = FillerMatcher(self._batch, key, self._reader, self._lexicon)
        filler = self._matchers[key].find_filler(parent.filler)
        return MISSING_PARENT if filler in (None, AMBIGUOUS) else filler or 0


class Pooling(NamedTuple):
    """The result of `pool_second_hops`."""

    parents: dict[int, Parent]
    """The parent of each second-hop key."""
    key_pool: Ints
    """For each key, the key that has the verdict of its parent."""
    answer_key: Ints
    assessments: list[JsonLines]


def pool_second_hops(table: AnswerTable, batch: Batch, resolver: ParentResolver) -> Pooling:
    """Assign one key to each pair of parent filler and slot, and move the pair's messages to that key.

    A key has the parent that most of its answers name, and among the keys of one parent that with most answers is
    assigned. A parent that is still without a key takes an unassigned one that names it.
    """
    is_child = np.array(list(map(is_second_hop, table.keys)))
    rows = np.flatnonzero(is_child[table.key])
    answers = [
        (row, key, parent)
        for row, key, answer in zip(
            rows.tolist(), table.key[rows].tolist(), table.raw_json.decode_sparse_fields(rows)
        )
        if (parent := parse_parent(answer.parent))
    ]
    lines = [
        (line, key, parent)
        for key in np.flatnonzero(is_child).tolist()
        for line in table.assessments[key].splitlines(keepends=True)
        if (parent := parse_parent(decode_assessments(line)[0].parent))
    ]
    counts: defaultdict[int, Counter[Parent]] = defaultdict(Counter)
    for messages, weight in ((answers, 1), (lines, 0)):
        for _, key, parent in messages:
            counts[key][parent] += weight

    def get_group(key: int, parent: Parent) -> Hashable:
        candidate = resolver.resolve_parent(parent)
        return parent if candidate == MISSING_PARENT else candidate, batch.key_slot[key]

    keys = sorted(counts, key=lambda key: (-counts[key].total(), key))
    ranked = {key: _rank_parents(counts[key], resolver) for key in keys}
    parents, pool, assigned = (
        {key: ranked[key][0] for key in keys},
        np.arange(batch.key_count),
        dict[Hashable, int](),
    )
    for key in keys:
        pool[key] = assigned.setdefault(get_group(key, parents[key]), key)
    for key in keys:
        for parent in ranked[key]:
            is_unassigned = pool[key] != key and get_group(key, parent) not in assigned
            if is_unassigned and resolver.resolve_parent(parent) != MISSING_PARENT:
                parents[key], pool[key], assigned[get_group(key, parent)] = parent, key, key

    answer_key = table.key.copy()
    for row, key, parent in answers:
        answer_key[row] = assigned.get(get_group(key, parent), pool[key])
    assessments = [b"" if key in counts else each for key, each in enumerate(table.assessments)]
    for line, key, parent in lines:
        target = assigned.get(get_group(key, parent), int(pool[key]))
        if not resolver.are_different_fillers(parent, parents[target]):
            assessments[target] += line
    return Pooling(parents, pool, answer_key, assessments)


def _rank_parents(counts: Counter[Parent], resolver: ParentResolver) -> list[Parent]:
    """Sort the parents in `counts` by the descending count of their filler, then of their spelling."""
    support: Counter[int] = Counter()
    for parent, count in counts.items():
        support[resolver.resolve_parent(parent)] += count
    return sorted(counts, key=lambda each: (-support[resolver.resolve_parent(each)], -counts[each], each))


def link_second_hops(batch: Batch, pooling: Pooling, resolver: ParentResolver) -> SecondHops:
    """Resolve the parents of the pooled `batch`."""
    parents, answer_parent = pooling.parents, np.full(batch.answer_count, NO_PARENT)
    rows = np.flatnonzero(np.isin(batch.answer_key, list(parents)))
    for row, answer in zip(rows.tolist(), batch.raw_json.decode_sparse_fields(rows)):
        if parent := parse_parent(answer.parent):
            is_conflicting = resolver.are_different_fillers(parent, parents[int(batch.answer_key[row])])
            answer_parent[row] = CONFLICTING_PARENT if is_conflicting else resolver.resolve_parent(parent)
    key_parent = np.full(batch.key_count, NO_PARENT)
    key_parent[list(parents)] = list(map(resolver.resolve_parent, parents.values()))
    return SecondHops(parents, key_parent, pooling.key_pool, answer_parent)
