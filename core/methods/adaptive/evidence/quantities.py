"""Compares a filler that is a number or a date with those in a passage. `parse_value` reads both."""

import re
from collections.abc import Iterator
from decimal import Decimal
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from consense.core.methods.adaptive.evidence.tokens import analyze_chunk
from consense.core.text import english, token_types
from consense.core.text.analysis import detect_language
from consense.core.text.forms import is_refinement, parse_value
from consense.core.text.lexicon import LanguageResources
from consense.core.text.normalization import MAX_NAME_CHARS
from consense.core.text.numeric_expressions import RANGE_SEPARATOR
from consense.core.text.values.dates import DATE_FORM, is_month_name
from consense.core.text.values.numbers import list_interpretations, split_number_form
from consense.core.text.values.readings import READING_SEPARATOR

_DATE, _NUMBER = ("date",), ("number",)
_YEAR = re.compile(r"[12]\d{3}(?!\d)")
_DIGIT = re.compile(r"\d")
_TIME_OF_DAY = re.compile(r"(?<=\d{4}-\d\d-\d\d)[T ]\d\d:\S*")
# Brackets, quotation marks, and the dash of a range such as 942-980.
_SEPARATOR = re.compile(r"""[][()"“”;*†–—-](?:(?<!-)|-|(?<=\d{3}-)(?=\d{3}|[A-Z]))""")
_NUMERAL_TYPES = frozenset((token_types.NUMBER, token_types.DAY, token_types.YEAR))
# These patterns match the codes of `_classify_word`.
_DATE_RUN = re.compile("[nxm](?:c?[nxm]){0,2}")
_POSSIBLE_MONTH = re.compile("w(?:(?=c?[nx])|(?<=[nx]w)|(?<=[nx]cw))")
_NUMBER_RUN = re.compile("n(?:c?[ns]){0,7}")
_MEASUREMENT_RUN = re.compile("u?[nx](?:c?[ns]){0,7}[uw]{0,2}")
_UNITLESS_NUMBER = re.compile(r"(?:[A-Z]{0,3}[^\w\s]+)?\d[\d.,']*+(?:[kKmMB]|bn|mn)?[.,:!?]*")
_MAX_WORD_CHARS = 40
_MAX_ROUNDING_ERROR = Decimal("0.05")


class _Relation(IntEnum):
    """How a value in a passage relates to the filler. Of several readings, the least applies."""

    SAME, LESS_PRECISE, INCOMPARABLE, DIFFERENT = range(4)


class Quantity(NamedTuple):
    """A number or a date: `types` is ("number",) or ("date",), and `readings` are its possible forms."""

    types: tuple[str, ...]
    readings: tuple[str, ...]


class FillerMatch(NamedTuple):
    """How a passage gives a filler.

    Attributes:
        spelling: The passage's words for the filler, or "" if they are not known.
        coverage: 1 for the same value, 0.5 for a less precise date, and 0 for neither.
        has_other_values: Whether the passage has only other numbers or dates.
        alternative: The text of those that are comparable with the filler and differ from it.
    """

    spelling: str = ""
    coverage: float = 0.0
    has_other_values: bool = False
    alternative: str = ""


@lru_cache(maxsize=50_000)
def _parse_readings(
    text: str, types: tuple[str, ...], resources: LanguageResources, unit: str | None
) -> tuple[str, ...]:
    value = parse_value(_TIME_OF_DAY.sub("", text), types, resources, unit)
    forms = READING_SEPARATOR.join([value.form, *(form for _, form in value.alternatives)]).split(
        READING_SEPARATOR
    )
    if value.needs_context:
        forms += [meaning for form in forms for meaning in list_interpretations(form)]
    is_valid = DATE_FORM.fullmatch if types == _DATE else split_number_form
    return tuple(dict.fromkeys(form for form in forms if form and is_valid(form)))


@lru_cache(maxsize=20_000)
def parse_quantity(
    text: str, types: tuple[str, ...], unit: str | None, resources: LanguageResources
) -> Quantity | None:
    """Return the filler `text` as a date or a number, or None if it is neither in a slot of `types` and `unit`."""
    is_untyped = types in ((), ("text",)) and _DIGIT.search(text)
    for candidate in (_DATE, _NUMBER):
        if (is_untyped or candidate[0] in types) and (
            readings := _parse_readings(text, candidate, resources, unit)
        ):
            return Quantity(candidate, readings)
    return None


@lru_cache(maxsize=100_000)
def _classify_word(word: str) -> str:
    """Return the code of `word`: "n" for a number, "x" a word that contains one, "s" a magnitude, "c" a connector,
    "u" a currency, and otherwise "w".
    """
    if _DIGIT.search(word):
        return "n" if _UNITLESS_NUMBER.fullmatch(word) else "x"
    if word in ("of", "de", "the", "and"):
        return "c"
    type_code = english.classify_token(english.split_tokens(word)[0])
    if type_code in _NUMERAL_TYPES:
        return "n" if len(english.split_tokens(word.rstrip(".,:!?"))) == 1 else "x"
    if type_code == token_types.SCALE:
        return "s"
    return "u" if len(word) <= 3 and (word.isupper() or not word.isalpha()) else "w"


def _list_values(
    quantity: Quantity, passage: str, unit: str | None, resources: LanguageResources
) -> Iterator[tuple[str, tuple[str, ...]]]:
    """Yield the text and the readings of each value in `passage` that has the type of `quantity`."""
    if detect_language(passage) == "ja":
        for expression in sorted(analyze_chunk(passage, resources).numbers):
            for form in expression.split(RANGE_SEPARATOR):
                if (DATE_FORM.fullmatch if quantity.types == _DATE else split_number_form)(form):
                    yield "", (form,)
        return
    if quantity.types == _DATE and not _DIGIT.search(passage):
        return
    # "95 BC" is not the year 95.
    words = _SEPARATOR.sub(" | ", passage).replace(" BC", "BC").split()
    codes, position = "".join([_classify_word(word[:_MAX_WORD_CHARS]) for word in words]), 0
    if quantity.types == _DATE:
        pattern = _DATE_RUN
        codes = _POSSIBLE_MONTH.sub(
            lambda match: "m" if is_month_name(words[match.start()].rstrip(",:!?")) else "w", codes
        )
    else:
        # The words after a number matter only if the filler has a unit to compare them with.
        pattern = _MEASUREMENT_RUN if " " in quantity.readings[0] else _NUMBER_RUN
    # Only for such a filler is a short number read as a year.
    is_early_date = quantity.types == _DATE and quantity.readings[0].startswith("0")
    while run := pattern.search(codes, position):
        position = run.start() + 1
        for end in range(run.end(), run.start(), -1):
            text = " ".join(words[run.start() : end]).rstrip(".,:!?")
            if codes[end - 1] == "c" or len(text) > MAX_NAME_CHARS:
                continue
            if is_early_date and len(text) == 3 and text.isdecimal():
                text = text.zfill(4)
            if readings := _parse_readings(text, quantity.types, resources, unit):
                position = end
                yield text, readings
                break


def match_quantity(
    quantity: Quantity, passage: str, unit: str | None, resources: LanguageResources
) -> FillerMatch:
    """Search `passage` for the filler `quantity` of a slot whose unit is `unit`."""
    is_date, partial_spelling, others = quantity.types == _DATE, None, []
    compare_forms = _compare_dates if is_date else _compare_numbers
    for text, readings in _list_values(quantity, passage, unit, resources):
        relation = min([compare_forms(form, reading) for form in quantity.readings for reading in readings])
        if relation == _Relation.SAME:
            return FillerMatch(text, 1.0)
        if relation == _Relation.LESS_PRECISE:
            partial_spelling = partial_spelling or text
        others.append(text if relation == _Relation.DIFFERENT and (is_date or not _YEAR.match(text)) else "")
    if partial_spelling is not None:
        return FillerMatch(partial_spelling, 0.5)
    alternatives = list(filter(None, others))
    # The filler may be computed from several numbers.
    is_unambiguous = is_date or len(alternatives) == 1
    return FillerMatch("", 0.0, bool(others), " ".join(alternatives) if is_unambiguous else "")


def _compare_dates(filler: str, value: str) -> _Relation:
    """Compare two date forms. They differ if they do in a field that both have."""
    fields = {*filler.split(), *value.split()}
    if len({field[0] if field[0] in "md" else "y" for field in fields}) < len(fields):
        return _Relation.DIFFERENT
    if filler == value or is_refinement(filler, value, _DATE):
        return _Relation.SAME
    return _Relation.LESS_PRECISE if is_refinement(value, filler, _DATE) else _Relation.INCOMPARABLE


@lru_cache(maxsize=50_000)
def _split_number(form: str) -> tuple[Decimal, str, tuple[int, ...], Decimal]:
    """Return the number of `form`, its unit, its significant digits, and the place value of the last of them."""
    number, unit = split_number_form(form) or (Decimal(), "")
    _, digits, exponent = number.normalize().as_tuple()
    return number, unit, digits, Decimal(1).scaleb(int(exponent))


def _compare_numbers(filler: str, value: str) -> _Relation:
    """Compare two number forms. They are the same if one is the other, rounded or without its unit."""
    number, unit, digits, step = _split_number(filler)
    other_number, other_unit, other_digits, other_step = _split_number(value)
    if unit and other_unit and unit != other_unit:
        return _Relation.INCOMPARABLE
    error, size = abs(number - other_number), max(abs(number), abs(other_number))
    # A small count, such as an age, is exact.
    is_exact = size < 100 and not unit and min(step, other_step) >= 1
    if error <= (0 if is_exact else max(step, other_step) / 2):
        return _Relation.SAME if error <= size * _MAX_ROUNDING_ERROR else _Relation.INCOMPARABLE
    # Equal digits may be one value in two scales. A bare filler may be an amount in any currency.
    is_same_unit = unit == other_unit or (not unit and len(other_unit) == 3 and other_unit.isupper())
    return _Relation.DIFFERENT if is_same_unit and digits != other_digits else _Relation.INCOMPARABLE
