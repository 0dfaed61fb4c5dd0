"""Reads numbers without a unit: digits in either decimal notation, fractions, and English numerals."""

import math
import re
import unicodedata
from decimal import Decimal

from consense.core.text.abbreviations import parse_table
from consense.core.text.values.units import EXACT

MAGNITUDE_WORDS = {
    word: Decimal(multiplier)
    for word, multiplier in parse_table("""
        dozen=12, hundred=1e2, thousand thousands=1e3, 万 萬=1e4, lakh lakhs lac lacs=1e5, crore crores=1e7,
        million millions millionen millón millones milhão milhões milione milioni miljoen mn mln mio=1e6, 億 亿=1e8,
        billion billions bn bln bil milliard milliards milliarde milliarden miliardi miljard mrd mld=1e9,
        trillion trillions tn trn=1e12, quadrillion=1e15
    """).items()
}
_SMALL_NUMERALS = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
    sixteen seventeen eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety"""
NUMERALS = dict(zip(_SMALL_NUMERALS.split(), (*range(20), *range(20, 100, 10)), strict=True))
NUMBER_PATTERN = (
    r"10\^(?P<power>[-+]?\d{1,2})(?!\d)|(?:(?P<whole>\d++)[ -])?(?P<numerator>\d++)/(?P<denominator>\d++)"
    r"|(?P<digits>\.?\d++(?:[.,]\d++|[ ']\d{3}(?!\d))*+)"
    r"(?:(?:[eE]| ?[x×*·] ?10\^)(?P<exponent>[-+]?\d{1,2})(?!\d))?"
)
"""An unsigned number, whose match `read_number` takes."""

_NOTATIONS = (
    re.compile(r"(?:\d*+|[1-9]\d{0,2}([, '])\d{3}(?:\1\d{3})*|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d++)?"),
    re.compile(r"(?:\d++|[1-9]\d{0,2}([. '])\d{3}(?:\1\d{3})*)(?:,\d+)?"),
)
"""With a decimal point, and with a decimal comma."""
_TO_PLAIN_NOTATION = str.maketrans("", "", ", '"), str.maketrans(",", ".", ". '")
_DENOMINATORS = frozenset((*range(2, 9), 16, 32, 64))
"""With another denominator, such as in 9/11 or 7/10, the text is as likely a date or a score."""
# NFKC would convert 10² to 102, and 1½ to 11/2.
_COMPATIBLE_RUN = re.compile("[^²³¹º⁰-₉]+")
_VULGAR_FRACTION = re.compile(r"(?<=\d)(?=[¼-¾⅐-⅞])")
_SUPERSCRIPT_EXPONENT = re.compile("(?<=10)[⁻⁺]?[⁰¹²³⁴-⁹]+")
_CHARACTER_REPLACEMENTS = str.maketrans(
    dict.fromkeys("‐‑‒–—−", "-") | dict(zip("’′º⁄٫٬٪“”", "''°/.,%\"\"", strict=True))
)
_SIGN_WORD = re.compile("(?:minus|negative) ", re.IGNORECASE)
_HALF_PREFIX = re.compile(r"half an? |(?:a|one)[ -]half\b ?", re.IGNORECASE)
_HALF_SUFFIX = re.compile(r"(\d\d?) and a half\b(.*)", re.IGNORECASE)


def normalize_characters(text: str) -> str:
    """Return `text` with ASCII digits, signs, fractions and exponents, and with single spaces."""
    if not text.isascii():
        text = _SUPERSCRIPT_EXPONENT.sub(lambda match: "^" + unicodedata.normalize("NFKC", match[0]), text)
        text = _VULGAR_FRACTION.sub(" ", text)
        text = _COMPATIBLE_RUN.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
        text = "".join([str(unicodedata.decimal(character, character)) for character in text])
        text = text.translate(_CHARACTER_REPLACEMENTS)
    return " ".join(text.split())


def read_number(match: re.Match[str]) -> list[Decimal | None]:
    """Return the value of a match of `NUMBER_PATTERN` with a decimal point and with a decimal comma, if valid."""
    if match["power"]:
        return [Decimal(f"1e{match['power']}")] * 2
    if not (digits := match["digits"]):
        numerator, denominator = int(match["numerator"]), int(match["denominator"])
        if (
            numerator >= denominator
            or denominator not in _DENOMINATORS
            or math.gcd(numerator, denominator) > 1
        ):
            return [None, None]
        return [EXACT.add(int(match["whole"] or 0), EXACT.divide(numerator, denominator))] * 2
    exponent = f"e{match['exponent']}" if match["exponent"] else ""
    # A mantissa has no digit groups, so the only separator in 1.234e5 is its decimal mark.
    return [
        Decimal(digits.translate(table) + exponent)
        if (grouping := notation.fullmatch(digits)) and not (exponent and grouping[1])
        else None
        for notation, table in zip(_NOTATIONS, _TO_PLAIN_NOTATION)
    ]


def replace_numerals(text: str) -> str:
    """Replace the English numerals at the start of `text`, such as "two hundred and five", by digits."""
    if text[:1].isalpha():
        if match := _SIGN_WORD.match(text):
            return "-" + replace_numerals(text[match.end() :])
        if match := _HALF_PREFIX.match(text):
            return f"1/2 {text[match.end() :]}".rstrip()
        words = text.replace("-", " ").split()
        number, word_count = _sum_numerals([word.lower() for word in words])
        text = " ".join([str(number), *words[word_count:]]) if word_count else text
    return match.expand(r"\1 1/2\2") if (match := _HALF_SUFFIX.match(text)) else text


def _sum_numerals(words: list[str]) -> tuple[int, int]:
    """Return the value of the longest numeral at the start of `words`, and its number of words."""
    total = group = 0
    limit = math.inf  # The next addend must be below this.
    for index, (word, following) in enumerate(zip(words, [*words[1:], ""])):
        value = 1 if word == "a" and not index and following in MAGNITUDE_WORDS else NUMERALS.get(word)
        multiplier = int(MAGNITUDE_WORDS.get(word, 0))
        if value is not None and value < limit and (value or not index):
            group, limit = group + value, 10 if value >= 20 else 0
        elif word == "hundred" and 0 < group < 100:
            group, limit = group * 100, 100
        elif multiplier >= 1000 and group and (total < multiplier or total % (multiplier * 10) == 0):
            # In "one thousand two hundred million", the magnitude applies to all that precedes it.
            total = (total + group) * multiplier if total < multiplier else total + group * multiplier
            group, limit = 0, 100
        elif not (word == "and" and limit == 100 and following in NUMERALS):
            return total + group, index
    return total + group, len(words)
