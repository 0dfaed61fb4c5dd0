"""Fillers that resemble a rounding, a magnitude or a name of another value."""

import pytest
from helpers import make_answer

from consense.stream.api import Slot, validate


def list_accepted(slot, fillers):
    answers = [make_answer(filler, f"s{index}", slot="s") for index, filler in enumerate(fillers)]
    [verdict] = validate(answers, schema={"s": slot})
    return [(filler.value, len(filler.systems)) for filler in verdict.fillers]


@pytest.mark.parametrize(
    ("majority", "expected"),
    [(2_700_000, ("2700000", 3)), ("2,700,000.00", ("2700000", 3)), ("2.7 million", ("2731000", 5))],
)
def test_only_a_magnitude_makes_a_number_rounded(majority, expected):
    assert list_accepted(Slot("single", "number"), [majority] * 3 + ["2,731,000"] * 2) == [expected]


@pytest.mark.parametrize(
    ("filler", "unit", "value"), [("5K", "km", None), ("64M", "MB", None), ("5K", "EUR", "5000 EUR")]
)
def test_letter_is_no_magnitude_of_a_measurement(filler, unit, value):
    assert list_accepted(Slot("single", "number", unit=unit), [filler]) == [(value, 1)]


@pytest.mark.parametrize(
    ("slot_type", "fillers", "expected"),
    [
        ("boolean", ["No, it is private.", "Answer: no", "disabled"], ("false", 3)),
        ("boolean", ["Yes, but only in part"], (None, 1)),
        ("date", ["1988.0", "1988 [2]", "1988"], ("1988", 3)),
        ("place", ["Georgia"], (None, 1)),
        ("country", ["Georgia"], ("GE", 1)),
        ("person", ["Odile Marsh", "Odile Marsh", "Odile Marsh Foundation", "not Odile Marsh"], (None, 2)),
    ],
)
def test_value_and_support(slot_type, fillers, expected):
    assert list_accepted(Slot("single", slot_type), fillers) == [expected]


@pytest.mark.parametrize("spelling", ["**Ghent**", '"Ghent"', "Gh\u200bent"])
def test_verdict_has_the_spelling_without_markup(spelling):
    [verdict] = validate([make_answer(spelling, "a"), make_answer(spelling, "b"), make_answer("Ghent", "c")])
    assert [(filler.filler, filler.systems) for filler in verdict.fillers] == [("Ghent", ["a", "b", "c"])]
