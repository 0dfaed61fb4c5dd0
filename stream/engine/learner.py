"""Online learning: a partition's statistics, its peers' statistics, and the method fitted to their sum."""

from collections.abc import Iterable

import msgspec

from consense.core.batch.batch import Batch
from consense.core.methods.fitting import fit_until_converged
from consense.core.methods.protocol import CONVERGENCE_TOLERANCE, exceeds_tolerance
from consense.core.methods.registry import PipelineConfig
from consense.core.methods.statistics import SufficientStatistics, sum_statistics
from consense.stream.engine.journal import StatisticsSnapshot
from consense.stream.engine.state import LearnerState, PeerStatistics
from consense.stream.engine.statistics_exchange import (
    RELAY_SENDER,
    build_snapshot_parts,
    decode_peer_statistics,
)

MIN_PREFIT_MESSAGES = 1000
RESCORE_TOLERANCES = {0: CONVERGENCE_TOLERANCE, 10_000: 0.05, 50_000: 0.1}
"""The change that starts a new generation, by minimum message count. A rescore pass costs more in a large partition."""
REFIT_GROWTH_FRACTION = 0.25
"""Fitting costs more than updating statistics, so input triggers a refit only after this relative growth."""


class Learner:
    """Maintains the statistics of one partition and refits the method to them.

    `state.generation` increases when the fitted method has changed enough to justify rescoring stored keys.

    Args:
        config: The method, its parameters and its prior statistics.
        fingerprint: The configuration fingerprint. Peer statistics with another fingerprint are ignored.
        state: The state to restore. The learner mutates it.
    """

    def __init__(self, config: PipelineConfig, fingerprint: str, state: LearnerState) -> None:
        self._config, self._fingerprint = config, fingerprint
        self.state = state
        self.local_statistics = SufficientStatistics.decode(state.local_statistics)
        serialized = state.fitted_statistics
        self.fitted_statistics = None if serialized is None else SufficientStatistics.decode(serialized)
        self.fitted_method = config.fit(self.fitted_statistics or config.prior)
        self._external_statistics: SufficientStatistics | None = None
        """Cached sum of the prior and the peers' statistics."""

    def export_state(self) -> LearnerState:
        """Return the state for a checkpoint."""
        fitted = self.fitted_statistics
        return msgspec.structs.replace(
            self.state,
            local_statistics=self.local_statistics.encode(),
            fitted_statistics=None if fitted is None else fitted.encode(),
        )

    def reset_statistics(self) -> None:
        """Clear the local statistics, for a rescore pass to recompute. The fitted method is unchanged."""
        self.local_statistics = SufficientStatistics()
        self.state.generation += 1
        self.state.first_counted_generation = self.state.generation
        self.record_change(1, is_priority=True)

    def record_change(self, message_count: int, *, is_priority: bool = False) -> None:
        """Record that `local_statistics` has changed.

        Args:
            message_count: Number of messages newly included in the statistics.
            is_priority: Whether peers need the change however small `message_count` is.
        """
        self.state.message_count += message_count
        self.state.has_priority_changes |= is_priority
        self.state.has_unfitted_changes = self.state.has_unshared_changes = not self._config.frozen

    @property
    def needs_refit(self) -> bool:
        """Whether the message count has grown by more than `REFIT_GROWTH_FRACTION` since the last fit."""
        state = self.state
        threshold = state.message_count_at_fit * (1 + REFIT_GROWTH_FRACTION)
        return state.has_unfitted_changes and state.message_count > threshold

    def prefit_on_batch(self, batch: Batch, message_count: int) -> None:
        """Fit to a batch that exceeds all earlier input before it is decided, which avoids a rescore pass.

        Args:
            batch: The batch about to be decided.
            message_count: Number of new messages in `batch`.
        """
        if message_count > max(self.state.message_count, MIN_PREFIT_MESSAGES):
            _, statistics = fit_until_converged(
                self._config.method, lambda: [batch], self._config.parameters, self._sum_all_statistics()
            )
            self._fit_method(statistics)

    def refit(self) -> None:
        """Fit the method to the prior, peer and local statistics, if they have changed since the last fit."""
        state = self.state
        if state.has_unfitted_changes:
            self._fit_method(self._sum_all_statistics())
            state.message_count_at_fit, state.has_unfitted_changes = state.message_count, False

    def build_snapshots(self, partition: int) -> list[StatisticsSnapshot]:
        """Serialize the local statistics as records from `partition`."""
        return build_snapshot_parts(
            partition, self._fingerprint, self.state.message_count, self.local_statistics
        )

    def build_relays(self, targets: Iterable[int]) -> list[tuple[int, StatisticsSnapshot]]:
        """Return the records that give each of the partitions `targets` the statistics of all the others."""
        peers = decode_peer_statistics(self.state.peers, self._fingerprint)
        counts = {sender: self.state.peers[sender].message_count for sender in peers}
        total, relays = sum_statistics([self.local_statistics, *peers.values()]), []
        for target in targets:
            others = sum_statistics([total])
            others.add(peers.get(target, SufficientStatistics()), -1)
            message_count = self.state.message_count + sum(counts.values()) - counts.get(target, 0)
            relays += [
                (target, part)
                for part in build_snapshot_parts(RELAY_SENDER, self._fingerprint, message_count, others)
            ]
        return relays

    def acknowledge_snapshot(self, snapshot: StatisticsSnapshot) -> None:
        """Record that `snapshot`, which this partition sent, is in the journal."""
        state = self.state
        state.has_unshared_changes = snapshot.message_count != state.message_count
        state.has_priority_changes &= state.has_unshared_changes
        state.message_count_at_snapshot = snapshot.message_count

    def add_peer_snapshot(self, snapshot: StatisticsSnapshot) -> bool:
        """Store a part of a peer's statistics.

        Returns:
            Whether `snapshot` is the last part and the peer's message count has changed.
        """
        peer = self.state.peers.setdefault(snapshot.sender, PeerStatistics())
        previous_message_count = peer.message_count
        if not peer.add_part(snapshot):
            return False
        self._external_statistics, self.state.has_unfitted_changes = None, not self._config.frozen
        return peer.message_count != previous_message_count

    def _sum_all_statistics(self) -> SufficientStatistics:
        if self._external_statistics is None:
            peers = decode_peer_statistics(self.state.peers, self._fingerprint).values()
            self._external_statistics = sum_statistics([self._config.prior, *peers])
        return sum_statistics([self._external_statistics, self.local_statistics])

    def _fit_method(self, statistics: SufficientStatistics) -> None:
        state = self.state
        if state.reference_summary is None:
            state.reference_summary = dict(self.fitted_method.summary)
        self.fitted_statistics, self.fitted_method = statistics, self._config.fit(statistics)
        tolerance = max(each for count, each in RESCORE_TOLERANCES.items() if state.message_count >= count)
        if exceeds_tolerance(state.reference_summary, self.fitted_method.summary, tolerance):
            state.generation += 1
            state.reference_summary = None
