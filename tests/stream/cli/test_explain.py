import json

import pytest
from deployment_fixture import DeploymentFixture
from helpers import generate_synthetic_messages, make_answer, make_assessment, run_consense, write_lines

from consense.stream.defaults import METHOD_NAMES

KEY = "E00003", "per:children"


def parse_explanation(result):
    return [
        (filler["filler"], filler["score"], filler["accepted"])
        for filler in json.loads(result.stdout)["fillers"]
    ]


def parse_verdict(result):
    [verdict] = [
        record
        for record in map(json.loads, result.stdout.splitlines())
        if (record["entity"], record["slot"]) == KEY
    ]
    assert verdict["fillers"] and verdict["rejected"]
    return [
        (filler["filler"], filler["score"], field == "fillers")
        for field in ("fillers", "rejected")
        for filler in verdict[field]
    ]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return write_lines(
        tmp_path_factory.mktemp("explain") / "runs", generate_synthetic_messages(20, teams=8)[0]
    )


@pytest.mark.parametrize("method", METHOD_NAMES[:3])
def test_explanation_from_files_matches_validate(runs, method):
    result = run_consense("explain", *KEY, runs, "--method", method, "--json")
    assert parse_explanation(result) == parse_verdict(run_consense("validate", runs, "--method", method))


def test_tie_is_reported_and_contributions_sum_to_filler_weight(tmp_path):
    answers = [
        make_answer(filler, system) for system, filler in zip("abcd", ["Rome", "Rome", "Oslo", "Oslo"])
    ]
    result = run_consense(
        "explain", "e", "per:city_of_birth", write_lines(tmp_path / "runs", answers), "--json"
    )
    winner, loser = json.loads(result.stdout)["fillers"]
    assert winner["reason"].startswith(f"a tie with {loser['filler']!r}")
    assert loser["reason"].endswith(f"{winner['filler']!r} won a tie")
    contributions = [answer["weight"] for answer in winner["answers"]]
    assert min(contributions) > 0 and sum(contributions) == pytest.approx(winner["weight"], abs=1e-5)


def test_reasons_and_control_character_escaping(tmp_path):
    fillers_by_system = {"a": "Rome", "b": "Rome", "c": "Oslo\x1b[2J\naccepted", "d": "Bern", "e": None}
    answers = [make_answer(filler, system) for system, filler in fillers_by_system.items()]
    runs = write_lines(tmp_path / "runs", [*answers, make_answer("Ann Lee", "f", slot="per:spouse")])
    key = write_lines(tmp_path / "key", [make_assessment("Bern", False)])
    stdout = run_consense("explain", "e", "per:city_of_birth", runs, "--assessments", key).stdout
    assert [line.split("reason: ")[1][:34] for line in stdout.splitlines() if "reason: " in line] == [
        "the best score for a single-valued",
        "the slot takes one filler, and 'Ro",
        "assessed as wrong",
        "the key has an accepted filler",
    ]
    assert "Oslo\\x1b[2J\\naccepted" in stdout and stdout.endswith("no filler here: f\n")
    assert "no answers for the entity 'x'" in run_consense("explain", "x", "per:age", runs, status=1).stderr
    assert "has them for per:city_of_birth" in run_consense("explain", "e", "per:age", runs, status=1).stderr


def test_explanation_from_deployment_matches_verdicts(runs, broker, prefix, tmp_path):
    deployment = DeploymentFixture(broker, prefix, tmp_path)
    deployment.run_command("replay", runs)
    deployment.run_until_idle("--partitions", 2)
    for actual, expected in zip(
        parse_explanation(deployment.run_command("explain", *KEY, "--json")),
        parse_verdict(deployment.run_command("export")),
        strict=True,
    ):
        assert actual == (expected[0], pytest.approx(expected[1], abs=0.06), expected[2])

    run_consense("train", runs, "-o", tmp_path / "model")
    deployment.run_command("disable", "north_1")
    deployment.run_until_idle("--model", tmp_path / "model", "--frozen")
    assert "other settings" in deployment.run_command("explain", *KEY, status=1).stderr
    result = deployment.run_command("explain", *KEY, "--json", "--model", tmp_path / "model")
    assert (
        parse_explanation(result) == parse_verdict(deployment.run_command("export"))
        and "north_1" not in result.stdout
    )
