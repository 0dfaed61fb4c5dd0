"""One scenario: start the workers, send the load while injecting faults, drain, and check the topics."""

import json
import random
import subprocess
import time
from contextlib import closing
from importlib import resources
from pathlib import Path

from broker import CRASH_SAFE_PROPERTIES
from helpers import CONSENSE_COMMAND

from chaos.checker import TopicReader, check_topics
from chaos.faults import FaultInjector
from chaos.load import Load
from chaos.load_producer import LoadProducer
from chaos.replay import replay_journal
from chaos.worker_pool import WorkerPool

MODEL = str(resources.files("consense.stream") / "models" / "adaptive.json")
# Compaction would remove the duplicates that the checker must detect.
BROKER_PROPERTIES = CRASH_SAFE_PROPERTIES | {"log.cleaner.min.compaction.lag.ms": 7 * 86_400_000}


def run_scenario(
    cluster,
    directory,
    *,
    answers,
    fault_types,
    seed,
    frozen,
    disabled_safeguard=None,
    session_timeout_s=4,
    partitions=8,
):
    """Run a scenario and return its `CheckReport`.

    Args:
        cluster: A running `Cluster`.
        directory: A new directory for state and logs. Its name is the topic prefix.
        answers: Number of answers to send.
        fault_types: Keys of `FAULT_TYPES`, injected in order.
        seed: Seed of the load and of the fault parameters.
        frozen: Whether to disable learning and also compare the verdicts with `validate`.
        disabled_safeguard: A key of `SAFEGUARD_PATCHES`, or None.
        session_timeout_s: Consumer group session timeout.
        partitions: Journal partition count.
    """
    directory.mkdir()
    load, prefix, started = Load(answers, seed), directory.name, time.monotonic()
    model = ["--model", MODEL, "--frozen"] if frozen else []
    arguments = ["--bootstrap", cluster.bootstrap, "--prefix", prefix, "--partitions", partitions, *model]
    arguments += ["--gap", 0.5, "--max-age", 3, "--session-timeout", session_timeout_s]

    with closing(
        WorkerPool(directory, arguments, disabled_safeguard, timeout_s=120 + answers / 1000)
    ) as pool:
        for worker in pool.workers[:2]:
            worker.start()
        pool.wait_until(pool.workers[0].has_joined, "the topics")
        injector = FaultInjector(pool, cluster, prefix, random.Random(seed), session_timeout_s, load)
        with closing(LoadProducer(load.records, cluster.bootstrap, prefix)) as producer:
            for number, fault_type in enumerate(fault_types, 1):
                producer.set_target_fraction(number / (len(fault_types) + 1))
                detail = injector.inject_fault(fault_type)
                progress = f"{time.monotonic() - started:5.0f} s {producer.sent_count:9,} records"
                print(f"{progress}  {number:3}. {fault_type}: {detail}", flush=True)
                assert producer.sent_count < len(load.records), (
                    "the load ended before the last fault: increase the answer count"
                )
            pool.wait_until(producer.poll_finished, "the rest of the load to be sent")
        pool.drain()
    print(f"{time.monotonic() - started:5.0f} s drained", flush=True)

    topics = TopicReader(cluster.bootstrap, prefix, directory)
    expected_verdicts = replay_journal(topics, partitions, Path(MODEL) if frozen else None)
    if not frozen:
        return check_topics(load, topics, partitions, expected_verdicts)
    for topic, messages in load.valid_messages.items():
        with (directory / f"{topic}.jsonl").open("wb") as output:
            output.writelines(
                message + b"\n"
                for message in messages
                if json.loads(message)["entity"] not in load.erased_entities
            )
    files = ["answers.jsonl", "--assessments", "assessments.jsonl", "-o", "validated.jsonl"]
    subprocess.run([*CONSENSE_COMMAND, "validate", *files, *model], cwd=directory, check=True, timeout=3600)
    with (directory / "validated.jsonl").open("rb") as validated:
        return check_topics(load, topics, partitions, expected_verdicts, validated)
