"""Builds verdicts from a decision, and truncates encoded verdicts to a size limit."""

from collections.abc import Iterable
from itertools import compress, pairwise, repeat

import msgspec
import numpy as np

from consense.core.arrays import Bools, Ints, argmax_by_group, compute_group_offsets, mark_group_starts
from consense.core.batch.abstentions import IGNORED_IDS
from consense.core.batch.batch import CORRECT, UNLABELED, Batch
from consense.core.batch.matching import ASSESSED_SPELLING
from consense.core.methods.protocol import Decision, NoValueDecision
from consense.core.schema.messages import Filler, NoValue, Parent, Verdict
from consense.core.verdicts.second_hops import decide_corrections

_encode = msgspec.json.Encoder().encode


def rank_fillers(batch: Batch, decision: Decision, keys: Ints) -> Ints:
    """Return the filler indices of `keys`, sorted by key, accepted first, then by descending score and weight."""
    requested = np.zeros(batch.key_count, np.bool_)
    requested[keys] = True
    rows = np.flatnonzero(requested[batch.filler_key])
    section = 2 * batch.filler_key[rows] + ~decision.filler_accepted[rows]
    return rows[np.lexsort((-decision.filler_weight[rows], -decision.filler_score[rows], section))]


def select_representative_answers(batch: Batch, decision: Decision) -> Ints:
    """Return the index of the answer that represents each filler in a verdict, shape `(fillers,)`.

    Answers are compared by validity, then by a correct assessment, then by being the canonical spelling of an alias,
    then by rank score.
    """
    assessed_correct = batch.labels.answer == CORRECT
    criteria = [decision.answer_valid, assessed_correct]
    if any(slot.aliases for slot in batch.slots):
        names = [{group[0] for group in slot.alias_groups} for slot in batch.slots]
        pairs = zip(batch.answer_text.tolist(), batch.key_slot[batch.answer_key].tolist())
        criteria.append(np.array([batch.texts[text] in names[slot] for text, slot in pairs], np.bool_))
    return argmax_by_group(batch.answer_filler, batch.filler_count, *criteria, decision.answer_rank_score)


def list_filler_texts(batch: Batch, answers: Ints) -> list[str]:
    """Return the spelling of the filler that each of `answers` represents: an assessment's, or else the answer's."""
    texts = list(map(batch.texts.__getitem__, batch.answer_text[answers].tolist()))
    if (spellings := batch.features.get(ASSESSED_SPELLING)) is None:
        return texts
    return [assessed or text for assessed, text in zip(spellings[batch.answer_filler[answers]], texts)]


def build_verdicts(
    batch: Batch,
    decision: Decision,
    keys: Ints,
    revision: int,
    method: str,
    model: str,
    closed_by: Iterable[str],
) -> list[Verdict]:
    """Return one verdict for each of `keys`.

    Args:
        batch: The decided batch.
        decision: The method's result for `batch`.
        keys: Key indices in `batch`, ascending.
        revision: The `revision` field of every verdict.
        method: The method's name.
        model: The model id.
        closed_by: The `closed_by` field for each of `keys`.
    """
    rows = rank_fillers(batch, decision, keys)
    fillers = _build_fillers(batch, decision, rows)
    # Each key has two sections: its accepted fillers, then its rejected fillers.
    section = 2 * batch.filler_key[rows] + ~decision.filler_accepted[rows]
    offsets = compute_group_offsets(section, 2 * batch.key_count)
    bounds = np.append(np.column_stack((offsets[2 * keys], offsets[2 * keys + 1])), len(rows)).tolist()
    sections = [fillers[start:end] for start, end in pairwise(bounds)]
    entities = map(batch.entities.__getitem__, batch.key_entity[keys].tolist())
    slots = map(batch.slot_names.__getitem__, batch.key_slot[keys].tolist())
    metadata = repeat(revision), repeat(method), repeat(model), closed_by
    verdicts = list(map(Verdict, entities, slots, *metadata, sections[::2], sections[1::2]))
    if IGNORED_IDS in batch.features:
        for each, ids in zip(verdicts, batch.features[IGNORED_IDS][keys]):
            each.ignored_ids = sorted(ids) if ids else None
    if decision.no_value:
        _add_no_values(batch, decision.no_value, keys, verdicts)
    if batch.corrections or batch.second_hops:
        verdict_by_key = dict(zip(keys.tolist(), verdicts))
        _add_corrections(batch, decision, verdict_by_key)
        for key, (parent, pooled_into) in describe_second_hops(batch, decision).items():
            if verdict := verdict_by_key.get(key):
                verdict.parent, verdict.pooled_into = parent, pooled_into
    return verdicts


def _add_no_values(batch: Batch, decision: NoValueDecision, keys: Ints, verdicts: list[Verdict]) -> None:
    nils = decision.nils[mark_group_starts(batch.nil_key[decision.nils], batch.nil_system[decision.nils])]
    names = np.array(batch.systems, object)[batch.nil_system[nils]].tolist()
    columns = decision.key_score[keys].round(6).tolist(), decision.key_accepted[keys].tolist()
    for verdict, score, is_accepted, systems in zip(
        verdicts, *columns, _group_items(names, batch.nil_key[nils], keys)
    ):
        if systems:
            verdict.no_value = NoValue(score, is_accepted, systems)


def _add_corrections(batch: Batch, decision: Decision, verdict_by_key: dict[int, Verdict]) -> None:
    scores, accepted = decide_corrections(batch, decision)
    for correction, score, is_accepted in reversed(
        [*zip(batch.corrections, scores.round(6).tolist(), accepted)]
    ):
        if verdict := verdict_by_key.get(correction.key):
            filler = Filler(
                correction.filler,
                score,
                [],
                [],
                assessed=True,
                value=correction.value,
                as_of=correction.as_of,
            )
            (verdict.fillers if is_accepted else verdict.rejected).insert(0, filler)


def describe_second_hops(batch: Batch, decision: Decision) -> dict[int, tuple[Parent, str | None]]:
    """Return each second-hop key's parent, as the parent's own verdict spells it, and its `pooled_into`."""
    if not (hops := batch.second_hops):
        return {}
    texts = list_filler_texts(batch, select_representative_answers(batch, decision))
    texts += [each.filler for each in batch.corrections]
    return {
        key: (
            msgspec.structs.replace(parent, filler=texts[index].strip())
            if (index := hops.key_parent[key]) >= 0
            else parent,
            None if (pool := hops.key_pool[key]) == key else batch.entities[batch.key_entity[pool]],
        )
        for key, parent in hops.parent_fields.items()
    }


def _build_fillers(batch: Batch, decision: Decision, rows: Ints) -> list[Filler]:
    """Return a `Filler` for each filler index in `rows`."""
    accepted, answer_filler = decision.filler_accepted, batch.answer_filler
    representatives = select_representative_answers(batch, decision)[rows]
    # An accepted filler lists only its valid answers. A rejected filler lists all of its answers.
    listed = decision.answer_valid | ~accepted[answer_filler]
    votes = batch.select_votes(listed)
    vote_systems = np.array(batch.systems, object)[batch.answer_system[votes]].tolist()
    systems = _group_items(vote_systems, answer_filler[votes], rows)
    has_id = np.fromiter(map(bool, batch.answer_id), np.bool_, batch.answer_count)
    texts = list_filler_texts(batch, representatives)
    scores = decision.filler_score[rows].round(6).tolist()
    answer_ids = _group_answer_ids(batch, has_id & listed, rows)
    fillers = list(map(Filler, map(str.strip, texts), scores, systems, answer_ids))

    accepted_indices = np.flatnonzero(accepted[rows])
    raw_answers = batch.raw_json.select_rows(representatives[accepted_indices]).to_list()
    for index, answer in zip(accepted_indices.tolist(), map(msgspec.Raw, raw_answers)):
        fillers[index].answer = answer
    invalid = has_id & ~listed
    invalid_indices = np.flatnonzero(np.isin(rows, answer_filler[invalid]))
    for index, ids in zip(invalid_indices.tolist(), _group_answer_ids(batch, invalid, rows[invalid_indices])):
        fillers[index].invalid_ids = ids
    for index in np.flatnonzero(batch.labels.filler[rows] != UNLABELED).tolist():
        fillers[index].assessed = True
    for index in np.flatnonzero(np.isin(rows, list(batch.filler_ids))).tolist():
        fillers[index].filler_id = batch.filler_ids[rows[index]]
    if any(batch.filler_values) or batch.filler_as_of:
        for filler, row in zip(fillers, rows.tolist()):
            filler.value, filler.as_of = batch.filler_values[row], batch.filler_as_of.get(row)
    return fillers


def _group_items(items: list[str], group: Ints, rows: Ints) -> list[list[str]]:
    """Return the `items` of each group index in `rows`. `group` is each item's group, sorted."""
    offsets = compute_group_offsets(group, int(rows.max(initial=0)) + 1)
    return [items[start:end] for start, end in zip(offsets[rows].tolist(), offsets[rows + 1].tolist())]


def _group_answer_ids(batch: Batch, answer_mask: Bools, rows: Ints) -> list[list[str]]:
    ids = list(filter(None, compress(batch.answer_id, answer_mask.tolist()))) if len(rows) else []
    return _group_items(ids, batch.answer_filler[answer_mask], rows)


def encode_truncated_verdict(verdict: Verdict, max_bytes: int) -> bytes:
    """Encode `verdict` as JSON, removing fields until the result is at most `max_bytes` long.

    The order of removal is `rejected`, `answer_ids`, `answer`, `systems`, then the last `fillers`. The output's
    `truncated` field names what was removed. The argument is not modified.
    """
    if len(record := _encode(verdict)) <= max_bytes:
        return record
    verdict = msgspec.structs.replace(verdict, rejected=[], truncated=(removed := ["rejected"]))
    replacements: dict[str, dict[str, object]] = {
        "answer_ids": {"answer_ids": [], "invalid_ids": None},
        "answer": {"answer": msgspec.Raw(b"null")},
        "systems": {"systems": []},
    }
    for name, empty_fields in replacements.items():
        if len(record := _encode(verdict)) <= max_bytes:
            return record
        verdict.fillers = [msgspec.structs.replace(filler, **empty_fields) for filler in verdict.fillers]
        verdict.ignored_ids = None
        if name == "systems" and verdict.no_value:
            verdict.no_value = msgspec.structs.replace(verdict.no_value, systems=[])
        removed.append(name)
    if len(record := _encode(verdict)) <= max_bytes:
        return record
    removed.append("fillers")
    excess_bytes = len(_encode(verdict)) - max_bytes
    while excess_bytes > 0 and verdict.fillers:
        excess_bytes -= len(_encode(verdict.fillers.pop()))
    return _encode(verdict)
