"""Finds the time of day and the time zone in a timestamp."""

import re
from datetime import timedelta

from consense.core.text.abbreviations import parse_table

# In hours. CST, IST, BST and AST are absent, because each is the name of several zones.
_ZONE_OFFSETS = parse_table("""
    z ut utc gmt wet=0, cet mez west=1, cest mesz eet sast=2, eest msk=3, hkt sgt awst=8, jst kst=9, aest=10, aedt=11,
    nzst=12, nzdt=13, edt=-4, est cdt=-5, mdt=-6, mst pdt=-7, pst akdt=-8, akst=-9, hst=-10
""")
_TIME = re.compile(
    rf"""(?: (?<=\d)(?P<iso>t)(?=(?:\d\d)++(?!\d)) | (?<=\d{{4}}): | (?<![^\s,])(?:at\ )? )
    (?P<hour>\d\d?) (?(iso)|(?=:\d\d|\ ?[ap]\.?m\b))
    (?: :?(?P<minute>[0-5]\d) (?: :?(?P<second>[0-5]\d(?:[.,]\d+)?) )? )?
    (?: \ ?(?P<meridiem>[ap])\.?m\b\.? )?
    (?: \ ?(?P<utc>gmt|utc)? (?P<sign>[-+−])
        (?P<offset_hours>0\d|1[0-4]|(?<=[tc].)\d) (?::?(?P<offset_minutes>00|30|45))?
        (?: \ ?\([a-z ]+\) | \[[\w/+-]+\] | \ (?:{"|".join(_ZONE_OFFSETS)}) )?    # The name of that offset.
      | \ ?\(?(?P<zone>{"|".join(_ZONE_OFFSETS)})\)? )?
    (?![^\s,])""",
    re.VERBOSE | re.ASCII,
)


def split_time(text: str) -> tuple[str, timedelta] | None:
    """Return the lower-case `text` without its time, and that time as an interval from midnight in UTC.

    The result is None if `text` has no valid time. A time without a zone is in UTC.
    """
    if not (match := _TIME.search(text)):
        return None
    hour = int(match["hour"])
    if match["meridiem"]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (match["meridiem"] == "p")
    seconds = float((match["second"] or "0").replace(",", "."))
    time = timedelta(hours=hour, minutes=int(match["minute"] or 0), seconds=seconds)
    if time > timedelta(days=1):
        return None
    hours = match["offset_hours"] or _ZONE_OFFSETS[match["zone"] or "utc"]
    offset = timedelta(hours=int(hours), minutes=int(match["offset_minutes"] or 0))
    if match["sign"] in ("-", "−"):
        if offset > time and not (match["iso"] or match["second"] or match["utc"] or " -" in match[0]):
            return None  # A range, such as 09:30-10:30.
        offset = -offset
    return f"{text[: match.start()]} {text[match.end() :]}".strip(" ,"), time - offset
