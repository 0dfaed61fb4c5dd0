"""The settings of a benchmark run, and its parallel execution."""

from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from calibration import train_calibration
from joblib import Parallel, delayed

from accuracy.data_sets import FusionDataSet, TacDataSet, load_data_set
from consense.stream import api

LARGE_YEARS = "2012", "2013"
"""TAC 2014 has too few queries and teams to be split."""
ACCURACY_SETS = (
    "bird", "birthplaces", "flights", "mmlu-pro", "nq", "product", "rte", "weather", "web", "youtube",
)  # fmt: skip
OTHER_METRICS = (
    ("weather", "mean absolute error"),
    ("speech", "word error rate"),
    ("book", "F1"),
)


class Benchmark(NamedTuple):
    data_directory: Path
    max_repeats: int | None

    def load_year(self, name):
        return load_data_set(TacDataSet, self.data_directory / "tac" / name)

    def load_fusion_set(self, name):
        return load_data_set(FusionDataSet, self.data_directory / "fusion" / name)

    def limit_repeats(self, repeats):
        """Return the first `max_repeats` items of the sequence `repeats`."""
        return repeats[: self.max_repeats]


def train_held_out_model(data_set, seed=0):
    """Return an `adaptive` model whose training data excludes `data_set`."""
    return train_calibration(data_set.directory.parents[1], data_set.name, seed)


def validate_held_out(data_set, *, answers=None, assessments=(), seed=0, frozen=False, schema=None):
    """Return the verdicts of the held-out model for `answers` and `schema`, which default to those of `data_set`."""
    return api.validate(
        data_set.answers if answers is None else answers,
        assessments,
        model=train_held_out_model(data_set, seed),
        schema=schema or data_set.schema_path,
        frozen=frozen,
    )


def map_parallel(function, argument_tuples):
    """Yield `function(*arguments)` for each of `argument_tuples`, in order."""
    return Parallel(return_as="generator")(delayed(function)(*arguments) for arguments in argument_tuples)


def average_columns(rows):
    return [fmean(column) for column in zip(*rows, strict=True)]
