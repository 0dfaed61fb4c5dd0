"""The allow-list of units that are converted, and the meanings of those that are ambiguous.

pint supplies the conversion factors, but never interprets a filler: it reads "pts" as pints and "C" as coulombs.
In the tables, an underscore in a spelling stands for a space.
"""

import re
from decimal import Context, Decimal
from fractions import Fraction
from functools import cache, lru_cache
from typing import Any, NamedTuple

from consense.core.text.abbreviations import parse_table
from consense.core.text.values.currencies import DEFAULT_CURRENCIES, is_shared_currency, list_currencies

EXACT = Context(prec=100)
"""The context of all arithmetic on fillers."""

_DEFINITIONS = {
    "m": """m meter metre=m, km=km, cm=cm, mm=mm, μm micron=micrometer, ft foot feet=foot, in inch inches=inch,
        yd yard=yard, mi mile=mile, nmi nautical_mile=nautical_mile""",
    "kg": """kg kilo=kg, g gram gramme=g, mg=mg, μg mcg=microgram, t tonne metric_ton metric_tonne=tonne,
        Mt=megatonne, Gt=gigatonne, lb=pound, short_ton us_ton=short_ton, long_ton imperial_ton=long_ton,
        ozt troy_oz troy_ounce=troy_ounce, avoirdupois_ounce=ounce, stone=stone""",
    "s": "s sec second=s, ms=ms, μs=microsecond, ns=ns, min minute=minute, h hr hour=hour, day=day, wk week=week",
    "°C": "°c celsius centigrade=°C, °f fahrenheit=degF, K kelvin=kelvin",
    "m²": "ha hectare=hectare, acre=43560*foot**2, sqm=m², sqft=foot**2, sqkm=km**2",
    "m³": """l L liter litre=liter, ml mL cc=ml, cl=cl, dl=dl, us_gal us_gallon=gallon, us_pint=pint, us_quart=quart,
        us_cup=cup, us_fl_oz=fluid_ounce, imp_gal imperial_gallon uk_gallon=imperial_gallon, metric_cup=250*ml,
        imperial_pint=imperial_pint, imperial_quart=imperial_quart, imperial_fl_oz=imperial_fluid_ounce,
        bbl oil_barrel=oil_barrel, beer_barrel=beer_barrel""",
    "m/s": "kph kmh kmph=km/hour, mph=mile/hour, knot=knot",
    "B": "B byte=B, bit=bit",
    "W": """W watt=W, mW=mW, kw=kW, MW=MW, gw=GW, TW=TW, bhp mechanical_horsepower=horsepower,
        metric_horsepower=metric_horsepower""",
    "J": """J joule=J, kj=kJ, mJ=mJ, MJ=MJ, gj=GJ, wh watt_hour=Wh, kwh=kWh, mWh=mWh, MWh=MWh, gwh=GWh, twh=TWh,
        kcal kilocalorie=kcal, small_calorie=cal""",
    "Pa": "Pa pascal=Pa, hpa=hPa, kpa=kPa, MPa=MPa, GPa=GPa, bar=bar, mbar millibar=mbar, psi=psi, atm=atm",
    "Hz": "hz hertz=Hz, khz=kHz, mHz=mHz, mhz=MHz, ghz=GHz, thz=THz",
    "years": "yr year=years, month month_old months_old=month",
    "%": "% percent pct per_cent=%, ‰ permille per_mille=permille, basis_point=percent/100",
}
"""By canonical unit, the spellings of each pint expression. Those in lower case also match in other cases."""
_UNITS = {
    spelling: (symbol, expression)
    for symbol, table in _DEFINITIONS.items()
    for spelling, expression in parse_table(table).items()
}
_CASE_SENSITIVE = frozenset(("m", "mm", "μm", "g", "mg", "t", "s", "ms", "ns", "h", "ml", "nm", "atm"))
_SHORT_PLURALS = frozenset((
    "kg", "km", "cm", "lb", "yd", "hr", "yr", "wk", "mo", "pt", "qt", "oz", "min", "sec", "day", "ton", "cup", "bit",
    "gal", "cal", "bbl",
))  # fmt: skip
"""Other short spellings take no plural: "ATMs" and "has" are no units."""
_AMBIGUOUS = parse_table("""
    pound=lb, ton=tonne short_ton long_ton, MT mt=tonne Mt, st stones=stone,
    oz ounce=avoirdupois_ounce us_fl_oz imperial_fl_oz, fl_oz floz fluid_ounce=us_fl_oz imperial_fl_oz,
    gal gallon=us_gallon imperial_gallon, pint=us_pint imperial_pint, qt quart=us_quart imperial_quart,
    cup=us_cup metric_cup, barrel=oil_barrel beer_barrel, pt=points us_pint imperial_pint, ML=ml megaliter,
    cal calorie=kcal small_calorie, hp horsepower=mechanical_horsepower metric_horsepower, bars=bar,
    bps=bit/s basis_point, bp=basis_point, fps=ft/s frames/s, nm=nanometer nmi, NM=nmi, Ft=ft HUF, mo=month,
    C=°C, F f=°F, c=°C cents, ° deg degree=°C °F, w=W week, y=year, d=day, mw=MW mW, mwh=MWh mWh,
    kb=kB Kb, mb=MB Mb mbar, gb=GB Gb, tb=TB Tb
""")
"""The meanings of the spellings that have several in everyday use, though not always several units."""
_SLOT_MEANINGS = parse_table("""
    m=minute, oz ounce=troy_ounce, year_old years_old=year
""")
"""Further meanings, which apply only if the slot's unit selects them."""
_COUNT_NOUNS = frozenset(("people", "persons", "year_old", "years_old"))
_CUSTOMARY_UNITS = parse_table("""
    m=inch foot mile, kg=lb avoirdupois_ounce, °C=°F, m²=sqft acre mi², m³=us_gallon imperial_gallon ft³,
    m/s=mph kph knot, W=bhp, J=kcal, Pa=psi
""")
_POWERS = {"square": 2, "sq": 2, "²": 2, "2": 2, "^2": 2, "cubic": 3, "cu": 3, "³": 3, "3": 3, "^3": 3}
_POWER = re.compile(r"(square|sq|cubic|cu)_(.+)|(.+?)([²³]|\^?[23])", re.IGNORECASE | re.ASCII)
_PREFIXED_WORD = re.compile(
    r"(nano|micro|milli|centi|deci|hecto|kilo|mega|giga|tera|peta|kibi|mebi|gibi|tebi)"
    r"(met(?:er|re)|gram(?:me)?|second|lit(?:er|re)|tonne|byte|bit|watt(?:_hour)?|joule|pascal|hertz)s?"
)
_DATA_SYMBOL = re.compile(r"([KMGTP]i?|k(?=B|bit)|[kmg](?=bps))(B|b|bit)(ps)?")
_TEMPERATURE_PREFIX = re.compile(
    r"^(?:°|deg(?:rees?)?)_?(?:([cf])(?:elsius|entigrade|ahrenheit)?)$", re.IGNORECASE
)
_NOUN = re.compile(r"°?[^\W\d_]{1,20}[²³]?(?:/[^\W\d_]{1,10}[²³]?)?")


class Unit(NamedTuple):
    """A number `n` of this unit is `n * factor + offset` of `symbol`, which is empty for a bare number."""

    symbol: str
    factor: Decimal = Decimal(1)
    offset: Decimal = Decimal(0)

    def convert_number(self, number: Decimal) -> Decimal:
        """Return `number` of this unit as a number of `symbol`."""
        return EXACT.fma(number, self.factor, self.offset)

    def multiply_factor(self, multiplier: Decimal) -> Unit:
        """Return the unit that is `multiplier` times this one."""
        return self._replace(factor=EXACT.multiply(self.factor, multiplier))


NO_UNIT = Unit("")


def resolve_unit(spelling: str, slot_unit: Unit | None = None) -> Unit | None:
    """Return the unit or currency `spelling` in a slot with `slot_unit`, or None if it cannot be one.

    An unknown noun, and an ambiguous one that `slot_unit` does not settle, is kept as written.
    """
    key, meanings = _normalize_spelling(spelling), list_meanings(spelling)
    if slot_unit:
        candidates = *meanings, *_look_up_meanings(_SLOT_MEANINGS, key)
        if slot_unit in candidates:
            return slot_unit
        for units in meanings, candidates:
            if len(matches := [unit for unit in units if unit.symbol == slot_unit.symbol]) == 1:
                return matches[0]
    if key.lower() in _COUNT_NOUNS:
        return NO_UNIT
    if code := DEFAULT_CURRENCIES.get(key.lower()):
        return Unit(code)
    if meanings and not is_ambiguous_unit(spelling):
        return meanings[0]
    if meanings or _NOUN.fullmatch(key):
        return Unit(fold_unit_case(key).replace("_", "-"))
    return None


@lru_cache(maxsize=4096)
def list_meanings(spelling: str) -> tuple[Unit, ...]:
    """Return the known units and currencies that `spelling` may denote."""
    key, currencies = _normalize_spelling(spelling), tuple(map(Unit, list_currencies(spelling)))
    if key.lower() in ("¢", "cent", "cents"):
        return tuple(Unit(code, Decimal("0.01")) for code in (*list_currencies("dollar"), "EUR"))
    if meanings := currencies + _look_up_meanings(_AMBIGUOUS, key):
        return meanings
    return (unit,) if (unit := _find_unit(key)) else ()


@lru_cache(maxsize=4096)
def is_ambiguous_unit(spelling: str) -> bool:
    """Return whether `spelling` is converted only if the slot's unit or another answer settles its meaning."""
    return (
        len(list_meanings(spelling)) > 1
        or is_shared_currency(spelling)
        or _look_up(_AMBIGUOUS, _normalize_spelling(spelling)) is not None
    )


def is_measurement(unit: Unit) -> bool:
    """Return whether `unit` is in the allow-list, unlike a currency or a noun."""
    return unit.symbol in _DEFINITIONS or unit.symbol == "B/s"


def list_customary_units(symbol: str) -> tuple[Unit, ...]:
    """Return the units whose conversion to the canonical unit `symbol` adds digits."""
    return _look_up_meanings(_CUSTOMARY_UNITS, symbol) if symbol in _CUSTOMARY_UNITS else ()


def fold_unit_case(word: str) -> str:
    """Return `word` in lower case, unless it may be a symbol whose case is significant, such as Nm or mAh."""
    return word.lower() if len(word) > 2 and (word.istitle() or word.isupper()) else word


def _normalize_spelling(spelling: str) -> str:
    key = "_".join(spelling.replace(".", "").replace("-", " ").split())
    return _TEMPERATURE_PREFIX.sub(r"°\1", key)


def _look_up[T](table: dict[str, T], key: str) -> T | None:
    """Return the entry for `key`, or else for its lower case or its singular."""
    folded = key.lower()
    if key in table or folded in _CASE_SENSITIVE or (key in _UNITS or _DATA_SYMBOL.fullmatch(key)):
        return table.get(key)
    singular = folded.removesuffix("s")
    return table.get(folded) or (
        table.get(singular) if len(singular) > 3 or singular in _SHORT_PLURALS else None
    )


def _look_up_meanings(table: dict[str, str], key: str) -> tuple[Unit, ...]:
    return tuple(_find_unit(name) or Unit(name) for name in (_look_up(table, key) or "").split())


@lru_cache(maxsize=4096)
def _find_unit(key: str) -> Unit | None:
    """Return the unit `key` if it is in the allow-list, or is a multiple, power or rate of one that is."""
    if definition := _look_up(_UNITS, key):
        return _load_unit(*definition)
    if match := _PREFIXED_WORD.fullmatch(key.lower()):
        name = match[2].replace("tre", "ter").replace("gramme", "gram")
        return _load_unit(_UNITS[name][0], match[1] + name)
    if match := _DATA_SYMBOL.fullmatch(key):
        prefix = "k" if match[1] in "kK" else match[1].capitalize()
        size = _load_unit("B", prefix + ("B" if match[2] == "B" else "bit"))
        return size._replace(symbol="B/s") if match[3] else size
    if len(parts := re.split("/|_per_|_an_", key)) == 2:
        amount, duration = map(_find_unit, parts)
        if amount and duration and amount.symbol in ("m", "B") and duration.symbol == "s":
            return Unit(f"{amount.symbol}/s", EXACT.divide(amount.factor, duration.factor))
    elif (match := _POWER.fullmatch(key)) and (length := _find_unit(match[2] or match[3])):
        power = _POWERS[(match[1] or match[4]).lower()]
        if length.symbol == "m":
            return Unit("m²" if power == 2 else "m³", EXACT.power(length.factor, power))
    return None


@cache
def _load_registry() -> Any:
    import pint

    return pint.UnitRegistry(non_int_type=Fraction)


@cache
def _load_unit(symbol: str, expression: str) -> Unit:
    """Return the conversion from the pint `expression` to the canonical unit `symbol`."""
    if expression == symbol:
        return Unit(symbol)
    registry = _load_registry()
    quantity = registry.parse_expression(expression)
    zero, one = (
        Fraction(registry.Quantity(Fraction(count * quantity.magnitude), quantity.units).m_as(symbol))
        for count in (0, 1)
    )
    factor, origin = (EXACT.divide(*ratio.as_integer_ratio()) for ratio in (one - zero, zero / (one - zero)))
    # The offset is not rounded, so that it cancels exactly in 32 °F.
    return Unit(symbol, factor, Context(prec=2 * EXACT.prec).multiply(origin, factor))
