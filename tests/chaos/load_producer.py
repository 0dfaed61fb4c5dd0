"""Sends a load with librdkafka, throttled so that it continues through all faults."""

import time
from concurrent.futures import ThreadPoolExecutor

from chaos.librdkafka import Producer

TICK_S = 0.05
TIME_CONSTANT_S = 4.0
"""The sent count approaches the target exponentially with this time constant, so the topic is never idle."""
PRODUCER_PROPERTIES = {
    "enable.idempotence": "true",
    "max.in.flight": 1,  # With more, a crash of all brokers can cause a fatal sequence error in librdkafka 2.0.
    "message.timeout.ms": 0,
    "reconnect.backoff.max.ms": 500,
    "queue.buffering.max.messages": 10_000_000,
    "sticky.partitioning.linger.ms": 0,  # Each unkeyed record goes to a random partition.
    "log_level": 2,  # Connection errors are expected.
}


class LoadProducer:
    """Record timestamps increase by 1 ms in send order, and are all in the past."""

    def __init__(self, records, bootstrap, prefix):
        self._records, self._prefix, self._target_count = records, prefix, 0
        self._unthrottled = self._closed = False
        self.sent_count = 0
        self._first_timestamp_ms = int(time.time() * 1000) - len(records)
        self._producer = Producer({"bootstrap.servers": bootstrap, **PRODUCER_PROPERTIES})
        self._executor = ThreadPoolExecutor(1)
        self._future = self._executor.submit(self._send_records)

    def set_target_fraction(self, fraction):
        self._target_count = fraction * len(self._records)

    def poll_finished(self):
        """Disable throttling. Return whether no record is unsent or awaits a response."""
        self._unthrottled = True
        return self._future.done() and not self._producer.count_pending_records()

    def close(self):
        """Stop sending, and raise the sender thread's exception if it failed."""
        self._closed = True
        self._executor.shutdown()
        self._producer.close()
        self._future.result()

    def _send_records(self):
        while self.sent_count < len(self._records) and not self._closed:
            throttled_count = max(1, int((self._target_count - self.sent_count) * TICK_S / TIME_CONSTANT_S))
            end_index = self.sent_count + (10_000 if self._unthrottled else throttled_count)
            for topic, key, value in self._records[self.sent_count : end_index]:
                timestamp_ms = self._first_timestamp_ms + self.sent_count
                self._producer.send_record(f"{self._prefix}.{topic}", key, value, timestamp_ms)
                self.sent_count += 1
            time.sleep(TICK_S)
