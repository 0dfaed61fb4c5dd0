"""Reading synthetic pairs and pages in each supported format and encoding."""

import gzip

import pytest

from consense.core.entailment.pairs import Page, Pair
from consense.core.errors import ConsenseError
from consense.stream.formats.entailment import (
    MAX_TEXT_CHARS,
    format_run_line,
    read_pages,
    read_pairs,
    read_statements,
)

PAIRS = [Pair("1", "髙い A & B", "犬", True), Pair("b", "c", "d", False)]
RITE = """<dataset>
<pair id="1" label="Y"><t1>髙い
  A &amp; B</t1><t2>犬</t2></pair>
<pair id="b" label="N"><t1>c</t1><t2>d</t2></pair>
</dataset>"""
PASCAL = """<!DOCTYPE entailment-corpus SYSTEM "rte.dtd"><entailment-corpus>
<pair id="1" value="TRUE"><t>髙い <b>A</b> &amp; B</t><h>犬</h></pair>
<pair id="b" entailment="no"><t>c</t><h>d</h></pair></entailment-corpus>"""
ROWS = (
    '{"id": 1, "t1": "髙い A & B", "t2": "犬", "label": true}',
    '{"ID": "b", "premise": "c", "hypothesis": "d", "label": " n"}',
)
NESTED_ENTITIES = "".join(f'<!ENTITY e{index + 1} "{f"&e{index};" * 10}">' for index in range(10))


@pytest.fixture
def read_data(tmp_path):
    def read_data(data, reader=read_pairs, on_error=pytest.fail, **options):
        (tmp_path / "in").write_bytes(data.encode() if isinstance(data, str) else data)
        return reader(str(tmp_path / "in"), on_error, **options)

    return read_data


@pytest.mark.parametrize(
    "data",
    [
        RITE,
        PASCAL,
        RITE.replace("<dataset>", '\n<?xml version="1.0"?><dataset xmlns="urn:x">'),
        RITE.replace("\n", "\r\n").encode("utf-8-sig"),
        RITE.encode("utf-16"),
        f'<?xml version="1.0" encoding="Shift_JIS"?>{RITE}'.encode("cp932"),
        gzip.compress(RITE.encode(), mtime=0),
        "\r\n\r\n".join(ROWS).encode("utf-8-sig"),
        "[{},{}]".format(*ROWS),
        "[\n{},\n{}\n]".format(*ROWS),
    ],
    ids=range(10),
)
def test_every_format_yields_the_same_pairs(read_data, data):
    assert read_data(data) == PAIRS


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "in: expected XML or JSON Lines, but it is empty"),
        ("id,t1,t2", "but found 'id,t1,t2'"),
        (RITE[:-5], "in:5: not well-formed XML"),
        (RITE.replace("&amp;", "&"), "in:3: not well-formed XML"),
        (f'<!DOCTYPE d [<!ENTITY e0 "ha">{NESTED_ENTITIES}]><d>&e10;</d>', "declares entities"),
        ('<!DOCTYPE d [<!ENTITY e SYSTEM "other.txt">]><d>&e;</d>', "declares entities"),
        (RITE.encode("cp932"), "in:2: the text is not UTF-8"),
        ('<?xml version="1.0" encoding="runes"?><d/>', "unknown encoding, runes"),
        ("<pages><page/></pages>", "there is no pair"),
        ("<d>" * 5000 + "</d>" * 5000, "there is no pair"),
        ('{"t2": "b"}', "in:1: t1 is missing"),
        ('{"t1": ["a"], "t2": "b"}', "t1 must be text"),
        ('{"t1": "a", "t2": "b", "label": 0}', "the label is '0'; write Y or N"),
        (f'{{"t1": "{"a" * (MAX_TEXT_CHARS + 1)}", "t2": "b"}}', "the limit is 20,000"),
    ],
    ids=range(14),
)
def test_invalid_file_is_rejected_with_its_cause(read_data, data, message):
    with pytest.raises(ConsenseError, match=message):
        read_data(data)


def test_invalid_records_are_reported_and_valid_records_are_returned(read_data):
    errors = []
    rows = [ROWS[0], ROWS[0], "{oops", '{"t1": "a", "t2": "b"}', ROWS[1]]
    assert read_data("\n".join(rows), on_error=errors.append, labelled=True) == PAIRS
    for line_number, cause, error in zip((2, 3, 4), ("twice", "JSON", "no label"), errors, strict=True):
        assert f"in:{line_number}" in error and cause in error


def test_statements_and_pages(read_data):
    assert read_data("<d><pair id='7'><t2>a</t2></pair></d>", read_statements) == [Pair("7", "", "a")]
    xml = "<pages><page><id>1</id><title>T</title><text>a\nb</text></page></pages>"
    assert (
        read_data(xml, read_pages)
        == read_data('{"title": "T", "text": "a\\nb"}', read_pages)
        == [Page("1", "T", "a\nb")]
    )


def test_run_line_escapes_separators():
    assert format_run_line("a b\n%犬", True, 0.5, "x\ty\u2028z").decode() == "a%20b%0A%25犬 Y 0.500\tx y z\n"
