"""The definitions of all Prometheus metrics, and their updates."""

import math
import time
from collections.abc import Callable, Mapping, Sequence, Sized
from itertools import islice
from typing import Protocol

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from consense.stream.engine.engine import Engine
from consense.stream.engine.output import VERDICT_OUTCOMES, EngineOutput
from consense.stream.observability.health import WorkerHealth

REJECTION_REASONS = (
    "null_record", "bad_json", "missing_field", "invalid_field", "unknown_slot", "too_large", "too_deep",
    "key_full", "too_many_systems",
)  # fmt: skip
OVERFLOW_LABEL = "(other)"
"""The label of all systems after the first `max_systems`, and of all slots after the first `max_slots`."""
_DELAY_BUCKETS_S = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_WEIGHT_UPDATE_INTERVAL_S = 1


class CommittedTransaction(Protocol):
    """The attributes of a worker's transaction from which counters are updated."""

    @property
    def verdicts(self) -> Sized: ...
    @property
    def input_counts(self) -> Mapping[tuple[str, str], int]: ...
    @property
    def rejection_counts(self) -> Mapping[str, int]: ...
    @property
    def outputs(self) -> Sequence[EngineOutput]: ...


class _BoundedLabels:
    """Gives the first `limit` names their own label, and calls `create_series` once with each of them."""

    def __init__(self, limit: int, create_series: Callable[[str], None]) -> None:
        self.limit, self._create_series = limit, create_series
        self.names: set[str] = set()

    def assign_label(self, name: str) -> str:
        """Return `name` if it has or can get its own label, and otherwise `OVERFLOW_LABEL`."""
        if name != OVERFLOW_LABEL and name not in self.names and len(self.names) < self.limit:
            self.names.add(name)
            self._create_series(name)
        return name if name in self.names else OVERFLOW_LABEL


class Metrics(WorkerHealth):
    """A worker's health and metrics. Counters increase only after their transaction has committed.

    Args:
        max_systems: Maximum number of distinct `system` labels, excluding `OVERFLOW_LABEL`.
        max_slots: The same for `slot` labels.
    """

    def __init__(self, max_systems: int = 100, max_slots: int = 100) -> None:
        super().__init__(time.monotonic)
        self._system_labels = _BoundedLabels(max_systems, self._create_system_series)
        self._slot_labels = _BoundedLabels(max_slots, self._create_slot_series)
        self._last_weight_update_s = -math.inf
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)

        def add_counter(name: str, help_text: str, *labels: str) -> Counter:
            return Counter(f"consense_{name}_total", help_text, labels, registry=self.registry)

        def add_gauge(name: str, help_text: str, *labels: str) -> Gauge:
            return Gauge(f"consense_{name}", help_text, labels, registry=self.registry)

        self.inputs = add_counter("inputs", "Messages that the router read.", "kind", "outcome")
        self.resends = add_counter("resends", "Accepted messages that replaced an earlier one.")
        self.dead_letters = add_counter("dead_letters", "Rejected messages.", "reason")
        self.open_windows = add_gauge("open_windows", "Keys with an open window.")
        self.buffered_answers = add_gauge("buffered_answers", "Answers and assessments in open windows.")
        self.windows_closed = add_counter("windows_closed", "Windows closed.", "reason")
        self.verdicts = add_counter("verdicts", "Verdicts published.")
        self.slot_verdicts = add_counter(
            "slot_verdicts", "Verdicts published, by slot and outcome.", "slot", "outcome"
        )
        self.publish_delay = Histogram(
            "consense_publish_delay_seconds",
            "Time from a window's deadline to the commit of its verdict.",
            buckets=_DELAY_BUCKETS_S,
            registry=self.registry,
        )
        self.solver_passes = add_counter("solver_passes", "Newton steps, summed over keys.")
        self.transactions = add_counter("transactions", "Kafka transactions.", "outcome")
        self.lag = add_gauge("lag_records", "Unread records in this worker's partitions.", "stage")
        self.partitions = add_gauge("journal_partitions", "Journal partitions assigned to this worker.")
        self.recovering = add_gauge("recovering_partitions", "Assigned journal partitions in recovery.")
        self.system_weight = add_gauge("system_weight", "A system's weight, from 0 to 1.", "system")
        self.system_answers = add_counter(
            "system_answers", "Answers with a filler, counted when their window closes.", "system"
        )
        self.system_accepted = add_counter(
            "system_accepted", "Answers whose filler was accepted when their window closed.", "system"
        )
        ready = add_gauge("ready", "1 while Kafka is reachable and the worker is in its consumer group.")
        ready.set_function(lambda: not self.get_readiness_error())
        last_iteration = add_gauge("last_turn_timestamp_seconds", "Unix time of the last loop iteration.")
        last_iteration.set_function(lambda: time.time() - self.seconds_since_iteration)

        # Series are initialized to 0, because `increase()` in an alert misses the first event of a new series.
        for kind in ("answer", "assessment"):
            for outcome in ("accepted", "dead_letter"):
                self.inputs.labels(kind, outcome)
        for reason in ("gap", "max_age", "buffer", "flush"):
            self.windows_closed.labels(reason)
        for outcome in ("committed", "failed"):
            self.transactions.labels(outcome)
        for reason in REJECTION_REASONS:
            self.dead_letters.labels(reason)
        for stage in ("router", "task"):
            self.lag.labels(stage)

    def record_commit(self, transaction: CommittedTransaction, now_ms: int) -> None:
        """Update the counters for `transaction`, which committed at the broker time `now_ms`."""
        self.transactions.labels("committed").inc()
        self.verdicts.inc(len(transaction.verdicts))
        for labels, count in transaction.input_counts.items():
            self.inputs.labels(*labels).inc(count)
        for reason, count in transaction.rejection_counts.items():
            self.dead_letters.labels(reason).inc(count)
        for output in transaction.outputs:
            self.resends.inc(output.duplicate_count)
            self.solver_passes.inc(output.solver_pass_count)
            for reason, count in output.closed_window_counts.items():
                self.windows_closed.labels(reason).inc(count)
            for system, count in output.answer_counts.most_common():
                self.system_answers.labels(label := self._system_labels.assign_label(system)).inc(count)
                self.system_accepted.labels(label).inc(output.accepted_counts[system])
            for (slot, outcome), count in output.verdict_counts.most_common():
                self.slot_verdicts.labels(self._slot_labels.assign_label(slot), outcome).inc(count)
            for deadline_ms in output.window_deadlines_ms:
                self.publish_delay.observe(max(0, now_ms - deadline_ms) / 1000)

    def update_gauges(
        self, lag_by_stage: dict[str, int], engines: list[Engine], recovering_count: int
    ) -> None:
        """Set the gauges.

        Args:
            lag_by_stage: Unread records of the stages "router" and "task".
            engines: The engine of each assigned journal partition.
            recovering_count: The number of those partitions that are in recovery.
        """
        self.partitions.set(len(engines))
        self.recovering.set(recovering_count)
        if not engines:
            self.system_weight.clear()
        elif time.monotonic() > self._last_weight_update_s + _WEIGHT_UPDATE_INTERVAL_S:
            self._last_weight_update_s = time.monotonic()
            # Partitions exchange their statistics, so the engine with the most systems is representative.
            weights = max((engine.learner.fitted_method.system_weights for engine in engines), key=len)
            for system in [*self._system_labels.names, *islice(weights, self._system_labels.limit)]:
                if self._system_labels.assign_label(system) != OVERFLOW_LABEL:
                    self.system_weight.labels(system).set(weights.get(system, 0))
        for stage, record_count in lag_by_stage.items():
            self.lag.labels(stage).set(record_count)
        self.open_windows.set(sum(len(engine.windows) for engine in engines))
        self.buffered_answers.set(sum(engine.windows.message_count for engine in engines))

    def _create_system_series(self, system: str) -> None:
        self.system_answers.labels(system)
        self.system_accepted.labels(system)

    def _create_slot_series(self, slot: str) -> None:
        for outcome in VERDICT_OUTCOMES:
            self.slot_verdicts.labels(slot, outcome)
