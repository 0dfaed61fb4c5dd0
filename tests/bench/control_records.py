"""Measures the share of the journal that is not input, with in-memory journals and a simulated clock."""

import argparse
from collections import Counter
from itertools import batched
from pathlib import Path

from report import print_row, print_table_header
from workloads import WORKLOADS

from consense.stream.config import load_pipeline_config
from consense.stream.engine.in_memory import InMemoryPipeline
from consense.stream.engine.journal import Inputs, decode_record

ANSWERS_PER_SECOND = 25_000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains tac/2013")
    parser.add_argument("--size", type=int, default=1_000_000)
    parser.add_argument("--partitions", type=int, default=64)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["tac", "sparse"])
    arguments = parser.parse_args()
    print_table_header("Bytes written to the journal", "Workload", "Input, MiB", "Control, MiB", "Share")
    for workload in arguments.workloads:
        pipeline = InMemoryPipeline(load_pipeline_config(), partitions=arguments.partitions)
        [stage] = WORKLOADS[workload](arguments.data, arguments.size)
        for answers in batched(stage, ANSWERS_PER_SECOND, strict=False):
            pipeline.send_messages(answers)
            pipeline.advance_clock(1)
            pipeline.published.clear()
        pipeline.drain()
        sizes = Counter()
        for value in (value for records in pipeline.journals for _, value in records):
            sizes[isinstance(decode_record(value), Inputs)] += len(value)
        print_row(
            workload,
            f"{sizes[True] / 2**20:.0f}",
            f"{sizes[False] / 2**20:.0f}",
            f"{sizes[False] / sizes.total():.1%}",
        )


if __name__ == "__main__":
    main()
