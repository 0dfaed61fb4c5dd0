"""Engine edge cases: backlog, size limits, store corruption and conflicting assessments."""

import random

import pytest
from helpers import (
    build_segment,
    encode_messages,
    get_accepted_fillers,
    make_answer,
    make_assessment,
    summarize_verdicts,
)

from consense.core.schema.limits import Limits
from consense.stream import api
from consense.stream.config import load_pipeline_config
from consense.stream.engine import engine, journal
from consense.stream.engine.in_memory import InMemoryPipeline
from consense.stream.engine.store import Store, StoreError


def test_due_window_does_not_block_statistics_recomputation():
    pipeline = InMemoryPipeline(load_pipeline_config("uniform"))
    for entity in "ab":
        pipeline.advance_clock(31)
        pipeline.send_messages(encode_messages(make_answer("x", entity=entity)))
    pipeline.engines[0].apply(journal.SetSystemEnabled("a", False), 99, pipeline.now_ms)
    records = pipeline.engines[0].get_control_records(pipeline.now_ms + 31_000, caught_up=False)
    assert [type(record) for _, record in records] == [journal.Tick, journal.Rescore]


def test_buffer_limit_applies_to_records_with_many_small_keys(monkeypatch):
    monkeypatch.setattr(engine, "SLICE_BYTES", 1000)
    pipeline = InMemoryPipeline(
        load_pipeline_config("uniform", frozen=True), journal.Windowing(buffer_bytes=10_000)
    )
    for record_index in range(3):
        pipeline.send_messages(
            encode_messages(*(make_answer("x", entity=f"{record_index} {n}") for n in range(50)))
        )
        assert pipeline.engines[0].windows.size_bytes <= 10_000


def test_duplicate_answer_is_retained_in_full_key():
    pipeline = InMemoryPipeline(load_pipeline_config(frozen=True, limits=Limits(key_answers=2)))
    for fillers in ("ab", "ca"):
        pipeline.send_messages(
            encode_messages(*(make_answer(filler, id=filler, slot="per:title") for filler in fillers))
        )
        [verdict] = pipeline.drain().values()
    assert sorted(get_accepted_fillers(verdict)) == ["a", "b"] and len(pipeline.rejections) == 1


def test_message_count_is_recomputed_after_reconfiguration():
    pipeline = InMemoryPipeline(load_pipeline_config("uniform"))
    pipeline.send_messages(encode_messages(*(make_answer("x", entity=str(n)) for n in range(300))))
    pipeline.drain()
    pipeline.broadcast_record(pipeline.config)
    assert pipeline.engines[0].learner.state.message_count >= 300


def test_corrupt_store_byte_is_detected(tmp_path):
    store = Store(path := tmp_path / "store")
    store.write_keys(build_segment(make_answer("Cambridge")))
    store.checkpoint(1, b"state")
    store.close()
    assert b"bridg" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"bridg", b"bridf"))
    store = Store(path)
    with pytest.raises(StoreError, match="checksum"):
        store.pop_keys(store.find_keys(["e"]))


@pytest.mark.parametrize("seed", range(25))
def test_frozen_verdict_is_revised_by_sibling_keys_when_scores_are_unchanged(seed):
    rng, config = random.Random(seed), load_pipeline_config(frozen=True)

    def make_random_answer(fillers, system, slot):
        provenance = [{"doc": rng.choice("xyz")}]
        return make_answer(
            rng.choice(fillers), system, round(rng.random(), 2), slot, id=system, provenance=provenance
        )

    first = [
        make_random_answer(["John Smith", "JOHN SMITH", "Smith", "Mary Jones"], system, "per:children")
        for system in "abcdef"
    ]
    later = [
        make_random_answer(["John Smith", "Mary Jones", "Al Bo"], system, "per:siblings")
        for system in "abcghijk"
    ]
    assessments = [
        make_assessment(f, True, "per:children", provenance=[{"doc": "x"}])
        for f in ("John Smith", "Mary Jones")
    ]
    pipeline = InMemoryPipeline(config)
    pipeline.send_messages(encode_messages(*first), encode_messages(*assessments))
    pipeline.advance_clock(40)
    pipeline.send_messages(encode_messages(*later))
    expected = api.validate(first + later, assessments, model=config.model, frozen=True)
    assert summarize_verdicts(pipeline.drain().values()) == summarize_verdicts(expected)


def test_incorrect_assessment_applies_only_to_its_own_form():
    answers = [
        make_answer(filler, str(n), slot="per:spouse")
        for n, filler in enumerate(["John Smith"] * 3 + ["Smith"])
    ]
    [verdict] = api.validate(answers, [make_assessment("John Smith", False, "per:spouse")])
    assert [(each.filler, each.systems) for each in verdict.rejected if each.assessed] == [
        ("John Smith", ["0", "1", "2"])
    ]
    assert [each.filler for each in verdict.fillers + verdict.rejected if not each.assessed] == ["Smith"]


def test_urls_that_differ_in_case_are_assessed_separately():
    urls = "http://x.com/Ab", "http://x.com/ab"
    answers = [make_answer(url, system, slot="org:website") for url in urls for system in "ab"]
    assessments = [make_assessment(url, url == urls[0], "org:website") for url in urls]
    for order in (assessments, assessments[::-1]):
        [verdict] = api.validate(answers, order)
        assert get_accepted_fillers(verdict) == [urls[0]] and verdict.rejected[0].assessed
