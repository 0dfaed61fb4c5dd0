"""Separates the answers that support no filler into null votes and abstentions.

A null answer says that the key has no value. An abstention says nothing.
"""

from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from consense.core.arrays import Bools, Ints, factorize_pairs, mark_group_starts, max_by_group, sum_by_group
from consense.core.batch.batch import (
    NULL_VOTE,
    OTHER_DOCUMENT,
    PLACEHOLDER,
    REQUIRED_SLOT,
    UNCITED,
    WRONG_TYPE,
    KeyIndex,
)
from consense.core.ingest.answer_table import AnswerColumns
from consense.core.schema.null_values import get_null_values
from consense.core.schema.slots import Slot
from consense.core.text.lexicon import LanguageResources
from consense.core.text.placeholders import CANDIDATE_PATTERN
from consense.core.text.type_checks import (
    MATCH,
    MISMATCH,
    NON_NAME_PATTERN,
    check_types,
    is_checked,
    is_open_class,
)

HAS_FILLER = -1
"""The kind of an answer that is no NIL."""
IGNORED_IDS = "ignored ids"
"""An optional entry of `Batch.features`: for each key, the ids of its abstentions and superseded answers, or None."""


def classify_answers(keys: KeyIndex, key: Ints, text: Ints) -> Ints:
    """Return the kind of each answer that follows from its own `text` and slot: one of a NIL, or `HAS_FILLER`."""

    def classify_texts(texts: list[str], slot: Slot) -> list[int]:
        null_values, null_kind = get_null_values(slot), REQUIRED_SLOT if slot.required else NULL_VOTE
        return [
            null_kind if not text else PLACEHOLDER if text in null_values else HAS_FILLER for text in texts
        ]

    has_own_values = keys.mark_keys(lambda slot: bool(slot.null_values))
    rows = np.flatnonzero(_match_texts(keys, CANDIDATE_PATTERN)[text] | has_own_values[key])
    kind = np.full(len(key), HAS_FILLER)
    kinds, pair = keys.map_distinct_texts(classify_texts, text[rows], key[rows])
    kind[rows] = np.array(kinds, np.intp)[pair]
    return kind


def reclassify_wrong_types(
    keys: KeyIndex, key: Ints, text: Ints, kind: Ints, is_enabled: Bools, resources: LanguageResources
) -> None:
    """Set `kind` to `WRONG_TYPE` for each filler that is not of its slot's type, if another one of its key is."""

    def check_rows(rows: Ints) -> Ints:
        results, pair = keys.map_distinct_texts(
            lambda texts, slot: map(check_types, texts, repeat(slot.types), repeat(resources)),
            text[rows],
            key[rows],
        )
        return np.array(results, np.intp)[pair]

    def select_keys(rows: Ints, selected: Ints) -> Ints:
        return rows[sum_by_group(key[selected], None, keys.key_count)[key[rows]] > 0]

    rows = np.flatnonzero(
        (kind == HAS_FILLER) & is_enabled & keys.mark_keys(lambda slot: is_checked(slot.types))[key]
    )
    rows = select_keys(
        rows, rows[text[rows] != max_by_group(key[rows], text[rows] * 1.0, keys.key_count)[key[rows]]]
    )
    is_name = (
        keys.mark_keys(lambda slot: is_open_class(slot.types))[key[rows]]
        & ~_match_texts(keys, NON_NAME_PATTERN)[text[rows]]
    )
    mismatches = rows[~is_name][check_rows(rows[~is_name]) == MISMATCH]
    rows = select_keys(rows, mismatches)
    kind[select_keys(mismatches, rows[check_rows(rows) == MATCH])] = WRONG_TYPE


def _match_texts(keys: KeyIndex, pattern: str) -> Bools:
    matches: Bools = pc.match_substring_regex(pa.array(keys.texts, pa.string()), pattern).to_numpy(
        zero_copy_only=False
    )
    return matches


def reclassify_cited_nulls(key: Ints, system: Ints, document: Ints, filler: Ints, kind: Ints) -> Ints:
    """Return `kind`, with `OTHER_DOCUMENT` for the cited nulls that do not contradict their key's most common fillers.

    A null that cites a document speaks only for it. So a system's nulls must cite every source of those fillers.
    All arrays have a row for each current answer, and `filler` has a code that is unique to each key's filler.
    """
    is_cited_null = (kind == NULL_VOTE) & (document != UNCITED)
    if not is_cited_null.any():
        return kind
    kind = kind.copy()
    key_count, width = int(key.max()) + 1, int(document.max()) + 1
    rows = np.flatnonzero(kind == HAS_FILLER)
    filler = np.unique(filler[rows], return_inverse=True)[1]
    support = np.bincount(factorize_pairs(filler, system[rows])[0])[filler] * 1.0
    rows = rows[support == max_by_group(key[rows], support, key_count)[key[rows]]]
    source = key * width + document
    sources = np.unique(source[rows])
    source_count = np.bincount(sources // width, minlength=key_count)

    nulls = np.flatnonzero(is_cited_null & (source_count[key] > 0))
    kind[nulls] = OTHER_DOCUMENT
    nulls = nulls[np.isin(source[nulls], sources)]
    nulls = nulls[np.lexsort((document[nulls], system[nulls], key[nulls]))]
    group = np.cumsum(mark_group_starts(key[nulls], system[nulls])) - 1
    cited_count = sum_by_group(group, mark_group_starts(group, document[nulls]), 0)[group]
    kind[nulls[cited_count == source_count[key[nulls]]]] = NULL_VOTE
    return kind


def group_ignored_ids(
    keys: KeyIndex, columns: AnswerColumns, key: Ints, text: Ints, is_ignored: Bools
) -> dict[str, NDArray[Any]]:
    """Return the feature `IGNORED_IDS` for the answers in the mask `is_ignored` that have a filler, if any do."""
    rows = np.flatnonzero(is_ignored)
    rows = rows[text[rows] != keys.texts.index("")] if len(rows) and "" in keys.texts else rows
    if not len(rows):
        return {}
    ids = np.full(keys.key_count, None)
    for key_index, answer_id in zip(key[rows].tolist(), columns.select_rows(rows).list_strings("id")):
        if answer_id:
            ids[key_index] = ids[key_index] or set()
            ids[key_index].add(answer_id)
    return {IGNORED_IDS: ids}
