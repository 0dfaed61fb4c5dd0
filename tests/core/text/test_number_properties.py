"""Random quantities in many notations get their true value or none, and different ones never merge."""

import random
from decimal import Decimal
from typing import NamedTuple

import pytest
from helpers import make_answer

from consense.core.text.values.numbers import parse_number, parse_number_value
from consense.stream.api import Slot, validate

TEMPLATES = {
    "": {"{}": "1", "about {}": "1", "{} thousand": "1e3", "{}k": "1e3", "{} dozen": "12"},
    "USD": {"${}": "1", "USD {}": "1", "{} US dollars": "1", "US${}K": "1e3"},
    "EUR": {"€{}": "1", "{} €": "1", "{} euros": "1", "EUR {} thousand": "1e3"},
    "CAD": {"C${}": "1", "${} CAD": "1"},
    "%": {"{}%": "1", "{} per cent": "1", "{}‰": "0.1", "{} basis points": "0.01"},
    "m": {"{} m": "1", "{} metres": "1", "{}km": "1e3", "{} cm": "0.01", "{} Kilometers": "1e3"},
    "kg": {"{} kg": "1", "{} grams": "0.001", "{} metric tons": "1e3"},
    "s": {"{} seconds": "1", "{} min": "60", "{} hours": "3600", "{} ms": "0.001"},
    "W": {"{} W": "1", "{} KW": "1e3", "{} megawatts": "1e6"},
    "years": {"{} years": "1", "{} yrs": "1"},
}
"""By canonical unit, the factor of each template."""
VAGUE_TEMPLATES = "over {}", "<{}", "{}+", "up to {}", "{} or so", "{} ± 1"
ARABIC_DIGITS = str.maketrans("0123456789.", "٠١٢٣٤٥٦٧٨٩٫")
FRACTIONS = {Decimal("0.25"): ("¼", " 1/4"), Decimal("0.5"): ("½", " 1/2"), Decimal("0.75"): ("¾", " 3/4")}


class Spelling(NamedTuple):
    text: str
    value: str | None
    is_ambiguous: bool = False


def spell_digits(number, rng):
    """Return a random notation of the positive `number`, and whether its separator has two readings."""
    plain, grouped = f"{number:f}", f"{number:,f}"
    notations = [
        plain,
        plain.removeprefix("0"),
        plain.translate(ARABIC_DIGITS),
        grouped,
        grouped.replace(",", "\u202f"),
        grouped.replace(",", "'"),
        f"{number:e}",
        *(f"{int(number) or ''}{fraction}".strip() for fraction in FRACTIONS.get(number % 1, ())),
    ]
    # An unknown system's "1,234" is read as in English.
    if number.as_tuple().exponent != -3:
        notations.append(grouped.translate(str.maketrans(",.", ".,")))
    text = rng.choice(notations)
    whole, _, decimals = text.replace("٫", ".").partition(".")
    return text, whole.isdecimal() and len(whole) <= 3 and decimals.isdecimal() and len(decimals) == 3


def spell_quantity(number, unit, rng):
    """Return a random spelling of `number` of `unit`, by a template in which its decimals terminate."""
    template, factor = rng.choice(list(TEMPLATES[unit].items()))
    scaled = (abs(number) / Decimal(factor)).normalize()
    if len(scaled.as_tuple().digits) > 12:
        return spell_quantity(number, unit, rng)
    digits, is_ambiguous = spell_digits(scaled, rng)
    sign = rng.choice("-−") if number < 0 else ""
    is_sign_inside = template.startswith("about") or rng.random() < 0.5
    text = template.format(sign + digits) if is_sign_inside else sign + template.format(digits)
    return Spelling(text, f"{number.normalize():f} {unit}".strip(), is_ambiguous)


def generate_key(rng):
    """Return spellings of similar but different values below a million, where none is a rounding of another."""
    number = Decimal(rng.randrange(1, 4000)) / rng.choice([1, 4, 10, 100, 1000])
    numbers = number, -number, number * 10, number * 100, number + Decimal("0.01"), round(number, 1) + 1
    # A bare number is the same value as that number with a unit.
    units = [""] if rng.random() < 0.25 else rng.sample([unit for unit in TEMPLATES if unit], 2)
    spellings = [spell_quantity(number, unit, rng) for number in numbers for unit in units for _ in range(2)]
    if not (exact := spellings[0]).text.startswith("about"):
        spellings += [Spelling(template.format(exact.text), None) for template in VAGUE_TEMPLATES]
    return spellings


@pytest.mark.parametrize("seed", range(4))
def test_quantities_get_their_true_value_and_never_merge_with_another(seed):
    rng = random.Random(seed)
    keys = {f"entity{index}": generate_key(rng) for index in range(100)}
    # A notation is learned for a system, so each system gives one answer.
    answers = [
        make_answer(spelling.text, f"{entity}/{index}", slot="x", entity=entity)
        for entity, spellings in keys.items()
        for index, spelling in enumerate(spellings)
    ]
    verdicts = validate(answers, schema={"x": Slot("list", "number")}, frozen=True)
    checked_count = 0
    for verdict in verdicts:
        for filler in verdict.fillers + verdict.rejected:
            members = [keys[verdict.entity][int(system.partition("/")[2])] for system in filler.systems]
            assert len({member.value or member.text for member in members}) == 1, members
            is_ambiguous = all(member.is_ambiguous for member in members)
            assert filler.value == members[0].value or (is_ambiguous and filler.value is None), members
            checked_count += len(members)
    assert checked_count == len(answers)


@pytest.mark.parametrize(
    ("larger", "smaller", "ratio", "factor", "unit"),
    [
        ("h", "min", 60, "60", "s"),
        ("minutes", "seconds", 60, "1", "s"),
        ("ft", "in", 12, "0.0254", "m"),
        ("lb", "oz", 16, "0.028349523125", "kg"),
        ("stone", "pounds", 14, "0.45359237", "kg"),
    ],
)
def test_compound_units_are_summed(larger, smaller, ratio, factor, unit):
    rng = random.Random(0)
    for _ in range(50):
        first, second, space = rng.randrange(1, 30), rng.randrange(1, ratio), rng.choice(["", " "])
        text = f"{first}{space}{larger}{rng.choice([' ', ', ', ' and '])}{second}{space}{smaller}"
        expected = ((first * ratio + second) * Decimal(factor)).normalize()
        assert parse_number_value(text, None).form == f"{expected:f} {unit}", text


def test_random_token_sequences_do_not_raise():
    rng = random.Random(0)
    tokens = """0 1 12 500 . , - + ( ) / ' " ^ e ½ ² ° % $ kr m K B h min ft oz per sq cubıc to and a half one hundred
        million minus over tons pounds ٣ 万 deg old"""
    parsed_count = 0
    for _ in range(20_000):
        chosen = rng.choices(tokens.split(), k=rng.randrange(1, 6))
        text = "".join(token + rng.choice(["", " "]) for token in chosen)
        value = parse_number_value(text, rng.choice([None, "USD", "kg", "°F", "points"]))
        assert value is None or value.form, text
        parsed_count += any(parse_number(text))
    assert parsed_count > 500
