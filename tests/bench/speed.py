"""Compares throughput with Quix Streams, Bytewax and Kafka Streams: medians of interleaved runs on one broker.

Protocol:
- A peer is a command that takes `BOOTSTRAP PREFIX STATE_DIR SETTINGS_JSON` and runs until SIGTERM. It uses one
  process, one processing thread, its framework's strongest guarantees, and otherwise its fastest settings.
- It reads PREFIX.answers (8 partitions, unkeyed, lz4; a record is an answer or an array of answers), groups by
  entity and slot, applies windows, solves `uniform`, and writes consense's verdict format to PREFIX.verdicts.
- It fits no parameters: the settings provide team sizes, slot parameters and the gap. consense runs with its
  defaults, which include online learning.
- The timestamps of a stage are within one gap. Each partition then has `{"flush":true}` with a timestamp one
  hour later, which a peer may use to close its windows. consense rejects it and uses --until-idle instead.
- A stage starts after the verdicts of the previous stage. A verdict uses all answers ever received for its
  key, and an answer replaces an earlier one with the same system and id.
- Elapsed and CPU time are measured from the line `reading` on standard error (for consense, the partition
  assignment log line) to the broker timestamp of the last verdict. Time between stages, during which a peer
  is suspended and consense is restarted, is excluded.
- A peer's final verdicts must agree with those of consense's `uniform`.
"""

import argparse
import json
import sys
import tempfile
import time
from collections import defaultdict
from itertools import product
from pathlib import Path
from statistics import median

import measure  # noqa: F401 (adds the directory of `broker` to sys.path)
import msgspec
from broker import Broker
from report import print_row, print_table_header
from speed_input import EncodedWorkload
from speed_run import CACHE, METHODS, PEERS, run_implementation
from workloads import PEER_WORKLOADS, WORKLOADS

from consense.core.text.normalization import normalize_basic
from consense.stream.engine.key_update import SCORE_TOLERANCE

IMPLEMENTATIONS = [*METHODS, *PEERS]
MIN_AGREEMENT = 0.99


class Filler(msgspec.Struct, gc=False):
    filler: str
    score: float


class Verdict(msgspec.Struct, gc=False):
    fillers: list[Filler]


def decode_accepted_scores(verdict):
    return {
        normalize_basic(item.filler): item.score
        for item in msgspec.json.decode(verdict, type=Verdict).fillers
    }


def compute_agreement(expected, actual):
    """Return the fraction of keys with equal accepted fillers and scores within the republishing tolerance."""

    def is_equivalent(key):
        expected_scores, actual_scores = (
            decode_accepted_scores(expected[key]),
            decode_accepted_scores(actual[key]),
        )
        return expected_scores.keys() == actual_scores.keys() and all(
            abs(expected_scores[f] - actual_scores[f]) <= SCORE_TOLERANCE for f in expected_scores
        )

    return sum(map(is_equivalent, expected.keys() & actual.keys())) / len(expected.keys() | actual.keys())


def read_results(arguments):
    """Return the saved results for `arguments.size`, keyed by workload, batch size and implementation."""
    runs = defaultdict(list)
    for result in map(json.loads, arguments.results.read_text().splitlines()):
        if result["size"] == arguments.size:
            runs[result["workload"], result["batch"], result["implementation"]].append(result)
    return runs


def run_missing_measurements(arguments, workload, batch, bootstrap):
    completed = read_results(arguments)
    pending = [
        implementation
        for repeat, implementation in product(range(arguments.repeats), arguments.implementations)
        if repeat >= len(completed[workload, batch, implementation])
    ]
    if not pending:
        return
    source, reference_verdicts = (
        EncodedWorkload(WORKLOADS[workload](arguments.data, arguments.size), batch),
        None,
    )
    for implementation in pending:
        usage, verdicts = run_implementation(implementation, source, bootstrap)
        result = {
            "size": arguments.size,
            "workload": workload,
            "batch": batch,
            "implementation": implementation,
        }
        result |= {
            "answers": source.answer_count,
            **{name: round(item, 3) for name, item in usage._asdict().items()},
        }
        if implementation == "uniform":
            reference_verdicts = verdicts
        elif implementation in PEERS:
            reference_verdicts = reference_verdicts or run_implementation("uniform", source, bootstrap)[1]
            result["agreement"] = compute_agreement(reference_verdicts, verdicts)
        print(line := json.dumps(result), file=sys.stderr, flush=True)
        with arguments.results.open("a") as output:
            print(line, file=output)


def print_summary(arguments):
    """Print the result tables and return the minimum agreement."""
    runs, rates, min_agreement = read_results(arguments), defaultdict(dict), 1
    print_table_header(
        f"Medians, for {arguments.size:,} answers",
        *(
            "Workload",
            "Answers per record",
            "Implementation",
            "Runs",
            "Answers/s",
            "CPU s",
            "Peak MiB",
            "Verdicts agree",
        ),
    )
    for workload, batch, implementation in product(
        arguments.workloads, arguments.batches, arguments.implementations
    ):
        if not (results := runs[workload, batch, implementation]):
            continue
        rates[workload, batch][implementation] = rate = median(
            item["answers"] / item["seconds"] for item in results
        )
        cpu, peak = (median(item[name] for item in results) for name in ("cpu_seconds", "peak_mib"))
        agreement = min(item.get("agreement", 1) for item in results)
        min_agreement, agreement_text = (
            min(min_agreement, agreement),
            f"{agreement:.2%}" if implementation in PEERS else "",
        )
        print_row(
            workload,
            batch,
            implementation,
            len(results),
            f"{rate:,.0f}",
            f"{cpu:.1f}",
            round(peak),
            agreement_text,
        )

    peer_groups = {"the faster Python peer": ["quix", "bytewax"], "Kafka Streams": ["kafka-streams"]}
    pairs = list(product(peer_groups, METHODS))
    print_table_header(
        "Ratios of answers/s",
        "Workload",
        "Answers per record",
        *(f"`{method}` / {peer_group}" for peer_group, method in pairs),
    )
    for configuration, rate in rates.items():
        best = {
            peer_group: max(rate.get(name, 0) for name in names) for peer_group, names in peer_groups.items()
        }
        print_row(
            *configuration,
            *(
                f"{rate[method] / best[peer_group]:.2f}" if method in rate and best[peer_group] else ""
                for peer_group, method in pairs
            ),
        )
    return min_agreement


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_argument = parser.add_argument
    add_argument("data", type=Path, help="directory that contains tac/2013")
    add_argument(
        "--size", type=int, default=1_000_000, help="answers; `revised` rounds up to whole copies of TAC 2013"
    )
    add_argument("--repeats", type=int, default=3, help="with 0, only summarise --results")
    add_argument("--workloads", nargs="+", choices=WORKLOADS, default=PEER_WORKLOADS)
    add_argument("--batches", nargs="+", type=int, default=[1, 100], metavar="N", help="answers per record")
    add_argument("--implementations", nargs="+", choices=IMPLEMENTATIONS, default=IMPLEMENTATIONS)
    add_argument(
        "--results",
        type=Path,
        default=CACHE / time.strftime("speed-%Y%m%d-%H%M%S.jsonl"),
        help="JSON Lines, one run per line; existing runs are skipped (default: a new file)",
    )
    arguments = parser.parse_args()
    arguments.results.parent.mkdir(parents=True, exist_ok=True)
    arguments.results.touch()
    if arguments.repeats:
        if missing_peers := [
            name
            for name in arguments.implementations
            if name in PEERS and not (CACHE / name / "installed").exists()
        ]:
            parser.error("first run: make " + " ".join(f".cache/{name}/installed" for name in missing_peers))
        print(f"To resume after an interruption, add --results {arguments.results}", file=sys.stderr)
        broker_properties = {"log.segment.delete.delay.ms": 0}
        with tempfile.TemporaryDirectory() as directory, Broker(Path(directory), broker_properties) as broker:
            for workload, batch in product(arguments.workloads, arguments.batches):
                run_missing_measurements(arguments, workload, batch, broker.bootstrap)
    if (min_agreement := print_summary(arguments)) < MIN_AGREEMENT:
        sys.exit(
            f"Only {min_agreement:.2%} of a peer's verdicts agree with consense, so the results are not comparable."
        )


if __name__ == "__main__":
    main()
