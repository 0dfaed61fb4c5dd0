"""KSU's systems FV-01, FV-02 and FV-03, which verify a statement against a corpus."""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from consense.core.arrays import Bools
from consense.core.entailment.retrieval import Corpus, Sentence
from consense.core.entailment.rule_baseline import (
    MISMATCH_TYPES,
    Comparison,
    Relation,
    Rule,
    classify_relation,
    compare_characters,
    compare_texts,
)
from consense.core.entailment.thresholds import compute_confidence, fit_threshold, require_both_labels
from consense.core.text.analysis import AnalyzedText, analyze_text

DEFAULT_RULES = {
    ("fv-01", "en"): Rule(0.53, 0.4),
    ("fv-02", "en"): Rule(0.39, 0.4),
    ("fv-03", "en"): Rule(0.3, 0.4),
    ("fv-01", "ja"): Rule(0.5, 0.2),
    ("fv-02", "ja"): Rule(0.5, 0.2),
    ("fv-03", "ja"): Rule(0.4, 0.2),
}
"""Keyed by system and language. Unrelated sentences share many character bigrams in English, and few in Japanese."""
_CANDIDATE_MARGINS = (0.4, 0.2, 0.0)


class RetrievedSentences(NamedTuple):
    """A statement and, for each top page, its top sentences with their comparisons to the statement."""

    statement: AnalyzedText
    pages: list[list[tuple[Sentence, Comparison]]]


class VerificationResult(NamedTuple):
    """The prediction for one statement.

    Attributes:
        sentence: For Y, the sentence with the highest score on the top-scoring page. For N, the most similar
            sentence. None if no sentence shares a word with the statement.
        relation: The Base-MC relation between `sentence` and the statement.
    """

    label: bool
    confidence: float
    sentence: Sentence | None = None
    relation: Relation = Relation.INDEPENDENT


def retrieve_sentences(system: str, statement: str, corpus: Corpus) -> RetrievedSentences:
    """Search `corpus` for `statement`, and compare each result to it with the features of `system`."""
    t2 = analyze_text(statement, corpus.resources)

    def compare_sentence(sentence: Sentence) -> Comparison:
        t1 = corpus.analyze_cached(sentence.text)
        if system == "fv-01":
            return compare_characters(t1, t2)
        return compare_texts(t1, t2, corpus.analyze_cached(sentence.title))

    pages = [[(sentence, compare_sentence(sentence)) for sentence in page] for page in corpus.search(t2)]
    return RetrievedSentences(t2, pages)


def _compute_page_scores(system: str, retrieved: RetrievedSentences, rule: Rule) -> list[float]:
    """Return each page's maximum sentence score. For FV-03, a majority vote, return the lower median instead."""
    pages = [
        sorted((rule.compute_score(comparison) for _, comparison in page), reverse=True)
        for page in retrieved.pages
    ]
    return [scores[len(scores) // 2 if system == "fv-03" else 0] for scores in pages]


def verify_statement(
    system: str, retrieved: RetrievedSentences, rule: Rule | None = None
) -> VerificationResult:
    """Predict whether the corpus entails a statement.

    Args:
        system: "fv-01", "fv-02" or "fv-03".
        retrieved: The result of `retrieve_sentences` for the same system.
        rule: The decision rule. The default is the entry in `DEFAULT_RULES`.
    """
    statement = retrieved.statement
    rule = rule or DEFAULT_RULES[system, statement.language]
    if not (scores := _compute_page_scores(system, retrieved, rule)):
        return VerificationResult(False, 1.0)
    score = max(scores)
    if label := score > rule.threshold:
        candidates = retrieved.pages[scores.index(score)]
        sentence, forward = max(candidates, key=lambda candidate: rule.compute_score(candidate[1]))
    else:
        candidates = [candidate for page in retrieved.pages for candidate in page]
        sentence, forward = max(candidates, key=lambda candidate: rule.compute_similarity(candidate[1]))
    backward = compare_texts(statement, analyze_text(sentence.text, statement.resources))
    relation = classify_relation(forward, backward, rule)
    return VerificationResult(label, compute_confidence(score, rule.threshold), sentence, relation)


def fit_rule(system: str, examples: Sequence[RetrievedSentences], labels: Bools) -> Rule:
    """Return the rule with the highest macro-F1 on `examples`. Ties prefer more vetoes, and then a larger margin.

    Raises:
        ConsenseError: A label occurs fewer than two times in `labels`.
    """
    require_both_labels(labels)
    veto_counts = [0] if system == "fv-01" else range(len(MISMATCH_TYPES), -1, -1)
    candidates = []
    for vetoes in (subset for count in veto_counts for subset in combinations(MISMATCH_TYPES, count)):
        for margin in _CANDIDATE_MARGINS:
            rule = Rule(0.0, margin, frozenset(vetoes))
            scores = [max(_compute_page_scores(system, example, rule), default=0.0) for example in examples]
            threshold, f1 = fit_threshold(np.array(scores), labels)
            candidates.append((round(f1, 3), rule._replace(threshold=threshold)))
    return max(candidates, key=lambda candidate: candidate[0])[1]
