"""Examples of markup, booleans, timestamps, names and countries, and of texts that only resemble them."""

import math
import time
import tracemalloc
from datetime import UTC, datetime
from itertools import combinations

import pycountry
import pytest

from consense.core.schema.validity import parse_as_of
from consense.core.text.forms import format_value, parse_value
from consense.core.text.markup import strip_markup
from consense.core.text.name_variants import is_name_variant
from consense.stream.word_lists import INSTALLED_RESOURCES


def parse_form(text, filler_type):
    return parse_value(text, (filler_type,), INSTALLED_RESOURCES).form


def read_value(text, filler_type):
    return format_value(parse_form(text, filler_type), (filler_type,), INSTALLED_RESOURCES)


def can_merge(first, second, filler_type):
    forms = parse_form(first, filler_type), parse_form(second, filler_type)
    return forms[0] == forms[1] or is_name_variant(*forms, (filler_type,))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("***Oslo***", "Oslo"),
        ('**"Oslo."**', "Oslo"),
        ("__Oslo__", "Oslo"),
        ("“Oslo”.", "Oslo"),
        ('"Oslo"@en', "Oslo"),
        ("'O'Hara'", "O'Hara"),
        ("```text\nOslo\n```", "Oslo"),
        ('<span class="city"><b>Oslo</b></span>', "Oslo"),
        ("[Oslo](https://example.org/Oslo_(city))", "Oslo"),
        ("\u200eOs\xadlo\ufeff", "Oslo"),
        ("**18** km", "18 km"),
        (r"$\boxed{18 \text{ km}}$.", "18 km"),
        (r"\(\$4{,}500\)", "$4,500"),
        (r"\boxed{3\frac{1}{4}}", "3 1/4"),
        (r"\boxed{1} or \boxed{2}", "1 or 2"),
    ],
)
def test_markup_is_removed(text, expected):
    assert strip_markup(text) == expected


@pytest.mark.parametrize(
    "text",
    ["$3 or $4", "2**3**4", "10<sup>3</sup>", "...", "**", "(1,200)", "A*", "'a' or 'b'", "List<T>", ""],
)
def test_text_that_resembles_markup_is_kept(text):
    assert strip_markup(text) == text


@pytest.mark.parametrize("unit", ["[", "[a](/x(", "[a](/", "<b ", "**a", "$\\", r"\text{", r"\(", "'a"])
def test_markup_removal_is_not_quadratic(unit):
    start = time.process_time()
    assert strip_markup(unit * 50_000)
    assert time.process_time() - start < 3


def test_link_in_a_url_slot_is_its_target():
    assert can_merge("[site](https://example.org/a)", "example.org/a", "url")
    assert not can_merge("[site](https://example.org/a)", "[site](https://example.org/b)", "url")


@pytest.mark.parametrize(
    ("filler_type", "spellings", "expected"),
    [
        ("boolean", "True|**Yes.**|y|1|1.0|Oui|on", "true"),
        ("boolean", "FALSE|No!|`n`|0|nein|off", "false"),
        ("boolean", "true?|not true|yes and no|2|-1|maybe", None),
        ("date", "+1888-02-00T00:00:00Z|1888-02-00|1888年2月|1888년 2월|1888/02|[Feb 1888]", "1888-02"),
        ("date", "+1888-00-00T00:00:00Z|1888年|**1888**", "1888"),
        (
            "date",
            "Fri, 21 Jun 2019 14:05:00 -0400|June 21, 2019 at 2:05 p.m. EDT|21.06.2019, 20:05 CEST|20190621T180500Z"
            "|Fri Jun 21 18:05:00 +0000 2019|21/Jun/2019:23:35:00 +0530|6:05 PM on 21 June 2019"
            "|21 June 2019 20:05 GMT+2|Fri Jun 21 2019 20:05:00 GMT+0200 (Central European Summer Time)",
            "2019-06-21T18:05:00Z",
        ),
        ("date", "2019-06-21T00:00:00+02:00|June 21, 2019 12:00 AM CEST", "2019-06-20T22:00:00Z"),
        ("date", "6/21/2019 12:00:00 AM|2019-06-21 00:00 UTC", "2019-06-21"),
        ("date", "21 June 2019 14:05 IST|21 June 2019 14:05-14:30|June 2019 14:05|2019-06-21 13:05 PM", None),
        ("date", "1,888|2.7182|4.1.2|2011/12|Sun 2019|1888?|2000th|0000-00-00|1888-00-12|1900-02-29", None),
        ("country", "St. Kitts & Nevis|Saint Kitts and Nevis|ST KITTS-NEVIS", "KN"),
        ("country", "The Gambia|Gambia, The|Gambia (GM)|Gambia, Republic of the", "GM"),
        ("country", "Republic of Congo|Congo, Rep.|Congo (Brazzaville)", "CG"),
        ("country", "Democratic Republic of Congo|Congo, Dem. Rep.|Congo (DR)", "CD"),
        ("country", "DPRK|Korea, North|Korea (Democratic People's Republic of)", "KP"),
        ("country", "Vatican|Vatican City|the Holy See", "VA"),
        ("country", "Virgin Islands (British)|British Virgin Islands", "VG"),
        ("country", "Yugoslavia|Serbia and Montenegro|Netherlands Antilles|ANT|USSR|East Germany", None),
        ("country", "Congo|Korea|Virgin Islands|Saint Martin|Guiana|Island|No|Peru, Chile|?", None),
        ("nationality", "Korean|Congolese|Dominican|Serbian Montenegrin", None),
        ("place", "Kinshasa, Congo|Can|Ur", None),
    ],
)
def test_value_is_right_or_absent(filler_type, spellings, expected):
    texts = spellings.split("|")
    assert {text: read_value(text, filler_type) for text in texts} == dict.fromkeys(texts, expected)


def test_every_alias_has_a_current_code_and_keeps_it():
    for name, code in INSTALLED_RESOURCES.gazetteer.country_codes.items():
        assert pycountry.countries.get(alpha_2=code)
        assert read_value(name, "country") == code


@pytest.mark.parametrize(
    ("filler_type", "spellings"),
    [
        ("person", "King Louis XIV|Louis XIV|Louis XIV of France"),
        ("person", "Edward the Sixth|Edward VI"),
        ("person", "Pope Pius XII|Pius XII"),
        ("person", "Ned Marsh Jr.|Marsh, Ned, Jr.|Ned Marsh (Jr.)|Dr. Ned Marsh, Jnr, PhD"),
        ("person", "Marsh, Ned V.|Ned V. Marsh|Ned Marsh"),
        ("person", "Ned Marsh|Ned Marsh (sculptor)"),
        ("person", "Michał Sørby|Michal Sorby"),
        ("city", "Łódź|Lodz|Lodz, Poland"),
        ("city", "Gießen|Giessen"),
        ("organization", "OOO Velta|Velta OOO|OOO «Velta»|Velta"),
        ("organization", "Velta Sp. z o.o.|Velta sp. z o. o.|Velta"),
        ("organization", "Velta, L. L. C.|LLC Velta|Velta Limited Liability Company"),
        ("organization", "AB Velta|Velta AB"),
    ],
)
def test_spellings_can_merge(filler_type, spellings):
    assert [pair for pair in combinations(spellings.split("|"), 2) if not can_merge(*pair, filler_type)] == []


@pytest.mark.parametrize(
    ("filler_type", "spellings"),
    [
        ("person", "Pope Pius XI|Pope Pius XII|Pope Pius IX|Pius, X"),
        ("person", "Pope Leo III|Emperor Leo III|Paul Leo III"),
        ("person", "Philip I of Spain|Philip II of Spain|Philip II of France"),
        ("person", "Otto I Wittel|Otto III Wittel"),
        ("person", "Saint Clement|Pope Clement|Clement Marsh|Clement Pope"),
        ("person", "Lord Ned Marsh|Lady Ned Marsh"),
        ("person", "Marsh, Ned, V|Marsh, Ned, VI|Ned Marsh|Ned Marsh, fils|Ned Marsh the Elder"),
        ("person", "Ned Marsh (sculptor)|Ned Marsh (boxer)|Marsh, Ned, 1801-1870"),
        ("person", "Anne, Duchess of Kent|Anne, Duchess of York|Anne Marsh"),
        ("person", "A. Marsh|M. A. Quill|Jun Quill|Peter J. Quill"),
        ("person", "Anh Ly|Anh Li"),
        ("city", "पटना|पटनी"),
        ("organization", "LLC Velta|Velta GmbH|Velta Oy"),
        ("organization", "KB Velta|Velta|Velta Unlimited|Private Velta"),
        ("organization", "Velta Co. Ltd.|VCL"),
        ("text", "good company|good"),
        ("text", "BBB-|BBB|BBB+|.NET|net|6'|6\"|6|6!|[0, 1]|(0, 1)"),
    ],
)
def test_different_values_cannot_merge(filler_type, spellings):
    assert [pair for pair in combinations(spellings.split("|"), 2) if can_merge(*pair, filler_type)] == []


@pytest.mark.parametrize(
    ("as_of", "expected"),
    [
        ("9 OCT 2024", "2024-10-09"),
        ("SEPT 2024", "2024-09-01"),
        (2024, "2024-01-01"),
        (2024.0, "2024-01-01"),
        (20241009, "2024-10-09"),
        ("20241009063000", "2024-10-09T06:30"),
        (1728455400, "2024-10-09T06:30"),
        (1728455400.25, "2024-10-09T06:30:00.25"),
        ("1728455400250", "2024-10-09T06:30:00.25"),
        (1.7284554e12, "2024-10-09T06:30"),
        (1728455400 * 10**9, "2024-10-09T06:30"),
        (946684800000, "2000-01-01"),
        ("2024-10-09 00:00:00-07:00", "2024-10-09T07:00"),
        ("Wed, 09 Oct 2024 00:00:00 +0300", "2024-10-08T21:00"),
        ("October 9, 2024 6:30 AM", "2024-10-09T06:30"),
    ],
)
def test_as_of_is_parsed(as_of, expected):
    assert parse_as_of(as_of) == datetime.fromisoformat(expected).replace(tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    "as_of", [0, 2024.5, 17284554002, math.inf, math.nan, 10**30, False, None, "", "10/09/2024 06:30"]
)
def test_invalid_as_of_is_nan(as_of):
    assert math.isnan(parse_as_of(as_of))


def test_long_as_of_is_not_retained():
    tracemalloc.start()
    results = [parse_as_of(f"{index}{'x' * 50_000}") for index in range(100)]
    retained_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert all(map(math.isnan, results)) and retained_bytes < 500_000
