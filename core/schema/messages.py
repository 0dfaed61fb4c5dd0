"""Answers, assessments and verdicts: the messages that users send and read."""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Raw, Struct, UnsetType, json

Name = Annotated[str, Meta(min_length=1, max_length=1024)]
Offset = Annotated[int, Meta(ge=0, le=2**53)]
Probability = Annotated[float, Meta(ge=0, le=1)]
Key = tuple[str, str]
"""An entity and a slot."""


class DecimalNumber(str):
    """The text of a filler that was sent as a JSON number, so that its point is a decimal point."""


class Span(Struct, frozen=True, gc=False, omit_defaults=True):
    """A character range of a document, or without offsets the whole document. `end` is inclusive."""

    doc: Name
    start: Offset | None = None
    end: Offset | None = None
    role: Literal["filler", "entity", "relation"] | None = None


Provenance = tuple[Span, ...]


def contains_span(provenance: Provenance, assessed: Span) -> bool:
    """Return whether `provenance` contains the span `assessed`. Omitted offsets, or an omitted role, match any."""
    return any(
        span.doc == assessed.doc
        and (assessed.start is None or (span.start, span.end) == (assessed.start, assessed.end))
        and (assessed.role is None or span.role in (None, assessed.role))
        for span in provenance
    )


class Parent(Struct, frozen=True, order=True):
    """The first-hop fact on which a second hop depends."""

    entity: Name
    slot: Name
    filler: Annotated[str, Meta(pattern=r"\S")]


class Answer(Struct, gc=False, kw_only=True, omit_defaults=True):
    """One system's filler for an entity's slot. A filler of None is a NIL. A retraction may omit it.

    `as_of` is a date or timestamp, and `parent` is a `Parent`. Any other value of either is passed through.
    """

    entity: Name
    slot: Name
    filler: str | UnsetType | None = UNSET
    system: Name
    confidence: Probability | None = None
    team: Name | None = None
    id: Name | None = None
    entity_name: str | None = None
    filler_id: Name | None = None
    provenance: tuple[Span, ...] | None = None
    evidence: str | None = None
    retract: bool | None = None
    meta: dict[str, Any] | None = None
    as_of: Any = None
    parent: Any = None


class Assessment(Struct, gc=False, kw_only=True, omit_defaults=True, rename={"class_": "class"}):
    """A human label of a filler, or with `provenance` of one justification for it."""

    entity: Name
    slot: Name
    filler: str
    correct: bool | None = None
    provenance: tuple[Span, ...] | None = None
    class_: Name | None = None
    retract: bool | None = None
    as_of: Any = None
    parent: Any = None


Message = Answer | Assessment


class Filler(Struct, gc=False, omit_defaults=True):
    """A filler in a verdict. An accepted one includes its best supporting `answer`, as the original JSON."""

    filler: str
    score: float
    systems: list[str]
    answer_ids: list[str]
    answer: Raw = Raw()
    invalid_ids: list[str] | None = None
    filler_id: str | None = None
    assessed: bool = False
    value: str | None = None
    as_of: str | None = None

    def best_answer(self) -> Answer | None:
        """Return `answer`, decoded. A rejected filler has none, nor has one that only an assessment gave."""
        answer: Answer | None = json.decode(self.answer or b"null", type=Answer | None)
        return answer


class NoValue(Struct, gc=False):
    """The candidate "no value" in a verdict. `systems` gave the null answers that vote for it."""

    score: float
    accepted: bool
    systems: list[str]


class Verdict(Struct, gc=False, omit_defaults=True):
    """The accepted and rejected fillers of a key, each sorted best first.

    `truncated` lists the fields that were removed to fit the broker's size limit, in order of removal:
    `rejected`, `answer_ids` (with `invalid_ids` and `ignored_ids`), `answer`, `systems`, and last of all `fillers`.
    A second hop has a `parent`. If its answers count in the verdict of another entity, `pooled_into` names that.
    `ignored_ids` are the ids of the abstentions and superseded answers, which support no filler.
    """

    entity: str
    slot: str
    revision: int
    method: str
    model: str
    closed_by: str
    fillers: list[Filler]
    rejected: list[Filler]
    truncated: list[str] | None = None
    parent: Parent | None = None
    pooled_into: str | None = None
    ignored_ids: list[str] | None = None
    no_value: NoValue | None = None

    @property
    def identity(self) -> tuple[str, ...]:
        """The entity, the slot and any parent's entity. A verdict replaces the earlier ones of its identity."""
        return (self.entity, self.slot, self.parent.entity) if self.parent else (self.entity, self.slot)
