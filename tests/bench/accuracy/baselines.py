"""Baselines: crowd-kit's aggregators, and on TAC the best run and a vote, tuned on the test key."""

import json
import subprocess
from functools import cache
from operator import attrgetter
from pathlib import Path

from accuracy.cache import CACHE_ROOT, load_or_compute
from accuracy.data_sets import get_key, group_by, select_representatives
from accuracy.metrics import normalize_filler
from consense.core.evaluation.metrics import score_run
from consense.core.schema.slots import TAC_SLOTS
from consense.core.text.normalization import normalize_basic

CROWD_KIT_DIRECTORY = Path(__file__).resolve().parents[1] / "crowd-kit"
CROWD_KIT_REQUIREMENTS = (CROWD_KIT_DIRECTORY / "requirements.txt").read_text()
AGGREGATORS = {"Dawid–Skene": "DawidSkene", "One-coin DS": "OneCoinDawidSkene", "Wawa": "Wawa"}
MAX_CLASS_COUNT = 100
"""Dawid–Skene's memory is quadratic in the class count. Above this, labels are numbered within each key."""


@cache
def start_crowd_kit():
    """Start a process that exits when this one does, at the end of its standard input."""
    command = CACHE_ROOT / "crowd-kit/bin/python", CROWD_KIT_DIRECTORY / "aggregate.py"
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def run_crowd_kit(aggregator, votes):
    """Return the label of each task and its probability, for `votes` of (task index, worker, label)."""
    process = start_crowd_kit()
    print(json.dumps([aggregator, votes]), file=process.stdin, flush=True)
    if not (response := process.stdout.readline()):
        raise RuntimeError(f"crowd-kit's {aggregator} exited with status {process.wait()}")
    return json.loads(response)


def score_aggregator(data_set, aggregator):
    """Return the accuracy of a crowd-kit aggregator on a fusion data set. The result is cached."""

    def compute_accuracy():
        answers = [
            answer
            for answer in data_set.answers
            if answer.filler and data_set.metric_by_slot[answer.slot] == "accuracy"
        ]
        classes = sorted({normalize_filler(answer.filler) for answer in answers})
        votes, fillers_by_key = [], {}
        for task, (key, group) in enumerate(group_by(answers, get_key).items()):
            spellings = {normalize_filler(answer.filler): answer.filler for answer in group}
            labels = classes if len(classes) <= MAX_CLASS_COUNT else list(spellings)
            votes += [(task, item.system, labels.index(normalize_filler(item.filler))) for item in group]
            fillers_by_key[key] = [spellings.get(label, label) for label in labels]
        results = zip(fillers_by_key.items(), run_crowd_kit(aggregator, votes), strict=True)
        choices = {key: fillers[label : label + 1] for (key, fillers), (label, _) in results}
        return data_set.score_choices({key: choices[key] for key in data_set.expected if key in choices})

    inputs = aggregator, CROWD_KIT_REQUIREMENTS, MAX_CLASS_COUNT, data_set.content_hash
    return load_or_compute(inputs, compute_accuracy)["accuracy"]


def group_by_filler(answers):
    return list(group_by(answers, lambda answer: (*get_key(answer), normalize_basic(answer.filler))).values())


def select_groups(groups, scores, threshold):
    """Return the groups that score at least `threshold`, and only the best one for a single-valued key."""
    selected = {}
    ranked = sorted(zip(scores, groups), key=lambda pair: (-pair[0], -sum(a.confidence for a in pair[1])))
    for rank, (score, group) in enumerate(ranked):
        if score >= threshold:
            selected.setdefault(get_key(group[0]) if TAC_SLOTS[group[0].slot].single else rank, group)
    return list(selected.values())


def generate_single_runs(answers):
    for run in group_by(answers, attrgetter("system")).values():
        yield [[answer] for answer in run]


def generate_team_votes(answers):
    """Yield the selection for each threshold on the number of teams."""
    groups = group_by_filler(answers)
    team_counts = [len({answer.team for answer in group}) for group in groups]
    for threshold in sorted(set(team_counts)):
        yield select_groups(groups, team_counts, threshold)


def generate_dawid_skene_selections(answers):
    """Yield the selections of four encodings in which each filler is a binary task.

    Workers are teams or runs. The negative votes come from all other workers, or those that answered the key.
    """
    groups, answers_by_key = group_by_filler(answers), group_by(answers, get_key)
    for get_worker in (attrgetter("team"), attrgetter("system")):
        all_workers = dict.fromkeys(answers_by_key, sorted(set(map(get_worker, answers))))
        key_workers = {key: sorted(set(map(get_worker, group))) for key, group in answers_by_key.items()}
        supporters = [set(map(get_worker, group)) for group in groups]
        for workers_by_key in (all_workers, key_workers):
            votes = [
                (task, worker, int(worker in supporters[task]))
                for task, group in enumerate(groups)
                for worker in workers_by_key[get_key(group[0])]
            ]
            results = run_crowd_kit("DawidSkene", votes)
            yield select_groups(groups, [p if label else 1 - p for label, p in results], 0.5)


TAC_BASELINES = {
    "best single run": generate_single_runs,
    "vote by teams": generate_team_votes,
    "Dawid–Skene": generate_dawid_skene_selections,
}


def score_tac_baseline(year, name, answers):
    """Return the metrics of the baseline's variant with the best lenient F1. The result is cached."""

    def compute_metrics():
        best_groups = max(
            TAC_BASELINES[name](answers),
            key=lambda groups: score_run(select_representatives(groups), year.lenient_key).f1,
        )
        return year.score_groups(best_groups).list_metrics()

    inputs = name, CROWD_KIT_REQUIREMENTS, year.content_hash, [answer.id for answer in answers]
    return load_or_compute(inputs, compute_metrics)
