"""Finds the filler that an assessment or a `parent` field refers to."""

from functools import cached_property

import numpy as np

from consense.core.batch.batch import Batch
from consense.core.batch.forms import MAX_COMPARED_FORMS, FormReader, get_unambiguous_form
from consense.core.text.forms import is_refinement, parse_value
from consense.core.text.lexicon import Lexicon
from consense.core.text.name_variants import is_name_variant
from consense.core.text.normalization import normalize_assessed_filler
from consense.core.text.values.readings import READING_SEPARATOR

AMBIGUOUS = -1
"""The result for a text that is a variant of several fillers."""
ASSESSED_SPELLING = "assessed spelling"
"""An optional entry of `Batch.features`: for each filler, the spelling that replaces its answers', or None."""


class FillerMatcher:
    """Matches texts to the fillers of the key with the index `key` in `batch`."""

    def __init__(self, batch: Batch, key: int, reader: FormReader, lexicon: Lexicon) -> None:
        self._batch, self._reader, self._lexicon, self._slot = batch, reader, lexicon, batch.get_slot(key)
        rows = slice(*np.searchsorted(batch.answer_key, (key, key + 1)))
        columns = batch.answer_text[rows], batch.answer_form[rows], batch.answer_filler[rows]
        self._answers: list[tuple[str, str, int]] = [
            (batch.texts[text], batch.forms[form], filler)
            for text, form, filler in dict.fromkeys(zip(*(column.tolist() for column in columns)))
        ]
        self._by_spelling = {self.fold_spelling(text): filler for text, _, filler in reversed(self._answers)}
        if (spellings := batch.features.get(ASSESSED_SPELLING)) is not None:
            for filler in range(*batch.key_start[key : key + 2]):
                if spellings[filler]:
                    self._by_spelling.setdefault(self.fold_spelling(spellings[filler]), filler)
        self._by_form = {form: filler for _, form, filler in reversed(self._answers)}

    def fold_spelling(self, text: str) -> str:
        """Return what two equal spellings have in common."""
        return text.strip() if self._slot.is_id else normalize_assessed_filler(text)

    def is_proposed(self, text: str) -> bool:
        """Return whether an answer has the spelling `text`."""
        return self.fold_spelling(text) in self._by_spelling

    def find_equal_filler(self, text: str) -> int | None:
        """Return the index of the filler that has an answer with the spelling or form of `text`, if any."""
        if (filler := self._by_spelling.get(self.fold_spelling(text))) is not None:
            return filler
        return self._by_form.get(self._reader.normalize_fillers([text], self._slot)[0])

    def find_filler(self, text: str) -> int | None:
        """Return the index of the filler with the spelling or form of `text`, or else of which it is a variant.

        Variants are the same for every method. A text is no variant of a less precise date, number or place.

        Returns:
            The index, `AMBIGUOUS`, or None if no system proposed the value.
        """
        if (filler := self.find_equal_filler(text)) is not None or self._slot.is_id:
            return filler
        types, forms = self._slot.types, self._fillers_by_typed_form
        readings = self.parse_typed_form(text).split(READING_SEPARATOR)
        fillers = {forms[reading] for reading in readings if reading in forms} or {
            filler
            for other, filler in (forms.items() if len(forms) <= MAX_COMPARED_FORMS else ())
            if is_name_variant(readings[0], other, types) and not is_refinement(other, readings[0], types)
        }
        return AMBIGUOUS if len(fillers) > 1 else min(fillers, default=None)

    def find_less_precise_filler(self, text: str) -> int | None:
        """Return the index of the only filler whose every answer is `text` with less precision, if there is one."""
        form, forms = self.parse_typed_form(text), self._fillers_by_typed_form
        fillers = set(forms.values()) - {
            filler for other, filler in forms.items() if not is_refinement(other, form, self._slot.types)
        }
        return min(fillers) if len(fillers) == 1 else None

    def parse_typed_form(self, text: str) -> str:
        """Return the form of `text` by the slot's types, which is the same for every method."""
        return get_unambiguous_form(
            text, parse_value(text, self._slot.types, self._lexicon.resources, self._slot.unit)
        )

    @cached_property
    def _fillers_by_typed_form(self) -> dict[str, int]:
        return {self.parse_typed_form(text): filler for text, _, filler in reversed(self._answers)}
