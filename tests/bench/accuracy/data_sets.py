"""Loads the TAC years and the fusion data sets, and scores verdicts against their ground truth."""

import csv
import hashlib
from collections import defaultdict
from functools import cache, cached_property
from operator import attrgetter
from typing import NamedTuple

import msgspec
import numpy as np

from accuracy import metrics
from consense.core.evaluation.metrics import Score, score_ensemble, score_run, score_validation
from consense.core.schema.messages import Answer, Assessment
from consense.stream.config import read_schema
from consense.stream.formats.gold import load_key
from consense.stream.formats.inputs import read_answers, read_assessments
from consense.stream.formats.tac_queries import read_queries


def decode_chunks(chunks, message_type):
    return [msgspec.json.decode(record, type=message_type) for chunk in chunks for record in chunk.records]


def get_key(message):
    return message.entity, message.slot


def group_by(items, get_group):
    groups = defaultdict(list)
    for item in items:
        groups[get_group(item)].append(item)
    return dict(groups)


@cache
def load_data_set(data_set_type, directory):
    return data_set_type(directory)


class DataSet:
    """A directory of answers with ground truth. It is pickled by path, so each process loads it once."""

    schema_path = None

    def __init__(self, directory):
        self.name, self.directory = directory.name, directory

    def __reduce__(self):
        return load_data_set, (type(self), self.directory)

    @cached_property
    def content_hash(self):
        paths = sorted(path for path in self.directory.rglob("*") if path.is_file())
        return hashlib.sha256(b"\0".join(path.read_bytes() for path in paths)).hexdigest()


class TacScores(NamedTuple):
    validation: Score
    strict: Score
    lenient: Score

    def list_metrics(self):
        """Return validation precision, recall and F1, strict F1, and lenient precision, recall and F1."""
        get_metrics = attrgetter("precision", "recall", "f1")
        return [*get_metrics(self.validation), self.strict.f1, *get_metrics(self.lenient)]


class TacDataSet(DataSet):
    def __init__(self, directory):
        super().__init__(directory)
        self.title, self.metric_name = f"TAC {self.name}", "lenient ensemble F1"
        self.input_arguments = directory / "runs", "--queries", directory / "queries.xml"
        queries = read_queries(directory / "queries.xml")
        self.answers = decode_chunks(read_answers([directory / "runs"], queries), Answer)
        self.assessments = decode_chunks(read_assessments([directory / "key.tsv"]), Assessment)
        self.strict_key = load_key(directory / "key.tsv")
        self.lenient_key = load_key(directory / "key.tsv", lenient=True)
        self.entities = self.strict_key.entities

    def create_assessments(self, entities, *, correct_only):
        return [
            item
            for item in self.assessments
            if item.entity in entities and (item.correct or not correct_only)
        ]

    def compute_main_metric(self, verdicts, excluded_entities=frozenset()):
        return score_ensemble(
            verdicts, self.lenient_key.restrict_entities(self.entities - excluded_entities)
        ).f1

    def score_verdicts(self, verdicts):
        ids = {id_ for verdict in verdicts for filler in verdict.fillers for id_ in filler.answer_ids}
        return TacScores(
            score_validation(ids, self.answers, self.strict_key),
            score_ensemble(verdicts, self.strict_key),
            score_ensemble(verdicts, self.lenient_key),
        )

    def score_groups(self, groups):
        """Score accepted groups of answers. The most confident answer represents its group."""
        ids = {answer.id for group in groups for answer in group}
        representatives = select_representatives(groups)
        return TacScores(
            score_validation(ids, self.answers, self.strict_key),
            score_run(representatives, self.strict_key),
            score_run(representatives, self.lenient_key),
        )

    def compute_calibration_error(self, verdicts):
        """Include accepted and rejected fillers. A filler without a label is incorrect."""
        key = self.lenient_key
        return metrics.compute_calibration_error(
            [
                (filler.score, key.is_credited(key.find_label(*get_key(verdict), filler.filler)))
                for verdict in verdicts
                for filler in verdict.fillers + verdict.rejected
            ]
        )


def select_representatives(groups):
    return [max(group, key=lambda answer: answer.confidence) for group in groups]


def read_fillers_by_key(path):
    with path.open(encoding="utf-8", newline="") as file:
        rows = group_by(csv.DictReader(file), lambda row: (row["entity"], row["slot"]))
    return {key: [text for row in group if (text := row["filler"].strip())] for key, group in rows.items()}


class FusionDataSet(DataSet):
    """Only keys with both an answer and ground truth are scored."""

    def __init__(self, directory):
        super().__init__(directory)
        self.title, self.metric_name = self.name, "accuracy"
        self.schema_path = directory / "slots.toml"
        self.input_arguments = (directory / "answers.csv",)
        self.answers = decode_chunks(read_answers(self.input_arguments), Answer)
        self.proposed = read_fillers_by_key(directory / "answers.csv")
        truth = read_fillers_by_key(directory / "truth.csv")
        self.expected = {key: fillers for key, fillers in truth.items() if self.proposed.get(key)}
        self.entities = {entity for entity, _ in self.expected}
        schema = read_schema(self.schema_path)
        self.metric_by_slot = {slot: metrics.select_metric(slot, schema[slot]) for _, slot in self.proposed}

    def create_assessments(self, entities, *, correct_only):
        """Assess the first true filler of each key and, unless `correct_only`, every proposed filler."""
        return [
            Assessment(entity=entity, slot=slot, filler=filler, correct=metrics.is_correct(filler, expected))
            for (entity, slot), expected in self.expected.items()
            if entity in entities
            for filler in dict.fromkeys(expected[:1] + ([] if correct_only else self.proposed[entity, slot]))
        ]

    def compute_main_metric(self, verdicts, excluded_entities=frozenset()):
        return self.score_verdicts(verdicts, excluded_entities)["accuracy"]

    def score_verdicts(self, verdicts, excluded_entities=frozenset()):
        """Return the value of each applicable metric, by name."""
        accepted = {get_key(verdict): verdict.fillers for verdict in verdicts if verdict.fillers}
        keys = [key for key in self.expected if key[0] not in excluded_entities]
        if "F1" in self.metric_by_slot.values():
            pairs = [([item.filler for item in accepted.get(key, ())], self.expected[key]) for key in keys]
            return {"F1": metrics.compute_author_f1(pairs)}
        scores = self.score_choices(
            {key: [accepted[key][0].filler] if key in accepted else [] for key in keys}
        )
        if calibration_pairs := [
            (accepted[key][0].score, metrics.is_correct(accepted[key][0].filler, self.expected[key]))
            for key in keys
            if key in accepted and self.metric_by_slot[key[1]] == "accuracy"
        ]:
            scores["calibration error"] = metrics.compute_calibration_error(calibration_pairs)
        return scores

    def score_vote(self):
        return self.score_choices({key: metrics.find_modes(self.proposed[key]) for key in self.expected})

    def score_choices(self, choices_by_key):
        """Return each metric's mean over the keys.

        A key's value is the mean over its tied choices. Without a choice its accuracy is 0, and its error
        is that of the worst proposed filler.
        """
        values = defaultdict(list)
        for key, choices in choices_by_key.items():
            name = self.metric_by_slot[key[1]]
            metric, expected = metrics.FILLER_METRICS[name], self.expected[key]
            if choices:
                value = sum(metric(filler, expected) for filler in choices) / len(choices)
            else:
                value = (
                    0 if name == "accuracy" else max(metric(item, expected) for item in self.proposed[key])
                )
            values[name].append(value)
        return {name: float(np.mean(column)) for name, column in values.items()}
