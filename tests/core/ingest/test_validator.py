import json

import pytest
from helpers import build_message_table, encode_messages, make_answer, make_assessment
from hypothesis import given
from hypothesis import strategies as st

from consense.core.ingest.validator import MessageValidator
from consense.core.schema.limits import Limits
from consense.core.schema.messages import Answer, Assessment
from consense.core.schema.slots import TAC_SLOTS, format_slot_declaration, parse_schema


def validate_records(*records, kind=Answer):
    validator = MessageValidator(kind, TAC_SLOTS, Limits())
    rejections = validator.validate_records(records)
    return [raw for group in validator.pop_groups().values() for raw in group], [
        each for _, each in rejections
    ]


def make_nested_record(depth):
    return b'{"entity":"e","slot":"per:age","filler":"1","system":"a","x":%s%s}' % (
        b"[" * depth,
        b"]" * depth,
    )


@pytest.mark.parametrize(
    ("record", "reason", "message_part"),
    [
        (b"{not json", "bad_json", "malformed"),
        (b"", "bad_json", "truncated"),
        (b'{"entity":"e","slot":"per:age","filler":"1","system":"a","x":"\xff"}', "bad_json", "UTF-8"),
        (None, "null_record", "no value"),
        (b"null", "invalid_field", "null"),
        (b'{"entity":"e","slot":"per:age","filler":"1"}', "missing_field", "system"),
        (b'{"entity":"e","slot":"per:age","system":"a"}', "missing_field", "filler"),
        (*encode_messages(make_answer("x", provenance=[{"start": 1}])), "missing_field", "doc"),
        (b'{"entity":"e","slot":"per:age","filler":"1","confidence":7}', "invalid_field", "confidence"),
        (
            *encode_messages(make_answer("x", provenance=[{"doc": "d", "role": "missing required field"}])),
            "invalid_field",
            "role",
        ),
        (*encode_messages(make_answer("x", confidence=7)), "invalid_field", "confidence"),
        (*encode_messages(make_answer(" ")), "invalid_field", "blank"),
        (*encode_messages(make_answer("x", slot="shoe size")), "unknown_slot", '[slots."shoe size"]'),
        (*encode_messages(make_answer("x" * 4097)), "too_large", "4096"),
        (*encode_messages(make_answer("x", evidence="y" * 65536)), "too_large", "65536"),
        (make_nested_record(256), "too_deep", "256"),
        (b"[" * 5_000_000, "too_deep", "256"),  # deep enough to exhaust the stack
        (b"[%s1]" % (b"1," * 200_000), "too_large", "200000 messages"),
        (b'["%s"]' % (b"x" * (32 << 20)), "too_large", "33554432"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_invalid_record_is_rejected_with_its_reason(record, reason, message_part):
    accepted, [rejection] = validate_records(record)
    assert (accepted, rejection.reason, rejection.record) == ([], reason, record)
    assert message_part in rejection.message


def test_input_just_under_the_limits_is_accepted():
    accepted, rejections = validate_records(
        make_nested_record(255),
        *encode_messages(make_answer("x" * 4096), make_answer("[" * 500), make_answer(None)),
    )
    assert (len(accepted), rejections) == (4, [])


def test_one_invalid_element_does_not_reject_its_array():
    accepted, [rejection] = validate_records(*encode_messages([make_answer("x"), 5, make_answer("y")]))
    assert ([json.loads(raw)["filler"] for raw in accepted], rejection.record) == (["x", "y"], b"5")


def test_numbers_become_text_digit_for_digit_and_other_fields_survive():
    [raw], _ = validate_records(
        b'\xef\xbb\xbf {"entity": 7, "slot": "per:age",\n "filler": 1.50, "system": "a", "at": [1]}\r'
    )
    assert json.loads(raw) == {"entity": "7", "slot": "per:age", "filler": "1.50", "system": "a", "at": [1]}
    assert b"\n" not in raw and b"\r" not in raw


def test_an_assessment_needs_correct_unless_it_retracts():
    records = encode_messages(
        make_assessment("x", None), make_assessment("x", None, retract=True), make_assessment("x", False)
    )
    accepted, [rejection] = validate_records(*records, kind=Assessment)
    assert (len(accepted), rejection.reason) == (2, "missing_field")


def test_the_toml_in_the_error_message_declares_the_slot():
    assert parse_schema(format_slot_declaration('odd "slot"')).slots['odd "slot"'].single
    assert len(TAC_SLOTS) == 65 + 2


@given(st.data())
def test_a_corrupted_record_is_either_usable_or_rejected(data):
    [record] = encode_messages(
        make_answer("x", confidence=0.5, provenance=[{"doc": "d", "start": 1}], meta={"k": ["v"]})
    )
    position = data.draw(st.integers(0, len(record)))
    accepted, rejections = validate_records(
        record[:position]
        + data.draw(st.binary(max_size=4))
        + record[position + data.draw(st.integers(0, 3)) :]
    )
    assert len(accepted) + len(rejections) == 1
    assert build_message_table(accepted)["system"].to_pylist() == [
        json.loads(raw)["system"] for raw in accepted
    ]
