"""Times `validate_frame` against `validate` on a file and against crowd-kit, and `Validator.partial_fit`."""

import argparse
import subprocess
import tempfile
import time
from itertools import batched
from pathlib import Path
from statistics import median

import msgspec
import pandas as pd
import workloads
from commands import convert_to_csv
from measure import CONSENSE_COMMAND, TESTS_DIRECTORY, measure_command
from report import print_row, print_table_header

from consense.core.schema.messages import Answer
from consense.stream.api import Validator, validate_frame

CROWD_SETS = "bird", "product", "rte", "web"
CROWD_KIT_SCRIPT = """import sys, timeit, pandas
from crowdkit.aggregation import DawidSkene
table = pandas.read_csv(sys.argv[1]).rename(columns={"entity": "task", "system": "worker", "filler": "label"})
print(sorted(timeit.repeat(lambda: DawidSkene().fit_predict(table), number=1, repeat=3))[1])"""


def time_call(function, *arguments, **options):
    start_time = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - start_time


def compare_with_file(arguments, directory):
    [stage] = workloads.generate_sparse(arguments.data, arguments.size)
    path = convert_to_csv(workloads.write_stage(stage, directory / "answers.jsonl"))
    file_usage = measure_command(*CONSENSE_COMMAND, "validate", path, "--format", "csv")
    print_table_header(
        f"{arguments.size:,} sparse answers", "`validate`, CSV to CSV, s", "`validate_frame`, pandas, s"
    )
    print_row(
        f"{file_usage.seconds:.1f}",
        f"{time_call(validate_frame, pd.read_csv(path, dtype={'filler': str})):.1f}",
    )


def compare_with_crowd_kit(arguments, directory):
    print_table_header("Median of 3 calls", "", "`validate_frame`, s", "crowd-kit's Dawid–Skene, s", "Ratio")
    for data_set in (arguments.data / "fusion" / name for name in CROWD_SETS):
        table = pd.read_csv(path := data_set / "answers.csv")
        seconds = median(time_call(validate_frame, table, schema=data_set / "slots.toml") for _ in range(3))
        command = (
            TESTS_DIRECTORY.parent / ".cache/crowd-kit/bin/python",
            "-Wignore",
            "-c",
            CROWD_KIT_SCRIPT,
            path,
        )
        peer_seconds = float(subprocess.check_output(command))
        print_row(data_set.name, f"{seconds:.2f}", f"{peer_seconds:.2f}", f"{peer_seconds / seconds:.1f}")


def time_portions(arguments, directory):
    print_table_header(
        "`partial_fit` of 100 sparse answers", "Earlier answers", "Median of 20, ms", "Maximum, ms"
    )
    for size in 10_000, arguments.size:
        [stage] = workloads.generate_sparse(arguments.data, size + 2000)
        answers = list(map(msgspec.json.Decoder(Answer).decode, stage))
        validator = Validator().fit(answers[:size])
        times = [
            time_call(validator.partial_fit, portion) for portion in batched(answers[size:], 100, strict=True)
        ]
        print_row(f"{size:,}", round(1000 * median(times)), round(1000 * max(times)))


BENCHMARKS = {"file": compare_with_file, "crowd-kit": compare_with_crowd_kit, "portions": time_portions}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains fusion/")
    parser.add_argument("--size", type=int, default=1_000_000)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=BENCHMARKS)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        for name in arguments.only:
            BENCHMARKS[name](arguments, Path(directory))


if __name__ == "__main__":
    main()
