"""Measures the effect of evidence on AUC and throughput. Prints the tables of docs/evidence.md."""

import argparse
import random
import re
import tempfile
from pathlib import Path
from statistics import fmean, median

import measure  # noqa: F401 (adds the directory of `broker` to sys.path)
import msgspec
import workloads
from broker import Broker
from report import print_row, print_table_header
from sklearn.metrics import roc_auc_score
from speed_input import EncodedWorkload
from speed_run import run_implementation

from consense.core.schema.messages import Answer, Assessment
from consense.stream import api
from consense.stream.formats.inputs import read_answers, read_assessments

SEEDS = range(100, 110)
"""Disjoint from the seeds of the splits used for feature selection."""


def decode_chunks(chunks, message_type):
    return [msgspec.json.decode(record, type=message_type) for chunk in chunks for record in chunk.records]


def compute_auc(answers, assessments, assessed_fraction, seed):
    """Supply assessments for a random `assessed_fraction` of the keys, and return the AUC on the others."""
    keys = sorted({(item.entity, item.slot) for item in assessments})
    assessed_keys = set(random.Random(seed).sample(keys, round(assessed_fraction * len(keys))))
    answers = [msgspec.structs.replace(item, id=item.filler) for item in answers]
    verdicts = api.validate(
        answers, [item for item in assessments if (item.entity, item.slot) in assessed_keys]
    )
    scores = {
        (verdict.entity, verdict.slot, text): filler.score
        for verdict in verdicts
        for filler in verdict.fillers + verdict.rejected
        for text in filler.answer_ids + (filler.invalid_ids or [])
    }
    held_out = [item for item in assessments if (item.entity, item.slot) not in assessed_keys]
    # An abstention has no score.
    predicted = [scores.get((item.entity, item.slot, item.filler), 0) for item in held_out]
    return roc_auc_score([item.correct for item in held_out], predicted)


def print_auc(answers, assessments):
    answers_without_evidence = [msgspec.structs.replace(item, evidence=None) for item in answers]
    print_table_header(
        f"AUC, mean of {len(SEEDS)} random splits", "Assessed", "With evidence", "Minimum", "Without"
    )
    for assessed_fraction in (0, 0.1, 0.5):
        aucs = [compute_auc(answers, assessments, assessed_fraction, seed) for seed in SEEDS]
        print_row(
            f"{assessed_fraction:.0%}",
            fmean(aucs),
            min(aucs),
            fmean(compute_auc(answers_without_evidence, assessments, assessed_fraction, s) for s in SEEDS),
        )


def add_evidence(lines, sentences):
    """Add a sentence from `sentences` to each answer, with its filler inserted at a random position."""
    rng = random.Random(0)
    for line in lines:
        answer, words = msgspec.json.decode(line), rng.choice(sentences).split()
        words.insert(rng.randrange(len(words)), answer["filler"] or "")
        yield msgspec.json.encode(answer | {"evidence": " ".join(words)})


def print_throughput(data_directory, passages, size, repeats):
    sentences = [item for passage in passages for item in re.split(r"(?<=[a-z\d]{4}\.) (?=[A-Z])", passage)]
    words = fmean(len(item.split()) for item in sentences)
    print_table_header(
        f"Answers/s, with sentences of {words:.0f} words", "Workload", "No evidence", "Evidence", "Ratio"
    )
    with tempfile.TemporaryDirectory() as directory, Broker(Path(directory)) as broker:
        for name in ("tac", "sparse"):
            lines = list(workloads.WORKLOADS[name](data_directory, size)[0])
            inputs = EncodedWorkload([lines], 1), EncodedWorkload([add_evidence(lines, sentences)], 1)
            runs = [
                [run_implementation("adaptive", item, broker.bootstrap)[0] for item in inputs]
                for _ in range(repeats)
            ]
            rate_without_evidence, rate_with_evidence = (
                size / median(item.seconds for item in column) for column in zip(*runs)
            )
            print_row(
                name,
                f"{rate_without_evidence:,.0f}",
                f"{rate_with_evidence:,.0f}",
                f"{rate_with_evidence / rate_without_evidence:.2f}",
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory that contains evidence/ and tac/2013")
    parser.add_argument("--size", type=int, default=300_000)
    parser.add_argument("--repeats", type=int, default=3, help="runs per stream; 0 prints only the AUC")
    arguments = parser.parse_args()
    directory = arguments.data / "evidence"
    answers = decode_chunks(read_answers([directory / "answers.csv"]), Answer)
    print_auc(answers, decode_chunks(read_assessments([directory / "assessments.csv"]), Assessment))
    if arguments.repeats:
        print_throughput(
            arguments.data, [item.evidence for item in answers], arguments.size, arguments.repeats
        )


if __name__ == "__main__":
    main()
