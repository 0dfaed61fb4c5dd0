"""Reconstructions of Base-BC and Base-MC. KSU's slides specify their features, but not their rules or thresholds."""

from enum import Enum
from typing import NamedTuple

from consense.core.entailment import features
from consense.core.text.analysis import AnalyzedText

MISMATCH_TYPES = ("negation", "number", "name")


class Relation(Enum):
    FORWARD = "forward"
    BIDIRECTIONAL = "bidirectional"
    CONTRADICTION = "contradiction"
    INDEPENDENT = "independent"


class Comparison(NamedTuple):
    """The result of comparing a premise `t1` with a hypothesis `t2`.

    Attributes:
        symmetric_similarity: The similarity of the complete texts, in [0, 1].
        containment: The fraction of `t2` that occurs in `t1`.
        mismatches: The `MISMATCH_TYPES` that were detected.
    """

    symmetric_similarity: float
    containment: float
    mismatches: frozenset[str] = frozenset()


class Rule(NamedTuple):
    """A decision rule on a `Comparison`.

    Attributes:
        threshold: The label is Y if the score exceeds it.
        margin: Subtracted from the containment, which is often high by chance for a short `t2` and a long `t1`.
        vetoes: The `MISMATCH_TYPES` that set the score to 0.
    """

    threshold: float
    margin: float
    vetoes: frozenset[str] = frozenset(MISMATCH_TYPES)

    def compute_similarity(self, comparison: Comparison) -> float:
        return max(comparison.symmetric_similarity, comparison.containment - self.margin)

    def compute_score(self, comparison: Comparison) -> float:
        return 0.0 if self.vetoes & comparison.mismatches else self.compute_similarity(comparison)


def compare_characters(t1: AnalyzedText, t2: AnalyzedText) -> Comparison:
    """Compare the texts by character bigrams only, as FV-01 does."""
    c1, c2 = features.count_bigrams(t1), features.count_bigrams(t2)
    return Comparison(features.compute_overlap_b(c1, c2), features.compute_overlap_d(c1, c2))


def compare_texts(t1: AnalyzedText, t2: AnalyzedText, title: AnalyzedText | None = None) -> Comparison:
    """Compare the texts by character bigrams, key units and mismatches.

    Args:
        t1: The premise.
        t2: The hypothesis.
        title: The title of the page that contains `t1`. A name in it is not a name mismatch.
    """
    bigram_similarity, bigram_containment, _ = compare_characters(t1, t2)
    k1, k2 = features.count_key_units(t1), features.count_key_units(t2)
    overlap = (2 * bigram_similarity + features.compute_overlap_b(k1, k2)) / 3
    premise_words = t1.words | title.words if title else t1.words
    flags = (
        features.has_negation_mismatch(t1, t2),
        features.has_number_mismatch(t1, t2),
        any(map(premise_words.isdisjoint, t2.names)),
    )
    return Comparison(
        symmetric_similarity=max(overlap, features.compute_ht_ratio(t1, t2)),
        containment=min(bigram_containment, features.compute_overlap_d(k1, k2)),
        mismatches=frozenset(name for name, is_mismatch in zip(MISMATCH_TYPES, flags) if is_mismatch),
    )


def classify_binary(comparison: Comparison, rule: Rule) -> bool:
    """Base-BC: return whether the texts are similar and have no mismatch in `rule.vetoes`."""
    return rule.compute_score(comparison) > rule.threshold


def classify_relation(forward: Comparison, backward: Comparison, rule: Rule) -> Relation:
    """Base-MC: return the relation, which is forward or bidirectional exactly when `classify_binary` is true.

    Args:
        forward: The comparison of the premise with the hypothesis.
        backward: The comparison with the two texts exchanged.
        rule: The decision rule.
    """
    if classify_binary(forward, rule):
        # The symmetric similarity is equal in both directions, so the backward test uses only the containment.
        is_bidirectional = classify_binary(backward._replace(symmetric_similarity=0.0), rule)
        return Relation.BIDIRECTIONAL if is_bidirectional else Relation.FORWARD
    return (
        Relation.CONTRADICTION if rule.compute_similarity(forward) > rule.threshold else Relation.INDEPENDENT
    )
