"""The features of the paper's Table 1 that need no fitted statistics.

An answer's features depend only on the answers of its own entity, so they are the same in any batch.
"""

import re
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from consense.core.arrays import (
    Bools,
    Floats,
    Ints,
    argmax_by_group,
    divide_or_default,
    factorize_sorted,
    sum_by_group,
)
from consense.core.batch.batch import Batch
from consense.core.ingest.answer_table import AnswerColumns
from consense.core.text.filler_types import (
    DATA_TYPES,
    SURFACE_FEATURES,
    ParsedFiller,
    normalize_size,
    parse_date_range,
)
from consense.core.text.lexicon import Lexicon, fold_text


class Feature(NamedTuple):
    """A column of the feature matrix. Model files store `name`."""

    name: str
    group: Literal["filler", "provenance", "data type", "ensembling"]
    starred: bool
    """Marked with * in Table 1: the feature is boolean and is an input of the SVM filter."""


STATIC_FEATURES: tuple[Feature, ...] = (
    *(Feature(feature.name, "filler", feature.starred) for feature in SURFACE_FEATURES),
    Feature("filler-is-query-name-suffix", "filler", True),
    Feature("provenance-region-size", "provenance", False),
    *(Feature(f"{type_.filler}-in-{type_.slot}-slot", "data type", True) for type_ in DATA_TYPES),
    *(Feature(f"{type_.filler}-in-non-{type_.slot}-slot", "data type", True) for type_ in DATA_TYPES),
    Feature("rank-provenance-doc-id", "ensembling", False),
    Feature("dates-inconsistent", "ensembling", True),
    Feature("per-query-string-length", "ensembling", False),
)

_KNOWN_TYPES = frozenset({"text"}.union(*(type_.types for type_ in DATA_TYPES)))
_DATE_INTERVAL_SLOTS = (
    ("per:date_of_birth", "per:date_of_death"),
    ("org:date_founded", "org:date_dissolved"),
)
_COLLECTION_PREFIX = re.compile(r"((?:[A-Za-z]{2,4}[-_]){2,3})\d")
_LANGUAGE_CODES = frozenset({"arb", "cmn", "eng", "spa"})


def extract_paper_features(batch: Batch, answers: AnswerColumns, lexicon: Lexicon) -> dict[str, NDArray[Any]]:
    """Compute `batch.features` for the paper's classifiers.

    Args:
        batch: The answers.
        answers: The columns of the answers in `batch`.
        lexicon: The word lists for the data-type features.

    Returns:
        `static`, shape `(answers, len(STATIC_FEATURES))`; `sources`, the distinct source categories; and
        `source`, each answer's index in `sources`.
    """
    texts, text_index = [ParsedFiller(filler) for filler in batch.texts], batch.answer_text
    surface = np.array(
        [[feature.compute(text, lexicon) for text in texts] for feature in SURFACE_FEATURES], np.float32
    )
    has_type = np.array([[type_.matches(text, lexicon) for text in texts] for type_ in DATA_TYPES], np.bool_)
    type_expected, type_unexpected = _match_slot_types(batch)
    slot = batch.key_slot[batch.answer_key]

    docs, doc = answers.factorize_strings("doc")
    sources, source = factorize_sorted([get_source_category(name) for name in docs])
    has_doc = np.array([bool(name) for name in docs], np.bool_)[doc]

    key_answer_count = sum_by_group(batch.answer_key, None, batch.key_count)[batch.answer_key]
    _, key_doc, key_doc_counts = np.unique(
        batch.answer_key * len(docs) + doc, return_inverse=True, return_counts=True
    )
    length = np.array([len(text.raw) for text in texts], np.float64)[text_index]
    mean_length = sum_by_group(batch.answer_key, length, batch.key_count)[batch.answer_key] / key_answer_count

    columns: list[ArrayLike] = [
        surface[:, text_index],
        _find_name_suffixes(batch, texts),
        _compute_span_sizes(answers),
        has_type[:, text_index] & type_expected[:, slot],
        has_type[:, text_index] & type_unexpected[:, slot],
        has_doc * key_doc_counts[key_doc] / key_answer_count,
        _find_inconsistent_dates(batch, slot),
        divide_or_default(length, length + mean_length),
    ]
    static = np.ascontiguousarray(np.vstack(columns, dtype=np.float32).T)
    return {"static": static, "source": source[doc], "sources": np.array(sources, np.str_)}


def get_source_category(doc: str) -> str:
    """Return the collection prefix of the LDC-style document id `doc`, such as `NYT-ENG`.

    Any other non-empty id maps to `other`, because its prefix may be unique.
    """
    match = _COLLECTION_PREFIX.match(doc)
    collection = match[1][:-1].replace("_", "-") if match else ""
    if _LANGUAGE_CODES.isdisjoint(collection.lower().split("-")):
        return "other" if doc else ""
    return collection


def _compute_span_sizes(answers: AnswerColumns) -> Floats:
    start, end = answers.read_numbers("start", -1), answers.read_numbers("end", -1)
    sizes, size_index = np.unique(np.where(start < 0, 0, np.maximum(end - start, 0)), return_inverse=True)
    return np.array([normalize_size(size, 50) for size in sizes.tolist()], np.float64)[size_index]


def _match_slot_types(batch: Batch) -> tuple[Bools, Bools]:
    """Return masks of the expected and the unexpected data types, each of shape `(data types, slots)`.

    No data type is unexpected in a slot that declares no type, or a type outside `_KNOWN_TYPES`.
    """
    slot_types = [set(slot.types) for slot in batch.slots]
    expected = np.array(
        [[not types.isdisjoint(type_.types) for types in slot_types] for type_ in DATA_TYPES], np.bool_
    )
    has_known_types = np.array([bool(types) and types <= _KNOWN_TYPES for types in slot_types], np.bool_)
    return expected, has_known_types & ~expected


def _find_name_suffixes(batch: Batch, texts: list[ParsedFiller]) -> Bools:
    """Return a mask of the answers whose filler equals the last words of their entity's longest name."""
    answer_entity = batch.key_entity[batch.answer_key]
    fields = batch.raw_json.decode_sparse_fields(np.arange(batch.answer_count))
    longest_names: dict[int, str] = {}
    for entity, name in set(zip(answer_entity.tolist(), [answer.entity_name for answer in fields])):
        if name:
            longest_names[entity] = max(
                name, longest_names.get(entity, ""), key=lambda text: (len(text), text)
            )
    folded_names = {entity: f" {fold_text(name)}" for entity, name in longest_names.items()}
    _, first_rows, pair_index = np.unique(
        answer_entity * len(texts) + batch.answer_text, return_index=True, return_inverse=True
    )
    is_suffix = [
        bool(texts[index].folded) and folded_names.get(entity, "").endswith(f" {texts[index].folded}")
        for entity, index in zip(answer_entity[first_rows].tolist(), batch.answer_text[first_rows].tolist())
    ]
    return np.array(is_suffix, np.bool_)[pair_index]


def _find_inconsistent_dates(batch: Batch, slot: Ints) -> Bools:
    """Return a mask of the start dates after the entity's top-voted end date, and the reverse.

    A partial date is a range. It is inconsistent only if the whole range is.
    """
    inconsistent = np.zeros(batch.answer_count, np.bool_)
    entity = batch.key_entity[batch.answer_key]
    for names in _DATE_INTERVAL_SLOTS:
        if set(names).issubset(batch.slot_names):
            start, end = (_SlotDates(batch, slot == batch.slot_names.index(name), entity) for name in names)
            inconsistent[start.rows] = start.bounds[:, 0] > end.top_bounds[entity[start.rows], 1]
            inconsistent[end.rows] = end.bounds[:, 1] < start.top_bounds[entity[end.rows], 0]
    return inconsistent


class _SlotDates:
    """The dates in one slot.

    Attributes:
        rows: The indices of the answers that specify a year.
        bounds: Their earliest and latest dates, shape `(len(rows), 2)`.
        top_bounds: The bounds of each entity's top-voted date, shape `(entities, 2)`.
    """

    def __init__(self, batch: Batch, in_slot: Bools, entity: Ints) -> None:
        texts = batch.answer_text[in_slot].tolist()
        bounds = np.array([parse_date_range(batch.texts[text]) for text in texts], np.float64).reshape(-1, 2)
        has_year = bounds[:, 1] > 0
        self.rows, self.bounds = np.flatnonzero(in_slot)[has_year], bounds[has_year]
        vote_counts = sum_by_group(batch.answer_filler[batch.select_votes(in_slot)], None, batch.filler_count)
        row_entity, entity_count = entity[self.rows], len(batch.entities)
        top = argmax_by_group(
            row_entity, entity_count, vote_counts[batch.answer_filler[self.rows]], *self.bounds.T
        )
        self.top_bounds: Floats = np.full((entity_count, 2), np.nan)  # Comparisons with NaN are false.
        self.top_bounds[row_entity[top]] = self.bounds[top]
