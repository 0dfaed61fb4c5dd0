"""The message kind in dead-letter headers."""

import pytest

from consense.core.schema.limits import Rejection
from consense.stream.kafka.dead_letters.codec import (
    MAX_DEAD_LETTERS_PER_RECORD,
    decode_dead_letters,
    encode_dead_letters,
)


def encode_and_decode(rejections):
    return [
        entry
        for key, value, headers in encode_dead_letters(rejections, ("journal", 0), 0, None, None, 1_000_000)
        for entry in decode_dead_letters(0, 0, key, value, {name.encode(): text for name, text in headers})
    ]


def test_kind_is_preserved_in_single_messages_and_arrays_regardless_of_the_error_text():
    kinds = ["answer", "assessment"] * MAX_DEAD_LETTERS_PER_RECORD
    rejections = [Rejection("key_full", "any text", b"%d" % index, kind) for index, kind in enumerate(kinds)]
    entries = encode_and_decode(rejections)
    assert sorted((int(entry.value), entry.kind) for entry in entries) == list(enumerate(kinds))


@pytest.mark.parametrize(
    ("reason", "message", "expected"),
    [
        (b"key_full", b"its key has as many assessments as the limits allow", "assessment"),
        (b"key_full", b"its key already has 1 answers", "answer"),
        (b"too_many_systems", b"there are already 2 systems", "answer"),
        (b"unknown_slot", b"slot 'assessments' is not declared", ""),
    ],
)
def test_kind_is_decoded_from_version_1_headers(reason, message, expected):
    [entry] = decode_dead_letters(0, 0, None, b"{}", {b"reason": reason, b"message": message})
    assert entry.kind == expected
