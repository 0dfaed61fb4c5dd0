"""A model and a saved validator of version 0.2.0 must open completely. See README.md."""

import gzip
import json
from pathlib import Path

from helpers import get_accepted_fillers, make_answer

from consense.core.methods.model_format import parse_model
from consense.stream.api import Slot, Validator, validate

FIXTURE_DIRECTORY = Path(__file__).with_name("v2")
SCHEMA = {"code": Slot("single", "id")}


def read_fixture(name):
    return gzip.decompress((FIXTURE_DIRECTORY / name).read_bytes())


def summarize_keys(verdicts):
    return {
        verdict.entity: (
            get_accepted_fillers(verdict),
            sorted(id_ for filler in verdict.fillers + verdict.rejected for id_ in filler.answer_ids),
            verdict.no_value and verdict.no_value.systems,
        )
        for verdict in verdicts
    }


def test_saved_validator_keeps_its_messages_and_continues():
    answers = list(map(json.loads, read_fixture("answers.jsonl.gz").splitlines()))
    validator = Validator.load(FIXTURE_DIRECTORY / "validator.zip")
    assert summarize_keys(validator.predict()) == summarize_keys(validate(answers, schema=SCHEMA))
    added = [make_answer("late", system, slot="code", entity="e1", id=f"{system}1") for system in "abcd"]
    validator.partial_fit(added)
    assert summarize_keys(validator.predict()) == summarize_keys(validate(answers + added, schema=SCHEMA))


def test_model_keeps_what_it_learned():
    model = parse_model(read_fixture("adaptive.json.gz"))
    for best, other in ("north", "south"), ("south", "north"):
        answers = [make_answer(best, "a", slot="code"), make_answer(other, "e", slot="code")]
        [verdict] = validate(answers, model=model, schema=SCHEMA, frozen=True)
        assert get_accepted_fillers(verdict) == [best]
