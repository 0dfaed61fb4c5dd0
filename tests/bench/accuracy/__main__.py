"""Prints the tables of docs/accuracy.md. No data set is scored with a model that was trained on it."""

import argparse
import sys
import time
from pathlib import Path

from joblib import parallel_config

from accuracy import (
    ablation,
    assessed,
    extraction,
    fusion,
    review,
    robustness,
    streaming,
    subsets,
    tac,
    temporal,
)
from accuracy.benchmark import Benchmark

SECTIONS = {
    "fusion": fusion,
    "extraction": extraction,
    "tac": tac,
    "assessed": assessed,
    "review": review,
    "streaming": streaming,
    "subsets": subsets,
    "robustness": robustness,
    "temporal": temporal,
    "ablation": ablation,
}


def main():
    parser = argparse.ArgumentParser(prog="accuracy", description=__doc__)
    parser.add_argument(
        "data", type=Path, help="directory that contains tac/, fusion/, extraction/ and evidence/"
    )
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="sections to print")
    parser.add_argument("--max-repeats", type=int, help="maximum number of seeds, folds or draws in a mean")
    parser.add_argument("--jobs", type=int, default=-1, help="number of processes (default: one per core)")
    arguments = parser.parse_args()
    for name in ("tac", "fusion", "extraction", "evidence"):
        if not (arguments.data / name).is_dir():
            parser.error(f"{arguments.data} has no subdirectory {name}/")
    if arguments.max_repeats is not None and arguments.max_repeats < 1:
        parser.error(f"--max-repeats is {arguments.max_repeats}; it must be at least 1")
    benchmark = Benchmark(arguments.data.resolve(), arguments.max_repeats)
    with parallel_config(n_jobs=arguments.jobs):
        for name in arguments.only:
            start_time = time.monotonic()
            SECTIONS[name].print_tables(benchmark)
            print(f"\n{name}: {time.monotonic() - start_time:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main()
