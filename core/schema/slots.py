"""Slot definitions: the built-in TAC KBP slots, and user-defined slots and system priors from TOML."""

import json
import re
import tomllib
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import msgspec

from consense.core.errors import ConsenseError
from consense.core.text.values.numbers import check_unit


class Slot(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A slot's cardinality, filler types and rules. The field names are stored in the journal."""

    values: Literal["single", "list"]
    type: str | tuple[str, ...] = ()
    template: str | None = None
    temporal: bool = False
    aliases: dict[str, str | tuple[str, ...]] | tuple[tuple[str, ...], ...] = ()
    """Groups of equivalent spellings, each with the canonical one first. A mapping is converted to such groups."""
    null_values: tuple[str, ...] | None = None
    """Additional fillers that mean "no answer". An empty list disables the default ones."""
    required: bool = False
    """Whether every entity has a value, so that a null answer is an abstention."""
    unit: str | None = None
    """The unit or currency of a bare number."""

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "aliases", _group_aliases(self.aliases))
        if self.null_values is not None:
            msgspec.structs.force_setattr(
                self, "null_values", msgspec.convert(self.null_values, tuple[str, ...])
            )
        if self.unit is not None:
            if "number" not in self.types:
                raise ValueError('a unit requires type = "number"')
            check_unit(self.unit)
        if self.template is not None and (
            "{filler}" not in self.template
            or {*re.findall(r"\{(\w*)\}", self.template)} - {"entity", "filler"}
        ):
            raise ValueError("a template must contain {filler}, may contain {entity}, and has no other field")

    @property
    def single(self) -> bool:
        return self.values == "single"

    @property
    def types(self) -> tuple[str, ...]:
        return (self.type,) if isinstance(self.type, str) else self.type

    @property
    def is_id(self) -> bool:
        return self.types == ("id",)

    @property
    def alias_groups(self) -> tuple[tuple[str, ...], ...]:
        assert isinstance(self.aliases, tuple)
        return self.aliases


def _group_aliases(
    aliases: Mapping[str, str | Sequence[str]] | Sequence[Sequence[str]],
) -> tuple[tuple[str, ...], ...]:
    """Accept groups, or a mapping from a canonical spelling to its aliases, or from an alias to its canonical one."""
    if isinstance(aliases, Mapping):
        aliases = [
            (value, name) if isinstance(value, str) else (name, *value) for name, value in aliases.items()
        ]
    canonical_names: dict[str, str] = {}
    groups: dict[str, list[str]] = {}
    for group in msgspec.convert(aliases, list[tuple[str, ...]]):
        for spelling in group:
            if not spelling.strip():
                raise ValueError(f"the aliases of {group[0]!r} contain a blank spelling")
            if (name := canonical_names.setdefault(spelling, group[0])) != group[0]:
                raise ValueError(f"{spelling!r} is an alias of both {name!r} and {group[0]!r}")
            groups.setdefault(name, []).append(spelling)
    return tuple(tuple(dict.fromkeys(group)) for group in groups.values())


Schema = Mapping[str, Slot]
UNDECLARED_SLOT = Slot("list")
"""The definition used for a slot that only another worker's newer schema declares."""

_SINGLE: dict[str | tuple[str, ...], str] = {
    "number": "per:age org:number_of_employees_members",
    "date": "per:date_of_birth per:date_of_death org:date_founded org:date_dissolved",
    "city": "per:city_of_birth per:city_of_death org:city_of_headquarters",
    "state": "per:stateorprovince_of_birth per:stateorprovince_of_death org:stateorprovince_of_headquarters",
    "country": "per:country_of_birth per:country_of_death org:country_of_headquarters",
    "text": "per:cause_of_death per:religion",
    "url": "org:website",
}
_LIST: dict[str | tuple[str, ...], str] = {
    "alias": "per:alternate_names org:alternate_names",
    "nationality": "per:origin",
    "city": "per:cities_of_residence",
    "state": "per:statesorprovinces_of_residence",
    "country": "per:countries_of_residence",
    "title": "per:title",
    "text": "per:charges org:political_religious_affiliation",
    "person": """per:spouse per:children per:parents per:siblings per:other_family org:top_members_employees
        gpe:births_in_city gpe:births_in_stateorprovince gpe:births_in_country
        gpe:deaths_in_city gpe:deaths_in_stateorprovince gpe:deaths_in_country
        gpe:residents_of_city gpe:residents_of_stateorprovince gpe:residents_of_country
        org:employees_or_members gpe:employees_or_members org:students""",
    "organization": """per:schools_attended org:member_of org:subsidiaries per:member_of
        gpe:headquarters_in_city gpe:headquarters_in_stateorprovince gpe:headquarters_in_country
        per:holds_shares_in org:holds_shares_in gpe:holds_shares_in
        per:organizations_founded org:organizations_founded gpe:organizations_founded
        gpe:member_of gpe:subsidiaries per:top_member_employee_of""",
    ("organization", "place"): "per:employee_or_member_of per:employee_of org:members org:parents",
    ("person", "organization", "place"): "org:founded_by org:shareholders",
}
TAC_SLOTS: Schema = {
    **{name: Slot("single", kind) for kind, names in _SINGLE.items() for name in names.split()},
    **{name: Slot("list", kind) for kind, names in _LIST.items() for name in names.split()},
}


class SchemaDefinition(NamedTuple):
    """The content of a schema file."""

    slots: Schema
    """The TAC slots, extended or overridden by the declared ones."""
    system_priors: dict[str, float]
    """The prior accuracy of each declared system, in (0, 1), sorted by name."""


def parse_schema(toml: str) -> SchemaDefinition:
    """Return the definition in the TOML document `toml`."""
    try:
        document = tomllib.loads(toml)
    except tomllib.TOMLDecodeError as error:
        raise ConsenseError(f"not valid TOML: {error}") from None
    if not document:
        raise ConsenseError("the schema has no [slots.NAME] or [systems.NAME] table")
    return convert_schema(document)


def convert_schema(document: Mapping[str, Any]) -> SchemaDefinition:
    """Validate a schema.

    Args:
        document: The tables "slots" and "systems" of a schema file, both optional. In addition, an entry whose
            value is a `Slot` declares that slot.

    Raises:
        ConsenseError: An entry, a slot or a system is invalid.
    """
    slots, system_priors = dict(TAC_SLOTS), {}
    for section, content in document.items():
        if isinstance(content, Slot):
            slots[section] = content
        elif section == "slots" and isinstance(content, Mapping):
            slots |= {name: _convert_slot(name, table) for name, table in content.items()}
        elif section == "systems" and isinstance(content, Mapping):
            system_priors = {name: _convert_system_prior(name, table) for name, table in content.items()}
        else:
            raise ConsenseError(
                f"invalid entry {section!r}: a schema contains [slots.NAME] and [systems.NAME] tables and nothing else"
            )
    return SchemaDefinition(slots, dict(sorted(system_priors.items())))


def _convert_slot(name: str, table: object) -> Slot:
    try:
        return msgspec.convert(table, Slot)
    except msgspec.ValidationError as error:
        raise ConsenseError(
            f'slot {name!r}: {error}. A slot has values = "single" or "list", and may have a type, a template, '
            "a unit, temporal, required, aliases and null_values"
        ) from None


def _convert_system_prior(name: object, table: object) -> float:
    if not isinstance(name, str) or not name:
        raise ConsenseError(f"system {name!r}: the name must be a non-empty string")
    if not isinstance(table, Mapping) or table.keys() != {"accuracy"}:
        raise ConsenseError(
            f"system {name!r}: expected a table whose only key is accuracy, got {table!r}. "
            "In TOML, a name that contains a dot must be quoted"
        )
    if not isinstance(accuracy := table["accuracy"], float) or not 0 < accuracy < 1:
        raise ConsenseError(
            f"system {name!r}: accuracy is {accuracy!r}; it must be a number strictly between 0 and 1"
        )
    return float(accuracy)


def format_slot_declaration(slot: str) -> str:
    """Return the TOML that declares `slot` in a schema."""
    return f'[slots.{json.dumps(slot, ensure_ascii=False)}]\nvalues = "single"  # or "list"'
