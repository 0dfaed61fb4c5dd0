"""Small TAC pools: random teams, with one random run each."""

import random
from operator import attrgetter

from report import print_row, print_table_header

from accuracy.baselines import score_tac_baseline
from accuracy.benchmark import LARGE_YEARS, average_columns, map_parallel, validate_held_out
from accuracy.data_sets import group_by

TEAM_COUNTS = 3, 5, 10
DRAW_COUNT = 10
BASELINES = "vote by teams", "Dawid–Skene"


def sample_systems(year, team_count, rng):
    teams = group_by(year.answers, attrgetter("team"))
    return {
        rng.choice(sorted({answer.system for answer in teams[team]}))
        for team in rng.sample(sorted(teams), team_count)
    }


def score_subset(year, systems):
    """Return the lenient ensemble F1 of `adaptive` and of each of `BASELINES`."""
    answers = [answer for answer in year.answers if answer.system in systems]
    baseline_scores = [score_tac_baseline(year, name, answers)[-1] for name in BASELINES]
    return [year.compute_main_metric(validate_held_out(year, answers=answers)), *baseline_scores]


def print_tables(benchmark):
    draws = benchmark.limit_repeats(range(DRAW_COUNT))
    title = (
        f"Random teams, one run each: mean lenient ensemble F1 of {len(draws)} draws "
        "(baselines tuned on each draw)"
    )
    print_table_header(title, "", "Teams", "`adaptive`", "Best vote threshold", "crowd-kit's Dawid–Skene")
    for year in map(benchmark.load_year, LARGE_YEARS):
        for team_count in TEAM_COUNTS:
            rng = random.Random(f"{year.name} {team_count}")
            subsets = [(year, sample_systems(year, team_count, rng)) for _ in draws]
            print_row(year.title, team_count, *average_columns(map_parallel(score_subset, subsets)))
