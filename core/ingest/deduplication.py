"""Applies replacements, retractions and the per-key limits to a table of messages."""

from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from consense.core.arrays import HASH_MULTIPLIER, Bools, Ints, sum_by_group
from consense.core.ingest.answer_table import AnswerColumns
from consense.core.ingest.message_table import (
    ASSESSMENT,
    RETRACTION,
    SCHEMA,
    TOMBSTONE,
    GroupedMessages,
    get_value_offsets,
    list_values,
)
from consense.core.schema.identity import MAX_STATEMENTS, get_assessment_identity, select_current_answers
from consense.core.schema.limits import Limits, Rejection
from consense.core.schema.messages import Answer, Assessment, Key
from consense.core.schema.second_hops import get_message_key
from consense.core.schema.slots import UNDECLARED_SLOT, Schema, Slot
from consense.core.schema.validity import parse_as_of
from consense.core.text.normalization import normalize_basic

_encode_msgpack = msgspec.msgpack.Encoder().encode
_decode_answer, _decode_assessment = (
    msgspec.json.Decoder(Answer).decode,
    msgspec.json.Decoder(Assessment).decode,
)


class _Message(NamedTuple):
    row: int
    timestamp: int
    flags: int
    raw: bytes


class Deduplicator:
    """Accumulates `duplicate_count` and `rejections` over its calls.

    Args:
        limits: The limits to enforce.
        systems: The system names accepted so far. Newly accepted ones are added to it.
        schema: Tells which slots are temporal, and which hold ids.
    """

    def __init__(self, limits: Limits, systems: set[str], schema: Schema) -> None:
        self.limits = limits
        self.systems = systems
        self._schema = schema
        self.duplicate_count = 0
        self.rejections: list[Rejection] = []

    def deduplicate_messages(self, grouped: GroupedMessages, changed: Bools | None = None) -> GroupedMessages:
        """Return `grouped` without replaced or over-limit messages, and with retracted ones as tombstones.

        Among equal timestamps, the later row wins.

        Args:
            grouped: Each key's messages, in order of arrival.
            changed: A mask of the keys to check. By default, all are.
        """
        flags = grouped.messages["flags"].to_numpy()
        is_answer = flags & ASSESSMENT == 0
        is_checked = ~is_answer | self._find_conflict_keys(grouped, np.flatnonzero(is_answer))[grouped.key]
        if not len(
            checked := np.flatnonzero(is_checked if changed is None else is_checked & changed[grouped.key])
        ):
            return grouped
        timestamps, lines = (
            grouped.messages["timestamp"].to_numpy()[checked],
            grouped.messages["raw"].take(checked),
        )
        messages = map(
            _Message, checked.tolist(), timestamps.tolist(), flags[checked].tolist(), list_values(lines)
        )
        groups: dict[tuple[int, int], list[_Message]] = {}
        for key, message in zip(grouped.key[checked].tolist(), messages):
            groups.setdefault((key, message.flags & ASSESSMENT), []).append(message)
        kept_rows: list[int] = []
        tombstone_rows: list[int] = []
        for (key, is_assessment), group in groups.items():
            select_current = self._select_assessments if is_assessment else self._select_answers
            current, retracted = select_current(group, self._get_slot(grouped.keys[key]))
            tombstones = self._limit_tombstones(retracted)
            kept_rows += tombstones + [message.row for message in current]
            tombstone_rows += tombstones
        flags = flags.copy()
        flags[tombstone_rows] |= TOMBSTONE
        table = grouped.messages.set_column(SCHEMA.get_field_index("flags"), "flags", pa.array(flags))
        rows = np.append(np.delete(np.arange(len(flags)), checked), kept_rows).astype(np.intp)
        return grouped._replace(messages=table).select_rows(
            rows[np.argsort(grouped.key[rows], kind="stable")]
        )

    def _get_slot(self, key: Key) -> Slot:
        return self._schema.get(get_message_key(key)[1], UNDECLARED_SLOT)

    def _find_conflict_keys(self, grouped: GroupedMessages, rows: Ints) -> Bools:
        """Return a mask of the keys that may have an answer to remove among the `rows`."""
        limits, answers, key, key_count = (
            self.limits,
            AnswerColumns(grouped.messages, rows),
            grouped.key[rows],
            len(grouped.keys),
        )
        counts, sizes = (
            np.bincount(key, minlength=key_count),
            np.diff(get_value_offsets(grouped.messages["raw"]))[rows],
        )
        mask = (counts > min(limits.key_fillers, limits.key_answers)) | (
            sum_by_group(key, sizes, key_count) > limits.key_bytes
        )
        mask[key[answers.read_numbers("flags", 0) & (RETRACTION | TOMBSTONE) > 0]] = True
        for index in np.flatnonzero(counts > MAX_STATEMENTS).tolist():
            mask[index] |= self._get_slot(grouped.keys[index]).temporal

        systems, system = answers.factorize_strings("system", sort=False)
        if len(self.systems) + len(new_systems := {*systems} - self.systems) <= limits.systems:
            self.systems |= new_systems
        else:
            mask[key[np.array([name in new_systems for name in systems])[system]]] = True

        # Only a system's several answers for one key can share an identity.
        rows = _find_repeated(hashes := key * len(systems) + system)
        if len(rows):
            answers = answers.select_rows(rows)
            ids, content = answers.messages["id"].take(answers.rows), answers.read_numbers("start", -1)
            for name in ("filler", "doc"):
                content = content * HASH_MULTIPLIER + _encode_values(
                    answers.messages[name].take(answers.rows)
                )
            # Equal identities have equal hashes. A collision costs only the exact check of its key.
            identity = np.where(ids.is_null().to_numpy(zero_copy_only=False), content, _encode_values(ids))
            mask[key[rows[_find_repeated(identity * HASH_MULTIPLIER + hashes[rows])]]] = True
        return mask

    def _select_answers(self, messages: list[_Message], slot: Slot) -> tuple[list[_Message], list[_Message]]:
        """Return the current answers of one key, and its tombstones."""
        answers = [_decode_answer(message.raw) for message in messages]
        provenances, timestamps = (
            [each.provenance or () for each in answers],
            [each.timestamp for each in messages],
        )
        selection = select_current_answers(answers, provenances, timestamps, slot)
        self.duplicate_count += selection.duplicate_count
        current = [
            (messages[row], answers[row])
            for row in selection.current_rows
            if not messages[row].flags & TOMBSTONE
        ]
        return self._enforce_limits(current), [messages[row] for row in selection.tombstone_rows]

    def _limit_tombstones(self, messages: list[_Message]) -> list[int]:
        """Return the rows of the latest `messages` that fit a key's limits.

        Messages without a timestamp are dropped, since every later arrival overrides them.
        """
        rows, size = [], 0
        for message in reversed(
            sorted(messages, key=lambda message: message.timestamp)[-self.limits.key_answers :]
        ):
            if message.timestamp and (size := size + len(message.raw)) <= self.limits.key_bytes:
                rows.append(message.row)
        return rows[::-1]

    def _enforce_limits(self, answers: list[tuple[_Message, Answer]]) -> list[_Message]:
        """Return the earliest of `answers` that fit the limits, and reject the others."""
        limits, size = self.limits, 0
        forms: set[str] = set()
        accepted: list[_Message] = []
        may_exceed_fillers = len(answers) > limits.key_fillers
        for message, answer in answers:
            raw, form = (
                message.raw,
                normalize_basic(answer.filler) if may_exceed_fillers and answer.filler else None,
            )
            if answer.system not in self.systems and len(self.systems) >= limits.systems:
                self._reject_answer("too_many_systems", f"there are already {limits.systems} systems", raw)
            elif len(accepted) >= limits.key_answers:
                self._reject_answer("key_full", f"its key already has {limits.key_answers} answers", raw)
            elif size + len(raw) > limits.key_bytes:
                self._reject_answer("key_full", f"its key would exceed {limits.key_bytes} bytes", raw)
            elif form and form not in forms and len(forms) >= limits.key_fillers:
                self._reject_answer("key_full", f"its key already has {limits.key_fillers} fillers", raw)
            else:
                accepted.append(message)
                self.systems.add(answer.system)
                size += len(raw)
                if form:
                    forms.add(form)
        return accepted

    def _select_assessments(
        self, messages: list[_Message], slot: Slot
    ) -> tuple[list[_Message], list[_Message]]:
        """Return the current assessments, and the tombstones.

        The former are sorted by identity, so that no later stage depends on arrival order.
        """
        current: dict[bytes, _Message] = {}
        retractions: dict[bytes, _Message] = {}
        times: dict[bytes, float] = {}
        size = 0
        for message in sorted(messages, key=lambda message: message.timestamp):
            assessment = _decode_assessment(message.raw)
            identity = _encode_msgpack(get_assessment_identity(assessment, is_id=slot.is_id))
            earlier, time = current.get(identity), parse_as_of(assessment.as_of)
            self.duplicate_count += bool(earlier)
            # In a temporal slot, the assessment of the later time wins.
            if earlier and slot.temporal and not assessment.retract and time < times[identity]:
                continue
            times[identity] = time
            retractions.pop(identity, None)
            if earlier:
                size -= len(current.pop(identity).raw)
            if assessment.retract:
                retractions[identity] = message
            elif len(current) >= self.limits.key_answers or size + len(message.raw) > self.limits.key_bytes:
                cause = "its key has as many assessments as the limits allow"
                self.rejections.append(Rejection("key_full", cause, message.raw, "assessment"))
            else:
                current[identity] = message
                size += len(message.raw)
        return [current[identity] for identity in sorted(current)], list(retractions.values())

    def _reject_answer(self, reason: str, message: str, raw: bytes) -> None:
        self.rejections.append(Rejection(reason, message, raw, "answer"))


def _encode_values(column: pa.Array) -> Ints:
    codes: Ints = column.dictionary_encode(null_encoding="encode").indices.to_numpy().astype(np.intp)
    return codes


def _find_repeated(values: Ints) -> Ints:
    """Return the indices of the `values` that occur more than once."""
    order = np.argsort(values)
    is_equal = np.diff(values[order]) == 0
    return order[np.append(is_equal, False)[: len(order)] | np.append(False, is_equal)[: len(order)]]
