"""The effect of assessments on the entities that were not assessed."""

import random
from statistics import fmean

import evidence
from report import format_change, print_row, print_table_header

from accuracy.benchmark import LARGE_YEARS, average_columns, map_parallel, validate_held_out
from accuracy.data_sets import decode_chunks, get_key
from accuracy.metrics import is_correct
from consense.core.schema.messages import Answer, Assessment
from consense.stream.formats.inputs import read_answers, read_assessments

FOLD_COUNT = 10
FLAGGED_COUNT = 50


def split_folds(data_set):
    """Partition the entities at random into `FOLD_COUNT` sets."""
    entities = sorted(data_set.entities)
    random.Random(0).shuffle(entities)
    return [set(entities[index::FOLD_COUNT]) for index in range(FOLD_COUNT)]


def score_unassessed(data_set, assessments, assessed_entities):
    verdicts = validate_held_out(data_set, assessments=assessments)
    return data_set.compute_main_metric(verdicts, assessed_entities)


def score_fold(data_set, entities):
    return [
        score_unassessed(data_set, data_set.create_assessments(entities, correct_only=correct_only), entities)
        for correct_only in (False, True)
    ]


def print_random_tenth(benchmark):
    fold_count = len(benchmark.limit_repeats(range(FOLD_COUNT)))
    title = f"A random tenth of the entities assessed, and the others scored: mean of {fold_count} folds"
    print_table_header(title, "", "No assessments", "Every filler assessed", "Only correct fillers")
    for data_set in (*map(benchmark.load_year, LARGE_YEARS), benchmark.load_fusion_set("mmlu-pro")):
        folds, verdicts = split_folds(data_set)[:fold_count], validate_held_out(data_set)
        print_row(
            f"{data_set.title}, {data_set.metric_name}",
            fmean(data_set.compute_main_metric(verdicts, fold) for fold in folds),
            *average_columns(map_parallel(score_fold, ((data_set, fold) for fold in folds))),
        )


def score_flagged_errors(data_set):
    """Return the accuracy on the other entities, before and after `FLAGGED_COUNT` errors are assessed."""
    verdicts = validate_held_out(data_set)
    errors = [
        Assessment(entity=verdict.entity, slot=verdict.slot, filler=filler.filler, correct=False)
        for verdict in verdicts
        if (expected := data_set.expected.get(get_key(verdict)))
        for filler in verdict.fillers
        if not is_correct(filler.filler, expected)
    ]
    flagged = random.Random(0).sample(errors, FLAGGED_COUNT)
    entities = {assessment.entity for assessment in flagged}
    return data_set.compute_main_metric(verdicts, entities), score_unassessed(data_set, flagged, entities)


def print_flagged_errors(benchmark):
    title = f"{FLAGGED_COUNT} accepted errors assessed as incorrect: accuracy on the other entities"
    print_table_header(title, "", "Before", "After", "Change")
    data_sets = [benchmark.load_fusion_set(name) for name in ("birthplaces", "mmlu-pro")]
    for data_set, accuracies in zip(
        data_sets, map_parallel(score_flagged_errors, zip(data_sets)), strict=True
    ):
        print_row(data_set.title, *accuracies, format_change(*accuracies))


def print_evidence_auc(benchmark):
    """Use the shipped model, whose training data excludes the evidence data set."""
    directory, seeds = benchmark.data_directory / "evidence", benchmark.limit_repeats(evidence.SEEDS)
    answers = decode_chunks(read_answers([directory / "answers.csv"]), Answer)
    assessments = decode_chunks(read_assessments([directory / "assessments.csv"]), Assessment)
    print_table_header(f"Evidence: AUC over {len(seeds)} random splits", "Assessed", "Mean", "Minimum")
    aucs = list(map_parallel(evidence.compute_auc, ((answers, assessments, 0.5, seed) for seed in seeds)))
    print_row("50%", fmean(aucs), min(aucs))


def print_tables(benchmark):
    print_random_tenth(benchmark)
    print_flagged_errors(benchmark)
    print_evidence_auc(benchmark)
