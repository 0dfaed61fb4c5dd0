"""The form of each answer: its slot's aliases, the method's normalization, and ambiguous readings."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple, Protocol

import numpy as np

from consense.core.arrays import Bools, Ints, factorize_sorted
from consense.core.batch.batch import KeyIndex, Notations
from consense.core.schema.messages import DecimalNumber
from consense.core.schema.slots import Slot
from consense.core.text.forms import is_refinement
from consense.core.text.lexicon import Lexicon, list_accents
from consense.core.text.values.numbers import list_interpretations, split_number_form
from consense.core.text.values.readings import DECIMAL_POINT, READING_SEPARATOR, ParsedValue

MAX_COMPARED_FORMS = 200
"""A key with more forms matches them only exactly, since comparing all pairs is quadratic."""
_ACCENT_MARK = " \x1e"


class ValueParser(Hashable, Protocol):
    """A method's reading of fillers. Within a key, fillers with equal forms are one filler."""

    def parse_fillers(self, fillers: list[str], slot: Slot, lexicon: Lexicon) -> list[ParsedValue]:
        """Return the possible forms of each of `fillers`."""

    def format_values(self, forms: list[str], slot: Slot, lexicon: Lexicon) -> list[str | None]:
        """Return the canonical value of each of `forms`, or None if it has none."""

    @property
    def merges_accents(self) -> bool:
        """Whether forms lack accents, so that fillers which differ only in them may have to be separated."""


class SystemNotations(NamedTuple):
    """The known notations of the systems, as bit flags.

    Attributes:
        by_system: The notations that apply by default.
        by_key: For a key index, those that apply instead, to reproduce an earlier decision.
    """

    by_system: Notations = MappingProxyType({})
    by_key: Mapping[int, Notations] = MappingProxyType({})


NO_NOTATIONS = SystemNotations()


class AnswerForms(NamedTuple):
    """The result of `FormReader.read_answers`. The arrays have a row for each answer."""

    forms: list[str]
    form: Ints
    notation: Ints
    """The notation that the answer proves its system to use, or 0."""
    used_notations: dict[int, dict[str, int]]
    """For each key with an ambiguous answer, the known notations of the systems that gave those answers."""


class FormReader:
    """Applies a slot's aliases and `parser` to fillers. An id is its own form, for every method."""

    def __init__(self, parser: ValueParser, lexicon: Lexicon) -> None:
        self._parser, self._lexicon = parser, lexicon

    def parse_fillers(self, fillers: list[str], slot: Slot) -> list[ParsedValue]:
        """Return the possible forms of each of `fillers`."""
        values = _parse_spellings(self._parser, self._lexicon, fillers, slot)
        if slot.aliases:
            aliases = _map_alias_forms(self._parser, self._lexicon, slot)
            values = [aliases.get(value.form, value) for value in values]
        return values

    def normalize_fillers(self, fillers: list[str], slot: Slot) -> list[str]:
        """Return the form that each of `fillers` has without any context."""
        return list(map(get_unambiguous_form, fillers, self.parse_fillers(fillers, slot)))

    def list_alias_forms(self, slot: Slot) -> Collection[str]:
        """Return the forms of the aliases of `slot`."""
        return _map_alias_forms(self._parser, self._lexicon, slot).keys()

    def format_values(self, forms: list[str], slot: Slot) -> list[str | None]:
        """Return the canonical value of each of `forms`: by its type, or else the first spelling of its aliases."""
        forms = [form.partition(_ACCENT_MARK)[0] for form in forms]
        values = self._parser.format_values(forms, slot, self._lexicon)
        if names := [group[0] for group in slot.alias_groups]:
            name_by_form = dict(zip(self.normalize_fillers(names, slot), names))
            values = [value or name_by_form.get(form) for form, value in zip(forms, values)]
        return values

    def read_answers(
        self,
        keys: KeyIndex,
        key: Ints,
        system: Ints,
        text: Ints,
        is_number: Bools,
        notations: SystemNotations,
    ) -> AnswerForms:
        """Return the forms of the answers with the indices `key`, `system` and `text` into `keys`.

        The fillers in the mask `is_number` were sent as JSON numbers, which have a decimal point. Any other
        ambiguous filler gets the reading of its system's notation or, failing that, the only one that another
        answer of its key has. Fillers that differ in accents are separated if one system lists both.
        """
        values, pair = keys.map_distinct_texts(self.parse_fillers, text, key)
        forms, notation = (
            [value.form for value in values],
            np.array([each.notation for each in values], np.intp)[pair],
        )
        notation[is_number] = 0
        overrides: dict[int, str] = {}
        used_notations: dict[int, dict[str, int]] = {}
        is_ambiguous = np.array(
            [
                bool(value.alternatives) or value.needs_context or READING_SEPARATOR in value.form
                for value in values
            ],
            np.bool_,
        )
        for key_index, rows in _group_rows(key, is_ambiguous[pair]).items():
            known, used = notations.by_key.get(key_index, notations.by_system), {}
            for row in rows:
                value, name = values[pair[row]], keys.systems[system[row]]
                overrides[row] = value.get_form(DECIMAL_POINT) if is_number[row] else value.form
                for alternative, form in () if is_number[row] else value.alternatives:
                    if known.get(name, 0) & alternative:
                        overrides[row], used[name] = form, known[name]
            used_notations[key_index] = used
            overrides |= _disambiguate_forms(
                {row: overrides[row] for row in rows}, keys.get_slot(key_index).types
            )
        if self._parser.merges_accents:
            has_accents = np.array([not each.isascii() for each in keys.texts], np.bool_)[text]
            for rows in _group_rows(key, has_accents).values():
                answers = {
                    row: (overrides.get(row, forms[pair[row]]), keys.texts[text[row]], system[row])
                    for row in rows
                }
                overrides |= _separate_accents(answers)
        pair[list(overrides)] = np.arange(len(forms), len(forms) + len(overrides))
        forms, form = factorize_sorted([*forms, *overrides.values()])
        return AnswerForms(forms, form[pair], notation, used_notations)


def get_unambiguous_form(text: str, value: ParsedValue) -> str:
    """Return the form of `value`, the result of parsing `text`, with a decimal point if it was sent as a number."""
    return value.get_form(DECIMAL_POINT) if isinstance(text, DecimalNumber) else value.form


def _parse_spellings(
    parser: ValueParser, lexicon: Lexicon, fillers: list[str], slot: Slot
) -> list[ParsedValue]:
    return (
        [ParsedValue(each.strip()) for each in fillers]
        if slot.is_id
        else parser.parse_fillers(fillers, slot, lexicon)
    )


@lru_cache(maxsize=256)
def _map_alias_forms(parser: ValueParser, lexicon: Lexicon, slot: Slot) -> dict[str, ParsedValue]:
    groups = (_parse_spellings(parser, lexicon, list(group), slot) for group in slot.alias_groups)
    return {value.form: ParsedValue(group[0].form) for group in groups for value in group}


def _group_rows(key: Ints, is_selected: Bools) -> dict[int, list[int]]:
    """Return all the rows of each key that has a row in the mask `is_selected`."""
    groups: defaultdict[int, list[int]] = defaultdict(list)
    if is_selected.any():
        rows = np.flatnonzero(np.isin(key, key[is_selected]))
        for row, key_index in zip(rows.tolist(), key[rows].tolist()):
            groups[key_index].append(row)
    return groups


def _disambiguate_forms(forms: dict[int, str], types: tuple[str, ...]) -> dict[int, str]:
    """Return the forms of the rows of one key, with the notations and then the units that other rows settle."""
    distinct = set(forms.values())
    readings = {form: form.split(READING_SEPARATOR) for form in distinct if READING_SEPARATOR in form}
    settled = _select_readings(readings, distinct - readings.keys(), types)
    forms = {row: settled.get(form, form) for row, form in forms.items()}
    if "number" not in types:
        return forms
    distinct = {form for form in forms.values() if READING_SEPARATOR not in form}
    readings = {form: meanings for form in distinct if (meanings := list_interpretations(form))}
    settled = _merge_synonyms(readings) | _select_readings(readings, distinct - readings.keys(), types)
    return {row: settled.get(form, form) for row, form in forms.items()}


def _select_readings(
    readings: dict[str, list[str]], certain: set[str], types: tuple[str, ...]
) -> dict[str, str]:
    """Map each form to the only one of its `readings` that equals or refines a form in `certain`, if any."""
    compared = certain if len(certain) + len(readings) <= MAX_COMPARED_FORMS else ()
    settled = {}
    for form, candidates in readings.items():
        is_unit_known = len(set(map(_get_unit, (*form.split(READING_SEPARATOR), *candidates)))) == 1
        matches = certain.intersection(candidates) or {
            reading
            for reading in candidates
            for other in compared
            # A bare number is no evidence of a unit.
            if is_unit_known or _get_unit(other) or not _get_unit(reading)
            if is_refinement(other, reading, types) or is_refinement(reading, other, types)
        }
        if len(matches) == 1:
            settled[form] = min(matches)
    return settled


def _merge_synonyms(readings: dict[str, list[str]]) -> dict[str, str]:
    """Map the forms with equal `readings` to one of them, or to their only reading, as for "20 C" and "68 F"."""
    groups: defaultdict[frozenset[str], list[str]] = defaultdict(list)
    for form, candidates in readings.items():
        groups[frozenset(candidates)].append(form)
    return {
        form: min(candidates) if len(candidates) == 1 else min(synonyms)
        for candidates, synonyms in groups.items()
        if len(synonyms) > 1
        for form in synonyms
    }


def _get_unit(form: str) -> str:
    return parts[1] if (parts := split_number_form(form)) else ""


def _separate_accents(answers: dict[int, tuple[str, str, int]]) -> dict[int, str]:
    """Map the rows of one key, given their form, text and system, to forms that have accents where they matter."""
    accents = {row: list_accents(text) for row, (_, text, _) in answers.items()}
    first_accents: dict[tuple[str, int], str] = {}
    separated = {
        form
        for row, (form, _, system) in answers.items()
        if first_accents.setdefault((form, system), accents[row]) != accents[row]
    }
    return {
        row: f"{form}{_ACCENT_MARK}{accents[row]}"
        for row, (form, _, _) in answers.items()
        if form in separated and accents[row]
    }
