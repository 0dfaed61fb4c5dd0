"""Features of evidence passages, computed from the positions of their filler, entity and cue mentions.

A row is one passage. A position is an index into the concatenated tokens of all passages. Ranges are half-open.
"""

from typing import NamedTuple

import numpy as np

from consense.core.arrays import (
    Bools,
    Floats,
    Ints,
    argmax_by_group,
    divide_or_default,
    expand_ranges,
    mark_group_starts,
    sum_by_group,
)
from consense.core.methods.adaptive.evidence import roles
from consense.core.methods.adaptive.evidence.statement import CONTENT_FLAG, LITERAL_FLAG, MENTION_FLAG
from consense.core.methods.adaptive.evidence.tokens import Tokens
from consense.core.text import token_types

# The names in these two tuples are persisted as keys of the fitted method's summary.
EVIDENCE_FEATURE_NAMES = (
    "lacks filler", "no filler", "contradicts", "negated",
    "statement overlap", "entity overlap", "no entity", "entity opens", "entity length", "entity distance",
    "no cue", "cue distance", "length", "position", "mentions",
    "inside a name", "cue in sentence", "entity in sentence", "rivals",
)  # fmt: skip
WORD_GROUPS = ("before", "after", "nearby", "opening", "passage", "entity", "filler")
"""The bags of words whose label statistics are learned from assessments."""
_CONTEXT_TOKENS = 5
_LEADING_TOKENS = 12
_MAX_DISTANCE = 50
_SENTINEL_POSITION = 2**40


class StatementTokens(NamedTuple):
    """The tokens of each statement part, with one row per passage. `alternative` is that of `FillerMatch`."""

    entity: Tokens
    cues: Tokens
    filler: Tokens
    alternative: Tokens


class TokenPositions:
    """The sorted positions at which `mask` is true. A search without a result returns ±`_SENTINEL_POSITION`."""

    def __init__(self, mask: Bools) -> None:
        self._positions: Ints = np.concatenate(
            ([-_SENTINEL_POSITION], np.flatnonzero(mask), [_SENTINEL_POSITION])
        )

    def find_previous(self, position: Ints) -> Ints:
        """Return the greatest stored position that is less than each `position`."""
        return self._positions[np.searchsorted(self._positions, position) - 1]

    def find_next(self, position: Ints) -> Ints:
        """Return the least stored position that is greater than or equal to each `position`."""
        return self._positions[np.searchsorted(self._positions, position)]

    def has_any(self, start: Ints, end: Ints) -> Bools:
        """Return whether each range from `start` to `end` contains a stored position."""
        return self.find_next(start) < end

    def compute_distance(
        self, start: Ints, end: Ints, low: Ints, high: Ints, forward_factor: int = 1
    ) -> Ints:
        """Return the distance from each span to the nearest stored position, capped at `_MAX_DISTANCE`.

        Args:
            start, end: The spans.
            low, high: The range to search for each span.
            forward_factor: The multiplier of a distance to a position after the span.
        """
        previous, following = self.find_previous(start), self.find_next(end)
        backward = np.where(previous >= low, start - previous, _MAX_DISTANCE)
        forward = np.where(following < high, forward_factor * (following - end + 1), _MAX_DISTANCE)
        return np.minimum(np.minimum(backward, forward), _MAX_DISTANCE)


def _match_part(part: Tokens, passages: Tokens, row_count: int) -> tuple[Ints, Floats]:
    """Return the flags in `part` of each passage token, and each row's coverage of the content words of `part`."""
    # Most tokens are excluded by a 64-bit Bloom filter for each row, which is faster than the binary search.
    filters = np.zeros(row_count, np.intp)
    np.bitwise_or.at(filters, part.row, 1 << (part.checksum & 63))
    position = np.flatnonzero(filters[passages.row] >> (passages.checksum & 63) & 1)
    keys = np.append(part.row << 32 | part.checksum, row_count << 32)
    queries = passages.row[position] << 32 | passages.checksum[position]
    index = np.searchsorted(keys, queries)
    is_match = keys[index] == queries
    is_covered, is_content = np.zeros(len(part.row), np.bool_), part.tag & CONTENT_FLAG > 0
    is_covered[index[is_match]] = True
    flags = np.zeros(len(passages.row), np.intp)
    flags[position[is_match]] = part.tag[index[is_match]]
    covered_count = sum_by_group(part.row, is_covered & is_content, row_count)
    return flags, divide_or_default(covered_count, sum_by_group(part.row, is_content, row_count))


class Mentions:
    """Locates the statement parts in each passage, and selects the filler mention that is nearest to a cue.

    Args:
        statements: The statement of each passage.
        tokens: The tokens of the passages.
        offsets: Each passage's offset in `tokens`, shape (rows + 1,).

    Attributes:
        filler_coverage: The fraction of the filler's content words that each passage contains, shape (rows,).
        token_roles: The `roles` code of each token, given its passage's statement.
    """

    def __init__(self, statements: StatementTokens, tokens: Tokens, offsets: Ints) -> None:
        self._statements, self._tokens, self._row_count = statements, tokens, len(offsets) - 1
        self._passage_start, self._passage_end = low, high = offsets[:-1], offsets[1:]
        flags, coverages = zip(*(_match_part(part, tokens, self._row_count) for part in statements))
        self._entity_coverage, self._cue_coverage, self.filler_coverage, _ = coverages
        is_entity, is_cue, is_filler, is_alternative = (part & MENTION_FLAG > 0 for part in flags)
        self.token_roles = tokens.role.copy()
        for role, is_mention in (
            (roles.CUE, is_cue),
            (roles.ENTITY, is_entity & (tokens.role != ord(roles.LEGAL_FORM))),
            (roles.FILLER, is_filler & ~tokens.has_type(token_types.FUNCTION)),
            (roles.ALTERNATIVE, is_alternative),
            # The negation in a filler such as "not guilty", or in a template, belongs to the statement.
            (token_types.WORD, tokens.has_type(token_types.NEGATION) & (flags[1] | flags[2] > 0)),
        ):
            self.token_roles[is_mention] = ord(role)
        self._entities = TokenPositions(is_entity & ~is_filler)
        self._cues = TokenPositions(is_cue & ~is_entity & ~is_filler)

        # A mention may have gaps of one token, such as the comma in a date.
        positions = np.flatnonzero(is_filler)
        is_first = mark_group_starts(tokens.row[positions]) | (np.diff(positions, prepend=0) > 2)
        start, end = positions[is_first], positions[np.roll(is_first, -1)] + 1
        row = tokens.row[start]
        distance = self._cues.compute_distance(start, end, low[row], high[row], forward_factor=3)
        nearest = argmax_by_group(row, self._row_count, -distance.astype(np.float64))
        self._mention_count = sum_by_group(row, None, self._row_count)

        # The selected span. It is empty in a passage that has no mention of the filler.
        self._start, self._end = low.copy(), low.copy()
        self._start[row[nearest]], self._end[row[nearest]] = start[nearest], end[nearest]
        self._cue_distance = np.full(self._row_count, _MAX_DISTANCE)
        self._cue_distance[row[nearest]] = distance[nearest]

    def _expand_spans(self, token_count: int) -> tuple[Ints, Ints]:
        """Return each non-empty selected span extended by `token_count` on both sides, clipped to its passage."""
        margin = token_count * (self._mention_count > 0)
        return (
            np.maximum(self._start - margin, self._passage_start),
            np.minimum(self._end + margin, self._passage_end),
        )

    def _locate_type(self, type_code: str) -> TokenPositions:
        return TokenPositions(self._tokens.has_type(type_code))

    def compute_features(self, filler_coverage: Floats, is_contradicted: Bools, is_japanese: Bools) -> Floats:
        """Return a matrix of shape (rows, features), with the columns `EVIDENCE_FEATURE_NAMES`.

        Args:
            filler_coverage: The fraction of the filler that each passage contains.
            is_contradicted: Whether the passage has another number or date instead of the filler.
            is_japanese: Whether the passage is Japanese, in which a negation follows the filler.
        """
        tags, row_count, start, end = self._tokens.tag, self._row_count, self._start, self._end
        low, high = self._passage_start, self._passage_end
        sentence_ends = self._locate_type(token_types.SENTENCE_END)
        sentence_start = np.maximum(sentence_ends.find_previous(start) + 1, low)
        sentence_end = np.where(self._mention_count > 0, np.minimum(sentence_ends.find_next(end), high), low)
        commas = self._locate_type(token_types.COMMA)
        clause_start = np.maximum(commas.find_previous(start), sentence_start)
        negations = self._locate_type(token_types.NEGATION)
        # In "Ada is not the treasurer", the negation stands between the filler and the next cue.
        next_cue, clause_end = self._cues.find_next(end), np.minimum(commas.find_next(end), sentence_end)
        is_cue_negated = (next_cue < np.minimum(clause_end, end + 2 * _CONTEXT_TOKENS)) & negations.has_any(
            end, next_cue
        )
        is_negated = np.where(
            is_japanese,
            negations.has_any(end, np.minimum(end + 2 * _CONTEXT_TOKENS, sentence_end)),
            negations.has_any(np.maximum(clause_start, start - _CONTEXT_TOKENS), start) | is_cue_negated,
        )
        names = self._locate_type(token_types.NAME)
        adjacent_start, adjacent_end = self._expand_spans(1)
        row, preceding = expand_ranges(sentence_start, start - sentence_start)
        preceding_same_type_count = sum_by_group(row, tags[preceding] == tags[end[row] - 1], row_count)
        columns = (
            1 - filler_coverage,
            filler_coverage == 0,
            is_contradicted,
            is_negated,
            (filler_coverage + self._entity_coverage + self._cue_coverage) / 3,
            self._entity_coverage,
            self._entity_coverage == 0,
            self._entities.has_any(low, np.minimum(low + 3, high)),
            np.minimum(sum_by_group(self._statements.entity.row, None, row_count), 6) / 3,
            np.log(self._entities.compute_distance(start, end, low, high)) / 2,
            ~self._cues.has_any(low, high),
            np.log(self._cue_distance) / 2,
            np.log1p(high - low) / 2,
            (start - low) / np.maximum(high - low, 1),
            np.log1p(self._mention_count),
            names.has_any(adjacent_start, start) | names.has_any(end, adjacent_end),
            self._cues.has_any(sentence_start, sentence_end),
            self._entities.has_any(sentence_start, sentence_end),
            np.log1p(preceding_same_type_count),
        )
        return np.column_stack(columns)

    def collect_words(self) -> tuple[Ints, Ints]:
        """Return the bag and the checksum of each word in `WORD_GROUPS`, as two arrays of shape (words,).

        A bag's index is `row * len(WORD_GROUPS) + group index`.
        """
        adjacent_start, adjacent_end = self._expand_spans(1)
        context_start, context_end = self._expand_spans(_CONTEXT_TOKENS)
        spans = (
            ("before", adjacent_start, self._start),
            ("after", self._end, adjacent_end),
            ("nearby", context_start, self._start),
            ("nearby", self._end, context_end),
            (
                "opening",
                self._passage_start,
                np.minimum(self._passage_start + _LEADING_TOKENS, self._passage_end),
            ),
        )
        groups = [("passage", self._tokens.row, self._tokens.checksum)]
        for name, start, end in spans:
            row, position = expand_ranges(start, end - start)
            groups.append((name, row, self._tokens.checksum[position]))
        for name, part in (("entity", self._statements.entity), ("filler", self._statements.filler)):
            is_literal = part.tag & LITERAL_FLAG > 0
            groups.append((name, part.row[is_literal], part.checksum[is_literal]))
        bag = np.concatenate([row * len(WORD_GROUPS) + WORD_GROUPS.index(name) for name, row, _ in groups])
        return bag, np.concatenate([checksum for _, _, checksum in groups])
