"""Every example on the slides of Kimura and Miyamori, "KSU Team's System and Experience at NTCIR-11 RITE-VAL"."""

from collections import Counter
from functools import partial

import pytest

from consense.core.entailment import features
from consense.core.entailment.pairs import Page
from consense.core.entailment.retrieval import Corpus
from consense.core.text.analysis import analyze_text
from consense.stream.word_lists import INSTALLED_RESOURCES

pytest.importorskip("sudachipy", reason="needs the extra `ja`")

analyze = partial(analyze_text, resources=INSTALLED_RESOURCES)
TO_KYOTO = "天下統一を目指し、織田信長は京へ向かった。"
NOBUNAGA = "織田信長は天下統一を目指していた。"
HIDEYOSHI = "豊臣秀吉は天下統一を目指していた。"
ONE_DAY = "12/11にプレゼン発表を行う。"
TWO_DAYS = "RITE-VALに関する発表は12/10と12/11にある。"
FILE_SHARING = "ファイル交換ソフト開発は違法である。", "ファイル交換ソフトを開発することは違法である。"

EXAMPLES = [
    ("has_name_mismatch", TO_KYOTO, HIDEYOSHI, True),
    ("has_name_mismatch", TO_KYOTO, NOBUNAGA, False),
    ("has_number_mismatch", NOBUNAGA, "1559年、織田信長は上洛した。", True),
    (
        "has_number_mismatch",
        "織田信長は天下統一を目指し、1559年に上洛。",
        "1559年、織田信長は京へ向かった。",
        False,
    ),
    ("numexp_exact", "カンファレンスは12/9～12/12に開催される。", "12/9～12/12の間、東京へ出張する。", True),
    ("numexp_exact", ONE_DAY, TWO_DAYS, False),
    ("numexp_n2subset", TWO_DAYS, ONE_DAY, True),
    ("numexp_n2subset", ONE_DAY, TWO_DAYS, False),
    ("numexp_n1subset", ONE_DAY, TWO_DAYS, True),
    ("numexp_n1subset", TWO_DAYS, ONE_DAY, False),
    ("numexp_diff", "12/9にはEVIAのカンファレンスがあった。", ONE_DAY, True),
    ("numexp_diff", TWO_DAYS, ONE_DAY, False),
    ("location", "織田信長は京都を目指した。", "1559年、信長は京都へ上った。", True),
    ("location", "織田信長は上洛を目指していた。", "尾張を治めた武将 信長は上洛を目指した。", False),
    ("ne_n2subset", TO_KYOTO, NOBUNAGA, True),
    ("ne_n2subset", TO_KYOTO, HIDEYOSHI, False),
    ("ne_diff", TO_KYOTO, "織田信長は豊臣秀吉を家臣とした。", True),
    ("ne_diff", TO_KYOTO, NOBUNAGA, False),
]


def compute_slide_features(t1, t2):
    return dict(zip(features.SLIDE_FEATURE_NAMES, features.extract_slide_features(t1, t2), strict=True))


@pytest.mark.parametrize(("name", "t1", "t2", "expected"), EXAMPLES)
def test_boolean_features_match_the_slide_examples(name, t1, t2, expected):
    texts = analyze(t1), analyze(t2)
    if name in features.SLIDE_FEATURE_NAMES:
        assert compute_slide_features(*texts)[name] is expected
    else:
        assert getattr(features, name)(*texts) is expected


@pytest.mark.parametrize(
    "count_elements", [features.count_unigrams, features.count_bigrams, features.count_key_units]
)
def test_overlap_d_is_asymmetric_and_overlap_b_is_symmetric(count_elements):
    e1 = count_elements(analyze("天下統一を目指して信長は、京へ向かった。"))
    e2 = count_elements(analyze("天下統一を目指した。"))
    assert features.compute_overlap_d(e1, e2) > features.compute_overlap_d(e2, e1)
    assert 0 < features.compute_overlap_b(e1, e2) == features.compute_overlap_b(e2, e1) < 1


def test_overlap_counts_duplicates():
    assert features.compute_overlap_d(Counter("aab"), Counter("aaac")) == 2 / 4
    assert features.compute_overlap_b(Counter("aab"), Counter("aaac")) == 4 / 7


def test_ht_ratio_and_longest_common_substring():
    t1, t2 = map(analyze, FILE_SHARING)
    prefix_length, suffix_length = len("ファイル交換ソフト"), len("は違法である。")
    assert features.compute_ht_ratio(t1, t2) == 2 * (prefix_length + suffix_length) / sum(
        map(len, FILE_SHARING)
    )
    assert compute_slide_features(t1, t2)["lcs"] == prefix_length / len(FILE_SHARING[1])
    assert features.compute_ht_ratio(t1, t1) == 1


def test_cosine_self_similarity_is_one():
    """The formula in the slides omits the square root, which would give a text of n words a self-similarity of 1/n."""
    text = analyze(TO_KYOTO)
    values = compute_slide_features(text, text)
    assert values["cos_sim_w"] == values["cos_sim_c"] == values["ne_cos_sim"] == 1


def test_retrieval_succeeds_on_the_failure_cases_in_the_slides():
    expected = {
        "国際連合は、パレスティナを分割する案を採択した。": (
            "47年、国連はパレスティナを、ユダヤ人国家とアラブ人国家に分割する決議案を採択した。"
        ),
        "20世紀前半にイランでは、レザー＝ハーンが、カッセル朝を廃してパフレヴィー朝を開いた。": (
            "大戦中にイギリス・ロシア両軍に占領されたイランでは、1921年にレザー＝ハーン（レザー＝シャー）が"
            "クーデターで政権を握り、イギリスから独立を回復し、"
            "25年にはトルコ系のカージャール朝を廃してパフレヴィー朝を開始した。"
        ),
        "パリ条約で、イギリスは北アメリカ植民地の独立を認めた。": (
            "イギリスは1783年にパリ条約で北米植民地の独立を認め、ミシシッピ川以東の広い土地をゆずった。"
        ),
    }
    corpus = Corpus(
        (Page(str(index), "", NOBUNAGA + text) for index, text in enumerate(expected.values())),
        INSTALLED_RESOURCES,
    )
    assert {statement: corpus.search(analyze(statement))[0][0].text for statement in expected} == expected
