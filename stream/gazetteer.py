"""Loads the names of countries, states and cities, once per process."""

import gzip
from collections import defaultdict
from functools import cache, cached_property
from importlib.resources import files

import msgspec

from consense.core.text.abbreviations import STATES, parse_table
from consense.core.text.lexicon import fold_text
from consense.core.text.values.places import expand_place_name
from consense.stream.package_files import find_package_file

# Entries that the packages lack. An underscore stands for a space.
_EXTRA_COUNTRIES = parse_table(
    "america united_states=US, britain=GB, burma=MM, swaziland=SZ, korea=KR, prc=CN"
)
_EXTRA_DEMONYMS = parse_table("""
    saudi=SA, korean=KR, argentine argentinian=AR, filipino filipina philippine=PH, briton=GB, spaniard=ES, burmese=MM
""")
_EXTRA_STATES = parse_table("""
    washington_dc=US-DC, bavaria=DE-BY, saxony=DE-SN, hesse=DE-HE, lower_saxony=DE-NI, north_rhine_westphalia=DE-NW,
    catalonia=ES-CT, andalusia=ES-AN, tuscany=IT-52, lombardy=IT-25, sicily=IT-82, wales=GB-WLS
""")
_COUNTRIES_WITH_POSTAL_CODES = "US", "CA", "AU"
_WORD_LIKE_CODES = frozenset(("us", "uk", "usa", "uae", "drc", "prc"))


class _Country(msgspec.Struct, gc=False, rename={"codes": "ISO", "alt_spellings": "altSpellings"}):
    """Declares only the fields in use. The decoder skips the others, which makes loading fast."""

    name: str = ""
    codes: dict[str, str | None] = {}
    demonym: str | None = None
    alt_spellings: tuple[str, ...] = ()


class CityData(msgspec.Struct):
    """The content of `data/cities.json.gz`, which `make cities` extracts from GeoNames."""

    locations: dict[str, list[str]]
    """By folded name, the ISO 3166 code of each city's US state or country."""
    aliases: dict[str, str]


@cache
def _read_countries() -> dict[str, _Country]:
    paths = sorted(find_package_file("countryinfo", "data").glob("*.json"))
    countries = (msgspec.json.decode(path.read_bytes(), type=_Country) for path in paths)
    return {code: country for country in countries if (code := country.codes.get("alpha2"))}


@cache
def read_cities() -> CityData:
    """Return the cities of 15,000 people or more."""
    data = gzip.decompress((files("consense.stream") / "data" / "cities.json.gz").read_bytes())
    return msgspec.json.decode(data, type=CityData)


def _fold_keys(table: dict[str, str]) -> dict[str, str]:
    return {name.replace("_", " "): code for name, code in table.items()}


class InstalledGazetteer:
    """Implements `Gazetteer`. Each table is built at its first use."""

    @cached_property
    def country_codes(self) -> dict[str, str]:
        import pycountry

        codes = {
            fold_text(name): code
            for code, country in _read_countries().items()
            for name in country.alt_spellings
        }
        for country in pycountry.countries:
            fields = "alpha_2", "alpha_3", "name", "official_name", "common_name"
            codes |= {fold_text(getattr(country, field, country.name)): country.alpha_2 for field in fields}
        codes |= {fold_text(country.name): code for code, country in _read_countries().items()}
        return {name.removeprefix("the "): code for name, code in codes.items()} | _fold_keys(
            _EXTRA_COUNTRIES
        )

    def list_country_names(self) -> list[str]:
        """Return the names of countries without their codes, many of which are words, such as "and" and "can"."""
        return [name for name in self.country_codes if len(name) > 3 or name in _WORD_LIKE_CODES]

    @cached_property
    def demonym_codes(self) -> dict[str, str]:
        """A demonym that several countries share belongs to none, unless it is that of a state and its territories."""
        codes: defaultdict[str, list[str]] = defaultdict(list)
        for code, country in _read_countries().items():
            for demonym in filter(None, map(fold_text, (country.demonym or "").split(","))):
                codes[demonym].append(code)
        sovereign_codes = {"US", "GB", "FR", "NL", "CN", "IN", "NO", "AU"}
        unique = {
            demonym: sovereign_codes.intersection(each) if len(each) > 1 else {*each}
            for demonym, each in codes.items()
        }
        return {demonym: min(each) for demonym, each in unique.items() if len(each) == 1} | _EXTRA_DEMONYMS

    def list_demonyms(self) -> list[str]:
        """Return every demonym, including those that several countries share."""
        return [
            *",".join(each.demonym or "" for each in _read_countries().values()).split(","),
            *_EXTRA_DEMONYMS,
        ]

    @cached_property
    def state_codes(self) -> dict[str, list[str]]:
        codes: defaultdict[str, list[str]] = defaultdict(list)
        for code, name in sorted(self._state_names.items(), key=lambda item: not item[0].startswith("US-")):
            codes[name].append(code)
            if code[:2] in _COUNTRIES_WITH_POSTAL_CODES:
                codes[code[3:].lower()].append(code)
                codes[fold_text(code)].append(code)
        extra = {abbreviation: codes[name][0] for abbreviation, name in STATES.items()} | _fold_keys(
            _EXTRA_STATES
        )
        return {name: [code] for name, code in extra.items()} | codes

    @cached_property
    def _state_names(self) -> dict[str, str]:
        import pycountry

        # A name may be followed by another in brackets: "Wales [Cymru GB-CYM]".
        return {state.code: fold_text(state.name.partition(" [")[0]) for state in pycountry.subdivisions}

    @cached_property
    def region_names(self) -> dict[str, str]:
        names = {
            code: name for name, code in sorted(self.country_codes.items(), key=lambda item: len(item[0]))
        }
        names |= {
            code: fold_text(country.name).removeprefix("the ") for code, country in _read_countries().items()
        }
        return names | self._state_names

    @cached_property
    def city_locations(self) -> dict[str, list[str]]:
        locations: dict[str, list[str]] = {}
        for name, codes in read_cities().locations.items():
            locations[name] = locations.get(name := expand_place_name(name), []) + codes
        return locations

    @cached_property
    def city_aliases(self) -> dict[str, str]:
        return read_cities().aliases


INSTALLED_GAZETTEER = InstalledGazetteer()
