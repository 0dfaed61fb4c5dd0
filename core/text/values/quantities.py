"""Reads one quantity: a signed number with its magnitude and its currency or unit, or a sum such as "1 h 45 min"."""

import re
from decimal import Decimal
from functools import lru_cache, reduce
from itertools import pairwise

from consense.core.text.values.currencies import list_currencies
from consense.core.text.values.numerals import (
    MAGNITUDE_WORDS,
    NUMBER_PATTERN,
    NUMERALS,
    normalize_characters,
    read_number,
    replace_numerals,
)
from consense.core.text.values.units import (
    EXACT,
    NO_UNIT,
    Unit,
    is_measurement,
    list_meanings,
    resolve_unit,
)

_MAGNITUDE_LETTERS = {
    letter: Decimal(10) ** power for letter, power in {"k": 3, "m": 6, "mm": 6, "b": 9, "t": 12}.items()
}
_CERTAIN_MAGNITUDES = frozenset(("k", " k", "K", "M", " M", "B"))
_POSSIBLE_MAGNITUDES = frozenset(("m", " K", " B", "b", " b", "T", " T", "MM", " MM"))
"""Letters, with the space before them, that are a magnitude or a unit. After a currency, all are magnitudes."""
_NON_UNITS = """am pm st nd rd th bc bce ad ce x e first half halves third thirds quarter quarters fourth fourths
    fifth fifths tenth tenths mil mill grand cr bio billionen billones max below above under over negative
    minus plus ish odd something or to and"""
_NON_UNIT_WORDS = frozenset((*_NON_UNITS.split(), *NUMERALS, *MAGNITUDE_WORDS))

QUANTITY = re.compile(
    r"(?P<sign>[-+]?+)(?! )(?P<prefix>(?i:rs|kr|fr)\.|[^\d\s.,+-]{0,4}(?<![^\W\d](?=\.))) ?(?P<inner_sign>-?)"
    rf"(?:{NUMBER_PATTERN})(?P<suffix>\D.*|)",
)
_TERM = re.compile(rf"(?:{NUMBER_PATTERN}) ?(?P<unit>[a-zA-Z]++)\.?,? ?(?:and )?")
_FEET_AND_INCHES = re.compile(r"""^(\d)' ?(\d\d?(?:\.\d+| \d/\d)?)(?:"|'')?$""")
_SUFFIX_SEPARATOR = re.compile(r"^-(?=\w)|^[.,]--?|(?<=[万萬億亿])|(?<=\b[kKmM])(?=[€£$])")
"""Matches in "5-km", "350,- €", "5万円" and "5k€"."""
_DECADE = re.compile(r"(?:1\d|20)\d0'?s")


type Quantity = tuple[Decimal, str]
"""A number and its canonical unit."""
type Readings = list[list[Quantity]]
"""The possible quantities with a decimal point, and those with a decimal comma."""


def read_quantity(text: str, unit: str | None) -> Readings:
    """Return the readings of the normalized `text` in a slot whose unit is `unit`."""
    match = QUANTITY.fullmatch(text := replace_numerals(text))
    if not match:
        return [[], []]
    sign, prefix, inner_sign, suffix = match.group("sign", "prefix", "inner_sign", "suffix")
    if suffix and _DECADE.fullmatch(text):
        return [[], []]
    if not (scales := _parse_affixes(sign + inner_sign, prefix, suffix, unit)):
        return _read_sum(text)
    return [
        [] if number is None else [(scale.convert_number(number), scale.symbol) for scale in scales]
        for number in read_number(match)
    ]


def _read_sum(text: str) -> Readings:
    """Return the readings of terms in decreasing units of one dimension, such as "6 lb 4 oz"."""
    text = _FEET_AND_INCHES.sub(r"\1 ft \2 in", text)
    terms, position = [], 0
    while term := _TERM.match(text, position):
        terms.append(term)
        position = term.end()
    if len(terms) < 2 or position < len(text):
        return [[], []]
    candidates = {unit for term in terms for unit in list_meanings(term["unit"])}
    sums: Readings = [[], []]
    # Each term's dimension is tried as the slot's, which settles the "m" of "1h 45m".
    for symbol in sorted({unit.symbol for unit in candidates if is_measurement(unit)} - {"°C", "%"}):
        units = [resolve_unit(term["unit"], Unit(symbol, Decimal(0))) or NO_UNIT for term in terms]
        if any(unit.symbol != symbol for unit in units):
            continue
        for quantities, numbers in zip(sums, zip(*map(read_number, terms))):
            amounts = [
                unit.convert_number(number) for unit, number in zip(units, numbers) if number is not None
            ]
            if len(amounts) == len(terms) and all(
                max(amount, smaller.factor) < larger.factor
                for amount, (larger, smaller) in zip(amounts[1:], pairwise(units))
            ):
                quantities.append((reduce(EXACT.add, amounts), symbol))
    return sums


@lru_cache(maxsize=4096)
def _parse_affixes(signs: str, prefix: str, suffix: str, unit: str | None) -> list[Unit]:
    """Return the units, scaled by sign and magnitude, that the text around a number may denote."""
    if len(signs) > 1:
        return []
    slot_unit = parse_slot_unit(unit) if unit else None
    words, multiplier = _SUFFIX_SEPARATOR.sub(" ", suffix).removesuffix(".").split(), Decimal(1)
    while words and (magnitude := MAGNITUDE_WORDS.get(words[0].lower().rstrip("."))):
        multiplier, words = multiplier * magnitude, words[1:]
    readings = [(multiplier, _combine_units(prefix, " ".join(words), slot_unit))]
    if words and multiplier == 1 and (magnitude := _MAGNITUDE_LETTERS.get(words[0].lower())):
        letter, noun = " " * suffix.startswith(" ") + words[0], " ".join(words[1:])
        scaled = magnitude, _combine_units(prefix, noun, slot_unit)
        is_money = prefix or list_currencies(noun or unit or "")
        is_slot_dimension = slot_unit and readings[0][1] and readings[0][1].symbol == slot_unit.symbol
        if not (is_money or noun or is_slot_dimension) and slot_unit and is_measurement(slot_unit):
            readings = []  # With the unit km, "10K" is 10 km more often than 10,000.
        elif is_money or (letter in _CERTAIN_MAGNITUDES and not is_slot_dimension):
            readings = [scaled]
        elif letter in _POSSIBLE_MAGNITUDES and not is_slot_dimension:
            if not noun:
                readings = [scaled] if slot_unit and not is_measurement(slot_unit) else [*readings, scaled]
            elif list_meanings(noun) or scaled[1] in (NO_UNIT, slot_unit):
                readings = [scaled]
    return [scale.multiply_factor(-factor if signs == "-" else factor) for factor, scale in readings if scale]


def _combine_units(prefix: str, suffix: str, slot_unit: Unit | None) -> Unit | None:
    """Return the unit of a number between the currency `prefix` and the unit `suffix`, or None if they conflict."""
    if _is_modifier(suffix) or (prefix and not list_currencies(prefix)):
        return None
    if not (prefix and suffix):
        return resolve_unit(prefix or suffix, slot_unit) if prefix or suffix else slot_unit or NO_UNIT
    shared = set(list_meanings(prefix)) & set(list_meanings(suffix))
    return next(
        (unit for text in (prefix, suffix) if (unit := resolve_unit(text, slot_unit)) in shared), None
    )


def _is_modifier(suffix: str) -> bool:
    """Return whether `suffix` changes the value of the preceding number, instead of naming its unit."""
    word = suffix.lower().replace(".", "")
    return word in _NON_UNIT_WORDS or word.startswith(tuple("十百千兆")) or word.endswith("-")


def parse_slot_unit(unit: str) -> Unit:
    """Return the unit that a slot declares as `unit`.

    Raises:
        ValueError: If `unit` is not a currency, a known unit or one noun.
    """
    spelling = normalize_characters(unit)
    meanings = list_meanings(spelling)
    parsed = meanings[0] if len(meanings) == 1 else resolve_unit(spelling)
    if not parsed or _is_modifier(spelling) or spelling in ("k", "M"):
        raise ValueError(
            f'unit is {unit!r}; it must be a currency such as "USD", a unit such as "km" or "metric tons", or one '
            'noun such as "employees", without a magnitude such as "million"'
        )
    return parsed
