"""The features in KSU's slides, with the slides' names. `t1` is the premise and `t2` is the hypothesis."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Set
from itertools import takewhile
from math import sqrt
from operator import add, eq

from consense.core.entailment.substrings import compute_lcs_length
from consense.core.text.analysis import AnalyzedText
from consense.core.text.numeric_expressions import find_unmatched

SLIDE_FEATURE_NAMES = (
    "cos_sim_w", "cos_sim_c", "jaccard_coeff_w", "lcs",
    "numexp_exact", "numexp_n2subset", "numexp_n1subset", "numexp_diff",
    "location", "ne_n2subset", "ne_diff", "ne_cos_sim",
)  # fmt: skip
MISSING_VALUE = 0.5
"""The value of a boolean feature of numbers, locations or names when the text contains none."""
_KANJI_AND_KATAKANA = re.compile("[\u30a1-\u30fa\u30fc\u3400-\u9fff々]")


def count_unigrams(text: AnalyzedText) -> Counter[str]:
    """Return the multiset of characters, C in the slides."""
    return Counter(text.characters)


def count_bigrams(text: AnalyzedText) -> Counter[str]:
    """Return the multiset of character bigrams, C² in the slides."""
    return Counter(map(add, text.characters, text.characters[1:]))


def count_key_units(text: AnalyzedText) -> Counter[str]:
    """Return the multiset of kanji and katakana, K in the slides. For English, return that of content words."""
    return Counter(_KANJI_AND_KATAKANA.findall(text.raw) if text.language == "ja" else text.content_tokens)


def _count_intersection(e1: Counter[str], e2: Counter[str]) -> int:
    return sum([min(e1[element], e2[element]) for element in e1.keys() & e2.keys()])


def compute_overlap_d(e1: Counter[str], e2: Counter[str]) -> float:
    """Return the directional overlap `|e1 ∩ e2| / |e2|` of two multisets."""
    return _count_intersection(e1, e2) / (e2.total() or 1)


def compute_overlap_b(e1: Counter[str], e2: Counter[str]) -> float:
    """Return the bidirectional overlap `2·|e1 ∩ e2| / (|e1| + |e2|)` of two multisets."""
    return 2 * _count_intersection(e1, e2) / (e1.total() + e2.total() or 1)


def compute_ht_ratio(t1: AnalyzedText, t2: AnalyzedText) -> float:
    """Return `2·(common prefix + common suffix) / (|t1| + |t2|)` in characters. The two never overlap."""
    a, b = t1.characters, t2.characters
    prefix_length = sum(takewhile(bool, map(eq, a, b)))
    suffix_length = sum(takewhile(bool, map(eq, reversed(a[prefix_length:]), reversed(b[prefix_length:]))))
    return 2 * (prefix_length + suffix_length) / (len(a) + len(b) or 1)


def compute_cosine(a: Set[Hashable], b: Set[Hashable]) -> float:
    """Return `|a ∩ b| / √(|a|·|b|)`, or 0 if a set is empty."""
    return len(a & b) / sqrt(len(a) * len(b) or 1)


def compute_jaccard(a: Set[Hashable], b: Set[Hashable]) -> float:
    """Return `|a ∩ b| / |a ∪ b|`, or 0 if both sets are empty."""
    shared_count = len(a & b)
    return shared_count / (len(a) + len(b) - shared_count or 1)


def has_number_mismatch(t1: AnalyzedText, t2: AnalyzedText) -> bool:
    """Return whether `t2` has a numeric expression that partially matches none in `t1`."""
    return bool(t2.numbers and find_unmatched(t2.numbers, t1.numbers))


def _contains_names(text: AnalyzedText, names: Iterable[tuple[str, ...]]) -> bool:
    return all(map(text.words.issuperset, names))


def has_name_mismatch(t1: AnalyzedText, t2: AnalyzedText) -> bool:
    """Return whether any token of a name in `t2` is missing from `t1`."""
    return not _contains_names(t1, t2.names)


def has_negation_mismatch(t1: AnalyzedText, t2: AnalyzedText) -> bool:
    """Return whether exactly one of the texts contains a negation."""
    return t1.has_negation != t2.has_negation


def extract_slide_features(t1: AnalyzedText, t2: AnalyzedText) -> list[float]:
    """Return the input features of the SV systems, in the order of `SLIDE_FEATURE_NAMES`."""
    number_mismatch = has_number_mismatch(t1, t2)
    return [
        compute_cosine(t1.words, t2.words),
        compute_cosine(set(t1.characters), set(t2.characters)),
        compute_jaccard(t1.words, t2.words),
        compute_lcs_length(t1.characters, t2.characters) / (len(t2.characters) or 1),
        t2.numbers <= t1.numbers if t2.numbers else MISSING_VALUE,
        not number_mismatch if t2.numbers else MISSING_VALUE,
        not has_number_mismatch(t2, t1) if t1.numbers else MISSING_VALUE,
        number_mismatch if t2.numbers else MISSING_VALUE,
        _contains_names(t1, t2.locations) if t2.locations else MISSING_VALUE,
        not any(map(t1.words.isdisjoint, t2.names)) if t2.names else MISSING_VALUE,
        has_name_mismatch(t1, t2) if t2.names else MISSING_VALUE,
        compute_cosine(t1.names, t2.names) if t2.names else 0.0,
    ]
