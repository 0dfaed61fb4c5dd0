"""The features that depend only on an entity's answers. They are extracted once for each batch."""

import struct
import zlib
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import chain, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from consense.core.arrays import compute_group_offsets, factorize, factorize_pairs, sum_by_group
from consense.core.batch.batch import Batch
from consense.core.ingest.answer_table import AnswerColumns
from consense.core.methods.adaptive.completeness import mark_overlapping_fillers
from consense.core.methods.adaptive.similarity import compute_similarities
from consense.core.schema.slots import Slot
from consense.core.text.filler_types import DATA_TYPES, DataType, ParsedFiller
from consense.core.text.forms import has_precision
from consense.core.text.lexicon import Lexicon
from consense.core.text.markup import strip_markup
from consense.core.text.normalization import normalize_filler

TEXT_FEATURES = (
    "fits type",
    "lacks type",
    "has another type",
    "words",
    "capitalised",
    "lower case",
    "odd characters",
    "vague date",
)
"""Inputs of the evidence model. Stored statistics depend on their order."""
_NAME_TYPES = frozenset(("person", "organization", "city", "state", "country", "nationality"))
_pack_features = struct.Struct(f"{len(TEXT_FEATURES)}f").pack


def extract_static_features(batch: Batch, columns: AnswerColumns) -> dict[str, NDArray[Any]]:
    """Return these arrays.

    - `spelling`, `document`, `passage`: for each answer, a group index that it shares with the answers of its
      filler that have the same lower-case text, first document, or first span.
    - `format penalty`: for each answer, how unsuitable its text is to represent its filler.
    - `value hash`: for each filler, the CRC-32 of its form.
    - `is overlapping`: the result of `mark_overlapping_fillers`.
    - `similar pairs`, `similarity`, `has full weight`: the results of `compute_similarities`.
    """
    document = factorize_pairs(batch.answer_filler, batch.answer_document)[1]
    span_start = columns.read_numbers("start", 0) % 2**20
    # Spellings are compared only within a filler that has several.
    filler, text = batch.answer_filler, batch.answer_text
    is_other_text = text != text[compute_group_offsets(filler, batch.filler_count)[filler]]
    rows = np.flatnonzero(sum_by_group(filler, is_other_text, batch.filler_count)[filler])
    results, pair = batch.map_distinct_texts(_describe_spellings, text[rows], batch.answer_key[rows])
    spelling, penalty = np.zeros(batch.answer_count, np.intp), np.zeros(batch.answer_count)
    spelling[rows] = factorize([folded for folded, _ in results])[1][pair]
    penalty[rows] = np.array([value for _, value in results], np.float64)[pair]
    form_hashes = np.array([zlib.crc32(form.encode()) for form in batch.forms], np.intp)
    has_other_precision = batch.mark_keys(lambda slot: has_precision(slot.types))[batch.answer_key] & (
        batch.answer_form != batch.filler_form[filler]
    )
    similar_pairs, similarity, has_full_weight = compute_similarities(batch)
    return {
        "spelling": factorize_pairs(batch.answer_filler, spelling)[1],
        "document": document,
        "passage": factorize_pairs(document, span_start)[1],
        "format penalty": penalty + 4 * has_other_precision,
        "value hash": form_hashes[batch.filler_form],
        "similar pairs": similar_pairs,
        "similarity": similarity,
        "has full weight": has_full_weight,
        "is overlapping": mark_overlapping_fillers(batch),
    }


def _describe_spellings(texts: list[str], slot: Slot) -> Iterator[tuple[str, float]]:
    """Yield each text in lower case, and its penalty for a partial or inverted name, one letter case or markup."""
    is_name, is_person = not _NAME_TYPES.isdisjoint(slot.types), slot.types == ("person",)
    for text in texts:
        is_one_case = is_name and (text.islower() or text.isupper())
        is_partial_name = is_person and len(text.split()) == 1
        is_inverted = is_person and "," in text
        has_markup = strip_markup(text).rstrip(".") != text.strip().rstrip(".")
        yield (
            text.strip().lower(),
            has_markup + is_partial_name + (is_one_case + is_inverted + ("&" in text and ";" in text)) / 2,
        )


def _count_missing_date_parts(text: str, types: tuple[str, ...]) -> int:
    return 3 - len(normalize_filler(text, types).split()[:3]) if "date" in types else 0


def extract_text_features(batch: Batch, answers: NDArray[np.intp], lexicon: Lexicon) -> NDArray[np.float32]:
    """Return the `TEXT_FEATURES` of the answers with the indices `answers`, shape (answers, features)."""

    def compute_features(texts: list[str], slot: Slot) -> Iterator[bytes]:
        return map(_compute_text_features, texts, repeat(slot.types), repeat(lexicon))

    packed, pair = batch.map_distinct_texts(
        compute_features, batch.answer_text[answers], batch.answer_key[answers]
    )
    return np.frombuffer(b"".join(packed), np.float32).reshape(-1, len(TEXT_FEATURES))[pair]


@cache
def _list_expected_types(types: tuple[str, ...]) -> list[DataType]:
    return [data_type for data_type in DATA_TYPES if not set(data_type.types).isdisjoint(types)]


@lru_cache(maxsize=50_000)
def _compute_text_features(text: str, types: tuple[str, ...], lexicon: Lexicon) -> bytes:
    words, expected_types = text.split(), _list_expected_types(types)
    detected = None
    if types:
        parsed = ParsedFiller(text)
        detected = next(
            (each for each in chain(expected_types, DATA_TYPES) if each.matches(parsed, lexicon)), None
        )
    has_expected_type = detected in expected_types
    return _pack_features(
        has_expected_type,
        bool(expected_types) and not has_expected_type,
        detected is not None and not has_expected_type,
        min(len(words), 8) / 3,
        words[0][0].isupper() and words[-1][0].isupper(),
        text.islower(),
        not text.replace(" ", "").replace(".", "").replace("-", "").isalnum(),
        _count_missing_date_parts(text, types),
    )
