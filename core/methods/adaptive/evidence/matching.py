"""Searches each passage for its answer's filler, in any spelling of the same value."""

import math
from collections import defaultdict
from collections.abc import Sequence

from consense.core.arrays import Ints, factorize
from consense.core.batch.batch import Batch
from consense.core.methods.adaptive.evidence.quantities import FillerMatch, match_quantity, parse_quantity
from consense.core.methods.adaptive.evidence.spellings import find_literal, find_name_variant, map_aliases
from consense.core.text.forms import parse_value
from consense.core.text.lexicon import LanguageResources

_MAX_MERGED_SPELLINGS = 20
"""Bounds the cost of one passage."""


class PassageMatcher:
    """Matches the fillers of `batch`. The spellings that are merged into a filler count for each of its answers."""

    def __init__(self, batch: Batch, resources: LanguageResources) -> None:
        self._batch, self._resources = batch, resources
        self._aliases = [map_aliases(slot, resources) for slot in batch.slots]
        self._filler_slot: list[int] = batch.key_slot[batch.filler_key].tolist()
        spellings: defaultdict[int, list[str]] = defaultdict(list)
        for filler, text in set(zip(batch.answer_filler.tolist(), batch.answer_text.tolist())):
            spellings[filler].append(batch.texts[text].strip())
        self._spellings = {filler: sorted(texts) for filler, texts in spellings.items()}
        self._longest_spellings = {filler: max(texts, key=len) for filler, texts in self._spellings.items()}

    def match_passages(self, answers: Ints, passages: Sequence[str]) -> list[FillerMatch]:
        """Return the match of each of `answers` in its passage. A coverage of NaN means that no spelling is found."""
        fillers, texts = self._batch.answer_filler[answers], self._batch.answer_text[answers]
        queries, query_index = factorize(list(zip(fillers.tolist(), texts.tolist(), passages)))
        matches = [self._match_passage(*query) for query in queries]
        return [matches[index] for index in query_index.tolist()]

    def _match_passage(self, filler: int, text_index: int, passage: str) -> FillerMatch:
        text, resources = self._batch.texts[text_index].strip(), self._resources
        slot = self._batch.slots[self._filler_slot[filler]]
        spellings = [text, *self._spellings[filler][:_MAX_MERGED_SPELLINGS]]
        if aliases := self._aliases[self._filler_slot[filler]]:
            spellings += aliases.get(parse_value(text, slot.types, resources, slot.unit).form, ())
        if spelling := find_literal(spellings, passage):
            return FillerMatch(spelling, 1.0)
        if quantity := parse_quantity(text, slot.types, slot.unit, resources):
            return match_quantity(quantity, passage, slot.unit, resources)
        spelling = find_name_variant(self._longest_spellings[filler], slot.types, passage, resources)
        return FillerMatch(spelling, 1.0) if spelling else FillerMatch(coverage=math.nan)
