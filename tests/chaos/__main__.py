"""Runs the long scenarios on dedicated brokers. Use `python -m chaos` in tests/, or `make chaos`."""

import argparse
import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from broker import find_missing_programs
from cluster import Cluster

from chaos.disabled_safeguards import SAFEGUARD_PATCHES
from chaos.faults import FAULT_TYPES, SINGLE_BROKER_FAULT_TYPES, schedule_faults
from chaos.scenario import BROKER_PROPERTIES, run_scenario


def parse_arguments():
    parser = argparse.ArgumentParser(prog="chaos", description="Check exactly-once under faults.")
    parser.add_argument("--answers", type=int, default=1_000_000, help="per run")
    parser.add_argument("--faults", type=int, default=100, help="per run")
    parser.add_argument(
        "--brokers",
        dest="node_counts",
        type=int,
        nargs="+",
        choices=(1, 3),
        default=(1, 3),
        help="cluster sizes",
    )
    parser.add_argument(
        "--seed", type=int, default=0, help="determines the load and the fault order, but not the timing"
    )
    parser.add_argument("--runs", nargs="+", choices=("frozen", "learning"), default=("frozen", "learning"))
    parser.add_argument(
        "--kinds",
        dest="fault_types",
        nargs="+",
        choices=FAULT_TYPES,
        metavar="KIND",
        help=", ".join(FAULT_TYPES),
    )
    parser.add_argument(
        "--sabotage",
        dest="disabled_safeguard",
        choices=SAFEGUARD_PATCHES,
        help="disable a safeguard; the check should fail",
    )
    options = parser.parse_args()
    if missing := find_missing_programs() + [name for name in ("kcat",) if not shutil.which(name)]:
        parser.exit(1, f"not found: {', '.join(missing)}\n")
    if options.disabled_safeguard and not options.fault_types:
        options.fault_types = SAFEGUARD_PATCHES[options.disabled_safeguard][1]
    cluster_fault_types = sorted(set(options.fault_types or ()) - SINGLE_BROKER_FAULT_TYPES.keys())
    if cluster_fault_types and 1 in options.node_counts:
        parser.error(f"--kinds {' '.join(cluster_fault_types)} requires --brokers 3")
    return options


def run_scenarios(options, node_count, directory):
    """Run each of `options.runs` on a new cluster of `node_count` nodes, and return whether any failed."""
    fault_types = options.fault_types or list(FAULT_TYPES if node_count > 1 else SINGLE_BROKER_FAULT_TYPES)
    failed = False
    with Cluster(directory, node_count, BROKER_PROPERTIES) as cluster:
        for run in dict.fromkeys(options.runs):
            label = f"{run}, --brokers {node_count}"
            print(
                f"{label}: {options.answers:,} answers, {options.faults} faults, seed {options.seed}",
                flush=True,
            )
            report = run_scenario(
                cluster,
                directory / run,
                answers=options.answers,
                fault_types=schedule_faults(
                    options.faults, random.Random(f"{options.seed} {run}"), fault_types
                ),
                seed=options.seed,
                frozen=run == "frozen",
                disabled_safeguard=options.disabled_safeguard,
            )
            print(f"{report}\n{label}: {'FAILED' if report.violations else 'passed'}", flush=True)
            failed |= bool(report.violations)
    return failed


def main():
    options = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    directory, failed = Path(tempfile.mkdtemp(prefix="consense-chaos-")), False
    print(f"Logs and data are in {directory}, and are kept only after a failure.")
    for node_count in dict.fromkeys(options.node_counts):
        failed |= run_scenarios(options, node_count, directory / f"brokers-{node_count}")
    if failed:
        sys.exit(1)
    shutil.rmtree(directory)


main()
