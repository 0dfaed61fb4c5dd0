"""Erasure and snapshots, with in-memory journals."""

from contextlib import closing
from io import BytesIO

import msgspec
import numpy as np
import pytest
from helpers import (
    encode_messages,
    generate_synthetic_messages,
    make_answer,
    make_assessment,
    summarize_verdicts,
)

from consense.core.methods.statistics import sum_statistics
from consense.stream import api
from consense.stream.config import load_pipeline_config
from consense.stream.engine import engine, journal, store
from consense.stream.engine.engine import Engine
from consense.stream.engine.erasure import SuppressionList
from consense.stream.engine.in_memory import InMemoryPipeline
from consense.stream.engine.snapshot import restore_snapshot, write_snapshot
from consense.stream.engine.state import RetentionState
from consense.stream.engine.store import Store


@pytest.fixture(autouse=True)
def use_small_segments(monkeypatch):
    monkeypatch.setattr(engine, "SLICE_BYTES", 30_000)
    monkeypatch.setattr(store, "SEGMENT_BYTES", 20_000)


def build_erase_record(*entities, fillers=(), is_lifted=False):
    return journal.Erase(SuppressionList.from_names(entities, fillers), is_lifted)


def make_second_hop(entity, parent_entity, parent_filler):
    parent = {"entity": parent_entity, "slot": "per:children", "filler": parent_filler}
    return make_answer("7", slot="per:age", entity=entity, parent=parent)


@pytest.mark.parametrize("method", ["adaptive", "uniform"])
@pytest.mark.parametrize("delay_s", [0, 31], ids=["buffered", "stored"])
def test_verdicts_equal_those_of_an_input_without_the_erased_messages(method, delay_s):
    kept = [
        make_answer("Rome", entity="kept"),
        make_answer("Cy", slot="per:children", entity="kept"),
        make_second_hop("cy", "kept", "Cy"),
    ]
    removed = [
        make_answer("Ann", slot="per:children", entity="gone"),
        make_second_hop("ann", "gone", "Ann"),
        make_second_hop("gone", "kept", "Cy"),
        *(make_answer("jane  DOE", system, slot="per:children", entity="kept") for system in "ab"),
        make_second_hop("jane", "kept", "Jane Doe"),
        make_answer("Jane Doe", slot="per:spouse", entity="kept"),
    ]
    assessments = [
        make_assessment("Jane Doe", True, "per:siblings", "kept"),
        make_assessment("x", True, entity="gone"),
    ]
    pipeline = InMemoryPipeline(load_pipeline_config(method, frozen=True), partitions=3)
    pipeline.send_messages(encode_messages(*kept, *removed), encode_messages(*assessments))
    pipeline.advance_clock(delay_s)
    pipeline.broadcast_record(build_erase_record("gone", fillers=["Jane Doe"]))
    expected = summarize_verdicts(api.validate(kept, method=method, frozen=True))
    assert summarize_verdicts(pipeline.drain().values()) == expected
    pipeline.send_messages(encode_messages(*removed), encode_messages(*assessments))
    assert summarize_verdicts(pipeline.drain().values()) == expected

    pipeline.broadcast_record(build_erase_record("gone", is_lifted=True))
    pipeline.send_messages(encode_messages(make_answer("Oslo", entity="gone"), removed[-1]))
    assert {key for key in pipeline.drain() if key[0] == "gone" or "per:spouse" in key} == {
        ("gone", "per:city_of_birth")
    }


def test_erasure_removes_the_contribution_to_the_statistics():
    answers, _ = generate_synthetic_messages(4)
    pipeline = InMemoryPipeline(load_pipeline_config())
    pipeline.send_messages(encode_messages(*answers))
    pipeline.drain()
    learner = pipeline.engines[0].learner
    assert sum_statistics([learner.local_statistics]).tables
    pipeline.broadcast_record(build_erase_record(*{answer.entity for answer in answers}))
    assert not pipeline.get_latest_verdicts() and not pipeline.engines[0].live_bytes
    assert all(np.abs(table.values).max() < 1e-4 for table in learner.local_statistics.tables.values())


def test_store_files_keep_no_erased_text(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "compress", bytes)
    monkeypatch.setattr(store, "decompress", bytes)
    pipeline = InMemoryPipeline(config := load_pipeline_config("uniform"))
    for round_index in range(3):
        others = [make_answer("Rome", entity=f"e{round_index}{index}") for index in range(300)]
        pipeline.send_messages(
            encode_messages(make_answer(f"MARKER {round_index}", entity="MARKER"), *others)
        )
        pipeline.advance_clock(31)
    pipeline.broadcast_record(build_erase_record("MARKER"))
    with closing(Store(tmp_path / "store")) as file_store:
        replica, has_marker = Engine(config, pipeline.config, 0, file_store), []
        for offset, (timestamp_ms, value) in enumerate(pipeline.journals[0]):
            replica.apply(journal.decode_record(value), offset, timestamp_ms)
            replica.checkpoint(offset + 1)
            has_marker.append(any(b"MARKER" in path.read_bytes() for path in tmp_path.iterdir()))
    assert any(has_marker) and not has_marker[-1]


@pytest.mark.parametrize("method", ["adaptive", "uniform"])
def test_engine_restored_from_a_snapshot_of_any_offset_gives_the_same_output(method):
    answers, assessments = generate_synthetic_messages(4)
    pipeline = InMemoryPipeline(config := load_pipeline_config(method))
    for part in range(4):
        pipeline.send_messages(encode_messages(*answers[part::3]), encode_messages(*assessments[part::40]))
        if part == 1:
            pipeline.broadcast_record(build_erase_record(answers[0].entity, fillers=[answers[-1].filler]))
        pipeline.advance_clock(20 + 11 * (part % 2 == 0))
    pipeline.drain()
    records = list(enumerate(pipeline.journals[0]))

    def apply_record(replica, offset, entry):
        output = replica.apply(journal.decode_record(entry[1]), offset, entry[0])
        return msgspec.json.encode((output.verdicts, output.tombstones))

    source = Store()
    original, expected, snapshots = Engine(config, pipeline.config, 0, source), [], []
    for offset, entry in records:
        expected.append(apply_record(original, offset, entry))
        original.checkpoint(offset + 1)
        write_snapshot(source, file := BytesIO())
        snapshots.append(file)
    assert sum(len(each) > len(b"[[],[]]") for each in expected) > 4
    for start, file in enumerate(snapshots, 1):
        restore_snapshot(file, start, restored := Store())
        replica = Engine(config, pipeline.config, 0, restored)
        assert [apply_record(replica, *record) for record in records[start:]] == expected[start:]


def test_broker_segments_with_erased_text_are_tracked_until_a_later_snapshot_frees_them():
    retention, segment_ms = RetentionState(), 1000

    def complete_snapshot(offset, now_ms):
        retention.complete_snapshot(journal.SnapshotPart(offset, 1, 0, now_ms - segment_ms), now_ms)
        return retention.first_residue_ms

    assert complete_snapshot(5, 2000) == 0
    retention.erasure_offset = 7
    assert (
        retention.is_erasure_pending
        and complete_snapshot(8, 3000) == 3000
        and not retention.is_erasure_pending
    )
    retention.erasure_offset = 9
    assert complete_snapshot(10, 3500) == 3000
    assert complete_snapshot(12, 4001) == 3500
    assert complete_snapshot(14, 4501) == 0
