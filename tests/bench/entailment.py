"""Prints the tables of docs/entailment.md. Only the defaults of `verify` are scored on their training data."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
from report import format_change, print_row, print_table_header
from sklearn.model_selection import StratifiedKFold

from consense.core.entailment import difference_features, features, training, verification
from consense.core.entailment.examples import build_examples
from consense.core.entailment.retrieval import Corpus
from consense.core.entailment.thresholds import compute_macro_f1, fit_threshold
from consense.core.text.analysis import analyze_text
from consense.stream.defaults import STATEMENT_SYSTEMS
from consense.stream.formats.entailment import read_pages, read_pairs, read_statements
from consense.stream.word_lists import INSTALLED_RESOURCES

DATASETS = {"JSICK": "jsick-train", "JNLI": "jnli-valid", "RTE-3": "rte3_dev"}
HELD_OUT_DATASETS = {"RTE-1": "rte1_dev", "RTE-2": "rte2_test"}
OVERLAP = "overlap threshold"
SV_SYSTEMS = ("sv-01", "sv-02", "sv-03")


def load_dataset(directory, name, read=read_pairs):
    pairs = read(str(directory / f"{name}.xml"), sys.exit, labelled=True)
    return pairs, np.array([pair.label for pair in pairs])


def split_folds(labels, seed=0):
    return StratifiedKFold(training.FOLD_COUNT, shuffle=True, random_state=seed).split(labels, labels)


def format_scores(labels, predicted):
    return f"{compute_macro_f1(labels, predicted):.3f} ({np.mean(labels == predicted):.3f})"


def compute_overlaps(pairs):
    return np.array(
        [
            features.compute_overlap_d(
                *map(features.count_key_units, pair.analyze_texts(INSTALLED_RESOURCES))
            )
            for pair in pairs
        ]
    )


def predict_cross_validated(system, pairs, labels):
    if system != OVERLAP:
        return training.cross_validate(system, build_examples(pairs, system, INSTALLED_RESOURCES), labels)
    scores, predicted = compute_overlaps(pairs), np.zeros_like(labels)
    for train_indices, test_indices in split_folds(labels):
        predicted[test_indices] = (
            scores[test_indices] > fit_threshold(scores[train_indices], labels[train_indices])[0]
        )
    return predicted


def predict_transfer(system, pairs, labels, target_pairs):
    if system == OVERLAP:
        return compute_overlaps(target_pairs) > fit_threshold(compute_overlaps(pairs), labels)[0]
    model = training.train_model(system, build_examples(pairs, system, INSTALLED_RESOURCES), labels)
    return model.predict_scores(build_examples(target_pairs, system, INSTALLED_RESOURCES)) > model.threshold


def print_system_scores(directory):
    datasets = [load_dataset(directory, name) for name in DATASETS.values()]
    print_table_header("Macro-F1 (accuracy), cross-validated", "System", *DATASETS, "Mean macro-F1")
    for system in (OVERLAP, *SV_SYSTEMS, "best"):
        results = [(labels, predict_cross_validated(system, pairs, labels)) for pairs, labels in datasets]
        print_row(
            system,
            *(format_scores(*result) for result in results),
            np.mean([compute_macro_f1(*result) for result in results]),
        )


def print_held_out_scores(directory):
    source = load_dataset(directory, DATASETS["RTE-3"])
    datasets = [load_dataset(directory, name) for name in HELD_OUT_DATASETS.values()]
    print_table_header(
        "Macro-F1",
        "System",
        *(
            f"{name}, {protocol}"
            for protocol in ("cross-validated", "trained on RTE-3")
            for name in HELD_OUT_DATASETS
        ),
    )
    for system in (OVERLAP, *SV_SYSTEMS, "best"):
        print_row(
            system,
            *(
                compute_macro_f1(labels, predict_cross_validated(system, pairs, labels))
                for pairs, labels in datasets
            ),
            *(
                compute_macro_f1(labels, predict_transfer(system, *source, pairs))
                for pairs, labels in datasets
            ),
        )


def print_ablation(directory):
    datasets = [load_dataset(directory, name) for name in DATASETS.values()]
    datasets = [
        (build_examples(pairs, SV_SYSTEMS[0], INSTALLED_RESOURCES), labels) for pairs, labels in datasets
    ]
    print_table_header("Change in mean macro-F1 without each feature", "Without", *SV_SYSTEMS)
    runs = [
        map(np.mean, zip(*(training.run_ablation(system, *dataset) for dataset in datasets)))
        for system in SV_SYSTEMS
    ]
    baseline_scores = [next(run) for run in runs]
    for name, *scores in zip(features.SLIDE_FEATURE_NAMES, *runs):
        print_row(f"`{name}`", *map(format_change, baseline_scores, scores))


def print_claim_scores(directory):
    statements, labels = load_dataset(directory, "climate-claims", read_statements)
    corpus = Corpus(read_pages(str(directory / "climate-corpus.xml"), sys.exit), INSTALLED_RESOURCES)
    print_table_header(
        "Macro-F1 (accuracy) on the climate claims", "System", "`--train`, cross-validated", "Defaults"
    )
    for system in STATEMENT_SYSTEMS:
        evidence = [verification.retrieve_sentences(system, item.t2, corpus) for item in statements]
        predicted = np.zeros_like(labels)
        for train_indices, test_indices in split_folds(labels):
            rule = verification.fit_rule(
                system, [evidence[item] for item in train_indices], labels[train_indices]
            )
            predicted[test_indices] = [
                verification.verify_statement(system, evidence[item], rule).label for item in test_indices
            ]
        default = np.array([verification.verify_statement(system, item).label for item in evidence])
        print_row(system, format_scores(labels, predicted), format_scores(labels, default))


def print_cpu_times(directory):
    """Time features on newly tokenized texts, so that name, number and negation detection are included."""
    print_table_header(
        "CPU time for a pair, in µs (and over tokenising)", "Pairs", "Tokenising", "12 features", "`best`"
    )
    for title, name in DATASETS.items():
        raw = [(pair.t1, pair.t2, pair.detect_language()) for pair in load_dataset(directory, name)[0]]
        min_seconds = {}
        for compute in [features.extract_slide_features, difference_features.extract_difference_features] * 7:
            elapsed = {"tokenising": 0.0, compute: 0.0}
            for start in range(0, len(raw), 50):
                started_at = time.process_time()
                texts = [
                    (
                        analyze_text(t1, INSTALLED_RESOURCES, language),
                        analyze_text(t2, INSTALLED_RESOURCES, language),
                    )
                    for t1, t2, language in raw[start : start + 50]
                ]
                tokenized_at = time.process_time()
                for t1, t2 in texts:
                    compute(t1, t2)
                elapsed[compute] += time.process_time() - tokenized_at
                elapsed["tokenising"] += tokenized_at - started_at
                del texts
            min_seconds |= {
                key: min(seconds, min_seconds.get(key, seconds)) for key, seconds in elapsed.items()
            }
        tokenization_us, *feature_us = (seconds / len(raw) * 1e6 for seconds in min_seconds.values())
        print_row(
            title,
            f"{tokenization_us:.0f}",
            *(f"{duration_us:.0f} ({duration_us / tokenization_us:.1f}×)" for duration_us in feature_us),
        )


TABLES = {
    "systems": print_system_scores,
    "held-out": print_held_out_scores,
    "ablation": print_ablation,
    "claims": print_claim_scores,
    "cost": print_cpu_times,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=TABLES, action="append")
    arguments = parser.parse_args()
    for name in arguments.only or TABLES:
        TABLES[name](arguments.data / "entailment")


if __name__ == "__main__":
    main()
