import csv
import io
import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from consense.core.errors import ConsenseError
from consense.core.schema.messages import Filler, Verdict
from consense.stream.formats.detection import open_input_files
from consense.stream.formats.gold import load_answers, load_key, read_responses
from consense.stream.formats.inputs import read_answers
from consense.stream.formats.json import decode_verdicts
from consense.stream.formats.outputs import write_verdicts
from consense.stream.formats.tac_queries import Query


def make_verdict(fillers=(), rejected=(), **fields):
    return Verdict("Q1", "per:title", 7, "uniform", "m", "gap", list(fillers), list(rejected), **fields)


def make_filler(text, answer=b"{}", ids=("a",), **fields):
    return Filler(text, 0.75, ["north"], list(ids), msgspec.Raw(answer), **fields)


def read_verdicts(path):
    [input_file] = open_input_files([path])
    return list(decode_verdicts(input_file.read_json_chunks()))


def render_output(format, *verdicts, **options):
    output = io.BytesIO()
    write_verdicts(iter(verdicts), output, format, **options)
    return output.getvalue()


def test_json_lines_round_trip(tmp_path):
    verdicts = [make_verdict([make_filler("a\nb")], truncated=["rejected"]), make_verdict()]
    (tmp_path / "out").write_bytes(render_output("jsonl", *verdicts))
    assert read_verdicts(tmp_path / "out") == verdicts


def test_pretty_printed_answer_is_written_on_one_line():
    (line,) = render_output("jsonl", make_verdict([make_filler("poet", b'{\r\n"id": "a"\n}')])).splitlines()
    assert json.loads(line)["fillers"][0]["answer"] == {"id": "a"}


@pytest.mark.parametrize(
    "answer",
    [None, b'{"confidence":"high"}', b'{"meta":{"a":"\xff"}}', b'{"provenance":[{"doc":"\xc3("}]}', b"7"],
)
def test_invalid_verdict_error_includes_line_number(tmp_path, answer):
    invalid_line = render_output("jsonl", make_verdict([make_filler("poet", answer)])) if answer else b"{}\n"
    (tmp_path / "out").write_bytes(render_output("jsonl", make_verdict()) + invalid_line)
    with pytest.raises(ConsenseError, match="out:2: not a verdict"):
        read_verdicts(tmp_path / "out")


def test_csv_includes_every_filler_and_key_and_escapes_formulas():
    text = render_output(
        "csv",
        make_verdict([make_filler("=1+1"), make_filler("-3.5")], [make_filler("a\tb\nc")]),
        make_verdict(),
    ).decode()
    assert [(row["entity"], row["filler"], row["accepted"]) for row in csv.DictReader(io.StringIO(text))] == [
        ("Q1", "'=1+1", "true"),
        ("Q1", "-3.5", "true"),
        ("Q1", "a\tb\nc", "false"),
        ("Q1", "", ""),
    ]


@given(st.text("'=-+@1a,;\"\n\t ", min_size=1).map(str.strip).filter(bool))
def test_csv_round_trips_filler(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "verdicts.csv"
    path.write_bytes(render_output("csv", make_verdict([make_filler(text)], [make_filler("other")])))
    assert [response.filler for response in read_responses(open_input_files([path]), set())] == [text]


@pytest.mark.parametrize("text", [b' "poet" ', "poète".encode(), b"1990\x961995"])
def test_tac_row_round_trips_exactly_and_matches_key(tmp_path, text):
    row = b"Q1\tper:title\t%s\tE:5-9,D:1-9\t" + text + b"\tD:1-4\t1.00\n"
    (tmp_path / "run").write_bytes(row % b"SFV_1_1_1")
    (tmp_path / "key").write_bytes(b"1\tQ1:per:title\tD:1-9,E:5-9\t" + text + b"\tD:1-4\tC\tC\t1\n")
    (chunk,) = read_answers([tmp_path / "run"])
    (answer,) = load_answers([tmp_path / "run"])
    assert (
        render_output("tac", make_verdict([make_filler(answer.filler, chunk.records[0])]), run_id="ensemble")
        == row % b"ensemble"
    )
    assert load_key(tmp_path / "key").match_answer(answer).correct


@pytest.mark.parametrize("meta", [None, {"tac": 3}, {"tac": ["Q1", "s", "r", "D", "stale", "D", "1"]}])
def test_tac_builds_rows_without_original_columns_and_adds_nil_rows(meta):
    spans = [{"doc": "D", "start": 1, "end": 4, "role": "filler"}, {"doc": "E"}]
    filler = make_filler("a\tb\nc", json.dumps({"provenance": spans, "meta": meta}).encode())
    queries = {"Q1": Query("Ada", "PER", ("per:age", "per:title"))}
    assert render_output("tac", make_verdict([filler]), queries=queries) == (
        b"Q1\tper:title\tconsense\tE\ta b c\tD:1-4\t0.750000\nQ1\tper:age\tconsense\tNIL\n"
    )


def test_sfv_labels_every_id():
    verdict = make_verdict([make_filler("poet", ids="ab", invalid_ids=["c"])], [make_filler("cook", ids="d")])
    assert render_output("sfv", verdict) == b"a\t1\nb\t1\nc\t-1\nd\t-1\n"


def test_sfv_requires_ids():
    with pytest.raises(ConsenseError, match="Give every answer an id"):
        render_output("sfv", make_verdict([make_filler("poet", ids=())]))


@pytest.mark.parametrize(
    ("format", "truncated_field"), [("csv", "rejected"), ("sfv", "rejected"), ("tac", "answer")]
)
def test_export_fails_if_required_field_is_truncated(format, truncated_field):
    with pytest.raises(ConsenseError, match=rf"lost detail .*\({truncated_field}\)"):
        render_output(format, make_verdict(truncated=[truncated_field]))


def test_tac_does_not_require_rejected_fillers():
    assert render_output("tac", make_verdict([make_filler("poet")], truncated=["rejected", "answer_ids"]))
