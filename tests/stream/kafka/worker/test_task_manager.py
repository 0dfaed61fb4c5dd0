"""Scheduling of `Rescore` records across a worker's tasks."""

from types import SimpleNamespace

import pytest

from consense.stream.engine.journal import Rescore
from consense.stream.kafka.worker import task_manager


class FakeTask:
    """A task that always has keys to rescore."""

    is_waiting, last_rescore_s = False, float("-inf")

    def __init__(self, name, deadline_ms):
        self.name, self.engine = name, SimpleNamespace(next_deadline_ms=deadline_ms)

    def write_control_records(self, rescored_names, now_ms, *, caught_up, draining):
        rescored_names += [self.name] * caught_up
        return [Rescore()] * caught_up


@pytest.mark.parametrize(
    ("deadline_ms", "draining", "expected"),
    [
        (None, False, ["a", "b", "c", "a", "b"]),
        (30_000, False, ["a", "b", "c", "a", "b"]),
        (100, False, ["a", "", "b", "", "c"]),
        (100, True, ["abc"] * 5),
    ],
)
def test_rescoring_is_round_robin_and_throttled_while_a_window_is_due(
    monkeypatch, deadline_ms, draining, expected
):
    clock = SimpleNamespace(now=0, time_ns=lambda: 0, monotonic=lambda: clock.now)
    monkeypatch.setattr(task_manager, "time", clock)
    manager, actual = task_manager.TaskManager(None, "id", None, None, None), []
    manager.update({name: FakeTask(name, deadline_ms) for name in "abc"})
    for _ in expected:
        manager.write_control_records(rescored_names := [], caught_up=True, draining=draining)
        actual.append("".join(rescored_names))
        clock.now += task_manager.RESCORE_INTERVAL_S / 2
    assert actual == expected
