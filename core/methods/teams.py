"""Team normalization: the vote of each system is divided by the number of systems in its team."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from consense.core.arrays import Floats, Ints, sum_by_group
from consense.core.batch.batch import Batch
from consense.core.methods.statistics import (
    NamedMatrix,
    SufficientStatistics,
    decode_name_pair,
    encode_name_pair,
)

TABLE = "members"


def _factorize_members(batch: Batch) -> tuple[list[tuple[str, str]], Ints]:
    """Return the distinct `(team, system)` pairs, and the pair index of each answer and then each NIL."""
    team = np.concatenate((batch.answer_team, batch.nil_team))
    system = np.concatenate((batch.answer_system, batch.nil_system))
    system_count = len(batch.systems)
    codes, member_index = np.unique(team * system_count + system, return_inverse=True)
    members = [
        (batch.teams[code // system_count], batch.systems[code % system_count]) for code in codes.tolist()
    ]
    return members, member_index


def count_members(batch: Batch) -> NamedMatrix:
    """Return the number of answers, including NILs, of each `(team, system)` pair in `batch`."""
    members, member_index = _factorize_members(batch)
    answer_counts = sum_by_group(member_index, None, len(members))
    return NamedMatrix([encode_name_pair(*member) for member in members], answer_counts[:, None])


class TeamMembership:
    """The systems of each team, as recorded in `statistics` by `count_members`."""

    def __init__(self, statistics: SufficientStatistics) -> None:
        self._systems_by_team: defaultdict[str, set[str]] = defaultdict(set)
        for name in statistics.read_table(TABLE, 1)[0]:
            team, system = decode_name_pair(name)
            self._systems_by_team[team].add(system)
        self.vote_shares = {system: 1 / len(systems) for systems in self.get_teams() for system in systems}

    def get_teams(self) -> Iterable[set[str]]:
        """Return each team's set of system names."""
        return self._systems_by_team.values()

    def compute_team_sizes(self, batch: Batch) -> Floats:
        """Return the size of each answer's team, shape `(answers,)`.

        The size counts the team's recorded systems, and its unrecorded systems that answered the same key.
        """
        systems_by_team = self._systems_by_team
        recorded_sizes = np.array([len(systems_by_team.get(team, ())) for team in batch.teams], np.float64)
        sizes = recorded_sizes[batch.answer_team]
        members, member_index = _factorize_members(batch)
        is_new = np.array([system not in systems_by_team.get(team, ()) for team, system in members], np.bool_)
        if is_new.any():
            key = np.concatenate((batch.answer_key, batch.nil_key))
            team = np.concatenate((batch.answer_team, batch.nil_team))
            key_teams, key_team = np.unique(key * len(batch.teams) + team, return_inverse=True)
            new_members = np.unique((key_team * len(members) + member_index)[is_new[member_index]])
            new_counts = sum_by_group(new_members // len(members), None, len(key_teams))
            sizes += new_counts[key_team[: batch.answer_count]]
        return sizes
