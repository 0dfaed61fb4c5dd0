"""Explanation of one key's verdict: each filler's answers, weight, score and reason."""

import msgspec
import numpy as np

from consense.core.arrays import Ints
from consense.core.batch.batch import (
    CORRECT,
    MISSING_PARENT,
    NULL_VOTE,
    OTHER_DOCUMENT,
    PLACEHOLDER,
    REQUIRED_SLOT,
    WRONG,
    WRONG_TYPE,
    Batch,
)
from consense.core.batch.second_hops import CONFLICTING_PARENT
from consense.core.methods.adaptive.evidence.features import describe_evidence_conflict
from consense.core.methods.protocol import Decision
from consense.core.schema.messages import Answer, Parent, Span, Verdict
from consense.core.verdicts.builder import build_verdicts, rank_fillers
from consense.core.verdicts.second_hops import get_parent_outcomes

_ABSTENTION_CAUSES = {
    NULL_VOTE: "nulls do not count in this slot",
    PLACEHOLDER: "a placeholder or refusal",
    WRONG_TYPE: "not of the slot's type",
    REQUIRED_SLOT: "a null in a required slot",
    OTHER_DOCUMENT: "a null speaks only for the document that it cites",
}


class AnswerExplanation(msgspec.Struct, omit_defaults=True):
    """One answer. `weight` is its contribution to its filler's weight. `note` gives the cause of any discount."""

    system: str
    filler: str
    weight: float
    confidence: float | None = None
    id: str | None = None
    provenance: tuple[Span, ...] | None = None
    note: str | None = None
    as_of: str | None = None


class FillerExplanation(msgspec.Struct, omit_defaults=True):
    """One filler. `reason` states why it was accepted or rejected; `answers` is sorted by descending weight."""

    filler: str
    accepted: bool
    score: float
    weight: float
    reason: str
    answers: list[AnswerExplanation]
    value: str | None = None
    as_of: str | None = None


class Explanation(msgspec.Struct, omit_defaults=True):
    """One key. `silent` lists the systems that answered for the entity but gave no filler for this key.

    Their null answers are in `no_value`, whose `filler` is empty, or in `abstentions`.
    """

    entity: str
    slot: str
    values: str
    method: str
    model: str
    fillers: list[FillerExplanation]
    silent: list[str]
    superseded: list[AnswerExplanation] = []
    parent: Parent | None = None
    pooled_into: str | None = None
    no_value: FillerExplanation | None = None
    abstentions: list[AnswerExplanation] = []


def explain_key(batch: Batch, decision: Decision, key: int, method: str, model: str) -> Explanation:
    """Explain one key's verdict.

    Args:
        batch: A batch with all keys of the entity.
        decision: The method's result for `batch`.
        key: The key's index in `batch`.
        method: The method's name.
        model: The model id.
    """
    [verdict] = build_verdicts(batch, decision, np.array([key]), 0, method, model, [""])
    filler_indices = rank_fillers(batch, decision, np.array([key])).tolist()
    votes = set(batch.select_votes(batch.labels.answer != WRONG).tolist())
    fillers, corrections = [], {each.filler for each in batch.corrections if each.key == key}
    remaining_indices = iter(filler_indices)
    for position, filler in enumerate(verdict.fillers + verdict.rejected):
        accepted = position < len(verdict.fillers)
        if not filler.systems and filler.filler in corrections:
            reason = "assessed as correct; no system proposed it" + (
                "" if accepted else ", and another correct filler or its parent rules it out"
            )
            fillers.append(
                FillerExplanation(
                    filler.filler, accepted, filler.score, 0, reason, [], filler.value, filler.as_of
                )
            )
            continue
        index = next(remaining_indices)
        rows = np.arange(*np.searchsorted(batch.answer_filler, (index, index + 1)))
        answers = [
            _explain_answer(batch, decision, row, raw, is_vote=row in votes)
            for row, raw in zip(rows.tolist(), batch.raw_json.select_rows(rows).to_list())
        ]
        answers.sort(key=lambda answer: -answer.weight)
        weight = round(float(decision.filler_weight[index]), 6)
        reason = _format_parent_reason(batch, decision, rows) or _format_reason(
            batch, decision, index, verdict
        ) + _format_time_note(batch, rows)
        fillers.append(
            FillerExplanation(
                filler.filler, accepted, filler.score, weight, reason, answers, filler.value, filler.as_of
            )
        )
    values = batch.slots[batch.key_slot[key]].values
    abstaining = _find_abstaining_systems(batch, key)
    superseded_lines = batch.superseded_json.select_rows(
        np.flatnonzero(batch.superseded_key == key)
    ).to_list()
    superseded = [_build_answer_explanation(batch, key, raw, 0) for raw in sorted(superseded_lines)]
    return Explanation(
        verdict.entity,
        verdict.slot,
        values,
        verdict.method,
        verdict.model,
        fillers,
        abstaining,
        superseded,
        verdict.parent,
        verdict.pooled_into,
        *_explain_nils(batch, decision, key, verdict),
    )


def _explain_nils(
    batch: Batch, decision: Decision, key: int, verdict: Verdict
) -> tuple[FillerExplanation | None, list[AnswerExplanation]]:
    """Return `Explanation.no_value` and `Explanation.abstentions`."""
    weights = (
        dict(zip(decision.no_value.nils.tolist(), decision.no_value.nil_weight.tolist()))
        if decision.no_value
        else {}
    )
    rows = np.flatnonzero(batch.nil_key == key)
    votes: list[AnswerExplanation] = []
    abstentions: list[AnswerExplanation] = []
    for row, raw in zip(rows.tolist(), batch.nil_json.select_rows(rows).to_list()):
        note = None if row in weights else _ABSTENTION_CAUSES[int(batch.nil_kind[row])]
        explanation = _build_answer_explanation(batch, key, raw, weights.get(row, 0), note)
        (abstentions if note else votes).append(explanation)
    if not (no_value := verdict.no_value):
        return None, abstentions
    if no_value.accepted:
        reason = "the null answers outweigh every filler" if verdict.rejected else "no system gave a filler"
    else:
        reason = "the key has an accepted filler" if verdict.fillers else "a filler has a higher score"
    votes.sort(key=lambda answer: -answer.weight)
    weight = round(sum(answer.weight for answer in votes), 6)
    return FillerExplanation("", no_value.accepted, no_value.score, weight, reason, votes), abstentions


def _build_answer_explanation(
    batch: Batch, key: int, raw: bytes, weight: float, note: str | None = None
) -> AnswerExplanation:
    answer = msgspec.json.decode(raw, type=Answer)
    as_of = str(answer.as_of) if answer.as_of and batch.key_temporal[key] else None
    return AnswerExplanation(
        answer.system,
        answer.filler or "",
        round(weight, 6),
        answer.confidence,
        answer.id,
        answer.provenance,
        note,
        as_of,
    )


def _format_parent_reason(batch: Batch, decision: Decision, rows: Ints) -> str | None:
    """Return why the filler of the answers `rows` is withdrawn, or None if it has no parent or an accepted one."""
    if (
        not (hops := batch.second_hops)
        or get_parent_outcomes(batch, decision, hops.answer_parent[rows])[1].any()
    ):
        return None
    if (hops.answer_parent[rows] == CONFLICTING_PARENT).any():
        return (
            "its parent is not this verdict's; give the second hops of each parent filler their own `entity`"
        )
    is_missing = (hops.answer_parent[rows] == MISSING_PARENT).all()
    return "no first-hop answer gives its parent" if is_missing else "its parent is rejected"


def _format_time_note(batch: Batch, rows: Ints) -> str:
    key_times = batch.answer_time[batch.answer_key == batch.answer_key[rows[0]]]
    return "; other systems answered more recently" if batch.answer_time[rows].max() < key_times.max() else ""


def _find_abstaining_systems(batch: Batch, key: int) -> list[str]:
    keys = np.append(batch.answer_key, batch.nil_key)
    systems = np.append(batch.answer_system, batch.nil_system)
    entity_systems = systems[batch.key_entity[keys] == batch.key_entity[key]]
    key_systems = batch.answer_system[batch.answer_key == key]
    return [batch.systems[index] for index in np.setdiff1d(entity_systems, key_systems)]


def _explain_answer(
    batch: Batch, decision: Decision, row: int, raw: bytes, *, is_vote: bool
) -> AnswerExplanation:
    note = None
    if batch.labels.answer[row] == WRONG:
        note = "assessed as wrong"
    elif not is_vote:
        note = "counted in its system's vote for this filler"
    elif conflict := describe_evidence_conflict(batch, row):
        note = f"its evidence {conflict}"
    elif not decision.answer_valid[row] and decision.filler_accepted[batch.answer_filler[row]]:
        note = _format_parent_reason(batch, decision, np.array([row])) or "the filter removed it"
    weight = float(decision.answer_weight[row]) if is_vote else 0.0
    return _build_answer_explanation(batch, batch.answer_key[row], raw, weight, note)


def _format_reason(batch: Batch, decision: Decision, filler: int, verdict: Verdict) -> str:
    key, label = batch.filler_key[filler], batch.labels.filler[filler]
    accepted = decision.filler_accepted[filler]
    if label == WRONG:
        return "assessed as wrong"
    if label == CORRECT:
        return "assessed as correct" + (
            "" if accepted else ", but so is an equivalent filler that ranks higher"
        )
    if batch.labels.is_key_resolved[key]:
        correct = repr(verdict.fillers[0].filler) if verdict.fillers else "another value"
        return f"the slot takes one filler, and {correct} was assessed as correct"
    if batch.key_single[key] and verdict.fillers:
        selected = verdict.fillers[0]
        tied = [each.filler for each in verdict.rejected if each.score == selected.score]
        if accepted and tied:
            return f"a tie with {', '.join(map(repr, tied))}; it was selected by the tie-breaking rules"
        if not accepted:
            is_tied = round(float(decision.filler_score[filler]), 6) == selected.score
            return f"the slot takes one filler, and {selected.filler!r} " + (
                "won a tie" if is_tied else "ranks first"
            )
    if batch.key_single[key] and not accepted:
        if verdict.no_value and verdict.no_value.accepted:
            return '"no value" ranks first'
        is_wrong = batch.labels.filler[batch.key_start[key] : batch.key_start[key + 1]] == WRONG
        if (
            is_wrong.any()
            and decision.key_threshold is not None
            and decision.filler_score[filler] >= decision.key_threshold[key]
        ):
            return "it has too little support to replace the filler that was assessed as wrong"
    return _format_selection_reason(batch, decision, filler)


def _format_selection_reason(batch: Batch, decision: Decision, filler: int) -> str:
    key, score = batch.filler_key[filler], decision.filler_score[filler]
    is_single = batch.key_single[key]
    threshold = None if decision.key_threshold is None else decision.key_threshold[key]
    if decision.filler_accepted[filler]:
        if is_single and not threshold:
            return "the best score for a single-valued slot"
        if threshold is None:
            return "above the gap in the key's scores"
        if score < threshold:
            return f"its score is below the threshold of {threshold:.2f}, but every system that covers the key gave it"
        return f"its score reaches the threshold of {threshold:.2f}" + (
            ", and ranks first" if is_single else ""
        )
    if threshold is not None and score < threshold:
        return f"its score is below the threshold of {threshold:.2f}"
    if not decision.filler_weight[filler]:
        return "the filter removed all of its answers"
    return "not the best score for a single-valued slot" if is_single else "below the gap in the key's scores"
