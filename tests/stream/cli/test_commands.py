import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import make_answer, run_consense, write_lines

ROOT = Path(__file__).resolve().parents[3]


def test_demo_f1_exceeds_best_single_system():
    best_system_f1, ensemble_f1 = (
        float(line.split()[-1]) for line in run_consense("demo").stdout.splitlines()[-2:]
    )
    assert ensemble_f1 > best_system_f1 > 0.5


def test_readme_python_example_runs(capsys):
    [code] = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec(code, {})
    assert "Cambridge" in capsys.readouterr().out


def test_invalid_rows_are_reported_and_valid_rows_are_processed(tmp_path):
    rows = [
        make_answer("x", confidence=7),
        make_answer("Rome"),
        make_answer("9", slot="shoe"),
        make_answer("8", slot="shoe"),
    ]
    result = run_consense("validate", write_lines(tmp_path / "in", rows), status=1)
    assert json.loads(result.stdout)["fillers"][0]["filler"] == "Rome"
    assert re.findall(r"/in:(\d):", result.stderr) == ["1", "3"]
    assert '[slots."shoe"]' in result.stderr and "3 bad rows" in result.stderr


def test_flag_overrides_variable_and_variable_overrides_config_file(tmp_path):
    (tmp_path / "slots.toml").write_text('[slots.shoe]\nvalues = "single"')
    (tmp_path / "c.toml").write_text('method = "uniform"\nschema = "slots.toml"\ngap = 5')
    command = (
        "validate",
        write_lines(tmp_path / "in", [make_answer("9", slot="shoe")]),
        "--config",
        tmp_path / "c.toml",
    )
    env = {**os.environ, "CONSENSE_METHOD": "invrank"}
    runs = (
        run_consense(*command),
        run_consense(*command, env=env),
        run_consense(*command, "--method", "uniform", env=env),
    )
    assert [json.loads(result.stdout)["method"] for result in runs] == ["uniform", "invrank", "uniform"]
    (tmp_path / "c.toml").write_text("max-ago = 5")
    assert "did you mean 'max_age'" in run_consense(*command, status=1).stderr


def test_failure_does_not_modify_output_or_input(tmp_path):
    source, target = write_lines(tmp_path / "in", [make_answer("x")]), tmp_path / "out"
    target.write_text("earlier")
    run_consense("validate", source, tmp_path / "missing", "-o", target, status=1)
    assert "also an input" in run_consense("validate", source, "-o", source, status=1).stderr
    assert target.read_text() == "earlier" and sorted(tmp_path.iterdir()) == [source, target]


def test_uniform_scores_match_reference_implementation(shared_data, tmp_path):
    runs, key = shared_data / "tac/2013/runs", shared_data / "tac/2013/key.tsv"
    run_consense("train", runs, "--assessments", key, "--method", "uniform", "-o", tmp_path / "model")
    # The reference implementation uses the key's slot precisions, and λ = 1.
    model = {**json.loads((tmp_path / "model").read_text()), "parameters": {}}
    (tmp_path / "model").write_text(json.dumps(model))

    def compute_scores(format, *options):
        run_consense(
            "validate",
            runs,
            "--model",
            tmp_path / "model",
            "--frozen",
            "--format",
            format,
            "-o",
            tmp_path / "o",
        )
        return json.loads(run_consense("score", tmp_path / "o", "--key", key, "--json", *options).stdout)

    validation = compute_scores("sfv")
    assert [validation[name] for name in ("precision", "recall", "f1")] == pytest.approx(
        [0.42, 0.9, 0.57], abs=0.01
    )
    assert compute_scores("jsonl", "--lenient")["f1"] == pytest.approx(0.27, abs=0.01)


def test_all_tac_rows_are_valid(shared_data):
    tac = shared_data / "tac"
    result = run_consense("validate", *tac.glob("*/runs"), tac / "formats", "--frozen", "--method", "uniform")
    assert result.stderr == "" and result.stdout.count("\n") > 3000


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_package_runs_when_installed_outside_checkout(source, tmp_path):
    def run_program(*command, **options):
        return subprocess.run(
            list(map(str, command)), check=True, capture_output=True, text=True, **options
        ).stdout

    source_copy, install_directory = tmp_path / "copy", tmp_path / "site"
    for name in ("core", "stream"):
        shutil.copytree(ROOT / name, source_copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source_copy)
    pip = sys.executable, "-m", "pip", "--quiet"
    if source == "wheel":
        run_program(*pip, "wheel", "--no-deps", "-w", tmp_path, source_copy)
        [requirement] = tmp_path.glob("consense_stream-*.whl")
    else:
        git = "git", "-C", source_copy, "-c", "user.name=test", "-c", "user.email=test@localhost"
        for step in (("init",), ("add", "."), ("commit", "-m", "test")):
            run_program(*git, *step)
        requirement = f"git+{source_copy.as_uri()}"
    run_program(*pip, "install", "--no-deps", "--target", install_directory, requirement)
    assert {path.name for path in install_directory.iterdir() if path.suffix != ".dist-info"} == {
        "bin",
        "consense",
    }

    # `-S` disables the checkout's editable install, and PYTHONPATH provides the dependencies.
    env = {"PYTHONPATH": f"{install_directory}:{Path(pytest.__file__).parents[1]}"}
    answers = write_lines(tmp_path / "in", [make_answer("Rome")])
    output = run_program(
        sys.executable,
        "-S",
        install_directory / "bin/consense",
        "validate",
        answers,
        env=env,
        cwd=install_directory,
    )
    assert json.loads(output)["fillers"][0]["filler"] == "Rome"


@pytest.mark.parametrize("target", ["runs/a.jsonl", "slots.toml"])
def test_output_cannot_overwrite_input(tmp_path, target):
    (tmp_path / "runs").mkdir()
    write_lines(tmp_path / "runs" / "a.jsonl", [make_answer("Rome")])
    (tmp_path / "slots.toml").write_text('[slots.shoe]\nvalues = "single"')
    original_content = (tmp_path / target).read_bytes()
    result = run_consense("validate", "runs", "--schema", "slots.toml", "-o", target, cwd=tmp_path, status=1)
    assert "also an input" in result.stderr and (tmp_path / target).read_bytes() == original_content
