"""Base-MC and the FV systems, on a synthetic corpus."""

import numpy as np
import pytest
from synthetic_pairs import generate_synthetic_pairs

from consense.core.entailment.pairs import Page
from consense.core.entailment.retrieval import Corpus
from consense.core.entailment.rule_baseline import Relation, classify_relation, compare_texts
from consense.core.entailment.verification import (
    DEFAULT_RULES,
    fit_rule,
    retrieve_sentences,
    verify_statement,
)
from consense.core.text.analysis import analyze_text
from consense.stream.word_lists import INSTALLED_RESOURCES

BRIDGE = "The stone bridge over the Tarn was finished in 1846, after a decade of delays and floods."
PAGES = [
    Page("1", "Velden", f"{BRIDGE} The market sells cheese. It has two schools."),
    Page("2", "Otters", "Otters eat fish and crabs."),
    Page("3", "Nothing", ""),
]


def verify_text(system, statement, pages=PAGES, rule=None):
    return verify_statement(
        system, retrieve_sentences(system, statement, Corpus(pages, INSTALLED_RESOURCES)), rule
    )


@pytest.mark.parametrize(
    ("t2", "relation"),
    [
        ("The stone bridge was finished in 1846.", Relation.FORWARD),
        (
            "After a decade of floods and delays, the stone bridge over the Tarn was finished in 1846.",
            Relation.BIDIRECTIONAL,
        ),
        ("The stone bridge over the Tarn was finished in 1864.", Relation.CONTRADICTION),
        ("The stone bridge over the Loire was finished in 1846.", Relation.CONTRADICTION),
        ("The stone bridge over the Tarn was never finished.", Relation.CONTRADICTION),
        ("Otters eat fish.", Relation.INDEPENDENT),
    ],
)
def test_base_mc_relations(t2, relation):
    a, b = analyze_text(BRIDGE, INSTALLED_RESOURCES), analyze_text(t2, INSTALLED_RESOURCES)
    assert (
        classify_relation(compare_texts(a, b), compare_texts(b, a), DEFAULT_RULES["fv-02", "en"]) is relation
    )


@pytest.mark.parametrize("system", ["fv-01", "fv-02", "fv-03"])
def test_default_rules_accept_only_entailed_statements(system):
    accepted = verify_text(system, "The stone bridge over the Tarn was finished in 1846.")
    assert accepted.label and accepted.sentence == ("1", "Velden", BRIDGE)
    assert not verify_text(system, "A bridge player needs a partner.").label
    assert (
        verify_text(system, "Quasars flicker.")
        == verify_text(system, "...")
        == (False, 1, None, Relation.INDEPENDENT)
    )


def test_only_base_mc_detects_a_year_mismatch():
    statement = "The stone bridge over the Tarn was finished in 1864."
    assert verify_text("fv-01", statement).label
    rejected = verify_text("fv-02", statement)
    assert (rejected.label, rejected.sentence.text, rejected.relation) == (
        False,
        BRIDGE,
        Relation.CONTRADICTION,
    )


def test_name_in_page_title_is_not_a_mismatch():
    assert verify_text("fv-02", "The market of Velden sells cheese.").label
    assert not verify_text("fv-02", "The market of Ostrau sells cheese.").label


def test_fv_03_requires_a_strict_majority():
    texts = ["Otters eat fish.", "Otters never eat fish.", "Otters eat fish daily."]
    for count, expected in ((2, False), (3, True)):
        pages = [Page("1", "", " ".join(texts[:count]))]
        assert verify_text("fv-02", texts[0], pages).label
        assert verify_text("fv-03", texts[0], pages).label is expected


def test_search_returns_top_five_sentences_of_top_five_pages():
    pages = [
        Page(str(index), "", "Otters swim. " * 7 + "Otters eat fish." * (index == 6)) for index in range(8)
    ]
    results = Corpus(pages, INSTALLED_RESOURCES).search(analyze_text("Otters eat fish.", INSTALLED_RESOURCES))
    assert list(map(len, results)) == [5] * 5
    assert results[0][0] == ("6", "", "Otters eat fish.")


def test_fitted_rule_classifies_held_out_statements():
    pairs = generate_synthetic_pairs(80)
    retrieved = [
        retrieve_sentences("fv-02", pair.t2, Corpus([Page("1", "", pair.t1)], INSTALLED_RESOURCES))
        for pair in pairs
    ]
    labels = np.array([pair.label for pair in pairs])
    rule = fit_rule("fv-02", retrieved[:40], labels[:40])
    assert rule.vetoes == {"negation", "number", "name"}
    assert [verify_statement("fv-02", example, rule).label for example in retrieved[40:]] == labels[
        40:
    ].tolist()


def test_japanese_statements_are_verified():
    pytest.importorskip("sudachipy", reason="needs the extra `ja`")
    pages = [Page("1", "橋", "この石橋は長い工事の末、1846年に完成した。市場では野菜を売っている。")]
    assert verify_text("fv-02", "石橋は1846年に完成した。", pages).label
    assert not verify_text("fv-02", "石橋は1864年に完成した。", pages).label
    assert not verify_text("fv-02", "市場は火事で焼けた。", pages).label
