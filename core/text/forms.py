"""Selects the parser for a slot's filler types, and compares and formats the resulting forms."""

import re
from functools import lru_cache

from consense.core.text.lexicon import LanguageResources
from consense.core.text.markup import strip_markup
from consense.core.text.normalization import MAX_NAME_CHARS, normalize_text, unescape_html
from consense.core.text.values import dates, numbers, places
from consense.core.text.values.booleans import BOOLEAN_FORMS, parse_boolean
from consense.core.text.values.persons import QUALIFIER_MARK, reorder_name
from consense.core.text.values.readings import (
    DAY_FIRST,
    MONTH_FIRST,
    READING_SEPARATOR,
    ParsedValue,
    combine_readings,
)

_YEAR = re.compile(r"\d{4}")
_NUMBER_START = re.compile(r"-?\d")


@lru_cache(maxsize=100_000)
def parse_value(
    filler: str, types: tuple[str, ...], resources: LanguageResources, unit: str | None = None
) -> ParsedValue:
    """Parse `filler` as a value of one of `types`, or otherwise as text.

    `resources` supplies the gazetteer, and `unit` is the slot's unit or currency.
    """
    text = strip_markup(unescape_html(filler), use_link_target=types == ("url",))
    if len(text) <= MAX_NAME_CHARS:
        # Without a declared type, "10.12.14" may as well be a version number.
        if "date" in types or (not types and len(text) > 7 and _YEAR.search(text) and not text.isdigit()):
            month_first, day_first = map(READING_SEPARATOR.join, dates.parse_date_or_timestamp(text))
            if month_first or day_first:
                return combine_readings(MONTH_FIRST, month_first, DAY_FIRST, day_first)
        if "number" in types and (value := numbers.parse_number_value(text, unit)):
            return value
        if "boolean" in types and (form := parse_boolean(text)):
            return ParsedValue(form)
        if len(types) == 1 and (form := _normalize_name(text, types[0], resources)):
            return ParsedValue(form)
    form = normalize_text(text, types if types in (("url",), ("title",)) else ("text",)) or filler
    # Without their punctuation, "10-20" would have the form of a number, and "1,950" that of a date.
    has_typed_form = (
        ("number" in types and _NUMBER_START.match(form))
        or ("date" in types and dates.DATE_FORM.fullmatch(form))
        or ("boolean" in types and form in BOOLEAN_FORMS)
    )
    return ParsedValue(f"({form})" if has_typed_form else form)


def _normalize_name(text: str, filler_type: str, resources: LanguageResources) -> str | None:
    if filler_type == "person":
        name, qualifier = reorder_name(text)
        return normalize_text(name) + (qualifier and QUALIFIER_MARK + normalize_text(qualifier))
    if filler_type == "state":
        return places.normalize_state(text, resources.gazetteer)
    if filler_type in ("country", "nationality"):
        return places.normalize_country(text, resources.gazetteer, allow_demonym=filler_type == "nationality")
    if filler_type == "place":
        return places.normalize_place(text, resources.gazetteer)
    if filler_type == "city":
        return places.normalize_city(text, resources.gazetteer)
    return None


def has_precision(types: tuple[str, ...]) -> bool:
    """Return whether values of `types` can be stated with more or less precision."""
    return "date" in types or "number" in types or types in (("city",), ("place",), ("state",))


def is_refinement(general: str, specific: str, types: tuple[str, ...]) -> bool:
    """Return whether the form `specific` implies the different form `general`, as a date implies its year."""
    if "date" in types and dates.is_date_refinement(general, specific):
        return True
    if "number" in types:
        return numbers.is_number_refinement(general, specific)
    return has_precision(types) and places.is_place_refinement(general, specific)


def format_value(form: str, types: tuple[str, ...], resources: LanguageResources) -> str | None:
    """Return the canonical value of `form`: an ISO date, a number with its unit, a boolean or an ISO 3166 code."""
    if "date" in types and (date := dates.format_iso_date(form)):
        return date
    if "number" in types and numbers.split_number_form(form):
        return form
    if "boolean" in types and form in BOOLEAN_FORMS:
        return form
    if types == ("state",):
        return places.find_state(form, resources.gazetteer)
    if types in (("country",), ("nationality",), ("place",)):
        gazetteer = resources.gazetteer
        if not (code := places.find_country(form.partition(" @")[0], gazetteer)):
            return None
        expected = places.format_region(code, gazetteer) if "place" in types else gazetteer.region_names[code]
        # Among places of any kind, "Georgia" is a US state too.
        is_ambiguous = "place" in types and gazetteer.region_names[code] == "georgia"
        return code if form == expected and not is_ambiguous else None
    return None
