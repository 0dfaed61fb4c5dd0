"""Loads the names of countries, states and cities, once per process."""

import gzip
from collections import defaultdict
from functools import cache, cached_property
from importlib.resources import files

import msgspec

from consense.core.text.abbreviations import STATES, parse_table
from consense.core.text.lexicon import fold_text, strip_accents
from consense.core.text.values.places import expand_place_name, is_bare_code, make_country_key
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
# These have codes, but are not in the word lists, on which the paper's models were trained.
_COUNTRY_ALIASES = parse_table("""
    dprk dpr_korea korea_dpr n_korea=KP, rok s_korea=KR, vatican vatican_city vatican_city_state=VA, micronesia=FM,
    macedonia fyrom former_yugoslav_republic_of_macedonia=MK, pr_china mainland_china=CN, lao_pdr=LA, sint_maarten=SX,
    hong_kong_sar hong_kong_sar_china hong_kong_china=HK, macao_sar macau_sar macao_sar_china=MO, falklands=FK,
    cocos_islands=CC, turks_and_caicos=TC, saint_vincent=VC, united_states_virgin_islands=VI, faeroe_islands=FO,
    deutschland=DE, espana=ES, italia=IT, polska=PL, sverige=SE, россия=RU, 中国=CN, 日本=JP, ksa=SA,
    myanmar_burma republic_of_the_union_of_myanmar=MM, cote_d_ivoire=CI
""")
_DEMONYM_ALIASES = parse_table("""
    slovenian=SI, slovakian=SK, ecuadorian=EC, uzbek=UZ, kazakh=KZ, tajik=TJ, kyrgyz=KG, icelandic=IS, nepali=NP,
    palestinian=PS, maldivian=MV, surinamese=SR, djiboutian=DJ, luxembourgish=LU
""")
# Entries of the tables that also denote another country, a region, a language or a person.
_AMBIGUOUS_NAMES = frozenset((
    "", "abode of peace", "congo", "dominique", "guiana", "island", "korea", "korean", "mann", "mexicanos",
    "portuguesa", "prathet", "zhonghua",
))  # fmt: skip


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


def _select_valid_codes(codes: dict[str, str]) -> dict[str, str]:
    """Return the entries of `codes` whose name is unambiguous and whose code is currently in ISO 3166-1."""
    import pycountry

    current_codes = {country.alpha_2 for country in pycountry.countries}
    return {
        strip_accents(name): code
        for name, code in codes.items()
        if code in current_codes and name not in _AMBIGUOUS_NAMES
    }


class InstalledGazetteer:
    """Implements `Gazetteer`. Each table is built at its first use."""

    @cached_property
    def _listed_country_codes(self) -> dict[str, str]:
        """Includes ambiguous names and withdrawn codes."""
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

    @cached_property
    def country_codes(self) -> dict[str, str]:
        codes = _select_valid_codes(self._listed_country_codes | _fold_keys(_COUNTRY_ALIASES))
        return {key: code for name, code in codes.items() if (key := make_country_key(name))} | codes

    def list_country_names(self) -> list[str]:
        """Return the names of countries without their codes, many of which are words, such as "and" and "can"."""
        return [name for name in self._listed_country_codes if not is_bare_code(name)]

    @cached_property
    def demonym_codes(self) -> dict[str, str]:
        """A demonym that several countries share belongs to none, unless it is that of a state and its territories."""
        codes: defaultdict[str, list[str]] = defaultdict(list)
        for code, country in _read_countries().items():
            for demonym in filter(None, map(fold_text, (country.demonym or "").split(","))):
                codes[demonym].append(code)
        sovereign_codes = {"US", "GB", "FR", "NL", "CN", "IN", "NO", "AU"}
        candidates = {
            demonym: sovereign_codes.intersection(countries) if len(countries) > 1 else {*countries}
            for demonym, countries in codes.items()
        }
        unique = {demonym: min(countries) for demonym, countries in candidates.items() if len(countries) == 1}
        return _select_valid_codes(unique | _EXTRA_DEMONYMS | _DEMONYM_ALIASES)

    def list_demonyms(self) -> list[str]:
        """Return every demonym, including those that several countries share."""
        return [
            *",".join(country.demonym or "" for country in _read_countries().values()).split(","),
            *_EXTRA_DEMONYMS,
        ]

    @cached_property
    def state_codes(self) -> dict[str, list[str]]:
        codes: defaultdict[str, list[str]] = defaultdict(list)
        for code, name in sorted(self._state_names.items(), key=lambda item: not item[0].startswith("US-")):
            codes[strip_accents(name)].append(code)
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
        return names | {code: strip_accents(name) for code, name in self._state_names.items()}

    @cached_property
    def city_locations(self) -> dict[str, list[str]]:
        locations: dict[str, list[str]] = {}
        for name, codes in read_cities().locations.items():
            locations.setdefault(expand_place_name(strip_accents(name)), []).extend(codes)
        return locations

    @cached_property
    def city_aliases(self) -> dict[str, str]:
        return {alias: strip_accents(name) for alias, name in read_cities().aliases.items()}


INSTALLED_GAZETTEER = InstalledGazetteer()
