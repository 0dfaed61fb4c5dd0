"""Sentence templates that express a slot's relation between an entity and a filler."""

import re

from consense.core.schema.slots import TAC_SLOTS, Slot

_LOCATION_TYPES = "city stateorprovince country"
# A slot name with `*` expands to one slot for each of `_LOCATION_TYPES`.
_SLOTS_BY_TEMPLATE = {
    "{entity} is {filler} years old": "per:age",
    "{entity} has {filler} employees or members": "org:number_of_employees_members",
    "{entity} was born on {filler}": "per:date_of_birth",
    "{entity} died on {filler}": "per:date_of_death",
    "{entity} was founded on {filler}": "org:date_founded",
    "{entity} was dissolved on {filler}": "org:date_dissolved",
    "{entity} was born in {filler}": "per:*_of_birth",
    "{entity} died in {filler}": "per:*_of_death",
    "{entity} is based in {filler}": "org:*_of_headquarters",
    "{entity} died of {filler}": "per:cause_of_death",
    "{entity} is {filler}": "per:religion per:origin per:title org:political_religious_affiliation",
    "The website of {entity} is {filler}": "org:website",
    "{entity} is also known as {filler}": "per:alternate_names org:alternate_names",
    "{entity} lived in {filler}": """per:cities_of_residence per:statesorprovinces_of_residence
        per:countries_of_residence""",
    "{entity} was charged with {filler}": "per:charges",
    "{entity} married {filler}, as wife or husband": "per:spouse",
    "{filler} is the son or daughter of {entity}": "per:children",
    "{filler} is the father or mother of {entity}": "per:parents",
    "{filler} is the brother or sister of {entity}": "per:siblings",
    "{filler} is a relative of {entity}": "per:other_family",
    "{filler} is the president, chief or director of {entity}": "org:top_members_employees",
    "{entity} is the president, chief or director of {filler}": "per:top_member_employee_of",
    "{filler} was born in {entity}": "gpe:births_in_*",
    "{filler} died in {entity}": "gpe:deaths_in_*",
    "{filler} lived in {entity}": "gpe:residents_of_*",
    "{filler} is based in {entity}": "gpe:headquarters_in_*",
    "{filler} works for or is a member of {entity}": "org:employees_or_members gpe:employees_or_members",
    "{entity} works for or is a member of {filler}": "per:employee_or_member_of per:employee_of",
    "{entity} is a member of {filler}": "per:member_of org:member_of gpe:member_of",
    "{filler} is a member of {entity}": "org:members",
    "{filler} studied at or graduated from {entity}": "org:students",
    "{entity} studied at or graduated from {filler}": "per:schools_attended",
    "{filler} is a subsidiary or unit of {entity}": "org:subsidiaries gpe:subsidiaries",
    "{entity} is a subsidiary or unit of {filler}": "org:parents",
    "{entity} owns shares in {filler}": "per:holds_shares_in org:holds_shares_in gpe:holds_shares_in",
    "{filler} owns shares in {entity}": "org:shareholders",
    "{entity} founded {filler}": "per:organizations_founded org:organizations_founded gpe:organizations_founded",
    "{filler} founded {entity}": "org:founded_by",
}
TAC_TEMPLATES = {
    name.replace("*", location_type): template
    for template, names in _SLOTS_BY_TEMPLATE.items()
    for name in names.split()
    for location_type in _LOCATION_TYPES.split()
}
_PAST_WORD = re.compile(
    r"\b(?:was|were|had|did|died|lived|worked|served|studied|attended|played|wrote|won|led|born|birth\w*|death"
    r"|(?:co)?found(?:ed|ers?|ing)|former\w*|ex|previous\w*|past|prior|earlier|first|origin\w*|predecessors?"
    r"|histor\w+|career|ever|all|alma|alumn\w+)\b|\} \w+ed\b"
)
_OFFICE_WORD = re.compile(
    r"\b(?:c[efot]o|chief|president|chair\w*|head|leader|manager|coach|mayor|minister|governor|treasurer|secretary"
    r"|officer|executive|employer|works|title|position)s?\b"
)


def get_template(name: str, slot: Slot) -> str:
    """Return `slot.template` if set, else the TAC template for `name`, else one built from the words of `name`."""
    words = _split_slot_name(name)
    return slot.template or TAC_TEMPLATES.get(name) or f"The {words} of {{entity}} is {{filler}}"


def _split_slot_name(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name.rpartition(":")[2])))


def is_current_relation(name: str, slot: Slot) -> bool:
    """Return whether the slot `name` asks only for what holds now. A date, or a TAC list, includes the past."""
    if "date" in slot.types or (name in TAC_SLOTS and not (slot.single or slot.temporal or slot.template)):
        return False
    return not _PAST_WORD.search(f"{_split_slot_name(name)} {get_template(name, slot)}".lower())


def is_office_relation(name: str, slot: Slot) -> bool:
    """Return whether the slot `name` is about a position that a person can leave."""
    return bool(_OFFICE_WORD.search(f"{_split_slot_name(name)} {get_template(name, slot)}".lower()))
