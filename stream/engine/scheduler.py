"""Determines when a task writes `Tick`, `Rescore` and `StatisticsSnapshot` records to the journal.

The scheduler uses the wall clock, so it never mutates state: only the resulting records do.
"""

from consense.stream.engine.journal import Record, Relayed, Rescore, Tick
from consense.stream.engine.learner import Learner
from consense.stream.engine.state import EngineState, LearnerState
from consense.stream.engine.statistics_exchange import HUB_PARTITION

MIN_INTERVAL_MS, MAX_INTERVAL_MS = 1000, 60_000
INTERVAL_MS_PER_PARTITION = 125
"""An exchange of statistics costs bytes in proportion to the partition count, so their rate is then constant."""
MESSAGES_PER_INTERVAL_MS = 20
"""Maintenance cost grows with a partition's message count, so the maintenance interval does too."""
SNAPSHOT_GROWTH_FRACTION, MAX_SNAPSHOT_INTERVAL_FACTOR = 0.1, 60
EARLY_SNAPSHOT_MESSAGES = 1000
"""A snapshot is written immediately if the message count has doubled and grown by this many more."""

ControlRecords = list[tuple[int, Record]]
"""Records to write, each with its destination partition."""


class Scheduler:
    """Selects the control records of one partition.

    Args:
        partition: The journal partition of the task.
        partition_count: Number of journal partitions.
    """

    def __init__(self, partition: int, partition_count: int) -> None:
        self._partition, self._partition_count = partition, partition_count

    def schedule_ticks(self, state: EngineState, deadline_ms: int | None, now_ms: int) -> ControlRecords:
        """Return a `Tick` if a window must close.

        Args:
            state: The engine's state. During a drain, every open window must close.
            deadline_ms: When the next window closes, or None if no window is open.
            now_ms: The current time.
        """
        is_due = deadline_ms is not None and (state.drain_phase or deadline_ms <= now_ms)
        return [(self._partition, Tick())] if is_due else []

    def schedule_maintenance(
        self, state: EngineState, learner: Learner, now_ms: int, *, caught_up: bool, draining: bool
    ) -> ControlRecords:
        """Return the first of these that is due: a rescore slice, a statistics snapshot, a relay, a refit.

        Args:
            state: The engine's state.
            learner: The engine's learner.
            now_ms: The current time.
            caught_up: Whether the task has no input backlog.
            draining: Whether the worker is running the phases of `--until-idle`.
        """
        if state.is_rescoring and (caught_up or state.is_recomputing_statistics or state.drain_phase):
            return [(self._partition, Rescore())]
        interval_ms = _compute_interval_ms(learner.state, self._partition_count)
        # A single partition also writes snapshots: `explain` and `report` read statistics from the journal.
        if _is_snapshot_due(state, learner.state, now_ms, interval_ms):
            snapshots = learner.build_snapshots(self._partition)
            return [
                (target, snapshot)
                for target in sorted({HUB_PARTITION, self._partition})
                for snapshot in snapshots
            ]
        if self._is_relay_due(state, now_ms, interval_ms, draining=draining):
            relay, partitions = state.relay, range(self._partition_count)
            records: ControlRecords = (
                [*learner.build_relays(partitions[1:])] if relay.version > relay.relayed_version else []
            )
            return records + [(target, Relayed(relay.version, relay.is_requested)) for target in partitions]
        # During a drain only a `Drain` record starts an iteration, which synchronizes the partitions.
        is_refit_due = state.is_refit_requested or (
            caught_up and not draining and now_ms >= state.last_refit_ms + interval_ms
        )
        is_stale = learner.state.has_unfitted_changes or learner.state.generation > state.rescore_generation
        if is_refit_due and state.remaining_rescore_passes and is_stale:
            return [(self._partition, Rescore())]
        return []

    def _is_relay_due(self, state: EngineState, now_ms: int, interval_ms: int, *, draining: bool) -> bool:
        """A relay waits for the snapshots of half of the partitions, but at most for `MAX_INTERVAL_MS`."""
        relay, snapshot_count = state.relay, state.relay.version - state.relay.relayed_version
        if self._partition != HUB_PARTITION or self._partition_count == 1:
            return False
        wait_ms = interval_ms if 2 * snapshot_count >= self._partition_count else MAX_INTERVAL_MS
        return relay.is_requested or (
            snapshot_count > 0 and now_ms >= relay.last_relay_ms + wait_ms and not draining
        )


def _compute_interval_ms(learner_state: LearnerState, partition_count: int) -> int:
    interval_ms = learner_state.message_count // MESSAGES_PER_INTERVAL_MS
    return min(
        MAX_INTERVAL_MS, max(MIN_INTERVAL_MS, interval_ms, INTERVAL_MS_PER_PARTITION * partition_count)
    )


def _is_snapshot_due(state: EngineState, learner_state: LearnerState, now_ms: int, interval_ms: int) -> bool:
    if not learner_state.has_unshared_changes or state.is_recomputing_statistics:
        return False
    early_threshold = 2 * learner_state.message_count_at_snapshot + EARLY_SNAPSHOT_MESSAGES
    if state.drain_phase or learner_state.message_count >= early_threshold:
        return True
    return now_ms >= state.last_snapshot_ms + interval_ms * _compute_snapshot_interval_factor(learner_state)


def _compute_snapshot_interval_factor(learner_state: LearnerState) -> float:
    """Return the multiplier of the snapshot interval, from 1 to `MAX_SNAPSHOT_INTERVAL_FACTOR`.

    It exceeds 1 when unshared messages are under `SNAPSHOT_GROWTH_FRACTION` of all messages.
    This limits the growth of the journal.
    """
    unshared_count = learner_state.message_count - learner_state.message_count_at_snapshot
    if learner_state.has_priority_changes or not unshared_count:
        return 1
    factor = SNAPSHOT_GROWTH_FRACTION * learner_state.message_count / unshared_count
    return min(MAX_SNAPSHOT_INTERVAL_FACTOR, max(1, factor))
