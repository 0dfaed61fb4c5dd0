"""Fixtures shared by all tests."""

import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import pytest
from broker import Broker, find_missing_programs
from hypothesis import HealthCheck, settings

settings.register_profile(
    "repeatable", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def java() -> None:
    """Require Java and Maven, for tests that start a separate `Broker`."""
    if missing := find_missing_programs():
        fail_or_skip = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        fail_or_skip(f"the test broker requires Java 25 and Maven 3.10; not found: {', '.join(missing)}")


@pytest.fixture(scope="session")
def broker(java: None, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    """The shared broker. A test that stops it must restart it."""
    with Broker(tmp_path_factory.mktemp("broker")) as instance:
        yield instance


@pytest.fixture
def prefix() -> str:
    """A unique topic prefix and consumer group name."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def shared_data() -> Path:
    """The directory of real runs and answer keys, which is not part of the repository."""
    path = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not path.is_dir():
        pytest.skip("requires the evaluation data in ../shared/data")
    return path
