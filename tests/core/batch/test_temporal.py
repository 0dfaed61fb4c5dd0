"""Temporal slots: supersession, recency and assessments that hold as of their own time."""

import random
from datetime import date, timedelta
from statistics import fmean

import pytest
from bench.changing_facts import SCHEMA as HOLDER_SCHEMA
from bench.changing_facts import compute_current_share, generate_changing_facts, score_baselines
from helpers import get_accepted_fillers, make_answer, make_assessment
from synthetic_pools import invent_word

from consense.stream.api import ConsenseError, Slot, validate

SCHEMA = {
    "ceo": Slot("single", "person", temporal=True),
    "board": Slot("list", "person", temporal=True),
    "population": Slot("single", "number", temporal=True),
    "founder": Slot("single", "person"),
}
OLD, NEW, OTHER = "Alma Olsen", "Bruno Neumann", "Carla Diaz"


def make_statements(filler, systems, as_of, slot="ceo", **fields):
    return [make_answer(filler, system, slot=slot, as_of=as_of, **fields) for system in systems]


def decide_key(answers, assessments=(), **options):
    [verdict] = validate(answers, assessments, schema=SCHEMA, **options)
    return verdict


@pytest.mark.parametrize("method", ["adaptive", "uniform"])
@pytest.mark.parametrize("fields", [{}, {"id": "row"}])
@pytest.mark.parametrize("seed", range(4))
def test_latest_statement_of_a_system_wins_in_any_order(method, fields, seed):
    statements = [(OLD, "2019"), (NEW, "2021-05-01"), (OLD, "2023-01-01T10:00:00+02:00"), (OTHER, None)]
    answers = [each for filler, as_of in statements for each in make_statements(filler, "a", as_of, **fields)]
    random.Random(seed).shuffle(answers)
    verdict = decide_key(answers, method=method)
    assert [(each.filler, each.as_of) for each in verdict.fillers] == [statements[2]]
    assert not verdict.rejected


def test_later_null_supersedes_and_retraction_restores():
    answers = make_statements(OLD, "a", "2019") + make_statements(None, "a", "2020", id="nil")
    assert not decide_key(answers).fillers
    retraction = make_answer(None, slot="ceo", id="nil", retract=True)
    assert get_accepted_fillers(decide_key([*answers, retraction])) == [OLD]


def test_long_history_does_not_fill_the_key():
    answers = [
        each
        for index in range(2100)
        for each in make_statements(f"N{index}", "a", f"{1000 + index // 3}-0{1 + index % 3}")
    ]
    assert get_accepted_fillers(decide_key(answers)) == ["N2099"]


@pytest.mark.parametrize("slot", ["ceo", "board"])
@pytest.mark.parametrize(("recent_systems", "expected"), [("fg", NEW), ("f", OLD)])
@pytest.mark.parametrize("stale_time", ["2019-01-01", "2024-06-01"])
def test_recent_agreement_beats_a_stale_majority_and_one_answer_does_not(
    slot, recent_systems, expected, stale_time
):
    answers = make_statements(OLD, "abcde", stale_time, slot) + make_statements(
        NEW, recent_systems, "2026-06-01", slot
    )
    assert get_accepted_fillers(decide_key(answers)) == [expected]


def test_other_slots_ignore_recency():
    answers = make_statements(OLD, "abc", "2001", "founder") + make_statements(NEW, "de", "never", "founder")
    [filler] = decide_key(answers).fillers
    assert (filler.filler, filler.as_of) == (OLD, None)


@pytest.mark.parametrize("as_of", ["yesterday", "03/04/2020", "2020-13-01", True, []])
def test_invalid_time_is_rejected(as_of):
    with pytest.raises(ConsenseError, match=r"answers\[0\]: `as_of` is"):
        decide_key(make_statements(OLD, "a", as_of))


@pytest.mark.parametrize(
    ("assessments", "expected"),
    [
        ([(OLD, True, "2021")], NEW),
        ([(OLD, True, "2027")], OLD),
        ([(OLD, True, None)], OLD),
        ([(NEW, False, "2021")], NEW),
        ([(NEW, False, "2027")], OLD),
        ([(OTHER, True, "2027")], OTHER),
        ([(OTHER, True, "2021")], NEW),
        ([(OTHER, True, "2028"), (OLD, True, "2027")], OTHER),
        ([(OLD, True, "2028"), (OLD, False, "2027")], OLD),
    ],
)
def test_assessment_holds_as_of_its_own_time(assessments, expected):
    answers = make_statements(OLD, "a", "2020") + make_statements(NEW, "bcd", "2026")
    messages = [
        make_assessment(filler, correct, "ceo", as_of=as_of) for filler, correct, as_of in assessments
    ]
    assert get_accepted_fillers(decide_key(answers, messages)) == [expected]


def test_system_is_not_penalized_for_having_been_right_earlier():
    rng, answers = random.Random(0), []
    for entity in map(str, range(300)):
        for systems, filler, as_of in (("abc", OLD, "2015"), ("def", NEW, "2026")):
            for system in systems:
                text = filler if system in "ab" or rng.random() < 0.7 else f"Wrong Name{rng.randrange(999)}"
                answers += make_statements(text, system, as_of, entity=entity)
    answers += make_statements(OLD, "a", "2026", entity="tie") + make_statements(
        NEW, "d", "2026", entity="tie"
    )
    assert get_accepted_fillers(validate(answers, schema=SCHEMA)[-1]) == [OLD]


def test_changing_facts_are_more_current_than_both_baselines():
    rows = []
    for answers, current in map(generate_changing_facts, range(4)):
        values = {each.entity: each.fillers[0].filler for each in validate(answers, schema=HOLDER_SCHEMA)}
        rows.append((compute_current_share(values, current), *score_baselines(answers, current)))
    share, *baselines = map(fmean, zip(*rows))
    assert share >= max(baselines) + 0.05


@pytest.mark.parametrize("assessed_as_of", [None, "2015"])
@pytest.mark.parametrize(
    ("precise_as_of", "expected"), [("2015", ("1.2 million", "1200000")), ("2023", ("1,160,000", "1160000"))]
)
def test_stale_precision_is_not_published_as_recent(precise_as_of, expected, assessed_as_of):
    answers = make_statements("1.2 million", "abc", "2023", "population")
    answers += make_statements("1,160,000", "de", precise_as_of, "population")
    assessments = [make_assessment("1,160,000", True, "population", as_of="2015")] if assessed_as_of else []
    [filler] = decide_key(answers, assessments).fillers
    assert (filler.filler, filler.value, filler.as_of) == (*expected, "2023")


def cite_document(filler, systems, as_of, document, slot="ceo"):
    return make_statements(filler, systems, as_of, slot, provenance=[{"doc": document}])


@pytest.mark.parametrize("method", ["adaptive", "uniform"])
@pytest.mark.parametrize("slot", ["ceo", "board"])
@pytest.mark.parametrize("document_count", [1, 40])
def test_null_that_cites_a_document_retires_nothing(document_count, slot, method):
    answers = cite_document(OLD, "ab", "1980", "report", slot)
    for index in range(document_count):
        answers += cite_document(None, "abcde", str(1981 + index), f"d{index}", slot)
    assert get_accepted_fillers(decide_key(answers, method=method)) == [OLD]


@pytest.mark.parametrize("slot", ["ceo", "board"])
def test_refusal_retires_nothing(slot):
    answers = make_statements(OLD, "ab", "2015", slot) + make_statements("not stated", "abc", "2026", slot)
    assert get_accepted_fillers(decide_key(answers)) == [OLD]


@pytest.mark.parametrize("later_systems", ["ab", "cde"])
@pytest.mark.parametrize("first_document", ["d1", None])
def test_document_adds_a_member_and_removes_none(first_document, later_systems):
    answers = make_statements(
        OLD, "ab", "2018", "board", provenance=first_document and [{"doc": first_document}]
    )
    answers += cite_document(NEW, later_systems, "2026", "d2", "board")
    assert sorted(get_accepted_fillers(decide_key(answers))) == [OLD, NEW]


def test_members_outlast_the_statement_limit():
    names = [invent_word(index) for index in range(40)]
    answers = [
        answer
        for index, name in enumerate(names)
        for answer in cite_document(name, "ab", str(1980 + index), f"d{index}", "board")
    ]
    assert sorted(get_accepted_fillers(decide_key(answers))) == sorted(names)


def test_readers_of_one_document_reject_its_stray():
    answers = cite_document(OLD, "abcde", "2026", "d1", "board") + cite_document(
        OTHER, "e", "2026", "d1", "board"
    )
    assert get_accepted_fillers(decide_key(answers)) == [OLD]


def test_full_list_retires_a_cited_member():
    answers = cite_document(OLD, "abc", "2018", "d1", "board") + make_statements(NEW, "ab", "2026", "board")
    assert get_accepted_fillers(decide_key(answers)) == [NEW]


def test_later_document_replaces_a_single_value():
    answers = cite_document(OLD, "ab", "2018", "d1") + cite_document(NEW, "ab", "2026", "d2")
    assert get_accepted_fillers(decide_key(answers)) == [NEW]


@pytest.mark.parametrize("slot", ["ceo", "board"])
@pytest.mark.parametrize(
    ("null_systems", "null_as_of", "expected"),
    [("de", "2026", []), ("d", "2026", [OLD]), ("defgh", "2010", [OLD])],
)
def test_recent_full_nulls_end_a_stale_value(slot, null_systems, null_as_of, expected):
    verdict = decide_key(
        make_statements(OLD, "abc", "2019", slot) + make_statements(None, null_systems, null_as_of, slot)
    )
    assert (get_accepted_fillers(verdict), verdict.no_value.accepted) == (expected, not expected)


def test_document_about_another_member_does_not_end_an_assessment():
    answers = cite_document(NEW, "abc", "2026", "d2", "board")
    verdict = decide_key(answers, [make_assessment(OLD, True, "board", as_of="2020")])
    assert sorted(get_accepted_fillers(verdict)) == [OLD, NEW]


@pytest.mark.parametrize(
    "as_of",
    ["2205", 9999, (date.today() + timedelta(days=3 * 365)).isoformat()],
    ids=["typo", "sentinel", "near"],
)
def test_time_far_in_the_future_is_rejected(as_of):
    with pytest.raises(ConsenseError, match=r"answers\[0\]: `as_of` is .* in the future"):
        decide_key(make_statements(OLD, "a", as_of))
    with pytest.raises(ConsenseError, match=r"assessments\[0\]: `as_of` is .* in the future"):
        decide_key(make_statements(OLD, "a", "2020"), [make_assessment(OLD, True, "ceo", as_of=as_of)])


def test_announced_change_is_valid():
    assert decide_key(make_statements(OLD, "a", (date.today() + timedelta(days=300)).isoformat())).fillers


@pytest.mark.parametrize("slot", ["ceo", "board"])
def test_nulls_end_stale_values_throughout_a_pool(slot):
    rng, answers, expected = random.Random(0), [], {}
    for index in range(300):
        entity, name, systems = f"e{index}", invent_word(index), rng.sample("abcdefg", 7)
        expected[entity] = [name] if index % 2 else []
        answers += make_statements(name, systems[:4], "2016", slot, entity=entity)
        answers += make_statements(name if index % 2 else None, systems[4:], "2026", slot, entity=entity)
    assert {
        verdict.entity: get_accepted_fillers(verdict) for verdict in validate(answers, schema=SCHEMA)
    } == expected
