"""Loads the standard word lists and the Japanese dictionary from installed packages, once per process."""

import runpy
from collections.abc import Callable, Iterable
from functools import cache
from importlib.util import find_spec
from typing import Any

import msgspec
from cleanco.termdata import terms_by_type

from consense.core.text.lexicon import LanguageResources, fold_entries
from consense.stream.gazetteer import INSTALLED_GAZETTEER, read_cities
from consense.stream.package_files import find_package_file

# The locales that use the Latin script. Personal names from all of them occur in English news.
_NAME_LOCALES = ("en", "en-gb", "da", "de", "es", "fr", "it", "nl", "pt", "sv", "tr")

# Comma-separated entries that are missing from the packages.
_EXTRA_COUNTRIES = "England, Northern Ireland, Scotland, Soviet Union, Wales"
_EXTRA_DEMONYMS = "Arab, English, Kurdish, Scottish, Soviet, Tibetan, Welsh"
_EXTRA_TITLES = """adviser, ambassador, CEO, chairwoman, chancellor, chief, commander, congressman,
    congresswoman, crafter, founder, general, head, king, lawmaker, mayor, president, professor,
    queen, senator, spokesman, spokesperson, spokeswoman"""
_EXTRA_SUFFIXES = """academy, administration, agency, airlines, alliance, association, authority, bank, board,
    bureau, center, centre, church, club, college, commission, committee, council, department, federation,
    foundation, fund, group, holdings, hospital, industries, institute, institution, league, ministry, museum,
    network, organisation, organization, partners, party, school, society, union, university"""


def _read_us_states() -> Iterable[str]:
    codes = {code for code in INSTALLED_GAZETTEER.region_names if code.startswith("US-")}
    return [name for code in codes for name in (code[3:], INSTALLED_GAZETTEER.region_names[code])]


@cache
def _read_person_data(locale: str) -> Any:
    return msgspec.json.decode(find_package_file("mimesis", f"datasets/{locale}/person.json").read_bytes())


def _read_personal_names(field: str) -> Iterable[str]:
    for locale in _NAME_LOCALES:
        names = _read_person_data(locale).get(field, [])
        for group in names.values() if isinstance(names, dict) else [names]:  # A dict is keyed by gender.
            yield from group


def _read_job_titles() -> Iterable[str]:
    """Return each occupation and its last word, so that "Acoustic Engineer" also adds "Engineer"."""
    occupations = _read_person_data("en")["occupation"]
    return [*occupations, *(title.split()[-1] for title in occupations), *_EXTRA_TITLES.split(",")]


def _read_organization_suffixes() -> Iterable[str]:
    return [*(term for terms in terms_by_type.values() for term in terms), *_EXTRA_SUFFIXES.split(",")]


def _read_stop_words() -> Iterable[str]:
    module = runpy.run_path(str(find_package_file("sklearn", "feature_extraction/_stop_words.py")))
    return list(module["ENGLISH_STOP_WORDS"])


_READERS: dict[str, Callable[[], Iterable[str]]] = {
    "city": lambda: read_cities().locations,
    "state": _read_us_states,
    "country": lambda: [*INSTALLED_GAZETTEER.list_country_names(), *_EXTRA_COUNTRIES.split(",")],
    "demonym": lambda: [*INSTALLED_GAZETTEER.list_demonyms(), *_EXTRA_DEMONYMS.split(",")],
    "given_name": lambda: _read_personal_names("names"),
    "surname": lambda: _read_personal_names("surnames"),
    "job_title": _read_job_titles,
    "org_suffix": _read_organization_suffixes,
    "stop_word": _read_stop_words,
}


@cache
def _load_word_list(name: str) -> frozenset[str]:
    return fold_entries(_READERS[name]())


@cache
def _load_japanese_dictionary() -> Any:
    from sudachipy import Dictionary

    return Dictionary(dict="core")


INSTALLED_RESOURCES = LanguageResources(
    _load_word_list,
    _load_japanese_dictionary if find_spec("sudachipy") and find_spec("sudachidict_core") else None,
    INSTALLED_GAZETTEER,
)
"""Supports Japanese only if the extra `ja` is installed."""
