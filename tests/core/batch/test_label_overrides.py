"""An assessment rejects a wrong spelling and the rivals of a correct value, and nothing else."""

import pytest
from helpers import get_accepted_fillers, make_answer, make_assessment

from consense.stream.api import Slot, validate

SCHEMA = {
    "ceo": Slot("single", "person"),
    "founders": Slot("list", "person"),
    "born": Slot("single", "date"),
    "city": Slot("single", "city"),
}
METHODS = ["adaptive", "uniform"]


def decide_key(slot, fillers, assessments=(), method="adaptive", **assessment_fields):
    answers = [make_answer(filler, f"s{index}", slot=slot) for index, filler in enumerate(fillers)]
    messages = [make_assessment(*each, slot=slot, **assessment_fields) for each in assessments]
    (verdict,) = validate(answers, messages, schema=SCHEMA, method=method, frozen=True)
    return verdict


def summarize_rejected(verdict):
    return {each.filler: (each.score, bool(each.assessed)) for each in verdict.rejected}


@pytest.mark.parametrize(
    ("slot", "expected", "wrong"),
    [
        ("ceo", "John Smith", "Smith"),
        ("founders", "John Smith", "Smith"),
        ("ceo", "John Smith", "John A. Smith"),
        ("born", "1952", "1952-11-30"),
    ],
)
def test_wrong_spelling_does_not_reject_its_variants(slot, expected, wrong):
    verdict = decide_key(slot, [expected] * 3 + [wrong], [(wrong, False)])
    assert [(each.filler, each.systems) for each in verdict.fillers] == [(expected, ["s0", "s1", "s2"])]
    assert summarize_rejected(verdict) == {wrong: (0, True)}


def test_other_variants_still_merge_when_the_representative_is_wrong():
    verdict = decide_key(
        "ceo", ["John A. Smith"] * 3 + ["John Smith", "J. Smith"], [("John A. Smith", False)]
    )
    assert sorted(each.systems for each in verdict.fillers + verdict.rejected) == [
        ["s0", "s1", "s2"],
        ["s3", "s4"],
    ]


def test_spellings_of_one_form_are_rejected_together():
    verdict = decide_key("born", ["1952-11-30", "November 30, 1952"], [("1952-11-30", False)])
    assert not verdict.fillers
    assert [each.systems for each in verdict.rejected] == [["s0", "s1"]]


def test_wrong_justification_does_not_split_a_cluster():
    verdict = decide_key("ceo", ["John Smith"] * 3 + ["Smith"], [("Smith", False)], provenance=[{"doc": "d"}])
    assert get_accepted_fillers(verdict) == ["John Smith"]
    assert not verdict.rejected


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("correct", "expected"), [("Jana Dorn", ["Jana Dorn"]), ("Boris Falk", ["Boris Falk"])]
)
def test_correct_value_rejects_rivals_without_marking_them_assessed(method, correct, expected):
    verdict = decide_key("ceo", ["John Smith"] * 3 + ["Jana Dorn"], [(correct, True)], method)
    assert get_accepted_fillers(verdict) == expected
    assert summarize_rejected(verdict) == dict.fromkeys({"John Smith", "Jana Dorn"} - {correct}, (0, False))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("slot", "proposed", "assessment", "fields"),
    [
        ("ceo", "John Smith", ("JOHN SMITH", True), {}),
        ("ceo", "John Smith", ("Boris Falk", False), {}),
        ("ceo", "John Smith", ("Boris Falk", True), {"provenance": [{"doc": "d"}]}),
    ],
)
def test_assessment_that_adds_no_filler_keeps_the_unanimous_one(method, slot, proposed, assessment, fields):
    verdict = decide_key(slot, [proposed] * 3, [assessment], method, **fields)
    assert get_accepted_fillers(verdict) == [proposed]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("slot", "proposed", "correct", "expected"),
    [
        ("founders", ["John Smith"] * 3, "Boris Falk", ["Boris Falk", "John Smith"]),
        ("born", ["1951"] * 3, "1952-11-30", ["1952-11-30"]),
        ("ceo", [], "Boris Falk", ["Boris Falk"]),
    ],
)
def test_correction_adds_a_filler_without_systems(method, slot, proposed, correct, expected):
    verdict = decide_key(slot, proposed, [(correct, True)], method)
    assert get_accepted_fillers(verdict) == expected
    added = verdict.fillers[0]
    assert (added.score, added.systems, added.assessed, added.best_answer()) == (1, [], True, None)


@pytest.mark.parametrize("method", METHODS)
def test_correct_variant_confirms_the_proposed_filler(method):
    verdict = decide_key("ceo", ["Jana Dorn"] * 3 + ["John Smith"], [("Smith, John A.", True)], method)
    assert [(each.filler, each.systems, each.assessed) for each in verdict.fillers] == [
        ("Smith, John A.", ["s3"], True)
    ]


def test_single_valued_slot_accepts_one_correction():
    verdict = decide_key("ceo", ["John Smith"], [("Boris Falk", True), ("Jana Dorn", True)])
    assert len(verdict.fillers) == 1 and len(verdict.rejected) == 2


def test_correct_null_value_empties_the_key():
    assert not decide_key("ceo", ["John Smith"] * 2, [("unknown", True)]).fillers


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("slot", "proposed", "correct"),
    [
        ("ceo", "John Smyth", "John Smith"),
        ("ceo", "Smith", "John Smith"),
        ("ceo", "John Smith", "Smith"),
        ("ceo", "John Smith", "John A. Smith"),
        ("born", "1952-11-30", "November 30, 1952"),
        ("born", "1998-02-18", "1998"),
        ("born", "1998", "1998-02-17"),
        ("city", "Portland, OR", "Portland"),
    ],
)
def test_confirmed_filler_has_the_assessed_spelling(method, slot, proposed, correct):
    verdict = decide_key(slot, [proposed] * 2, [(correct, True)], method)
    assert [(each.filler, each.systems, each.assessed) for each in verdict.fillers + verdict.rejected] == [
        (correct, ["s0", "s1"], True)
    ]


@pytest.mark.parametrize(
    ("proposed", "correct"),
    [(["1998"], "1998-02-17"), (["1998-02-18"], "1998"), (["1998-02-18", "1998-02-18", "1998"], "1998")],
)
def test_confirmed_filler_has_the_assessed_precision(proposed, correct):
    [filler] = decide_key("born", proposed, [(correct, True)]).fillers
    assert (filler.filler, filler.value) == (correct, correct)


def test_correction_gains_no_support_from_a_conflicting_precise_answer():
    [filler] = decide_key("born", ["1998", "1998", "1998-05-01"], [("1998-02-17", True)]).fillers
    assert filler.filler == "1998-02-17" and "s2" not in filler.systems


def test_two_correct_values_that_match_one_filler_are_both_accepted():
    verdict = decide_key("founders", ["Smith"], [("John Smith", True), ("Jane Smith", True)])
    assert sorted(get_accepted_fillers(verdict)) == ["Jane Smith", "John Smith"]
