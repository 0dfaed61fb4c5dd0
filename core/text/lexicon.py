"""Word-list lookup. The caller passes in the functions that load the lists, so this module performs no I/O."""

import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from consense.core.errors import ConsenseError

WORD_LIST_NAMES = (
    "city", "state", "country", "demonym", "given_name", "surname", "job_title", "org_suffix", "stop_word",
)  # fmt: skip
_DELETED_CHARACTERS = re.compile("[.'’\u0300-\u036f]")
# The vowel signs of Indic scripts and Thai, and the voicing marks of kana, are parts of words.
_WORD = re.compile(r"[\w\u0900-\u0963\u0981-\u0eff\u3099\u309a]+")
# The Latin letters that Unicode does not decompose.
_BASE_LETTERS = {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th"}
_ACCENTS = re.compile(f"(?<=[a-z{''.join(_BASE_LETTERS)}])[\u0300-\u036f]+|[{''.join(_BASE_LETTERS)}]")
_DIGRAPHS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa", "đ": "dj"})


class Gazetteer(Protocol):
    """Tables of places. Names are folded, and codes are those of ISO 3166."""

    @property
    def country_codes(self) -> Mapping[str, str]:
        """The country of each unambiguous name, and of that name's `make_country_key`."""

    @property
    def demonym_codes(self) -> Mapping[str, str]: ...
    @property
    def state_codes(self) -> Mapping[str, Sequence[str]]:
        """The states of each name or postal abbreviation, that of the US first."""

    @property
    def region_names(self) -> Mapping[str, str]:
        """The canonical name of each country and state."""

    @property
    def city_locations(self) -> Mapping[str, Sequence[str]]:
        """The US state or the country of each city of a name."""

    @property
    def city_aliases(self) -> Mapping[str, str]: ...


class _EmptyGazetteer:
    def __init__(self) -> None:
        self.country_codes = self.demonym_codes = self.region_names = self.city_aliases = dict[str, str]()
        self.state_codes = self.city_locations = dict[str, Sequence[str]]()


@dataclass(frozen=True, eq=False)
class LanguageResources:
    """Loaders of the data that text analysis uses. They are called at each use, so they must cache their results.

    Instances hash by identity, which makes them cheap cache keys.

    Attributes:
        load_word_list: Returns the folded entries of a list in `WORD_LIST_NAMES`.
        load_japanese_dictionary: Returns a `sudachipy.Dictionary`. None if Japanese is not supported.
        gazetteer: The tables of places.
    """

    load_word_list: Callable[[str], frozenset[str]]
    load_japanese_dictionary: Callable[[], Any] | None = None
    gazetteer: Gazetteer = field(default_factory=_EmptyGazetteer)

    @property
    def languages(self) -> tuple[str, ...]:
        """The codes of the languages that can be analyzed."""
        return ("en", "ja") if self.load_japanese_dictionary else ("en",)


def strip_accents(text: str) -> str:
    """Return `text` in lower case, and without the accents of Latin letters."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", text).casefold()
    return _ACCENTS.sub(lambda match: _BASE_LETTERS.get(match[0], ""), decomposed)


def map_digraph_spellings(text: str) -> dict[str, str]:
    """Map the digraph spelling of each word of `text` that has one to the word without accents.

    For "Göttingen", the result is `{"goettingen": "gottingen"}`.
    """
    words = _WORD.findall(unicodedata.normalize("NFC", text).lower())
    return {
        strip_accents(spelling): strip_accents(word)
        for word in words
        if (spelling := word.translate(_DIGRAPHS)) != word
    }


def list_accents(text: str) -> str:
    """Return the combining accents and the letters such as "ø" of `text`, in order."""
    return "".join(_ACCENTS.findall(unicodedata.normalize("NFKD", text).casefold()))


def fold_spacing(text: str) -> str:
    """Return `text` without letter case or surrounding white space."""
    return text.strip().casefold()


def fold_text(text: str) -> str:
    """Return the words of `text` without case, accents or punctuation: "São  Paulo, S.A." becomes "sao paulo sa"."""
    if text.isascii() and text.replace(" ", "").isalpha():
        return " ".join(text.lower().split())
    decomposed = unicodedata.normalize("NFKD", text).casefold()
    return " ".join(_WORD.findall(_DELETED_CHARACTERS.sub("", decomposed)))


def fold_entries(entries: Iterable[str]) -> frozenset[str]:
    """Return the distinct, non-empty results of `fold_text` on `entries`."""
    return frozenset(map(fold_text, set(entries))) - {""}


class Lexicon:
    """Maps a word list's name to its folded entries. Each list is loaded at its first lookup.

    Args:
        resources: The source of the standard lists.
        extra: The user's additional entries, by list name.

    Raises:
        ConsenseError: A key of `extra` is not in `WORD_LIST_NAMES`.
    """

    def __init__(self, resources: LanguageResources, extra: Mapping[str, Sequence[str]] = {}) -> None:
        for name in extra:
            if name not in WORD_LIST_NAMES:
                raise ConsenseError(
                    f"there is no word list {name!r}. The lists are {', '.join(WORD_LIST_NAMES)}"
                )
        self.resources = resources
        self.extra = {name: sorted(set(extra[name])) for name in sorted(extra) if extra[name]}
        self._lists: dict[str, frozenset[str]] = {}

    def __getitem__(self, name: str) -> frozenset[str]:
        if name not in self._lists:
            standard, added = self.resources.load_word_list(name), fold_entries(self.extra.get(name, ()))
            self._lists[name] = standard | added if added else standard
        return self._lists[name]


EMPTY_LEXICON = Lexicon(LanguageResources(lambda _: frozenset()))
"""For building a batch whose preprocessor extracts no text features."""


def parse_word_lists(toml: str, resources: LanguageResources) -> Lexicon:
    """Return the standard lists of `resources`, extended with the entries of the document `toml`.

    Raises:
        ConsenseError: `toml` is invalid, names an unknown list, or has a value that is not an array of strings.
    """
    try:
        document = tomllib.loads(toml)
    except tomllib.TOMLDecodeError as error:
        raise ConsenseError(f"the word lists are not valid TOML: {error}") from None
    for name, entries in document.items():
        if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
            raise ConsenseError(f'word list {name!r} must be an array of strings, such as city = ["Ur"]')
    return Lexicon(resources, document)
