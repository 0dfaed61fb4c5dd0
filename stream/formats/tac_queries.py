"""Reads TAC KBP query files, which specify each entity's name and requested slots."""

from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, ParseError

from consense.core.errors import ConsenseError
from consense.core.schema.slots import TAC_SLOTS

_COLD_START_ONLY_SLOTS = {
    "holds_shares_in",
    "organizations_founded",
    "employees_or_members",
    "students",
    "top_member_employee_of",
}
_SLOTS_UNTIL_2012 = {"employee_of", "member_of"}
_SLOTS_FROM_2013 = {"employee_or_member_of"}


class Query(NamedTuple):
    """An entity's name, its type (PER, ORG or GPE) and its requested slots."""

    name: str
    type: str
    slots: tuple[str, ...]
    is_cold_start: bool = False


def read_queries(path: str | Path) -> dict[str, Query]:
    """Return the queries in the XML file at `path`, by id.

    Raises:
        ConsenseError: The file is unreadable, or a query is incomplete or conflicts with another.
    """
    from defusedxml.ElementTree import parse

    try:
        elements = parse(path).findall(".//query")
    except OSError as error:
        raise ConsenseError(f"{path}: {error.strerror}") from None
    except (ParseError, ValueError, LookupError) as error:
        raise ConsenseError(f"{path}: not readable as XML: {error}") from None
    if not elements:
        raise ConsenseError(f"{path}: there is no <query> element")
    queries: dict[str, Query] = {}
    for number, element in enumerate(elements, 1):
        query_id = element.get("id", "").strip()
        query = Query(
            _get_text(element, "name"),
            _get_text(element, "enttype").upper(),
            _list_requested_slots(query_id, element),
            bool(_get_text(element, "slot") or _get_text(element, "slot0")),
        )
        if not (query_id and query.name and query.type):
            raise ConsenseError(
                f"{path}: query {query_id or number} requires an id, a <name> and an <enttype>"
            )
        if queries.setdefault(query_id, query) != query:
            raise ConsenseError(f"{path}: two different queries have the id {query_id}")
    return queries


def _get_text(element: Element, tag: str) -> str:
    return " ".join(element.findtext(f".//{tag}", "").split())


def _list_requested_slots(query_id: str, element: Element) -> tuple[str, ...]:
    if cold_start_slot := _get_text(element, "slot") or _get_text(element, "slot0"):
        return (cold_start_slot,)
    entity_type = _get_text(element, "enttype").lower()
    excluded_names = set(_COLD_START_ONLY_SLOTS)
    if entity_type == "per":
        # Query ids start with `SF_` until 2012, and include the year from 2013.
        excluded_names |= _SLOTS_FROM_2013 if query_id.startswith("SF_") else _SLOTS_UNTIL_2012
    prefix = f"{entity_type}:"
    excluded_slots = {prefix + name for name in excluded_names}.union(_get_text(element, "ignore").split())
    return tuple(sorted(slot for slot in TAC_SLOTS if slot.startswith(prefix) and slot not in excluded_slots))
