"""Selects the fillers that a reviewer should assess, and estimates precision from the random ones."""

from collections.abc import Iterable
from datetime import date, datetime, timedelta
from typing import NamedTuple

import msgspec
import numpy as np

from consense.core.arrays import Ints, divide_or_default, sum_by_group
from consense.core.batch.batch import UNLABELED, Batch
from consense.core.methods.protocol import Decision
from consense.core.schema.messages import Parent
from consense.core.verdicts.builder import describe_second_hops, select_representative_answers

RANDOM_SAMPLE = "random"
"""The `sample` field of an assessment of a filler that was drawn at random from the accepted ones."""
MAX_KEY_ROWS, MIN_RELATIVE_ERROR = 4, 0.4
"""A key lists this many fillers, of those that are wrong with this fraction of its highest probability."""
CONFIDENCE_LEVEL = 0.95


class ReviewRow(NamedTuple):
    """A filler to assess. `evidence` is its best answer's passage or, failing that, its documents."""

    entity: str
    slot: str
    filler: str
    score: float
    accepted: bool
    is_random: bool
    systems: list[str]
    evidence: str
    parent: Parent | None
    as_of: str | None = None
    """In a temporal slot, the time for which the filler is assessed."""


class ReviewQueue:
    """Accumulates decided batches in memory proportional to `size`.

    A random key has an accepted filler that is drawn uniformly from the unassessed ones. The other keys are those
    with the most expected errors per row.

    Args:
        size: The number of rows, which the last key may exceed.
        random_fraction: The fraction of the rows that belong to random keys.
        seed: The seed of the random sample.
        today: The `as_of` of a temporal key that has no dated message.
    """

    def __init__(self, size: int, random_fraction: float, seed: int, today: date) -> None:
        self._today = today
        self._size, self._random_fraction, self._rng = size, random_fraction, np.random.default_rng(seed)
        self._sampled: list[tuple[float, list[ReviewRow]]] = []
        self._prioritized: list[tuple[float, list[ReviewRow]]] = []

    def add_batch(self, batch: Batch, decision: Decision) -> None:
        """Add the unassessed fillers of `batch`."""
        key, score, accepted = batch.filler_key, decision.filler_score.clip(0, 1), decision.filler_accepted
        is_open = (batch.labels.filler == UNLABELED) & ~batch.labels.is_key_resolved[key]
        error = np.where(accepted, 1 - score, score) * is_open
        order = np.lexsort((-error, key))
        is_listed = (np.arange(len(key)) - batch.key_start[key] < MAX_KEY_ROWS) & is_open[order]
        is_listed &= error[order] >= MIN_RELATIVE_ERROR * error[order[batch.key_start[key]]]
        listed = np.union1d(order[is_listed], np.flatnonzero(is_open & accepted & batch.key_single[key]))
        errors, row_counts = (
            sum_by_group(key[listed], each, batch.key_count) for each in (error[listed], None)
        )
        priority = divide_or_default(errors, row_counts)
        builder = _RowBuilder(batch, decision, listed, self._today)
        for index in np.argsort(-priority, kind="stable")[
            : min(self._size, np.count_nonzero(priority))
        ].tolist():
            self._prioritized.append((-priority[index], builder.build_rows(index)))
        candidates = np.flatnonzero(is_open & accepted)
        draws = self._rng.random(len(candidates))
        for index in np.argsort(draws)[: self._size].tolist():
            self._sampled.append(
                (draws[index], builder.build_rows(key[candidates[index]], int(candidates[index])))
            )
        for groups in self._sampled, self._prioritized:
            groups.sort(key=lambda group: group[0])
            del groups[self._size :]

    def list_rows(self) -> list[ReviewRow]:
        """Return the queue. Both kinds of keys are interleaved, so that any prefix of it has a random sample."""
        sampled, prioritized = (
            [rows for _, rows in reversed(each)] for each in (self._sampled, self._prioritized)
        )
        sampled = sampled if self._random_fraction else []
        keys: dict[object, dict[str, ReviewRow]] = {}
        row_count = random_count = 0
        while row_count < self._size and (sampled or prioritized):
            is_random = bool(sampled) and (
                not prioritized or random_count <= self._random_fraction * row_count
            )
            group = (sampled if is_random else prioritized).pop()
            rows = keys.setdefault(identity := (group[0].entity, group[0].slot, group[0].parent), {})
            if is_random:  # At its earlier position, a doubtful key would bias the sample of a prefix.
                keys[identity] = keys.pop(identity)
            for row in group:
                is_new = row.filler not in rows
                row_count, random_count = row_count + is_new, random_count + (is_new and is_random)
                if is_new or row.is_random:
                    rows[row.filler] = row
        return [row for rows in keys.values() for row in rows.values()]


class _RowBuilder:
    """`listed` is the ascending indices of the fillers that their keys list."""

    def __init__(self, batch: Batch, decision: Decision, listed: Ints, today: date) -> None:
        self._batch, self._decision, self._listed, self._today = batch, decision, listed, today
        self._representatives = select_representative_answers(batch, decision)
        self._parents = {key: parent for key, (parent, _) in describe_second_hops(batch, decision).items()}

    def build_rows(self, key: int, sampled_filler: int | None = None) -> list[ReviewRow]:
        batch, decision, rows = self._batch, self._decision, []
        fillers = self._listed[slice(*np.searchsorted(self._listed, batch.key_start[key : key + 2]))].tolist()
        if sampled_filler is not None:
            fillers = [*fillers, sampled_filler] if batch.key_single[key] else [sampled_filler]
        as_of = self._format_latest_time(key) if batch.key_temporal[key] else None
        for filler in sorted(set(fillers), key=lambda each: (-decision.filler_score[each], each)):
            best, answers = (
                self._representatives[filler : filler + 1],
                slice(*np.searchsorted(batch.answer_filler, (filler, filler + 1))),
            )
            [fields], [spans] = (
                batch.raw_json.decode_sparse_fields(best),
                batch.raw_json.select_rows(best).decode_provenance(),
            )
            rows.append(
                ReviewRow(
                    batch.entities[batch.key_entity[key]],
                    batch.slot_names[batch.key_slot[key]],
                    batch.texts[batch.answer_text[best[0]]].strip(),
                    round(float(decision.filler_score[filler]), 3),
                    bool(decision.filler_accepted[filler]),
                    filler == sampled_filler,
                    [batch.systems[system] for system in np.unique(batch.answer_system[answers])],
                    fields.evidence or ", ".join(dict.fromkeys(span.doc for span in spans)),
                    self._parents.get(key),
                    as_of,
                )
            )
        return rows

    def _format_latest_time(self, key: int) -> str:
        """Return the `as_of` of the key's latest answer or assessment, so that only later ones replace a judgement."""
        batch = self._batch
        answers, nils = (
            slice(*np.searchsorted(keys, (key, key + 1))) for keys in (batch.answer_key, batch.nil_key)
        )
        time_s = np.fmax.reduce(
            [batch.labels.key_time[key], *batch.answer_time[answers], *batch.nil_time[nils]]
        )
        if np.isnan(time_s):
            return self._today.isoformat()
        return (datetime(1970, 1, 1) + timedelta(seconds=float(time_s))).isoformat().removesuffix("T00:00:00")


class PrecisionEstimate(NamedTuple):
    """The correct fraction of a random sample, and its Clopper–Pearson interval at `CONFIDENCE_LEVEL`."""

    sample_size: int
    precision: float
    low: float
    high: float


class _SampleFields(msgspec.Struct):
    correct: bool | None = None
    sample: object = None


def list_sampled_judgements(assessment_lines: Iterable[bytes]) -> list[bool]:
    """Return `correct` of each assessment that has the `RANDOM_SAMPLE` mark. Each item is JSON lines."""
    assessments = msgspec.json.Decoder(_SampleFields).decode_lines(b"".join(assessment_lines))
    return [bool(each.correct) for each in assessments if each.sample == RANDOM_SAMPLE]


def estimate_precision(judgements: list[bool]) -> PrecisionEstimate | None:
    """Return the estimate from the `judgements` of a random sample, or None if it is empty."""
    from scipy.special import betaincinv

    if not (count := len(judgements)):
        return None
    correct, tail = sum(judgements), (1 - CONFIDENCE_LEVEL) / 2
    low = betaincinv(correct, count - correct + 1, tail) if correct else 0
    high = betaincinv(correct + 1, count - correct, 1 - tail) if correct < count else 1
    return PrecisionEstimate(count, correct / count, float(low), float(high))
