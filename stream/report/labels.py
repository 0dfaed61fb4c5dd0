"""Formats user-supplied text for display. The template and the SVG writer do the markup escaping."""

from itertools import accumulate
from unicodedata import category, east_asian_width

_BIDI_CONTROLS = frozenset("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def format_label(text: str, width: int = 120) -> str:
    """Replace control characters in `text` with escape sequences, and truncate it to `width` columns.

    Truncation removes the middle, because names often differ only in their suffix.
    """
    text = "".join(
        ascii(char)[1:-1] if category(char) == "Cc" or char in _BIDI_CONTROLS else char for char in text
    )
    if _count_fitting_chars(text, width) == len(text):
        return text
    half_width = (width - 1) // 2
    prefix_length = _count_fitting_chars(text, half_width)
    suffix_length = _count_fitting_chars(text[::-1], half_width)
    return f"{text[:prefix_length]}…{text[len(text) - suffix_length :]}"


def _count_fitting_chars(text: str, width: int) -> int:
    """Return the length of the longest prefix within `width` columns. A wide East Asian character takes two."""
    char_widths = (1 + (east_asian_width(char) in "WF") for char in text[:width])
    return sum(prefix_width <= width for prefix_width in accumulate(char_widths))
