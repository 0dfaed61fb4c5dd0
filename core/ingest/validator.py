"""Validates JSON records, and converts the valid messages to a table.

Invariants: every message is either buffered or rejected with a reason; an invalid element does not affect the
rest of its array; a buffered message is one line of JSON that decodes as its type, with every field that was sent.
"""

import math
import re
from collections.abc import Container, Mapping, Sequence
from datetime import UTC, datetime
from difflib import get_close_matches
from functools import lru_cache
from itertools import accumulate, compress
from operator import is_, itemgetter
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import UNSET

from consense.core.arrays import Bools
from consense.core.ingest.message_table import (
    Messages,
    build_messages,
    concatenate_tables,
    get_value_bytes,
    get_value_offsets,
    list_lines_by_key,
)
from consense.core.schema.limits import (
    MAX_DEPTH,
    MAX_ELEMENTS,
    MAX_FUTURE_YEARS,
    MAX_RECORD_BYTES,
    Limits,
    Rejection,
)
from consense.core.schema.messages import Answer, Assessment, Key, Message, Name, Span
from consense.core.schema.second_hops import get_storage_key, parse_parent
from consense.core.schema.slots import format_slot_declaration
from consense.core.schema.validity import SECONDS_PER_DAY, parse_as_of

MessagesByKey = dict[Key, list[bytes]]

_decode_array = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_object = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_NUMERIC_NAME_FIELDS = ("entity", "filler", "system", "team", "id", "filler_id", "class")
_NUMBER_STARTS = b"-0123456789"
_NON_BRACKETS = re.compile(rb'"(?:[^"\\]|\\.)*+"?|[^][{}"]+', re.DOTALL)
_FRAME_BYTES = 5
"""Schema Registry's serializers write a zero byte and a 4-byte schema id before the value."""
_BOM = b"\xef\xbb\xbf"


class AnySlot(Container[str]):
    """A stand-in for a schema, for callers that accept every slot name."""

    def __contains__(self, slot: object) -> bool:
        return True


class _RejectedError(Exception):
    """Its arguments are a reason code and a message."""


_FAILURES = _RejectedError, ValueError, RecursionError
_PLACEHOLDER_LINE = b'{"entity":"-","slot":"-","filler":"-","system":"-","correct":true}'
"""Stands for a rejected message until the rejected rows are removed."""


# A message that decodes only as one of these partial types has no fault other than a missing field.
class _PartialSpan(Span, frozen=True):
    doc: Name = ""


class _PartialAnswer(Answer, kw_only=True):
    entity: Name = ""
    slot: Name = ""
    system: Name = ""
    provenance: tuple[_PartialSpan, ...] | None = None


class _PartialAssessment(Assessment, kw_only=True):
    entity: Name = ""
    slot: Name = ""
    filler: str = ""
    provenance: tuple[_PartialSpan, ...] | None = None


class MessageValidator:
    """Buffers valid messages of one type until they are popped.

    Args:
        kind: `Answer` or `Assessment`.
        slots: The declared slot names, usually a schema.
        limits: The size limits of one message.
    """

    def __init__(self, kind: type[Answer] | type[Assessment], slots: Container[str], limits: Limits) -> None:
        self._is_answer = kind is Answer
        self._decode = msgspec.json.Decoder(kind).decode
        self._decode_partial = msgspec.json.Decoder(
            _PartialAnswer if self._is_answer else _PartialAssessment
        ).decode
        self._slots = slots
        self._limits = limits
        self._tables: list[Messages] = []
        self.accepted_count = 0

    def pop_messages(self) -> Messages:
        """Return the buffered messages, and clear the buffer."""
        tables, self._tables = self._tables, []
        return concatenate_tables(tables)

    def pop_groups(self) -> MessagesByKey:
        """Return the JSON of the buffered messages by storage key, and clear the buffer."""
        return list_lines_by_key(self.pop_messages())

    def validate_records(
        self, records: Sequence[bytes | None], timestamps: Sequence[int] = ()
    ) -> list[tuple[int, Rejection]]:
        """Buffer the valid messages of `records`, each of which is a JSON object or an array of objects.

        Each check selects the messages that may fail it from whole columns, and then examines only those.

        Args:
            records: The record values.
            timestamps: The timestamp of each record in milliseconds, if they are known.

        Returns:
            Each rejection, with the index of its record, in order.
        """
        rejections: list[tuple[int, Rejection]] = []
        originals: list[bytes] = []
        counts = np.ones(len(records), np.intp)
        for index, record in enumerate(records):
            if record and record[0] == 0x7B:  # "{"
                originals.append(record)
                continue
            try:
                originals += (elements := _split_record(record))
                counts[index] = len(elements)
            except _FAILURES as error:
                counts[index] = 0
                rejections.append((index, _build_rejection(error, record)))
        record_index, errors = np.repeat(np.arange(len(records)), counts), dict[int, Exception]()
        raw, lines = pa.array(originals, pa.binary()), list(originals)
        self._check_bytes(raw, lines, errors)
        messages, has_decimal_number = self._decode_lines(lines, errors)
        entities, slots = self._check_messages(messages, errors)
        if errors or not all(map(is_, lines, originals)):
            rejections += [
                (int(record_index[row]), _build_rejection(errors[row], originals[row]))
                for row in sorted(errors)
            ]
            is_valid = [row not in errors for row in range(len(lines))]
            messages, entities, slots, lines = (
                list[Any](compress(each, is_valid)) for each in (messages, entities, slots, lines)
            )
            rows = np.flatnonzero(is_valid)
            raw, record_index, has_decimal_number = (
                pa.array(lines, pa.binary()),
                record_index[rows],
                has_decimal_number[rows],
            )
        times = (
            np.array(timestamps, np.int64)[record_index]
            if len(timestamps)
            else np.zeros(len(messages), np.int64)
        )
        self._tables.append(build_messages(messages, (entities, slots), times, raw, has_decimal_number))
        self.accepted_count += len(messages)
        return sorted(rejections, key=itemgetter(0))

    def _check_bytes(self, raw: pa.Array, lines: list[bytes], errors: dict[int, Exception]) -> None:
        """Check the size, depth and encoding of `lines`, which `raw` holds too, and remove their line breaks."""
        data, offsets = get_value_bytes(raw), get_value_offsets(raw)
        sizes = np.diff(offsets)
        is_suspect = sizes > self._limits.answer_bytes
        # A shorter message cannot be nested too deeply.
        for row in np.flatnonzero(sizes > 2 * MAX_DEPTH).tolist():
            if lines[row].count(b"{") + lines[row].count(b"[") > MAX_DEPTH:
                is_suspect[row] = True
        if b"\n" in data or b"\r" in data:
            is_suspect |= [b"\n" in line or b"\r" in line for line in lines]
        if not data.isascii():  # The decoder does not check the encoding of the fields that it skips.
            is_suspect |= ~np.fromiter(map(bytes.isascii, lines), np.bool_, len(lines))
        for row in np.flatnonzero(is_suspect).tolist():
            try:
                self._check_size(line := lines[row])
                line.decode()
                if b"\n" in line or b"\r" in line:
                    lines[row] = msgspec.json.format(line, indent=-1)
            except _FAILURES as error:
                errors[row], lines[row] = _strip_context(error), _PLACEHOLDER_LINE

    def _decode_lines(self, lines: list[bytes], errors: dict[int, Exception]) -> tuple[list[Any], Bools]:
        """Return the message and `HAS_DECIMAL_NUMBER` of each of `lines`, and replace those that need a conversion."""
        messages: list[Any] = []
        has_decimal_number = np.zeros(len(lines), np.bool_)
        remaining = map(self._decode, lines)
        while len(messages) < len(lines):
            try:
                messages.extend(remaining)  # An exception leaves the earlier messages in the list.
            except _FAILURES as first_error:
                row = len(messages)
                try:
                    if not isinstance(first_error, msgspec.ValidationError):
                        raise
                    lines[row], message, has_decimal_number[row] = self._convert_line(lines[row])
                except _FAILURES as error:
                    errors[row], message = _strip_context(error), self._decode(_PLACEHOLDER_LINE)
                messages.append(message)
        return messages, has_decimal_number

    def _check_messages(
        self, messages: list[Any], errors: dict[int, Exception]
    ) -> tuple[list[str], list[str]]:
        """Check the fields of `messages`, and return the entities and slots of their storage keys."""
        entities, slots = [each.entity for each in messages], [each.slot for each in messages]
        unknown_slots = {slot for slot in set(slots) if slot not in self._slots}
        is_assessment, max_chars = not self._is_answer, self._limits.filler_chars
        for row in [
            row
            for row, each in enumerate(messages)
            if is_assessment
            or (
                (filler := each.filler) is not None
                and (not filler or len(filler) > max_chars or filler.isspace())
            )
            or each.as_of is not None
            or each.parent is not None
            or (unknown_slots and each.slot in unknown_slots)
        ]:
            try:
                self._check_fields(message := messages[row])
                if message.slot in unknown_slots:
                    raise _RejectedError("unknown_slot", self._describe_unknown_slot(message.slot))
                if (parent := parse_parent(message.parent)) and parent.slot not in self._slots:
                    raise _RejectedError(
                        "unknown_slot", f"`parent`: {self._describe_unknown_slot(parent.slot)}"
                    )
                if message.as_of is not None:
                    self._check_as_of(message)
                entities[row], slots[row] = get_storage_key(message)
            except _FAILURES as error:
                errors.setdefault(row, _strip_context(error))
        return entities, slots

    def _convert_line(self, line: bytes) -> tuple[bytes, Any, bool]:
        """Convert the scalars of `line`, or of its Kafka Connect payload, to strings.

        Returns:
            The JSON, its message, and whether the filler was a number with a decimal point.
        """
        fields = _decode_object(line)
        filler, raw = bytes(fields.get("filler", b"null")), _quote_scalars(fields)
        try:
            return raw, self._decode(raw), filler[0] in _NUMBER_STARTS and b"." in filler
        except msgspec.ValidationError as error:
            if (payload := _unwrap_envelope(raw)) is not None:
                return self._convert_line(payload)
            self._decode_partial(raw)  # Raises if a field is invalid.
            raise _RejectedError("missing_field", str(error)) from None

    def _check_size(self, raw: bytes) -> None:
        if len(raw) > self._limits.answer_bytes:
            raise _RejectedError("too_large", f"{len(raw)} bytes; the limit is {self._limits.answer_bytes}")
        if raw.count(b"{") + raw.count(b"[") > MAX_DEPTH:
            depth_changes = (1 if byte in b"[{" else -1 for byte in _NON_BRACKETS.sub(b"", raw))
            if max(accumulate(depth_changes), default=0) > MAX_DEPTH:
                raise RecursionError

    def _check_as_of(self, message: Message) -> None:
        slot = self._slots.get(message.slot) if isinstance(self._slots, Mapping) else None
        if not (slot and slot.temporal):
            return
        if math.isnan(time_s := parse_as_of(message.as_of)):
            cause = "write an ISO 8601 date or timestamp, such as 2026-03-04, or Unix time"
        elif time_s > datetime.now(UTC).timestamp() + MAX_FUTURE_YEARS * 365.25 * SECONDS_PER_DAY:
            cause = f"that is over {MAX_FUTURE_YEARS} years in the future"
        else:
            return
        raise _RejectedError("invalid_field", f"`as_of` is {message.as_of!r:.60}; {cause}")

    def _describe_unknown_slot(self, slot: str) -> str:
        names = tuple(self._slots) if isinstance(self._slots, Mapping) else ()
        suggestion = "".join(f" Did you mean {name!r}?" for name in _find_nearest_names(slot, names))
        declaration = format_slot_declaration(slot)
        return f"slot {slot!r} is in no schema.{suggestion} Add this to a file, and pass it as --schema:\n{declaration}"

    def _check_fields(self, message: Any) -> None:
        required_field, absent = ("filler", UNSET) if self._is_answer else ("correct", None)
        if getattr(message, required_field) is absent and not message.retract:
            raise _RejectedError("missing_field", f"Object missing required field `{required_field}`")
        if isinstance(message.filler, str):
            if (length := len(message.filler)) > self._limits.filler_chars:
                cause = f"a filler of {length} characters; the limit is {self._limits.filler_chars}"
                raise _RejectedError("too_large", cause)
            if not message.filler.strip():
                raise _RejectedError("invalid_field", "`filler` is blank; null says that nothing was found")


def _split_record(record: bytes | None) -> Sequence[bytes]:
    if record is None:
        raise _RejectedError("null_record", "the record has no value")
    if len(record) > MAX_RECORD_BYTES:
        raise _RejectedError("too_large", f"a record of {len(record)} bytes; the limit is {MAX_RECORD_BYTES}")
    text = record.removeprefix(_BOM).lstrip()
    if record[:1] == b"\0" and len(record) >= _FRAME_BYTES:
        text = record[_FRAME_BYTES:].lstrip()
        if not text.startswith((b"{", b"[")):
            raise _RejectedError(
                "bad_json",
                f"a Schema Registry frame (schema id {int.from_bytes(record[1:_FRAME_BYTES])}) that contains Avro, "
                "Protobuf or other data that is not JSON; use the JSON Schema serializer",
            )
    if not text.startswith(b"["):
        return (text,)
    # Small elements take many times their size once parsed, so the commas of a long array are counted first.
    has_too_many_commas = len(text) > 4 << 20 and text.count(b",") > 20 * MAX_ELEMENTS
    if has_too_many_commas or len(elements := _decode_array(text)) > MAX_ELEMENTS:
        raise _RejectedError("too_large", f"an array may hold {MAX_ELEMENTS} messages of ordinary size")
    return list(map(bytes, elements))


def _unwrap_envelope(raw: bytes) -> bytes | None:
    """Return the payload of Kafka Connect's JSON envelope, or None if the JSON object `raw` is no envelope."""
    fields = _decode_object(raw)
    if fields.keys() == {"schema", "payload"}:
        if (payload := bytes(fields["payload"])) == b"null":
            raise _RejectedError("null_record", "the Kafka Connect envelope has a null payload")
        return payload
    if "op" in fields and "entity" not in fields and not fields.keys().isdisjoint(("before", "after")):
        raise _RejectedError(
            "missing_field",
            "a Debezium change event envelope; remove it with the transform "
            "io.debezium.transforms.ExtractNewRecordState",
        )
    return None


def _quote_scalars(fields: dict[str, msgspec.Raw]) -> bytes:
    """Convert names that were sent as JSON numbers, and a boolean filler, to strings with the same characters."""
    for name in _NUMERIC_NAME_FIELDS:
        if name in fields and (value := bytes(fields[name]))[0] in _NUMBER_STARTS:
            fields[name] = msgspec.Raw(b'"%s"' % value)
    if (value := bytes(fields.get("filler", b""))) in (b"true", b"false"):
        fields["filler"] = msgspec.Raw(b'"%s"' % value)
    return msgspec.json.encode(fields)


@lru_cache(maxsize=1024)
def _find_nearest_names(slot: str, names: tuple[str, ...]) -> list[str]:
    """Return the one of `names` that is most like `slot`, if any is. A name's `per:` prefix may be left out."""
    spellings = {spelling.lower(): name for name in names for spelling in (name.rpartition(":")[2], name)}
    return [spellings[match] for match in get_close_matches(slot[:100].lower(), spellings, 1, 0.75)]


def _strip_context(error: Exception) -> Exception:
    """Return `error` without references to frames, since a record may have many thousands of errors."""
    error.__context__ = None
    return error.with_traceback(None)


def _build_rejection(error: Exception, record: bytes | None) -> Rejection:
    if isinstance(error, _RejectedError):
        reason, message = error.args
    elif isinstance(error, RecursionError):
        reason, message = "too_deep", f"JSON is nested more than {MAX_DEPTH} deep"
    elif isinstance(error, msgspec.ValidationError):
        reason, message = "invalid_field", str(error)
    elif isinstance(error, UnicodeDecodeError):
        reason, message = "bad_json", f"not UTF-8: {error.reason} at byte {error.start}"
    else:
        reason, message = "bad_json", str(error)
    return Rejection(reason, message[:2500], record)
