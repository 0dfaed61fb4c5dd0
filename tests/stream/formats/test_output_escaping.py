"""Each output format escapes tabs, line breaks and spreadsheet formulas in an answer."""

import csv
import io
import json

import pytest
from helpers import encode_messages, make_answer

from consense.core.errors import ConsenseError
from consense.stream.config import load_pipeline_config
from consense.stream.formats.outputs import write_verdicts
from consense.stream.offline.validator import OfflineValidator

FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", "＝1+1", '=HYPERLINK("x","y")']
DELIMITER_TEXTS = ["a\tb", "a\nb", "a\r\nb", "a\t=1\n=2", 'a",=1,"b']


def render_output(format, *answers):
    output = io.BytesIO()
    with OfflineValidator(load_pipeline_config(frozen=True), pytest.fail) as validator:
        assert not validator.add_records(validator.answers, encode_messages(*answers))
        write_verdicts(validator.iter_verdicts(), output, format)
    return output.getvalue().decode()


def make_answer_with_text(text):
    return make_answer(text, text, entity=text, id=text, filler_id=text, provenance=[{"doc": text}])


@pytest.mark.parametrize("text", FORMULAS + DELIMITER_TEXTS)
def test_json_lines_preserve_text(text):
    [verdict] = map(json.loads, render_output("jsonl", make_answer_with_text(text)).splitlines())
    [filler] = verdict["fillers"]
    assert {verdict["entity"], filler["filler"], *filler["answer_ids"], *filler["systems"]} == {text}


@pytest.mark.parametrize("text", FORMULAS + DELIMITER_TEXTS)
def test_csv_escapes_formulas(text):
    [row] = csv.DictReader(io.StringIO(render_output("csv", make_answer_with_text(text)), newline=""))
    assert {row["entity"], row["filler"], row["filler_id"]} == {"'" * (text in FORMULAS) + text}
    assert json.loads(row["answer_ids"]) == [text]
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in row.values())


@pytest.mark.parametrize("text", FORMULAS + DELIMITER_TEXTS)
def test_tac_and_sfv_replace_only_delimiters(text):
    expected = text.translate(str.maketrans("\t\r\n", "   "))
    assert render_output("sfv", make_answer_with_text(text)) == f"{expected}\t1\n"
    [row] = render_output("tac", make_answer_with_text(text)).splitlines()
    assert row.split("\t")[:-1] == [expected, "per:city_of_birth", "consense", expected, expected, ""]


@pytest.mark.parametrize(
    "duplicate",
    [make_answer("y", "b", id="a b"), make_answer("x", entity="f", id="a b"), make_answer("x", id="a\tb")],
)
def test_sfv_rejects_duplicate_id(duplicate):
    with pytest.raises(ConsenseError, match="several have the id 'a b'"):
        render_output("sfv", make_answer("x", id="a b"), duplicate)


def test_sfv_rejects_blank_id():
    with pytest.raises(ConsenseError, match="Give every answer an id"):
        render_output("sfv", make_answer("x", id="\t"))
