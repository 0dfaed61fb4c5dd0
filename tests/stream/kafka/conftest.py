from contextlib import ExitStack, closing

import pytest
from kafka import KafkaAdminClient

from consense.stream.kafka.client.types import Connection


@pytest.fixture
def connection(broker):
    return Connection(broker.bootstrap)


@pytest.fixture
def admin(broker):
    with KafkaAdminClient(bootstrap_servers=broker.bootstrap) as client:
        yield client


@pytest.fixture
def close_on_exit():
    """A function that returns its client argument, and closes that client when the test ends."""
    with ExitStack() as stack:
        yield lambda client: stack.enter_context(closing(client))
