"""The router, on input that could block its partition."""

import random
from contextlib import closing

import pytest
from helpers import encode_messages, make_answer

from consense.core.schema.limits import Limits, Rejection
from consense.stream import helper_process
from consense.stream.config import load_pipeline_config
from consense.stream.engine.journal import decode_record
from consense.stream.kafka.client.record_batch import (
    BatchBuilder,
    BatchReader,
    FetchedRecords,
    encode_headers,
)
from consense.stream.kafka.dead_letters.codec import encode_dead_letters
from consense.stream.kafka.topics import Topics
from consense.stream.kafka.worker import router as router_module
from consense.stream.kafka.worker.router import Router
from consense.stream.kafka.worker.transaction import Transaction

TOPICS = Topics.from_prefix("test")
SOURCE = TOPICS.answers, 0


def route_values(values, max_record_bytes=1_000_000):
    builder = BatchBuilder(1 << 30)
    builder.extend([(None, value) for value in values], 0, encode_headers([]))
    builder.close()
    transaction = Transaction(TOPICS, max_record_bytes)
    pipeline_config = load_pipeline_config(limits=Limits(answer_bytes=2 << 20))
    router = Router(pipeline_config, 1, max_record_bytes, FetchedRecords.list_timestamps_ms, lambda *_: None)
    router.route_inputs([BatchReader(SOURCE, 0, builder.buffer()).read(1)], transaction, wait=True)
    router.close()
    return transaction


@pytest.mark.parametrize("limit", [16_000, 60_000, 1_000_000])
def test_answer_too_large_for_a_journal_record_is_rejected(limit):
    sizes = range(0, limit + 1, limit // 40)
    transaction = route_values(
        encode_messages(*(make_answer("x", entity="𝔸" * 1024, evidence="x" * size) for size in sizes)), limit
    )
    assert transaction.offsets == {SOURCE: len(sizes)} and list(transaction.rejection_counts) == ["too_large"]
    assert max(len(value) for _, value in transaction.journal[0]) <= limit


def test_arrays_of_invalid_messages_are_split_across_transactions():
    transaction = route_values([b"[%s1]" % (b" 1," * 100_000)] * 10)
    assert transaction.offsets == {SOURCE: 2} and transaction.rejection_counts.total() == 200_002


@pytest.mark.parametrize("size", [980_000, 999_999, 1_000_001])
def test_a_dead_letter_fits_with_the_longest_key_and_headers(size):
    rejection = Rejection("unknown_slot", "𝔸" * 2500, b"x" * size)
    [dead_letter] = encode_dead_letters(
        [rejection], ("t" * 249, 2**31), 2**63, b"k" * 5000, rejection.record, 1_000_000
    )
    assert (
        len(dead_letter.key) + len(dead_letter.value) + len(encode_headers(dead_letter.headers)) <= 1_000_000
    )
    assert (dead_letter.value == rejection.record) == (size == 980_000)


@pytest.mark.parametrize("seed", range(3))
def test_pipelined_routing_reads_every_record_once_and_in_order(seed, monkeypatch):
    monkeypatch.setattr(helper_process, "MIN_TOTAL_BYTES", 0)
    monkeypatch.setattr(helper_process.os, "process_cpu_count", lambda: 2)
    monkeypatch.setattr(router_module, "MIN_HELPER_BYTES", 1)
    rng, batches, positions = random.Random(seed), {}, {}
    for index in range(2):
        # Every tenth batch has more invalid records than a transaction may have.
        values = [
            [b"?"] * 9000
            if number % 10 == 5
            else encode_messages(*(make_answer(f"{number} {row}", entity=str(index)) for row in range(50)))
            for number in range(30)
        ]
        batches[TOPICS.answers, index], positions[TOPICS.answers, index] = values, 0

    def poll_partition(partition):
        start = 0
        for values in batches[partition]:
            if positions[partition] < start + len(values):
                builder = BatchBuilder(1 << 30)
                builder.extend([(None, value) for value in values], 0, encode_headers([]))
                builder.close()
                fetched = BatchReader(
                    partition, positions[partition], start.to_bytes(8) + builder.buffer()[8:]
                ).read(1)
                positions[partition] = fetched.next_offset
                return fetched
            start += len(values)
        return None

    fillers, dead_letter_count, offsets, was_busy = {"0": [], "1": []}, 0, {}, False
    with closing(
        Router(load_pipeline_config(), 1, 1_000_000, FetchedRecords.list_timestamps_ms, positions.__setitem__)
    ) as router:
        router._helper.submit(router_module._route_records, [], 1)
        router._helper._startup.result()
        while (
            fetches := [*filter(None, map(poll_partition, rng.sample(list(batches), 2)))]
        ) or router.is_busy:
            router.route_inputs(fetches, transaction := Transaction(TOPICS, 1_000_000), wait=not fetches)
            for _, value in transaction.journal.get(0, ()):
                for row in decode_record(value).decode_messages().to_pylist():
                    fillers[row["entity"]].append(row["filler"])
            dead_letter_count += len(transaction.dead_letters)
            offsets |= transaction.offsets
            was_busy |= router.is_busy
    expected = [f"{number} {row}" for number in range(30) if number % 10 != 5 for row in range(50)]
    assert was_busy and fillers == {"0": expected, "1": expected}
    assert dead_letter_count == 2 * 3 * 9000 and offsets == dict.fromkeys(batches, len(expected) + 3 * 9000)
