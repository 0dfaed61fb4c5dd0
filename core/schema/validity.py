"""The time at which a statement was true: the `as_of` field."""

import math
import re
from datetime import UTC, datetime
from functools import lru_cache

from consense.core.text.values.dates import MAX_DATE_CHARS, format_iso_date, parse_date_or_timestamp

SECONDS_PER_DAY = 86_400
_NUMBER = re.compile(r"(-?(\d+))(?:\.0*|(\.\d+))?", re.ASCII)
_COMPACT_TIMESTAMP = re.compile(r"((?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d)([0-2]\d(?:[0-5]\d){1,2})")
# Seconds, milliseconds, microseconds and nanoseconds, each from 1973 to 2286.
_EPOCH_UNITS_PER_SECOND = {
    digit_count + exponent: 10**exponent for digit_count in (9, 10) for exponent in (0, 3, 6, 9)
}


def parse_as_of(as_of: object) -> float:
    """Return `as_of` in seconds since 1970, or NaN if it is absent, invalid or ambiguous.

    A timestamp without a time zone is in UTC, and a date, a month or a year stands for its start. A number of nine
    or more digits is Unix time, in the unit that its magnitude implies.
    """
    if isinstance(as_of, int | float) and abs(as_of) < 10**19:
        as_of = f"{as_of:f}" if isinstance(as_of, float) else str(as_of)
    if isinstance(as_of, str) and len(text := as_of.strip()) <= MAX_DATE_CHARS:
        return _parse_text(text)
    return math.nan


@lru_cache(maxsize=50_000)
def _parse_text(text: str) -> float:
    if match := _COMPACT_TIMESTAMP.fullmatch(text):
        text = f"{match[1]}T{match[2]}"
    elif match := _NUMBER.fullmatch(text):
        if match[3] or len(match[2]) > len("YYYYMMDD"):
            return float(text) / _EPOCH_UNITS_PER_SECOND.get(len(match[2]), math.nan)
        text = match[1]
    if not math.isnan(seconds := _parse_iso_timestamp(text)):
        return seconds
    forms = {form for reading in parse_date_or_timestamp(text) for form in reading}
    if len(forms) != 1 or not (value := format_iso_date(forms.pop())):
        return math.nan
    return _parse_iso_timestamp(value if "T" in value else f"{value}-01-01"[:10])


def _parse_iso_timestamp(text: str) -> float:
    try:
        instant = datetime.fromisoformat(text)
    except ValueError:
        return math.nan
    return (instant - datetime(1970, 1, 1, tzinfo=instant.tzinfo and UTC)).total_seconds()
