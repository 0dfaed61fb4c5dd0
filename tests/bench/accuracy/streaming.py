"""Workers that learn online from a real broker, compared with `validate` on the same files."""

import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
from measure import CONSENSE_COMMAND, start_process  # Also adds the directory of `broker` to sys.path.

# isort: split
from broker import Broker
from helpers import run_consense
from report import format_change, print_row, print_table_header

from accuracy.benchmark import train_held_out_model
from accuracy.extraction import load_extraction_set
from consense.core.schema.messages import Verdict

PARTITION_COUNT, WORKER_COUNT = 8, 2
GAP_S = 0.5
REPLAY_DURATION_S = 10
"""Long enough, relative to `GAP_S`, that most windows close while the weights are still being learned."""
TIMEOUT_S = 600


@contextmanager
def run_workers(directory, *options):
    """Yield each worker's process and log path. On exit, wait for every worker to return status 0."""
    with ExitStack() as stack:
        workers = []
        for index in range(WORKER_COUNT):
            command = *CONSENSE_COMMAND, "run", "--state-dir", directory / str(index), *options
            log_path = directory / f"{index}.log"
            with log_path.open("w") as log_file:
                process = stack.enter_context(start_process(*command, stderr=log_file))
            stack.callback(process.kill)
            workers.append((process, log_path))
        yield workers
        for process, log_path in workers:
            assert process.wait(TIMEOUT_S) == 0, log_path.read_text()


def wait_for_assignment(workers):
    deadline = time.monotonic() + TIMEOUT_S
    for process, log_path in workers:
        while "journal partitions" not in log_path.read_text():
            assert process.poll() is None and time.monotonic() < deadline, log_path.read_text()
            time.sleep(0.2)


def validate_offline_and_streaming(broker, directory, data_set):
    """Return the verdicts of `validate`, and those exported after replaying `data_set` through `broker`."""
    directory.mkdir()
    model_path = directory / "model.json"
    model_path.write_bytes(train_held_out_model(data_set).to_json())
    schema_options = ("--schema", data_set.schema_path) if data_set.schema_path else ()
    input_arguments = *data_set.input_arguments, *schema_options
    kafka_options = "--bootstrap", broker.bootstrap, "--prefix", directory.name
    worker_options = "--model", model_path, "--partitions", PARTITION_COUNT, "--gap", GAP_S
    worker_options += *kafka_options, *schema_options
    with run_workers(directory, *worker_options) as workers:
        wait_for_assignment(workers)
        rate = len(data_set.answers) / REPLAY_DURATION_S
        run_consense("replay", *input_arguments, *kafka_options, "--rate", rate)
        for process, _ in workers:
            process.terminate()
    with run_workers(directory, *worker_options, "--until-idle"):
        pass
    commands = ("validate", *input_arguments, "--model", model_path), ("export", *kafka_options)
    return [msgspec.json.Decoder(Verdict).decode_lines(run_consense(*command).stdout) for command in commands]


def print_tables(benchmark):
    data_sets = benchmark.load_year("2013"), *map(benchmark.load_fusion_set, ("web", "mmlu-pro"))
    data_sets += (load_extraction_set(benchmark.data_directory, "tacred"),)
    with tempfile.TemporaryDirectory() as directory, Broker(Path(directory, "broker")) as broker:
        title = f"Through Kafka: {PARTITION_COUNT} partitions, {WORKER_COUNT} workers, online learning"
        print_table_header(title, "", "`validate`", "`export`", "Difference")
        for data_set in data_sets:
            outputs = validate_offline_and_streaming(broker, Path(directory, data_set.name), data_set)
            scores = list(map(data_set.compute_main_metric, outputs))
            print_row(f"{data_set.title}, {data_set.metric_name}", *scores, format_change(*scores))
