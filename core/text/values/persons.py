"""Puts the parts of a personal name in one order.

A person's form is the normalized name, then ` @` and a qualifier such as "footballer" if the text has one.
"""

import re
from functools import lru_cache

QUALIFIER_MARK = " @"
GENDER_BY_TITLE = {"mr": "m", "sir": "m", "ms": "f", "miss": "f", "mrs": "f", "dame": "f"}
RANKS = frozenset((
    "king", "queen", "prince", "princess", "emperor", "empress", "tsar", "pope", "saint", "st", "lord", "lady",
))  # fmt: skip
"""Titles that distinguish namesakes, such as Pope Francis and Saint Francis."""
_TRAILING_PARENTHESES = re.compile(r"([^()]+)\(([^()]+)\)")
_INVERTED_WITH_INITIAL = re.compile(r"[^,]+,[^,]*[^,\s][ .][A-Za-z]")
_NUMERAL_AFTER_COMMA = re.compile(r"[^, ]+ [^,]+, ?([IVX]+)")
_MAX_WORDS = 10


@lru_cache(maxsize=20_000)
def _list_readings(word: str) -> frozenset[tuple[str, str]]:
    """Return the category and the kind of each of nameparser's readings of `word`."""
    import nameparser

    readings = nameparser.Lexicon.default().readings_of(word.lower().replace(".", ""))
    return frozenset((reading.category, reading.kind) for reading in readings)


def _is_title(word: str) -> bool:
    return any(category == "title" for category, _ in _list_readings(word))


def _is_credential(word: str) -> bool:
    """Return whether the suffix `word` is a degree, an honor or an office, which do not distinguish relatives."""
    readings = _list_readings(word)
    return ("suffix", "generation") not in readings and any(
        category in ("suffix", "title") for category, _ in readings
    )


def reorder_name(text: str) -> tuple[str, str]:
    """Return the name `text` with its given names first, and its qualifier, such as "Duke of York" or "1820-1891".

    Nicknames, degrees and most titles are removed. Whatever can distinguish two people is kept, such as "Mrs.",
    "Pope", "Jr." and "VIII".
    """
    if ")" in text and (match := _TRAILING_PARENTHESES.fullmatch(text)):
        if ("suffix", "generation") in _list_readings(match[2]):
            return reorder_name(f"{match[1]} {match[2]}")
        reordered, qualifier = reorder_name(match[1].strip())
        return reordered, f"{qualifier} {match[2]}".strip()
    words = text.split()
    if not 1 < len(words) + ("," in text) <= _MAX_WORDS:
        return text, ""
    # Many titles are also given names, so one is recognized only by a period, or before two more words.
    has_title = (len(words) > 2 or words[0][-1] == ".") and _is_title(words[0])
    if not (has_title or "," in text or '"' in text or "(" in text):
        return text, ""
    import nameparser

    # nameparser reads the V of "Hutton, David V" as a numeral, and the VI of "David Hutton, VI" as a given name.
    if _INVERTED_WITH_INITIAL.fullmatch(text):
        text += "."
    elif (match := _NUMERAL_AFTER_COMMA.fullmatch(text)) and (len(match[1]) > 1 or words[0].lower() in RANKS):
        text = text.replace(",", " ")
    name = nameparser.parse(text)
    if not (parts := [part.replace(".", " ") for part in (name.given, name.middle, name.family) if part]):
        return text, ""
    if name.given.lower().startswith("the "):  # "Pliny, the Elder"
        parts.reverse()
    is_description = " of " in name.title and not text.startswith(name.title)
    titles = [
        word
        for word in ([] if is_description else name.title.lower().replace(".", " ").split())
        if word in GENDER_BY_TITLE or word in RANKS or word == "and"
    ]
    suffixes = [word for word in name.suffix.replace(",", " ").split() if not _is_credential(word)]
    years = [word for word in suffixes if word[:4].isdecimal()]
    return (
        " ".join([*titles, *parts, *(word for word in suffixes if word not in years)]),
        " ".join([name.title, *years] if is_description else years),
    )


@lru_cache(maxsize=20_000)
def list_full_names(nickname: str) -> frozenset[str]:
    """Return the given names for which the lower-case `nickname` is short, as "bob" is for "robert"."""
    import nameparser

    readings = nameparser.Lexicon.default().readings_of(nickname)
    return frozenset(name for reading in readings for name in dict(reading.properties).get("short_for", ()))
