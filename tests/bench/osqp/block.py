"""Solves all keys of PROBLEM.npz as one program with OSQP, in a separate environment. Writes SOLUTION.npz."""

import sys
import time

import numpy as np
import osqp
from scipy import sparse

problem_path, solution_path, tolerance = sys.argv[1:]
key, weight, confidence, budget, floor = np.load(problem_path).values()
filler_count = len(key)
key_sum_matrix = sparse.csc_matrix(
    (np.ones(filler_count), (key, np.arange(filler_count))), (len(budget), filler_count)
)
program = (
    sparse.diags(weight, format="csc"),
    floor[key] - weight * confidence,
    sparse.vstack([sparse.identity(filler_count), key_sum_matrix], format="csc"),
    np.concatenate([np.zeros(filler_count), np.full(len(budget), -np.inf)]),
    np.concatenate([np.full(filler_count, np.inf), budget]),
)
solver = osqp.OSQP()
started = time.perf_counter()
solver.setup(*program, eps_abs=float(tolerance), eps_rel=float(tolerance), verbose=False)
scores = solver.solve(raise_error=True).x
np.savez(solution_path, scores=scores, seconds=time.perf_counter() - started)
