"""The errors that a reviewed queue removes, with reviewers who answer from the ground truth."""

import random
from datetime import date
from statistics import fmean

from report import print_row, print_table_header

from accuracy.benchmark import map_parallel, train_held_out_model, validate_held_out
from accuracy.data_sets import TacDataSet, get_key
from accuracy.metrics import is_correct
from consense.core.evaluation.metrics import score_ensemble
from consense.core.evaluation.review import ReviewQueue, estimate_precision
from consense.core.schema.messages import Assessment
from consense.stream.config import load_pipeline_config
from consense.stream.offline.python_input import iter_valid_messages, raise_rejection
from consense.stream.offline.validator import OfflineValidator

JUDGEMENT_COUNT, SEEDS, COVERAGE_SEEDS = 200, range(3), range(100)


def judge_filler(data_set, row):
    """Return whether the filler of `row` is correct, or None if its key has no ground truth."""
    if isinstance(data_set, TacDataSet):
        return data_set.lenient_key.is_credited(data_set.lenient_key.find_label(*row[:3]))
    expected = data_set.expected.get(row[:2])
    return expected and is_correct(row[2], expected)


def count_errors(data_set, rows):
    """Return the wrong fillers plus the missed ones for TAC, or the wrong keys, after `rows` are judged."""
    assessments = [
        Assessment(entity=row[0], slot=row[1], filler=row[2], correct=judge_filler(data_set, row))
        for row in rows
    ]
    verdicts = validate_held_out(data_set, assessments=assessments)
    if isinstance(data_set, TacDataSet):
        score = score_ensemble(verdicts, data_set.lenient_key)
        return score.returned_count + score.expected_count - 2 * score.correct_count
    return (1 - data_set.compute_main_metric(verdicts)) * len(data_set.expected)


def measure_data_set(data_set):
    """Return the errors, those that the queue and random fillers remove, and the interval's coverage."""
    config = load_pipeline_config(model=train_held_out_model(data_set), schema=data_set.schema_path)
    with OfflineValidator(config, raise_rejection) as validator:
        for messages in iter_valid_messages(config, data_set.answers, ()):
            validator.add_messages(messages)
        batches = list(validator.iter_decided_batches(validator.fit_method()))

    def select_judgeable(rows):
        return [row for row in rows if judge_filler(data_set, row) is not None]

    verdicts = validate_held_out(data_set)
    accepted, rejected = (
        select_judgeable(
            (*get_key(verdict), each.filler) for verdict in verdicts for each in getattr(verdict, part)
        )
        for part in ("fillers", "rejected")
    )

    def draw_queue(seed):
        queue = ReviewQueue(
            round(1.2 * JUDGEMENT_COUNT * len(verdicts) / len({row[:2] for row in accepted})),
            0.25,
            seed,
            date.today(),
        )
        for decided in batches:
            queue.add_batch(decided.batch, decided.decision)
        return select_judgeable(queue.list_rows())[:JUDGEMENT_COUNT]

    error_count = count_errors(data_set, [])
    removed_counts = [
        fmean(error_count - count_errors(data_set, draw(seed)) for seed in SEEDS)
        for draw in (
            draw_queue,
            lambda seed: random.Random(seed).sample(accepted + rejected, JUDGEMENT_COUNT),
            lambda seed: random.Random(seed).sample(accepted, JUDGEMENT_COUNT),
        )
    ]
    precision = fmean(judge_filler(data_set, row) for row in accepted)
    samples = (
        [judge_filler(data_set, row) for row in draw_queue(seed) if row.is_random] for seed in COVERAGE_SEEDS
    )
    coverage = fmean(each.low <= precision <= each.high for each in map(estimate_precision, samples))
    return error_count, *removed_counts, coverage


def print_tables(benchmark):
    data_sets = [
        benchmark.load_year("2013"),
        *map(benchmark.load_fusion_set, ("mmlu-pro", "web", "birthplaces")),
    ]
    columns = (
        "Errors",
        "Removed by the queue",
        "By random fillers",
        "By random accepted fillers",
        "Interval coverage",
    )
    print_table_header(f"{JUDGEMENT_COUNT} judgements: mean of {len(SEEDS)} draws", "", *columns)
    for data_set, (*counts, coverage) in zip(data_sets, map_parallel(measure_data_set, zip(data_sets))):
        print_row(data_set.title, *(f"{count:.0f}" for count in counts), f"{coverage:.0%}")
