"""Extracts features from the `evidence` field of a batch's answers, once per batch."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from consense.core.arrays import HASH_MULTIPLIER, Ints, factorize, mark_group_starts
from consense.core.batch.batch import Batch
from consense.core.ingest.answer_table import AnswerColumns, SparseFields
from consense.core.methods.adaptive.evidence.mentions import (
    EVIDENCE_FEATURE_NAMES,
    WORD_GROUPS,
    Mentions,
    StatementTokens,
)
from consense.core.methods.adaptive.evidence.statement import match_value, pack_cues, pack_entity, pack_filler
from consense.core.methods.adaptive.evidence.tokens import compute_checksum, tokenize_passages, unpack_tokens
from consense.core.schema.slots import Slot
from consense.core.schema.templates import get_template
from consense.core.text.analysis import detect_language
from consense.core.text.lexicon import LanguageResources

BUCKET_COUNT = 2**16
"""Words are hashed into buckets, so that the statistics are bounded in size and contain no user text."""
FOLD_COUNT = 8
SLICE_CHARS = 1 << 19
"""The approximate size of one slice of passages. Its arrays use about 100 bytes per character."""
# In descending order of severity. Each description completes "its evidence ...".
_CONFLICT_DESCRIPTIONS = {
    "contradicts": "gives another number or date",
    "no filler": "lacks the filler",
    "negated": "negates the filler",
    "lacks filler": "has only part of the filler",
}


def extract_evidence_features(
    batch: Batch, columns: AnswerColumns, resources: LanguageResources
) -> dict[str, NDArray[Any]]:
    """Compute the evidence entries of `batch.features`.

    Evidence in a language that `resources` does not support is ignored, so that one answer cannot stop a stream.

    Args:
        batch: The batch under construction.
        columns: The columns of the answers in `batch`.
        resources: The data for text analysis.

    Returns:
        An empty dict if no answer has evidence. Otherwise these arrays, in which a row is an answer with evidence:

        - `evidence answer`, shape (rows,): the answer's index.
        - `evidence features`, shape (rows, features): the columns `EVIDENCE_FEATURE_NAMES`.
        - `evidence fold`, shape (rows,): the cross-validation fold of the answer's entity.
        - `evidence bucket`, shape (words,): the hash bucket of each word.
        - `evidence bag`, shape (words,): `row * len(WORD_GROUPS) + group index` of each word.
    """
    candidates = np.flatnonzero(columns.mark_evidence())
    fields = {
        index: answer
        for index, answer in zip(candidates.tolist(), batch.raw_json.decode_sparse_fields(candidates))
        if answer.evidence
        and not answer.evidence.isspace()
        and detect_language(answer.evidence) in resources.languages
    }
    if not fields:
        return {}
    answers = np.array(list(fields))
    row_slice = np.cumsum([len(answer.evidence or "") for answer in fields.values()]) // SLICE_CHARS
    slice_starts = np.flatnonzero(mark_group_starts(row_slice))
    features, bags, buckets = zip(
        *(_extract_slice(batch, fields, part, resources) for part in np.split(answers, slice_starts[1:]))
    )
    entity = batch.key_entity[batch.answer_key[answers]]
    return {
        "evidence answer": answers,
        "evidence features": np.concatenate(features),
        "evidence fold": _compute_checksums(batch.entities)[entity] % FOLD_COUNT,
        "evidence bag": np.concatenate(
            [bag + start * len(WORD_GROUPS) for bag, start in zip(bags, slice_starts.tolist())]
        ),
        "evidence bucket": np.concatenate(buckets),
    }


def _extract_slice(
    batch: Batch, fields_by_answer: dict[int, SparseFields], answers: Ints, resources: LanguageResources
) -> tuple[NDArray[Any], ...]:
    """Return the feature matrix, word bags and word buckets of the answers with indices `answers`."""

    def pack_fillers(texts: list[str], slot: Slot) -> Iterator[tuple[bytes, str]]:
        return map(pack_filler, texts, repeat(slot.types), repeat(resources))

    fields = [fields_by_answer[index] for index in answers.tolist()]
    key, text = batch.answer_key[answers], batch.answer_text[answers]
    slot, passages = batch.key_slot[key], [answer.evidence or "" for answer in fields]
    entities = map(batch.entities.__getitem__, batch.key_entity[key].tolist())
    names, name_index = factorize([answer.entity_name or entity for answer, entity in zip(fields, entities)])
    fillers, filler_index = batch.map_distinct_texts(pack_fillers, text, key)
    templates = map(get_template, batch.slot_names, batch.slots)
    statements = StatementTokens(
        unpack_tokens([pack_entity(name, resources) for name in names], name_index),
        unpack_tokens([pack_cues(template, resources) for template in templates], slot),
        unpack_tokens([packed for packed, _ in fillers], filler_index),
    )
    mentions = Mentions(statements, *tokenize_passages(passages, resources))

    coverage, is_contradicted = mentions.filler_coverage, np.zeros(len(answers), np.bool_)
    for row, (index, text_index, passage) in enumerate(zip(filler_index.tolist(), text.tolist(), passages)):
        if value := fillers[index][1]:
            coverage[row], is_contradicted[row] = match_value(value, passage, resources)
        # In a script without spaces, or with attached particles, the filler and the passage may tokenize differently.
        elif not (filler := batch.texts[text_index]).isascii() and filler in passage:
            coverage[row] = 1
    is_japanese = np.array([detect_language(passage) == "ja" for passage in passages])
    features = mentions.compute_features(coverage, is_contradicted, is_japanese)

    # The salt gives a word a separate bucket for each slot and word group.
    bag, checksum = mentions.collect_words()
    slot_checksum = _compute_checksums(batch.slot_names)[slot, None]
    salt = (slot_checksum * len(WORD_GROUPS) + np.arange(len(WORD_GROUPS))).ravel() << 24
    pairs = np.sort(bag * BUCKET_COUNT + ((checksum ^ salt[bag]) * HASH_MULTIPLIER >> 48) % BUCKET_COUNT)
    bag, bucket = np.divmod(pairs[mark_group_starts(pairs)], BUCKET_COUNT)
    return features.astype(np.float32), bag.astype(np.int32), bucket.astype(np.uint16)


def _compute_checksums(texts: Sequence[str]) -> Ints:
    return np.fromiter(map(compute_checksum, texts), np.intp, len(texts))


def describe_evidence_conflict(batch: Batch, answer_index: int) -> str | None:
    """Describe the most severe conflict between an answer's evidence and its filler. Return None if it has none."""
    for row in np.flatnonzero(batch.features.get("evidence answer", np.zeros(0)) == answer_index).tolist():
        values = dict(zip(EVIDENCE_FEATURE_NAMES, batch.features["evidence features"][row]))
        return next((text for name, text in _CONFLICT_DESCRIPTIONS.items() if values[name]), None)
    return None
