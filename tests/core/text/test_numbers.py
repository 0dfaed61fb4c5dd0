"""Numbers, amounts and measurements get their true value or none, and different ones stay apart."""

import subprocess
import sys

import pytest
from helpers import make_answer

from consense.core.text.values.numbers import check_unit
from consense.stream.api import Slot, validate


def list_values(spellings, unit=None):
    """Return the value of each filler of a key whose systems give one of the `|`-separated `spellings` each."""
    answers = [make_answer(text, f"s{index}", slot="x") for index, text in enumerate(spellings.split("|"))]
    [verdict] = validate(answers, schema={"x": Slot("single", "number", unit=unit)}, frozen=True)
    return [filler.value for filler in verdict.fillers + verdict.rejected]


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        ("€.75|EUR .75|0,75 €", "0.75 EUR"),
        ("Rs.40|40 rupees|INR 40", "40 INR"),
        ("-£12|£-12|−12 GBP|minus twelve pounds sterling", "-12 GBP"),
        ("-kr 90|kr -90", "-90 kr"),
        ("80,- €|€80", "80 EUR"),
        ("2,5 M€|2500k€|€2.5m", "2500000 EUR"),
        ("7 Swiss francs|CHF 7", "7 CHF"),
        ("$9 CAD|C$9|9 Canadian dollars", "9 CAD"),
        ("₹4,50,000|4.5 lakh INR", "450000 INR"),
        ("3万円|JPY 30,000", "30000 JPY"),
        ("4.125e3|4.125 × 10³|4.125x10^3|٤١٢٥|４１２５", "4125"),
        ("7 654,321", "7654.321"),
        ("10⁻²|0.01", "0.01"),
        ("half a million|500k|five hundred thousand", "500000"),
        ("three and a half million|3½ million", "3500000"),
        ("one thousand four hundred million|1.4bn", "1400000000"),
        ("three dozen|36", "36"),
        ("15‰|1.5%|150 basis points", "1.5 %"),
        ("3¾ in|3 3/4 inches|3-3/4 in|9.525 centimetres", "0.09525 m"),
        ("2 h 15 min|2h15m|2 hours and 15 minutes|2.25 hrs", "8100 s"),
        ("6'1\"|6′1″|6 ft 1 in|73 inches", "1.8542 m"),
        ("7 lb 8 oz|7 pounds 8 ounces|7.5 lbs", "3.401942775 kg"),
        ("1 year 6 months|18 months|18-month-old", "1.5 years"),
        ("37 years old|37-year-old|37", "37"),
        ("12 KW|12 kilowatts", "12000 W"),
        ("3 metric tons|3 tonnes|3 t", "3000 kg"),
        ("2m tonnes|2 Mt", "2000000000 kg"),
        ("32 degrees Fahrenheit|0° C|273.15 kelvin", "0 °C"),
        ("2 sq. km|200 ha|2 km2", "2000000 m²"),
        ("2 TiB|2048 GiB", "2199023255552 B"),
        ("36 km/h|10 metres per second", "10 m/s"),
    ],
)
def test_notations_of_one_value_merge(spellings, expected):
    assert list_values(spellings) == [expected]


@pytest.mark.parametrize(
    "filler",
    [
        "40 bps", "9 pts", "9 points", "24 fps", "300 calories", "8 barrels", "8 tons", "8 pounds", "3 gallons",
        "12 oz", "2 cups", "31 C", "88 F", "45 degrees", "70 pesos", "70 kr", "70 francs", "150 hp", "900 Ft",
        "6 nm", "50 cents", "200 ATMs",
    ],
)  # fmt: skip
def test_ambiguous_unit_stays_as_written(filler):
    assert list_values(filler) == [filler]


@pytest.mark.parametrize(
    ("filler", "unit", "expected"),
    [
        ("12", "km", "12000 m"),
        ("12", "employees", "12 employees"),
        ("12", "tons", "12 tons"),
        ("50", "F", "10 °C"),
        ("12 kg", "km", "12 kg"),
        ("$40", "CAD", "40 CAD"),
        ("$40", "EUR", "40 USD"),
        ("US$40", "CAD", "40 USD"),
        ("¥40", "CNY", "40 CNY"),
        ("40 kr", "NOK", "40 NOK"),
        ("40 kr", "EUR", "40 kr"),
        ("40 cents", "EUR", "0.4 EUR"),
        ("10 pounds", "GBP", "10 GBP"),
        ("10 pounds", "kg", "4.5359237 kg"),
        ("10 tons", "tonnes", "10000 kg"),
        ("10 tons", "kg", "10 tons"),
        ("10 oz", "g", "0.28349523125 kg"),
        ("10 oz", "troy ounces", "0.311034768 kg"),
        ("10 Calories", "kcal", "41840 J"),
        ("40 bps", "%", "0.4 %"),
        ("40 bps", "Mbps", "5 B/s"),
        ("4.5m", "EUR", "4500000 EUR"),
        ("4.5m", "employees", "4500000 employees"),
        ("4.5m", "ft", "4.5 m"),
        ("4.5m", "hours", "270 s"),
        ("256B", "kB", "256 B"),
        ("3 years old", "months", "3 years"),
    ],
)
def test_slot_unit_settles_a_filler(filler, unit, expected):
    assert list_values(filler, unit) == [expected]


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        ("2 million pounds|£2m", "2000000 GBP"),
        ("10 pounds|10 lb", "4.5359237 kg"),
        ("160 pounds|72.6 kg|72.6 kg", "72.6 kg"),
        ("4 tons|4000 kg", "4000 kg"),
        ("75 bps|0.75%", "0.75 %"),
        ("60 pesos|MXN 60", "60 MXN"),
        ("25 C|25 °C", "25 °C"),
        ("25 C|77 F", "25 °C"),
        ("9 pts|9 points", "9 points"),
        ("3 gal|3 gallons", "3 gal"),
        ("6.2m|6,200,000", "6200000"),
        ("6.2m|620 cm", "6.2 m"),
        ("($3.5 million)|$(3.5) million|-$3,500,000", "-3500000 USD"),
        ("420-|-420", "-420"),
    ],
)
def test_other_answers_settle_a_filler(spellings, expected):
    assert list_values(spellings) == [expected]


def test_bare_number_settles_no_unit():
    assert list_values("25 C|25 C|25") == ["25 C"]
    assert set(list_values("6.2m|6.2")) == {None, "6.2"}


def test_conflicting_answers_settle_no_unit():
    assert set(list_values("60 kr|SEK 60|NOK 60")) == {"60 kr", "60 SEK", "60 NOK"}


@pytest.mark.parametrize(
    "spellings",
    [
        "30 to 45|30–45|between 30 and 45|from thirty to 45",
        "$2-3 million|$2 million to $3 million",
        "over 8|more than eight|>8",
        "8+|at least 8|>= 8|8 or more",
        "(640)|640-",
        "4.5m",
        "1.5 B",
        "9/11",
        "1980s",
        "5 p.m.",
        "two thirds",
        "3千万",
        "7 ± 2",
        "2 min 3 h",
        "2 km 3 kg",
        "two million and a half",
        "1,400 full-time staff|1400 Full Time Staff",
    ],
)
def test_filler_without_one_exact_value_has_none(spellings):
    assert list_values(spellings) == [None]


@pytest.mark.parametrize(
    "spellings",
    [
        "3.1|3.14|3.12|3.1416",
        "$19.90|$19.94",
        "4.2 kg|4.24 kg",
        "13 s|12.6 s",
        "1500 m|1524 m",
        "2112 m|2112.01 m",
        "6 months|0.5 kg|$0.50",
        "8|>8|<8|8+|≤8|(8)|8!8|,8|8\"|8'|±8|#8",
        "3-4|3/4|3:4|3 4|3;4|3+4|(3)4|4-3",
        "-x 5|x 5|x (5)",
        "2|2 dozen|2 millones|2 mil|2 thirds",
        "9007199254740992 kB|9007199254740993 kB",
        "7 kg|7|7 m",
        "€4.6 billion|4612000000|£4.6 billion",
    ],
)
def test_different_values_stay_apart(spellings):
    assert len(list_values(spellings)) == len(spellings.split("|"))


@pytest.mark.parametrize(
    ("spellings", "expected"),
    [
        ("€27 billion|€27 billion|27104000000", "27000000000 EUR"),
        ("1.85 m|1.85 m|6 ft 1 in", "1.85 m"),
        ("38 °C|38 °C|100 °F", "38 °C"),
    ],
)
def test_rounded_value_is_supported_by_the_exact_one(spellings, expected):
    assert list_values(spellings) == [expected]


@pytest.mark.parametrize("unit", ["", "12", "million", "USD million", "k", "apples per tree"])
def test_invalid_slot_unit_is_refused(unit):
    with pytest.raises(ValueError, match=f"unit is {unit!r}"):
        check_unit(unit)


def test_plain_numbers_and_amounts_do_not_import_pint():
    code = """
import sys
from consense.core.text.values.numbers import is_number_refinement, parse_number_value
print([parse_number_value(text, None).form for text in ("12", "1,250.5", "$3m", "4%")])
print(is_number_refinement("1.2", "1.24"), "pint" in sys.modules)
"""
    output = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert output.splitlines() == ["['12', '1250.5', '3000000 USD', '4 %']", "False False"]
