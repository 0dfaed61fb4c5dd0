"""Random values in random spellings merge, different values stay apart, and users can extend both."""

import random
from datetime import date, timedelta
from decimal import Decimal

import pytest
from helpers import get_accepted_fillers, make_answer, make_assessment

from consense.core.schema.slots import parse_schema
from consense.stream.api import ConsenseError, Slot, validate

COUNTRIES = {
    "US": ["USA", "U.S.", "United States of America", "the United States"],
    "GB": ["UK", "United Kingdom", "Great Britain", "GBR"],
    "NL": ["Netherlands", "Holland", "The Netherlands", "NL"],
    "KR": ["South Korea", "Republic of Korea", "Korea, Republic of"],
    "KP": ["North Korea", "PRK"],
    "NE": ["Niger", "NER"],
    "NG": ["Nigeria", "NG"],
}
CITIES = [
    ["Portland, OR", "Portland, Oregon", "Portland, Oregon, USA", "Portland (Ore.)"],
    ["Portland, ME", "Portland, Maine", "Portland Maine"],
    ["Paris, TX", "Paris, Texas"],
    ["Paris, France", "PARIS, FR"],
    ["Mumbai", "Bombay", "Mumbai, India"],
    ["St. Louis", "Saint Louis, MO", "St Louis, Missouri"],
]


def spell_money(rng):
    (symbol, code, word), millions = (
        rng.choice([("$", "USD", "dollars"), ("€", "EUR", "euros")]),
        rng.randrange(2, 9),
    )
    millions += Decimal(rng.randrange(1, 10)) / 10
    amount = int(millions * 10**6)
    spellings = (
        f"{symbol}{millions} million",
        f"{code} {amount:,}",
        f"{symbol}{millions}M",
        f"{millions} mn {word}",
    )
    return f"{amount} {code}", [*spellings, f"{amount:,} {symbol}".replace(",", "."), f"{amount} {code}"]


def spell_quantity(rng):
    count = rng.randrange(11, 99) * 100 + 10
    unit, name = rng.choice([("m", "metres"), ("g", "grams")])
    value = f"{count} m" if unit == "m" else f"{count / 1000} kg"
    return value, [
        f"{count / 1000} k{unit}",
        f"{count:,} {name}",
        f"{count}{unit}",
        f"{count / 1000} kilo{name}",
    ]


def spell_percentage(rng):
    number = rng.randrange(1, 40)
    return f"{number} %", [f"{number}%", f"{number} percent", f"{number}.0 per cent"]


def spell_date(rng):
    day = date(1950, 1, 13) + timedelta(rng.randrange(25_000))
    day = day.replace(day=max(day.day, 13))
    patterns = (
        "%Y-%m-%d",
        "%d/%m/%Y",
        "%m/%d/%Y",
        "%d.%m.%Y",
        "%B %d, %Y",
        "%d %b %Y",
        "%Y%m%d",
        "%A, %d %B %Y",
    )
    return str(day), list(map(day.strftime, patterns))


def spell_person(rng):
    given, family = (
        rng.choice(["Alma", "Bruno", "Carla", "Dmitri"]),
        rng.choice(["Olsen", "Diaz", "van der Berg"]),
    )
    spellings = f"{given} {family}", f"{family}, {given}", f"Dr. {given} {family}", f"{given} {family}, PhD"
    return None, [*spellings, f"{family}, {given}".upper(), f"Senator {given} {family}"]


def decide_key(slot, fillers, assessments=(), **options):
    answers = [make_answer(filler, f"s{index}", slot="x") for index, filler in enumerate(fillers)]
    [verdict] = validate(answers, assessments, schema={"x": slot}, **options)
    return verdict


def list_clusters(verdict, fillers):
    return sorted(
        sorted({fillers[int(name[1:])] for name in each.systems})
        for each in verdict.fillers + verdict.rejected
    )


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(
    ("filler_type", "spell_value"),
    [
        ("number", spell_money),
        ("number", spell_quantity),
        ("number", spell_percentage),
        ("date", spell_date),
        ("person", spell_person),
        ("country", lambda rng: rng.choice(list(COUNTRIES.items()))),
        ("city", lambda rng: (None, rng.choice(CITIES))),
    ],
)
def test_spellings_of_one_value_merge_and_different_values_do_not(filler_type, spell_value, seed):
    rng = random.Random(seed)
    values = {spellings[0]: (value, spellings) for value, spellings in (spell_value(rng) for _ in range(5))}
    groups = [(value, rng.choices(spellings, k=3)) for value, spellings in values.values()]
    fillers = rng.sample(fillers := [text for _, texts in groups for text in texts], len(fillers))
    verdict = decide_key(Slot(rng.choice(["single", "list"]), filler_type), fillers, frozen=True)
    assert list_clusters(verdict, fillers) == sorted(sorted(set(texts)) for _, texts in groups)
    assert {each.value for each in verdict.fillers + verdict.rejected} == {value for value, _ in groups}


@pytest.mark.parametrize(
    ("filler_type", "ambiguous", "first", "second", "example"),
    [
        ("date", "03/04/2020", "2020-04-03", "2020-03-04", "25/12/2019"),
        ("number", "1.200", "1200", "1.2", "3,5"),
    ],
)
def test_ambiguous_form_is_settled_by_its_key_or_its_system(filler_type, ambiguous, first, second, example):
    slot, fillers = Slot("single", filler_type), [ambiguous, first, second]
    assert len(list_clusters(decide_key(slot, fillers), fillers)) == 3
    assert len(list_clusters(decide_key(slot, [ambiguous, second]), fillers)) == 1
    answers = [make_answer(filler, f"s{index}", slot="x") for index, filler in enumerate(fillers)]
    verdict, _ = validate(
        [*answers, make_answer(example, "s0", slot="x", entity="other")], schema={"x": slot}
    )
    assert [(each.value, each.systems) for each in verdict.fillers] == [(first, ["s0", "s1"])]


@pytest.mark.parametrize(
    ("filler_type", "general", "specific", "rival"),
    [
        ("date", "1998", "1998-02-17", "2001"),
        ("number", "$1.2 billion", "$1,234,000,000", "$900 million"),
        ("city", "Portland", "Portland, Maine", "Boston"),
    ],
)
def test_precision_is_published_only_with_its_own_support(filler_type, general, specific, rival):
    slot = Slot("single", filler_type)
    assert get_accepted_fillers(decide_key(slot, [general] * 3 + [specific] + [rival] * 3)) == [general]
    assert get_accepted_fillers(decide_key(slot, [general] * 2 + [specific] * 2 + [rival] * 3)) == [specific]


def test_conflicting_precise_values_support_the_general_one():
    fillers = ["1998", "1998", "1998-02-17", "1998-05-01", "2001", "2001", "2001"]
    assert get_accepted_fillers(decide_key(Slot("single", "date"), fillers)) == ["1998"]


@pytest.mark.parametrize("names", [("George Bush", "George W. Bush"), ("Trần Văn Hùng", "Trần Văn Hưng")])
def test_fillers_that_one_system_lists_separately_stay_apart(names):
    answers = [make_answer(name, system, slot="per:children") for name, system in zip(names * 2, "aabc")]
    [verdict] = validate(answers, [make_assessment(names[0], False, "per:children")])
    assert [(each.filler, each.systems) for each in verdict.fillers] == [(names[1], ["a", "c"])]
    assert sorted(get_accepted_fillers(validate(answers)[0])) == sorted(names)


@pytest.mark.parametrize("method", ["adaptive", "uniform"])
@pytest.mark.parametrize(
    "aliases", ['{ IBM = ["Big Blue", "I B M Corp"] }', '[["IBM", "Big Blue"]]', '{ "Big Blue" = "IBM" }']
)
def test_aliases_merge(aliases, method):
    slot = parse_schema(f'[slots.x]\nvalues = "single"\naliases = {aliases}').slots["x"]
    [filler] = decide_key(slot, ["IBM", "big blue", "Big Blue", "Acme", "Acme"], method=method).fillers
    assert (filler.value, len(filler.systems)) == ("IBM", 3)


def test_conflicting_aliases_are_rejected():
    with pytest.raises(ConsenseError, match="'c' is an alias of both 'a' and 'b'"):
        parse_schema('[slots.x]\nvalues = "single"\naliases = { a = ["c"], b = ["c"] }')


@pytest.mark.parametrize("method", ["adaptive", "uniform"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"Pending", "yes"}),
        ({"null_values": ["pending"]}, {"yes"}),
        ({"null_values": []}, {"Pending", "yes", "Unknown", "NIL"}),
        ({"aliases": [["unknown"]]}, {"Pending", "yes", "Unknown"}),
    ],
)
def test_null_values(options, expected, method):
    verdict = decide_key(Slot("single", **options), ["Pending", "yes", "Unknown", "NIL"], method=method)
    assert {each.filler for each in verdict.fillers + verdict.rejected} == expected


@pytest.mark.parametrize("method", ["adaptive", "uniform"])
def test_assessments_of_ids_keep_their_letter_case(method):
    assessments = [make_assessment("aB", True, "x"), make_assessment("Ab", False, "x")]
    verdict = decide_key(Slot("list", "id"), ["aB", "Ab"], assessments, method=method)
    assert get_accepted_fillers(verdict) == ["aB"] and len(verdict.rejected) == 1


def test_text_is_compared_by_similarity():
    fillers = [
        "he died of a sudden heart attack",
        "died of a sudden heart attack",
        "he died of a heart attack",
    ]
    [accepted] = get_accepted_fillers(decide_key(Slot("single", "text"), [*fillers, "cancer", "cancer"]))
    assert accepted in fillers


def test_retraction_with_a_null_filler_withdraws_the_systems_answers():
    answers = [make_answer("Rome"), make_answer("Oslo", "b"), make_answer(None, retract=True)]
    [verdict] = validate(answers)
    assert [each.filler for each in verdict.fillers + verdict.rejected] == ["Oslo"]


@pytest.mark.parametrize("slot", ["per:city_of_brith", "city_of_birth", "PER:CITY_OF_BIRTH"])
def test_unknown_slot_gets_a_suggestion(slot):
    with pytest.raises(ConsenseError, match="Did you mean 'per:city_of_birth'"):
        validate([make_answer("Rome", slot=slot)])


@pytest.mark.parametrize(
    ("filler_type", "spellings", "expected"),
    [
        ("number", "5 KB|5 kB|5000 B|40 Kb", "5000 B"),
        ("number", "512 Mb|64 MB", "64000000 B"),
        ("number", "100 Mbps|100 Mbit/s|12.5 MBps", "12500000 B/s"),
        ("number", "18 months|1.5 years|18-month-old", "1.5 years"),
        ("number", '5 KM|5-km|"5 km"|5 Kilometres', "5000 m"),
        ("number", "5 mb", "5 mb"),
        ("number", "2 Nm", "2 Nm"),
        ("number", "5 cats", "5 cats"),
        ("number", "10-20|10–20", None),
        ("number", "(1,200)", None),
        (
            "date",
            "2020-01-01T10:00:00Z|2020-01-01 12:00+02:00|2020-01-01T10:00:00.000Z",
            "2020-01-01T10:00:00Z",
        ),
        ("date", "2020-01-01T01:00+01:00|2020-01-01T00:00Z", "2020-01-01"),
        ("date", "-0044", None),
        ("state", "W. Va.|West Virginia|W.Va.", "US-WV"),
        ("state", "N. Dak.|N. D.|North Dakota", "US-ND"),
        ("place", "W. Va.|West Virginia", None),
        ("place", "L.A.|Los Angeles", None),
        ("place", "USA|United States", "US"),
        ("place", "Georgia, USA|Ga.", None),
        ("city", "Charleston, W. Va.|Charleston, West Virginia", None),
        ("person", "Robert Smith|Smith, Bob|Dr. R. Smith", None),
    ],
)
def test_spellings_are_one_filler_with_the_expected_value(filler_type, spellings, expected):
    verdict = decide_key(Slot("single", filler_type), spellings.split("|"))
    assert [each.value for each in verdict.fillers + verdict.rejected] == [expected]


@pytest.mark.parametrize(
    ("filler_type", "spellings"),
    [
        ("number", "2 nm|2 Nm|2 NM"),
        ("number", "100 Mbps|100 MBps"),
        ("number", "(1,200)|1,200|(5%)|5%"),
        ("number", "10-20|10|555-1234|555|ten-twenty"),
        ("date", "-0044|0044"),
        ("date", "2020-01-01T10:00Z|2020-01-01T10:00+01:00"),
        ("place", "Georgia|Georgia, USA|Lebanon|Lebanon, PA"),
    ],
)
def test_different_values_are_separate_fillers(filler_type, spellings):
    verdict = decide_key(Slot("list", filler_type), fillers := spellings.split("|"))
    assert len(verdict.fillers + verdict.rejected) == len(fillers)


def test_null_value_may_end_with_a_period():
    verdict = decide_key(Slot("single"), ["Unknown.", "n.a.", "N.A", "yes"])
    assert [each.filler for each in verdict.fillers + verdict.rejected] == ["yes"]


def test_alias_keeps_its_canonical_spelling_among_variants():
    slot = Slot("single", "organization", aliases={"IBM": ["Big Blue"]})
    [filler] = decide_key(slot, ["Big Blue", "IBM", "IBM Corp."]).fillers
    assert (filler.filler, filler.value, len(filler.systems)) == ("IBM", "IBM", 3)
