"""Detects what a passage claims about its answer's statement, by patterns over the codes of `roles`.

The patterns are narrow, since a false match discounts correct evidence. Each is searched once in all passages.
"""

import re
from typing import NamedTuple

import numpy as np

from consense.core.arrays import Bools, Ints, expand_ranges, sum_by_group
from consense.core.methods.adaptive.evidence import roles

# Articles, prepositions, auxiliaries, commas and the entity, which can stand between the parts of a statement.
_GAP = "[aiobvEL,A-]{0,8}+"
_PAST_GAP = "[aiovEL,A-]{0,8}+"
_CUES = "C{1,6}+"
_FILLER = "F{1,8}+"
# The relation is not qualified by a further word, or by another name.
_COMPLETE = "(?![wNG]|[oi]a?[NG])"
_END_DATE = "(?:u[waoi]{0,3}[mdyD]|u[aA][wq]|r[mdy,]{1,4}[ut&-][mdy]|p?y-y)"
_NAME = "N{1,5}+(?:,?L\\.?)?"


def _compile_alternatives(*alternatives: str) -> re.Pattern[bytes]:
    return re.compile("|".join(alternatives).encode())


_NEGATED = _compile_alternatives(
    f"!l?(?:[aiE]{{0,4}}+{_CUES})?[aioBbv]{{0,3}}+F(?![^.\n]{{0,8}}u)",
    f"F[bv]!l?[avE]{{0,4}}+{_CUES}{_COMPLETE}(?![^.\n]{{0,8}}u)",
)
_CONTRADICTED = _compile_alternatives(
    # Not in a relative clause about another name, or for a part such as "in Berlin".
    "(?<!N,a[bv])C[aiobvEL]{0,6}+V{1,6}+(?!-?[wN])",
    f"[EAL][bv]V{{1,6}}+-?C{_COMPLETE}",
    "[\n.](?:A|E{1,6}+)[bv]V{1,4}+(?![^.\n])",
)
_ENDED = _compile_alternatives(
    f"X[EL-]{{0,6}}+{_CUES}F",  # former Acme CEO F
    f"(?<![wM]a)X{_GAP}{_CUES}{_GAP}B?F",  # the former CEO is F, but not: after the former CEO, F
    f"F{_GAP}X{_GAP}{_CUES}{_COMPLETE}",  # F, the former CEO
    f"F{_GAP}(?:q|Sl|Q|(?<=v)z)[aroEL]{{0,5}}+{_CUES}{_COMPLETE}",  # F stepped down as CEO
    f"F,?a?v{_PAST_GAP}{_CUES}{_PAST_GAP}{_END_DATE}",  # F was CEO until 2019
    f"v{_PAST_GAP}{_CUES}{_PAST_GAP}B?{_FILLER},?{_END_DATE}",  # was based in F until 2019
    f"C{{1,6}}+{_PAST_GAP}(?<=v){_FILLER},?{_END_DATE}",  # the CEO was F until 2019
    f"u[mdy,]{{1,5}}+(?:{_FILLER}v{_PAST_GAP}{_CUES}|[EA]{{1,6}}+v{_CUES}iF)",  # until 2019, F was CEO
)
_LEFT_OFFICE = _compile_alternatives(
    f"(?:{_CUES}{_GAP})?{_FILLER}{_GAP}(?:{_CUES}{_GAP})?(?:q|Sl|Q(?=E)|(?<=v)z)(?![ar]{{0,2}}[wNG]|[tn])",
    f"Fv[aio]?E{{1,6}}+{_END_DATE}",  # F led Acme until 2019
    f"(?:{_CUES}{_GAP})?X[oi-]?{_FILLER}C{{0,6}}+",  # formerly of F
)
_OTHER_ENTITY = _compile_alternatives(
    f"F[abv,]{{0,4}}+{_CUES}oa?{_NAME}",  # F is the CEO of Globex
    f"{_CUES}oa?{_NAME}[bv,]F",  # the CEO of Globex is F
    f"G{_CUES}[aiobv,]{{0,3}}+F",  # Globex's CEO, F
    f"F[bv,]N{{0,4}}+G{_CUES}",  # F is Globex's CEO
    f"[\n.]{_NAME}(?:[bv]a?{_CUES}[aioB]{{0,3}}+F|[bv]{_FILLER}{_CUES})",  # Globex is based in F
    f"[\n.]{_NAME}w{_FILLER}a{{0,2}}+{_CUES}",  # Globex named F CEO
)
_OTHER_OFFICE = _compile_alternatives(f"{_NAME}{_CUES}F")  # Globex CEO F
_REFERENCE = _compile_alternatives("E", "(?<!N)A")  # Acme or the company, but not Globex Company
_OTHER_HOLDER = _compile_alternatives(f"{_CUES},?N")


class Claims(NamedTuple):
    """Masks of the passages, shape (rows,).

    Attributes:
        has_cue: The passage has a word of the relation.
        has_pronoun: It has a reference such as "she", which may stand for the filler.
        states_fact: One sentence has the entity, a cue and the filler.
        is_negated: The statement is negated.
        is_contradicted: The relation has another number or date.
        has_ended: The relation held only in the past.
        has_other_entity: The relation is stated of another name, and nothing refers to the entity.
    """

    has_cue: Bools
    has_pronoun: Bools
    states_fact: Bools
    is_negated: Bools
    is_contradicted: Bools
    has_ended: Bools
    has_other_entity: Bools


class _RoleText:
    """The roles of all passages as one string, in which `PASSAGE_START` precedes each passage."""

    def __init__(self, token_roles: Ints, offsets: Ints) -> None:
        self._row_count = len(offsets) - 1
        self._codes = np.insert(token_roles.astype(np.uint8), offsets[:-1], ord(roles.PASSAGE_START))
        self._row = np.repeat(np.arange(self._row_count), np.diff(offsets) + 1)

    def mark_rows(self, is_selected: Bools) -> Bools:
        """Return which passages have a position in the mask `is_selected`."""
        return sum_by_group(self._row[is_selected], None, self._row_count) > 0

    def mark_role(self, role: str) -> Bools:
        return self._codes == ord(role)

    def has_role(self, role: str) -> Bools:
        return self.mark_rows(self.mark_role(role))

    def mark_matches(self, pattern: re.Pattern[bytes], is_searched: Bools) -> Bools:
        """Return a mask of the positions that `pattern` matches in the passages of the mask `is_searched`."""
        positions = np.flatnonzero(is_searched[self._row])
        spans = [match.span() for match in pattern.finditer(self._codes[positions].tobytes())]
        start, end = np.array(spans, np.intp).reshape(-1, 2).T
        is_match = np.zeros(len(self._codes), np.bool_)
        is_match[positions[expand_ranges(start, end - start)[1]]] = True
        return is_match

    def has_only_matches(self, is_match: Bools) -> Bools:
        """Return which passages have a position in `is_match`, and no other cue that may refer to the filler."""
        has_match = self.mark_rows(is_match)
        is_explained = is_match | self.mark_matches(_OTHER_HOLDER, has_match)
        return has_match & ~self.mark_rows(self.mark_role(roles.CUE) & ~is_explained)

    def has_sentence_with(self, required_roles: str) -> Bools:
        """Return which passages have all of `required_roles` in one sentence."""
        sentence = np.cumsum(self.mark_role(".") | self.mark_role(roles.PASSAGE_START))
        counts = [
            sum_by_group(sentence[self.mark_role(role)], None, int(sentence[-1]) + 1)
            for role in required_roles
        ]
        return self.mark_rows(np.all(counts, axis=0)[sentence])


def detect_claims(token_roles: Ints, offsets: Ints, is_current: Bools, is_office: Bools) -> Claims:
    """Match the patterns in each passage.

    Args:
        token_roles: The role of each token of the passages.
        offsets: Each passage's offset in `token_roles`, shape (rows + 1,).
        is_current: Whether the passage's slot is about the present, shape (rows,).
        is_office: Whether that slot is about a position that a person can leave, shape (rows,).
    """
    text = _RoleText(token_roles, offsets)
    has_cue, has_filler = text.has_role(roles.CUE), text.has_role(roles.FILLER)
    is_comparable = text.has_role(roles.ALTERNATIVE) & ~text.has_role("M")
    can_end = is_current & has_filler & (has_cue | is_office) & ~text.has_role("R")
    is_unattributed = is_current & has_filler & has_cue
    is_unattributed &= ~text.mark_rows(text.mark_matches(_REFERENCE, is_unattributed))
    return Claims(
        has_cue=has_cue,
        has_pronoun=text.has_role("A"),
        states_fact=text.has_sentence_with(roles.ENTITY + roles.CUE + roles.FILLER),
        is_negated=text.mark_rows(text.mark_matches(_NEGATED, text.has_role("!"))),
        is_contradicted=text.mark_rows(text.mark_matches(_CONTRADICTED, is_comparable)),
        has_ended=text.has_only_matches(
            text.mark_matches(_ENDED, can_end) | text.mark_matches(_LEFT_OFFICE, can_end & is_office)
        ),
        has_other_entity=text.has_only_matches(
            text.mark_matches(_OTHER_ENTITY, is_unattributed)
            | text.mark_matches(_OTHER_OFFICE, is_unattributed & is_office)
        ),
    )
