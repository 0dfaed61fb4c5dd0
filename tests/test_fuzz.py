"""Runs the first seeds of each fuzz target."""

import pytest
from fuzz import TARGETS, run_fuzz_case

SEED_COUNTS = {"messages": 30, "fillers": 20, "answer_files": 100, "model_files": 100}


@pytest.mark.parametrize("target", TARGETS)
def test_parser_raises_only_consense_error(target, tmp_path):
    for seed in range(SEED_COUNTS.get(target, 500)):
        run_fuzz_case(target, seed, tmp_path)
