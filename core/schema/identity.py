"""The only definition of answer identity, assessment identity and retraction matching.

All of it applies within one key. A later message replaces an earlier one with the same identity.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Protocol

from msgspec import UnsetType

from consense.core.schema.messages import Assessment, Message, Provenance
from consense.core.schema.null_values import get_null_values
from consense.core.schema.slots import UNDECLARED_SLOT, Slot
from consense.core.schema.validity import parse_as_of
from consense.core.text.normalization import normalize_assessed_filler

MAX_STATEMENTS = 32
"""Earlier statements are superseded, and matter only if the later ones are retracted."""


class IdentityFields(Protocol):
    """The fields, other than provenance, that identify an answer."""

    system: str
    filler: str | UnsetType | None
    id: str | None
    retract: bool | None
    as_of: Any


def get_answer_content(answer: IdentityFields, provenance: Provenance) -> Hashable:
    """Return what `answer` states. For a retraction without an id, that is the pattern that it retracts."""
    retracts_all = answer.retract and not isinstance(answer.filler, str)
    return (answer.system,) if retracts_all else (answer.system, answer.filler, provenance)


def get_answer_identity(answer: IdentityFields, provenance: Provenance) -> Hashable:
    """Return the system and id of `answer`, or its content if it has no id."""
    return (answer.system, answer.id) if answer.id else get_answer_content(answer, provenance)


def list_retraction_patterns(answer: IdentityFields, provenance: Provenance) -> tuple[Hashable, ...]:
    """Return the content of each retraction without an id that matches `answer`."""
    return (answer.system,), (answer.system, answer.filler, ()), get_answer_content(answer, provenance)


def get_assessment_identity(assessment: Assessment, *, is_id: bool = False) -> tuple[str, Provenance | None]:
    """Return the exact filler and provenance of `assessment`, or without provenance its normalized filler.

    The filler is not normalized if `is_id`, which is true for a slot of type `id`.
    """
    if assessment.provenance:
        return assessment.filler, assessment.provenance
    return assessment.filler.strip() if is_id else normalize_assessed_filler(assessment.filler), None


class AnswerSelection(NamedTuple):
    """The result of `select_current_answers`. Rows are indices into its input."""

    current_rows: list[int]
    tombstone_rows: list[int]
    """The retractions in effect, and the answers that they retracted, in ascending order."""
    duplicate_count: int
    """The number of messages that had the identity of another."""


def select_current_answers(
    answers: Sequence[IdentityFields],
    provenances: Sequence[Provenance],
    timestamps: Sequence[int] | None = None,
    slot: Slot = UNDECLARED_SLOT,
) -> AnswerSelection:
    """Apply replacements and retractions to the answers of one key.

    A replacement takes the position of its original, so a resent answer is not rejected from a full key.

    Args:
        answers: Answers and retractions, in order of arrival.
        provenances: The provenance of each.
        timestamps: If given, a message is later than those with a smaller timestamp, whenever it arrived.
        slot: If it is temporal, `as_of` is part of an answer's identity, and only the latest `MAX_STATEMENTS` times
            of each series are kept. A retraction applies to all times.
    """
    is_temporal = slot.temporal
    rows = sorted(range(len(answers)), key=timestamps.__getitem__) if timestamps else range(len(answers))
    rank = dict(zip(rows, range(len(answers))))
    identities = list(map(get_answer_identity, answers, provenances))
    retraction_rows = {
        identities[row]: row for row in rows if answers[row].retract and (is_temporal or not answers[row].id)
    }
    if is_temporal:
        times = [
            -math.inf if math.isnan(time := parse_as_of(each.as_of)) or each.retract else time
            for each in answers
        ]
        identities = list(zip(identities, times))
    latest = dict.fromkeys(identities, 0) | {identities[row]: row for row in rows}

    def is_retracted(row: int) -> bool:
        answer, provenance = answers[row], provenances[row]
        patterns = get_answer_identity(answer, provenance), *list_retraction_patterns(answer, provenance)
        return any(rank[retraction_rows.get(pattern, row)] > rank[row] for pattern in patterns)

    current_rows = [
        row
        for row in latest.values()
        if not (answers[row].retract or (retraction_rows and is_retracted(row)))
    ]
    tombstone_rows = {*latest.values(), *retraction_rows.values()}.difference(current_rows)
    if is_temporal and len(current_rows) > MAX_STATEMENTS:
        series = {row: _get_series(answers[row], provenances[row], slot) for row in current_rows}
        times_by_series: defaultdict[Hashable, set[float]] = defaultdict(set)
        for row in current_rows:
            times_by_series[series[row]].add(times[row])
        cutoffs = {name: sorted(values)[-MAX_STATEMENTS:][0] for name, values in times_by_series.items()}
        current_rows = [row for row in current_rows if times[row] >= cutoffs[series[row]]]
    return AnswerSelection(current_rows, sorted(tombstone_rows), len(answers) - len(latest))


def _get_series(answer: IdentityFields, provenance: Provenance, slot: Slot) -> Hashable:
    """Return what `answer` has in common with the later answers that make it redundant."""
    if (
        answer.filler in get_null_values(slot)
        if isinstance(answer.filler, str)
        else provenance or slot.required
    ):
        return answer.system, None
    return (answer.system, answer.filler) if provenance and not slot.single else answer.system


class ConflictIndex:
    """Finds the messages of one key whose relative order changes the result."""

    def __init__(self) -> None:
        self._last_position: dict[tuple[str, Hashable], float] = {}

    def add(self, message: Message, position: float) -> None:
        """Index `message`, which is at `position` in the order of arrival."""
        for term in _list_index_terms(message, "retracts", "matches"):
            self._last_position[term] = max(position, self._last_position.get(term, position))

    def has_conflict(self, message: Message, after: float) -> bool:
        """Return whether a message indexed past `after` replaces or retracts `message`, or the reverse."""
        terms = _list_index_terms(message, "matches", "retracts")
        return any(self._last_position.get(term, after) > after for term in terms)


def _list_index_terms(message: Message, retraction_tag: str, answer_tag: str) -> list[tuple[str, Hashable]]:
    if isinstance(message, Assessment):
        return [("assessment", get_assessment_identity(message))]
    provenance = message.provenance or ()
    terms = [("answer", get_answer_identity(message, provenance))]
    if not message.retract:
        terms += [(answer_tag, pattern) for pattern in list_retraction_patterns(message, provenance)]
    elif not message.id:
        terms.append((retraction_tag, get_answer_content(message, provenance)))
    return terms
