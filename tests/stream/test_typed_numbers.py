"""A filler that is sent as a number is never ambiguous, through any interface."""

import json
from decimal import Decimal

import pyarrow as pa
import pytest
from deployment_fixture import DeploymentFixture
from helpers import make_answer, make_assessment, write_lines

from consense.stream.api import ConsenseError, Slot, validate

SCHEMA = {"ratio": Slot("single", "number")}


def make_votes(*fillers):
    return [make_answer(filler, f"s{index}", slot="ratio") for index, filler in enumerate(fillers)]


def list_values(answers, assessments=()):
    verdict = validate(answers, assessments, schema=SCHEMA)[0]
    return [[filler.value for filler in fillers] for fillers in (verdict.fillers, verdict.rejected)]


@pytest.mark.parametrize("number_type", [float, Decimal])
@pytest.mark.parametrize("convert", [list, pa.Table.from_pylist], ids=["objects", "table"])
def test_number_is_not_read_as_grouped_thousands(number_type, convert):
    accepted, [rejected] = list_values(convert(make_votes(*map(number_type, ["4.375", "4.375", "4375"]))))
    assert (accepted, rejected) == (["4.375"], "4375")


def test_number_ignores_the_notation_of_its_system():
    history = [make_answer("3,5", "s0", slot="ratio", entity=f"other{index}") for index in range(20)]
    assert list_values(make_votes("4.375") + history) == [["4375"], []]
    assert list_values(make_votes(4.375) + history) == [["4.375"], []]


def test_number_in_an_envelope_is_not_ambiguous():
    assert list_values([{"schema": {}, "payload": make_votes(4.375)[0]}]) == [["4.375"], []]


def test_assessed_number_is_not_ambiguous():
    assert list_values(make_votes(4375), [make_assessment(4.375, True, "ratio")]) == [["4.375"], ["4375"]]


@pytest.mark.parametrize("assessed", [4.375, "4.375"])
def test_number_is_rejected_in_either_encoding(assessed):
    assert list_values(make_votes(4.375, 4.375), [make_assessment(assessed, False, "ratio")]) == [
        [],
        ["4.375"],
    ]


def test_replay_keeps_a_number(broker, prefix, tmp_path):
    (schema := tmp_path / "slots.toml").write_text('[slots.ratio]\nvalues = "single"\ntype = "number"\n')
    harness = DeploymentFixture(broker, prefix, tmp_path)
    harness.run_command(
        "replay", write_lines(tmp_path / "answers.jsonl", make_votes(4.375, 4.375, 4375)), "--schema", schema
    )
    harness.run_until_idle("--schema", schema, "--partitions", 1)
    assert [filler["value"] for filler in json.loads(harness.run_command("export").stdout)["fillers"]] == [
        "4.375"
    ]


@pytest.mark.parametrize("slot", [{"type": "date", "unit": "kg"}, {"type": "number", "unit": "$ million"}])
def test_invalid_unit_names_its_slot(slot):
    with pytest.raises(ConsenseError, match=r"slot 'ratio': .*unit"):
        validate([], schema={"slots": {"ratio": {"values": "single"} | slot}})
