"""Compares normalized fillers that can be variants of one name or date, such as "smith" and "john smith"."""

import re
from functools import lru_cache
from typing import NamedTuple

from consense.core.text.forms import is_refinement
from consense.core.text.values.dates import DATE_FORM
from consense.core.text.values.numbers import split_number_form
from consense.core.text.values.persons import list_full_names

NAME_STOP_WORDS = frozenset(("the", "of", "and", "for", "a", "an", "de", "al"))
_HONORIFICS = frozenset(("mr", "ms", "dr", "sir", "prof", "professor", "president", "sen", "rev"))
_GENDER_BY_HONORIFIC = {"mr": "m", "sir": "m", "ms": "f"}
_GENERATIONAL_SUFFIX = re.compile("[js]r|[ivx]+")
_LEGAL_SUFFIXES = frozenset(("inc", "corp", "co", "ltd", "llc", "plc", "gmbh", "ag", "sa", "nv"))
_ABBREVIATIONS = {
    "junior": "jr", "senior": "sr", "incorporated": "inc", "corporation": "corp", "company": "co", "limited": "ltd",
}  # fmt: skip
_DOUBLE_LETTER = re.compile(r"([a-z])\1")


class _ParsedName(NamedTuple):
    """The components of a form, computed once instead of once per candidate pair.

    Attributes:
        base_words: `words` without a leading "the" and without `legal_suffixes`.
        personal_words: `words` without honorifics and `generational_suffix`. Empty if the form cannot be the
            name of exactly one person.
    """

    words: list[str]
    concatenated: str
    initials: str
    base_words: list[str]
    legal_suffixes: set[str]
    personal_words: list[str]
    generational_suffix: str
    genders: set[str]


@lru_cache(maxsize=50_000)
def _parse_name(form: str) -> _ParsedName:
    words = form.split()
    base_words, legal_suffixes = words[words[:1] == ["the"] :], set()
    while base_words and (suffix := _abbreviate_word(base_words[-1])) in _LEGAL_SUFFIXES:
        legal_suffixes.add(suffix)
        del base_words[-2 if base_words[-2:-1] == ["and"] else -1 :]
    personal_words, generational_suffix = [word for word in words if word not in _HONORIFICS], ""
    if len(personal_words) > 1 and _GENERATIONAL_SUFFIX.fullmatch(
        last := _abbreviate_word(personal_words[-1])
    ):
        personal_words, generational_suffix = personal_words[:-1], last
    if len(personal_words) > 5 or "mrs" in words or "and" in words:
        personal_words = []
    return _ParsedName(
        words=words,
        concatenated="".join(words),
        initials="".join(word[0] for word in words if word not in NAME_STOP_WORDS),
        base_words=base_words,
        legal_suffixes=legal_suffixes,
        personal_words=list(map(_fold_transliteration, personal_words)),
        generational_suffix=generational_suffix,
        genders={_GENDER_BY_HONORIFIC[word] for word in words if word in _GENDER_BY_HONORIFIC},
    )


def _abbreviate_word(word: str) -> str:
    return _ABBREVIATIONS.get(word, word)


@lru_cache(maxsize=50_000)
def is_name_variant(first: str, second: str, types: tuple[str, ...]) -> bool:
    """Return whether two different normalized forms can denote one value in a slot with filler types `types`."""
    if "alias" in types or types in (("url",), ("id",)):
        return False
    if is_refinement(first, second, types) or is_refinement(second, first, types):
        return True
    if "@" in first or "@" in second:  # A region, or an email address.
        return False
    short, long = _parse_name(first), _parse_name(second)
    if len(short.words) > len(long.words):
        short, long = long, short
    if short.concatenated == long.concatenated:
        # Word boundaries are significant in numbers and identifiers.
        return len(short.words) < len(long.words) and not any(word[0].isdigit() for word in long.words[1:])
    if types in ((), ("date",), ("number",)):
        return False
    if types == ("person",):
        return _is_same_person(short, long) or any(
            _is_same_person(_move_surname_last(one), other) for one, other in ((short, long), (long, short))
        )
    if short.words == [long.initials] and long.initials.isalpha():
        return len(long.initials) > 1 + ("country" not in types and "state" not in types)
    return short.base_words == long.base_words != [] and (
        short.legal_suffixes <= long.legal_suffixes or long.legal_suffixes <= short.legal_suffixes
    )


def _move_surname_last(name: _ParsedName) -> _ParsedName:
    """Read `name` as having its surname first, as "Knuth Donald" has."""
    return name._replace(personal_words=name.personal_words[1:] + name.personal_words[:1])


def _is_same_person(first: _ParsedName, second: _ParsedName) -> bool:
    if first.generational_suffix != second.generational_suffix and len(first.words) > 1:
        return False
    if len(first.genders | second.genders) > 1:
        return False
    short, long = sorted((first.personal_words, second.personal_words), key=len)
    if len(short) < 2:
        return bool(short) and short[0] in (long[0], long[-1])
    if len(short) == 2:
        long = [long[0], long[-1]] if short[1] == long[-1] else long[:2]
    # A fuzzier match of the last words would merge Fernandez with Hernandez, or Shinichi with Shinichiro.
    a, b = short[-1], long[-1]
    is_same_surname = a == b or (
        min(len(a), len(b)) > 5 and _DOUBLE_LETTER.sub(r"\1", a) == _DOUBLE_LETTER.sub(r"\1", b)
    )
    return (
        is_same_surname and len(short) == len(long) and all(map(_is_same_given_name, short[:-1], long[:-1]))
    )


def _is_same_given_name(a: str, b: str) -> bool:
    # Only scripts with letter case have initials. A single kanji is a complete name.
    if a == b or ((a == b[0] or b == a[0]) and a[0].islower()):
        return True
    return any(
        other in (_fold_transliteration(name), name[0])
        for one, other in ((a, b), (b, a))
        for name in list_full_names(one)
    )


def _fold_transliteration(word: str) -> str:
    """Transliterations use "y" and "i" interchangeably."""
    return word[0] + word[1:].replace("y", "i")


def compute_specificity(form: str) -> tuple[int, int]:
    """Return a sort key that is greater for the more specific of two variants."""
    if DATE_FORM.fullmatch(form) and not form.isdecimal():
        return 2 + len(form.split()), 0
    if number := split_number_form(form):
        return 1 + bool(number[1]), len(number[0].normalize().as_tuple().digits)
    if " @" in form:
        return 10, form.count("-")
    name = _parse_name(form)
    words = [word for word in name.base_words if word not in _HONORIFICS]
    return len(words) + len(name.legal_suffixes), sum(len(word) > 1 for word in words)
