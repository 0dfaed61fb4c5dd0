"""End-to-end tests of `entail` and `verify`, on synthetic pairs and the manual's examples."""

import re
import shlex
from pathlib import Path

import pytest
from helpers import make_answer, run_consense, write_lines
from synthetic_pairs import generate_synthetic_pairs

from consense.stream.config import MODEL_DIRECTORY

MANUAL = (Path(__file__).resolve().parents[3] / "docs" / "entailment.md").read_text()


def write_pairs(path, pairs):
    return write_lines(path, [pair._asdict() for pair in pairs])


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    data_directory = tmp_path_factory.mktemp("entail")
    write_pairs(data_directory / "train.jsonl", generate_synthetic_pairs(60))
    write_pairs(data_directory / "test.jsonl", generate_synthetic_pairs(20, seed=1))
    for name, text in re.findall(r"`(\w+\.jsonl)`:\n\n```json\n(.*?)```", MANUAL, re.DOTALL):
        (data_directory / name).write_text(text)
    return data_directory


@pytest.fixture(scope="module")
def manual_results(data_directory):
    lines = "".join(re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL)).splitlines()
    return [run_consense(*shlex.split(line)[1:], cwd=data_directory) for line in lines]


def test_commands_in_the_manual(manual_results):
    _, predicted, ablated, verified = manual_results
    assert re.findall(r"^(\d+) ([YN]) [01]\.\d{3}$", predicted.stdout, re.MULTILINE) == [
        (pair.id, "Y" if pair.label else "N") for pair in generate_synthetic_pairs(20, seed=1)
    ]
    assert predicted.stderr == "macro-F1 1.0000  accuracy 1.0000  (20 labelled)\n"
    assert ablated.stdout.count("w/o ") == 12
    assert f"```text\n{verified.stdout}```" in MANUAL and not verified.stderr


def test_invalid_record_is_skipped_and_sets_the_exit_status(data_directory, manual_results, tmp_path):
    rows = write_lines(tmp_path / "in", [{"t1": "A dog ran."}, {"t1": "A dog ran.", "t2": "A dog ran."}])
    result = run_consense("entail", "predict", rows, "--model", data_directory / "model.json", status=1)
    assert result.stdout.startswith("2 ") and "in:1: t2 is missing" in result.stderr
    assert "macro-F1" not in result.stderr


def test_each_model_format_is_rejected_by_the_other_command(data_directory, manual_results, tmp_path):
    result = run_consense(
        "entail",
        "predict",
        data_directory / "test.jsonl",
        "--model",
        MODEL_DIRECTORY / "uniform.json",
        status=1,
    )
    assert "its format is 'consense-model'" in result.stderr
    answers = write_lines(tmp_path / "in", [make_answer("Rome")])
    result = run_consense("validate", answers, "--model", data_directory / "model.json", status=1)
    assert "its format is 'consense-entailment-model'" in result.stderr


def test_an_input_is_never_overwritten(data_directory):
    original_bytes = (data_directory / "train.jsonl").read_bytes()
    result = run_consense(
        "entail", "train", "train.jsonl", "-o", "./train.jsonl", cwd=data_directory, status=1
    )
    assert (
        "also an input" in result.stderr and (data_directory / "train.jsonl").read_bytes() == original_bytes
    )


def test_verify_warns_when_statements_overlap_the_training_set(tmp_path):
    pairs = generate_synthetic_pairs(20)
    corpus = write_lines(tmp_path / "corpus", [{"text": pair.t1} for pair in pairs])
    statements = write_pairs(tmp_path / "statements", pairs)
    result = run_consense("verify", statements, "--corpus", corpus, "--train", statements)
    assert len(result.stdout.splitlines()) == 20
    assert "also in the --train file" in result.stderr and "macro-F1" in result.stderr
