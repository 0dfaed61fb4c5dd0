"""Measures end-to-end verdict latency under a constant load, and the CPU use of an idle worker.

A key's deadline is its last answer's scheduled send time plus the gap, so latency includes ingestion.
"""

import argparse
import math
import random
import subprocess
import tempfile
import threading
import time
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

import measure
import msgspec
import numpy as np
import workloads
from broker import Broker
from measure import CONSENSE_COMMAND
from report import print_row, print_table_header
from speed_input import EncodedWorkload
from speed_run import run_implementation

from consense.stream.kafka.client.producer import Producer
from consense.stream.kafka.client.types import Connection

TICK_S = 0.02
PARTITIONS = 8


class MessageHeader(msgspec.Struct, gc=False):
    entity: str
    slot: str
    closed_by: str = ""


decode_header = msgspec.json.Decoder(MessageHeader).decode


def interleave_entities(answers):
    """Reorder `answers` so that ten entities are active at a time and windows expire at a constant rate."""
    rng, entity_indices = random.Random(0), {}
    return iter(
        sorted(
            answers,
            key=lambda item: (
                entity_indices.setdefault(decode_header(item).entity, len(entity_indices)) + 10 * rng.random()
            ),
        )
    )


def build_schedule(answers, rate, batch):
    """Return (send time, records) pairs and each key's last send time, in seconds from 0.

    Args:
        answers: Iterator of JSON answers.
        rate: Answers per second.
        batch: Answers per record.
    """
    ticks, last_send_times, sent_count = [], {}, 0
    while chunk := list(islice(answers, batch * math.ceil(rate * TICK_S / batch))):
        last_send_times |= {(item.entity, item.slot): sent_count / rate for item in map(decode_header, chunk)}
        arrays = (b"[%s]" % b",".join(chunk[start : start + batch]) for start in range(0, len(chunk), batch))
        ticks.append((sent_count / rate, [(None, value) for value in (arrays if batch > 1 else chunk)]))
        sent_count += len(chunk)
    return ticks, last_send_times


def send_schedule(ticks, bootstrap, topic):
    """Send `ticks` to `topic`. Return the start time and the maximum lag behind the schedule in seconds."""
    with closing(Producer(Connection(bootstrap))) as producer:
        started, max_lag_s = time.monotonic(), 0
        for index, (send_time, records) in enumerate(ticks):
            time.sleep(max(0, started + send_time - time.monotonic()))
            producer.send(topic, records, partition=index % PARTITIONS)
            max_lag_s = max(max_lag_s, time.monotonic() - started - send_time)
        producer.commit()
    return started, max_lag_s


@contextmanager
def run_in_background(*command, **options):
    with measure.start_process(*command, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def record_close_times(lines, close_events):
    """Store the receive time and `closed_by` of each key's last window in `close_events`."""
    for verdict in map(decode_header, lines):
        # A rescore by the record that closes a window replaces that window's verdict.
        if (
            verdict.closed_by not in ("sweep", "sibling")
            or (verdict.entity, verdict.slot) not in close_events
        ):
            close_events[verdict.entity, verdict.slot] = time.monotonic(), verdict.closed_by


def measure_idle_cpu(worker, broker, prefix, seconds):
    """Return the worker's CPU utilization in the first interval of `seconds` without journal growth."""

    def get_journal_bytes():
        return sum(path.stat().st_size for path in broker.directory.glob(f"data/{prefix}.journal-*/*.log"))

    while True:
        size, initial_cpu_seconds = get_journal_bytes(), measure.read_cpu_seconds(worker)
        time.sleep(seconds)
        if worker.poll() is not None:
            raise RuntimeError(f"the worker exited with status {worker.returncode}")
        if get_journal_bytes() == size:
            return (measure.read_cpu_seconds(worker) - initial_cpu_seconds) / seconds


def measure_latency(method, rate, arrival_pattern, arguments, broker, directory):
    [answers] = workloads.WORKLOADS[arguments.workload](arguments.data, round(rate * arguments.seconds))
    ticks, last_send_times = build_schedule(
        interleave_entities(answers) if arrival_pattern == "even" else answers, rate, arguments.batch
    )
    prefix, close_events = f"latency-{method}-{arrival_pattern}", {}
    worker_command = (
        *CONSENSE_COMMAND,
        "run",
        "--bootstrap",
        broker.bootstrap,
        "--prefix",
        prefix,
        "--method",
        method,
    )
    kcat = "kcat", "-b", broker.bootstrap, "-t", f"{prefix}.verdicts", "-Cqu", "-o", "beginning"
    kcat += "-X", "isolation.level=read_committed", "-X", "fetch.wait.max.ms=50"
    with run_in_background(
        *worker_command, "--gap", arguments.gap, "--state-dir", directory / prefix, stderr=subprocess.PIPE
    ) as worker:
        next(line for line in worker.stderr if b"holding" in line)
        with run_in_background(*kcat, stdout=subprocess.PIPE) as reader:
            thread = threading.Thread(
                target=record_close_times, args=(reader.stdout, close_events), daemon=True
            )
            thread.start()
            time.sleep(2)
            started, max_lag_s = send_schedule(ticks, broker.bootstrap, f"{prefix}.answers")
            idle = measure_idle_cpu(worker, broker, prefix, max(arguments.idle, 2 * arguments.gap))
            reader.terminate()
            thread.join()
    assert close_events.keys() == last_send_times.keys(), "some keys have no verdict"
    # Windows closed early by a full buffer have no deadline.
    delays = np.array(
        [
            received_at - started - last_send_times[key] - arguments.gap
            for key, (received_at, closed_by) in close_events.items()
            if closed_by == "gap"
        ]
    )
    seconds = (f"{item:.2f}" for item in (*np.percentile(delays, [50, 99, 100]), max_lag_s))
    counts = (f"{item:,}" for item in (rate, len(delays), len(last_send_times) - len(delays)))
    print_row(f"`{method}`", arrival_pattern, *counts, f"{np.mean(delays <= 1):.1%}", *seconds, f"{idle:.1%}")


def measure_half_peak_rate(method, arguments, broker):
    source = EncodedWorkload(
        workloads.WORKLOADS[arguments.workload](arguments.data, 1_000_000), arguments.batch
    )
    return int(
        round(source.answer_count / run_implementation(method, source, broker.bootstrap)[0].seconds / 2, -2)
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains tac/2013")
    parser.add_argument(
        "loads", nargs="+", metavar="METHOD[=RATE]", help="answers per second (default: half of peak)"
    )
    parser.add_argument("--workload", choices=["tac", "sparse"], default="tac")
    parser.add_argument("--paces", nargs="+", choices=["even", "bursts"], default=["even", "bursts"])
    parser.add_argument("--seconds", type=float, default=60, help="load duration")
    parser.add_argument("--batch", type=int, default=100, help="answers per record")
    parser.add_argument(
        "--gap", type=float, default=3, help="window gap in seconds; open windows must fit in the buffer"
    )
    parser.add_argument("--idle", type=float, default=30, help="seconds to measure the idle worker")
    arguments = parser.parse_args()
    print_table_header(
        f"From deadline to reader: {arguments.workload}, {arguments.batch} per record, a gap of {arguments.gap:g} s",
        *(
            "Method",
            "Deadlines",
            "Answers/s",
            "Verdicts",
            "Closed early",
            "Within 1 s",
            "p50, s",
            "p99, s",
        ),
        *("Max, s", "Sender's lag, s", "Idle CPU"),
    )
    with tempfile.TemporaryDirectory() as directory, Broker(Path(directory) / "broker") as broker:
        for method, _, rate_text in (load.partition("=") for load in arguments.loads):
            rate = int(rate_text) if rate_text else measure_half_peak_rate(method, arguments, broker)
            for arrival_pattern in arguments.paces:
                measure_latency(method, rate, arrival_pattern, arguments, broker, Path(directory))


if __name__ == "__main__":
    main()
