"""Resolves the aliases of places, and the regions that follow a city's name.

A country's or state's form is its canonical name. A city's form is its canonical name, then ` @` and its region if
the text names one. A known region is written as its ISO 3166 code.
"""

import re
from collections.abc import Sequence

from consense.core.text.abbreviations import STATES, parse_table
from consense.core.text.lexicon import Gazetteer, fold_text, strip_accents

_REGION_MARK = " @"
_PART_SEPARATOR = re.compile(r"[,(]")
_ABBREVIATED_WORDS = {"st": "saint", "ste": "sainte", "ft": "fort", "mt": "mount"}
_COUNTRY_ABBREVIATIONS = parse_table("st=saint, rep=republic, dem=democratic, isl isls=islands")
_COUNTRY_STOP_WORDS = frozenset(("the", "of", "and"))
# The words that an inverted name puts last, as in "Korea, Republic of".
_COUNTRY_MODIFIERS = frozenset((
    "american", "arab", "bolivarian", "british", "democratic", "dr", "east", "equatorial", "federal", "federated",
    "french", "islamic", "kingdom", "north", "peoples", "plurinational", "republic", "south", "state", "states",
    "united", "us",
))  # fmt: skip
_WORD_LIKE_CODES = frozenset(("us", "uk", "usa", "uae", "drc", "prc"))


def fold_place_name(text: str) -> str:
    """Return the result of `fold_text`, with letters such as "ł" replaced too."""
    return strip_accents(fold_text(text))


def make_country_key(name: str) -> str:
    """Return the folded `name` without abbreviations or stop words, and with its modifiers first."""
    words = [
        _COUNTRY_ABBREVIATIONS.get(word, word) for word in name.split() if word not in _COUNTRY_STOP_WORDS
    ]
    return " ".join(sorted(words, key=lambda word: word if word in _COUNTRY_MODIFIERS else "~"))


def find_country(name: str, gazetteer: Gazetteer) -> str | None:
    """Return the ISO 3166-1 code of the folded country `name`."""
    return gazetteer.country_codes.get(name) or gazetteer.country_codes.get(make_country_key(name))


def is_bare_code(name: str) -> bool:
    """Return whether the folded `name` can denote a country only as a code, as "la" and "can" do."""
    return len(name) <= 3 and name not in _WORD_LIKE_CODES


def normalize_country(text: str, gazetteer: Gazetteer, *, allow_demonym: bool) -> str | None:
    """Return the form of the country `text`, or None if it is unknown."""
    name = fold_place_name(text)
    if text.isascii() and text.isalpha() and text.istitle() and is_bare_code(name):
        return None  # A word, such as "No".
    code = (allow_demonym and gazetteer.demonym_codes.get(name)) or find_country(name, gazetteer)
    # "Germany (DE)" names one country twice.
    codes = {code} if code else {find_country(part, gazetteer) for part in _split_parts(text)}
    return gazetteer.region_names[code] if len(codes) == 1 and (code := codes.pop()) else None


def find_state(name: str, gazetteer: Gazetteer) -> str | None:
    """Return the ISO 3166-2 code of the folded state `name`, unless several countries have such a state."""
    codes = _list_state_codes(name.removeprefix("state of ").removesuffix(" state"), gazetteer)
    return codes[0] if len(codes) == 1 or (codes and codes[0].startswith("US-")) else None


def _list_state_codes(name: str, gazetteer: Gazetteer) -> Sequence[str]:
    """An abbreviation may contain spaces, as "w va" does."""
    return gazetteer.state_codes.get(name) or gazetteer.state_codes.get(
        STATES.get(name.replace(" ", ""), ""), ()
    )


def format_region(code: str, gazetteer: Gazetteer) -> str:
    """Return the form of the country or state `code` among places of any kind: its name, ` @` and its country."""
    return f"{gazetteer.region_names[code]}{_REGION_MARK}{code[:2]}"


def normalize_place(text: str, gazetteer: Gazetteer) -> str:
    """Return the form of the place `text`, which may be a country, a state or a city."""
    name = fold_place_name(text)
    code = None if is_bare_code(name.removeprefix("the ")) else find_country(name, gazetteer)
    if not code and name.replace(" ", "") in STATES and not _is_city(name, gazetteer):
        code = find_state(name, gazetteer)
    return format_region(code, gazetteer) if code else normalize_city(text, gazetteer)


def normalize_state(text: str, gazetteer: Gazetteer) -> str | None:
    """Return the form of the state `text`, which its country may follow, or None if it is unknown."""
    name, *regions = _split_parts(text)
    if not regions:
        code = find_state(name, gazetteer)
    else:
        country = find_country(" ".join(regions), gazetteer)
        code = next((state for state in _list_state_codes(name, gazetteer) if state[:2] == country), None)
    # The name of a state is used only if it identifies that state.
    if code and find_state(name := gazetteer.region_names[code], gazetteer) != code:
        return f"{name}{_REGION_MARK}{code[:2]}"
    return gazetteer.region_names[code] if code else None


def normalize_city(text: str, gazetteer: Gazetteer) -> str:
    """Return the form of the city `text`, which its state and country may follow."""
    name, *regions = _split_parts(text)
    if not regions and not _is_city(name, gazetteer):
        name, regions = _split_trailing_region(name, gazetteer)
    name = expand_place_name(name)
    canonical_name = gazetteer.city_aliases.get(name, name)
    if not regions:
        return canonical_name
    locations = gazetteer.city_locations.get(canonical_name, ())
    # The first region that is known, and that the later ones contain. Others, such as counties, are skipped.
    candidates = [codes for region in regions if (codes := _list_region_codes(region, gazetteer))]
    codes = [
        code
        for code in (candidates[0] if candidates else ())
        if all(any(_contains_region(outer, code) for outer in later) for later in candidates[1:])
    ]
    if not codes or (len(candidates) < len(regions) and "-" not in codes[0]):
        return f"{name}{_REGION_MARK}{' '.join(regions)}"
    for code in codes:
        if any(
            _contains_region(code, location) or _contains_region(location, code) for location in locations
        ):
            return f"{canonical_name}{_REGION_MARK}{code}"
    return f"{name}{_REGION_MARK}{codes[0]}"


def expand_place_name(name: str) -> str:
    """Expand an abbreviated first word of the folded `name`, as in "st louis"."""
    first, separator, rest = name.partition(" ")
    return _ABBREVIATED_WORDS.get(first, first) + separator + rest


def _is_city(name: str, gazetteer: Gazetteer) -> bool:
    name = expand_place_name(name)
    return name in gazetteer.city_locations or name in gazetteer.city_aliases


def _split_parts(text: str) -> list[str]:
    return [part for raw_part in _PART_SEPARATOR.split(text) if (part := fold_place_name(raw_part))] or [""]


def _split_trailing_region(name: str, gazetteer: Gazetteer) -> tuple[str, list[str]]:
    words = name.split()
    for count in range(len(words) - 1, max(len(words) - 4, 0), -1):
        city, region = " ".join(words[:count]), " ".join(words[count:])
        if _is_city(city, gazetteer) and _list_region_codes(region, gazetteer):
            return city, [region]
    return name, []


def _list_region_codes(name: str, gazetteer: Gazetteer) -> list[str]:
    """Return the codes that `name` can have: a US state's, then a country's, then those of other states."""
    states, country = _list_state_codes(name, gazetteer), find_country(name, gazetteer)
    return sorted([country, *states] if country else states, key=lambda code: not code.startswith("US-"))


def _contains_region(outer: str, inner: str) -> bool:
    return inner == outer or inner.startswith(f"{outer}-")


def is_place_refinement(general: str, specific: str) -> bool:
    """Return whether the form `specific` has the name of the form `general`, and a smaller region."""
    (name, _, outer), (other_name, _, inner) = (
        general.partition(_REGION_MARK),
        specific.partition(_REGION_MARK),
    )
    return name == other_name and outer != inner and (not outer or _contains_region(outer, inner))
