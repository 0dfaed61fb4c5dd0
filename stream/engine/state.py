"""The engine's checkpoint. The local store and the journal's snapshots persist it, so field names are a format."""

import msgspec

from consense.core.schema.messages import Key
from consense.stream.engine.erasure import SuppressionList
from consense.stream.engine.journal import Configure, SnapshotPart, StatisticsSnapshot


class WindowState(msgspec.Struct):
    """The open windows, in order of opening, as `Windows` encodes them."""

    keys: list[Key] = []
    fields: bytes = b""
    chunks: list[tuple[bytes, bytes]] = []


class PeerStatistics(msgspec.Struct):
    """Another partition's last complete statistics snapshot, and the received parts of its next one."""

    fingerprint: str = ""
    message_count: int = -1
    encoded_statistics: bytes = b""
    pending_parts: list[bytes] = []

    def add_part(self, snapshot: StatisticsSnapshot) -> bool:
        """Append the part in `snapshot`, and return whether the snapshot is now complete."""
        self.pending_parts = [*self.pending_parts[: snapshot.part_index], snapshot.data]
        if len(self.pending_parts) < snapshot.part_count:
            return False
        self.encoded_statistics, self.pending_parts = b"".join(self.pending_parts), []
        self.fingerprint, self.message_count = snapshot.fingerprint, snapshot.message_count
        return True


class LearnerState(msgspec.Struct):
    """The persisted state of a `Learner`."""

    local_statistics: bytes = b""
    fitted_statistics: bytes | None = None
    """The statistics of the last fit, or None if the method is fitted to the model's prior."""
    reference_summary: dict[str, float] | None = None
    """`FittedMethod.summary` at the start of this generation."""
    peers: dict[int, PeerStatistics] = {}
    generation: int = 0
    first_counted_generation: int = 0
    """Keys last decided in an earlier generation are not included in `local_statistics`."""
    message_count: int = 0
    message_count_at_fit: int = 0
    message_count_at_snapshot: int = 0
    has_unfitted_changes: bool = False
    has_unshared_changes: bool = False
    has_priority_changes: bool = False
    """Whether the unshared changes include assessments or a reset, which bypass the message-count threshold."""

    def build_reset_state(self) -> LearnerState:
        """Return the initial state for a new configuration.

        Peer statistics are retained, because a peer may have applied that configuration first.
        """
        return LearnerState(peers=self.peers, generation=self.generation)


class RelayState(msgspec.Struct):
    """The hub partition's progress in relaying statistics."""

    version: int = 0
    """The number of complete snapshots that it has received."""
    relayed_version: int = 0
    last_relay_ms: int = 0
    is_requested: bool = False
    """Whether a `Drain` record has requested a relay, and with it a fitting iteration."""


class RetentionState(msgspec.Struct):
    """What the journal partition retains. Sizes are uncompressed estimates."""

    written_bytes: int = 0
    freed_bytes: int = 0
    """The part of `written_bytes` that snapshots have made obsolete, less the size of the last one."""
    snapshot_offset: int = 0
    """The offset of the last complete snapshot."""
    erasure_offset: int = -1
    """The offset of the last record that erased a message, or that contained a suppressed one."""
    first_residue_ms: int = 0
    last_residue_ms: int = 0
    """The time range of the deleted records with erased text that broker segments may still contain, or 0."""

    @property
    def is_erasure_pending(self) -> bool:
        """Whether erased text precedes no snapshot."""
        return self.erasure_offset >= self.snapshot_offset

    def complete_snapshot(self, part: SnapshotPart, now_ms: int) -> None:
        """Apply the last `part` of a snapshot."""
        if self.first_residue_ms < part.purged_before_ms:
            self.first_residue_ms = self.last_residue_ms * (self.last_residue_ms >= part.purged_before_ms)
        if self.is_erasure_pending:
            self.first_residue_ms, self.last_residue_ms = self.first_residue_ms or now_ms, now_ms
        self.snapshot_offset, self.freed_bytes = part.offset, part.freed_bytes


class EngineState(msgspec.Struct):
    """The checkpoint of an `Engine`. All times are journal timestamps."""

    config: Configure
    """The last `Configure` record applied, with the slots retained from earlier ones."""
    windows: WindowState
    learner: LearnerState
    relay: RelayState = msgspec.field(default_factory=RelayState)
    retention: RetentionState = msgspec.field(default_factory=RetentionState)
    suppression_list: SuppressionList = msgspec.field(default_factory=SuppressionList)
    input_positions: dict[tuple[str, int], int] = {}
    """The last `InputPositions` offset of each topic id and partition index."""
    clock_ms: int = 0
    """The maximum record timestamp so far."""
    known_systems: set[str] = set()
    disabled_systems: set[str] = set()
    has_skipped_decisions: bool = False
    """Whether an engine with a different fingerprint has applied records since the last `Configure`."""
    republish_before_generation: int = 0
    """Keys last decided in an earlier generation are published even if their verdicts are unchanged."""
    rescore_generation: int = 0
    """The minimum generation of all keys once the current rescore pass has finished."""
    is_rescoring: bool = False
    """Whether a rescore pass is in progress."""
    is_recomputing_statistics: bool = False
    """Whether the current rescore pass is rebuilding the local statistics after a reset."""
    remaining_rescore_passes: int = 0
    earliest_close_ms: int = 0
    """Windows do not close on a timeout before this time."""
    last_refit_ms: int = 0
    """When a `Rescore` record last triggered a refit."""
    last_snapshot_ms: int = 0
    drain_phase: int = 0
    """The phase of the last `Drain` record since the last input, or 0 if there is none."""
    is_refit_requested: bool = False
    """Whether a `Drain` record has requested a fitting iteration that has not started."""
