"""Extracts features from the `evidence` field of a batch's answers, once per batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from consense.core.arrays import HASH_MULTIPLIER, Ints, factorize, mark_group_starts
from consense.core.batch.batch import Batch
from consense.core.ingest.answer_table import AnswerColumns, SparseFields
from consense.core.methods.adaptive.evidence.claims import detect_claims
from consense.core.methods.adaptive.evidence.conflicts import CONFLICTS, Findings, classify_conflicts
from consense.core.methods.adaptive.evidence.matching import PassageMatcher
from consense.core.methods.adaptive.evidence.mentions import (
    EVIDENCE_FEATURE_NAMES,
    WORD_GROUPS,
    Mentions,
    StatementTokens,
)
from consense.core.methods.adaptive.evidence.statement import (
    can_identify_entity,
    pack_cues,
    pack_entity,
    pack_filler,
)
from consense.core.methods.adaptive.evidence.tokens import compute_checksum, tokenize_passages, unpack_tokens
from consense.core.schema.templates import get_template, is_current_relation, is_office_relation
from consense.core.text.analysis import detect_language
from consense.core.text.lexicon import LanguageResources

BUCKET_COUNT = 2**16
"""Words are hashed into buckets, so that the statistics are bounded in size and contain no user text."""
FOLD_COUNT = 8
SLICE_CHARS = 1 << 19
"""The approximate size of one slice of passages. Its arrays use about 100 bytes per character."""
_BOOLEAN_WORDS = frozenset(("true", "false", "yes", "no"))
_CODE_TYPES = frozenset(("id", "boolean"))
_NEGATED_COLUMN = EVIDENCE_FEATURE_NAMES.index("negated")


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
        - `evidence conflict`, shape (rows,): an index into `CONFLICTS`.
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
    matcher = PassageMatcher(batch, resources)
    features, findings, bags, buckets = zip(
        *(
            _extract_slice(batch, fields, part, matcher, resources)
            for part in np.split(answers, slice_starts[1:])
        )
    )
    entity = batch.key_entity[batch.answer_key[answers]]
    return {
        "evidence answer": answers,
        "evidence features": np.concatenate(features),
        "evidence conflict": classify_conflicts(batch, answers, Findings(*np.hstack(findings))),
        "evidence fold": _compute_checksums(batch.entities)[entity] % FOLD_COUNT,
        "evidence bag": np.concatenate(
            [bag + start * len(WORD_GROUPS) for bag, start in zip(bags, slice_starts.tolist())]
        ),
        "evidence bucket": np.concatenate(buckets),
    }


def _extract_slice(
    batch: Batch,
    fields_by_answer: dict[int, SparseFields],
    answers: Ints,
    matcher: PassageMatcher,
    resources: LanguageResources,
) -> tuple[NDArray[Any], ...]:
    """Return the feature matrix, `Findings`, word bags and word buckets of the answers with indices `answers`."""
    fields = [fields_by_answer[index] for index in answers.tolist()]
    key, texts = (
        batch.answer_key[answers],
        [batch.texts[text] for text in batch.answer_text[answers].tolist()],
    )
    slot, passages = batch.key_slot[key], [answer.evidence or "" for answer in fields]
    entities = map(batch.entities.__getitem__, batch.key_entity[key].tolist())
    names, name_index = factorize([answer.entity_name or entity for answer, entity in zip(fields, entities)])
    spellings, coverage, has_other_values, alternative_texts = zip(*matcher.match_passages(answers, passages))
    fillers, filler_index = factorize(list(zip(texts, spellings)))
    alternatives, alternative_index = factorize(alternative_texts)
    templates = map(get_template, batch.slot_names, batch.slots)
    statements = StatementTokens(
        unpack_tokens([pack_entity(name, resources) for name in names], name_index),
        unpack_tokens([pack_cues(template, resources) for template in templates], slot),
        unpack_tokens([pack_filler(text, spelling, resources) for text, spelling in fillers], filler_index),
        unpack_tokens([pack_filler(text, "", resources) for text in alternatives], alternative_index),
    )
    tokens, offsets = tokenize_passages(passages, resources)
    mentions = Mentions(statements, tokens, offsets)
    filler_coverage = np.array(coverage)
    filler_coverage = np.where(np.isnan(filler_coverage), mentions.filler_coverage, filler_coverage)
    is_japanese = np.array([detect_language(passage) == "ja" for passage in passages])
    features = mentions.compute_features(filler_coverage, np.array(has_other_values), is_japanese)

    is_current, is_office = (
        np.array(list(map(predicate, batch.slot_names, batch.slots)))[slot]
        for predicate in (is_current_relation, is_office_relation)
    )
    claims = detect_claims(mentions.token_roles, offsets, is_current, is_office)
    # A word such as "no" in a passage is not the value of a boolean slot.
    is_textual = np.array([text.lower() not in _BOOLEAN_WORDS for text in texts])
    has_filler = is_textual & (filler_coverage == 1)
    is_expected = is_textual & np.array([_CODE_TYPES.isdisjoint(item.types) for item in batch.slots])[slot]
    has_other_entity = claims.has_other_entity & has_filler
    for row in np.flatnonzero(has_other_entity).tolist():
        has_other_entity[row] = can_identify_entity(names[name_index[row]], passages[row], resources)
    findings = Findings(
        is_contradicted=claims.is_contradicted,
        has_ended=claims.has_ended & has_filler,
        has_other_entity=has_other_entity,
        is_negated=np.where(is_japanese, features[:, _NEGATED_COLUMN] > 0, claims.is_negated) & has_filler,
        states_fact=claims.states_fact & has_filler,
        is_relevant=claims.has_cue | claims.has_pronoun | (filler_coverage > 0),
        lacks_filler=is_expected & (filler_coverage == 0),
        lacks_part=is_expected & (filler_coverage < 1),
    )

    # The salt gives a word a separate bucket for each slot and word group.
    bag, checksum = mentions.collect_words()
    slot_checksum = _compute_checksums(batch.slot_names)[slot, None]
    salt = (slot_checksum * len(WORD_GROUPS) + np.arange(len(WORD_GROUPS))).ravel() << 24
    pairs = np.sort(bag * BUCKET_COUNT + ((checksum ^ salt[bag]) * HASH_MULTIPLIER >> 48) % BUCKET_COUNT)
    bag, bucket = np.divmod(pairs[mark_group_starts(pairs)], BUCKET_COUNT)
    return features.astype(np.float32), np.array(findings), bag.astype(np.int32), bucket.astype(np.uint16)


def _compute_checksums(texts: Sequence[str]) -> Ints:
    return np.fromiter(map(compute_checksum, texts), np.intp, len(texts))


def describe_evidence_conflict(batch: Batch, answer_index: int) -> str | None:
    """Describe the conflict between an answer's evidence and its filler. Return None if it has none."""
    for row in np.flatnonzero(batch.features.get("evidence answer", np.zeros(0)) == answer_index).tolist():
        return CONFLICTS[int(batch.features["evidence conflict"][row])].description
    return None
