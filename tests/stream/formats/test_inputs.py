import csv
import gzip
import io
import json
import sys
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from consense.core.errors import ConsenseError
from consense.stream.formats import lines
from consense.stream.formats.inputs import read_answers, read_assessments
from consense.stream.formats.tac_queries import Query

ANSWER = {"entity": "Q1", "slot": "per:title", "filler": "poet", "system": "north", "confidence": 0.5}
HEADER = "entity,slot,filler,system,confidence\n"
ROW = "Q1,per:title,poet,north,0.5\n"
RUN_ROW = "Q1\tper:title\tSFV_08_2_365\tD:1-9\tpoet\tD:1-4\t0.5\n"


@pytest.fixture(scope="module")
def read_content(tmp_path_factory):
    """Return a function that parses `content` as a file, and returns its messages and row errors."""
    path = tmp_path_factory.mktemp("inputs") / "input"

    def read_content(content, reader=read_answers, **options):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        chunks = list(reader([path], **options))
        messages = [json.loads(record) for chunk in chunks for record in chunk.records]
        return messages, [error for chunk in chunks for error in chunk.errors]

    return read_content


def make_span(start, end, role, doc="D"):
    return {"doc": doc, "start": start, "end": end, "role": role}


@pytest.mark.parametrize(
    "content",
    [
        json.dumps(ANSWER),
        "\ufeff\r\n" + json.dumps(ANSWER) + "\r\n  \r\n",
        json.dumps(ANSWER, indent=2),
        json.dumps([ANSWER], indent=2),
        gzip.compress(json.dumps(ANSWER).encode(), mtime=0),
        HEADER + ROW,
        "\ufeff" + (HEADER + ROW).replace("\n", "\r\n"),
        (HEADER + ROW).replace("\n", "\r"),
        (HEADER + ROW).replace(",", "\t"),
        "sep=;\n" + (HEADER + ROW).replace(",", ";").replace(".", ","),
        " Entity , SLOT,Filler ,System,Confidence\n" + ROW.replace(",", " , "),
        "Answers, March\n,,,,\n" + HEADER + "\n,,,,\n" + ROW + ",,,,\n",
        HEADER + HEADER + ROW.replace("0.5", "50%"),
        (HEADER + ROW).replace("\n", ",,\n"),
    ],
)
def test_file_variants_parse_to_same_answer(read_content, content):
    assert read_content(content) == ([ANSWER], [])


def test_standard_input_may_be_gzipped(monkeypatch):
    data = io.BufferedReader(io.BytesIO(gzip.compress((HEADER + ROW).encode())))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(data))
    (chunk,) = read_answers(["-"])
    assert (chunk.source, json.loads(chunk.records[0])) == ("<stdin>", ANSWER)


def test_json_lines_are_numbered_and_unparsed(tmp_path):
    (tmp_path / "a").write_text('{"entity": "cut",\n{"a": 1}\n\n[{"b": 2}]\n')
    (chunk,) = read_answers([tmp_path / "a"])
    assert list(zip(chunk.line_numbers, chunk.records)) == [
        (1, b'{"entity": "cut",'),
        (2, b'{"a": 1}'),
        (4, b'[{"b": 2}]'),
    ]


@pytest.mark.parametrize("size", [1, 7, 64])
def test_multiline_json_is_read_across_blocks(read_content, monkeypatch, size):
    monkeypatch.setattr(lines, "BLOCK_BYTES", size)
    answers = [ANSWER | {"filler": "]}\n,[", "meta": {"n": [n]}} for n in range(3)]
    assert read_content(json.dumps(answers, indent=1)) == (answers, [])


def test_truncated_multiline_json_is_reported(read_content):
    messages, [(_, cause)] = read_content(json.dumps([ANSWER], indent=1)[:-1])
    assert messages == [ANSWER] and "truncated" in cause


def test_empty_cells_and_unknown_columns(read_content):
    messages, _ = read_content(
        "entity,slot,filler,system,retract,meta,Seen On\n"
        'Q1,s,,north,,"{""a"": 1}",Monday\n'
        "Q1,s,,north,YES,,\n"
    )
    common = {"entity": "Q1", "slot": "s", "system": "north"}
    assert messages == [
        common | {"filler": None, "meta": {"a": 1, "Seen On": "Monday"}},
        common | {"retract": True},
    ]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"Q1,per:title,poet,north,high", "confidence: 'high' is not a number"),
        (b"Q1,per:title,poet,north,nan", "is not a number"),
        (b"Q1,per:title,poet,north,0,5", "quote any cell that contains"),
        (b"Q1,per:title", "has 2 cells"),
        (b"1.23457E+11,per:title,poet,north,0.5", "entity: a spreadsheet has rounded it"),
        (b"Q1,per:date_of_birth,19064,north,0.5", "number for a date"),
        (b'Q1,per:title,"poet,north,0.5', "quote is not closed"),
        (b"Q1,per:title,po\xe8te,north,0.5", "not UTF-8"),
    ],
)
def test_invalid_csv_row_does_not_affect_other_rows(read_content, row, cause):
    messages, [(line, actual_cause)] = read_content((HEADER + ROW).encode() + row + f"\n{ROW}{ROW}".encode())
    assert (messages, line) == ([ANSWER] * 3, 3)
    assert cause in actual_cause


@pytest.mark.parametrize("valid_content", [json.dumps(ANSWER) + "\n", HEADER + ROW, RUN_ROW])
def test_oversized_line_does_not_affect_other_rows(read_content, monkeypatch, valid_content):
    monkeypatch.setattr(lines, "BLOCK_BYTES", 200)
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 500)
    messages, [(line, cause)] = read_content(valid_content + "x" * 2000 + "\n" + valid_content)
    assert (len(messages), line) == (2, valid_content.count("\n") + 1)
    assert "longer than" in cause


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("entity,slot,filler\nQ1,s,poet\n", "input:1: the header has no system column"),
        ("entity,slot,filler,system,Filler\n", "'filler' twice"),
        (ROW, "input:1: expected JSON, a CSV header"),
        ((HEADER + ROW).encode("utf-16"), "not UTF-8"),
        ('"' + RUN_ROW.strip().replace("\t", '"\t"') + '"', "may have added quotes"),
        (b"PK\x03\x04\x00", "workbook"),
        ('[\n{"a": 1},\n{"a": oops}\n]', "input:3: not valid JSON"),
        ("1\tQ1:per:title\tD:1-9\tpoet\tD:1-4\tC\tC\t1\n", "a TAC key, not answers"),
    ],
)
def test_invalid_file_is_rejected(read_content, content, message):
    with pytest.raises(ConsenseError, match=message):
        read_content(content)


cell_text = (
    st.text(st.characters(codec="utf-8", exclude_characters="\r\0"), min_size=1).map(str.strip).filter(bool)
)


@given(st.lists(cell_text, min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_csv_round_trips_any_text(read_content, fillers, separator):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(ANSWER), delimiter=separator)
    writer.writeheader()
    writer.writerows(answers := [ANSWER | {"filler": filler} for filler in fillers])
    assert read_content(text.getvalue()) == (answers, [])


@given(
    st.sampled_from([b"", b"[\n", HEADER.encode(), RUN_ROW.encode(), b"1\tQ:per:age\tD\t4\tD\tC\tC\t1\n"]),
    st.lists(st.sampled_from([b"\t", b"\n", b",", b'"', b"1-2", b"D:", b"1", b"{", b"\x96", b"\xff", b"\0"])),
    st.sampled_from([read_answers, read_assessments]),
)
def test_random_input_raises_only_consense_error(read_content, start, random_tokens, reader):
    with suppress(ConsenseError):
        read_content(start + b"".join(random_tokens), reader)


@pytest.mark.parametrize(
    ("columns", "provenance"),
    [
        ("D\t poet \t1\t4\t1\t9\t0.5", [make_span(1, 4, "filler"), make_span(1, 9, "relation")]),
        (
            "D\tpoet\t1-4\t6-7,8-9\t\t0.5",
            [make_span(1, 4, "filler"), make_span(6, 7, "entity"), make_span(8, 9, "entity")],
        ),
        ("E:1-9\tpoet\tD:1-4\t0.5", [make_span(1, 4, "filler"), make_span(1, 9, "relation", "E")]),
        ("D:1-9\tpoet\tSTRING\tD:1-4\t0.5", [make_span(1, 4, "filler"), make_span(1, 9, "relation")]),
        (
            "D:1-9\tpoet\tSTRING\tD:1-4\t0.5\t:Node_1",
            [make_span(1, 4, "filler"), make_span(1, 9, "relation")],
        ),
    ],
)
def test_each_run_layout(read_content, columns, provenance):
    row = f"Q1\tper:title\tSFV_08_2_365\t{columns}"
    identifiers = {"id": "SFV_08_2_365", "system": "SFV_08_2", "team": "SFV_08", "entity_name": "Ada"}
    expected = ANSWER | identifiers | {"provenance": provenance, "meta": {"tac": row.split("\t")}}
    assert read_content(row + "\r\n", queries={"Q1": Query("Ada", "PER", ())}) == ([expected], [])


@pytest.mark.parametrize(("run_id", "team"), [("North2", "North"), ("north_2014_1", "north_2014")])
def test_run_id_sets_system_but_not_answer_id(read_content, run_id, team):
    messages, _ = read_content(f"Q1\tper:age\t{run_id}\tNIL\t\t\t\t\t\nQ2\tper:age\t{run_id}\tNIL\n")
    assert [(m["system"], m["team"], m["filler"], m.get("id")) for m in messages] == [
        (run_id, team, None, None)
    ] * 2


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (b"Q1\tper:title\tr\tD:1-9\tpoet", "5 tab-separated columns"),
        (b"Q1\tper:title\tr\tD:1-x\tpoet\tD:1-4\t0.5", "offsets '1-x'"),
        (b'Q1\tper:title\tr\t"D:1-9,E:2-3"\tpoet\tD:1-4\t0.5', "may have added quotes"),
        (b"Q1\tper:title\tr\tD:1-9\tpoet\tlaureate\tD:1-4\t0.5", "8 tab-separated columns"),
        (b"Q1\tper:title\tr\tD:1-9\tpo\xe8te\tD:1-4\t0.5", "not UTF-8"),
    ],
)
def test_invalid_run_row_does_not_affect_other_rows(read_content, row, cause):
    messages, [(line, actual_cause)] = read_content(row + b"\n" + RUN_ROW.encode())
    assert (len(messages), line) == (1, 1)
    assert cause in actual_cause


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ("D\t2\t7\tpoet\t0\t1:4\t1\t1:9", {"correct": True, "class": "7", "provenance": [{"doc": "D"}]}),
        ("D\tpoet\t1-4\t\t\tC\tC\tC\tX\t0", {"correct": False, "provenance": [make_span(1, 4, "filler")]}),
        (
            "D:1-9\tpoet\tD:1-4\tR\tC\t7",
            {
                "correct": True,
                "class": "7",
                "provenance": [make_span(1, 4, "filler"), make_span(1, 9, "relation")],
            },
        ),
        (
            "D:1-9\tpoet\tD:1-4\tC\tNAM\tC\tQ1:2\tNAM",
            {
                "correct": True,
                "class": "Q1:2",
                "provenance": [make_span(1, 4, "filler"), make_span(1, 9, "relation")],
            },
        ),
    ],
)
def test_each_key_layout(read_content, columns, expected):
    common = {"entity": "Q1", "slot": "per:title", "filler": "poet"}
    assert read_content(f"1\tQ1:per:title\t{columns}\n", read_assessments) == ([common | expected], [])


def test_csv_without_correct_column_lists_correct_fillers(read_content):
    assert read_content("entity,slot,filler\nQ1,s,poet\n", read_assessments)[0][0]["correct"] is True
    assert (
        read_content("entity,slot,filler,correct\nQ1,s,poet,No\n", read_assessments)[0][0]["correct"] is False
    )
    with pytest.raises(ConsenseError, match="'label' but no correct column"):
        read_content("entity,slot,filler,label\nQ1,s,poet,false\n", read_assessments)


def test_all_tac_rows_are_parsed(shared_data):
    tac = shared_data / "tac"
    for reader, paths in (
        (read_answers, [*tac.glob("*/runs/*"), *tac.glob("formats/*")]),
        (read_assessments, list(tac.glob("*/key*.tsv"))),
    ):
        rows = sum(path.read_bytes().count(b"\n") for path in paths)
        assert sum(len(chunk.records) for chunk in reader(paths)) == rows
