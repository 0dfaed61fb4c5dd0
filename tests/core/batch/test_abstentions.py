"""Placeholders, refusals and fillers of the wrong type are abstentions."""

import pytest
from helpers import get_accepted_fillers, make_answer

from consense.stream.api import Slot, validate

PLACEHOLDERS = [
    "none", "NONE.", "nan", "<NA>", "NaT", "NA", "\\N", "#VALUE!", "undefined", "—", "?", "...", "[]", '""', "TBD",
    "(blank)", "**Unknown**", "<UNKNOWN>", "NOT_FOUND", "no_answer", "n.d.", "N / A", "keine Angabe", "不明",
    "Not stated", "not explicitly mentioned in the provided text", "Not applicable.", "No information available",
    "No founder specified", "None found", "Insufficient information", "Cannot be determined from the context",
    "Unable to determine", "I don’t know.", "I'm not sure", "N/A (privately held)", "Unknown - the filing is redacted",
    "The passage does not say who founded it.", "There is no mention of a founder.", "Answer: unknown",
    "I'm sorry, but I can't find that in the document.", "As an AI language model, I have no access to that.",
    "The founder is not mentioned in the text.", "I do not have enough information to answer.",
    "Based on the given context, I cannot determine the founder.", "The founding date is not specified.",
    "No data for 2021", "Not reported in the 2021 filing", "It is impossible to determine.", "nan nan", "<unk>", "TBC",
    "As of my last update, that was private.", "That information is not available.", "0001-01-01T00:00:00", "N/D",
]  # fmt: skip
VALUES = [
    ("person", "Nan"), ("person", "Null, Annika"), ("person", "N. A. Holt"), ("city", "Nome"), ("state", "N.D."),
    ("country", "NA"), ("boolean", "no"), ("number", "0"), ("organization", "Not Just Bikes"), ((), "missing"),
    ((), "+"), ((), "No fault found"), ("text", "Unknown Soldier"), ("text", "None of the above"),
    ("text", "I can't find my keys"), ("text", "I don't know, said the miller"), ("id", "NA-17"),
]  # fmt: skip


def decide_key(slot, fillers, **options):
    answers = [
        make_answer(filler, f"s{index}", slot="s", id=str(index)) for index, filler in enumerate(fillers)
    ]
    [verdict] = validate(answers, schema={"s": slot}, **options)
    return verdict


@pytest.mark.parametrize("slot", [Slot("single"), Slot("list", "person")], ids=["untyped", "person"])
@pytest.mark.parametrize("method", ["adaptive", "uniform"])
def test_placeholders_neither_win_nor_outvote_a_filler(slot, method):
    verdict = decide_key(slot, [*PLACEHOLDERS, "Odile Marsh"], method=method)
    assert [filler.filler for filler in verdict.fillers + verdict.rejected] == ["Odile Marsh"]
    assert verdict.fillers and verdict.no_value is None
    assert len(verdict.ignored_ids) == len(PLACEHOLDERS)


@pytest.mark.parametrize(
    "filler", ["missing", "Unclear", "I can't recall who", "The founder is unknown", "No person found"]
)
def test_typed_slot_has_further_placeholders(filler):
    assert not decide_key(Slot("single", "person"), [filler] * 2).fillers
    assert get_accepted_fillers(decide_key(Slot("single", "text"), [filler] * 2)) == [filler]


@pytest.mark.parametrize(("slot_type", "filler"), VALUES)
def test_value_that_resembles_a_placeholder_is_kept(slot_type, filler):
    assert get_accepted_fillers(decide_key(Slot("single", slot_type), [filler] * 2)) == [filler]


@pytest.mark.parametrize("slot", [Slot("single", null_values=()), Slot("single", aliases=[["none"]])])
def test_schema_can_keep_a_placeholder_as_a_label(slot):
    assert get_accepted_fillers(decide_key(slot, ["none", "none", "mild"])) == ["none"]


@pytest.mark.parametrize(
    ("slot_type", "wrong", "expected"),
    [
        ("date", "Odile Marsh", "12 May 1988"), ("date", "$1,950", "1988"), ("date", "40 employees", "1988"),
        ("number", "Rotterdam", "340"), ("number", "12 May 1988", "340"), ("boolean", "Rotterdam", "no"),
        ("person", "1988", "Odile Marsh"), ("person", "https://marsh.example", "Odile Marsh"),
        ("organization", "12 May 1988", "Velta"), ("url", "Velta Holdings", "velta.example"),
        ("country", "Rotterdam", "Netherlands"), ("city", "Netherlands", "Rotterdam"),
    ],
)  # fmt: skip
def test_wrong_type_abstains_only_beside_the_right_one(slot_type, wrong, expected):
    slot = Slot("single", slot_type)
    verdict = decide_key(slot, [wrong, wrong, wrong, expected])
    assert (get_accepted_fillers(verdict), verdict.rejected, verdict.ignored_ids) == (
        [expected],
        [],
        ["0", "1", "2"],
    )
    assert get_accepted_fillers(decide_key(slot, [wrong, wrong])) == [wrong]


@pytest.mark.parametrize(
    ("slot_type", "majority", "stray"),
    [
        ("date", "spring 1976", "1990"), ("date", "the 1970s", "1990"), ("date", "44 BC", "1990"),
        ("date", "3 March", "1990"), ("number", "40 to 50", "7"), ("number", "over 900", "7"),
        ("organization", "3M", "Velta"), ("organization", "538", "Velta"), ("country", "Yugoslavia", "Peru"),
        ("country", "Scotland", "Peru"), ("city", "Singapore", "Rotterdam"),
        ("city", "Guatemala", "Rotterdam"), ("date", "1988.0", "1990"), ("date", "ongoing", "1990"),
        ("date", "44197", "1990"), ("number", "unlimited", "7"), ("boolean", "Velta is listed", "no"),
        ("city", "Pravoskel", "Rotterdam"),
    ],
)  # fmt: skip
def test_unparsed_value_of_the_right_type_still_votes(slot_type, majority, stray):
    assert get_accepted_fillers(decide_key(Slot("single", slot_type), [majority, majority, stray])) == [
        majority
    ]
