import random

import numpy as np
import pytest
from helpers import build_message_table, encode_messages, make_answer

from consense.core.batch.builder import build_batch
from consense.core.ingest.answer_table import AnswerTable
from consense.core.ingest.message_table import group_messages
from consense.core.methods.paper.features import STATIC_FEATURES, get_source_category
from consense.core.methods.registry import METHODS
from consense.core.schema.slots import TAC_SLOTS, Slot
from consense.core.text.lexicon import Lexicon
from consense.stream.word_lists import INSTALLED_RESOURCES

FEATURE_NAMES = [feature.name for feature in STATIC_FEATURES]
SCHEMA = {**TAC_SLOTS, "untyped": Slot("list"), "custom": Slot("list", "isbn")}
BIRTH, DEATH = "per:date_of_birth", "per:date_of_death"


def make_batch(answers, lexicon=None):
    table = AnswerTable(group_messages(build_message_table(encode_messages(*answers))))
    return build_batch(table, SCHEMA, METHODS["logreg"], lexicon or Lexicon(INSTALLED_RESOURCES))


def extract_features(*answers, lexicon=None):
    """Return answer answer's features as a dictionary, in argument order."""
    batch = make_batch([{"id": str(row), **answer} for row, answer in enumerate(answers)], lexicon)
    features = batch.features
    rows = {
        int(name): {**dict(zip(FEATURE_NAMES, row.tolist())), "source": features["sources"][source]}
        for name, row, source in zip(batch.answer_id, features["static"], features["source"])
    }
    return [rows[row] for row in sorted(rows)]


def extract_column(name, *answers):
    return [row[name] for row in extract_features(*answers)]


def test_feature_counts():
    assert len(set(FEATURE_NAMES)) == len(FEATURE_NAMES) == 33
    assert sum(feature.starred for feature in STATIC_FEATURES) == 24


@pytest.mark.parametrize(
    ("name", "positives", "negatives"),
    [
        ("is-empty-date", ["XXXX-XX-XX"], ["XXXX-06-19"]),
        ("has-initial-capitalization", ["Orange County Register", "Ernst & Young"], ["News executive", "12"]),
        ("has-multiple-names", ["Martin Landtman", "Ludwig van Beethoven"], ["Landtman", "a heart attack"]),
        ("has-stop-words", ["a heart attack"], ["heart attack", "Bill Gates", "US"]),
        ("last-word-lower", ["News executive"], ["news Executive", "12"]),
        ("last-word-possessive", ["Moody's", "Moody’s"], ["Moodys", "Moody's Corp"]),
        ("filler-is-query-name-suffix", ["Landtman", "martin landtman"], ["Martin", "man", "+"]),
    ],
)
def test_filler_flags(name, positives, negatives):
    answers = [make_answer(filler, entity_name="Martin Landtman") for filler in positives + negatives]
    assert extract_column(name, *answers) == [1] * len(positives) + [0] * len(negatives)


def test_entity_name_applies_only_to_its_own_entity():
    answers = (
        make_answer("Oslo", slot="per:title", entity_name="Martin Landtman"),
        make_answer("Landtman"),
        make_answer("Landtman", entity="Landtman"),
    )
    assert extract_column("filler-is-query-name-suffix", *answers) == [0, 1, 0]


def test_size_features():
    cited = make_answer("Orange County Register", provenance=[{"doc": "d", "start": 299, "end": 311}])
    register, martin = extract_features(cited, make_answer("Martin Landtman", provenance=[{"doc": "d"}]))
    assert register["num-words-normalized"] == 3 / (3 + 3)
    assert martin["string-length-normalized"] == 15 / (15 + 15)
    assert register["provenance-region-size"] == pytest.approx(12 / (12 + 50))
    assert martin["provenance-region-size"] == 0
    assert martin["per-query-string-length"] == pytest.approx(15 / (15 + 18.5))


@pytest.mark.parametrize(
    ("name", "slot", "positives", "negatives"),
    [
        ("is-int-in-numeric-slot", "per:age", ["9986000", "9,986,000"], ["9,98", "1.5", "ten"]),
        ("is-date-in-date-slot", BIRTH, ["1938-06-19", "XXXX-06-19"], ["XXXX-XX-XX", "1938-13-01", "June"]),
        ("is-city-in-city-slot", "per:city_of_birth", ["Cairo", "new york", "Sao Paulo"], ["Pakistan"]),
        ("is-state-in-state-slot", "per:stateorprovince_of_birth", ["Maine", "N.Y."], ["Cairo"]),
        ("is-country-in-country-slot", "per:country_of_birth", ["Pakistan", "U.S."], ["Canadian", "CA"]),
        ("is-demonym-in-origin-slot", "per:origin", ["Canadian"], ["Canada"]),
        ("is-job-in-title-slot", "per:title", ["Wood Crafter", "director of research"], ["Cairo"]),
        (
            "human-name-in-human-slot",
            "per:spouse",
            ["Martin Landtman"],
            ["Martin Institute", "his wife", "XXXX-XX-XX"],
        ),
        ("is-url-in-url-slot", "org:website", ["www.cml.org.uk", "https://example.org/a?b"], ["U.S.", "1.5"]),
        (
            "has-org-suffix-in-org-slot",
            "org:subsidiaries",
            ["Hudson Institute", "Acme, Inc.", "University of Maine"],
            ["Hudson", "Institute"],
        ),
    ],
)
def test_data_types_and_their_inverses(name, slot, positives, negatives):
    inverse = name.replace("-in-", "-in-non-")
    expected, zeros = [1] * len(positives) + [0] * len(negatives), [0] * len(positives + negatives)
    for slot_name, direct, inverted in (
        (slot, expected, zeros),
        ("per:charges", zeros, expected),
        ("untyped", zeros, zeros),
        ("custom", zeros, zeros),
    ):
        answers = [make_answer(filler, slot=slot_name) for filler in positives + negatives]
        assert (extract_column(name, *answers), extract_column(inverse, *answers)) == (direct, inverted)


def test_multi_type_slot_accepts_each_type():
    answers = [make_answer(filler, slot="org:founded_by") for filler in ("Pakistan", "Hudson Institute")]
    country, institute = extract_features(*answers)
    assert country["is-country-in-country-slot"] == institute["has-org-suffix-in-org-slot"] == 1
    assert country["is-country-in-non-country-slot"] == institute["has-org-suffix-in-non-org-slot"] == 0


def test_custom_word_lists_are_used():
    [row] = extract_features(
        make_answer("Ankh-Morpork"), lexicon=Lexicon(INSTALLED_RESOURCES, {"city": ["ankh morpork"]})
    )
    assert row["is-city-in-city-slot"] == 1


@pytest.mark.parametrize(
    ("doc", "category"),
    [
        ("NYT-ENG-20100101.0001", "NYT-ENG"),
        ("NYT_ENG_20100101.0001", "NYT-ENG"),
        ("eng-NG-31-1-2", "eng-NG"),
        ("bolt-eng-DF-170-1-2", "bolt-eng-DF"),
        ("https://example.org/1", "other"),
        ("dead-beef-0123", "other"),
        ("my-own-post-2020", "other"),
    ],
)
def test_source_categories(doc, category):
    assert get_source_category(doc) == category


def test_document_features():
    cited = [
        make_answer("Cairo", provenance=[{"doc": doc}, {"doc": "x"}])
        for doc in ("NYT_ENG_1", "NYT_ENG_1", "x")
    ]
    answers = *cited, make_answer("Giza"), make_answer("Cairo", entity="f", provenance=[{"doc": "x"}])
    assert extract_column("rank-provenance-doc-id", *answers) == [0.5, 0.5, 0.25, 0, 1]
    assert extract_column("source", *answers) == ["NYT-ENG", "NYT-ENG", "other", "", "other"]


@pytest.mark.parametrize("slots", [(BIRTH, DEATH), ("org:date_founded", "org:date_dissolved")])
@pytest.mark.parametrize(
    ("begin", "end", "inconsistent"),
    [
        ("1938-06-19", "1938-06-18", 1),
        ("1938-06-19", "1938-06-19", 0),
        ("1938-06-19", "1938-XX-XX", 0),
        ("194X-XX-XX", "1939-12-31", 1),
        ("194X-XX-XX", "1940-01-01", 0),
        ("1950", "1949-05", 1),
        ("XXXX-06-19", "1938-01-01", 0),
        ("1938-06-19", "yesterday", 0),
    ],
)
def test_inconsistent_dates(slots, begin, end, inconsistent):
    answers = (
        make_answer(begin, slot=slots[0]),
        make_answer(end, slot=slots[1]),
        make_answer(end, slot=slots[1], entity="f"),
    )
    assert extract_column("dates-inconsistent", *answers) == [inconsistent, inconsistent, 0]


def test_dates_are_compared_with_the_top_voted_date():
    births = [
        make_answer(year, slot=BIRTH, system=system) for year, system in zip(["1950", "1950", "1995"], "abc")
    ]
    deaths = [make_answer("1990", slot=DEATH, system=system) for system in "ab"]
    repeated = [make_answer("1940", slot=DEATH, system="c")] * 3
    assert extract_column("dates-inconsistent", *births, *deaths, *repeated) == [0, 0, 1, 0, 0, 1, 1, 1]


def test_a_row_depends_only_on_its_own_entity():
    rng = random.Random(0)
    answers = [
        make_answer(
            rng.choice(["1938", "1950-01-01", "1990", "Cairo", "Lee", "Ann Lee", "Acme Inc"]),
            system=rng.choice("abc"),
            slot=rng.choice([BIRTH, DEATH, "per:spouse"]),
            entity=entity,
            entity_name=rng.choice([None, "Ann Lee", "Ann Kay"]),
            provenance=rng.choice([None, [{"doc": "AFP_ENG_1"}], [{"doc": "x", "start": 1, "end": 9}]]),
            id=str(row),
        )
        for row, entity in enumerate(sorted("efghij" * 12))
    ]
    per_entity = [
        row for entity in "efghij" for row in extract_features(*(a for a in answers if a["entity"] == entity))
    ]
    assert extract_features(*rng.sample(answers, len(answers))) == per_entity


def test_features_of_edge_case_fillers_are_in_range():
    fillers = [(unit * 4096)[:4095] + "!" for unit in ("a", "A", "a.", "1", "1,111", "A-", "of ", "é", "X")]
    static = make_batch([make_answer(filler) for filler in [*fillers, "+", "&", "東京"]]).features["static"]
    assert static.shape == (12, len(STATIC_FEATURES))
    assert ((static >= 0) & (static <= 1)).all()
    assert np.isin(static[:, [feature.starred for feature in STATIC_FEATURES]], (0, 1)).all()


@pytest.mark.parametrize("answers", [[], [make_answer(None, slot=BIRTH), make_answer(None, slot=DEATH)]])
def test_no_answers(answers):
    features = make_batch(answers).features
    assert (features["static"].shape, features["static"].dtype) == ((0, len(STATIC_FEATURES)), np.float32)
    assert features["source"].shape == features["sources"].shape == (0,)
