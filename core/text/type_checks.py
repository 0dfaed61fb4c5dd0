"""Whether a filler is of its slot's type.

A parser that fails proves little: "spring 1976" is a date, and a gazetteer lacks most villages. So a filler is
a mismatch only if it is recognizably something else, and many are neither a match nor a mismatch.
"""

import re
from functools import lru_cache

from consense.core.text.forms import parse_value
from consense.core.text.lexicon import LanguageResources, fold_text
from consense.core.text.values.booleans import BOOLEAN_FORMS
from consense.core.text.values.dates import DATE_FORM
from consense.core.text.values.numbers import split_number_form
from consense.core.text.values.numerals import NUMERALS
from consense.core.text.values.places import find_country
from consense.core.text.values.readings import READING_SEPARATOR

MISMATCH, UNDECIDED, MATCH = -1, 0, 1
NON_NAME_PATTERN = r"[0-9@]|://|www\."
"""An RE2 pattern, which selects the candidates from a whole column."""
_NAME_TYPES = frozenset(
    ("person", "organization", "title", "place", "city", "state", "country", "nationality")
)
_CHECKED_TYPES = _NAME_TYPES | {"number", "date", "boolean", "url"}
_DIGIT, _LETTER = re.compile(r"\d"), re.compile(r"[^\W\d_]")
_ADDRESS = re.compile(r"https?://\S+|www\.\S+|[^\s@]+@[\w-]+\.\S+")
_CURRENCY_OR_PERCENT = re.compile(r"[$€£¥₹%]")
# A longer number may be Unix time, or a spreadsheet's day number.
_YEAR = re.compile(r"(?<![\d.,])\d{3,4}(?![\d.,])|\d0s|^\d{5,}$")
_SENTENCE = re.compile(r"\b(?:[Nn]ot?|is|are|was|has|does)\b")
_OPEN_ENDED_VALUES = frozenset(("present", "ongoing", "current", "never", "free", "unlimited", "infinite"))
_FULL_YEAR = re.compile(r"\d{4}\b")


def is_open_class(types: tuple[str, ...]) -> bool:
    """Return whether any text without a match of `NON_NAME_PATTERN` is of one of `types`."""
    return not _NAME_TYPES.isdisjoint({*types} - {"city", "country"})


def is_checked(types: tuple[str, ...]) -> bool:
    """Return whether some filler can be a mismatch for all of `types`."""
    return bool(types) and _CHECKED_TYPES.issuperset(types)


@lru_cache(maxsize=100_000)
def check_types(text: str, types: tuple[str, ...], resources: LanguageResources) -> int:
    """Return the best of `MISMATCH`, `UNDECIDED` and `MATCH` for `text` among `types`, which must be checked ones."""
    return max(_check_type(text.strip(), name, resources) for name in types)


def _check_type(text: str, type_name: str, resources: LanguageResources) -> int:
    if type_name in _NAME_TYPES:
        return _check_name(text, type_name, resources)
    if type_name == "url":
        return MATCH if "." in text and " " not in text else UNDECIDED if _ADDRESS.search(text) else MISMATCH
    if type_name == "boolean":
        if _parse_form(text, type_name, resources) in BOOLEAN_FORMS:
            return MATCH
        return UNDECIDED if _SENTENCE.search(text) else MISMATCH
    if fold_text(text) in _OPEN_ENDED_VALUES:
        return UNDECIDED
    if type_name == "number":
        if split_number_form(_parse_form(text, type_name, resources)):
            return MATCH
        has_number = _DIGIT.search(text) or not NUMERALS.keys().isdisjoint(fold_text(text).split())
        return UNDECIDED if has_number and not _is_calendar_date(text, resources) else MISMATCH
    if _is_date(text, resources):
        return MATCH
    if not _DIGIT.search(text) or _CURRENCY_OR_PERCENT.search(text):
        return MISMATCH
    may_be_date = _YEAR.search(text) or DATE_FORM.fullmatch(_parse_form(text, "date", resources))
    return UNDECIDED if may_be_date or _check_type(text, "number", resources) != MATCH else MISMATCH


def _check_name(text: str, type_name: str, resources: LanguageResources) -> int:
    if _DIGIT.search(text):
        if _is_calendar_date(text, resources) or _CURRENCY_OR_PERCENT.search(text[0] + text[-1]):
            return MISMATCH
        if not _LETTER.search(text):
            return UNDECIDED if type_name == "organization" and not _is_date(text, resources) else MISMATCH
    if "." in text and type_name != "organization" and _ADDRESS.fullmatch(text):
        return MISMATCH
    if type_name not in ("city", "country"):
        return MATCH
    name, gazetteer = fold_text(text), resources.gazetteer
    if type_name == "city":
        is_country = len(name) > 3 and find_country(name, gazetteer)
        return (
            MATCH
            if not is_country
            or name in gazetteer.city_aliases
            or gazetteer.city_locations.keys() & {name, f"{name} city"}
            else MISMATCH
        )
    if find_country(name, gazetteer):
        return MATCH
    return MISMATCH if name in gazetteer.city_locations and name not in gazetteer.state_codes else UNDECIDED


def _parse_form(text: str, type_name: str, resources: LanguageResources) -> str:
    return parse_value(text, (type_name,), resources, None).form.partition(READING_SEPARATOR)[0]


def _is_date(text: str, resources: LanguageResources) -> bool:
    return bool(
        _FULL_YEAR.match(form := _parse_form(text, "date", resources))
        and (DATE_FORM.fullmatch(form) or "T" in form)
    )


def _is_calendar_date(text: str, resources: LanguageResources) -> bool:
    """A year alone may be a number, or a name."""
    return not text.isdecimal() and _is_date(text, resources)
