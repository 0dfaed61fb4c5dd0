"""Measures memory, time and recovery against input size with default settings, for docs/guarantees.md."""

import argparse
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import measure
import workloads
from broker import Broker
from measure import CONSENSE_COMMAND, measure_command
from report import print_row, print_table_header

PROBE = '{"entity":"probe-%d","slot":"per:age","filler":"1","system":"probe"}\n'
PROBE_COUNT = 64
"""Enough entities to cover every journal partition."""


def measure_restart(connection_arguments, prefix, bootstrap, state_directory, batch):
    """Return the seconds from joining the group until every partition publishes, and the join count."""
    kcat = "kcat", "-b", bootstrap, "-t"
    probes = "".join(PROBE % (batch * PROBE_COUNT + index) for index in range(PROBE_COUNT))
    subprocess.run([*kcat, f"{prefix}.answers", "-P"], input=probes, text=True, check=True)
    reader = measure.start_process(
        *kcat, f"{prefix}.verdicts", "-Cqu", "-o", "end", "-f", r"%k\n", stdout=subprocess.PIPE
    )
    # `--until-idle` closes the probes' windows without a change to the window settings.
    worker = measure.start_process(
        *CONSENSE_COMMAND,
        "run",
        *connection_arguments,
        "--state-dir",
        state_directory,
        "--until-idle",
        stderr=subprocess.PIPE,
    )
    try:
        next(line for line in worker.stderr if b"holding" in line)
        joined_at, pending_entities = (
            time.monotonic(),
            {f"probe-{batch * PROBE_COUNT + n}".encode() for n in range(PROBE_COUNT)},
        )
        while pending_entities:
            pending_entities.discard(reader.stdout.readline().split(b'"')[1])
        seconds = time.monotonic() - joined_at
        worker.terminate()
        return seconds, 1 + worker.stderr.read().count(b"holding")
    finally:
        for process in (reader, worker):
            process.kill()
            process.wait()


def measure_scale(data_directory, size, broker, directory):
    answers = workloads.write_stage(
        workloads.generate_tac(data_directory, size)[0], directory / "answers.jsonl"
    )
    prefix, state_directory = f"scale-{size}", directory / f"state-{size}"
    connection_arguments = "--bootstrap", broker.bootstrap, "--prefix", prefix
    validate = measure_command(*CONSENSE_COMMAND, "validate", answers)
    measure_command(*CONSENSE_COMMAND, "replay", answers, *connection_arguments)
    answers.unlink()
    run = measure_command(
        *CONSENSE_COMMAND, "run", *connection_arguments, "--state-dir", state_directory, "--until-idle"
    )
    store_bytes = sum(path.stat().st_size for path in state_directory.iterdir())
    journal_bytes = sum(
        path.stat().st_size for path in broker.directory.glob(f"data/{prefix}.journal-*/*.log")
    )
    restart_seconds, _ = measure_restart(connection_arguments, prefix, broker.bootstrap, state_directory, 0)
    shutil.rmtree(state_directory)
    rebuild_seconds, join_count = measure_restart(
        connection_arguments, prefix, broker.bootstrap, state_directory, 1
    )
    measurements = (
        validate.seconds,
        validate.peak_mib,
        run.seconds,
        run.peak_mib,
        restart_seconds,
        rebuild_seconds,
    )
    print_row(
        f"{size:,}",
        *(f"{value:.1f}" for value in measurements),
        join_count,
        round(journal_bytes / size),
        round(store_bytes / size),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains tac/2013")
    parser.add_argument("sizes", type=int, nargs="*", default=[1_000_000, 10_000_000])
    arguments = parser.parse_args()
    print_table_header(
        "TAC 2013 with unique entity names",
        *("Answers", "`validate`, s", "Peak MiB", "`run`, s", "Peak MiB", "Restart, s", "Rebuild, s"),
        *("Joins in the rebuild", "Journal bytes per answer", "Store bytes per answer"),
    )
    with tempfile.TemporaryDirectory() as directory, Broker(Path(directory) / "broker") as broker:
        for size in arguments.sizes:
            measure_scale(arguments.data, size, broker, Path(directory))


if __name__ == "__main__":
    main()
