"""Text analysis, tested on synthetic sentences."""

import subprocess
import sys
from difflib import SequenceMatcher
from functools import partial
from importlib.util import find_spec

import pytest
from hypothesis import given
from hypothesis import strategies as st

from consense.core.entailment import difference_features, features, substrings
from consense.core.entailment.retrieval import split_sentences
from consense.core.text.analysis import analyze_text, detect_language
from consense.core.text.numeric_expressions import find_unmatched
from consense.stream.word_lists import INSTALLED_RESOURCES

analyze = partial(analyze_text, resources=INSTALLED_RESOURCES)
requires_japanese = pytest.mark.skipif(not find_spec("sudachipy"), reason="needs the extra `ja`")


def test_tokens_are_stemmed_and_abbreviations_do_not_end_a_sentence():
    text = analyze("Dr. Núñez didn't leave the U.S. for Ann's farms. She stayed")
    assert " ".join(text.tokens) == "dr nunez not leav the us for ann farm . she stay"
    assert text.words == {"dr", "nunez", "leav", "us", "ann", "farm", "stay"}
    assert text.has_negation and not analyze("She stayed").has_negation


@pytest.mark.parametrize(
    "spellings",
    [
        (
            "July 28, 2006",
            "28 July 2006",
            "2006-07-28",
            "the 28th of July, 2006",
            "7/28/2006",
            "Jul. 28 2006",
        ),
        ("two", "2", "2.0", "2nd"),
        ("twenty-one", "21"),
        ("2.5 million", "2,500,000"),
        ("1990-1995", "1990 to 1995", "1990–1995"),
        pytest.param(
            ("2006年7月28日", "２００６年７月２８日", "二〇〇六年七月二十八日", "2006-07-28"),
            marks=requires_japanese,
        ),
        pytest.param(("二人の子供", "2人の子供", "二匹の犬", "two"), marks=requires_japanese),
    ],
)
def test_spellings_of_a_number_have_one_canonical_form(spellings):
    [expressions] = {analyze(text).numbers for text in spellings}
    assert len(expressions) == 1


@pytest.mark.parametrize(
    ("t1", "t2", "is_mismatch"),
    [
        ("on July 28, 2006", "in 2006", False),
        ("in 2006", "on July 28, 2006", False),
        ("on July 28, 2006", "on July 29, 2006", True),
        ("on July 28, 2006", "28 people", True),
        ("from 1990 to 1995", "in 1995", False),
        ("at -5 degrees", "at 5 degrees", True),
        ("5 million", "5 billion", True),
        ("it may rain", "in May", True),
    ],
)
def test_number_mismatch_allows_partial_matches(t1, t2, is_mismatch):
    assert features.has_number_mismatch(analyze(t1), analyze(t2)) is is_mismatch
    values = features.extract_slide_features(analyze(t1), analyze(t2))
    assert values[features.SLIDE_FEATURE_NAMES.index("numexp_exact")] is False


def test_range_endpoints_are_matched_separately():
    date_range = "m11 d30..m12 d02"
    assert find_unmatched(frozenset([date_range]), frozenset(["2006 m12 d02"])) == []
    assert find_unmatched(frozenset([date_range]), frozenset(["m11 d02"])) == [date_range]


def test_sentence_initial_word_is_a_name_only_if_listed():
    text = analyze('"Prices rose in New York. France blamed Acme Widgets for the CO2."')
    assert text.names == {("new", "york"), ("franc",), ("acm", "widget")}
    assert text.locations == {("new", "york"), ("franc",)}


def test_language_is_detected_by_script():
    assert detect_language("Tokyo (東京) is the capital of Japan.") == detect_language("") == "en"
    assert detect_language("RITE-VALに関する発表") == "ja"


@requires_japanese
def test_japanese_negation_and_long_text():
    assert analyze("犬はいません。").has_negation and not analyze("犬がいます。").has_negation
    assert analyze("犬が走る。" * 5000).tokens.count("犬") == 5000


def test_without_sudachi_and_sklearn_english_works_and_japanese_raises():
    script = """import sys
sys.modules["sudachipy"] = sys.modules["sklearn"] = None
from consense.core.entailment.features import extract_slide_features
from consense.core.text.analysis import analyze_text
from consense.stream.word_lists import INSTALLED_RESOURCES
t1, t2 = (analyze_text(text, INSTALLED_RESOURCES) for text in ("Ann left Paris.", "Ann left."))
print(len(extract_slide_features(t1, t2)))
analyze_text("犬が走る。", INSTALLED_RESOURCES)"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "12\n"
    assert ".[ja]" in result.stderr.splitlines()[-1]


@given(st.text("abc", max_size=30), st.text("abc", max_size=30))
def test_both_longest_substring_algorithms_match_difflib(a, b):
    expected = SequenceMatcher(None, a, b, autojunk=False).find_longest_match().size
    assert substrings._compute_by_scan(a, b) == substrings._compute_by_automaton(a, b) == expected


_TEXTS = st.text() | st.lists(st.sampled_from([*"12-/.,:~ ²٣年月日", "May ", "of ", "2006", "million "])).map(
    "".join
)


@pytest.mark.parametrize("language", ["en", pytest.param("ja", marks=requires_japanese)])
@given(_TEXTS, _TEXTS)
def test_features_are_defined_for_any_text(language, a, b):
    t1, t2 = analyze(a, language=language), analyze(b, language=language)
    assert len(t1.type_codes) == len(t1.tokens)
    assert all(0 <= value <= 1 for value in features.extract_slide_features(t1, t2))
    assert len(difference_features.extract_difference_features(t1, t2)[0]) == len(
        difference_features.DIFFERENCE_FEATURE_NAMES
    )


def test_split_sentences():
    text = 'Dr. Lee paid 2.5 dollars to J. Smith. "Why?" He left\nA heading\n彼は「行く。」と言った。次の文'
    assert list(split_sentences(text)) == [
        "Dr. Lee paid 2.5 dollars to J. Smith.", '"Why?"', "He left", "A heading", "彼は「行く。」と言った。", "次の文",
    ]  # fmt: skip
