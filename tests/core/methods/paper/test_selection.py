import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from reference_implementation import select_above_gap

from consense.core.methods.paper.scoring import compute_gap_errors, select_fillers


def select_one_key(scores, weight=None, confidence=None, single=False):
    ones = np.ones(len(scores))
    weight, confidence = (ones if values is None else np.array(values) for values in (weight, confidence))
    return select_fillers(
        np.zeros(len(scores), int), np.array(scores), weight, confidence, np.array([single])
    ).tolist()


def test_gap_matches_the_example_in_the_paper():
    scores = [0.7, 0.6, 0.6, 0.3, 0.2, 0.2]
    splits, errors = compute_gap_errors(np.zeros(6, int), np.array(scores), 1)
    assert (splits[errors.argmin()], errors.min()) == (2, pytest.approx(0.267, abs=5e-4))
    assert select_one_key(scores) == [True] * 3 + [False] * 3


def test_equal_scores_are_not_split():
    assert select_one_key([0.4, 0.4, 0.4 + 1e-13]) == [True] * 3


@pytest.mark.parametrize("single", [True, False])
def test_all_zero_scores_select_the_largest_weighted_confidence(single):
    assert select_one_key([0.0, 0.0, 0.0], [3.0, 2.0, 1.0], [0.1, 0.5, 0.9], single) == [False, True, False]


def test_ties_are_broken_by_weight_then_row_order():
    assert select_one_key([0.3, 0.3, 0.3], [1.0, 2.0, 2.0], single=True) == [False, True, False]


@given(st.lists(st.lists(st.integers(1, 1000), min_size=1, max_size=12), min_size=1, max_size=5))
def test_selection_matches_the_reference_implementation(keys):
    key = np.repeat(np.arange(len(keys)), list(map(len, keys)))
    scores = np.concatenate(keys) / 1000
    selected = select_fillers(key, scores, np.ones(len(key)), np.ones(len(key)), np.zeros(len(keys), bool))
    for k in range(len(keys)):
        assert selected[key == k].tolist() == select_above_gap(scores[key == k].tolist())
