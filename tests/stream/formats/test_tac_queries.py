import pytest

from consense.core.errors import ConsenseError
from consense.stream.formats.tac_queries import Query, read_queries


def parse_query(tmp_path, query_id, children):
    path = tmp_path / "queries.xml"
    path.write_text(f'<kbpslotfill><query id="{query_id}"><name> Ada </name>{children}</query></kbpslotfill>')
    return read_queries(path)[query_id]


@pytest.mark.parametrize(
    ("query_id", "entity_type", "slot_count"),
    [("SF_ENG_001", "PER", 26), ("SF13_ENG_001", "PER", 25), ("SF14_ENG_1", "ORG", 16)],
)
def test_requested_slots_depend_on_year(tmp_path, query_id, entity_type, slot_count):
    assert len(parse_query(tmp_path, query_id, f"<enttype>{entity_type}</enttype>").slots) == slot_count


def test_ignored_slots_are_not_requested(tmp_path):
    slots = parse_query(tmp_path, "Q", "<enttype>PER</enttype><ignore>per:age per:title</ignore>").slots
    assert len(slots) == 23 and "per:age" not in slots


def test_cold_start_query_requests_one_slot(tmp_path):
    children = "<enttype>gpe</enttype><slot0>gpe:births_in_city</slot0><slot1>per:age</slot1>"
    assert parse_query(tmp_path, "CS", children) == Query(
        "Ada", "GPE", ("gpe:births_in_city",), is_cold_start=True
    )
    assert parse_query(tmp_path, "CS", children + "<slot>per:age</slot>").slots == ("per:age",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<a><query></a>", "line 1"),
        ("<a/>", "no <query>"),
        ('<a><query id="Q"/></a>', "query Q requires"),
        ('<!DOCTYPE a [<!ENTITY e "x">]><a>&e;</a>', "not readable as XML"),
    ],
)
def test_invalid_file_is_rejected(tmp_path, text, message):
    (tmp_path / "q.xml").write_text(text)
    with pytest.raises(ConsenseError, match=message):
        read_queries(tmp_path / "q.xml")
