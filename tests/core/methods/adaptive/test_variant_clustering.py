"""Variants of one value are merged into one filler, and distinct values are never merged."""

import random

import pytest
from helpers import make_answer, summarize_verdicts

from consense.stream.api import Slot, validate

SCHEMA = {
    "untyped": Slot("list"),
    **{
        filler_type: Slot("list", filler_type)
        for filler_type in ("date", "number", "url", "person", "organization", "product")
    },
    "listed date": Slot("list", ("date",)),
    "listed number": Slot("list", ("number",)),
}
DATE_SLOTS = ("per:date_of_birth", "date", "listed date", "untyped")
NUMBER_SLOTS = ("per:age", "number", "listed number", "untyped")
PERSON_SLOTS = ("per:children", "person")
ORGANIZATION_SLOTS = ("org:subsidiaries", "per:employee_or_member_of", "organization")
URL_SLOTS = ("org:website", "url", "untyped")
TEXT_SLOTS = ("per:charges", "product", "untyped")
LOCATION_SLOTS = ("per:cities_of_residence", "per:statesorprovinces_of_residence", "untyped")

EQUIVALENT_FILLERS = [
    (
        DATE_SLOTS,
        "1950-03-02 | March 2, 1950 | 2 Mar. 1950 | the 2nd of March 1950 | 1950/3/2 | 1950年3月2日",
    ),
    (DATE_SLOTS, "1950-03-02 | Thursday, March 2, 1950 | 1950-03-02T00:00:00"),
    (DATE_SLOTS, "1950-09-25 | 25/09/1950 | 9/25/1950 | Sept. 25, 1950"),
    (DATE_SLOTS, "03/04/1950 | 3-4-1950"),
    (DATE_SLOTS, "1950-03-XX | March 1950"),
    (DATE_SLOTS[:3], "1950 | 1950-XX-XX | March 1950 | 1950-03-02 | in 1950"),
    (NUMBER_SLOTS, "1,200,000 | 1200000"),
    (NUMBER_SLOTS, "-5 | −5 | –5"),
    (NUMBER_SLOTS, "42 | ４２"),
    (NUMBER_SLOTS[:3], "42 | forty-two | 42 years old | 42-year-old | 42.0 | +42"),
    (NUMBER_SLOTS[:3], "1.5 | 1,5"),
    (NUMBER_SLOTS[:3], "-5 | -$5"),
    (NUMBER_SLOTS[:3], "1.1 million | 1,100,000"),
    (NUMBER_SLOTS[:3], "200,000 | two hundred thousand"),
    (NUMBER_SLOTS[:3], "-0.5 | -.5 | -0.50"),
    (PERSON_SLOTS, "John Smith | John A. Smith | Dr. John Smith | J. Smith | Smith | JOHN  SMITH"),
    (PERSON_SLOTS, "John Smith Jr. | John Smith, Jr | John Smith Junior"),
    (PERSON_SLOTS, "J.R. Smith | J. R. Smith"),
    (PERSON_SLOTS, "Sergey Phillips | Sergei Philips"),
    ((*PERSON_SLOTS, "untyped"), "José O’Neill | Jose O'Neill | Jos&eacute; O&#39;Neill"),
    ((*PERSON_SLOTS, "untyped"), "山田 太郎 | 山田太郎 | 山田　太郎"),
    ((*PERSON_SLOTS, "untyped"), "ヤマダ・タロウ | ﾔﾏﾀﾞ ﾀﾛｳ"),
    ((*ORGANIZATION_SLOTS, "untyped"), "AT&T | AT&amp;T | AT&amp;amp;T | AT & T | AT and T"),
    ((*ORGANIZATION_SLOTS, "untyped"), 'Wal-Mart | Walmart | "Wal Mart" | Walmart™'),
    (ORGANIZATION_SLOTS, "Acme | Acme Corp. | The Acme Corporation"),
    ((*PERSON_SLOTS, "untyped"), "Jörg Müller | Joerg Mueller | Jorg Muller"),
    (PERSON_SLOTS, "Søren Åberg | Aaberg, Soeren | S. Aberg"),
    (LOCATION_SLOTS, "Tübingen | Tuebingen | Tubingen"),
    (ORGANIZATION_SLOTS, "Tiffany | Tiffany & Co."),
    (ORGANIZATION_SLOTS, "IBM | I.B.M. | International Business Machines"),
    (("per:title",), "CEO | chief executive officer"),
    (("per:countries_of_residence",), "U.S. | United States | the United States"),
    (URL_SLOTS, "http://www.Example.com/ | https://example.com | WWW.EXAMPLE.COM"),
    (URL_SLOTS, "https://example.com/a?b=1&c=2 | example.com/a?b=1&amp;c=2"),
    (TEXT_SLOTS, "10:30 a.m. | 10:30 AM | 10:30am"),
    (TEXT_SLOTS, "No. 5 | No.5"),
]
DISTINCT_FILLERS = [
    (DATE_SLOTS, "1950 | 1951 | 1950s | 1950 BC | before 1950 | 1950-1951"),
    (DATE_SLOTS, "1950-03-02 | 1950-03-05 | 1950"),
    (DATE_SLOTS, "1950-03-02 | 1950-03-05 | March 1950"),
    (DATE_SLOTS, "03/04/1950 | 04/03/1950 | 1950-03-04 | 1950-04-03"),
    (DATE_SLOTS, "3/25/50 | 1950-03-25 | 2050-03-25"),
    (DATE_SLOTS, "a Monday in March 1950 | 1950-03-07"),
    (DATE_SLOTS, "2020-01-02 10:30 | 2020-01-02 10:45 | 2020-01-02 30:10"),
    (("untyped",), "Monday, March 1950 | 1950-03-06"),
    (NUMBER_SLOTS, "-5 | 5 | .5 | -.5 | 5% | $5 | <5 | 5 million | 5 billion"),
    (NUMBER_SLOTS, "$5 | -$5 | €5"),
    (NUMBER_SLOTS, "–5 | 5"),
    (NUMBER_SLOTS, "1.5 | 15 | 1/5 | 1-5 | 1:5"),
    (NUMBER_SLOTS, "15 | 1,5"),
    (("untyped",), "1.5 | 1,5"),
    (NUMBER_SLOTS, "0,125 | 125"),
    (NUMBER_SLOTS, "10² | 102 | 1½ | 11/2 | 5'10 | 510"),
    (NUMBER_SLOTS, "12345678901234567890 | 12345678901234567891"),
    (NUMBER_SLOTS, "123456789012345.1 | 123456789012345.2"),
    (PERSON_SLOTS, "John Smith | Jane Smith | Smith"),
    (PERSON_SLOTS, "John Smith | Jane Smith | J. Smith"),
    (PERSON_SLOTS, "John Smith | John Smith Jr. | John Smith III | John Smith V | Mrs. John Smith"),
    (PERSON_SLOTS, "John Smith Sr. | John Smith Jr."),
    (PERSON_SLOTS, "J.R. Smith | Smith Jr."),
    (PERSON_SLOTS, "George W. Bush | George H. W. Bush"),
    (PERSON_SLOTS, "Mr. Smith | Ms. Smith"),
    (PERSON_SLOTS, "Henry V | Henry VI | Henry VIII"),
    (PERSON_SLOTS, "J. Smith | John S."),
    (PERSON_SLOTS, "John Smith | John and Mary Smith"),
    ((*PERSON_SLOTS, "untyped"), "Michael Bär | Michal Bär | Xue Li | Xu Li"),
    (PERSON_SLOTS, "Ana Fernandez | Ana Hernandez"),
    (PERSON_SLOTS, "Tanaka Shinichi | Tanaka Shinichiro"),
    (PERSON_SLOTS, "Kim Jong-il | Kim Jong-un"),
    (PERSON_SLOTS, "Player 1 | Player 12"),
    ((*PERSON_SLOTS, "untyped"), "山田 太郎 | 山田 次郎 | 山田 太 | 山 太郎"),
    ((*PERSON_SLOTS, "untyped"), "かとう | がとう"),
    (ORGANIZATION_SLOTS, "Siemens AG | Siemens Corp."),
    (ORGANIZATION_SLOTS, "University of Washington | Washington University | Washington"),
    (ORGANIZATION_SLOTS, "American Bar Association | American Bankers Association | ABA"),
    (("per:title", "untyped"), "president | vice president | former president"),
    (LOCATION_SLOTS, "York | New York | Virginia | West Virginia"),
    (LOCATION_SLOTS, "Portland, Maine | Portland, Oregon"),
    (
        URL_SLOTS,
        "https://example.com/aB | https://example.com/Ab | https://example.com/a/b | https://example.com/a-b",
    ),
    (URL_SLOTS, "example.com/aB | example.com/Ab"),
    (URL_SLOTS, "example.com/?a&copy=1 | example.com/?a©=1"),
    (TEXT_SLOTS, "C | C++ | C#"),
    (TEXT_SLOTS, "A | A+ | A- | AB | AB-"),
    (TEXT_SLOTS, "10:30 am | 10:30 pm | 1:03 am | 10:30 | 1030 | 10/30"),
    (TEXT_SLOTS, "007 | 7 | 1.10 | 1.1 | 12-345 | 123-45 | AB-C | A-BC"),
    (TEXT_SLOTS, "a.b@example.com | ab@example.com | a-b@example.com | a_b@example.com"),
    (TEXT_SLOTS, "1 2 3 | 123"),
]


def build_parameters(table):
    return [
        pytest.param(slot, fillers.split(" | "), id=f"{slot}: {fillers}")
        for slots, fillers in table
        for slot in slots
    ]


def compute_clusters(slot, fillers):
    """Return the clusters of `fillers`, each of which is submitted by a different system."""
    answers = [make_answer(filler, f"s{index}", slot=slot) for index, filler in enumerate(fillers)]
    (verdict,) = validate(answers, schema=SCHEMA, frozen=True)
    return sorted(
        sorted({fillers[int(system[1:])] for system in result.systems})
        for result in verdict.fillers + verdict.rejected
    )


@pytest.mark.parametrize(("slot", "fillers"), build_parameters(EQUIVALENT_FILLERS))
def test_equivalent_fillers_are_merged(slot, fillers):
    assert compute_clusters(slot, fillers) == [sorted(fillers)]


@pytest.mark.parametrize(("slot", "fillers"), build_parameters(DISTINCT_FILLERS))
def test_distinct_fillers_are_not_merged(slot, fillers):
    assert compute_clusters(slot, fillers) == [[filler] for filler in sorted(fillers)]


@pytest.mark.parametrize(
    ("slot", "ambiguous", "first", "second"),
    [
        ("date", "1950", "1950-03-02", "1950-03-05"),
        ("date", "March 1950", "1950-03-02", "1950-03-05"),
        ("person", "Smith", "Jane Smith", "John Smith"),
        ("person", "J. Smith", "Jane Smith", "John Smith"),
        ("person", "George Bush", "George H. W. Bush", "George W. Bush"),
    ],
)
def test_ambiguous_form_merges_only_with_a_dominant_cluster(slot, ambiguous, first, second):
    assert compute_clusters(slot, [ambiguous] * 5 + [first, second]) == sorted(
        [[ambiguous], [first], [second]]
    )
    assert compute_clusters(slot, [ambiguous, second] + [first] * 3) == sorted(
        [sorted([ambiguous, first]), [second]]
    )


def test_digraph_depends_only_on_its_own_key():
    fillers = [("a", "Köhler"), ("a", "Koehler"), ("b", "Kohler"), ("b", "Koehler")]
    answers = [
        make_answer(filler, f"s{index}", slot="person", entity=entity)
        for index, (entity, filler) in enumerate(fillers)
    ]
    verdicts = validate(answers, schema=SCHEMA)
    assert [len(verdict.fillers + verdict.rejected) for verdict in verdicts] == [1, 2]


@pytest.mark.parametrize("slot", SCHEMA)
def test_long_and_malformed_fillers_are_preserved(slot):
    units = ("/", "-", "9", "1,", "a.", "a ", "&amp;", "&#9", "\u0301\u0316", "ﷺ", "may ", "²")
    fillers = [(unit * 4096)[:4095] + "z" for unit in units]
    fillers += ["&nbsp;", "+++", "&", "the", "Mr.", "Jr.", "Mr. Jr.", "http://", "xxxx-xx-xx", "²/²/1950"]
    answers = [
        make_answer(filler, f"s{index}", slot=slot, id=str(index)) for index, filler in enumerate(fillers)
    ]
    [verdict] = validate(answers, schema=SCHEMA)
    # A filler of the wrong type is an abstention.
    ids = [id_ for filler in verdict.fillers + verdict.rejected for id_ in filler.answer_ids]
    assert sorted(map(int, ids + (verdict.ignored_ids or []))) == list(range(len(fillers)))


@pytest.mark.parametrize("seed", range(5))
def test_verdicts_are_independent_of_input_order(seed):
    rng = random.Random(seed)
    fillers_by_slot = {}
    for slots, fillers in EQUIVALENT_FILLERS + DISTINCT_FILLERS:
        fillers_by_slot.setdefault(slots[0], []).extend(fillers.split(" | "))
    answers = [
        make_answer(filler, f"s{rng.randrange(6)}", slot=slot, entity=entity, id=f"{entity} {slot} {index}")
        for entity in "abc"
        for slot, candidates in fillers_by_slot.items()
        for index, filler in enumerate(rng.choices(candidates, k=30))
    ]
    shuffled = rng.sample(answers, len(answers))
    assert summarize_verdicts(validate(answers, schema=SCHEMA)) == summarize_verdicts(
        validate(shuffled, schema=SCHEMA)
    )


@pytest.mark.parametrize(
    ("slot", "fillers", "expected"),
    [
        ("per:date_of_birth", ["1950", "1950", "1950", "1950-03-02"], {"1950"}),
        (
            "per:date_of_birth",
            ["1950", "1950", "1950", "1950-03-02", "2 March 1950"],
            {"1950-03-02", "2 March 1950"},
        ),
        ("per:city_of_birth", ["cambridge", "cambridge", "Cambridge"], {"Cambridge"}),
        ("per:title", ["Rep.", "representative"], {"Rep.", "representative"}),
        ("per:title", ["CEO", "chief executive"], {"CEO", "chief executive"}),
        ("per:statesorprovinces_of_residence", ["Ariz.", "Arizona"], {"Ariz.", "Arizona"}),
    ],
)
def test_merged_filler_uses_its_preferred_form(slot, fillers, expected):
    (verdict,) = validate([make_answer(filler, str(row), slot=slot) for row, filler in enumerate(fillers)])
    assert len(verdict.fillers) == 1
    assert verdict.fillers[0].filler in expected
    assert not verdict.rejected
