"""The forms of numbers, amounts of money and measurements, and their comparison.

A number's form is its plain decimal notation, then a space and its currency code or unit if it has one. Other
numeric fillers have a form that is no number's: `(5 USD)` if its sign is uncertain, `>5` for a bound, `5..10` for a
range, and the text in brackets for the rest.
"""

import re
from decimal import ROUND_HALF_UP, Context, Decimal

from consense.core.text.abbreviations import parse_table
from consense.core.text.values.numerals import normalize_characters, replace_numerals
from consense.core.text.values.quantities import QUANTITY, Readings, parse_slot_unit, read_quantity
from consense.core.text.values.readings import (
    DECIMAL_COMMA,
    DECIMAL_POINT,
    READING_SEPARATOR,
    ParsedValue,
    combine_readings,
)
from consense.core.text.values.units import (
    EXACT,
    fold_unit_case,
    is_ambiguous_unit,
    list_customary_units,
    list_meanings,
)

_APPROXIMATION = re.compile(
    r"(?:about|approximately|approx\.?|around|roughly|circa|exactly|~|≈) ?", re.IGNORECASE
)
_UNCERTAIN_SIGN = re.compile(r"([^\d()]{0,5})\(([^()]++)\)(\D*)|- (.+)|(.+)-")
_BOUNDS = parse_table("""
    > over above more_than greater_than=>, < under below less_than fewer_than=<,
    + ≥ at_least or_more plus=≥, ≤ at_most up_to or_less or_fewer=≤
""")
_BOUND = re.compile(
    r"([<>≤≥]|over|above|under|below|(?:more|greater|less|fewer) than|at least|at most|up to) ?(.+)"
    r"|(.+?) ?(\+|\bplus|\bor (?:more|less|fewer))((?: \D+)?)",
    re.IGNORECASE,
)
_RANGE = re.compile(
    r"between (.+?) and (.+)|(?:from )?(.+?)(?: to | ?[-~](?!(?<=[a-z]-)[a-z]) ?|\.\.)(.+)", re.IGNORECASE
)
_NUMERIC_START = re.compile(r"\W*+[^\W\d]{0,4}+\W*+\d")
_INSIGNIFICANT_PUNCTUATION = re.compile(r"(?<=\d),(?=\d{3}(?!\d))|\.$")
_WORD_HYPHEN = re.compile(r"(?<=\w)-(?=[^\W\d])")
_FORM = re.compile(r"(-?[0-9]+(?:\.[0-9]+)?)(?: (\S+))?")
_GROUPED_THOUSANDS = re.compile(r"\d,\d{3}(?![\d.,])")
_TERMINATING, _GUARDED, _REPEATING, _INVERTED = (Context(prec=digits) for digits in (80, 90, 12, 10))
_MAX_CHARS = 60


def check_unit(unit: str) -> None:
    """Raise ValueError if a slot cannot have the unit `unit`."""
    parse_slot_unit(unit)


def parse_number_value(text: str, unit: str | None) -> ParsedValue | None:
    """Return the readings of `text` in a slot whose unit or currency is `unit`, or None if it is not numeric."""
    text = _normalize_text(text)
    for read_forms in _READERS if len(text) <= _MAX_CHARS else ():
        point, comma = read_forms(text, unit)
        if point or comma:
            break
    else:
        return _keep_text(text) if _NUMERIC_START.match(text) else None
    value = combine_readings(DECIMAL_POINT, point, DECIMAL_COMMA, comma)
    # "1,200" is read as in English, unless its system is known to use a decimal comma.
    if value.alternatives and _GROUPED_THOUSANDS.search(text):
        value = value._replace(form=point)
    return value._replace(needs_context=True) if list_interpretations(point or comma) else value


def parse_number(text: str) -> tuple[str | None, str | None]:
    """Return the form of `text` if the decimal mark is a point, and if it is a comma. None marks an invalid one."""
    if len(text) > _MAX_CHARS:
        return None, None
    point, comma = (
        forms.partition(READING_SEPARATOR)[0] or None for forms in _read_exact(_normalize_text(text), None)
    )
    return point, comma


def _normalize_text(text: str) -> str:
    text = normalize_characters(text).rstrip(",;:!?")
    if text.startswith('"'):
        text = text[1:].removesuffix('"')
    return text[match.end() :] if (match := _APPROXIMATION.match(text)) else text


def _keep_text(text: str) -> ParsedValue:
    """Return the form of an unparsed `text`. It keeps the punctuation, which may be a sign or an operator."""
    words = _WORD_HYPHEN.sub(" ", _INSIGNIFICANT_PUNCTUATION.sub("", text)).split()
    return ParsedValue(f"[{' '.join(map(fold_unit_case, words))}]")


def _read_exact(text: str, unit: str | None) -> list[str]:
    return _format_readings(read_quantity(text, unit))


def _read_uncertain_sign(text: str, unit: str | None) -> list[str]:
    """Read an accountant's negative number, such as "$(5)", "5-" or "- 5", whose punctuation may also mean nothing."""
    match = _UNCERTAIN_SIGN.fullmatch(text)
    if not match or "-" in (unsigned := "".join(match.groups(""))):
        return ["", ""]
    return _format_readings(read_quantity(unsigned, unit), "(", ")")


def _read_bound(text: str, unit: str | None) -> list[str]:
    if not (match := _BOUND.fullmatch(text.replace(">=", "≥").replace("<=", "≤"))):
        return ["", ""]
    operator = _BOUNDS[(match[1] or match[4]).casefold().replace(" ", "_")]
    return _format_readings(read_quantity(match[2] or match[3] + match[5], unit), operator)


def _read_range(text: str, unit: str | None) -> list[str]:
    """Read a range such as "$5-10 million", whose endpoints may share a currency, a magnitude and a unit."""
    match = _RANGE.fullmatch(text)
    endpoints = (
        [QUANTITY.fullmatch(replace_numerals(part)) for part in match.groups() if part] if match else []
    )
    if not endpoints or not (low := endpoints[0]) or not (high := endpoints[1]):
        return ["", ""]
    low_text = low[0] + ("" if low["suffix"] else high["suffix"])
    high_text = ("" if high["prefix"] else low["prefix"]) + high[0]
    return [
        f"{_format_quantity(lows[0][0], '')}..{_format_quantity(*highs[0])}"
        if len(lows) == len(highs) == 1 and lows[0][1] == highs[0][1] and lows[0] < highs[0]
        else ""
        for lows, highs in zip(read_quantity(low_text, unit), read_quantity(high_text, unit))
    ]


_READERS = _read_exact, _read_uncertain_sign, _read_bound, _read_range


def _format_readings(readings: Readings, prefix: str = "", suffix: str = "") -> list[str]:
    point, comma = readings
    forms = [
        READING_SEPARATOR.join([prefix + _format_quantity(*quantity) + suffix for quantity in quantities])
        for quantities in ([point] if point == comma else readings)
    ]
    return [forms[0], forms[-1]]


def _format_quantity(number: Decimal, symbol: str) -> str:
    """Return the form of `number` of the unit `symbol`, which is exact unless its decimals do not terminate."""
    rounded = _TERMINATING.normalize(number)
    if rounded != number and rounded != _GUARDED.plus(number):
        rounded = _REPEATING.normalize(number)
    return f"{rounded:f} {symbol}".rstrip()


def split_number_form(form: str) -> tuple[Decimal, str] | None:
    """Return the number and the unit of `form`, or None if it is not a number's."""
    match = _FORM.fullmatch(form) if len(form) < 2 * _MAX_CHARS else None
    return (Decimal(match[1]), match[2] or "") if match else None


def list_interpretations(form: str) -> list[str]:
    """Return the forms that `form` may stand for if its unit or its sign is ambiguous, and otherwise none."""
    if form.startswith("(") and split_number_form(form[1:-1]):
        return [f"-{form[1:-1]}"]
    if " " not in form or not (parts := split_number_form(form)) or not is_ambiguous_unit(parts[1]):
        return []
    return [_format_quantity(unit.convert_number(parts[0]), unit.symbol) for unit in list_meanings(parts[1])]


def is_number_refinement(general: str, specific: str) -> bool:
    """Return whether the form `general` is `specific` without its unit, or rounded.

    A number counts as rounded if it has two or more significant digits, and either is at least a million in whole
    thousands, or differs from a converted measurement only by the conversion's digits. The exact number may lack
    the unit of the rounded one.
    """
    first, second = split_number_form(general), split_number_form(specific)
    if not (first and second) or (first[1] and second[1] and first[1] != second[1]):
        return False
    if first[0] == second[0]:
        return bool(second[1]) and not first[1]
    _, digits, exponent = first[0].normalize(EXACT).as_tuple()
    assert isinstance(exponent, int)
    return (
        len(digits) >= 2
        and second[0].quantize(Decimal(1).scaleb(exponent), ROUND_HALF_UP, Context(prec=300)) == first[0]
        and (
            (exponent >= 3 and first[0].adjusted() >= 6) or (first[1] == second[1] and _is_converted(*second))
        )
    )


def is_written_in_full(text: str) -> bool:
    """Return whether a number in whole thousands has its zeros in `text`, so that it is exact, unlike "1.5 million"."""
    return "000" in text


def is_rounding(general: str, specific: str) -> bool:
    """Return whether the form `general` is a different number than `specific`, with fewer significant digits."""
    first, second = split_number_form(general), split_number_form(specific)
    return bool(first and second and _count_digits(first[0]) < _count_digits(second[0]))


def _is_converted(number: Decimal, symbol: str) -> bool:
    """Return whether `number` of `symbol` is much shorter in a customary unit, as 1.8288 m is in inches."""
    digit_count = min(_count_digits(number), _INVERTED.prec)
    if digit_count < 4 or number == number.to_integral_value():
        return False
    return any(
        _count_digits(_INVERTED.divide(EXACT.subtract(number, unit.offset), unit.factor))
        <= max(digit_count - 3, digit_count // 2)
        for unit in list_customary_units(symbol)
    )


def _count_digits(number: Decimal) -> int:
    return len(number.normalize(EXACT).as_tuple().digits)
