"""Random values in many notations get their true `value` or none, and different values never merge.

A generator returns a value's identity, its expected `value`, the spellings that must merge and get that `value`,
and spellings that may stay unparsed.
"""

import random
from datetime import UTC, date, datetime, timedelta, timezone
from email.utils import format_datetime
from typing import NamedTuple

import pycountry
import pytest
from helpers import make_answer

from consense.stream.api import Slot, validate

MARKUP = "{}", "{}", "**{}**", "`{}`", '"{}"', "{}.", r"\boxed{{\text{{{}}}}}", "<b>{}</b>", "\u200b{}\u200e"
ZONES = {"UTC": 0, "EST": -5, "PDT": -7, "CET": 1, "JST": 9}
COUNTRIES = sorted(pycountry.countries, key=lambda country: country.alpha_2)


class Sample(NamedTuple):
    identity: object
    value: str | None
    common: list[str]
    rare: list[str]


def generate_date(rng):
    day = date(rng.choice([1899, 1999, 2011]), 1, 1) + timedelta(rng.randrange(730))
    common = (
        "%Y-%m-%d", "+%Y-%m-%dT00:00:00Z", "%Y%m%d", "%Y/%m/%d", "%B %-d, %Y", "%-d %b %Y", "%a, %d %b %Y", "%d-%b-%Y",
        "%Y年%-m月%-d日", "%b. %d %Y 12:00 AM",
    )  # fmt: skip
    return Sample(day, str(day), list(map(day.strftime, common)), [day.strftime("%G-W%V-%u")])


def generate_numeric_date(rng):
    """The day is never a valid month, so no other date can be a reading of these spellings."""
    day = date(rng.randrange(1990, 1993), rng.randint(1, 12), rng.randint(13, 28))
    common = "%Y-%m-%d", "%d/%m/%Y", "%-m/%-d/%Y", "%d.%m.%Y", "%m-%d-%Y"
    return Sample(
        day, str(day), list(map(day.strftime, common)), list(map(day.strftime, ("%d/%m/%y", "%Y.%j")))
    )


def generate_month(rng):
    month = date(rng.randrange(2003, 2012), rng.randint(1, 12), 1)
    common = "%Y-%m", "%Y-%m-00", "+%Y-%m-00T00:00:00Z", "%B %Y", "%m/%Y", "%Y年%-m月"
    return Sample(month, f"{month:%Y-%m}", list(map(month.strftime, common)), [f"{month:%Y/%m}"])


def generate_timestamp(rng):
    instant = datetime(2021, 12, 30, tzinfo=UTC) + timedelta(rng.randrange(3), hours=rng.randrange(1, 24))
    instant += timedelta(minutes=rng.choice([0, 0, 30]))
    zone, hours = rng.choice(list(ZONES.items()))
    local = instant.astimezone(timezone(timedelta(hours=hours)))
    indian = instant.astimezone(timezone(timedelta(hours=5.5)))
    common = [
        local.isoformat(),
        str(indian),
        format_datetime(local),
        format_datetime(instant, usegmt=True),
        instant.ctime(),
        f"{instant:%B %-d, %Y %-I:%M %p}",
        f"{local:%b %-d, %Y at %-I:%M %p} {zone}",
        f"{local:%d %B %Y, %H:%M} GMT{hours:+}",
        f"{local:%Y%m%dT%H%M%S%z}",
    ]
    rare = [f"{indian:%d %b %Y %H:%M} IST", f"{local:%Y-%m-%d %H.%M} {zone}", f"{instant.timestamp():.0f}"]
    return Sample(instant, f"{instant:%Y-%m-%dT%H:%M:%SZ}", common, rare)


def generate_person(rng):
    given, family = rng.choice(["Ingrid", "Pavel", "Pavla"]), rng.choice(["Michael", "Michal", "de la Cruz"])
    suffix = rng.choice(["", "Jr.", "Sr.", "III", "VI", "VII"])
    name, tail = f"{given} {family}", f", {suffix}" if suffix else ""
    common = [f"{name} {suffix}".strip(), name + tail, f"{family}, {given}{tail}", f"Dr. {name}{tail}, PhD"]
    return Sample((name, suffix), None, [*common, common[0].upper()], [])


def generate_monarch(rng):
    title, name = rng.choice(["King", "Pope", "Emperor"]), rng.choice(["John", "John Paul", "Leo"])
    numeral = rng.choice(["I", "II", "IV", "V", "VI", "VIII", "X", "XI", "XXIII"])
    text = f"{title} {name} {numeral}"
    return Sample(text, None, [text, text.lower(), f"{title} {name}, {numeral}"], [])


def generate_organization(rng):
    name = rng.choice(["Velta", "Velta Foods", "Veltas", "Norrby Steel"])
    legal_form = rng.choice(["LLC", "JSC", "OOO", "GmbH", "Ltd"])
    common = [f"{name} {legal_form}", f"{legal_form} {name}", f"{name}, {'.'.join(legal_form)}."]
    return Sample((name, legal_form), None, [*common, f"{legal_form} «{name.upper()}»"], [])


def generate_country(rng):
    country = rng.choice(COUNTRIES)
    name = getattr(country, "official_name", country.name)
    common = [
        country.alpha_3,
        name,
        name.upper(),
        f"The {name}",
        name.replace(" and ", " & ").replace("Saint", "St."),
    ]
    if " of " in name and name.startswith(("Republic of", "Kingdom of")) and "," not in name:
        common.append("{2}, {0} of".format(*name.partition(" of ")))
    return Sample(country.alpha_2, country.alpha_2, common, [country.name, country.alpha_3.title()])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("filler_type", "generate_sample"),
    [
        ("date", generate_date),
        ("date", generate_numeric_date),
        ("date", generate_month),
        ("date", generate_timestamp),
        ("person", generate_person),
        ("person", generate_monarch),
        ("organization", generate_organization),
        ("country", generate_country),
    ],
)
def test_values_are_right_or_absent_and_never_merge(filler_type, generate_sample, seed):
    rng = random.Random(seed)
    answers, source_by_system = [], {}
    for entity in map(str, range(25)):
        samples = {sample.identity: sample for sample in (generate_sample(rng) for _ in range(4))}
        for sample in samples.values():
            for text in sample.common + sample.rare:
                system, filler = f"s{len(answers)}", rng.choice(MARKUP).format(text)
                source_by_system[system] = sample, text
                answers.append(make_answer(filler, system, slot="x", entity=entity))
    schema = {"x": Slot(rng.choice(["single", "list"]), filler_type, null_values=[])}
    checked_count = 0
    for verdict in validate(answers, schema=schema, frozen=True):
        for filler in verdict.fillers + verdict.rejected:
            sources = [source_by_system[system] for system in filler.systems]
            sample, texts = sources[0][0], {text for _, text in sources}
            assert all(other is sample for other, _ in sources), texts
            assert filler.value in (sample.value, None), texts
            if not texts.isdisjoint(sample.common):
                assert texts >= set(sample.common) and filler.value == sample.value
                checked_count += 1
    assert checked_count == len({id(sample) for sample, _ in source_by_system.values()})
