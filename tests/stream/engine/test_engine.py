"""Windows, revisions, rescoring and recovery, with in-memory journals."""

import operator
import random
from types import SimpleNamespace

import msgspec
import pytest
from helpers import (
    build_message_table,
    encode_messages,
    generate_synthetic_messages,
    get_accepted_fillers,
    make_answer,
    make_assessment,
    summarize_verdicts,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from consense.core.ingest.message_table import concatenate_tables
from consense.core.methods.statistics import sum_statistics
from consense.core.schema.slots import Slot
from consense.core.text.normalization import normalize_basic
from consense.stream import api
from consense.stream.config import load_pipeline_config
from consense.stream.defaults import METHOD_NAMES
from consense.stream.engine import engine, journal, statistics_exchange, store
from consense.stream.engine.engine import Engine
from consense.stream.engine.in_memory import InMemoryPipeline
from consense.stream.engine.journal import SetSystemEnabled, Windowing
from consense.stream.engine.store import Store
from consense.stream.kafka.topics import Topics
from consense.stream.kafka.worker.task import Task
from consense.stream.kafka.worker.transaction import Transaction

parametrize_methods = pytest.mark.parametrize("method", METHOD_NAMES)
KEY = "e", "per:city_of_birth"


@pytest.fixture(autouse=True)
def use_small_slices(monkeypatch):
    monkeypatch.setattr(engine, "SLICE_BYTES", 30_000)
    monkeypatch.setattr(engine, "BATCH_BYTES", 10_000)
    monkeypatch.setattr(statistics_exchange, "PART_BYTES", 700)
    monkeypatch.setattr(store, "SEGMENT_BYTES", 5000)


def train_frozen_config(method, answers, assessments):
    return load_pipeline_config(model=api.train(answers, assessments, method=method), frozen=True)


def send_in_batches(pipeline, answers, assessments=(), seed=0, batch_count=12):
    rng = random.Random(seed)
    for batch_index in range(batch_count):
        pipeline.send_messages(
            encode_messages(*answers[batch_index::batch_count]),
            encode_messages(*assessments[batch_index::batch_count]),
        )
        pipeline.advance_clock(rng.choice((0, 1, 20, 31)))


def assert_revisions_increase(verdicts):
    last_revisions = {}
    for verdict in verdicts:
        assert verdict.revision > last_revisions.get((verdict.entity, verdict.slot), -1)
        last_revisions[verdict.entity, verdict.slot] = verdict.revision


def test_window_closes_after_gap_and_late_answer_reopens_it():
    pipeline = InMemoryPipeline(load_pipeline_config("uniform", frozen=True))
    pipeline.send_messages(encode_messages(make_answer("Rome", "a"), make_answer("Rome", "b")))
    pipeline.advance_clock(29.999)
    assert pipeline.published == []
    pipeline.advance_clock(0.001)
    pipeline.send_messages(encode_messages(make_answer("Oslo", "slow")))
    pipeline.advance_clock(30)
    first, second = pipeline.published
    assert (first.closed_by, get_accepted_fillers(second), second.rejected[0].filler) == (
        "gap",
        ["Rome"],
        "Oslo",
    )
    assert second.revision > first.revision


@given(st.lists(st.tuples(st.integers(0, 12), st.sampled_from("abc")), max_size=25))
@settings(max_examples=40)
def test_window_deadlines_match_reference_timer(events):
    pipeline = InMemoryPipeline(
        load_pipeline_config("uniform", frozen=True), Windowing(gap_ms=5000, max_age_ms=11_000)
    )
    opened, updated, now = {}, {}, 0
    for delay_s, entity in [*events, (20, "a")]:
        now += delay_s
        due = {name for name in opened if now >= min(opened[name] + 11, updated[name] + 5)}
        pipeline.published.clear()
        pipeline.advance_clock(delay_s)
        assert sorted(verdict.entity for verdict in pipeline.published) == sorted(due)
        opened = {name: time for name, time in opened.items() if name not in due}
        opened.setdefault(entity, now)
        updated[entity] = now
        pipeline.send_messages(encode_messages(make_answer(str(now), entity=entity)))


def test_windows_due_within_close_interval_close_together():
    pipeline = InMemoryPipeline(load_pipeline_config("uniform", frozen=True), Windowing(gap_ms=1000))
    for index in range(200):
        pipeline.send_messages(encode_messages(make_answer("x", entity=str(index))))
        pipeline.advance_clock(0.01)
        assert len(pipeline.published) >= index - 100 - engine.MIN_CLOSE_INTERVAL_MS // 10
    assert len({verdict.revision for verdict in pipeline.published}) == 5


def test_low_input_rate_writes_few_snapshots():
    pipeline = InMemoryPipeline(load_pipeline_config("uniform"), Windowing(gap_ms=1), partitions=2)
    pipeline.send_messages(encode_messages(*generate_synthetic_messages(40)[0]))
    for index in range(100):
        pipeline.advance_clock(2)
        pipeline.send_messages(encode_messages(make_answer("x", entity=str(index))))
    records = [journal.decode_record(value) for _, value in pipeline.journals[0]]
    assert (
        2
        < sum(isinstance(record, journal.StatisticsSnapshot) and not record.part_index for record in records)
        < 25
    )


def test_buffer_limit_evicts_oldest_windows():
    pipeline = InMemoryPipeline(load_pipeline_config("uniform", frozen=True), Windowing(buffer_bytes=10_000))
    for index in range(40):
        pipeline.send_messages(encode_messages(make_answer("x", entity=f"{index:02d}")))
        assert pipeline.engines[0].windows.size_bytes <= 10_000
    closed = [(verdict.entity, verdict.closed_by) for verdict in pipeline.published]
    assert len(closed) > 15 and closed == [(f"{index:02d}", "buffer") for index in range(len(closed))]


@parametrize_methods
@pytest.mark.parametrize("partitions", [1, 3])
def test_frozen_stream_matches_offline_and_replay_is_idempotent(method, partitions):
    answers, assessments = generate_synthetic_messages(15)
    config = train_frozen_config(method, *generate_synthetic_messages(15, seed=1, teams=4))
    expected = summarize_verdicts(api.validate(answers, assessments[::9], model=config.model, frozen=True))
    pipeline = InMemoryPipeline(config, Windowing(buffer_bytes=100_000), partitions)
    for seed in (0, 1):
        send_in_batches(pipeline, answers, assessments[::9], seed)
        assert summarize_verdicts(pipeline.drain().values()) == expected
    assert_revisions_increase(pipeline.published)


@parametrize_methods
def test_disabling_system_equals_removing_its_answers(method):
    answers, assessments = generate_synthetic_messages(15)
    config = train_frozen_config(method, answers, assessments)
    pipeline = InMemoryPipeline(config, partitions=2)
    send_in_batches(pipeline, answers)
    before = summarize_verdicts(pipeline.drain().values())
    pipeline.broadcast_record(SetSystemEnabled("south_1", enabled=False))
    remaining_answers = [answer for answer in answers if answer.system != "south_1"]
    assert summarize_verdicts(pipeline.get_latest_verdicts().values()) == summarize_verdicts(
        api.validate(remaining_answers, model=config.model, frozen=True)
    )
    pipeline.broadcast_record(SetSystemEnabled("south_1", enabled=True))
    assert summarize_verdicts(pipeline.get_latest_verdicts().values()) == before


def test_reopened_and_disabled_keys_replace_their_statistics():
    answers, assessments = generate_synthetic_messages(15)
    pipeline = InMemoryPipeline(load_pipeline_config("uniform"))
    send_in_batches(pipeline, answers + answers[:300], assessments)
    pipeline.broadcast_record(SetSystemEnabled("south_1", enabled=False))
    send_in_batches(pipeline, answers[:100])
    pipeline.drain()
    remaining_answers = [answer for answer in answers if answer.system != "south_1"]
    assert (
        sum_statistics([pipeline.engines[0].learner.local_statistics]).serialize()
        == api.train(remaining_answers, assessments, method="uniform").counts
    )


@parametrize_methods
def test_partitions_converge_to_offline_result_and_stop_writing(method):
    answers, assessments = generate_synthetic_messages(40)
    pipeline = InMemoryPipeline(load_pipeline_config(method), partitions=4)
    send_in_batches(pipeline, answers, assessments[:300], batch_count=4)
    for _ in range(12):
        pipeline.advance_clock(60)
    lengths = list(map(len, pipeline.journals))
    pipeline.advance_clock(1000)
    assert list(map(len, pipeline.journals)) == lengths
    expected = api.validate(answers, assessments[:300], method=method)
    # The learning order can change the decision for a filler at the threshold, or its spelling variant.
    normalized_fillers = [
        [set(map(normalize_basic, get_accepted_fillers(v))) for v in verdicts]
        for verdicts in (pipeline.get_latest_verdicts().values(), expected)
    ]
    assert sum(map(operator.eq, *normalized_fillers)) >= 0.97 * len(expected)
    assert_revisions_increase(pipeline.published)


def test_assessments_update_weights_and_revise_earlier_verdicts():
    pipeline = InMemoryPipeline(load_pipeline_config("invrank"))
    pipeline.send_messages(
        encode_messages(
            *(make_answer(f, s, entity=e) for e in "ef" for f, s in (("Oslo", "a"), ("Rome", "b")))
        )
    )
    pipeline.advance_clock(60)
    assert get_accepted_fillers(pipeline.get_latest_verdicts()[KEY]) == ["Oslo"]
    pipeline.send_messages(
        [],
        encode_messages(
            make_assessment("Rome", True, entity="f"), make_assessment("Oslo", False, entity="f")
        ),
    )
    pipeline.advance_clock(60)
    assert (
        get_accepted_fillers(pipeline.get_latest_verdicts()[KEY]),
        pipeline.get_latest_verdicts()[KEY].closed_by,
    ) == (["Rome"], "sweep")


def replay_journal(pipeline, config, store, start, stop=None):
    """Apply offsets `start` to `stop` of partition 0. Return the engine and the verdicts of each offset."""
    resumed_engine = Engine(config, pipeline.config, 0, store)
    outputs = [
        msgspec.json.encode(resumed_engine.apply(journal.decode_record(value), offset, time_ms).verdicts)
        for offset, (time_ms, value) in list(enumerate(pipeline.journals[0]))[start:stop]
    ]
    return resumed_engine, outputs


@parametrize_methods
def test_restart_at_every_offset_is_deterministic_while_learning(method, tmp_path):
    answers, assessments = generate_synthetic_messages(8)
    config = load_pipeline_config(method)
    pipeline = InMemoryPipeline(config, Windowing(buffer_bytes=60_000), partitions=2)
    send_in_batches(pipeline, answers, assessments[::5], batch_count=6)
    pipeline.broadcast_record(SetSystemEnabled("north_1", enabled=False))
    pipeline.drain()
    _, expected = replay_journal(pipeline, config, Store(), 0)
    assert len(expected) > 25
    for offset in range(len(expected)):
        # First simulate a crash that loses four records after the checkpoint, then checkpoint one record.
        for stop in (offset + 4, offset + 1):
            store = Store(tmp_path / "store")
            resumed_engine, outputs = replay_journal(pipeline, config, store, store.offset, stop)
            assert outputs == expected[offset:stop]
            if stop == offset + 1:
                resumed_engine.checkpoint(stop)
            store.close()


def test_task_output_is_independent_of_fetch_size(tmp_path):
    answers, assessments = generate_synthetic_messages(4)
    config = load_pipeline_config()
    pipeline = InMemoryPipeline(config, Windowing(buffer_bytes=30_000))
    send_in_batches(pipeline, answers, assessments[::5], batch_count=4)
    pipeline.drain()
    log, partition = pipeline.journals[0], ("journal", 0)

    def collect_verdict_records(size):
        task = Task(partition, tmp_path / str(size), "id", config, pipeline.config)
        records = []
        for start in range(0, len(log), size):
            offsets = range(start, min(start + size, len(log)))
            fetched = SimpleNamespace(
                offsets=offsets,
                values=[log[offset][1] for offset in offsets],
                next_offset=offsets.stop,
                raise_if_oversized=lambda: None,
                get_timestamp_ms=lambda index, start=start: log[start + index][0],
            )
            task.apply_records(
                fetched, transaction := Transaction(Topics.from_prefix("t"), 10**6), float("inf")
            )
            task.committed_offset = task.position
            task.checkpoint(now=True)
            records += transaction.verdicts
        task.close()
        return records

    expected = list(map(msgspec.json.encode, pipeline.published))
    assert len(log) > 10
    for size in 1, 2, 3, 5, 8, len(log) // 2, len(log):
        assert [value for _, value in collect_verdict_records(size)] == expected


@pytest.mark.parametrize("keep_store", [True, False])
def test_reconfiguration_preserves_windows_and_republishes_verdicts(keep_store):
    answers, assessments = generate_synthetic_messages(10)
    custom_answers = [make_answer("9", slot="shoe"), make_answer("10", "b", slot="shoe")]
    old_config = load_pipeline_config("uniform", schema={"shoe": Slot("single")})
    old_pipeline = InMemoryPipeline(old_config)
    send_in_batches(old_pipeline, answers[100:] + custom_answers)
    old_pipeline.send_messages(encode_messages(*answers[:100]))
    store = Store()
    if keep_store:
        old_engine, _ = replay_journal(old_pipeline, old_config, store, 0, 9)
        old_engine.checkpoint(9)

    config = train_frozen_config("invrank", answers, assessments)
    new_pipeline = InMemoryPipeline(config, Windowing(gap_ms=1))
    new_pipeline.journals, new_pipeline.now_ms, new_pipeline.published = (
        old_pipeline.journals,
        old_pipeline.now_ms,
        old_pipeline.published,
    )
    new_pipeline.engines = [replay_journal(new_pipeline, config, store, store.offset)[0]]
    new_pipeline.advance_clock(1)
    expected = api.validate(
        answers + custom_answers, model=config.model, frozen=True, schema={"shoe": Slot("single")}
    )
    assert summarize_verdicts(new_pipeline.get_latest_verdicts().values()) == summarize_verdicts(expected)
    assert {verdict.method for verdict in new_pipeline.get_latest_verdicts().values()} == {"invrank"}
    assert_revisions_increase(new_pipeline.published)


def test_oversized_record_is_split_in_order():
    answers = [make_answer("x" * (index % 90 + 1), entity=f"e{index % 5}") for index in range(450)]
    messages = build_message_table(encode_messages(*answers), range(450))
    values = list(journal.encode_inputs(messages, 4000))
    assert max(map(len, values)) <= 4000
    assert concatenate_tables([journal.decode_record(value).decode_messages() for value in values]).equals(
        messages
    )
