"""A worker's liveness and readiness checks."""

from collections.abc import Callable

LIVENESS_TIMEOUT_S = 120
"""Exceeds every blocking call in one iteration of the worker loop."""


class WorkerHealth:
    """The state behind `/healthz` and `/readyz`.

    Args:
        clock: Returns monotonic time in seconds.

    Attributes:
        is_broker_reachable: The result of the latest broker probe.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._last_iteration_s = clock()
        self._is_in_group = False
        self.is_broker_reachable = True

    @property
    def seconds_since_iteration(self) -> float:
        """Time since the last call of `record_iteration`."""
        return self._clock() - self._last_iteration_s

    def record_iteration(self, *, in_group: bool) -> None:
        """Record an iteration of the worker loop. A retry counts, because a restart cannot end a broker outage.

        Args:
            in_group: Whether the worker is a member of a stable consumer group.
        """
        self._last_iteration_s, self._is_in_group = self._clock(), in_group

    def get_liveness_error(self) -> str | None:
        """Return the reason why the worker should be restarted, or None if it is live."""
        elapsed_s = self.seconds_since_iteration
        return f"no loop iteration for {elapsed_s:.0f} s" if elapsed_s > LIVENESS_TIMEOUT_S else None

    def get_readiness_error(self) -> str | None:
        """Return the reason why the worker cannot process input, or None if it is ready."""
        if not self.is_broker_reachable:
            return "Kafka is unreachable"
        return self.get_liveness_error() if self._is_in_group else "not in the consumer group"
