"""The fillers that mean "no answer" in a slot."""

from functools import lru_cache

from consense.core.schema.slots import Slot
from consense.core.text.placeholders import is_placeholder

_FREE_TEXT_TYPES = frozenset(("text", "alias", "id"))
_COUNTRY_TYPES = frozenset(("country", "nationality"))


def _fold_spelling(text: str) -> str:
    return text.strip().casefold().removesuffix(".") or text


class NullValues:
    """The placeholders, unless `slot` turns them off, and its `null_values`, without its aliases."""

    def __init__(self, slot: Slot) -> None:
        self._has_placeholders = slot.null_values != ()
        self._is_free_text = not slot.types or not _FREE_TEXT_TYPES.isdisjoint(slot.types)
        self._declared = dict.fromkeys(map(_fold_spelling, slot.null_values or ()), True)
        if not _COUNTRY_TYPES.isdisjoint(slot.types):
            self._declared.setdefault("na", False)  # The code of Namibia.
        self._declared |= {_fold_spelling(alias): False for group in slot.alias_groups for alias in group}

    def __contains__(self, text: str) -> bool:
        if self._declared and (is_null := self._declared.get(_fold_spelling(text))) is not None:
            return is_null
        return self._has_placeholders and is_placeholder(text, is_free_text=self._is_free_text)


get_null_values = lru_cache(maxsize=1024)(NullValues)
