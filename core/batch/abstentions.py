"""The answers that support no filler."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from consense.core.arrays import Bools, Ints
from consense.core.batch.batch import KeyIndex
from consense.core.ingest.answer_table import AnswerColumns
from consense.core.schema.slots import Slot

DEFAULT_NULL_VALUES = "unknown", "n/a", "n.a.", "#n/a", "nil", "null"
IGNORED_IDS = "ignored ids"
"""An optional entry of `Batch.features`: for each key, the ids of its null values and superseded answers, or None."""


def _fold_null_value(text: str) -> str:
    return text.strip().casefold().removesuffix(".") or text


@cache
def _build_null_set(slot: Slot) -> frozenset[str]:
    values = () if slot.null_values == () else (*DEFAULT_NULL_VALUES, *(slot.null_values or ()))
    return frozenset(map(_fold_null_value, values)) - {
        _fold_null_value(each) for group in slot.alias_groups for each in group
    }


def mark_null_values(keys: KeyIndex, text: Ints, key: Ints) -> Bools:
    """Return a mask of the answers, given by their `text` and `key` indices, whose filler is empty or a null value."""
    null_sets = list(map(_build_null_set, keys.slots))
    candidates, folded = (
        frozenset(("",)).union(*null_sets),
        list(map(_fold_null_value, keys.texts)),
    )
    is_null = np.fromiter(map(candidates.__contains__, folded), np.bool_, len(folded))[text]
    rows = np.flatnonzero(is_null)
    is_null[rows] = [
        not folded[index] or folded[index] in null_sets[slot]
        for index, slot in zip(text[rows].tolist(), keys.key_slot[key[rows]].tolist())
    ]
    return is_null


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


def is_null_value(text: str, slot: Slot) -> bool:
    """Return whether the filler `text` means "no answer" in `slot`."""
    return _fold_null_value(text) in _build_null_set(slot)
