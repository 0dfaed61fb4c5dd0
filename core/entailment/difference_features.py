"""The features of the `best` system, which describe the differences between premise `t1` and hypothesis `t2`.

A missing word occurs only in `t2`. An extra word occurs only in `t1`.
"""

import re
from collections.abc import Set
from functools import lru_cache
from itertools import pairwise
from math import log1p
from operator import lt
from zlib import crc32

from consense.core.entailment import features
from consense.core.text import token_types
from consense.core.text.analysis import AnalyzedText, JapaneseText

# Model files store these names.
DIFFERENCE_FEATURE_NAMES = (
    "overlap", "reverse_overlap", "missing", "extra", "length1", "length2",
    "negated1", "negated2", "negation_mismatch", "number_mismatch", "name_mismatch", "name_share",
    "bigram_overlap", "order", "spread", "start", "first_found", "last_found",
    "unexplained", "unexplained_share", "unexplained_common",
    "kanji_overlap", "reverse_kanji_overlap", "character_overlap",
)  # fmt: skip
_MAX_SUBSTITUTION_PAIRS = 16
"""With more (missing, extra) pairs, the texts differ too much for one pair to indicate a word substitution."""
_PREFIX_CHARS = 4
_KANJI = re.compile("[\u3400-\u9fff]")


@lru_cache(maxsize=100_000)
def _hash_missing(token: str) -> int:
    return crc32(f"-{token}".encode())


@lru_cache(maxsize=100_000)
def _hash_extra(token: str) -> int:
    return crc32(f"+{token}".encode())


def _compute_coverage(covering: Set[object], covered: Set[object]) -> float:
    return len(covering & covered) / (len(covered) or 1)


def _find_unmatched_japanese_words(t1: JapaneseText, t2: JapaneseText, missing: set[str]) -> set[str]:
    """Return the words in `missing` for which `t1` has neither a dictionary synonym nor a homophone."""
    if not missing:
        return missing
    content_morphemes = [morpheme for morpheme, token in zip(t1.morphemes, t1.tokens) if token in t1.words]
    synonym_groups = {group for morpheme in content_morphemes for group in morpheme.synonym_group_ids()}
    readings = {morpheme.reading_form() for morpheme in content_morphemes}
    return {
        token
        for morpheme, token in zip(t2.morphemes, t2.tokens)
        if token in missing
        and synonym_groups.isdisjoint(morpheme.synonym_group_ids())
        and morpheme.reading_form() not in readings
    }


def extract_difference_features(t1: AnalyzedText, t2: AnalyzedText) -> tuple[list[float], list[int]]:
    """Compute the features of a pair.

    Returns:
        The values of `DIFFERENCE_FEATURE_NAMES`, and a 32-bit hash of each missing token, each extra token and
        each candidate word substitution.
    """
    tokens1, tokens2, words1, words2 = t1.tokens, t2.tokens, t1.words, t2.words
    missing, extra = words2 - words1, words1 - words2
    shared_count = len(words2) - len(missing)
    position_by_token = dict(zip(tokens1, range(len(tokens1))))
    content2 = t2.content_tokens or [""]
    positions = [position_by_token[word] for word in content2 if word in words1] or [0]

    hashes = [
        *map(_hash_missing, set(tokens2).difference(position_by_token)),
        *map(_hash_extra, position_by_token.keys() - tokens2),
    ]
    if len(missing) * len(extra) <= _MAX_SUBSTITUTION_PAIRS:
        hashes += [
            (3 * _hash_missing(new) + _hash_extra(old)) & 0xFFFFFFFF for new in missing for old in extra
        ]

    if isinstance(t1, JapaneseText) and isinstance(t2, JapaneseText):
        unmatched = _find_unmatched_japanese_words(t1, t2, missing)
        kanji1, kanji2 = set(_KANJI.findall(t1.raw)), set(_KANJI.findall(t2.raw))
        # Words that share a kanji are usually related in meaning, so they are not counted.
        unmatched_common_count = sum(map(kanji1.isdisjoint, unmatched))
        # The prefix "#" distinguishes a kanji from the one-character word that it spells.
        hashes += [_hash_missing(f"#{kanji}") for kanji in kanji2 - kanji1]
        hashes += [_hash_extra(f"#{kanji}") for kanji in kanji1 - kanji2]
        character_overlaps = [
            _compute_coverage(kanji1, kanji2),
            _compute_coverage(kanji2, kanji1),
            _compute_coverage(set(t1.raw), set(t2.raw)),
        ]
    else:
        unmatched = {word for word in missing if word[:_PREFIX_CHARS] not in t1.characters}
        unmatched_common_count = len(unmatched.difference(*t2.names))
        character_overlaps = [0.0, 0.0, 0.0]

    bigrams2 = set(pairwise(tokens2))
    values = [
        shared_count / (len(words2) or 1),
        shared_count / (len(words1) or 1),
        log1p(len(missing)),
        log1p(len(extra)),
        log1p(len(tokens1)),
        log1p(len(tokens2)),
        t1.has_negation,
        t2.has_negation,
        features.has_negation_mismatch(t1, t2),
        features.has_number_mismatch(t1, t2),
        features.has_name_mismatch(t1, t2),
        t2.type_codes.count(token_types.NAME) / (len(tokens2) or 1),
        len(bigrams2.intersection(pairwise(tokens1))) / (len(bigrams2) or 1),
        sum(map(lt, positions, positions[1:])) / (len(positions) - 1 or 1),
        log1p(max(positions) - min(positions) + 1 - shared_count) if shared_count else 0.0,
        log1p(min(positions)),
        content2[0] in words1,
        content2[-1] in words1,
        log1p(len(unmatched)),
        len(unmatched) / (len(words2) or 1),
        log1p(unmatched_common_count),
        *character_overlaps,
    ]
    return values, hashes
