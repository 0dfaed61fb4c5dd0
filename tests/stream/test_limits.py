"""Boundary tests of each limit, on files and through a worker, under a memory limit.

The slowest limits are lowered. `FULL_LIMITS=1 pytest -s` tests the defaults, and prints time and memory.
"""

import json
import os
import re
import resource
import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import pytest
from deployment_fixture import DeploymentFixture, wait_until
from helpers import CONSENSE_COMMAND, encode_messages, make_answer, make_assessment

from consense.core.ingest.answer_table import join_lines
from consense.core.schema.limits import MAX_DEPTH, Limits
from consense.core.schema.slots import TAC_SLOTS

USE_DEFAULT_LIMITS = bool(os.environ.get("FULL_LIMITS"))
LIMITS = Limits() if USE_DEFAULT_LIMITS else Limits(key_answers=5000, key_bytes=4 << 20, systems=4000)
MEMORY_BYTES, TIMEOUT_S = 1536 << 20, 240
BROKER_BYTES = 2**20 + 12
"""Kafka's default `message.max.bytes`, which includes the 72 bytes of batch overhead."""
CUSTOM_SLOTS = [f"slot{n}" for n in range(1000)]


class Scenario(NamedTuple):
    records: list[bytes]
    rejection_counts: dict[str, int]
    retained_counts: dict[str, int]
    """Expected number of retained answers, by entity."""
    assessments: tuple[bytes, ...] = ()


def make_sized_answer(size, **fields):
    [base_record] = encode_messages(make_answer("x", evidence="", **fields))
    return encode_messages(
        make_answer("x", evidence=("x word " * size)[: size - len(base_record)], **fields)
    )[0]


def make_nested_answer(depth, entity):
    [base_record] = encode_messages(make_answer("x", entity=entity))
    return base_record[:-1] + b',"more":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


def make_word(number):
    return "".join("bcdfghjklm"[int(digit)] + "a" for digit in str(number)).title()


def make_message_limit_scenario():
    chars, size = LIMITS.filler_chars, LIMITS.answer_bytes
    # Repeated tokens trigger excessive backtracking in inefficient regular expressions.
    repetitive_fillers = [
        (token * chars)[: chars - 1] + "x" for token in ("𝔸", "1,", "a.", "&amp;", "- ", "a@", "\u0301")
    ]
    valid_records = [
        *encode_messages(
            *(make_answer(text, f"s{n}", entity="under") for n, text in enumerate(repetitive_fillers))
        ),
        *encode_messages(make_answer("x", "s" * 1024, entity="under")),
        make_sized_answer(size, entity="under"),
        make_nested_answer(MAX_DEPTH, "under").replace(b'"a"', b'"deep"'),
    ]
    invalid_records = [
        *encode_messages(
            make_answer("x" * (chars + 1), entity="over"), make_answer("x", "s" * 1025, entity="over")
        ),
        *(make_sized_answer(size_bytes, entity="over") for size_bytes in (size + 1, 900_000)),
        *(make_nested_answer(depth, "over") for depth in (MAX_DEPTH + 1, 30_000)),
        b"[" * 500_000,
        b"{oops",
        b"x" * (BROKER_BYTES - 72),
    ]
    array = [make_answer("x", f"s{n}", 7 if n == 50 else 1, entity="array") for n in range(100)]
    return Scenario(
        [*valid_records, *invalid_records, *encode_messages(array)],
        {"too_large": 4, "invalid_field": 2, "too_deep": 3, "bad_json": 1},
        {"under": len(valid_records), "over": 0, "array": 99},
    )


def make_key_limit_scenario():
    fillers, answers, max_size_count = (
        LIMITS.key_fillers,
        LIMITS.key_answers,
        LIMITS.key_bytes // LIMITS.answer_bytes,
    )
    # Each word occurs in the maximum number of names for which variant clustering still uses it.
    names = [
        f"{make_word(n // 40)} {make_word(100 + n % 50)} {make_word(1000 + n % 51)}"
        for n in range(fillers + 1)
    ]
    provenance = [{"doc": "D", "start": 1, "end": 9}]
    small_answers = [
        make_answer(name, f"s{n}", slot="per:spouse", entity="fillers") for n, name in enumerate(names)
    ]
    small_answers += [
        make_answer(names[n % fillers], f"s{n // fillers}", entity="answers", provenance=provenance)
        for n in range(answers + 1)
    ]
    large_answers = [
        make_sized_answer(LIMITS.answer_bytes, system=f"s{n}", entity="bytes") for n in range(max_size_count)
    ]
    return Scenario(
        [
            *encode_messages(*small_answers),
            *large_answers,
            *encode_messages(make_answer("x", "last", entity="bytes")),
        ],
        {"key_full": 3},
        {"fillers": fillers, "answers": answers, "bytes": max_size_count},
    )


def make_system_limit_scenario(entities, slots):
    """Return one answer from each of `LIMITS.systems + 1` systems, and one assessment for each key."""
    keys = [
        {"entity": f"e{n % entities}", "slot": slots[n // entities % len(slots)]}
        for n in range(LIMITS.systems + 1)
    ]
    answers = [make_answer(make_word(n % 7), f"s{n}" if n else "a", **key) for n, key in enumerate(keys)]
    assessments = {json.dumps(make_assessment(make_word(0), True, **key)).encode() for key in keys}
    retained_counts = {"e0": LIMITS.systems} if entities == 1 else {}
    return Scenario(
        encode_messages(*answers), {"too_many_systems": 1}, retained_counts, tuple(sorted(assessments))
    )


SCENARIOS = {
    "messages": make_message_limit_scenario,
    "large keys": make_key_limit_scenario,
    "systems on one key": lambda: make_system_limit_scenario(1, ["per:spouse"]),
    "systems on many keys": lambda: make_system_limit_scenario(LIMITS.systems // 100, sorted(TAC_SLOTS)),
    "systems on one entity": lambda: make_system_limit_scenario(1, CUSTOM_SLOTS),
}


@pytest.fixture(params=SCENARIOS)
def scenario(request):
    return SCENARIOS[request.param]()


@pytest.fixture
def settings(tmp_path):
    (tmp_path / "schema").write_text("".join(f'[slots.{name}]\nvalues = "list"\n' for name in CUSTOM_SLOTS))
    limits = [f"--max-{name.replace('_', '-')}={getattr(LIMITS, name)}" for name in LIMITS.__struct_fields__]
    return ["--schema", tmp_path / "schema", *limits]


@contextmanager
def run_with_memory_limit(log, *arguments):
    """Run consense under `MEMORY_BYTES`. Yield a function that returns whether it is running, and the process."""
    started, peak = time.monotonic(), "?"

    def set_memory_limit():
        # Unlike RLIMIT_AS, RLIMIT_DATA excludes address space that threads reserve without using.
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))

    def is_running():
        nonlocal peak
        with suppress(OSError, TypeError):
            peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) >> 10
        return process.poll() is None

    with log.open("w") as errors:
        environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        command = [*CONSENSE_COMMAND, *map(str, arguments)]
        process = subprocess.Popen(command, stderr=errors, preexec_fn=set_memory_limit, env=environment)
    try:
        yield is_running, process
    finally:
        process.kill()
        process.wait()
        print(f" {arguments[0]}: {time.monotonic() - started:.1f} s, {peak} MiB")


def assert_retained_answers(verdicts, scenario):
    retained_counts = Counter()
    for verdict in map(json.loads, verdicts.splitlines()):
        for filler in verdict["fillers"] + verdict["rejected"]:
            assert 0 <= filler["score"] <= 1
            retained_counts[verdict["entity"]] += len(filler["systems"])
    assert retained_counts["afterwards"] == 1
    assert {
        entity: retained_counts[entity] for entity in scenario.retained_counts
    } == scenario.retained_counts


def test_limits_on_files(scenario, settings, tmp_path):
    (tmp_path / "in").write_bytes(
        join_lines([*scenario.records, *encode_messages(make_answer("x", entity="afterwards"))])
    )
    (tmp_path / "key").write_bytes(join_lines(scenario.assessments))
    files = tmp_path / "in", "--assessments", tmp_path / "key", "-o", tmp_path / "out"
    with run_with_memory_limit(tmp_path / "log", "validate", *files, *settings) as (is_running, process):
        wait_until(lambda: not is_running(), TIMEOUT_S)
    log = (tmp_path / "log").read_text()
    assert process.returncode == 1 and f" {sum(scenario.rejection_counts.values())} bad row" in log, log[
        -2000:
    ]
    assert_retained_answers((tmp_path / "out").read_text(), scenario)


def test_limits_through_worker(scenario, settings, broker, prefix, tmp_path):
    deployment = DeploymentFixture(broker, prefix, tmp_path)
    run = (
        "run",
        *deployment.connection_arguments,
        "--state-dir",
        tmp_path / "state",
        "--partitions",
        1,
        "--gap",
        0.3,
        *settings,
    )

    def wait_while_running(condition):
        def check_condition():
            assert is_running(), deployment.read_log()[-2000:]
            return condition()

        return wait_until(check_condition, TIMEOUT_S)

    def read_dead_letter_headers():
        headers = [
            dict(zip(record["headers"][::2], record["headers"][1::2]))
            for record in deployment.read_records("dead-letters")
        ]
        return len(headers) >= sum(scenario.rejection_counts.values()) and headers

    def has_verdict(entity):
        return (
            entity.encode() in deployment.run_kcat("verdicts", "-Ce", "-f%k", "-Xfetch.wait.max.ms=10").stdout
        )

    with run_with_memory_limit(tmp_path / "state.log", *run) as (is_running, process):
        wait_while_running(lambda: "holding" in deployment.read_log())
        deployment.produce(encode_messages(make_answer("x", entity="before")))
        wait_while_running(lambda: has_verdict("before"))
        deployment.produce(scenario.assessments, topic="assessments")
        deployment.produce(scenario.records, f"-Xmessage.max.bytes={2 * BROKER_BYTES}", "-Xbatch.size=500000")
        wait_while_running(read_dead_letter_headers)
        deployment.produce(encode_messages(make_answer("x", entity="afterwards")))
        wait_while_running(lambda: has_verdict("afterwards"))
        process.terminate()
        assert process.wait(TIMEOUT_S) == 0
    assert deployment.read_log().count("holding") == 1 and "WARNING" not in deployment.read_log(), (
        deployment.read_log()
    )
    assert Counter(headers["reason"] for headers in read_dead_letter_headers()) == scenario.rejection_counts
    truncated_count = sum("cut from" in headers.get("altered", "") for headers in read_dead_letter_headers())
    assert truncated_count == sum(len(record) > 1_000_000 for record in scenario.records)
    assert_retained_answers(deployment.run_command("export").stdout, scenario)
