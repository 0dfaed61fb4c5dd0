"""Segments, and the detection of truncated store files."""

import os
import random
import shutil

import pytest
from helpers import build_segment, make_answer

from consense.core.ingest.message_table import list_lines_by_key
from consense.stream.engine import store as store_module
from consense.stream.engine.store import Store, StoreError


@pytest.mark.parametrize(("suffix", "removed_bytes"), [("-wal", 1 << 20), ("", 100)])
def test_truncated_store_is_rejected(tmp_path, suffix, removed_bytes):
    store = Store(tmp_path / "original")
    # The second checkpoint is large enough for SQLite to copy its log into the main file.
    for offset, size in ((1, 10), (2, 10 << 20)):
        store.checkpoint(offset, random.Random(0).randbytes(size))
    for file_suffix in ("", "-wal"):
        shutil.copy(tmp_path / f"original{file_suffix}", tmp_path / f"crashed{file_suffix}")
    store.close()
    truncated_path = tmp_path / f"crashed{suffix}"
    os.truncate(truncated_path, truncated_path.stat().st_size - removed_bytes)
    with pytest.raises(StoreError, match="is truncated"):
        Store(tmp_path / "crashed")


@pytest.mark.parametrize("seed", range(5))
def test_store_matches_dictionary_under_random_updates(seed, monkeypatch):
    monkeypatch.setattr(store_module, "SEGMENT_BYTES", 2000)
    rng, store, expected = random.Random(seed), Store(), {}
    for step in range(60):
        entities = {f"e{rng.randrange(40)}" for _ in range(rng.randint(1, 12))}
        popped = list_lines_by_key(store.pop_keys(store.find_keys(entities)).messages)
        assert popped == {key: expected.pop(key) for key in list(expected) if key[0] in entities}
        answers = [
            make_answer(f"{step}", system, slot=slot, entity=entity)
            for entity in sorted(entities)
            for slot in rng.sample("xyz", rng.randint(1, 3))
            for system in "abc"[: rng.randint(1, 3)]
        ]
        store.write_keys(segment := build_segment(*answers))
        store.compact_segments()
        expected |= list_lines_by_key(segment.messages)
    assert sorted(store.find_stale_keys(0, 1 << 30)) == sorted(expected)
