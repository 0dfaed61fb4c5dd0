"""The state machine of one journal partition: it applies records and returns verdicts.

State changes only in `Engine.apply`, and depends only on the records applied and the configuration.
Time-driven work is therefore requested through the journal, by `Engine.get_control_records`.
While the journal's fingerprint differs from the engine's, the engine stores messages without deciding
them. The next `Configure` record with a matching fingerprint republishes every key.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from consense.core.arrays import Ints
from consense.core.ingest.deduplication import Deduplicator
from consense.core.ingest.message_table import NO_MESSAGES, Messages, index_keys, measure_rows
from consense.core.methods.registry import PipelineConfig
from consense.core.schema.messages import Key
from consense.core.schema.second_hops import get_verdict_identity, is_second_hop
from consense.stream.engine.configuration import build_schema, merge_slots
from consense.stream.engine.erasure import SuppressionList
from consense.stream.engine.journal import (
    Configure,
    Drain,
    Erase,
    InputPositions,
    Inputs,
    Record,
    Relayed,
    Rescore,
    SetSystemEnabled,
    SnapshotPart,
    StatisticsSnapshot,
    Version1Inputs,
)
from consense.stream.engine.key_update import KeyUpdate
from consense.stream.engine.learner import Learner
from consense.stream.engine.output import EngineOutput
from consense.stream.engine.scheduler import ControlRecords, Scheduler
from consense.stream.engine.segment import Segment
from consense.stream.engine.state import EngineState, LearnerState, RelayState, RetentionState, WindowState
from consense.stream.engine.store import KeyLocation, Store, StoreError
from consense.stream.engine.windows import WINDOW_OVERHEAD_BYTES, Windows

BATCH_BYTES = 8 << 20
"""Approximate limit on the stored answers loaded for one batch. It bounds memory."""
SLICE_BYTES = 8 << 20
"""Approximate limit on what one record rescores, or closes for each reason. It bounds a transaction."""
MIN_CLOSE_INTERVAL_MS = 250
"""Each batch has a fixed cost, so windows that time out within this interval of one close in the next."""
_RECORD_OVERHEAD_BYTES = 200
"""The approximate journal size of a control record, with its batch header and transaction marker."""
CLOSE_REASONS = "gap", "max_age", "buffer", "flush", "sibling", "sweep"
_GAP, _MAX_AGE, _BUFFER, _FLUSH, _SIBLING, _SWEEP = range(len(CLOSE_REASONS))


class Engine:
    """Applies the records of one journal partition, starting from the checkpoint in `store`.

    Args:
        config: The worker's pipeline configuration.
        config_record: The result of `build_config_record` for `config`.
        partition: The journal partition.
        store: The partition's local store. The first record to apply is at `store.offset`.

    Raises:
        StoreError: The checkpoint cannot be read or decoded.
    """

    def __init__(
        self, config: PipelineConfig, config_record: Configure, partition: int, store: Store
    ) -> None:
        self._config, self._config_record = config, config_record
        self._partition, self._store = partition, store
        self._scheduler = Scheduler(partition, config_record.partitions)
        self._state = state = _load_state(store, config_record)
        self.windows, state.windows = Windows(state.windows), WindowState()
        self._restore_learner(state.learner if self.is_configured else state.learner.build_reset_state())

    @property
    def journal_config(self) -> Configure:
        """The last `Configure` record that was applied."""
        return self._state.config

    @property
    def is_configured(self) -> bool:
        """Whether the state was built under this engine's fingerprint since the last `Configure` record."""
        state = self._state
        return state.config.fingerprint == self._config_record.fingerprint and not state.has_skipped_decisions

    @property
    def clock_ms(self) -> int:
        """The maximum record timestamp so far."""
        return self._state.clock_ms

    @property
    def retention(self) -> RetentionState:
        """What the journal partition retains."""
        return self._state.retention

    @property
    def live_bytes(self) -> int:
        """The approximate size of the stored and the buffered messages."""
        return self._store.live_bytes + self.windows.size_bytes - WINDOW_OVERHEAD_BYTES * len(self.windows)

    @property
    def drain_phase_count(self) -> int:
        """Number of `Drain` phases: one to close windows, and one for each fitting iteration."""
        return 1 if self._config.frozen else 1 + self._config.method.max_iterations

    @property
    def drain_phase(self) -> int:
        """The phase of the last `Drain` record since the last input, or 0 if there is none."""
        return self._state.drain_phase

    @property
    def next_deadline_ms(self) -> int | None:
        """When the next window closes on a timeout, or None if no window is open."""
        deadline_ms = self.windows.get_next_deadline_ms(self._state.config.windowing)
        return None if deadline_ms is None else max(deadline_ms, self._state.earliest_close_ms)

    def apply(self, record: Record, offset: int, timestamp_ms: int) -> EngineOutput:
        """Apply the partition's next record.

        Args:
            record: The decoded record.
            offset: Its journal offset, which becomes the revision of the resulting verdicts.
            timestamp_ms: Its timestamp, which advances the engine's clock.

        Raises:
            StoreError: The store is corrupt or cannot be written.
        """
        state, output = self._state, EngineOutput()
        state.clock_ms = max(state.clock_ms, timestamp_ms)
        state.retention.written_bytes += _RECORD_OVERHEAD_BYTES
        if isinstance(record, Configure):
            self._apply_config_record(record)
        # Due windows close first, so that an answer that arrives after the gap opens a new window.
        self._close_due_windows(output, offset)
        match record:
            case Inputs() | Version1Inputs():
                state.drain_phase, state.is_refit_requested = 0, False
                self._add_messages(record.decode_messages(), output, offset)
            case InputPositions():
                state.input_positions |= {
                    (topic_id, index): position for topic_id, index, position in record.offsets
                }
            case Erase():
                state.suppression_list.update(record.names, remove=record.is_lifted)
                if not record.is_lifted:
                    self._erase_messages(record.names, output, offset)
            case SnapshotPart(is_last=True):
                state.retention.complete_snapshot(record, state.clock_ms)
            case Drain():
                # With several partitions, the hub's relay starts the iteration.
                is_relayed = state.config.partitions > 1
                state.drain_phase, state.is_refit_requested = (
                    record.phase,
                    record.phase > 1 and not is_relayed,
                )
                state.relay.is_requested = record.phase > 1 and is_relayed
                self._close_due_windows(output, offset)
            case Relayed():
                state.relay = RelayState(
                    state.relay.version,
                    record.version,
                    state.clock_ms,
                    state.relay.is_requested and not record.is_refit_requested,
                )
                state.is_refit_requested |= record.is_refit_requested
            case SetSystemEnabled() if record.enabled == (record.system in state.disabled_systems):
                state.disabled_systems ^= {record.system}
                self._reset_statistics()
            case StatisticsSnapshot():
                self._apply_statistics(record)
            case Rescore() if self.is_configured:
                self._rescore_next_slice(output, offset)
        output.finalize_verdicts()
        return output

    def get_control_records(self, now_ms: int, *, caught_up: bool, draining: bool = False) -> ControlRecords:
        """Return the records to write to the journal. Call it again only after they have been applied.

        Args:
            now_ms: The current time.
            caught_up: Whether the task has no input backlog.
            draining: Whether the worker is running the phases of `--until-idle`.
        """
        if not self.is_configured:
            return [(self._partition, self._config_record)]
        ticks = self._scheduler.schedule_ticks(self._state, self.next_deadline_ms, now_ms)
        if ticks and self.drain_phase:
            return ticks
        # Under continuous input some window is always due, so a tick must not block maintenance.
        return ticks + self._scheduler.schedule_maintenance(
            self._state, self.learner, now_ms, caught_up=caught_up, draining=draining
        )

    def checkpoint(self, offset: int) -> None:
        """Persist the state. `offset` is the next journal offset to read, and must already be committed."""
        state = msgspec.structs.replace(
            self._state,
            windows=self.windows.export_state(),
            learner=self.learner.export_state(),
            has_skipped_decisions=not self.is_configured,
        )
        self._store.checkpoint(offset, msgspec.msgpack.encode(state))

    def describe_snapshot(self, offset: int, segment_ms: int) -> SnapshotPart:
        """Return the first part, without data, of a snapshot at `offset`. `segment_ms` is the topic's setting."""
        freed_bytes = self.retention.written_bytes - self.live_bytes
        return SnapshotPart(offset, self._config_record.partitions, freed_bytes, self.clock_ms - segment_ms)

    def _add_messages(self, messages: Messages, output: EngineOutput, offset: int) -> None:
        state, previous_bytes = self._state, self.windows.size_bytes
        state.retention.written_bytes += int(measure_rows(messages).sum())
        if len(kept := state.suppression_list.remove_messages(messages)) < len(messages):
            state.retention.erasure_offset = offset
        if len(kept):
            self.windows.add_messages(kept, state.clock_ms)
            self._evict_windows(self.windows.size_bytes - previous_bytes, output, offset)

    def _erase_messages(self, names: SuppressionList, output: EngineOutput, offset: int) -> None:
        """Decide the keys that have a message which `names` matches again, without those messages."""
        self._state.retention.erasure_offset, self._state.drain_phase = offset, 0
        if len(numbers := self.windows.select_matching_windows(names.mark_messages)):
            self._close_windows(numbers, np.full(len(numbers), _FLUSH), output, offset, names)
        keys = [
            key
            for _, (messages, _) in self._store.iter_segments()
            for key in index_keys(messages.filter(names.mark_messages(messages)))[0]
        ]
        for locations in self._split_stored_keys(keys):
            self._update_keys(
                self._store.pop_keys(locations), NO_MESSAGES, np.zeros(0, np.intp), output, offset, names
            )
        self._state.remaining_rescore_passes = self._config.method.max_iterations
        self._store.purge_removed_keys()

    def _restore_learner(self, learner_state: LearnerState) -> None:
        self._config = replace(self._config, schema=build_schema(self._state.config.slots))
        self.learner = Learner(self._config, self._config_record.fingerprint, learner_state)

    def _apply_config_record(self, record: Configure) -> None:
        state = self._state
        state.config = msgspec.structs.replace(record, slots=merge_slots(state.config.slots, record.slots))
        state.has_skipped_decisions = state.is_refit_requested = False
        state.last_refit_ms = state.last_snapshot_ms = 0
        self._restore_learner(self.learner.state.build_reset_state())
        self._reset_statistics()
        state.republish_before_generation = self.learner.state.generation

    def _reset_statistics(self) -> None:
        """Clear the local statistics, and start the rescore pass that recomputes them."""
        state = self._state
        self.learner.reset_statistics()
        state.rescore_generation, state.drain_phase = self.learner.state.generation, 0
        if self._store.is_empty():
            state.is_rescoring = state.is_recomputing_statistics = False
            state.remaining_rescore_passes = 0
            self.learner.state.has_unshared_changes = False
        else:
            state.is_rescoring = state.is_recomputing_statistics = True
            state.remaining_rescore_passes = self._config.method.max_iterations

    def _apply_statistics(self, snapshot: StatisticsSnapshot) -> None:
        self._state.retention.written_bytes += len(snapshot.data)
        self._state.relay.version += snapshot.part_index == snapshot.part_count - 1
        if snapshot.sender == self._partition:
            self.learner.acknowledge_snapshot(snapshot)
            self._state.last_snapshot_ms = self._state.clock_ms
        elif self.learner.add_peer_snapshot(snapshot):
            self._state.remaining_rescore_passes = self._config.method.max_iterations

    def _close_due_windows(self, output: EngineOutput, offset: int) -> None:
        state, windows = self._state, self.windows
        now_ms, windowing = state.clock_ms, state.config.windowing
        deadline_ms = windows.get_next_deadline_ms(windowing)
        if deadline_ms is None or not (
            state.drain_phase or now_ms >= max(deadline_ms, state.earliest_close_ms)
        ):
            return
        numbers, deadlines_ms, is_expired = windows.select_due_windows(now_ms, windowing, SLICE_BYTES)
        output.window_deadlines_ms += deadlines_ms.tolist()
        reasons = np.where(is_expired, _MAX_AGE, _GAP)
        if state.drain_phase:
            flushed = np.setdiff1d(windows.select_oldest_windows(SLICE_BYTES), numbers)
            numbers, reasons = np.append(numbers, flushed), np.append(reasons, np.full(len(flushed), _FLUSH))
        self._close_windows(numbers, reasons, output, offset)
        if len(deadlines_ms) and (windows.get_next_deadline_ms(windowing) or math.inf) > now_ms:
            state.earliest_close_ms = now_ms + min(MIN_CLOSE_INTERVAL_MS, windowing.gap_ms)

    def _evict_windows(self, added_bytes: int, output: EngineOutput, offset: int) -> None:
        """Close the oldest windows if the partition's buffer limit is exceeded."""
        config_record = self._state.config
        limit_bytes = config_record.windowing.buffer_bytes // config_record.partitions
        if (excess_bytes := self.windows.size_bytes - limit_bytes) > 0:
            # Evicting an extra quarter of the limit produces fewer, larger batches.
            numbers = self.windows.select_oldest_windows(
                min(excess_bytes + limit_bytes // 4, max(SLICE_BYTES, added_bytes))
            )
            self._close_windows(numbers, np.full(len(numbers), _BUFFER), output, offset)

    def _close_windows(
        self,
        numbers: Ints,
        reasons: Ints,
        output: EngineOutput,
        offset: int,
        erased: SuppressionList | None = None,
    ) -> None:
        """Decide the keys of the windows `numbers`, which close for the `reasons`, without `erased` messages."""
        output.closed_window_counts.update(
            {
                CLOSE_REASONS[reason]: count
                for reason, count in enumerate(np.bincount(reasons).tolist())
                if count
            }
        )
        self._state.remaining_rescore_passes = self._config.method.max_iterations
        messages, message_reasons = self.windows.close_windows(numbers, reasons)
        keys, order, key = index_keys(messages)
        batches = self._split_stored_keys(keys) or [[]]
        # The last batch includes the entities that are not stored yet.
        batch_by_entity = {
            location.entity: index for index, locations in enumerate(batches) for location in locations
        }
        entity_batch = np.array([batch_by_entity.get(entity, len(batches) - 1) for entity in keys.entities])
        for index, locations in enumerate(batches):
            rows = order[entity_batch[keys.entity[key]] == index]
            new_messages, reasons = (
                (messages.take(rows), message_reasons[rows])
                if len(batches) > 1
                else (messages, message_reasons)
            )
            self._update_keys(self._store.pop_keys(locations), new_messages, reasons, output, offset, erased)
        self._store.compact_segments()
        if self.is_configured and self.learner.needs_refit and not self._state.is_recomputing_statistics:
            self.learner.refit()

    def _split_stored_keys(self, keys: Sequence[Key]) -> list[list[KeyLocation]]:
        """Locate the stored `keys`, and those that are decided with them, in batches of whole entities."""
        locations = self._store.find_keys({entity for entity, _ in keys})
        if locations and not (self._config.method.is_entity_wide and self.is_configured):
            requested = set(keys)
            parent_entities = {
                key[0] for key in (*requested, *(each[:2] for each in locations)) if is_second_hop(key)
            }
            locations = [
                each for each in locations if each[:2] in requested or each.entity in parent_entities
            ]
        batches: list[list[KeyLocation]] = []
        batch_bytes = BATCH_BYTES
        for location in locations:
            if batch_bytes >= BATCH_BYTES and (not batches or location.entity != batches[-1][-1].entity):
                batches.append([])
                batch_bytes = 0
            batches[-1].append(location)
            batch_bytes += location.size
        return batches

    def _rescore_next_slice(self, output: EngineOutput, offset: int) -> None:
        state = self._state
        if not state.is_rescoring:
            self.learner.refit()
            state.last_refit_ms, state.is_refit_requested = state.clock_ms, False
            generation = self.learner.state.generation
            if generation == state.rescore_generation or not state.remaining_rescore_passes:
                return
            state.rescore_generation = generation
            state.remaining_rescore_passes -= 1
        for locations in self._split_stored_keys(
            self._store.find_stale_keys(state.rescore_generation, SLICE_BYTES)
        ):
            self._update_keys(
                self._store.pop_keys(locations), NO_MESSAGES, np.zeros(0, np.intp), output, offset
            )
        self._store.compact_segments()
        state.is_rescoring = self._store.has_stale_keys(state.rescore_generation)
        state.is_recomputing_statistics &= state.is_rescoring

    def _update_keys(
        self,
        stored: Segment,
        new_messages: Messages,
        reasons: Ints,
        output: EngineOutput,
        offset: int,
        erased: SuppressionList | None = None,
    ) -> None:
        """Decide and store one batch of keys. `reasons` has an index into `CLOSE_REASONS` for each new message."""
        state = self._state
        deduplicator = Deduplicator(state.config.limits, state.known_systems, self._config.schema)
        update = KeyUpdate(stored, new_messages, deduplicator, erased)
        output.tombstones += [
            get_verdict_identity(update.keys[key]) for key in np.flatnonzero(update.is_erased).tolist()
        ]
        output.rejections += deduplicator.rejections
        output.duplicate_count += deduplicator.duplicate_count
        if not self.is_configured:
            self._store.write_keys(update.build_pending_segment())
            return
        decided = update.decide_keys(self._config, self.learner, state.disabled_systems)
        should_publish, segment = update.build_decided_segment(
            decided,
            self.learner.state.generation,
            republish_before_generation=state.republish_before_generation,
            exact=self._config.frozen,
        )
        self._store.write_keys(segment)
        key_indices, key_reasons = (
            np.flatnonzero(should_publish),
            np.full(len(update.keys), _SIBLING if len(reasons) else _SWEEP),
        )
        key_reasons[update.new_message_key] = reasons
        closed_by = map(CLOSE_REASONS.__getitem__, key_reasons[key_indices].tolist())
        output.verdicts += decided.build_verdicts(key_indices, offset, closed_by)
        if len(new_messages):
            answer_counts, accepted_counts = update.count_new_answers(decided)
            output.answer_counts.update(answer_counts)
            output.accepted_counts.update(accepted_counts)
        output.solver_pass_count += decided.decision.solver_iterations
        output.batch_count += 1


def _load_state(store: Store, config_record: Configure) -> EngineState:
    """Return the checkpoint in `store`, or an initial state whose fingerprint matches no engine."""
    if not (encoded_state := store.read_state()):
        return EngineState(
            msgspec.structs.replace(config_record, fingerprint=""), WindowState(), LearnerState()
        )
    try:
        return msgspec.msgpack.decode(encoded_state, type=EngineState)
    except msgspec.DecodeError as error:
        raise StoreError(error) from error
