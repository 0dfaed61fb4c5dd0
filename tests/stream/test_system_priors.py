"""System priors reach the method and the journal from the schema, and are not stored in a model."""

import tomllib

import pytest
from helpers import generate_synthetic_messages

from consense.core.methods.statistics import SYSTEM_PRIORS_TABLE
from consense.core.schema.slots import TAC_SLOTS
from consense.stream.api import ConsenseError, Slot, train, validate
from consense.stream.config import load_pipeline_config
from consense.stream.engine.configuration import build_config_record
from consense.stream.engine.journal import Windowing, decode_record, encode_record
from consense.stream.offline.journal_loader import JournalLoader
from consense.stream.offline.validator import OfflineValidator

PRIORS = {"systems": {"north": {"accuracy": 0.98}, "east 1.0": {"accuracy": 0.25}}}


def read_priors(config):
    names, values = config.parameters.read_table("system priors", 1)
    return dict(zip(names, values.tolist()))


def build_record(schema):
    return build_config_record(load_pipeline_config(schema=schema), Windowing(), 2)


def test_schema_file_may_declare_only_systems(tmp_path):
    (path := tmp_path / "schema").write_text(
        '[systems.north]\naccuracy = 0.98\n[systems."east 1.0"]\naccuracy = 0.25'
    )
    config = load_pipeline_config(schema=path)
    assert read_priors(config) == {"north": [0.98], "east 1.0": [0.25]}
    assert config.schema == TAC_SLOTS


def test_mapping_declares_slots_and_systems():
    config = load_pipeline_config(schema={"shoe": Slot("single"), "slots": {"pet": Slot("list")}, **PRIORS})
    assert read_priors(config) == {"north": [0.98], "east 1.0": [0.25]}
    assert config.schema == {**TAC_SLOTS, "shoe": Slot("single"), "pet": Slot("list")}


def test_slot_may_be_named_systems():
    config = load_pipeline_config(schema={"systems": Slot("list")})
    assert config.schema["systems"] == Slot("list")
    assert SYSTEM_PRIORS_TABLE not in config.parameters.tables


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        *(
            (f"[systems.a]\naccuracy = {value}", "system 'a': accuracy is .* strictly between 0 and 1")
            for value in ("0.0", "1.0", "1", "98", "-0.5", "nan", "true", '"0.9"')
        ),
        ("[systems.a]", "system 'a': .* only key is accuracy"),
        ("[systems.a]\naccuracy = 0.9\nweight = 2", "system 'a': .*weight"),
        ("[systems.a.b]\naccuracy = 0.9", "system 'a': .* must be quoted"),
        ("[systems]\na = 0.9", "system 'a': expected a table"),
        ('[systems.""]\naccuracy = 0.9', "non-empty string"),
        ("[system.a]\naccuracy = 0.9", "invalid entry 'system'"),
        ("systems = 0.9", "invalid entry 'systems'"),
    ],
)
def test_invalid_prior_is_rejected_in_a_file_and_in_a_mapping(tmp_path, toml, message):
    (path := tmp_path / "schema").write_text(toml)
    with pytest.raises(ConsenseError, match=f"schema: .*{message}"):
        validate([], schema=path)
    with pytest.raises(ConsenseError, match=message):
        validate([], schema=tomllib.loads(toml))


@pytest.mark.parametrize("method", ["adaptive", "uniform"])
def test_trained_model_has_no_priors(method):
    model = train(generate_synthetic_messages(3)[0], method=method, schema=PRIORS)
    assert model.counts and SYSTEM_PRIORS_TABLE.encode() not in model.to_json()


def test_fingerprint_depends_on_prior_values_but_not_on_their_order():
    changed = {"systems": PRIORS["systems"] | {"north": {"accuracy": 0.97}}}
    assert len({build_record(schema).fingerprint for schema in (None, PRIORS, changed)}) == 3
    assert build_record({"systems": dict(reversed(PRIORS["systems"].items()))}) == build_record(PRIORS)
    assert build_record({"systems": {}}) == build_record(None)
    assert b"system_priors" not in encode_record(build_record(None))


@pytest.mark.parametrize(("worker_schema", "local_schema"), [(PRIORS, None), (None, PRIORS)])
def test_journal_loader_uses_the_latest_priors_in_the_journal(worker_schema, local_schema):
    config = load_pipeline_config(schema=local_schema)
    with OfflineValidator(config, pytest.fail) as validator:
        loader = JournalLoader(validator)
        for schema in ({"systems": {"removed": {"accuracy": 0.5}}}, worker_schema):
            loader.add_record(0, decode_record(encode_record(build_record(schema))))
        loader.apply_worker_config([lambda: config])
        assert read_priors(validator.pipeline_config) == read_priors(
            load_pipeline_config(schema=worker_schema)
        )


def test_prior_of_an_unknown_system_is_reported(caplog):
    answer = {"entity": "e", "slot": "per:title", "filler": "x", "system": "north"}
    validate([answer], schema=PRIORS)
    assert "systems with no answers: ['east 1.0']" in caplog.text
