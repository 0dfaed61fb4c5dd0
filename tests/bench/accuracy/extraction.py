"""`adaptive` on the output of extractors, in which an empty filler means "no value"."""

import csv
import unicodedata
from collections import Counter
from statistics import fmean

from report import print_row, print_table_header

from accuracy.benchmark import average_columns, map_parallel
from accuracy.data_sets import DataSet, decode_chunks, get_key, group_by, load_data_set
from consense.core.schema.messages import Answer
from consense.stream import api
from consense.stream.config import read_schema
from consense.stream.formats.inputs import read_answers

NAMES = "conll-crowd", "gsm8k", "hipe", "library-cards", "lm-kbc-samples", "tacred", "webnlg"
RELATIVE_TOLERANCE = 0.05
"""The error within which a number is correct, as in LM-KBC."""


def fold_filler(filler):
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", filler).casefold())) or filler


def is_close(filler, expected):
    try:
        number, reference = (float(text.replace(",", "")) for text in (filler, expected))
    except ValueError:
        return False
    return abs(number - reference) <= RELATIVE_TOLERANCE * reference


class ExtractionDataSet(DataSet):
    """The keys of `truth.csv` are scored by micro F1. Its rows with one `class` are aliases."""

    def __init__(self, directory):
        super().__init__(directory)
        self.title, self.metric_name = self.name, "F1"
        self.schema_path, self.input_arguments = directory / "slots.toml", (directory / "answers.csv",)
        self.schema = read_schema(self.schema_path)
        self.answers = decode_chunks(read_answers(self.input_arguments), Answer)
        with (directory / "truth.csv").open(encoding="utf-8", newline="") as file:
            rows_by_key = group_by(csv.DictReader(file), lambda row: (row["entity"], row["slot"]))
        self.classes = {
            key: {
                self.get_form(key, row["filler"]): fold_filler(row.get("class") or row["filler"])
                for row in rows
                if row["filler"]
            }
            for key, rows in rows_by_key.items()
        }

    def get_form(self, key, filler):
        return filler if self.schema[key[1]].type == "number" else fold_filler(filler)

    def count_correct(self, key, forms):
        classes = self.classes[key]
        if self.schema[key[1]].type == "number":
            return len(
                {
                    next((name for text, name in classes.items() if is_close(form, text)), None)
                    for form in forms
                }
                - {None}
            )
        return len({classes[form] for form in forms if form in classes})

    def compute_f1(self, choices_by_key):
        """Return the F1 of each key's equally likely sets of forms. A key that is absent has the empty set."""
        correct_count = size = 0
        for key, classes in self.classes.items():
            choices = choices_by_key.get(key, [()])
            correct_count += fmean(self.count_correct(key, forms) for forms in choices)
            size += fmean(map(len, choices)) + len(set(classes.values()))
        return 2 * correct_count / size

    def compute_main_metric(self, verdicts):
        return self.compute_f1(
            {
                get_key(verdict): [{self.get_form(get_key(verdict), item.filler) for item in verdict.fillers}]
                for verdict in verdicts
            }
        )

    def score_vote(self):
        """Return the F1 of a plurality that "no value" can win, with the better majority rule for lists."""
        strict, lenient = {}, {}
        for key, answers in group_by(self.answers, get_key).items():
            votes = {
                (answer.system, answer.filler and self.get_form(key, answer.filler)) for answer in answers
            }
            counts, half = Counter(form for _, form in votes), len({system for system, _ in votes}) / 2
            if self.schema[key[1]].single:
                strict[key] = lenient[key] = [
                    {form} - {None} for form, count in counts.items() if count == max(counts.values())
                ]
            else:
                strict[key] = [{form for form, count in counts.items() if form and count > half}]
                lenient[key] = [{form for form, count in counts.items() if form and count >= half}]
        return max(map(self.compute_f1, (strict, lenient)))


def load_extraction_set(data_directory, name):
    return load_data_set(ExtractionDataSet, data_directory / "extraction" / name)


def score_data_set(data_set):
    """Use the shipped model, which is trained on none of these data sets."""
    verdicts = api.validate(data_set.answers, schema=data_set.schema_path)
    return data_set.score_vote(), data_set.compute_main_metric(verdicts)


def print_tables(benchmark):
    data_sets = [load_extraction_set(benchmark.data_directory, name) for name in NAMES]
    rows = list(map_parallel(score_data_set, zip(data_sets)))
    print_table_header("F1 on the output of extractors, without assessments", "", "Vote", "`adaptive`")
    for name, row in zip(NAMES, rows, strict=True):
        print_row(name, *row)
    print_row("**Mean**", *average_columns(rows))
