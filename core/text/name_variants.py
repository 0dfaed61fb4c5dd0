"""Compares normalized fillers that can be variants of one name or date, such as "smith" and "john smith"."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from consense.core.text.abbreviations import parse_table
from consense.core.text.forms import is_refinement
from consense.core.text.values.dates import DATE_FORM
from consense.core.text.values.numbers import split_number_form
from consense.core.text.values.organizations import move_legal_form_last, split_legal_forms
from consense.core.text.values.persons import GENDER_BY_TITLE, QUALIFIER_MARK, RANKS, list_full_names

NAME_STOP_WORDS = frozenset(("the", "of", "and", "for", "a", "an", "de", "al"))
_NON_PERSONAL_WORDS = frozenset(
    ("mrs", "and", "not", "foundation", "institute", "university", "group", "inc", "ltd", "family")
)
"""With one of these, a name is not that of the one person whom its other words name."""
_HONORIFICS = frozenset((*GENDER_BY_TITLE, "dr", "prof", "professor", "president", "sen", "rev"))
_ROMAN_NUMERAL = re.compile("(?=.)x{0,3}(?:i[xv]|v?i{0,3})")
_GENERATIONAL_SUFFIXES = parse_table("""
    jr jnr junior=jr, sr snr senior=sr, elder=elder, younger=younger, fils=fils, pere=pere, filho=filho, neto=neto,
    1st first=i, 2nd second=ii, 3rd third=iii, 4th fourth=iv, 5th fifth=v, 6th sixth=vi, 7th seventh=vii,
    8th eighth=viii, 9th ninth=ix, 10th tenth=x
""")
_DOUBLE_LETTER = re.compile(r"([a-z])\1")
_TYPES_WITHOUT_LEGAL_FORMS = frozenset(("text", "title", "city", "state", "country", "nationality"))


class _ParsedName(NamedTuple):
    """The components of a form, computed once instead of once per candidate pair.

    Attributes:
        base_words: `words` without a leading "the" and without `legal_forms`.
    """

    words: list[str]
    initials: str
    base_words: list[str]
    legal_forms: set[str]


class _PersonalName(NamedTuple):
    """The components of a person's form.

    Attributes:
        words: The given names and surnames. Empty if the form cannot be the name of exactly one person.
        suffix: A generational suffix or a regnal number.
        is_bare_word: Whether the form is a single word, which is compatible with any `suffix`.
    """

    words: list[str]
    suffix: str
    rank: str
    qualifier: str
    genders: set[str]
    is_bare_word: bool


def compute_initials(words: Iterable[str]) -> str:
    """Return the acronym of the lower-case `words`."""
    return "".join([word[0] for word in words if word not in NAME_STOP_WORDS])


@lru_cache(maxsize=50_000)
def _parse_name(form: str) -> _ParsedName:
    words = form.split()
    return _ParsedName(words, compute_initials(words), *split_legal_forms(words[words[:1] == ["the"] :]))


@lru_cache(maxsize=50_000)
def _parse_personal_name(form: str) -> _PersonalName:
    name, _, qualifier = form.partition(QUALIFIER_MARK)
    name, _, realm = name.partition(" of ")
    all_words = name.split()
    words, rank, suffix = [word for word in all_words if word not in _HONORIFICS], "", ""
    if len(words) > 1 and words[0] in RANKS:
        rank = words.pop(0).replace("saint", "st")
    if len(words) > 1 and (words[-1] in _GENERATIONAL_SUFFIXES or _ROMAN_NUMERAL.fullmatch(words[-1])):
        suffix = _GENERATIONAL_SUFFIXES.get(words[-1], words[-1])
        del words[-2 if words[-2] == "the" else -1 :]
    if len(words) > 5 or not _NON_PERSONAL_WORDS.isdisjoint(all_words):
        words = []
    return _PersonalName(
        words=list(map(_fold_transliteration, words)),
        suffix=suffix,
        rank=rank,
        qualifier=f"{realm} {qualifier}".strip(),
        genders={GENDER_BY_TITLE[word] for word in all_words if word in GENDER_BY_TITLE},
        is_bare_word=" " not in form,
    )


def has_variants(types: tuple[str, ...]) -> bool:
    """Return whether different forms can denote one value of `types`."""
    return "alias" not in types and types not in (("url",), ("id",))


@lru_cache(maxsize=50_000)
def is_name_variant(first: str, second: str, types: tuple[str, ...]) -> bool:
    """Return whether two different normalized forms can denote one value in a slot with filler types `types`."""
    if not has_variants(types):
        return False
    if types == ("person",) and _is_same_person(_parse_personal_name(first), _parse_personal_name(second)):
        return True
    if is_refinement(first, second, types) or is_refinement(second, first, types):
        return True
    if "@" in first or "@" in second:  # A region, a qualifier or an email address.
        return False
    if first.replace(" ", "") == second.replace(" ", ""):
        # Word boundaries are significant in numbers and identifiers.
        fewer, more = sorted((first.split(), second.split()), key=len)
        return len(fewer) < len(more) and not any(word[0].isdigit() for word in more[1:])
    if types in ((), ("date",), ("number",), ("boolean",), ("person",)):
        return False
    short, long = _parse_name(first), _parse_name(second)
    if len(short.words) > len(long.words):
        short, long = long, short
    if short.words == [long.initials] and long.initials.isalpha():
        # "Apple Inc." has no acronym.
        min_length = 2 if "country" in types or "state" in types else 3
        return len(long.initials) >= min_length and len(long.base_words) > 1
    if short.legal_forms != long.legal_forms and _TYPES_WITHOUT_LEGAL_FORMS.issuperset(types):
        return False
    if move_legal_form_last(short.words) == move_legal_form_last(long.words):
        return True
    return short.base_words == long.base_words != [] and (
        short.legal_forms <= long.legal_forms or long.legal_forms <= short.legal_forms
    )


def _is_same_person(first: _PersonalName, second: _PersonalName) -> bool:
    if first.suffix != second.suffix and not (first.is_bare_word or second.is_bare_word):
        return False
    attributes = (first.rank, second.rank), (first.qualifier, second.qualifier)
    if len(first.genders | second.genders) > 1 or any(a and b and a != b for a, b in attributes):
        return False
    short, long = (second, first) if len(first.words) > len(second.words) else (first, second)
    if len(short.words) < 2:
        # "Henry II", "Pope Francis" and "Joan of Arc" are complete names, unlike "Smith".
        if short.rank or short.qualifier or _ROMAN_NUMERAL.fullmatch(short.suffix):
            return short.words == long.words != []
        return bool(short.words) and short.words[0] in (long.words[0], long.words[-1])
    a, b = short.words, long.words
    return (
        _match_words(a, b)
        # "Ana Ruiz" omits the second surname of "Ana Ruiz Soto", or the first name of "M. Ana Ruiz".
        or (len(a) == 2 and (_match_words(a, b[:2]) or a == b[1:3]))
        # Either may have its surname first, as "Knuth Donald" has.
        or _match_words(a[1:] + a[:1], b)
        or _match_words(a, b[1:] + b[:1])
    )


def _match_words(short: list[str], long: list[str]) -> bool:
    """Return whether the names have the same last word, and compatible words before it."""
    if len(short) == 2:
        long = [long[0], long[-1]]
    # A fuzzier match of the last words would merge Fernandez with Hernandez, or Shinichi with Shinichiro.
    a, b = short[-1], long[-1]
    is_same_surname = (a == b and not _is_initial(a)) or (
        min(len(a), len(b)) > 5 and _DOUBLE_LETTER.sub(r"\1", a) == _DOUBLE_LETTER.sub(r"\1", b)
    )
    return (
        is_same_surname and len(short) == len(long) and all(map(_is_same_given_name, short[:-1], long[:-1]))
    )


def _is_initial(word: str) -> bool:
    """Only scripts with letter case have initials. A single kanji is a complete name."""
    return len(word) == 1 and word.islower()


def _is_same_given_name(a: str, b: str) -> bool:
    if _ROMAN_NUMERAL.fullmatch(a) and _ROMAN_NUMERAL.fullmatch(b):
        return a == b
    if a == b or (a[0] == b[0] and (_is_initial(a) or _is_initial(b))):
        return True
    return any(
        other in (_fold_transliteration(name), name[0])
        for one, other in ((a, b), (b, a))
        for name in list_full_names(one)
    )


def _fold_transliteration(word: str) -> str:
    """Transliterations use "y" and "i" interchangeably. Short names such as Li and Ly are distinct."""
    return word[0] + word[1:].replace("y", "i") if len(word) > 3 else word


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
    return len(words) + len(name.legal_forms), sum(len(word) > 1 for word in words)
