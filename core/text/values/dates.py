"""Parses dates. A date's form is `1950 m03 d02`, without its unknown fields."""

import re
from calendar import monthrange
from datetime import UTC, datetime

from consense.core.text.abbreviations import parse_table
from consense.core.text.lexicon import strip_accents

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
_MIDNIGHT = re.compile(r"[t ](?:0?0:00(?::00(?:\.0+)?)?(?:z|[-+]\d\d:?\d\d)?|12:00(?::00)? am)$")
_ISO_DATE = re.compile(
    r"([\dx]{4})(?:-([01]\d|xx)(?:-([0-3]\d|xx))?)?|([12]\d{3})([01]\d)([0-3]\d)", re.ASCII
)
_SEPARATOR = re.compile(
    r"(?:[-/.,'\s年月日]|(?<=\d)(?:st|nd|rd|th|er)\b|(?<=\d)(?=[a-z]{3})|(?<=[a-z]{3})(?=\d))+"
)
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_STOP_WORDS = frozenset(
    ("", "of", "the", "in", "on", "de", "le", *_WEEKDAYS.split(), *(day[:3] for day in _WEEKDAYS.split()))
)
# Maps a sequence of `_classify_word` codes to the field of each word: year, month or day.
_FIELD_ORDERS = {
    "y": "y", "my": "my", "ym": "ym", "ny": "my", "mn": "md", "nm": "dm", "mny": "mdy", "nmy": "dmy", "ymn": "ymd",
    "ynn": "ymd", "nny": "mdy", "nnn": "mdy", "nmn": "dmy", "mnn": "mdy",
}  # fmt: skip
DATE_FORM = re.compile(r"(?:[\dx]{4})?(?: ?m\d\d)?(?: ?d\d\d)?|\d{4} \d\d/\d\d")
_FORM_FIELDS = re.compile(r"(\d{4})(?: m(\d\d)(?: d(\d\d))?)?")
_NEGATIVE_YEAR = re.compile(r"\s*[-−–]\d")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*")
_MAX_CHARS = 50


def parse_date(text: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the forms that `text` can have if the month precedes the day, and if the day precedes the month.

    A two-digit year gives a form for each of two centuries. Both results are empty if `text` is not a date.
    """
    if len(text) >= _MAX_CHARS or _NEGATIVE_YEAR.match(text):
        return (), ()
    text = _MIDNIGHT.sub("", strip_accents(text.strip()))
    if match := _ISO_DATE.fullmatch(text):
        forms = _list_forms(*(match.groups("")[:3] if match[1] else match.groups("")[3:]))
        return forms, forms
    words = [word for word in _SEPARATOR.split(text) if word not in _STOP_WORDS]
    pattern = "".join(map(_classify_word, words))
    if pattern not in _FIELD_ORDERS or (pattern == "ny" and " " in text):
        return (), ()
    fields = {
        field: str(_ALL_MONTHS.get(word, word)).zfill(2) for field, word in zip(_FIELD_ORDERS[pattern], words)
    }
    year, month, day = (fields.get(field, "") for field in "ymd")
    forms = _list_forms(year, month, day)
    return forms, _list_forms(year, day, month) if pattern in ("nny", "nnn") else forms


def normalize_timestamp(text: str) -> str | None:
    """Return the ISO 8601 timestamp `text` in UTC, which is also the default zone, or None if it is not one."""
    if not _TIMESTAMP.fullmatch(text := text.upper()):
        return None
    try:
        time = datetime.fromisoformat(text.replace(" UTC", "Z"))
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC).isoformat().replace("+00:00", "Z")
    except ValueError, OverflowError:
        return None


def _list_forms(year: str, month: str, day: str) -> tuple[str, ...]:
    forms = []
    for full_year in (f"19{year}", f"20{year}") if len(year) == 2 else (year,):
        if month.isdecimal() and not 1 <= int(month) <= 12:
            continue
        known_year = int(full_year) if full_year.isdecimal() else 2000
        if (
            day.isdecimal()
            and not 1 <= int(day) <= monthrange(known_year, int(month) if month.isdecimal() else 1)[1]
        ):
            continue
        fields = zip(("", "m", "d"), (full_year, month, day))
        forms.append(" ".join(prefix + field for prefix, field in fields if field.strip("x")))
    return tuple(filter(None, forms))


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
    match = _FORM_FIELDS.fullmatch(form)
    return "-".join(filter(None, match.groups())) if match else normalize_timestamp(form)
