"""Measures each command from start to exit, and compares it with a baseline where one exists."""

import argparse
import csv
import json
import sys
import tempfile
from pathlib import Path
from statistics import median

import measure
import workloads
from broker import Broker
from measure import CONSENSE_COMMAND, measure_command
from report import print_row, print_table_header

PARSE_SCRIPT = "import sys, orjson\nfor line in open(sys.argv[1], 'rb'): orjson.loads(line)"
METHODS = "uniform", "adaptive"
ANSWERS_PER_ENTITY = 110
"""Approximate number of answers that `simulate` writes per entity."""
COLUMNS = "Seconds", "CPU seconds", "Peak MiB", "Ratio"


def print_comparison(rounds, *labels):
    """Print each command's median usage and its time relative to the first command.

    Args:
        rounds: One mapping from command name to `ResourceUsage` per repetition.
        labels: Leading cells of each row.
    """
    usages = {
        name: measure.ResourceUsage(*map(median, zip(*(usage_by_name[name] for usage_by_name in rounds))))
        for name in rounds[0]
    }
    baseline_seconds = next(iter(usages.values())).seconds
    for name, (seconds, cpu, peak) in usages.items():
        print_row(
            *labels, name, f"{seconds:.2f}", f"{cpu:.2f}", round(peak), f"{seconds / baseline_seconds:.2f}"
        )


def measure_interleaved(commands, repeats):
    return [{name: measure_command(*command) for name, command in commands.items()} for _ in range(repeats)]


def benchmark_startup(arguments, directory):
    print_table_header("Startup", "Command", *COLUMNS)
    commands = {
        "`import numpy`": (sys.executable, "-c", "import numpy"),
        "`--help`": (*CONSENSE_COMMAND, "--help"),
    }
    print_comparison(measure_interleaved(commands, 5 * arguments.repeats))


def write_workload(workload, arguments, directory):
    [stage] = workloads.WORKLOADS[workload](arguments.data, arguments.size)
    return workloads.write_stage(stage, directory / "answers.jsonl")


def convert_to_csv(path):
    """Write the answers of the JSON Lines file `path` as CSV, with the document of their first span."""
    columns = "entity", "slot", "filler", "system", "team", "confidence", "id", "doc"
    with path.open() as lines, path.with_suffix(".csv").open("w", newline="") as output:
        writer = csv.DictWriter(output, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(each | (each.get("provenance") or [{}])[0] for each in map(json.loads, lines))
    return path.with_suffix(".csv")


def benchmark_validate(arguments, directory):
    print_table_header(f"`validate` on {arguments.size:,} answers", "Workload", "Command", *COLUMNS)
    for workload in ("tac", "sparse", "unique"):
        answers = write_workload(workload, arguments, directory)
        paths = {"JSON Lines": answers, "CSV": convert_to_csv(answers)}
        commands = {"parsing with orjson": (sys.executable, "-c", PARSE_SCRIPT, answers)}
        commands |= {
            f"`{name}`, {label}": (*CONSENSE_COMMAND, "validate", path, "--method", name)
            for name in METHODS
            for label, path in paths.items()
        }
        print_comparison(measure_interleaved(commands, arguments.repeats), workload)


def benchmark_topics(arguments, directory):
    def measure_pipeline(answers, prefix):
        connection_arguments = "--bootstrap", broker.bootstrap, "--prefix", prefix
        replay = measure_command(*CONSENSE_COMMAND, "replay", answers, *connection_arguments)
        run = measure_command(
            *CONSENSE_COMMAND,
            "run",
            *connection_arguments,
            "--method=uniform",
            "--until-idle",
            "--state-dir",
            directory / prefix,
        )
        return {
            "`run`, `uniform`": run,
            "`replay`": replay,
            "`export`": measure_command(*CONSENSE_COMMAND, "export", *connection_arguments),
        }

    print_table_header(f"{arguments.size:,} answers through the topics", "Workload", "Command", *COLUMNS)
    with Broker(directory / "broker") as broker:
        for workload in ("tac", "sparse"):
            answers = write_workload(workload, arguments, directory)
            print_comparison(
                [measure_pipeline(answers, f"{workload}-{repeat}") for repeat in range(arguments.repeats)],
                workload,
            )


def measure_all_commands(size, bootstrap, directory):
    """Run the commands in dependency order. Return the answer count and each command's usage."""
    answers, key, model = (directory / name for name in ("answers.jsonl", "key.jsonl", "model.json"))
    connection_arguments, usages = ("--bootstrap", bootstrap, "--prefix", f"others-{size}"), {}

    def measure_step(name, *extra_arguments):
        usages[name] = measure_command(*CONSENSE_COMMAND, *name.split(), *extra_arguments)

    measure_step("simulate", "--entities", max(1, size // ANSWERS_PER_ENTITY), "-o", answers, "--key", key)
    measure_step("train", answers, "-o", model)
    for method in ("adaptive", "uniform", "logreg", "svm-logreg"):
        measure_step(f"train --method {method} --assessments", key, answers, "-o", model)
    for method in ("invrank", "logreg", "svm-logreg"):
        measure_step(f"validate --method {method}", answers)
    for output_format in ("jsonl", "csv", "tac", "sfv"):
        measure_step(f"validate --format {output_format}", answers, "-o", directory / output_format)
    measure_step("score", directory / "jsonl", "--key", key)
    measure_step("score --runs", answers, directory / "sfv", "--key", key)
    measure_step("explain", "E00000", "per:spouse", answers)
    measure_step("report", answers, "--key", key, "-o", directory / "report.html")
    measure_step("replay", answers, *connection_arguments)
    measure_step("run --until-idle", "--state-dir", directory / f"state-{size}", *connection_arguments)
    measure_step("export", *connection_arguments)
    measure_step(
        "explain --prefix", connection_arguments[-1], "E00000", "per:spouse", *connection_arguments[:2]
    )
    measure_step(
        "report --prefix",
        connection_arguments[-1],
        "-o",
        directory / "report.html",
        *connection_arguments[:2],
    )
    measure_step("dead-letters list", *connection_arguments)
    with answers.open("rb") as lines:
        system, count = json.loads(next(lines))["system"], 1 + sum(1 for _ in lines)
    measure_step("disable", system, *connection_arguments)
    measure_step("enable", system, *connection_arguments)
    return count, usages


def benchmark_other_commands(arguments, directory):
    with Broker(directory / "broker") as broker:
        (small_count, small), (large_count, large) = (
            measure_all_commands(size, broker.bootstrap, directory)
            for size in (arguments.small, arguments.size)
        )
    print_table_header(
        "One run of each, on synthetic answers",
        "Command",
        f"{small_count:,}, s",
        f"{large_count:,}, s",
        "Peak MiB",
    )
    for name, usage in large.items():
        print_row(f"`{name}`", f"{small[name].seconds:.2f}", f"{usage.seconds:.2f}", round(usage.peak_mib))
    demo = measure_command(*CONSENSE_COMMAND, "demo")
    print_row("`demo`, with built-in input", f"{demo.seconds:.2f}", "", round(demo.peak_mib))


def benchmark_entailment(arguments, directory):
    def print_usage(name, dataset, *arguments):
        usage = measure_command(
            *CONSENSE_COMMAND, *name.split(), input_directory / f"{dataset}.xml", *arguments
        )
        print_row(f"`{name}`", dataset, f"{usage.seconds:.2f}", round(usage.peak_mib))

    input_directory, model = arguments.data / "entailment", directory / "model.json"
    print_table_header("One run of each", "Command", "Input", "Seconds", "Peak MiB")
    for dataset in ("rte3_dev", "jsick-train"):
        print_usage("entail train", dataset, "-o", model)
        print_usage("entail predict", dataset, "--model", model)
    print_usage("verify", "climate-claims", "--corpus", input_directory / "climate-corpus.xml")


BENCHMARKS = {
    "help": benchmark_startup,
    "validate": benchmark_validate,
    "topics": benchmark_topics,
    "others": benchmark_other_commands,
    "entailment": benchmark_entailment,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains tac/2013")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=BENCHMARKS)
    parser.add_argument("--size", type=int, default=1_000_000, help="answers in the large input")
    parser.add_argument("--small", type=int, default=1000, help="answers in the small input")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as directory:
            BENCHMARKS[name](arguments, Path(directory))


if __name__ == "__main__":
    main()
