import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from consense.core.methods.solver import solve_program

fillers = st.lists(st.tuples(st.floats(0.05, 20), st.floats(0, 1)), min_size=1, max_size=9)
single_valued_keys = st.tuples(fillers, st.just(1.0), st.just(0.0))
list_valued_keys = st.tuples(fillers, st.floats(0, 4), st.floats(0.1, 3).map(lambda lam: 0.5 / lam))
problems = st.lists(single_valued_keys | list_valued_keys, min_size=1, max_size=4)


def build_arrays(keys):
    key = np.repeat(np.arange(len(keys)), [len(problem[0]) for problem in keys])
    weight, confidence = np.array([pair for problem in keys for pair in problem[0]]).T
    return (
        key,
        weight,
        confidence,
        np.array([problem[1] for problem in keys]),
        np.array([problem[2] for problem in keys]),
    )


def solve_with_scipy(weight, confidence, budget, floor):
    # The substitution y = √W·x makes the Hessian the identity, so SLSQP converges to full precision.
    root = np.sqrt(weight)
    result = minimize(
        lambda y: ((y - root * confidence) ** 2).sum() / 2 + floor * (y / root).sum(),
        np.zeros(len(weight)),
        jac=lambda y: y - root * confidence + floor / root,
        method="SLSQP",
        bounds=[(0, None)] * len(weight),
        constraints={"type": "ineq", "fun": lambda y: budget - (y / root).sum(), "jac": lambda y: -1 / root},
        options={"ftol": 1e-16, "maxiter": 500},
    )
    return result.x / root


@given(problems)
def test_solution_matches_scipy(keys):
    key, weight, confidence, budget, floor = build_arrays(keys)
    scores = solve_program(key, weight, confidence, budget, floor).scores
    for k in range(len(keys)):
        expected = solve_with_scipy(weight[key == k], confidence[key == k], budget[k], floor[k])
        assert scores[key == k] == pytest.approx(expected, abs=1e-6)


@given(problems, st.lists(st.floats(0, 1e6) | st.floats(0, 3), min_size=4, max_size=4))
def test_solution_is_independent_of_the_warm_start(keys, start):
    cold, warm = (
        solve_program(*build_arrays(keys)),
        solve_program(*build_arrays(keys), np.array(start[: len(keys)])),
    )
    assert warm.scores == pytest.approx(cold.scores, abs=1e-12)


def test_warm_start_halves_the_iteration_count():
    rng = np.random.default_rng(0)
    key, weight, confidence = np.arange(8000) // 8, rng.uniform(0.2, 5, 8000), rng.random(8000)
    previous_multipliers = solve_program(key, weight, confidence, np.ones(1000), np.zeros(1000)).multipliers
    perturbed = key, weight * rng.uniform(0.97, 1.03, 8000), confidence, np.ones(1000), np.zeros(1000)
    assert (
        solve_program(*perturbed, previous_multipliers).iterations <= solve_program(*perturbed).iterations / 2
    )


def test_zero_weight_is_clamped():
    scores = solve_program(
        np.zeros(2, int), np.array([0.0, 1.0]), np.array([0.9, 0.9]), np.ones(1), np.zeros(1)
    ).scores
    assert scores == pytest.approx([0.1, 0.9], abs=1e-5)
