"""Canonical forms of fillers: lower-case words separated by single spaces, or a date, number, URL or email address."""

import html
import re
from functools import lru_cache

from consense.core.text.abbreviations import STATES, TITLES
from consense.core.text.lexicon import strip_accents
from consense.core.text.values.dates import parse_date
from consense.core.text.values.numbers import parse_number

MAX_NAME_CHARS = 200
"""A longer filler is treated as free text, and skips the steps that are slow on long input."""

# The semicolon is required, because `&copy=1` in a URL is not an HTML entity.
_HTML_ENTITY = re.compile(r"&(?:amp;)*(#?\w{1,32};)?")
_URL = re.compile(r"https?://|www\.|[\w-]++(?:\.[\w-]++)*\.[a-z]{2,}/", re.IGNORECASE)
_URL_PARTS = re.compile(r"(?:https?://)?(?:www\.)?([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)
_URL_PATH_START = re.compile(r"\.[A-Za-z]{2,24}/")
_SIGNIFICANT_PUNCTUATION = re.compile(
    r"""[\w.+-]++@[\w-]++\.[\w.-]++                   # an email address
    | [\d.]++['"!] | \.[a-z]++                      # 5' or 5" or .NET
    | [(\[]-?[\d.]++,\ ?-?[\d.]++[)\]]              # an interval""",
    re.VERBOSE,
)
# Without a separator, NFKD would convert 10² to 102, and 1½ to 11/2.
_BEFORE_SUPERSCRIPT_OR_FRACTION = re.compile("(?<=[0-9])(?=[²³¹⁰-⁻¼-¾⅐-⅞])")
_CHARACTER_REPLACEMENTS = str.maketrans(
    dict.fromkeys("‐‑‒–—―−", "-") | {"’": "'", "⁄": "/", "®": "", "\xad": ""}
)
_GROUPED_DIGITS = re.compile(r"(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})++(?!,?\d)")
_DELETED_PUNCTUATION = re.compile(r"\.(?!\d)|['`](?!(?<=\d.)\d)")
_WORD_SEPARATOR = re.compile(
    r"""[\s!"();?\[\]_{}“”‘«»・、。]+
    | [,/:](?!(?<=\d.)\d)                       # except in 1,5 or 1/2 or 10:30
    | \.(?<=[a-z]\.)
    | -(?!(?<![\w-]-)[$€£¥]?\.?\d)              # except the sign of -5
       (?!(?<=^\w-)$|(?<=^\w\w-)$|(?<=^\w{3}-)$)  # or of a grade, rating or blood group, such as A-""",
    re.VERBOSE,
)


@lru_cache(maxsize=50_000)
def normalize_filler(filler: str, types: tuple[str, ...] = ()) -> str:
    """Return the canonical form of `filler`, which is not empty unless `filler` is."""
    return normalize_text(unescape_html(filler), types) or filler


def normalize_text(text: str, types: tuple[str, ...] = ("text",)) -> str:
    """Return the canonical form of `text`.

    Args:
        text: A filler without HTML entities or surrounding white space.
        types: The slot's filler types. They select the rules for URLs, dates, numbers, titles and states.
    """
    is_url = types == ("url",) or (("/" in text or "." in text) and _URL.match(text))
    if is_url and (url := _URL_PARTS.match(text)):
        return url[1].casefold() + url[2].rstrip("/")
    if not text.isascii() and len(text) <= MAX_NAME_CHARS:
        text = _BEFORE_SUPERSCRIPT_OR_FRACTION.sub("^", text).replace("™", "")
        text = strip_accents(text).translate(_CHARACTER_REPLACEMENTS)
    words = text = text.casefold()
    if not text.replace(" ", "").isalpha():
        if _SIGNIFICANT_PUNCTUATION.fullmatch(text):
            return text.replace(" ", "")
        if ("date" in types or (not types and len(text) > 7)) and (date := _normalize_date(text)):
            return date
        words = _GROUPED_DIGITS.sub(lambda match: match[0].replace(",", ""), text)
        words = _DELETED_PUNCTUATION.sub("", words)
        words = _WORD_SEPARATOR.sub(" ", words).replace("&", " and ")
    words = " ".join(words.split())
    if types == ("title",):
        words = " ".join([TITLES.get(word, word) for word in words.split()])
        words = words.replace("chief executive officer", "chief executive")
    elif types == ("state",):
        words = STATES.get(words, words)
    return (parse_number(words)[0] if "number" in types else None) or words or text


def _normalize_date(text: str) -> str | None:
    """Return the form of the date `text`, which is `1952 03/11` if the order of month and day is ambiguous."""
    month_first, day_first = parse_date(text)
    if len(forms := {*month_first, *day_first}) == 1:
        return forms.pop()
    return (
        month_first[0].replace(" m", " ").replace(" d", "/")
        if len(month_first) == len(day_first) == 1
        else None
    )


def unescape_html(text: str) -> str:
    """Return `text` with its HTML entities decoded, and without surrounding white space."""
    if "&" in text:
        text = _HTML_ENTITY.sub(lambda match: html.unescape(f"&{match[1] or ''}"), text)
    return text.strip()


def normalize_basic(filler: str) -> str:
    """Return `filler` without letter case or white space, which is the paper's filler class."""
    return "".join(filler.split()).casefold()


def normalize_assessed_filler(filler: str) -> str:
    """Return the form that identifies an assessment of `filler`: the basic one, but a URL's path keeps its case."""
    path_start = match.end() if (match := _URL_PATH_START.search(filler)) else len(filler)
    return normalize_basic(filler[:path_start]) + filler[path_start:].strip()
