"""Precision, recall and F1, micro-averaged, for the two tasks.

Ensembling scores one run: a correct filler counts once for its class, and recall is over the key's classes.
Validation scores a filter: every answer counts, and recall is over the correct input answers.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from consense.core.errors import ConsenseError
from consense.core.evaluation.gold import AnswerKey
from consense.core.schema.messages import Answer, Assessment, Filler, Key, Provenance, Verdict
from consense.core.schema.slots import TAC_SLOTS, Schema, Slot


class Response(NamedTuple):
    """A row of a run."""

    entity: str
    slot: str
    filler: str
    provenance: Provenance = ()


@dataclass(slots=True)
class Score:
    """Counts of answers. Precision is correct / returned, recall is correct / expected. Unlabeled ones are wrong."""

    correct_count: int = 0
    returned_count: int = 0
    expected_count: int = 0
    redundant_count: int = 0
    unlabeled_count: int = 0

    @property
    def precision(self) -> float:
        return self.correct_count / self.returned_count if self.returned_count else 0.0

    @property
    def recall(self) -> float:
        return self.correct_count / self.expected_count if self.expected_count else 0.0

    @property
    def f1(self) -> float:
        return (
            2 * self.correct_count / (self.returned_count + self.expected_count)
            if self.correct_count and self.expected_count
            else 0.0
        )

    def __add__(self, other: Score) -> Score:
        return Score(
            self.correct_count + other.correct_count,
            self.returned_count + other.returned_count,
            self.expected_count + other.expected_count,
            self.redundant_count + other.redundant_count,
            self.unlabeled_count + other.unlabeled_count,
        )


ScoresBySlot = dict[str, Score]
"""A score for each slot."""


class BestAnswerFields(msgspec.Struct, gc=False):
    """The fields of a filler's best answer that scoring and export read."""

    confidence: float | None = None
    provenance: Provenance | None = None
    meta: dict[str, Any] | None = None


_decode_best_answer = msgspec.json.Decoder(BestAnswerFields).decode


def decode_best_answer(filler: Filler) -> BestAnswerFields:
    """Return the fields of `filler.answer`, which are all None for a rejected filler."""
    return _decode_best_answer(filler.answer) if filler.answer else BestAnswerFields()


def require_detail(verdict: Verdict, required: Container[str], purpose: str) -> None:
    """Raise ConsenseError, naming `purpose`, if any of the fields `required` was truncated from `verdict`."""
    if truncated := [detail for detail in verdict.truncated or () if detail in required]:
        raise ConsenseError(
            f"the verdict for {verdict.entity!r}, {verdict.slot!r} lost detail to fit the broker's limit "
            f"({', '.join(truncated)}), and {purpose} needs it"
        )


def convert_verdicts(verdicts: Iterable[Verdict]) -> Iterator[Response]:
    """Yield the accepted fillers of `verdicts`, each with the provenance of its best answer."""
    for verdict in verdicts:
        if verdict.truncated:
            require_detail(verdict, ("answer", "fillers"), "scoring")
        for filler in verdict.fillers:
            yield Response(
                verdict.entity, verdict.slot, filler.filler, decode_best_answer(filler).provenance or ()
            )


def convert_answers(answers: Iterable[Answer]) -> Iterator[Response]:
    """Yield `answers` as responses, skipping NILs and retractions."""
    for answer in answers:
        if isinstance(answer.filler, str) and not answer.retract:
            yield Response(answer.entity, answer.slot, answer.filler, answer.provenance or ())


def score_run_by_slot(responses: Iterable[Response], key: AnswerKey) -> ScoresBySlot:
    """Score `responses` against `key`. Only the first response for a single-valued slot is scored.

    As in Cold Start, a second hop counts once for its parent's class, and is wrong unless its parent is in the run.
    """
    scores: defaultdict[str, Score] = defaultdict(Score)
    for (_, slot), count in key.expected_counts.items():
        scores[slot].expected_count += count
    scored_keys: set[Key] = set()
    credited_classes: set[tuple[str, str, str | None]] = set()
    second_hops: list[Response] = []
    supported_ids: set[str] = set()

    def order_responses() -> Iterator[Response]:
        for response in responses:
            if key.is_second_hop(response.entity):
                second_hops.append(response)
            else:
                supported_ids.update(key.list_second_hop_ids(*response))
                yield response
        yield from second_hops

    for entity, slot, filler, provenance in order_responses():
        if key.scored_entities is not None and entity not in key.scored_entities:
            continue
        if key.is_second_hop(entity) and entity not in supported_ids:
            scores[slot].returned_count += 1
            continue
        if (entity := key.get_class_entity(entity), slot) in scored_keys:
            continue
        if key.is_single(slot):
            scored_keys.add((entity, slot))
        score = scores[slot]
        score.returned_count += 1
        label = key.find_label(entity, slot, filler, provenance)
        if label is None:
            score.unlabeled_count += 1
        elif key.is_credited(label):
            if (class_key := (entity, slot, label.class_)) in credited_classes:
                score.redundant_count += 1
            else:
                score.correct_count += 1
                credited_classes.add(class_key)
    return dict(scores)


def score_validation_by_slot(
    accepted_ids: Container[str], answers: Iterable[Answer], key: AnswerKey
) -> ScoresBySlot:
    """Score the selection of `accepted_ids` from `answers`. As in TAC's validation task, grade R is correct."""
    scores: defaultdict[str, Score] = defaultdict(Score)
    for answer in answers:
        if not isinstance(answer.filler, str) or (
            key.scored_entities is not None and answer.entity not in key.scored_entities
        ):
            continue
        score, label = scores[answer.slot], key.match_answer(answer)
        is_correct = label is not None and label.correct
        score.expected_count += is_correct
        if answer.id in accepted_ids:
            score.returned_count += 1
            score.correct_count += is_correct
            score.unlabeled_count += label is None
    return dict(scores)


def sum_scores(scores: ScoresBySlot) -> Score:
    """Return the sum of `scores` over all slots."""
    return sum(scores.values(), Score())


def score_ensemble(
    verdicts: Iterable[Verdict], key: AnswerKey | Iterable[Assessment], schema: Schema = TAC_SLOTS
) -> Score:
    """Score verdicts as one run. `schema` is for a key of assessments; an AnswerKey has its own."""
    if not isinstance(key, AnswerKey):
        key = AnswerKey.from_assessments(key, schema)
    return sum_scores(score_run_by_slot(convert_verdicts(verdicts), key))


def score_run(answers: Iterable[Answer], key: AnswerKey) -> Score:
    """Score one system's `answers` against `key`."""
    return sum_scores(score_run_by_slot(convert_answers(answers), key))


def score_validation(accepted_ids: Container[str], answers: Iterable[Answer], key: AnswerKey) -> Score:
    """Score the choice of `accepted_ids` from among all the `answers`."""
    return sum_scores(score_validation_by_slot(accepted_ids, answers, key))


GROUPINGS: dict[str, Callable[[str, Slot], str]] = {
    "quantity": lambda name, slot: slot.values,
    "entity-type": lambda name, slot: name.partition(":")[0].upper() if ":" in name else "other",
    "filler-type": lambda name, slot: "/".join(slot.types) or "text",
    "slot": lambda name, slot: name,
}


def group_scores(scores: ScoresBySlot, by: str, schema: Schema = TAC_SLOTS) -> dict[str, Score]:
    """Sum `scores` over the slot groups of `GROUPINGS[by]`, sorted by group name."""
    groups: defaultdict[str, Score] = defaultdict(Score)
    for name, score in scores.items():
        groups[GROUPINGS[by](name, schema.get(name, Slot("list")))] += score
    return dict(sorted(groups.items()))
