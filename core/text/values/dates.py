"""Parses dates and timestamps.

A date's form is `1950 m03 d02`, without its unknown fields. A timestamp's form is ISO 8601 in UTC, except that
midnight in UTC has the form of its date.
"""

import re
from calendar import isleap
from datetime import datetime, timedelta
from unicodedata import normalize

from consense.core.text.abbreviations import parse_table
from consense.core.text.lexicon import strip_accents
from consense.core.text.values.times import split_time

type DateReadings = tuple[tuple[str, ...], tuple[str, ...]]
"""The possible forms if the month precedes the day, and if the day precedes the month."""

_ENGLISH_MONTHS = "january february march april may june july august september october november december"
MONTHS = {name[:length]: month for month, name in enumerate(_ENGLISH_MONTHS.split(), 1) for length in (3, 9)}
MONTHS["sept"] = 9
# German, Dutch, French, Spanish, Portuguese and Italian, without accents.
_OTHER_MONTHS = parse_table("""
    januar januari janvier janv enero ene janeiro gennaio=1, februar februari fevrier fevr febrero fevereiro febbraio=2,
    marz maerz maart mars marzo marco=3, avril avr abril abr aprile=4, mai mei mayo maio maggio=5,
    juni juin junio junho giugno=6, juli juillet juil julio julho luglio=7, augustus aout agosto=8,
    septembre septiembre setembro settembre=9, oktober okt octobre octubre outubro ottobre=10,
    novembre noviembre novembro=11, dezember dez decembre diciembre dic dezembro dicembre=12
""")
_ALL_MONTHS = MONTHS | {name: int(month) for name, month in _OTHER_MONTHS.items()}
_MONTH_LENGTHS = 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31
# Each alternative captures the year, the month and the day. TAC writes an unknown field as XX, and Wikidata as 00.
_YEAR_FIRST_DATE = re.compile(
    r"""(?:\+0*)?([\dx]{4}) (?:-(?:00(?:-00)?|([01]\d|xx)(?:-(?:00|([0-3]\d|xx)))?))?
    | ([12]\d{3})([01]\d)([0-3]\d)
    | (\d{4})\ ?[年년] (?:\ ?(\d\d?)\ ?[月월] (?:\ ?(\d\d?)\ ?[日일号]?)?)?""",
    re.ASCII | re.VERBOSE,
)
_SEPARATOR = re.compile(
    r"(?:[-/.,'\s年月日]|(?<=\d)(?:st|nd|rd|th|er)\b|(?<=\d)(?=[a-z]{3})|(?<=[a-z]{3})(?=\d))+"
)
_WEEKDAY_NAMES = "monday tuesday wednesday thursday friday saturday sunday tues thur thurs"
_WEEKDAYS = frozenset(name[:length] for name in _WEEKDAY_NAMES.split() for length in (3, 9))
_STOP_WORDS = _WEEKDAYS | {"", "of", "the", "in", "on", "de", "le"}
# Texts that have the words of a date.
_NOT_A_DATE = re.compile(
    r"""[-−–.]\ ?\d.* | \d+(?:st|nd|rd|th)             # -0044, 2000th
    | \d\.\d{4} | \d\d\.(?!19|20)\d{4} | \d+(?:,\ ?\d+)+  # 3.1415 or 1,2,2020
    | [a-z]+\.?\ \d\d?[-/]\d\d?                        # March 14-15""",
    re.VERBOSE,
)
# Maps a sequence of `_classify_word` codes to the field of each word: year, month or day.
_FIELD_ORDERS = {
    "y": "y", "my": "my", "ym": "ym", "ny": "my", "yn": "ym", "mn": "md", "nm": "dm", "mny": "mdy",
    "nmy": "dmy", "ymn": "ymd", "ynn": "ymd", "nny": "mdy", "nnn": "mdy", "nmn": "dmy", "mnn": "mdy",
}  # fmt: skip
DATE_FORM = re.compile(r"(?:[\dx]{4})?(?: ?m\d\d)?(?: ?d\d\d)?|\d{4} \d\d/\d\d")
_FORM_FIELDS = re.compile(r"(\d{4})(?: m(\d\d)(?: d(\d\d))?)?")
_TIMESTAMP_FORM = re.compile(r"\d{4}-\d\d-\d\dT[\d:.]+Z")
MAX_DATE_CHARS = 100


def is_month_name(word: str) -> bool:
    """Return whether `word` is the name of a month, or its abbreviation."""
    return strip_accents(word).rstrip(".") in _ALL_MONTHS


def parse_date(text: str) -> DateReadings:
    """Return the result of `parse_date_or_timestamp` if it is a date, and otherwise no forms."""
    readings = parse_date_or_timestamp(text)
    return readings if all(map(DATE_FORM.fullmatch, readings[0] + readings[1])) else ((), ())


def parse_date_or_timestamp(text: str) -> DateReadings:
    """Return the forms of `text`, which are empty if it is neither a date nor a timestamp.

    A two-digit year gives a form for each of two centuries.
    """
    if len(text) > MAX_DATE_CHARS:
        return (), ()
    text = strip_accents(text.strip())
    if len(text) == len("1998.0") and text.endswith(".0"):  # A year in a data frame's float column.
        text = text[:4]
    if text.startswith(("(", "[")) and text.endswith((")", "]")):
        text = text[1:-1]
    if (readings := _parse_calendar_date(text)) != ((), ()) or not (parts := split_time(text)):
        return readings
    month_first, day_first = (
        tuple(filter(None, (_add_time(form, parts[1]) for form in forms)))
        for forms in _parse_calendar_date(parts[0])
    )
    return month_first, day_first


def _parse_calendar_date(text: str) -> DateReadings:
    if match := _YEAR_FIRST_DATE.fullmatch(text if text.isascii() else normalize("NFC", text)):
        forms = _list_forms(*filter(None, match.groups()))
        return forms, forms
    all_words = _SEPARATOR.split(text)
    words = [word for word in all_words if word not in _STOP_WORDS]
    pattern = "".join(map(_classify_word, words))
    if not (order := _FIELD_ORDERS.get(pattern)) or _NOT_A_DATE.fullmatch(text):
        return (), ()
    fields = {field: str(_ALL_MONTHS.get(word, word)) for field, word in zip(order, words)}
    year, month, day = (fields.get(field, "") for field in "ymd")
    if len(year) == 1 or (pattern == "ny" and " " in text) or not (day or _WEEKDAYS.isdisjoint(all_words)):
        return (), ()
    if pattern == "yn" and (text != f"{year}/{month}" or int(month) == (int(year) + 1) % 100):
        return (), ()  # A decimal number, or a season such as 2010/11.
    forms = _list_forms(year, month, day)
    return forms, _list_forms(year, day, month) if pattern in ("nny", "nnn") else forms


def _add_time(form: str, time: timedelta) -> str | None:
    """Return the form of the instant that is `time` after the start of the date `form`, if that date is complete."""
    if not (match := _FORM_FIELDS.fullmatch(form)) or not (time and match[3]):
        return None if time else form
    try:
        instant = datetime(int(match[1]), int(match[2]), int(match[3])) + time
    except OverflowError:
        return None
    if instant.time() == datetime.min.time():
        return f"{instant.year:04} m{instant:%m d%d}"
    return f"{instant.isoformat()}Z"


def _list_forms(year: str, month: str = "", day: str = "") -> tuple[str, ...]:
    if len(year) == 2:
        return _list_forms(f"19{year}", month, day) + _list_forms(f"20{year}", month, day)
    form, month_number = year if year.strip("x") else "", 1
    if month.isdecimal():
        form, month_number = f"{form} m{month.zfill(2)}", int(month)
    if year == "0000" or not 1 <= month_number <= 12:
        return ()
    if day.isdecimal():
        is_short_february = month_number == 2 and year.isdecimal() and not isleap(int(year))
        if not 1 <= int(day) <= _MONTH_LENGTHS[month_number - 1] - is_short_february:
            return ()
        form = f"{form} d{day.zfill(2)}"
    return (form.lstrip(),) if form else ()


def _classify_word(word: str) -> str:
    """Return "y" for four digits, "n" for one or two digits, "m" for a month name, and otherwise "?"."""
    if word.isascii() and word.isdecimal():
        return {1: "n", 2: "n", 4: "y"}.get(len(word), "?")
    return "m" if word in _ALL_MONTHS else "?"


def is_date_refinement(general: str, specific: str) -> bool:
    """Return whether the form `specific` has every field of the form `general`, and more."""
    is_date = DATE_FORM.fullmatch(general) and DATE_FORM.fullmatch(specific)
    return bool(is_date) and set(general.split()) < set(specific.split())


def format_iso_date(form: str) -> str | None:
    """Return `form` as YYYY, YYYY-MM, YYYY-MM-DD or a UTC timestamp, or None if it has no such representation."""
    if match := _FORM_FIELDS.fullmatch(form):
        return "-".join(filter(None, match.groups()))
    return form if _TIMESTAMP_FORM.fullmatch(form) else None
