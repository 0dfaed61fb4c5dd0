"""Parses numbers with magnitudes, currencies, units and percent signs.

A number's form is its plain decimal notation, then a space and its currency code or unit if it has one.
"""

import re
import unicodedata
from decimal import ROUND_HALF_UP, Context, Decimal
from functools import cache, lru_cache
from typing import Any

from consense.core.text.abbreviations import parse_table
from consense.core.text.values.readings import DECIMAL_COMMA, DECIMAL_POINT, ParsedValue, combine_readings

_CURRENCIES = parse_table("""
    $ us$ usd$ dollar dollars=USD, € euro euros=EUR, £ sterling=GBP, ¥ yen=JPY, yuan rmb cn¥=CNY, ₹ rs rupees=INR,
    c$ ca$ can$=CAD, a$ au$=AUD, nz$=NZD, hk$=HKD, s$=SGD, r$=BRL, mx$=MXN, ₩=KRW, ₽=RUB, ₺=TRY, ₪=ILS, ₿=XBT
""") | {
    "us dollars": "USD", "canadian dollars": "CAD", "australian dollars": "AUD", "pounds sterling": "GBP",
    "british pounds": "GBP", "swiss francs": "CHF", "japanese yen": "JPY",
}  # fmt: skip
_UNIT_SPELLINGS = parse_table("""
    % percent pct=%, kgs kilos=kg, m2 sqm=m², km2=km², m3=m³, sqft=ft², kph kmh=km/h, hrs=h, mins=min, secs=s,
    °c celsius=°C, °f fahrenheit=°F, people persons=
""") | {"per cent": "%", "degrees celsius": "°C", "degrees fahrenheit": "°F"}
_MAGNITUDE_WORDS = parse_table("""
    hundred=2, thousand=3, lakh=5, million millions mn mln mio=6, crore=7, billion billions bn bln=9, trillion tn trn=12
""")
_MAGNITUDE_LETTERS = {"k": 3, "m": 6, "mm": 6, "b": 9, "t": 12}
_SMALL_NUMERALS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety"""
_NUMERALS = dict(zip(_SMALL_NUMERALS.split(), (*range(20), *range(20, 100, 10)), strict=True))
_CANONICAL_UNITS = "m", "kg", "s", "°C", "m²", "m³", "m/s", "B", "B/s", "W", "J", "Pa", "Hz"
_UNITS_PER_YEAR = {"year": 1, "yr": 1, "month": 12}
_PREFIXABLE_UNITS = frozenset((
    "meter", "gram", "second", "liter", "byte", "bit", "watt", "watt_hour", "joule", "calorie", "pascal", "bar",
    "hertz",
))  # fmt: skip
_CASE_INSENSITIVE_SYMBOLS = frozenset(("km", "cm", "mm", "kg", "ft", "mi", "lb", "oz", "ha", "hr"))
_DATA_UNIT = re.compile(r"(?P<prefix>[KMGTP]i?|k(?=B)|[kmg](?=bps))(?P<unit>[Bb])(?P<rate>ps|/s)?")

_QUALIFIER = re.compile(r"^(?:about|approximately|approx\.?|around|roughly|circa|~|≈) ?", re.IGNORECASE)
_AGE_SUFFIX = re.compile(r"(?:[- ]years?|(?<=month)s?)[- ]old$", re.IGNORECASE)
_NUMBER = re.compile(
    r"(?P<sign>[-+]?)(?P<prefix>[^\d\s.,+-]{0,4}\.?) ?(?P<inner_sign>-?)"
    r"(?P<digits>\.?\d(?:[.,]?\d|[ ']\d{3}(?!\d))*+)(?:[eE](?P<exponent>[-+]?\d{1,2})(?!\d))?(?P<suffix>\D.*|)",
    re.ASCII,
)
_UNIT = re.compile(r"°?[^\W\d_]{1,20}[²³]?(?:/[^\W\d_]{1,10}[²³]?)?")
_NOTATIONS = (
    re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[, ']\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d+)?"),
    re.compile(r"(?:\d+|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,\d+)?"),
)
"""With a decimal point, and with a decimal comma."""
_TO_PLAIN_NOTATION = str.maketrans("", "", ", '"), str.maketrans(",", ".", ". '")
_FORM = re.compile(r"(-?\d+(?:\.\d+)?)(?: (\S+))?", re.ASCII)
# NFKC would convert 10² to 102, and 1½ to 11/2.
_COMPATIBLE_RUN = re.compile("[^²³¹º⁰-⁻¼-¾⅐-⅞]+")
_CHARACTER_REPLACEMENTS = str.maketrans(dict.fromkeys("‐‑‒–—−", "-") | {"’": "'", "º": "°"})
_EXACT, _CONVERTED = Context(prec=100), Context(prec=12)
_GROUPED_THOUSANDS = re.compile(r"\d,\d{3}(?![\d.,])")
_MAX_CHARS = 60


def parse_number_value(text: str, unit: str | None) -> ParsedValue | None:
    """Return the readings of `text` in a slot whose unit or currency is `unit`, or None if it is no number."""
    if not any(readings := parse_number(text)):
        return None
    value = combine_readings(DECIMAL_POINT, readings[0] or "", DECIMAL_COMMA, readings[1] or "")
    # "1,200" is read as in English, unless its system is known to use a decimal comma.
    is_grouped = value.alternatives and _GROUPED_THOUSANDS.search(text)
    return value._replace(form=value.alternatives[0][1]) if is_grouped else value


def parse_number(text: str) -> tuple[str | None, str | None]:
    """Return the form of `text` if the decimal mark is a point, and if it is a comma. None marks an invalid one."""
    if len(text) > _MAX_CHARS:
        return None, None
    if not text.isascii():
        text = _COMPATIBLE_RUN.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    text = " ".join(text.translate(_CHARACTER_REPLACEMENTS).strip('"“”,;:!?').split())
    text = _replace_numerals(_AGE_SUFFIX.sub("", _QUALIFIER.sub("", text)))
    if not (match := _NUMBER.fullmatch(text)):
        return None, None
    digits, prefix = match["digits"], match["prefix"]
    if prefix == ".":
        digits, prefix = f".{digits}", ""
    if not (scale := _parse_affixes(prefix, match["suffix"])):
        return None, None
    exponent, unit = scale[0] + int(match["exponent"] or 0), scale[1]
    sign = "-" if "-" in (match["sign"], match["inner_sign"]) else ""
    point, comma = (
        _format_quantity(Decimal(sign + digits.translate(table)).scaleb(exponent, _EXACT), unit)
        if notation.fullmatch(digits)
        else None
        for notation, table in zip(_NOTATIONS, _TO_PLAIN_NOTATION)
    )
    return point, comma


def _replace_numerals(text: str) -> str:
    """Replace the English numerals at the start of `text`, such as "two hundred and five", by digits."""
    words = text.replace("-", " ").split() if text[:1].isalpha() else []
    total = group = count = 0
    for word in map(str.lower, words):
        if (value := _NUMERALS.get(word)) is not None and (
            not count or group % 100 == 0 or (group % 100 >= 20 and group % 10 == 0 and value < 10)
        ):
            group += value
        elif word == "hundred" and 0 < group < 100:
            group *= 100
        elif word in _MAGNITUDE_WORDS and group:
            total, group = total + group * 10 ** int(_MAGNITUDE_WORDS[word]), 0
        elif word != "and" or not count or group % 100:
            break
        count += 1
    return " ".join([str(total + group), *words[count:]]) if count else text


@lru_cache(maxsize=4096)
def _parse_affixes(prefix: str, suffix: str) -> tuple[int, str] | None:
    """Return the power of ten and the currency or unit that surround a number, or None if they are other text."""
    currency, words = _find_currency(prefix), suffix.removeprefix("-").removesuffix(".").split()
    if prefix and not currency:
        return None
    exponent = 0
    while words and (magnitude := _MAGNITUDE_WORDS.get(words[0].lower().rstrip("."))):
        exponent, words = exponent + int(magnitude), words[1:]
    # In "5 m" and "5 K" the letter is a unit. In "$5m", "5M" and "5k" it is a magnitude.
    if words and (letter := words[0]).lower() in _MAGNITUDE_LETTERS and not exponent:
        is_attached = not suffix.startswith(" ")
        if (
            currency
            or _find_currency(" ".join(words[1:]))
            or letter in ("k", "M")
            or (is_attached and letter in ("K", "B"))
        ):
            exponent, words = _MAGNITUDE_LETTERS[letter.lower()], words[1:]
    unit = " ".join(words)
    if suffix_currency := _find_currency(unit):
        is_dollar = prefix == "$" and suffix_currency.endswith(("D", "MXN"))
        return (exponent, suffix_currency) if is_dollar or currency in (None, suffix_currency) else None
    if currency:
        return None if unit else (exponent, currency)
    if len(words) == 2 and (
        power := {"square": "²", "sq": "²", "cubic": "³"}.get(words[0].lower().rstrip("."))
    ):
        unit = words[1] + power
    if unit.lower() in ("am", "pm", "st", "nd", "rd", "th", "bc", "ad", *_NUMERALS):
        return None
    unit = _UNIT_SPELLINGS.get(unit.lower(), unit)
    return (exponent, unit) if unit in ("", "%") or _UNIT.fullmatch(unit) else None


def _find_currency(text: str) -> str | None:
    name = text.lower().replace(".", "")
    if name in _CURRENCIES or len(name) != 3:
        return _CURRENCIES.get(name)
    import pycountry

    # In lower case, most codes are words or units, such as "cup".
    is_code = text.isupper() or name.upper() in _CURRENCIES.values()
    return name.upper() if is_code and pycountry.currencies.get(alpha_3=name) else None


def _format_quantity(number: Decimal, unit: str) -> str:
    unit, factor, offset = _find_conversion(unit)
    if factor != 1 or offset:
        number = _CONVERTED.plus(number * factor + offset)
    return f"{_EXACT.plus(number).normalize(_EXACT):f} {unit}".rstrip()


@cache
def _load_unit_registry() -> Any:
    import pint

    return pint.UnitRegistry(non_int_type=Decimal)


@lru_cache(maxsize=4096)
def _find_conversion(unit: str) -> tuple[str, Decimal, Decimal]:
    """Return the canonical unit for `unit`, and the factor and offset of the conversion. Other nouns are kept."""
    if unit in ("", "%", *_CANONICAL_UNITS) or (unit.isupper() and _find_currency(unit)):
        return unit, Decimal(1), Decimal(0)
    if divisor := _UNITS_PER_YEAR.get(unit.lower().removesuffix("s")):  # An age.
        return "", Decimal(1) / divisor, Decimal(0)
    import pint

    quantity = _load_unit_registry().Quantity
    # Letter case is significant in symbols: nm and Nm, or Mbps and MBps.
    is_word = len(unit) > 2 and (unit.istitle() or unit.isupper())
    folded = unit.lower() if is_word or unit.lower() in _CASE_INSENSITIVE_SYMBOLS else unit
    for spelling in filter(_is_common_unit, dict.fromkeys((_expand_data_unit(unit), folded))):
        for target in _CANONICAL_UNITS:
            try:
                zero, one = (quantity(Decimal(value), spelling) for value in (0, 1))
                # Bytes and angles have no dimension, so their root units are compared.
                if one.to_root_units().units == quantity(Decimal(1), target).to_root_units().units:
                    offset = Decimal(zero.m_as(target))
                    return target, Decimal(one.m_as(target)) - offset, offset
            except pint.PintError, ValueError, TypeError, ArithmeticError:
                break
    return folded, Decimal(1), Decimal(0)


def _expand_data_unit(unit: str) -> str:
    """Return pint's spelling of a data size or rate, such as "Mbit/s" for "Mbps". Other units are unchanged."""
    if not (match := _DATA_UNIT.fullmatch(unit)):
        return unit
    prefix = "k" if match["prefix"] in "kK" else match["prefix"].capitalize()
    return prefix + ("B" if match["unit"] == "B" else "bit") + ("/s" if match["rate"] else "")


def _is_common_unit(unit: str) -> bool:
    """Return False if pint's reading of `unit` is improbable, such as millibarns for "mb" or picoinches for "pins"."""
    symbol = unit.partition("/")[0].rstrip("²³")
    return any(
        name not in ("barn", "parsec")
        and (not prefix or symbol.startswith(prefix) or name in _PREFIXABLE_UNITS or symbol in ("Mt", "Gt"))
        for prefix, name, _ in _load_unit_registry().parse_unit_name(symbol)[:1]
    )


def split_number_form(form: str) -> tuple[Decimal, str] | None:
    """Return the number and the unit of `form`, or None if it is not a number's."""
    match = _FORM.fullmatch(form) if len(form) < 2 * _MAX_CHARS else None
    return (Decimal(match[1]), match[2] or "") if match else None


def is_number_refinement(general: str, specific: str) -> bool:
    """Return whether the form `general` is `specific` without its unit, or rounded.

    A number counts as rounded if it has two or more significant digits, and either has decimals, is at least a
    million in whole thousands, or differs from a converted measurement only by the conversion's decimals.
    """
    first, second = split_number_form(general), split_number_form(specific)
    if not (first and second) or first[1] not in ("", second[1]):
        return False
    if first[0] == second[0]:
        return first[1] != second[1]
    _, digits, exponent = first[0].normalize(_EXACT).as_tuple()
    assert isinstance(exponent, int)
    is_converted = first[1] in _CANONICAL_UNITS and "." in specific
    is_rounded = exponent < 0 or is_converted or (exponent >= 3 and first[0].adjusted() >= 6)
    return (
        len(digits) >= 2
        and is_rounded
        and second[0].quantize(Decimal(1).scaleb(exponent), ROUND_HALF_UP, Context(prec=300)) == first[0]
    )
