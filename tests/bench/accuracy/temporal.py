"""`adaptive` on synthetic facts that change, beside "latest wins" and a vote on each system's last answer."""

from changing_facts import SCHEMA, compute_current_share, generate_changing_facts, score_baselines
from report import print_row, print_table_header

from accuracy.benchmark import average_columns
from consense.stream.api import validate

SEEDS = range(10, 20)


def score_methods(seed, lifetime_days):
    answers, current = generate_changing_facts(seed, lifetime_days=lifetime_days)
    values = {verdict.entity: verdict.fillers[0].filler for verdict in validate(answers, schema=SCHEMA)}
    return [*score_baselines(answers, current), compute_current_share(values, current)]


def print_tables(benchmark):
    print_table_header("Share of current values", "Mean lifetime, days", "Latest wins", "Vote", "`adaptive`")
    for lifetime_days in (300, 900, 2500):
        rows = [score_methods(seed, lifetime_days) for seed in benchmark.limit_repeats(SEEDS)]
        print_row(lifetime_days, *average_columns(rows))
