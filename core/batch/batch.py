"""The answers of many keys as flat arrays, so that one vectorized pass decides them all.

Rows are in a canonical order: keys as given; fillers by normalized text; a filler's answers by system,
descending confidence and JSON. Every sum over a key therefore has the same value in any batch.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from consense.core.arrays import Bools, Floats, Ints, compute_group_offsets, factorize, mark_group_starts
from consense.core.ingest.answer_table import RawJsonColumn
from consense.core.schema.messages import Parent
from consense.core.schema.slots import Slot

UNLABELED, WRONG, CORRECT = -1, 0, 1
NO_PARENT, MISSING_PARENT = -2, -1
NULL_VOTE, PLACEHOLDER, WRONG_TYPE, REQUIRED_SLOT, OTHER_DOCUMENT = range(5)
"""The kinds of NIL. All but the first are abstentions."""
UNCITED = 0
"""The document index of an answer without provenance."""
Notations = Mapping[str, int]
"""By system, the flags of `readings.NOTATIONS` that it is known to use."""


class Labels(NamedTuple):
    """What the assessments state about a batch."""

    answer: Ints
    """UNLABELED, WRONG or CORRECT, for each answer."""
    filler: Ints
    """The same for each filler. A filler is wrong when all of its answers are."""
    equivalence_class: Ints
    """For each filler, the first filler of its key with the same assessed `class`."""
    is_key_resolved: Bools
    """For each key, whether it is single-valued and its value is known, so that every unlabeled filler is wrong.

    The value is a filler labeled CORRECT, or a correction.
    """
    key_time: Floats
    """For each temporal key, the latest `as_of` of its assessments that hold, in seconds. Otherwise NaN."""


class Correction(NamedTuple):
    """A filler that is assessed as correct without provenance, and that no system proposed."""

    key: int
    filler: str
    form: str
    value: str | None
    as_of: str | None
    is_accepted: bool
    """False if its key or equivalence class accepts another correct filler."""


class SecondHops(NamedTuple):
    """The dependencies of a batch's second hops.

    A parent is an index into the fillers followed by the corrections, or `MISSING_PARENT`, or `NO_PARENT`.
    """

    parent_fields: dict[int, Parent]
    """For each second-hop key, the parent as most of its own messages name it."""
    key_parent: Ints
    key_pool: Ints
    """The key that has received each key's messages."""
    answer_parent: Ints


@dataclass(frozen=True, kw_only=True, eq=False)
class KeyIndex:
    """The keys of a batch, and the string tables that its arrays index. One entity's keys are adjacent."""

    entities: list[str]
    """A name repeats if it is that of second hops under different entities."""
    slot_names: list[str]
    slots: list[Slot]
    systems: list[str]
    teams: list[str]
    texts: list[str]
    """The distinct filler strings, as sent."""
    key_entity: Ints
    key_slot: Ints
    key_single: Bools
    key_temporal: Bools

    @property
    def key_count(self) -> int:
        return len(self.key_slot)

    @property
    def key_temporal_list(self) -> Bools:
        return self.key_temporal & ~self.key_single

    def get_slot(self, key: int) -> Slot:
        """Return the slot definition of the key with the index `key`."""
        return self.slots[int(self.key_slot[key])]

    def mark_keys(self, predicate: Callable[[Slot], bool]) -> Bools:
        """Return a mask of the keys whose slot satisfies `predicate`."""
        return np.array(list(map(predicate, self.slots)), np.bool_)[self.key_slot]

    def map_distinct_texts[T](
        self,
        function: Callable[[list[str], Slot], Iterable[T]],
        text: Ints,
        key: Ints,
        strings: list[str] | None = None,
    ) -> tuple[list[T], Ints]:
        """Apply `function` once to each distinct pair of filler string and slot definition.

        Args:
            function: Maps the strings of one slot definition to a result each.
            text: Indices into `texts`, shape (rows,).
            key: Key indices, shape (rows,).
            strings: The table that `text` indexes, if not `texts`.

        Returns:
            The results, and each row's index into them.
        """
        strings = self.texts if strings is None else strings
        definitions, definition = factorize(self.slots)
        pairs, pair = np.unique(definition[self.key_slot[key]] * len(strings) + text, return_inverse=True)
        pair_definition, pair_text = np.divmod(pairs, len(strings) or 1)
        texts = list(map(strings.__getitem__, pair_text.tolist()))
        offsets = compute_group_offsets(pair_definition, len(definitions)).tolist()
        results = (
            function(texts[start:end], slot) for slot, (start, end) in zip(definitions, pairwise(offsets))
        )
        return list(chain.from_iterable(results)), pair


@dataclass(frozen=True, kw_only=True, eq=False)
class Batch(KeyIndex):
    """Arrays named `key_*`, `filler_*`, `answer_*` and `nil_*` have a row for each key, filler, answer or NIL.

    An answer here has a filler. A NIL has none that counts: it is a null answer or an abstention.
    """

    forms: list[str]
    """The distinct normalized fillers, sorted."""
    key_start: Ints
    """The fillers of key `k` are the rows `key_start[k]:key_start[k + 1]`."""
    filler_key: Ints
    filler_form: Ints
    filler_ids: dict[int, str]
    """The `filler_id` of each filler that has one."""
    filler_values: list[str | None]
    """The canonical value of each filler."""
    filler_as_of: dict[int, str]
    """For each filler of a temporal key, the latest `as_of` of its answers and of an assessment that confirms it."""
    answer_key: Ints
    answer_filler: Ints
    answer_system: Ints
    answer_team: Ints
    answer_text: Ints
    answer_form: Ints
    """The answer's own form. That of its filler may be a variant."""
    answer_notation: Ints
    answer_time: Floats
    """`as_of` in seconds. It is NaN unless the key is temporal and has a dated answer."""
    answer_document: Ints
    """An index of the first cited document, or `UNCITED`."""
    answer_confidence: Floats
    answer_id: list[str | None]
    answer_row: Ints
    """The answer's row in the table of messages."""
    raw_json: RawJsonColumn
    nil_key: Ints
    nil_system: Ints
    nil_team: Ints
    nil_time: Floats
    nil_document: Ints
    nil_kind: Ints
    nil_json: RawJsonColumn
    superseded_key: Ints
    superseded_json: RawJsonColumn
    """The answers that a later statement of their system supersedes. They are in no other array."""
    used_notations: dict[int, dict[str, int]]
    """For each key with an ambiguous answer, the notations by which its answers were read."""
    labels: Labels
    corrections: list[Correction]
    """Sorted by key."""
    second_hops: SecondHops | None = None
    features: dict[str, NDArray[Any]]
    """What the method extracts from the answers once, and reads in every pass."""

    @property
    def answer_count(self) -> int:
        return len(self.answer_key)

    @property
    def filler_count(self) -> int:
        return len(self.filler_key)

    def select_votes(self, allowed: Bools | None = None) -> Ints:
        """Return each system's most confident answer for each filler, among those in the mask `allowed`."""
        rows = np.arange(self.answer_count) if allowed is None else np.flatnonzero(allowed)
        return rows[mark_group_starts(self.answer_filler[rows], self.answer_system[rows])]
