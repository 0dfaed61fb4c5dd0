"""Surface-form features and data-type detectors of a filler's text. Every regular expression runs in linear time."""

import re
from collections.abc import Callable
from typing import NamedTuple

from consense.core.text.lexicon import Lexicon, fold_text

_INTEGER = re.compile(r"[-+]?(?:\d{1,3}(?:,\d{3})++|\d++)")
_DATE = re.compile(r"[0-9X]{4}-(?:0[1-9X]|1[0-2X]|X[0-9X])-(?:0[1-9X]|[12X][0-9X]|3[01X])")
_EMPTY_DATE = "XXXX-XX-XX"
_URL = re.compile(r"(?:https?://)?(?:[\w-]++\.)++[a-z]{2,24}(?::\d++)?(?:[/?#]\S*+)?", re.IGNORECASE)
_PREPOSITION = re.compile(r" (?:of|for|at|in|to) ")
_NAME_WORD = re.compile(r"(?:[ae]l-|d['’])?([^\W\d_])(?:[^\W\d_]|[-.,'’])*+")
_PARTICLES = frozenset({"al", "bin", "da", "de", "del", "der", "di", "du", "ibn", "la", "le", "van", "von"})
_MAX_NAME_WORDS = 5
_MAX_SUFFIX_WORDS = 4


class ParsedFiller:
    """The representations of a filler that several features use.

    Attributes:
        raw: The filler without surrounding whitespace.
        words: The whitespace-separated words. It has at least one element.
        folded: The result of `fold_text`.
        head: The folded words before the first preposition: `["university"]` for "University of Maine".
        is_name_like: Whether the filler has the capitalization and length of a personal name.
    """

    __slots__ = ("folded", "head", "is_name_like", "raw", "words")

    def __init__(self, filler: str) -> None:
        self.raw = filler.strip()
        self.words = filler.split() or [""]
        self.folded = fold_text(filler)
        self.head = _PREPOSITION.split(self.folded, 1)[0].split()
        self.is_name_like = _is_name_like(self.words)


def _is_name_like(words: list[str]) -> bool:
    if len(words) > _MAX_NAME_WORDS or words == [_EMPTY_DATE]:
        return False
    matches = [_NAME_WORD.fullmatch(word) for word in words if word not in _PARTICLES]
    return bool(matches) and all(match and match[1].isupper() for match in matches)


def normalize_size(size: float, midpoint: float) -> float:
    """Return `size / (size + midpoint)`, which is in [0, 1) and is 0.5 when `size` equals `midpoint`."""
    return size / (size + midpoint)


def parse_date_range(filler: str) -> tuple[int, int]:
    """Return a lower and an upper bound, as YYYYMMDD integers, on the days that a full or partial date covers.

    The result is (0, 0) if `filler` is not a date or has no year.
    """
    date = filler.strip().upper()
    date += _EMPTY_DATE[len(date) :] if len(date) in (4, 7) else ""
    if not _DATE.fullmatch(date) or date.startswith("XXXX"):
        return 0, 0
    digits = date.replace("-", "")
    return int(digits.replace("X", "0")), int(digits.replace("X", "9"))


def _is_capitalized(text: ParsedFiller, _: Lexicon) -> bool:
    initials = [word[0] for word in text.words if word[:1].isalpha()]
    return bool(initials) and all(map(str.isupper, initials))


def _has_stop_words(text: ParsedFiller, lexicon: Lexicon) -> bool:
    # Only lower-case words are checked, to exclude "Bill", "May" and "US".
    return any(word.islower() and fold_text(word) in lexicon["stop_word"] for word in text.words)


def _is_date(text: ParsedFiller, _: Lexicon) -> bool:
    date = text.raw.upper()
    return date != _EMPTY_DATE and bool(_DATE.fullmatch(date))


def _is_city(text: ParsedFiller, lexicon: Lexicon) -> bool:
    cities = lexicon["city"]
    return text.folded in cities or f"{text.folded} city" in cities  # The gazetteer has "New York City".


def _is_job_title(text: ParsedFiller, lexicon: Lexicon) -> bool:
    return not lexicon["job_title"].isdisjoint((text.folded, *text.head[-1:]))


def _is_personal_name(text: ParsedFiller, lexicon: Lexicon) -> bool:
    if not (text.is_name_like and text.head):
        return False
    is_listed = text.head[0] in lexicon["given_name"] or text.head[-1] in lexicon["surname"]
    return is_listed and not _has_org_suffix(text, lexicon)


def _has_org_suffix(text: ParsedFiller, lexicon: Lexicon) -> bool:
    words, suffixes = text.folded.split(), lexicon["org_suffix"]
    candidates = (" ".join(words[-count:]) for count in range(1, min(len(words), _MAX_SUFFIX_WORDS + 1)))
    has_preposition = 0 < len(text.head) < len(words)
    return not suffixes.isdisjoint(candidates) or (has_preposition and text.head[-1] in suffixes)


def _build_list_matcher(list_name: str) -> Callable[[ParsedFiller, Lexicon], bool]:
    return lambda text, lexicon: text.folded in lexicon[list_name]


class SurfaceFeature(NamedTuple):
    """A feature in the paper's Table 1 that depends only on the filler's text.

    Attributes:
        name: The name in the table. Model files store it.
        starred: Whether the table marks the feature as an input of the SVM filter.
        compute: Returns the feature's value.
    """

    name: str
    starred: bool
    compute: Callable[[ParsedFiller, Lexicon], float]


SURFACE_FEATURES = (
    SurfaceFeature("is-empty-date", True, lambda text, _: text.raw.upper() == _EMPTY_DATE),
    SurfaceFeature("has-initial-capitalization", False, _is_capitalized),
    SurfaceFeature("num-words-normalized", False, lambda text, _: normalize_size(len(text.words), 3)),
    SurfaceFeature("has-multiple-names", False, lambda text, _: text.is_name_like and len(text.words) > 1),
    SurfaceFeature("string-length-normalized", False, lambda text, _: normalize_size(len(text.raw), 15)),
    SurfaceFeature("has-stop-words", False, _has_stop_words),
    SurfaceFeature("last-word-lower", False, lambda text, _: text.words[-1].islower()),
    SurfaceFeature("last-word-possessive", True, lambda text, _: text.raw.endswith(("'s", "’s", "'S", "’S"))),
)


class DataType(NamedTuple):
    """A detector for one data type of fillers.

    Attributes:
        filler: The paper's name for the detector.
        slot: The paper's name for the slots that expect this data type.
        types: The `Slot.types` values of those slots.
        matches: Returns whether a filler has this data type.
    """

    filler: str
    slot: str
    types: tuple[str, ...]
    matches: Callable[[ParsedFiller, Lexicon], bool]


DATA_TYPES = (
    DataType("is-int", "numeric", ("number",), lambda text, _: bool(_INTEGER.fullmatch(text.raw))),
    DataType("is-date", "date", ("date",), _is_date),
    DataType("is-city", "city", ("city", "place"), _is_city),
    DataType("is-state", "state", ("state", "place"), _build_list_matcher("state")),
    DataType("is-country", "country", ("country", "place"), _build_list_matcher("country")),
    DataType("is-demonym", "origin", ("nationality",), _build_list_matcher("demonym")),
    DataType("is-job", "title", ("title",), _is_job_title),
    DataType("human-name", "human", ("person", "alias"), _is_personal_name),
    DataType("is-url", "url", ("url",), lambda text, _: bool(_URL.fullmatch(text.raw))),
    DataType("has-org-suffix", "org", ("organization", "alias"), _has_org_suffix),
)
