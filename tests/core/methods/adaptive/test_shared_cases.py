"""The default method on the cases beside the evaluation data, which are not part of the repository."""

import csv
import tomllib
from collections import Counter, defaultdict
from statistics import fmean

import pytest
from synthetic_pools import find_plurality, get_accepted_fillers

from consense.stream.api import Slot, validate

POOL_NAMES = [
    "bare-years",
    "constant-systems",
    "long-dates",
    "sparse-coverage",
    "three-systems-codes",
    "three-systems-towns",
]


@pytest.fixture
def cases_directory(shared_data):
    path = shared_data.parent / "cases"
    if not path.is_dir():
        pytest.skip("requires the directory `cases` beside the evaluation data")
    return path


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def validate_case(case):
    """Return the accepted fillers of `case`, whose `slot` is a built-in name or a definition."""
    is_built_in = isinstance(case["slot"], str)
    key = {"entity": "Acme", "slot": case["slot"] if is_built_in else "attribute"}
    answers = [
        key
        | {"system": f"s{index}", "filler": None}
        | (answer if isinstance(answer, dict) else {"filler": answer})
        for index, answer in enumerate(case["answers"])
    ]
    assessments = [key | assessment for assessment in case.get("assessments", ())]
    (verdict,) = validate(
        answers, assessments, schema=None if is_built_in else {"attribute": Slot(**case["slot"])}
    )
    return verdict.fillers


@pytest.mark.parametrize("file_name", ["extractors.toml", "method.toml", "values.toml"])
def test_single_key_cases(cases_directory, subtests, file_name):
    cases = tomllib.loads((cases_directory / file_name).read_text("utf-8"))
    assert cases
    for name, case in cases.items():
        with subtests.test(name):
            accepted = validate_case(case)
            assert len(accepted) == len(case["expected"])
            for spellings in case["expected"]:
                assert {each.filler for each in accepted} & set(spellings)
            for each in accepted:
                assert each.score >= case.get("min_score", 0)
                assert "values" not in case or (each.value or "") in case["values"]


@pytest.mark.parametrize("name", POOL_NAMES)
def test_pool_accuracy_is_not_below_vote(cases_directory, name):
    directory = cases_directory / "pools" / name
    answers = [row | {"filler": row["filler"] or None} for row in read_rows(directory / "answers.csv")]
    truth = {(row["entity"], row["slot"]): row["filler"] for row in read_rows(directory / "truth.csv")}
    vote_counts = defaultdict(Counter)
    for answer in answers:
        if answer["filler"]:
            vote_counts[answer["entity"], answer["slot"]][answer["filler"]] += 1
    truth = {key: filler for key, filler in truth.items() if key in vote_counts}
    winners = {key: find_plurality(counts) for key, counts in vote_counts.items()}
    vote_accuracy = fmean((filler in winners[key]) / len(winners[key]) for key, filler in truth.items())
    accepted = get_accepted_fillers(validate(answers, schema=directory / "slots.toml"))
    accuracy = fmean(accepted[key] == {filler} for key, filler in truth.items())
    assert accuracy >= vote_accuracy - 0.01
    if name == "constant-systems":
        assert accuracy >= 0.95


def test_gold_labels_identify_expert(cases_directory):
    directory = cases_directory / "gold-labels"
    assessments = [row | {"correct": True} for row in read_rows(directory / "gold.csv")]
    verdicts = validate(read_rows(directory / "answers.csv"), assessments, schema=directory / "slots.toml")
    assert get_accepted_fillers(verdicts)["item40", "label"] == {"no"}
