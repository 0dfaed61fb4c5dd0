"""Measures verdict latency during a graceful rolling restart of three brokers with replication 3.

A key's deadline is its answers' scheduled send time plus the gap, so latency includes the stalls of the
benchmark's producer and reader. Exits with status 1 if a verdict is later than `MAX_DELAY_S`.
"""

import argparse
import subprocess
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import msgspec
import numpy as np
from latency import TICK_S, decode_header, run_in_background, send_schedule
from measure import CONSENSE_COMMAND
from report import print_row, print_table_header

# isort: split
from cluster import Cluster
from deployment_fixture import wait_until

from consense.stream.kafka.client.internals.cluster_connection import ClusterConnection
from consense.stream.kafka.client.types import Connection

PREFIX = "rolling"
TOPICS = (
    *(f"{PREFIX}.{name}" for name in ("answers", "journal", "verdicts")),
    "__consumer_offsets",
    "__transaction_state",
)
SLOT, SYSTEM_COUNT = "per:title", 10
GAP_S, PAUSE_S, MAX_DELAY_S, DRAIN_TIMEOUT_S = 3, 5, 5, 30


def generate_ticks(send_times, stop):
    """Yield (send time, records) for one new key per tick until `stop` is set. Fills `send_times` by key."""
    for tick in count():
        if stop.is_set():
            return
        entity = f"entity-{tick}"
        answers = [
            {"entity": entity, "slot": SLOT, "system": f"system-{index}", "filler": f"title {index % 3}"}
            for index in range(SYSTEM_COUNT)
        ]
        send_times[entity, SLOT] = tick * TICK_S
        yield tick * TICK_S, [(None, msgspec.json.encode(answers))]


def record_read_times(lines, first_read_times):
    """Store the receive time of each key's first verdict in `first_read_times`."""
    for verdict in map(decode_header, lines):
        first_read_times.setdefault((verdict.entity, verdict.slot), time.monotonic())


def is_fully_replicated(cluster):
    """Return whether every node is an in-sync replica of every partition of `TOPICS`."""
    with closing(ClusterConnection(Connection(cluster.bootstrap), None).start()) as connection:
        topics = connection.call_with_retries(lambda: connection.fetch_metadata(TOPICS), "read metadata")
    return len(topics) == len(TOPICS) and all(
        len(partition.isr_nodes) == len(cluster.nodes)
        for topic in topics.values()
        for partition in topic.partitions
    )


def restart_nodes(cluster):
    """Restart the nodes in turn. Return the `time.monotonic()` value at which each restart began."""
    start_times = []
    time.sleep(2 * PAUSE_S)
    for node in cluster.nodes.values():
        start_times.append(time.monotonic())
        node.stop()
        node.start()
        wait_until(lambda: is_fully_replicated(cluster), pause_s=1)
        time.sleep(PAUSE_S)
    return start_times


def measure_delays(cluster, state_directory):
    """Return each verdict's delay in seconds, and the number of restarts begun before it was read."""
    worker_command = *CONSENSE_COMMAND, "run", "--bootstrap", cluster.bootstrap, "--prefix", PREFIX
    kcat = "kcat", "-b", cluster.bootstrap, "-t", f"{PREFIX}.verdicts", "-CquE", "-o", "beginning"
    kcat += "-X", "isolation.level=read_committed", "-X", "fetch.wait.max.ms=50"
    send_times, first_read_times, stop = {}, {}, threading.Event()
    with run_in_background(*worker_command, "--gap", GAP_S, "--state-dir", state_directory):
        wait_until(lambda: is_fully_replicated(cluster), pause_s=1)
        with ThreadPoolExecutor() as executor, run_in_background(*kcat, stdout=subprocess.PIPE) as reader:
            recorder = executor.submit(record_read_times, reader.stdout, first_read_times)
            time.sleep(PAUSE_S)
            ticks = generate_ticks(send_times, stop)
            sender = executor.submit(send_schedule, ticks, cluster.bootstrap, f"{PREFIX}.answers")
            try:
                restart_times = restart_nodes(cluster)
            finally:
                stop.set()
            started, _ = sender.result()
            with suppress(AssertionError):
                wait_until(lambda: len(first_read_times) == len(send_times), timeout_s=DRAIN_TIMEOUT_S)
        recorder.result()
    if missing_keys := [key for key in send_times if key not in first_read_times]:
        raise RuntimeError(
            f"{len(missing_keys)} of {len(send_times)} keys have no verdict: {missing_keys[:5]}"
        )
    read_times = np.array([first_read_times[key] for key in send_times])
    deadlines = started + np.array(list(send_times.values())) + GAP_S
    return read_times - deadlines, np.searchsorted(restart_times, read_times)


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as directory, Cluster(Path(directory)) as cluster:
        delays, phases = measure_delays(cluster, Path(directory) / "state")
    print_table_header(
        "From deadline to reader, during a rolling restart", "Phase", "Verdicts", "p50, s", "Maximum, s"
    )
    for phase in np.unique(phases):
        phase_delays = delays[phases == phase]
        seconds = (f"{value:.2f}" for value in np.percentile(phase_delays, [50, 100]))
        print_row(f"Restart {phase}" if phase else "Before", f"{len(phase_delays):,}", *seconds)
    if delays.max() > MAX_DELAY_S:
        raise SystemExit(f"the maximum delay of {delays.max():.2f} s exceeds {MAX_DELAY_S} s")


if __name__ == "__main__":
    main()
