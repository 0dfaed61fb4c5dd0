"""The effect of adding inaccurate systems to a TAC pool."""

import random
from functools import partial
from operator import attrgetter

from msgspec.structs import replace
from report import format_change, print_row, print_table_header

from accuracy.benchmark import LARGE_YEARS, map_parallel, validate_held_out
from accuracy.data_sets import get_key, group_by
from consense.core.evaluation.metrics import score_run

COPY_COUNT = 5


def rename_system(answers, name):
    return [replace(item, system=name, team=name, id=f"{name}_{index}") for index, item in enumerate(answers)]


def copy_worst_run(year):
    """Return `COPY_COUNT` copies of the run with the lowest lenient F1, each as a new team."""
    runs = group_by(year.answers, attrgetter("system")).values()
    worst_run = min(runs, key=lambda run: score_run(run, year.lenient_key).f1)
    return [answer for index in range(COPY_COUNT) for answer in rename_system(worst_run, f"copy{index}")]


def generate_random_run(year, get_scope):
    """Answer each answered key with a random confidence and a random distinct filler of the same scope."""
    rng, non_null = random.Random(0), [answer for answer in year.answers if answer.filler]
    candidates = {
        scope: list({answer.filler: answer for answer in answers}.values())
        for scope, answers in group_by(non_null, get_scope).items()
    }
    run = []
    for template, *_ in group_by(non_null, get_key).values():
        choice = rng.choice(candidates[get_scope(template)])
        run.append(
            replace(template, filler=choice.filler, provenance=choice.provenance, confidence=rng.random())
        )
    return rename_system(run, "random")


ADDITIONS = {
    "nothing": lambda year: [],
    f"{COPY_COUNT} copies of the worst run": copy_worst_run,
    "a system that picks at random among the key's fillers": partial(generate_random_run, get_scope=get_key),
    "a system that picks at random among the slot's fillers": partial(
        generate_random_run, get_scope=attrgetter("slot")
    ),
}


def score_addition(year, name):
    """Return the number of added answers and the lenient ensemble F1."""
    added = ADDITIONS[name](year)
    return len(added), year.compute_main_metric(validate_held_out(year, answers=year.answers + added))


def print_tables(benchmark):
    title = "Inaccurate systems added to the pool, without assessments"
    print_table_header(title, "", "Added", "Answers added", "Lenient ensemble F1", "Change")
    for year in map(benchmark.load_year, LARGE_YEARS):
        results = list(map_parallel(score_addition, ((year, name) for name in ADDITIONS)))
        _, original_f1 = results[0]
        for name, (added_count, f1) in zip(ADDITIONS, results):
            print_row(
                year.title, name, added_count, f1, format_change(original_f1, f1) if added_count else ""
            )
