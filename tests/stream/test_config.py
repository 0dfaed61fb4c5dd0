import json
import pickle

import pytest
from helpers import generate_synthetic_messages, run_consense, write_lines

from consense.core.errors import ConsenseError
from consense.stream.config import MODEL_DIRECTORY, load_pipeline_config
from consense.stream.defaults import METHOD_NAMES

VALID_MODEL = (MODEL_DIRECTORY / "svm-logreg.json").read_bytes()


def make_modified_model(**fields):
    return json.dumps({**json.loads(VALID_MODEL), **fields}).encode()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (VALID_MODEL[:-500], "truncated"),
        (b"", "not a consense-model file"),
        (pickle.dumps({"format": 1}), "not a consense-model file"),
        (b'{"weights": [1]}', "not a consense-model file"),
        (make_modified_model(format="onnx"), "its format is 'onnx'"),
        (make_modified_model(version=3, novelty=1), "version 3.*upgrade"),
        (make_modified_model(method="oracle"), "no method 'oracle'"),
        (make_modified_model(parameters={}), "damaged"),
        (make_modified_model(counts={"slots": {"names": ["a", "b"], "values": [1, 2, 3]}}), "damaged"),
        (make_modified_model(counts={"slots": {"names": ["a"], "values": [1, 2, 3]}}), "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_model_error_includes_path_and_cause(data, message, tmp_path):
    (tmp_path / "m").write_bytes(data)
    with pytest.raises(ConsenseError, match=f"/m: .*{message}"):
        load_pipeline_config(model=tmp_path / "m")


def test_model_of_another_method_is_rejected():
    with pytest.raises(ConsenseError, match="trained for logreg, not uniform"):
        load_pipeline_config("uniform", MODEL_DIRECTORY / "logreg.json")


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_shipped_model_is_small_and_has_no_system_statistics(method):
    config = load_pipeline_config(method)
    assert config.fit(config.prior).system_weights == {}
    assert len(config.model.to_json()) < 300_000 and b"SFV" not in config.model.to_json()


def test_train_accepts_several_inputs_and_prints_feature_group_ranks(tmp_path):
    answers, assessments = generate_synthetic_messages(20)
    arguments = []
    for year, digits in enumerate(("01234", "56789")):
        runs, key = (
            [record for record in records if record.entity[-1] in digits]
            for records in (answers, assessments)
        )
        arguments += [write_lines(tmp_path / f"runs{year}", runs), "--assessments"]
        arguments += [write_lines(tmp_path / f"key{year}", key)]
    stdout = run_consense("train", *arguments, "--method", "logreg", "-o", tmp_path / "model").stdout
    assert {line[:16].strip() for line in stdout.splitlines()[1:]} == {
        "filler",
        "provenance",
        "data type",
        "ensembling",
    }
    assert load_pipeline_config(model=tmp_path / "model").prior.read_table("slots", 2)[1][:, 0].sum() == len(
        answers
    )


@pytest.mark.parametrize("value", ["[" * 3000, "9" * 5000], ids=["deep", "long"])
def test_toml_beyond_parser_limits_is_rejected(tmp_path, value):
    (tmp_path / "schema").write_text(f"slots = {value}")
    with pytest.raises(ConsenseError, match="schema: not valid TOML"):
        load_pipeline_config(schema=tmp_path / "schema")
