"""Data frames, Parquet and the incremental `Validator`."""

import csv
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import (
    generate_synthetic_messages,
    make_answer,
    make_assessment,
    run_consense,
    summarize_verdicts,
    write_lines,
)

from consense.stream.api import ConsenseError, Validator, validate, validate_frame
from consense.stream.formats.verdict_table import build_verdict_table

CONSTRUCTORS = {"pandas": pd.DataFrame, "polars": pl.DataFrame, "pyarrow": pa.table}


def build_columns(messages):
    rows = json.loads(msgspec.json.encode(messages))
    return {
        name: [row.get(name) for row in rows] for name in dict.fromkeys(name for row in rows for name in row)
    }


def read_answers(table):
    return [json.loads(bytes(each.answer)) for verdict in validate(table) for each in verdict.fillers]


@pytest.mark.parametrize("library", CONSTRUCTORS)
def test_frame_gives_the_same_kind_of_table_and_the_verdicts_of_its_rows(library):
    answers, assessments = generate_synthetic_messages(5)
    frames = [CONSTRUCTORS[library](build_columns(each)) for each in (answers, assessments[::7])]
    result = validate_frame(*frames)
    assert type(result) is type(frames[0])
    expected = build_verdict_table(validate(answers, assessments[::7]))
    assert pa.table(result).to_pylist() == expected.to_pylist()


def test_pandas_types_and_missing_values():
    frame = pd.DataFrame(
        {
            "Slot": pd.Categorical(["per:age", "per:date_of_birth", "per:age", "per:age"]),
            "filler": [40, pd.Timestamp("1952-03-11"), np.nan, pd.NA],
            "system": [7.0, 7.0, 12345678901.0, 8.0],
            "confidence": pd.array([0.5, None, 1, 1], "Float32"),
            "as_of": pd.to_datetime(["2020-01-02 03:04", None, None, "2020-01-02 00:00"]),
            "team": ["", None, "t", "t"],
            "batch": [1, None, 3, 4],
        },
        index=pd.Index([42] * 4, name="entity"),
    )
    assert read_answers(frame) == [
        {
            "entity": "42",
            "slot": "per:age",
            "filler": "40",
            "system": "7",
            "confidence": 0.5,
            "as_of": "2020-01-02T03:04:00",
            "meta": {"batch": 1},
        },
        {"entity": "42", "slot": "per:date_of_birth", "filler": "1952-03-11", "system": "7"},
    ]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (date(1952, 3, 11), "1952-03-11"),
        (datetime(1952, 3, 11), "1952-03-11"),
        (datetime(1952, 3, 11, 9, tzinfo=UTC), "1952-03-11T09:00:00+00:00"),
        (1952.0, "1952"),
        (True, "true"),
    ],
)
@pytest.mark.parametrize("library", CONSTRUCTORS)
def test_typed_filler_column_is_read_as_text(library, value, expected):
    columns = {
        "entity": ["e"] * 2,
        "slot": ["per:date_of_birth"] * 2,
        "filler": [value, None],
        "system": ["a", "b"],
    }
    assert [each["filler"] for each in read_answers(CONSTRUCTORS[library](columns))] == [expected]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="system"), "has no system column"),
        (lambda frame: frame.assign(Entity="x"), "'entity' twice"),
        (
            lambda frame: frame.assign(confidence=["1", "high"]),
            r"answers\[1\]: confidence: 'high' is not a number",
        ),
        (lambda frame: frame.assign(entity=["e", None]), r"answers\[1\]: .*`entity`"),
        (lambda frame: frame.assign(note=["e", object()]), r"answers\[1\]: .*cannot be encoded"),
        (lambda frame: pa.table(frame.assign(filler=pd.Period("1952"))), "has pandas periods"),
        (lambda frame: frame.entity, "expected a table"),
        (lambda frame: frame.to_dict("records"), "expected a pandas"),
    ],
)
def test_invalid_frame_names_its_row_and_cause(change, message):
    with pytest.raises(ConsenseError, match=message):
        validate_frame(change(pd.DataFrame([make_answer("Rome"), make_answer("Oslo", "b")])))


def test_period_decimal_and_lazy_frame():
    frame = pd.DataFrame(
        [make_answer(pd.Period("1952-03"), confidence=Decimal("0.5"), slot="per:date_of_birth")]
    )
    assert [(each["filler"], each["confidence"]) for each in read_answers(frame)] == [("1952-03", 0.5)]
    assert validate_frame(pl.LazyFrame([make_answer("Rome")]))["filler"].to_list() == ["Rome"]


def test_parquet_input_and_output_formats_by_extension(tmp_path):
    answers, assessments = generate_synthetic_messages(4)
    for name, messages in ("answers", answers), ("key", assessments):
        pq.write_table(pa.table(build_columns(messages)), tmp_path / name)
    for output in "out.parquet", "out.CSV", "out.txt":
        run_consense("validate", tmp_path / "answers", "-o", tmp_path / output)
    expected = validate(answers)
    assert summarize_verdicts((tmp_path / "out.txt").read_text()) == summarize_verdicts(expected)
    assert (table := pq.read_table(tmp_path / "out.parquet")).to_pylist() == build_verdict_table(
        expected
    ).to_pylist()
    assert next(csv.reader((tmp_path / "out.CSV").open())) == table.column_names
    scores = [
        run_consense("score", tmp_path / output, "--key", key).stdout
        for output, key in (
            ("out.parquet", tmp_path / "key"),
            ("out.txt", write_lines(tmp_path / "key.jsonl", assessments)),
        )
    ]
    assert scores[0] == scores[1]
    (tmp_path / "answers").write_bytes((tmp_path / "answers").read_bytes()[:-20])
    assert "corrupt or truncated" in run_consense("validate", tmp_path / "answers", status=1).stderr


@pytest.mark.parametrize("frozen", [True, False])
def test_validator_returns_every_change_and_continues_identically_after_loading(tmp_path, frozen):
    answers, assessments = generate_synthetic_messages(8)
    (lists := tmp_path / "lists.toml").write_text('job_title = ["wrangler"]')
    schema = {
        "slots": {"shoe": {"values": "single", "aliases": {"XL": ["huge"]}}},
        "systems": {"a": {"accuracy": 0.9}},
    }
    answers.append(make_answer("huge", slot="shoe"))
    validator, latest = Validator(frozen=frozen, schema=schema, lists=lists), {}
    for part in range(3):
        validator.save(tmp_path / "saved")
        changed = validator.partial_fit(answers[part::3], assessments[part::30])
        assert (
            changed
            and Validator.load(tmp_path / "saved").partial_fit(answers[part::3], assessments[part::30])
            == changed
        )
        latest |= {verdict.identity: verdict for verdict in changed}
    assert summarize_verdicts(latest.values()) == summarize_verdicts(validator.predict())
    if frozen:
        given = [each for part in range(3) for each in assessments[part::30]]
        expected = validate(answers, given, frozen=True, schema=schema, lists=lists)
        assert summarize_verdicts(validator.predict()) == summarize_verdicts(expected)
        assert validator.partial_fit(answers[:50]) == []
    (tmp_path / "saved").write_bytes((tmp_path / "saved").read_bytes()[:-100])
    with pytest.raises(ConsenseError, match="cannot load"):
        Validator.load(tmp_path / "saved")


def test_validator_reliabilities_explanation_and_invalid_portion():
    rows = [
        make_answer("Oslo" if system == "c" else "Rome", system, entity=f"e{n}")
        for n in range(20)
        for system in "abc"
    ]
    validator = Validator().fit(pl.DataFrame(rows))
    table = validator.compute_reliabilities()
    assert table["system"].to_list() == ["a", "b", "c"] and table["accepted_count"].to_list() == [20, 20, 0]
    assert table["reliability"][0] > 0.5 > table["reliability"][2]
    assert [each.filler for each in validator.explain("e3", "per:city_of_birth").fillers] == ["Rome", "Oslo"]
    before = validator.predict()
    with pytest.raises(ConsenseError, match=r"assessments\[0\]"):
        validator.partial_fit([make_answer("Rome")], [make_assessment("Rome", "maybe")])
    assert validator.partial_fit() == [] and validator.predict() == before
    assert len(validator.fit(rows[:3]).predict_frame("pandas")) == 2
