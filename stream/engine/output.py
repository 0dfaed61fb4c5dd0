"""The result of applying one journal record."""

from collections import Counter
from dataclasses import dataclass, field

from consense.core.schema.limits import Rejection
from consense.core.schema.messages import Verdict

VERDICT_OUTCOMES = ("accepted", "empty", "no_candidates")
"""A verdict has an accepted filler, only rejected fillers, or neither."""


@dataclass
class EngineOutput:
    """The verdicts, rejections and metrics that result from one record."""

    verdicts: list[Verdict] = field(default_factory=list)
    tombstones: list[tuple[str, ...]] = field(default_factory=list)
    """The `Verdict.identity` of each erased key."""
    rejections: list[Rejection] = field(default_factory=list)
    closed_window_counts: Counter[str] = field(default_factory=Counter)
    """Number of closed windows, by `closed_by` reason."""
    window_deadlines_ms: list[int] = field(default_factory=list)
    """The deadline of each window that closed on a timeout."""
    answer_counts: Counter[str] = field(default_factory=Counter)
    """Number of answers in the closed windows, by system."""
    accepted_counts: Counter[str] = field(default_factory=Counter)
    """Number of those answers whose filler was accepted, by system."""
    verdict_counts: Counter[tuple[str, str]] = field(default_factory=Counter)
    """Number of verdicts, by slot and outcome (one of `VERDICT_OUTCOMES`)."""
    duplicate_count: int = 0
    solver_pass_count: int = 0
    batch_count: int = 0

    def finalize_verdicts(self) -> None:
        """Keep each key's last verdict, since a key has one for each revision, and fill in `verdict_counts`."""
        if self.batch_count > 1 or self.tombstones:
            verdicts_by_key = {verdict.identity: verdict for verdict in self.verdicts}
            for identity in self.tombstones:
                verdicts_by_key.pop(identity, None)
            self.verdicts = list(verdicts_by_key.values())
        self.verdict_counts.update(
            (each.slot, "accepted" if each.fillers else "empty" if each.rejected else "no_candidates")
            for each in self.verdicts
        )
