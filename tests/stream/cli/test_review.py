"""`consense review`, its queue as assessments, and `consense diff`."""

import csv
import json
import random

import click
import pandas as pd
import pytest
from helpers import make_answer, make_assessment, run_consense, write_lines

from consense.core.evaluation.review import ReviewRow, estimate_precision
from consense.stream import api
from consense.stream.cli import consense
from consense.stream.formats.inputs import read_assessments
from consense.stream.formats.review_queue import format_review_queue

FILLERS = [
    "=1+1",
    "'=x",
    "@SUM(A1)",
    "-5",
    "007",
    "3/4",
    "March 3",
    "TRUE",
    "'tis",
    'Zürich, "old"',
    "$5",
    "plain",
]


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_rows(path, rows, **options):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0], **options)
        writer.writeheader()
        writer.writerows(rows)


def read_queue(path):
    chunks = list(read_assessments([path]))
    return [json.loads(each) for chunk in chunks for each in chunk.records], [
        each for chunk in chunks for each in chunk.errors
    ]


@pytest.fixture
def queue_path(tmp_path):
    rows = [ReviewRow("1e5", "s", filler, 0.5, True, False, ["=cmd"], "+x", None) for filler in FILLERS]
    (path := tmp_path / "queue.csv").write_bytes(format_review_queue(rows))
    return path


@pytest.mark.parametrize("strips_apostrophe", [False, True])
def test_formulas_stay_text_and_return_as_the_original_fillers(queue_path, strips_apostrophe):
    rows = read_rows(queue_path)
    assert not [
        cell
        for row in rows
        for name, cell in row.items()
        if name != "score" and cell[:1] in tuple("=+-@$0123456789")
    ]
    assert read_queue(queue_path) == ([], [])
    for row in rows:
        row["correct"] = "Yes"
        if strips_apostrophe and not row["filler"].startswith(("''", "'t")):
            row["filler"] = row["filler"].removeprefix("'")
    write_rows(queue_path, rows, delimiter=";")
    assert read_queue(queue_path) == ([make_assessment(filler, True, "s", "1e5") for filler in FILLERS], [])


def test_queue_without_its_checksums_or_as_a_data_frame_is_not_misread(queue_path):
    rows = read_rows(queue_path)
    rows[4]["correct"] = "yes"
    write_rows(queue_path, rows)
    schema = {"s": api.Slot("list")}
    with pytest.raises(api.ConsenseError, match="this is a review queue"):
        api.validate([], pd.read_csv(queue_path), schema=schema)
    write_rows(queue_path, [{name: row[name] for name in row if name != "checksum"} for row in rows])
    [verdict] = api.validate([], queue_path, schema=schema)
    assert (verdict.entity, [each.filler for each in verdict.fillers]) == ("1e5", ["007"])


def test_added_row_is_a_correction_and_a_changed_row_is_an_error(queue_path):
    rows = read_rows(queue_path)
    rows[4] |= {"filler": "7", "correct": "no"}
    rows[5] |= {"filler": "edited", "correct": "yes", "checksum": "", "sample": "random"}
    rows[6]["checksum"] = ""
    write_rows(queue_path, [*rows, {"entity": "e", "slot": "s", "filler": "added"}])
    assessments, [(line_number, cause)] = read_queue(queue_path)
    assert assessments == [make_assessment("edited", True, "s", "1e5"), make_assessment("added", True, "s")]
    assert line_number == 6 and "was changed" in cause


def test_queue_has_the_doubtful_keys_and_a_sample_from_which_the_report_estimates_precision(tmp_path):
    answers = [
        make_answer("Rome", system, entity=f"e{n}", evidence="Born in Rome.")
        for n in range(60)
        for system in "abc"
    ]
    answers += [
        make_answer(filler, system, entity="E 1") for filler, system in (("Rome", "a"), ("Oslo", "b"))
    ]
    inputs, queue = write_lines(tmp_path / "answers", answers), tmp_path / "queue.csv"
    run_consense("review", inputs, "--size", 12, "-o", queue)
    rows = read_rows(queue)
    assert {row["filler"] for row in rows[:3] if row["entity"] == "E 1"} == {"Rome", "Oslo"}
    assert (rows[0]["sample"], rows[0]["systems"], rows[0]["evidence"]) == (
        "random",
        "a, b, c",
        "Born in Rome.",
    )
    sampled = [row for row in rows if row["sample"]]
    assert len(rows) == 12 and len(sampled) == 3
    for row in rows:
        row["correct"] = "yes" if row in sampled[:2] else "no"
    write_rows(queue, rows)
    assert "may contain judgements" in run_consense("review", inputs, "-o", queue, status=1).stderr
    page = run_consense("report", inputs, "--assessments", queue, "-o", "-").stdout
    assert "<b>67%</b>" in page and "9% to 99%" in page and "3 randomly drawn fillers" in page
    assert "“E 1” “e1”" in page and 'title="' in page


@pytest.mark.parametrize("precision", [0.5, 0.8, 0.97])
def test_interval_covers_the_true_precision(precision):
    rng = random.Random(0)
    estimates = [estimate_precision([rng.random() < precision for _ in range(40)]) for _ in range(2000)]
    assert 0.95 <= sum(each.low <= precision <= each.high for each in estimates) / 2000 < 1


def test_diff_counts_changes_and_tells_which_side_is_right(tmp_path):
    sides = {
        "old.csv": {"same": "Rome", "removed": "Rome", "fixed": "Oslo", "broken": "Rome", "tied": "Bern"},
        "new.parquet": {"same": "ROME", "added": "Rome", "fixed": "Rome", "broken": "Oslo", "tied": "Oslo"},
    }
    for name, fillers in sides.items():
        answers = write_lines(
            tmp_path / "answers", [make_answer(filler, entity=entity) for entity, filler in fillers.items()]
        )
        run_consense("validate", answers, "-o", tmp_path / name)
    key = write_lines(
        tmp_path / "key",
        [make_assessment("Rome", True, entity=each) for each in ("fixed", "broken", "tied", "added")],
    )
    arguments = "diff", *(tmp_path / name for name in sides), "--key", key
    result = json.loads(run_consense(*arguments, "--json").stdout)
    expected = {
        "unchanged": 1,
        "added": 1,
        "removed": 1,
        "changed": 3,
        "new_better": 2,
        "old_better": 1,
        "tied": 1,
        "unjudged": 1,
    }
    assert result["by_slot"] == {"per:city_of_birth": expected} and len(result["examples"]) == 5
    assert "broken  per:city_of_birth  'Rome' -> 'Oslo'  (old better)" in run_consense(*arguments).stdout
    assert "No such file" in run_consense("diff", "missing.jsonl", tmp_path / "old.csv", status=1).stderr


def test_every_option_has_a_description_and_a_section():
    commands = [
        each
        for command in consense.commands.values()
        for each in getattr(command, "commands", {0: command}).values()
    ]
    options = [
        (command.name, each)
        for command in commands
        for each in command.params
        if isinstance(each, click.Option)
    ]
    assert [(name, each.name) for name, each in options if not each.help or each.help.startswith("[")] == []
    assert "\nSecurity:\n  --security-protocol" in run_consense("run", "--help").stdout


@pytest.mark.parametrize(
    ("edit", "before", "after"),
    [
        ({}, "Odile Marsh", "Ruben Hale"),
        ({"as_of": "2026-06-01"}, "Odile Marsh", "Odile Marsh"),
        ({"filler": "Tessa Brandt", "as_of": "", "checksum": ""}, "Tessa Brandt", "Ruben Hale"),
    ],
    ids=["confirmation", "edited date", "added row"],
)
def test_later_facts_replace_a_reviewed_one(tmp_path, edit, before, after):
    (schema := tmp_path / "slots.toml").write_text('[slots.ceo]\nvalues = "single"\ntemporal = true\n')
    old = [make_answer("Odile Marsh", system, slot="ceo", as_of="2024-03-01") for system in "ab"]
    new = [make_answer("Ruben Hale", system, slot="ceo", as_of="2025") for system in "cdefg"]
    path = tmp_path / "queue.csv"
    run_consense("review", write_lines(tmp_path / "old.jsonl", old), "--schema", schema, "-o", path)
    [row] = read_rows(path)
    assert row["as_of"] == "'2024-03-01"
    write_rows(path, [row, row | {"correct": "yes"} | edit])
    for answers, expected in (old, before), (old + new, after):
        [verdict] = api.validate(answers, path, schema=schema)
        assert [filler.filler for filler in verdict.fillers] == [expected]
