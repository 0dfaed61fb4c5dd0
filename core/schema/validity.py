"""The time at which a statement was true: the `as_of` field."""

import math
from datetime import UTC, datetime
from functools import lru_cache

from consense.core.text.values.dates import format_iso_date, parse_date

SECONDS_PER_DAY = 86_400


def parse_as_of(as_of: object) -> float:
    """Return `as_of` in seconds since 1970, or NaN if it is absent or invalid.

    A timestamp without a time zone is in UTC, and a date, a month or a year stands for its start.
    """
    return _parse_text(str(as_of)) if type(as_of) in (str, int) else math.nan


@lru_cache(maxsize=50_000)
def _parse_text(text: str) -> float:
    # A spreadsheet may have respelled the date.
    forms = {form for reading in parse_date(text) for form in reading}
    if len(forms) == 1 and (date := format_iso_date(forms.pop())) and "T" not in text:
        text = f"{date}-01-01"[:10]
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        return math.nan
    return (moment - datetime(1970, 1, 1, tzinfo=moment.tzinfo and UTC)).total_seconds()
