"""Trains the adaptive method's calibration, across real data sets and synthetic pools.

`python tests/bench/calibration.py DATA -o MODEL` writes the shipped model.
"""

import argparse
import csv
from collections import defaultdict
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import msgspec
import numpy as np
from accuracy.metrics import normalize_filler
from scipy.optimize import minimize

from consense.core.arrays import argmax_by_group, sigmoid
from consense.core.methods.adaptive import calibration, choice, confusion, dependence, fitted_method
from consense.core.methods.adaptive.migration import MODEL_VERSION
from consense.core.methods.adaptive.votes import VoteIndex
from consense.core.methods.model_format import Model
from consense.core.methods.statistics import SerializedMatrix
from consense.core.schema.slots import Slot
from consense.core.verdicts.builder import select_representative_answers
from consense.stream.config import load_pipeline_config
from consense.stream.formats.gold import load_key
from consense.stream.formats.inputs import read_answers
from consense.stream.formats.tac_queries import read_queries
from consense.stream.offline.validator import OfflineValidator

CHOICE_SETS = "bird birthplaces flights mmlu-pro nq product rte weather web youtube".split()  # noqa: SIM905
TAC_YEARS = "2012", "2013", "2014"
RIVAL_SAMPLING_INTERVAL = 11
SUBPOOLS_PER_YEAR, SYNTHETIC_POOLS = 6, 30
SYNTHETIC_CHOICE_WEIGHT, SYNTHETIC_PRESENCE_WEIGHT = 1.0, 0.5
"""The total weight of the synthetic pools. Each real data set weighs 1."""

_active_ablation = [None]


def _ablate(name, target, attribute, value):
    class Ablation:
        def __enter__(self):
            _active_ablation[0] = name
            self.patcher = patch.object(target, attribute, value)
            self.patcher.start()

        def __exit__(self, *_):
            _active_ablation[0] = None
            self.patcher.stop()

    return Ablation


ABLATIONS = {
    name: _ablate(name, *patched)
    for name, *patched in (
        ("no system accuracies", choice, "compute_overdispersion", lambda *_: 0),
        ("no accuracy by slot", choice, "MIN_CELL_PSEUDOCOUNT", 1e30),
        (
            "no copy detection",
            dependence,
            "estimate_similarity",
            lambda _, systems, __: np.zeros((len(systems),) * 2),
        ),
        ("no originality", dependence, "estimate_originality", lambda counts: np.ones(len(counts.votes))),
        ("no team discount", dependence, "TEAM_SIMILARITY", 0),
        ("no confusion", confusion, "MIN_OVERDISPERSION", np.inf),
        ("no near agreement", choice, "interpolate_near_weight", np.zeros_like),
        (
            "no abstention",
            fitted_method.abstention,
            "estimate_presence_weights",
            lambda _, slots, *__: np.zeros(len(slots)),
        ),
        (
            "no confidence or list length",
            calibration,
            "build_vote_features",
            lambda inputs: {"none": 0 * inputs.vote_precision},
        ),
    )
}


class Examples(NamedTuple):
    """The labeled fillers of one batch."""

    inputs: calibration.CalibrationInputs
    label: np.ndarray
    choice_rows: np.ndarray
    presence_rows: np.ndarray


def collect_examples(records, schema, is_correct, disabled_systems=()):
    """Run the method without labels, and label each filler by `is_correct(entity, slot, text)`, or None to skip."""
    examples = []
    with OfflineValidator(load_pipeline_config(model=build_model({}), schema=schema), print) as validator:
        validator.disabled_systems = set(disabled_systems)
        validator.add_records(validator.answers, records)
        fitted = validator.fit_method()
        for batch in validator.iter_batches():
            prediction = fitted.predict(VoteIndex(batch))
            answer = select_representative_answers(batch, fitted.decide_batch(batch))
            labels = [
                is_correct(
                    batch.entities[batch.key_entity[key]],
                    batch.slot_names[batch.key_slot[key]],
                    batch.texts[text],
                )
                for key, text in zip(batch.filler_key, batch.answer_text[answer])
            ]
            label = np.array(labels, float)
            is_choice, is_labeled = prediction.presence_weight < 0.5, ~np.isnan(label)
            # The leaders' scores are the ones that are published, so only a sample of their rivals is used.
            is_used = np.arange(batch.filler_count) % RIVAL_SAMPLING_INTERVAL == 0
            is_used[
                argmax_by_group(batch.filler_key, batch.key_count, prediction.calibration_inputs.choice_logit)
            ] = True
            rows = np.flatnonzero(is_labeled & is_choice & is_used), np.flatnonzero(is_labeled & ~is_choice)
            examples.append(Examples(prediction.calibration_inputs, label, *rows))
    return examples


def read_records(chunks):
    return [record for chunk in chunks for record in chunk.records]


@cache
def collect_fusion_examples(directory, ablation):
    truth = defaultdict(set)
    with (directory / "truth.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            # Temperatures are scored by distance, not by equality.
            if directory.name != "weather" or row["slot"] == "condition":
                truth[row["entity"], row["slot"]].add(normalize_filler(row["filler"]))

    def is_correct(entity, slot, text):
        return normalize_filler(text) in truth[entity, slot] if (entity, slot) in truth else None

    return collect_examples(
        read_records(read_answers([directory / "answers.csv"])), directory / "slots.toml", is_correct
    )


@cache
def load_tac_year(directory):
    records = read_records(read_answers([directory / "runs"], read_queries(directory / "queries.xml")))
    teams = {answer["system"]: answer["team"] for answer in map(msgspec.json.decode, records)}
    return records, teams, load_key(directory / "key.tsv", lenient=True)


@cache
def collect_tac_examples(directory, seed, ablation):
    """Return the examples of the whole pool, or for a `seed`, of a random subset of its teams."""
    records, teams, key = load_tac_year(directory)
    kept = set(teams)
    if seed is not None:
        rng, names = np.random.default_rng(seed), sorted(set(teams.values()))
        chosen = rng.choice(names, rng.integers(3, len(names)), replace=False)
        runs = [sorted(system for system in teams if teams[system] == team) for team in chosen]
        kept = (
            {rng.choice(each) for each in runs}
            if rng.random() < 0.5
            else {run for each in runs for run in each}
        )
    return collect_examples(
        records, None, lambda *answer: key.is_credited(key.find_label(*answer)), set(teams) - kept
    )


@cache
def collect_synthetic_examples(seed, is_single, ablation):
    """Return the examples of a pool of independent systems, whose errors come from a few decoys for each key."""
    rng = np.random.default_rng(seed)
    system_count, decoy_count = round(np.exp(rng.uniform(0.7, 3.4))), rng.choice((1, 3, 10, 100))
    accuracy = (rng.uniform(0.5, 0.9) + rng.normal(0, rng.uniform(0, 0.12), system_count)).clip(0.4, 0.98)
    coverage, records = rng.choice((rng.uniform(0.3, 1), 1)), []
    for entity in range(round(np.exp(rng.uniform(3, 6)))):
        true_count = 1 if is_single else rng.integers(1, 5)
        for system in range(system_count):
            for index in np.flatnonzero(rng.random(true_count) < coverage):
                is_true = rng.random() < accuracy[system]
                filler = (
                    f"t{entity}x{index}" if is_true else f"f{entity}x{rng.integers(decoy_count * true_count)}"
                )
                records.append(
                    msgspec.json.encode(
                        {"entity": entity, "slot": "value", "filler": filler, "system": f"s{system}"}
                    )
                )
    schema = {"value": Slot("single" if is_single else "list")}
    return collect_examples(records, schema, lambda entity, slot, text: text[0] == "t")


def fit_regression(pools, rows_name, build_features, has_vote_features):
    """Minimize the log loss. Each of `pools` is a weight and its examples. Returns the coefficients by table."""
    parts = []
    for weight, examples in pools:
        row_count = sum(len(getattr(each, rows_name)) for each in examples)
        for each in examples:
            if len(rows := getattr(each, rows_name)):
                parts.append((each, rows, weight / row_count))
    first = parts[0][0].inputs
    names, vote_names = (
        list(build_features(first)),
        list(calibration.build_vote_features(first)) * has_vote_features,
    )
    design = np.vstack(
        [np.column_stack(list(build_features(each.inputs).values()))[rows] for each, rows, _ in parts]
    )
    label = np.concatenate([each.label[rows] for each, rows, _ in parts])
    weight = np.concatenate([np.full(len(rows), weight) for _, rows, weight in parts])
    offset, vote_parts = 0, []
    for each, rows, _ in parts * has_vote_features:
        mask, columns = (
            np.isin(each.inputs.votes.filler, rows),
            calibration.build_vote_features(each.inputs).values(),
        )
        vote_parts.append(
            np.c_[
                offset + np.searchsorted(rows, each.inputs.votes.filler), each.inputs.vote_precision, *columns
            ][mask]
        )
        offset += len(rows)
    votes = np.vstack(vote_parts) if vote_parts else np.zeros((0, 2))
    vote_row, precision, vote_design = votes[:, 0].astype(int), votes[:, 1], votes[:, 2:]

    def compute_loss(parameters):
        coefficients, vote_gradient = parameters[: len(names)], []
        if has_vote_features:
            # The intercept's column holds the factor that also scales the strength's.
            terms = precision * np.exp(vote_design @ parameters[len(names) :])
            strength = np.bincount(vote_row, terms) + calibration.MIN_STRENGTH
            design[:, names.index("strength")] = np.log(strength) * design[:, 0]
        logits = design @ coefficients
        residual = weight * (sigmoid(logits) - label)
        if has_vote_features:
            vote_gradient = (
                coefficients[names.index("strength")]
                * ((residual * design[:, 0] / strength)[vote_row] * terms)
                @ vote_design
            )
        loss = weight @ (np.logaddexp(0, logits) - label * logits) + 1e-4 * parameters @ parameters
        return loss, np.append(residual @ design, vote_gradient) + 2e-4 * parameters

    bounds = [(0, None) if name in calibration.MONOTONE_FEATURES else (None, None) for name in names]
    bounds += [(-0.5, 0.5)] * len(vote_names)
    values = minimize(compute_loss, np.full(len(bounds), 0.1), jac=True, bounds=bounds).x.round(4).tolist()
    return SerializedMatrix(names, values[: len(names)]), SerializedMatrix(vote_names, values[len(names) :])


def build_model(parameters):
    return Model(version=MODEL_VERSION, method="adaptive", parameters=parameters)


def collect_synthetic_pools(seed, is_single, total_weight, ablation):
    seeds = [(seed, int(is_single), index) for index in range(SYNTHETIC_POOLS)]
    return [
        (total_weight / len(seeds), collect_synthetic_examples(each, is_single, ablation)) for each in seeds
    ]


@cache
def train_choice_calibration(data_directory, held_out, seed, ablation):
    pools = [
        (1, collect_fusion_examples(data_directory / "fusion" / name, ablation))
        for name in CHOICE_SETS
        if name != held_out
    ]
    pools += collect_synthetic_pools(seed, True, SYNTHETIC_CHOICE_WEIGHT, ablation)
    return fit_regression(pools, "choice_rows", calibration.build_choice_features, False)[0]


@cache
def train_presence_calibration(data_directory, held_out, seed, ablation):
    pools = collect_synthetic_pools(seed, False, SYNTHETIC_PRESENCE_WEIGHT, ablation)
    for year in TAC_YEARS:
        collect = partial(collect_tac_examples, data_directory / "tac" / year, ablation=ablation)
        if year == held_out:
            continue
        # 2014 has too few queries and teams to be divided, or to weigh as much as the other years.
        pools.append((0.25 if year == "2014" else 0.5, collect(None)))
        if year != "2014":
            pools += [(0.5 / SUBPOOLS_PER_YEAR, collect((seed, index))) for index in range(SUBPOOLS_PER_YEAR)]
    return fit_regression(
        pools,
        "presence_rows",
        lambda inputs: calibration.build_presence_features(inputs, inputs.vote_precision),
        True,
    )


def train_calibration(data_directory, held_out, seed=0):
    """Return a model trained on every data set but `held_out`. `seed` draws the subpools and synthetic pools."""
    directory, ablation = Path(data_directory), _active_ablation[0]
    chosen = train_choice_calibration(
        directory, held_out if held_out in CHOICE_SETS else None, seed, ablation
    )
    presence, vote = train_presence_calibration(
        directory, held_out if held_out in TAC_YEARS else None, seed, ablation
    )
    return build_model(
        {calibration.CHOICE_TABLE: chosen, calibration.PRESENCE_TABLE: presence, calibration.VOTE_TABLE: vote}
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that contains fusion/ and tac/")
    parser.add_argument("-o", "--output", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.output.write_bytes(train_calibration(arguments.data, None).to_json())
