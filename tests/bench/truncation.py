"""Measures the journal's size, and the time of a cold rebuild, after rounds that correct the same answers."""

import argparse
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import msgspec
import workloads
from measure import CONSENSE_COMMAND, measure_command
from report import print_row, print_table_header

from broker import Broker  # isort: skip
from consense.stream.kafka.client.admin import Admin
from consense.stream.kafka.client.types import Connection
from consense.stream.kafka.topics import DEFAULT_PARTITIONS

PREFIX = "rounds"


def measure_journal_mib(broker):
    """Return the size of the journal's record batches from each log start on, as the broker stores them."""
    partitions, size = [(f"{PREFIX}.journal", index) for index in range(DEFAULT_PARTITIONS)], 0
    with closing(Admin(Connection(broker.bootstrap))) as admin:
        log_starts = admin.fetch_beginning_offsets(partitions)
    for (topic, index), start in log_starts.items():
        for path in (broker.directory / "data" / f"{topic}-{index}").glob("*.log"):
            with path.open("rb") as file:
                while header := file.read(12):  # A batch's base offset and length.
                    file.seek(length := int.from_bytes(header[8:]), 1)
                    size += (12 + length) * (int.from_bytes(header[:8]) >= start)
    return size / 2**20


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains tac/2013")
    parser.add_argument("--size", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--method", default="adaptive")
    arguments = parser.parse_args()
    answers = list(map(msgspec.json.decode, workloads.generate_tac(arguments.data, arguments.size)[0]))
    print_table_header(
        f"{arguments.size:,} tac answers, `{arguments.method}`", "Rounds", "Journal, MiB", "Cold rebuild, s"
    )
    with tempfile.TemporaryDirectory() as name, Broker((directory := Path(name)) / "broker") as broker:
        connection = "--bootstrap", broker.bootstrap, "--prefix", PREFIX
        run = (
            *CONSENSE_COMMAND,
            "run",
            *connection,
            "--until-idle",
            "--state-dir",
            directory / "state",
            "--method",
            arguments.method,
        )
        for number in range(1, arguments.rounds + 1):
            lines = (msgspec.json.encode(each | {"confidence": 1 / number}) for each in answers)
            measure_command(
                *CONSENSE_COMMAND, "replay", workloads.write_stage(lines, directory / "input"), *connection
            )
            measure_command(*run)
            if number in (1, arguments.rounds - 1, arguments.rounds):
                shutil.rmtree(directory / "state")
                print_row(
                    number, f"{measure_journal_mib(broker):.1f}", f"{measure_command(*run).seconds:.1f}"
                )


if __name__ == "__main__":
    main()
