"""The helper process's errors and lifetime."""

import operator
from contextlib import closing

import pytest

from consense.core.errors import ConsenseError
from consense.stream import helper_process
from consense.stream.helper_process import MIN_TOTAL_BYTES, HelperProcess


@pytest.fixture
def helper(monkeypatch):
    monkeypatch.setattr(helper_process.os, "process_cpu_count", lambda: 2)
    with closing(HelperProcess(6, capacity=1)) as instance:
        assert instance.submit(operator.truediv, 3, MIN_TOTAL_BYTES).result() == 2 and not instance._startup
        instance.submit(operator.truediv, 3, 1)
        instance._startup.result()
        yield instance


def test_result_and_exception_come_from_the_child(helper):
    assert helper.submit(operator.truediv, 2, 1).result() == 3
    future = helper.submit(operator.truediv, 0, 1)
    with pytest.raises(ZeroDivisionError):
        future.result()


def test_death_of_the_child_is_reported(helper):
    helper._startup.result().kill()
    with pytest.raises(ConsenseError, match="helper process has exited"):
        helper.submit(operator.truediv, 2, 1).result()


def test_child_exits_when_its_parent_is_gone(helper):
    helper._connection.close()
    assert helper._startup.result().wait(60) == 0
