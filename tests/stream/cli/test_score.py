import csv
import json
from collections import defaultdict
from functools import cache

import msgspec
import pytest
from click.testing import CliRunner
from helpers import make_answer, make_assessment, run_consense, write_lines

from consense.core.errors import ConsenseError
from consense.core.evaluation.metrics import score_run
from consense.core.schema.messages import Filler, Verdict
from consense.stream.cli.score import score
from consense.stream.formats.gold import load_answers, load_key
from consense.stream.formats.outputs import write_verdicts

RUN = """\
Q1\tper:title\tT_1_1\tD:1-9\tpoet\tD:1-4\t0.5
Q1\tper:title\tT_1_2\tD:1-9\tCook\tD:5-8\t0.5
Q1\tper:age\tT_1_3\tD:1-9\t36\tD:1-2\t0.5
Q2\tper:age\tT_1_4\tD:1-9\t99\tD:1-2\t0.5
"""


def run_score(*arguments, **options):
    return CliRunner().invoke(score, list(map(str, arguments)), catch_exceptions=False, **options)


def get_counts(*arguments, **options):
    report = json.loads(run_score(*arguments, "--json", **options).stdout)
    return report["right"], report["returned"], report["wanted"]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run").write_text(RUN)
    (tmp_path / "key").mkdir()
    (tmp_path / "key/Q1_per_spouse").touch()
    (tmp_path / "key/Q1_per_age").write_text("1\tQ1:per:age\tD:1-9\t36\tD:1-2\tC\tC\t1\n")
    (tmp_path / "key/Q1_per_title").write_text(
        "1\tQ1:per:title\tD:1-9\tpoet\tD:1-4\tC\tC\t1\n2\tQ1:per:title\tE:1-9\tcook\tE:1-4\tC\tC\t2\n"
    )
    return tmp_path


def test_a_run_against_a_directory_of_labels(files):
    assert get_counts("run", "--key", "key") == (2, 4, 3)
    assert get_counts("-", "--key", "key", "--lenient", input=RUN) == (3, 4, 3)
    assert get_counts("run", "--key", "key", "--judged-only") == (2, 3, 3)
    assert get_counts("-", "--key", "key", input="") == (0, 0, 3)


def test_the_table_has_a_row_for_each_group(files):
    rows = [
        line.split()[:4] for line in run_score("run", "--key", "key", "--by", "quantity").stdout.splitlines()
    ]
    assert rows == [
        ["ensemble", "precision", "recall", "f1"],
        ["list", "0.5000", "0.5000", "0.5000"],
        ["single", "0.5000", "1.0000", "0.6667"],
        ["all", "0.5000", "0.6667", "0.5714"],
    ]


def test_sfv_is_scored_over_the_runs(files):
    (files / "out").write_text("T_1_1\t1\nT_1_2\t1\nT_1_3\t-1\nT_1_4\t1\n")
    with pytest.raises(ConsenseError, match="--runs"):
        run_score("out", "--key", "key")
    assert (
        get_counts("out", "run", "--key", "key")
        == get_counts("out", "--runs", "run", "--key", "key")
        == (1, 3, 2)
    )
    (files / "runs").mkdir()
    (files / "run").rename(files / "runs/run")
    assert get_counts("out", "--key", "key") == (1, 3, 2)
    with pytest.raises(ConsenseError, match="such as 'T_9_9'"):
        run_score("-", "--key", "key", input="T_9_9\t1\n")


def test_a_schema_tells_which_slots_are_single_valued(files):
    (files / "truth").write_text("entity,slot,filler\n7,born,Leeds\n7,born,England\n")
    (files / "answers").write_text('{"entity": 7, "slot": "born", "filler": "Leeds", "system": "north"}')
    (files / "slots").write_text('[slots.born]\nvalues = "single"')
    assert get_counts("answers", "--key", "truth", "--schema", "slots") == (1, 1, 1)
    assert "scored as lists" in run_score("answers", "--key", "truth").stderr


def test_an_invalid_row_stops_the_scoring(files):
    with pytest.raises(ConsenseError, match="<stdin>:5: "):
        run_score("-", "--key", "key", input=RUN + "Q1\tper:age\n")


def test_every_official_score_is_matched(shared_data):
    tac = shared_data / "tac"
    key = cache(lambda year, mode: load_key(tac / year / "key.tsv", lenient=mode == "lenient"))
    answers = cache(lambda year, name: load_answers([tac / year / "runs" / name]))
    for row in csv.DictReader((tac / "official-scores.tsv").read_text().splitlines(), delimiter="\t"):
        ours = score_run(answers(row["year"], row["run"]), key(row["year"], row["mode"]))
        official = [float(row[name]) for name in ("precision", "recall", "f1")]
        assert [ours.precision, ours.recall, ours.f1] == pytest.approx(official, abs=5e-6), row


@pytest.mark.parametrize(
    ("year", "name"), [("2012", "SFV_10_1"), ("2013", "SFV2013_01_1"), ("2014", "SFV2014_16_1")]
)
def test_every_format_scores_as_the_rows_that_it_came_from(shared_data, tmp_path, year, name):
    source, key = shared_data / "tac" / year / "runs" / name, shared_data / "tac" / year / "key.tsv"
    chosen = defaultdict(list)
    for answer in load_answers([source]):
        raw = msgspec.Raw(msgspec.json.encode(answer))
        chosen[answer.entity, answer.slot].append(Filler(answer.filler, 1, [name], [answer.id], raw))
    verdicts = [Verdict(*at, 0, "uniform", "m", "flush", fillers, []) for at, fillers in chosen.items()]
    expected = get_counts(source, "--key", key)
    for format in ("jsonl", "csv", "tac"):
        with open(tmp_path / format, "wb") as out:
            write_verdicts(verdicts, out, format)
        assert get_counts(tmp_path / format, "--key", key) == expected


@pytest.mark.parametrize(
    ("assessments", "expected"),
    [
        ([("Cambridge", True), ("cambridge", False)], (0, 1, 0)),
        ([("Cambridge", False), ("cambridge", True)], (1, 1, 1)),
        ([("Cambridge", True), ("CAM BRIDGE", True)], (1, 1, 1)),
    ],
)
@pytest.mark.parametrize("options", [(), ("--lenient",)])
def test_a_later_assessment_replaces_one_of_another_spelling(files, assessments, expected, options):
    write_lines(files / "answers", [make_answer("Cambridge")])
    write_lines(files / "truth", [make_assessment(*each) for each in assessments])
    assert get_counts("answers", "--key", "truth", *options) == expected


@pytest.mark.parametrize(
    "answers",
    [
        [make_answer("London", id="1"), make_answer("Cambridge", id="1")],
        [make_answer("London"), make_answer("London", retract=True), make_answer("Cambridge")],
        [make_answer("Cambridge"), make_answer("Cambridge")],
    ],
)
def test_answers_replace_and_retract_each_other_across_files(files, answers):
    (files / "answers").mkdir()
    for index, answer in enumerate(answers):
        write_lines(files / "answers" / f"{index}.jsonl", [answer])
    write_lines(files / "truth", [make_assessment("Cambridge", True)])
    assert get_counts("answers", "--key", "truth") == (1, 1, 1)


def test_a_repeated_row_of_a_tac_run_is_redundant(files):
    row = "Q1\tper:title\trun\tD:1-9\tpoet\tD:1-4\t0.5\n"
    assert get_counts("-", "--key", "key", input=2 * row) == (1, 2, 3)


def test_sfv_output_has_a_line_for_null_values_and_superseded_answers(tmp_path):
    (schema := tmp_path / "schema").write_text('[slots.x]\nvalues = "single"\ntemporal = true')
    rows = [
        ("old", "a", "1", "2019"),
        ("new", "a", "2", "2020"),
        ("N/A", "b", "3", "2020"),
        (None, "c", "4", "2020"),
    ]
    answers = [
        make_answer(filler, system, slot="x", id=id_, as_of=as_of) for filler, system, id_, as_of in rows
    ]
    answers.append(make_answer("older", "a", slot="x", id="2", as_of="2018"))
    answers.append(make_answer("unknown", entity="other", id="5"))
    runs, output = write_lines(tmp_path / "runs.jsonl", answers), tmp_path / "output.sfv"
    run_consense("validate", runs, "--schema", schema, "--format", "sfv", "-o", output)
    assert output.read_text() == "2\t1\n1\t-1\n3\t-1\n5\t-1\n"
    key = write_lines(tmp_path / "key.jsonl", [make_assessment("new", True, "x")])
    assert not run_score(output, runs, "--key", key, "--schema", schema).stderr


def test_alias_matches_its_canonical_spelling(tmp_path):
    (schema := tmp_path / "schema").write_text('[slots.x]\nvalues = "list"\naliases = { IBM = ["Big Blue"] }')
    run = write_lines(tmp_path / "run.jsonl", [make_answer("IBM", slot="x")])
    key = write_lines(tmp_path / "key.jsonl", [make_assessment("Big Blue", True, "x")])
    assert get_counts(run, "--key", key, "--schema", schema) == (1, 1, 1)
