"""Checks the published JSON Schemas against the implementation."""

import json
from pathlib import Path

import msgspec
import pytest
from helpers import encode_messages, generate_synthetic_messages, make_answer, make_assessment
from jsonschema import Draft202012Validator

from consense.core.ingest.validator import MessageValidator
from consense.core.schema.limits import Limits
from consense.core.schema.messages import Answer, Assessment, Filler, Verdict
from consense.core.schema.slots import TAC_SLOTS
from consense.stream.api import validate

VALUES = (
    None,
    True,
    False,
    0.5,
    7,
    "",
    " ",
    "x",
    {},
    {"entity": "p"},
    {"entity": "p", "slot": "per:city_of_birth", "filler": 3},
    {"entity": "p", "slot": "s", "filler": " "},
    [],
    [{"doc": "d", "start": 1}],
    [{"doc": "d", "role": "?"}],
)


def load_schema(name):
    return json.loads((Path(__file__).parents[1] / "docs" / "schemas" / f"{name}.json").read_text())


def get_field_names(message_type):
    return {field.encode_name for field in msgspec.structs.fields(message_type)}


@pytest.mark.parametrize(
    ("name", "message_type", "valid_message"),
    [("answer", Answer, make_answer("x")), ("assessment", Assessment, make_assessment("x", True))],
)
def test_schema_and_validator_accept_the_same_messages(name, message_type, valid_message):
    assert load_schema(name)["properties"].keys() == get_field_names(message_type)
    validator = Draft202012Validator(load_schema(name))
    cases = [
        valid_message | {field: value}
        for field in get_field_names(message_type) - {"slot"}
        for value in VALUES
    ]
    cases += [
        {k: v for k, v in valid_message.items() if k != field} | extra_fields
        for field in valid_message
        for extra_fields in ({}, {"retract": True})
    ]
    for message in cases:
        rejections = MessageValidator(message_type, TAC_SLOTS, Limits()).validate_records(
            encode_messages(message)
        )
        assert validator.is_valid(message) == (not rejections), message


def test_verdicts_match_schema():
    verdict_schema = load_schema("verdict")
    assert verdict_schema["properties"].keys() == get_field_names(Verdict)
    assert verdict_schema["$defs"]["filler"]["properties"].keys() == get_field_names(Filler)
    answers, assessments = generate_synthetic_messages(5)
    for verdict in validate(answers, assessments[::4]):
        Draft202012Validator(verdict_schema).validate(json.loads(msgspec.json.encode(verdict)))
