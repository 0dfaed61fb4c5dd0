"""Repeats the start-up checks of the topics in a thread, so that a slow broker does not block the worker."""

import logging
import threading
from collections.abc import Callable

from consense.core.errors import ConsenseError
from consense.stream.kafka.client.errors import BrokerError
from consense.stream.kafka.topics import TopicMetadata

log = logging.getLogger(__name__)

CHECK_INTERVAL_S = 30.0


class TopicMonitor:
    """Calls `check_topics` every `CHECK_INTERVAL_S`, with an event that `close` sets.

    Args:
        check_topics: Checks the topics and returns their metadata.
        metadata: Its result at start-up.
    """

    def __init__(
        self, check_topics: Callable[[threading.Event], TopicMetadata], metadata: TopicMetadata
    ) -> None:
        self._check_topics, self._initial_metadata = check_topics, metadata
        self._result: TopicMetadata | ConsenseError = metadata
        self._stop = threading.Event()
        threading.Thread(target=self._run_checks, name="topic-monitor", daemon=True).start()

    def has_metadata_changed(self) -> bool:
        """Return whether the result of `get_metadata` differs from that at start-up."""
        return self.get_metadata() != self._initial_metadata

    def get_metadata(self) -> TopicMetadata:
        """Return the last check's result.

        Raises:
            ConsenseError: The last check failed permanently.
        """
        if isinstance(result := self._result, ConsenseError):
            raise result
        return result

    def close(self) -> None:
        """Stop the checks, without waiting for the thread."""
        self._stop.set()

    def _run_checks(self) -> None:
        while not self._stop.wait(CHECK_INTERVAL_S):
            try:
                self._result = self._check_topics(self._stop)
            except BrokerError as error:
                log.debug("%s; the topics are checked again later", error)
            except ConsenseError as error:
                self._result = error
