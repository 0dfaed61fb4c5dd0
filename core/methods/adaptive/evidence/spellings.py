"""Finds the spelling in which a passage gives a filler: a listed one, a place's other name, or a name variant."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple

from consense.core.schema.slots import Slot
from consense.core.text.abbreviations import TITLES
from consense.core.text.forms import parse_value
from consense.core.text.lexicon import LanguageResources, fold_text, strip_accents
from consense.core.text.name_variants import NAME_STOP_WORDS, compute_initials, is_name_variant
from consense.core.text.values import places

_WORD = re.compile(r"\w[\w.]{0,60}+(?:['’](?!s\b)\w{1,20}+)?|&")
_WORD_CONTINUATION = re.compile(r"[A-Za-z0-9]|(?<=\d)[.,]\d|(?<=\d[.,])\d")
_LITERAL_TYPES = frozenset(("id", "url", "boolean"))
_REGION_TYPES = frozenset(("country", "nationality", "state", "place", "text"))
_JOINERS = NAME_STOP_WORDS | {"&"}
_MAX_CODE_CHARS = 3
_MAX_NAME_WORDS = 8
_fold_word = lru_cache(maxsize=100_000)(fold_text)


def find_literal(spellings: Iterable[str], passage: str) -> str | None:
    """Return the first of `spellings` that `passage` has as whole words. Letter case matters only in a short code."""
    lower = passage.lower()
    for spelling in dict.fromkeys(spellings):
        is_code = len(spelling) <= _MAX_CODE_CHARS and spelling.isupper()
        query, text = (spelling, passage) if is_code else (spelling.lower(), lower)
        start = text.find(query)
        while start >= 0:
            has_prefix = start and _WORD_CONTINUATION.match(text, start - 1)
            if not (has_prefix or _WORD_CONTINUATION.match(text, start + len(query))):
                return spelling
            start = text.find(query, start + 1)
    return None


@lru_cache(maxsize=256)
def map_aliases(slot: Slot, resources: LanguageResources) -> Mapping[str, tuple[str, ...]]:
    """Map the form of each alias of `slot` to all spellings in its group."""
    return {
        parse_value(alias, slot.types, resources, slot.unit).form: group
        for group in slot.alias_groups
        for alias in group
    }


@lru_cache(maxsize=8)
def _index_place_names(resources: LanguageResources, kind: str) -> Mapping[str, Sequence[str]]:
    """Map the ISO 3166 code of each "country" or "state", or the canonical name of each "city", to its names."""
    gazetteer, names = resources.gazetteer, defaultdict(list)
    if kind == "country":
        pairs = [*gazetteer.country_codes.items(), *gazetteer.demonym_codes.items()]
        pairs += [(f"{name}s", code) for name, code in gazetteer.demonym_codes.items()]
    elif kind == "state":
        pairs = [(name, codes[0]) for name, codes in gazetteer.state_codes.items() if codes]
    else:
        pairs = list(gazetteer.city_aliases.items())
    for name, place in pairs:
        names[place].append(name)
    return dict(names)


def _list_place_names(text: str, types: tuple[str, ...], resources: LanguageResources) -> set[str]:
    """Return the folded names of the place `text`, without the region that may follow it."""
    gazetteer, name, names = resources.gazetteer, fold_text(text.partition(",")[0]), set[str]()
    if not _REGION_TYPES.isdisjoint(types):
        country = places.find_country(name, gazetteer) or gazetteer.demonym_codes.get(name)
        if country and types != ("state",):
            names.update(_index_place_names(resources, "country")[country])
        elif state := places.find_state(name, gazetteer):
            names.update(_index_place_names(resources, "state").get(state, ()))
    if not {"city", "place", "text"}.isdisjoint(types):
        city = parse_value(text, ("city",), resources).form.partition(" @")[0]
        names.update((city, *_index_place_names(resources, "city").get(city, ())))
    return names


class _Name(NamedTuple):
    """What is searched for in a passage.

    Attributes:
        types: The filler types under which `form` is compared.
        place_names: The folded names of the same place.
        words: The folded words that a spelling can contain, other than `NAME_STOP_WORDS`.
        acronym: The filler if it can be an acronym and is not a known place's, or else "".
    """

    form: str
    types: tuple[str, ...]
    place_names: frozenset[str]
    words: frozenset[str]
    acronym: str


@lru_cache(maxsize=20_000)
def _describe_name(text: str, types: tuple[str, ...], resources: LanguageResources) -> _Name:
    types = types or ("text",)
    form, folded = parse_value(text, types, resources).form, fold_text(text)
    place_names = _list_place_names(text, types, resources)
    words = {*" ".join([form.partition(" @")[0], folded, *place_names]).split()}
    if len(initials := compute_initials(form.split())) > 1:
        words.add(initials)
    if types == ("title",):
        words.update(short for short, title in TITLES.items() if not words.isdisjoint(title.split()))
    acronym = folded.upper() if text.isupper() and folded.isalpha() and not place_names - {folded} else ""
    return _Name(form, types, frozenset(place_names), frozenset(words - NAME_STOP_WORDS - {""}), acronym)


def find_name_variant(
    text: str, types: tuple[str, ...], passage: str, resources: LanguageResources
) -> str | None:
    """Return the words of `passage` that have the same value as the filler `text`, or None."""
    if not _LITERAL_TYPES.isdisjoint(types):
        return None
    name, folded = (
        _describe_name(text, types, resources),
        strip_accents(passage).replace(".", "").replace("'", ""),
    )
    if not (name.acronym or any(map(folded.__contains__, name.words))):
        return None
    words = _WORD.findall(passage)
    for start, end in _list_spans(name, words):
        if types == ("person",):
            # "Belson" in "Sally Belson", or "Jane" in "Jane Austen", is not Jane Belson.
            if start and _fold_word(words[start - 1]) in resources.load_word_list("given_name"):
                start -= words[start - 1].istitle()
            if end < len(words) and not name.form.endswith(_fold_word(words[end - 1])):
                end += words[end].istitle()
        spelling = " ".join(words[start:end])
        # "Portland, Maine" is not Portland, Oregon.
        if " @" in name.form and end < len(words) and f"{spelling}, {words[end].title()}" in passage:
            form = parse_value(f"{spelling}, {words[end]}", types, resources).form
            if " @" in form and form != name.form and not is_name_variant(form, name.form, types):
                continue
        if _is_spelling(spelling, name, resources):
            return spelling
    return None


def _list_spans(name: _Name, words: list[str]) -> Iterator[tuple[int, int]]:
    """Yield the ranges of `words` that consist of words of `name`, the longest of each run first."""
    if not name.acronym and name.words.isdisjoint(map(_fold_word, words)):
        return
    matches = {
        index for index, word in enumerate(words) if _fold_word(word) in name.words or word[0] in name.acronym
    }
    joiners = {index for index, word in enumerate(words) if word in _JOINERS}
    for _, run in groupby(enumerate(sorted(matches | joiners)), lambda pair: pair[1] - pair[0]):
        bounds = [index for _, index in run if index in matches][:_MAX_NAME_WORDS]
        for offset, start in enumerate(bounds):
            yield from ((start, last + 1) for last in reversed(bounds[offset:]))


def _is_spelling(text: str, name: _Name, resources: LanguageResources) -> bool:
    folded = fold_text(text)
    # In lower case, a code such as "IN" or "CAN" is a word.
    if len(folded) <= _MAX_CODE_CHARS and text.islower():
        return False
    if folded in name.place_names:
        return len(folded) > 2 or text.isupper() or text.endswith(".")
    form = parse_value(text, name.types, resources).form
    return form == name.form or is_name_variant(form, name.form, name.types)
