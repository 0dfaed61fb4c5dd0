"""Detects systems that copy each other, and discounts their votes.

Correct answers are common to all systems, so only shared errors are evidence of copying.
"""

import numpy as np
from scipy.sparse import csr_array

from consense.core.arrays import (
    Bools,
    Floats,
    Ints,
    divide_or_default,
    factorize_integers,
    factorize_pairs,
    mark_group_starts,
    sum_by_group,
)
from consense.core.methods.adaptive.counts import CellCounts, Counts
from consense.core.methods.adaptive.estimation import interpolate_unit, shrink_rate
from consense.core.methods.adaptive.votes import NameIndex, VoteIndex
from consense.core.methods.statistics import (
    NamedMatrix,
    SufficientStatistics,
    decode_name_pair,
    encode_name_pair,
    sum_columns_by_name,
)

PAIR_TABLE = "error pairs"
"""For systems s ≤ t: their shared errors, the errors of s where t participated, and the reverse; then
the same for dissent."""
TEAM_TABLE = "team discounts"
"""By system: the votes that it loses to its team, if either of two members is as likely to be the better one."""
MAX_TRACKED_SYSTEMS = 128
"""Statistics on pairs of systems, and confusion matrices, are kept for this many systems, the busiest."""
TEAM_SIMILARITY = 0.75
NO_COPY_OVERLAP, FULL_COPY_OVERLAP = 0.1, 0.8
"""The excess overlaps of errors that map to the similarities 0 and 1."""
DUPLICATE_OVERLAPS = 0.97, 0.99
"""The same for the overlap of dissent."""
MIN_OPPOSITION, MIN_DISSENT_RATE = 3, 0.2
"""Systems that always agree may just be accurate, unless this many others oppose them in this fraction of keys."""
COPY_ERROR_RATES = 0.05, 0.12
_BASELINE_QUANTILE = 0.1
_MIN_INDEPENDENCE = 1e-3


def compute_pair_statistics(votes: VoteIndex, posterior: Floats, is_tracked: Bools) -> NamedMatrix:
    """Return the rows of `PAIR_TABLE`. Both arguments have shape (votes,).

    A vote's error is `(1 − posterior)²`. Its dissent is 1 if several systems agree on a rival instead.
    """
    batch = votes.batch
    systems, column = factorize_integers(votes.system[is_tracked])
    filler, entity = votes.filler[is_tracked], batch.key_entity[votes.key[is_tracked]]
    shape = len(batch.entities), len(systems)
    presence = csr_array((np.ones(len(entity)), (entity, column)), shape).sign()
    dissent = _mark_opposed_fillers(votes)[votes.filler] * 1.0
    matrices = []
    for residual in (1 - posterior[is_tracked], dissent[is_tracked]):
        rows = np.flatnonzero(residual)
        by_filler = csr_array(
            (residual[rows], (filler[rows], column[rows])), (batch.filler_count, len(systems))
        )
        exposed = (
            csr_array((residual[rows] ** 2, (entity[rows], column[rows])), shape).T @ presence
        ).toarray()
        matrices += [(by_filler.T @ by_filler).toarray(), exposed, exposed.T]
    values = np.stack(matrices, axis=-1)
    first, second = np.nonzero(np.triu(values.any(axis=-1)))
    names = [batch.systems[system] for system in systems.tolist()]
    pairs = [encode_name_pair(names[a], names[b]) for a, b in zip(first.tolist(), second.tolist())]
    return NamedMatrix(pairs, values[first, second])


def compute_team_statistics(votes: VoteIndex) -> NamedMatrix:
    """Return the rows of `TEAM_TABLE`."""
    group = factorize_pairs(votes.filler, votes.team)[1]
    teammate_count = np.bincount(group)[group] - 1
    rows = np.flatnonzero(teammate_count)
    systems, system = factorize_integers(votes.system[rows])
    names = [votes.batch.systems[index] for index in systems.tolist()]
    return sum_columns_by_name(names, system, 1 - (1 - TEAM_SIMILARITY / 2) ** teammate_count[rows])


def _mark_opposed_fillers(votes: VoteIndex) -> Bools:
    """Return the fillers that `MIN_OPPOSITION` voters of their key did not give, while a rival has as many votes."""
    batch, vote_count = votes.batch, votes.sum_by_filler(None)
    voter_count = sum_by_group(votes.participant_key, votes.participant_vote_count > 0, batch.key_count)
    is_supported = vote_count >= MIN_OPPOSITION
    has_rival = sum_by_group(batch.filler_key, is_supported, batch.key_count)[batch.filler_key] > is_supported
    is_opposed: Bools = has_rival & (voter_count[batch.filler_key] - vote_count >= MIN_OPPOSITION)
    return is_opposed


class Dependence:
    """The similarity of each pair of tracked systems, from 0 for independent ones to 1 for copies.

    Call `rank_systems` before `compute_independence`.

    Attributes:
        has_new_copies: Whether `counts` were computed without discounting systems that are now known to be copies.
        vote_share: By system row, its independence in a group of all the systems.
        effective_share: The same, but at most the mean share that its team leaves it. Within a team, a change of
            similarity below `TEAM_SIMILARITY` changes no vote.
    """

    def __init__(self, counts: Counts, statistics: SufficientStatistics) -> None:
        by_system = counts.by_system
        tracked = np.sort(np.argsort(-by_system.votes[:-1], kind="stable")[:MAX_TRACKED_SYSTEMS])
        self._is_tracked = np.full(len(by_system.votes), len(tracked) < MAX_TRACKED_SYSTEMS)
        self._is_tracked[tracked] = True
        index = NameIndex([counts.systems.names[row] for row in tracked.tolist()])
        similarity = estimate_similarity(statistics, index, by_system.votes[tracked])
        is_undiscounted = (by_system.independent_votes > 0.9 * by_system.votes)[tracked]
        # Similar systems that seldom answer the same key cannot have inflated each other's accuracy.
        is_copy = (similarity > 0.9) & (_compute_error_overlap(statistics, index) > 0.5)
        self.has_new_copies = bool(is_copy[np.ix_(is_undiscounted, is_undiscounted)].any())

        self._originality = estimate_originality(by_system)
        # A system with a copy has no lone errors either, and is discounted for that already.
        self._originality[tracked[(similarity > 0.5).any(axis=0)]] = 1
        similarity *= np.minimum.outer(*[self._originality[tracked]] * 2)
        has_copy = similarity.any(axis=0)
        self._rows, self._similarity = tracked[has_copy], similarity[np.ix_(has_copy, has_copy)]
        self._column = np.full(len(by_system.votes), -1)
        self._column[self._rows] = np.arange(len(self._rows))
        team_discounts = statistics.lookup_rows(TEAM_TABLE, [*counts.systems.names, ""], 1)[:, 0]
        self._team_share = 1 - divide_or_default(team_discounts, by_system.votes)

    def rank_systems(self, quality: Floats) -> None:
        """Set the order of discounting: among similar systems, that of the highest `quality` keeps its whole vote."""
        self._rank = np.argsort(np.argsort(-quality.round(9), kind="stable"))
        is_better = np.less.outer(*[self._rank[self._rows]] * 2)
        discount = np.log(np.maximum(1 - self._similarity, _MIN_INDEPENDENCE)) * is_better
        # Multiples of 1/256 add exactly, so a key's result does not depend on the order of a matrix product.
        self._log_discount = (np.rint(discount * 256) / 256).astype(np.float32)
        self.vote_share = self._originality.copy()
        self.vote_share[self._rows] *= np.exp(self._log_discount.sum(axis=0))
        self.effective_share = np.minimum(self.vote_share, self._originality * self._team_share)

    def select_tracked(self, system_row: Ints) -> Bools:
        """Return which of a batch's systems are tracked. New systems are, while there is capacity."""
        is_tracked: Bools = self._is_tracked[system_row]
        return is_tracked & (system_row >= 0) if len(system_row) > 2 * MAX_TRACKED_SYSTEMS else is_tracked

    def compute_independence(self, group: Ints, system_row: Ints, team: Ints) -> Floats:
        """Return each member's weight in (0, 1]: `Π (1 − similarity)` over the better systems of its group.

        The discount is at least that which `TEAM_SIMILARITY` gives for the better systems of its own team.
        The result is also multiplied by the system's originality.

        Args:
            group: Each member's group, in ascending order, shape (members,).
            system_row: Each member's row in `Counts.systems`.
            team: Each member's team.
        """
        team_code = group * (team.max(initial=0) + 1) + team
        order = np.argsort(team_code * len(self._rank) + self._rank[system_row], kind="stable")
        position = np.arange(len(order))
        team_start = np.maximum.accumulate(position * mark_group_starts(team_code[order]))
        log_weight = np.empty(len(order))
        log_weight[order] = (position - team_start) * np.log1p(-TEAM_SIMILARITY)

        members = np.flatnonzero(self._column[system_row] >= 0)
        row, column = np.cumsum(mark_group_starts(group[members])) - 1, self._column[system_row[members]]
        membership = np.zeros((int(row.max(initial=0)) + 1, len(self._log_discount)), np.float32)
        membership[row, column] = 1
        log_weight[members] = np.minimum(log_weight[members], (membership @ self._log_discount)[row, column])
        independence: Floats = np.exp(log_weight) * self._originality[system_row]
        return independence


def estimate_originality(by_system: CellCounts) -> Floats:
    """Return a factor in (0, 1] for each system, which is small if it only repeats the errors of various others.

    It is below 1 if a system errs often, and has under a quarter of the median fraction of lone errors.
    """
    errors, lone_errors = by_system.errors, by_system.lone_errors
    if not (has_errors := errors >= 1).any():
        return np.ones(len(errors))
    expected = errors * np.median(lone_errors[has_errors] / errors[has_errors])
    originality = np.minimum((lone_errors + 1) / np.maximum(expected / 4, 1), 1) ** 2
    return np.maximum(originality, interpolate_unit(divide_or_default(errors, by_system.votes), 0.35, 0.25))


def estimate_similarity(statistics: SufficientStatistics, systems: NameIndex, vote_counts: Floats) -> Floats:
    """Return the similarity of each two of `systems`, with a zero diagonal.

    With `O` shared errors out of `M` possible ones, the excess overlap is `(O − B − 2σ) / (M − B + 1)`.
    `B = M · c · √(eₛ eₜ)` is what independent systems with the error rates `e` would share, and `σ` is its binomial
    deviation. The collision rate `c` is taken from the least similar pairs.

    Duplicates that form a majority seem to make no errors. They are recognized by dissenting only together.
    """
    (shared, possible), (shared_dissent, possible_dissent) = _read_pair_matrices(statistics, systems)
    error_rate = shrink_rate(possible.diagonal(), vote_counts, 0.3, 1)
    pair_error_rate = np.sqrt(np.outer(error_rate, error_rate))
    collisions = (divide_or_default(shared, possible) / pair_error_rate)[np.triu(possible >= 3, 1)]
    chance = np.minimum(
        pair_error_rate * (np.quantile(collisions, _BASELINE_QUANTILE) if len(collisions) else 1), 1
    )
    baseline = possible * np.maximum(chance, 0)
    excess = (shared - baseline - 2 * np.sqrt(baseline * (1 - chance) + 0.25)) / (possible - baseline + 1)
    duplication = interpolate_unit(shared_dissent / (possible_dissent + 0.3), *DUPLICATE_OVERLAPS)
    duplication *= shared_dissent > MIN_DISSENT_RATE * np.minimum.outer(vote_counts, vote_counts)
    # Two nearly perfect systems share all of their little posterior error, without being copies.
    excess *= interpolate_unit(pair_error_rate, *COPY_ERROR_RATES)
    similarity = np.maximum(interpolate_unit(excess, NO_COPY_OVERLAP, FULL_COPY_OVERLAP), duplication)
    np.fill_diagonal(similarity, 0)
    return similarity


def _compute_error_overlap(statistics: SufficientStatistics, systems: NameIndex) -> Floats:
    """Return the cosine similarity of each two systems' errors or dissent, over all keys."""
    cosines = [
        divide_or_default(shared, np.sqrt(np.outer(possible.diagonal(), possible.diagonal())))
        for shared, possible in _read_pair_matrices(statistics, systems)
    ]
    overlap: Floats = np.maximum(*cosines)
    return overlap


def _read_pair_matrices(statistics: SufficientStatistics, systems: NameIndex) -> list[tuple[Floats, Floats]]:
    """Return the shared and the possible errors of each two of `systems`, then the same for dissent."""
    names, rows = statistics.read_table(PAIR_TABLE, 6)
    first, second = (
        systems.find_rows([each for name in names for each in decode_name_pair(name)]).reshape(-1, 2).T
    )

    def build_matrices(columns: Floats) -> tuple[Floats, Floats]:
        shared, exposed = np.zeros((2, len(systems) + 1, len(systems) + 1))
        shared[first, second] = shared[second, first] = columns[:, 0]
        exposed[first, second], exposed[second, first] = np.maximum(columns[:, 1:].T, 0)
        return shared[:-1, :-1], np.sqrt(exposed * exposed.T)[:-1, :-1]

    return list(map(build_matrices, np.hsplit(rows, 2)))
