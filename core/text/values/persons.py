"""Puts the parts of a personal name in one order."""

from functools import lru_cache

_GENDERED_TITLES = frozenset(("mr", "mrs", "ms", "sir"))
_GENERATIONAL_SUFFIXES = frozenset(("jr", "sr", "junior", "senior", "ii", "iii", "iv"))
_MAX_WORDS = 10


@lru_cache(maxsize=20_000)
def _is_title(word: str) -> bool:
    import nameparser

    return any(reading.category == "title" for reading in nameparser.Lexicon.default().readings_of(word))


def reorder_name(text: str) -> str:
    """Return the name `text` with its given names first, and without nicknames, degrees and most titles.

    The titles and suffixes that distinguish relatives, such as "Mrs." and "Jr.", are kept.
    """
    words = text.split()
    if not 1 < len(words) + ("," in text) <= _MAX_WORDS:
        return text
    # Many titles are also given names, so one is recognized only by a period, or before two more words.
    has_title = (len(words) > 2 or words[0].endswith(".")) and _is_title(words[0].lower().rstrip("."))
    if not (has_title or "," in text or '"' in text or "(" in text):
        return text
    import nameparser

    name = nameparser.parse(text)
    kept_titles, suffixes = (
        [word for word in part.replace(",", " ").split() if word.lower().rstrip(".") in kept]
        for part, kept in ((name.title, _GENDERED_TITLES), (name.suffix, _GENERATIONAL_SUFFIXES))
    )
    parts = [part.replace(".", " ") for part in (name.given, name.middle, name.family) if part]
    return " ".join([*kept_titles, *parts, *suffixes]) if parts else text


@lru_cache(maxsize=20_000)
def list_full_names(nickname: str) -> frozenset[str]:
    """Return the given names for which the lower-case `nickname` is short, as "bob" is for "robert"."""
    import nameparser

    readings = nameparser.Lexicon.default().readings_of(nickname)
    return frozenset(name for reading in readings for name in dict(reading.properties).get("short_for", ()))
