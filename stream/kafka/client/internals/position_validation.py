"""Adapts kafka-python's check, after a leader change, that a log was not truncated before the position."""

import time
from typing import Any


def retry_discarded_validations(consumer: Any) -> None:
    """Make the `KafkaConsumer` repeat a discarded validation after `retry_backoff_ms` (defect 9).

    The default delay, `request_timeout_ms`, is not needed to prevent duplicate requests: a single task sends
    them, and it awaits every response before it retries.
    """
    subscription, backoff_s = consumer._subscription, consumer.config["retry_backoff_ms"] / 1000
    set_pending = subscription.set_validation_pending
    subscription.set_validation_pending = lambda partitions, _: set_pending(
        partitions, time.monotonic() + backoff_s
    )
