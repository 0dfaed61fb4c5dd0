"""Compares the solver with OSQP, and warm with cold starts, on the engine's quadratic programs."""

import argparse
import subprocess
import tempfile
import timeit
from collections import defaultdict
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from statistics import median
from unittest.mock import patch

import numpy as np
import workloads
from measure import TESTS_DIRECTORY
from report import print_row, print_table_header

from consense.core.methods.solver import solve_program
from consense.stream.config import load_pipeline_config
from consense.stream.engine.engine import Engine
from consense.stream.engine.in_memory import InMemoryPipeline
from consense.stream.engine.journal import Rescore

OSQP_COMMAND = TESTS_DIRECTORY.parent / ".cache/osqp/bin/python", TESTS_DIRECTORY / "bench/osqp/block.py"
TOLERANCES = {"1e-3": 0.1, "1e-6": 1e-4}
"""Maps OSQP's default tolerance and a strict one to the maximum allowed score difference."""


@contextmanager
def intercept_solver(record_problem):
    """Call `record_problem(record, problem, start)` for each program that an engine solves to decide keys."""
    apply, current_record = Engine.apply, None

    def patched_apply(engine, record, *position):
        nonlocal current_record
        current_record = record
        return apply(engine, record, *position)

    def patched_solve(*arguments):
        *problem, start = arguments
        if start is not None:
            record_problem(current_record, problem, start)
        return solve_program(*arguments)

    with (
        patch.object(Engine, "apply", patched_apply),
        patch("consense.core.methods.paper.scoring.solve_program", patched_solve),
        patch("consense.core.methods.adaptive.fitted_method.solve_program", patched_solve),
    ):
        yield


def collect_problems(stages, method):
    """Return (problem, warm start) pairs grouped by trigger: first verdict, revision or rescoring."""
    problems_by_trigger, pipeline = (
        defaultdict(list),
        InMemoryPipeline(load_pipeline_config(method), partitions=8),
    )

    def record_problem(record, problem, start):
        problems_by_trigger["rescoring" if isinstance(record, Rescore) else trigger].append((problem, start))

    with intercept_solver(record_problem):
        for stage_index, stage in enumerate(stages):
            trigger = "revisions" if stage_index else "first"
            while answers := list(islice(stage, 10_000)):
                pipeline.send_messages(answers)
            pipeline.drain()
            pipeline.published.clear()
    return problems_by_trigger


def concatenate_problems(problems):
    """Concatenate independent problems into one block-diagonal problem."""
    keys, *other_arrays = zip(*problems)
    key_offsets = np.cumsum([0, *(len(problem[-1]) for problem in problems)])
    return np.concatenate([key + offset for key, offset in zip(keys, key_offsets)]), *map(
        np.concatenate, other_arrays
    )


def compare_with_osqp(name, problem, repeats, directory):
    consense_seconds = median(timeit.repeat(lambda: solve_program(*problem), number=1, repeat=5 * repeats))
    scores, files = solve_program(*problem).scores, (directory / "problem.npz", directory / "solution.npz")
    np.savez(files[0], *problem)
    for tolerance, max_difference in TOLERANCES.items():
        times = []
        for _ in range(repeats):
            subprocess.run([*OSQP_COMMAND, *files, tolerance], check=True)
            with np.load(files[1]) as solution:
                times.append(float(solution["seconds"]))
                difference = np.abs(solution["scores"] - scores).max()
        osqp_seconds, sizes = median(times), (f"{len(problem[-1]):,}", f"{len(scores):,}")
        measurements = (
            f"{consense_seconds * 1000:.2f}",
            f"{osqp_seconds * 1000:.0f}",
            f"{osqp_seconds / consense_seconds:.0f}",
            f"{difference:.0e}",
        )
        print_row(name, *sizes, tolerance, *measurements)
        assert difference <= max_difference, "the solutions disagree"


def compare_warm_start(method, trigger, calls):
    problems, starts = zip(*calls)
    problem, start = concatenate_problems(problems), np.concatenate(starts)
    key, weight, confidence, budget, floor = problem
    cold, warm = solve_program(*problem), solve_program(*problem, start)
    assert np.allclose(cold.scores, warm.scores, rtol=0, atol=1e-9), "the solutions disagree"
    # A key with a positive score at its lower bound requires one pass from any starting point.
    min_passes = len(np.unique(key[weight * confidence > floor[key]]))
    counts = (f"{count:,}" for count in (len(budget), min_passes, cold.iterations, warm.iterations))
    extra_pass_ratio = (warm.iterations - min_passes) / max(1, cold.iterations - min_passes)
    print_row(f"`{method}`", trigger, *counts, warm.iterations / cold.iterations, extra_pass_ratio)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains tac/2013")
    parser.add_argument("--size", type=int, default=1_000_000, help="answers")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()

    def run_workload(workload, method):
        return collect_problems(workloads.WORKLOADS[workload](arguments.data, arguments.size), method)

    print_table_header(
        "All the keys as one program, under `uniform`. OSQP's time is its setup and solve",
        *("Workload", "Keys", "Fillers", "OSQP's tolerance", "consense, ms", "OSQP, ms", "Ratio"),
        "Largest difference",
    )
    with tempfile.TemporaryDirectory() as directory:
        for workload in ("tac", "sparse"):
            block = concatenate_problems(
                [problem for problem, _ in run_workload(workload, "uniform")["first"]]
            )
            compare_with_osqp(workload, block, arguments.repeats, Path(directory))
    print_table_header(
        "Newton passes, summed over the keys, on the revised workload",
        *("Method", "Trigger", "Keys", "Minimum", "Cold", "Warm", "Warm / cold"),
        "Warm / cold, excluding first passes",
    )
    for method in ("uniform", "invrank", "logreg", "adaptive"):
        problems_by_trigger = run_workload("revised", method)
        for trigger in ("revisions", "rescoring"):
            if problems_by_trigger[trigger]:
                compare_warm_start(method, trigger, problems_by_trigger[trigger])


if __name__ == "__main__":
    main()
