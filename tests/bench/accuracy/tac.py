"""Every method and baseline on each TAC year, without assessments."""

from pathlib import Path

import msgspec
from report import print_row, print_table_header

from accuracy.baselines import TAC_BASELINES, score_tac_baseline
from accuracy.benchmark import LARGE_YEARS, average_columns, map_parallel, validate_held_out
from accuracy.cache import load_or_compute
from consense.core.methods.paper import method as paper_method
from consense.stream import api
from consense.stream.config import load_pipeline_config
from consense.stream.defaults import METHOD_NAMES
from consense.stream.offline.validator import OfflineValidator

YEARS = *LARGE_YEARS, "2014"
SEEDS = range(3)
PAPER_METHODS = [name for name in METHOD_NAMES if name != "adaptive"]
COLUMNS = "Validation P", "R", "F1", "Strict ensemble F1", "Lenient ensemble P", "R", "F1"


def train_portable_model(method, years):
    """Train as `make models` does."""
    with OfflineValidator(load_pipeline_config(method), print) as validator:
        for year in years:
            validator.add_records(validator.answers, list(map(msgspec.json.encode, year.answers)))
            validator.add_records(validator.assessments, list(map(msgspec.json.encode, year.assessments)))
        return validator.train_model(portable=True)


def score_paper_method(method, training_years, year):
    """Return the metrics of `COLUMNS`, cached by the data and the source of the paper's methods."""

    def compute_metrics():
        verdicts = api.validate(year.answers, model=train_portable_model(method, training_years))
        return year.score_verdicts(verdicts).list_metrics()

    sources = [path.read_bytes() for path in sorted(Path(paper_method.__file__).parent.glob("*.py"))]
    inputs = method, sources, [item.content_hash for item in training_years], year.content_hash
    return load_or_compute(inputs, compute_metrics)


def score_adaptive(year, seed):
    """Return the metrics of `COLUMNS`, and then the calibration error."""
    verdicts = validate_held_out(year, seed=seed)
    return [*year.score_verdicts(verdicts).list_metrics(), year.compute_calibration_error(verdicts)]


def print_paper_methods(training_years, year, column_count=None):
    results = map_parallel(score_paper_method, ((method, training_years, year) for method in PAPER_METHODS))
    for method, row in zip(PAPER_METHODS, results, strict=True):
        print_row(f"`{method}`", *row[:column_count])


def print_tables(benchmark):
    years = {name: benchmark.load_year(name) for name in YEARS}
    seeds, seed_rows = benchmark.limit_repeats(SEEDS), {}
    for year in years.values():
        print_table_header(f"{year.title}, held out from training", "", *COLUMNS)
        for name in TAC_BASELINES:
            print_row(name, *score_tac_baseline(year, name, year.answers))
        print_paper_methods([other for other in years.values() if other is not year], year)
        seed_rows[year] = list(map_parallel(score_adaptive, ((year, seed) for seed in seeds)))
        print_row(f"`adaptive`, mean of {len(seeds)} seeds", *average_columns(seed_rows[year])[:-1])

    title = f"`adaptive` over {len(seeds)} training seeds. Calibration includes rejected fillers"
    print_table_header(title, "", "Lenient ensemble F1: minimum", "Maximum", "Mean calibration error")
    for year, rows in seed_rows.items():
        f1_scores = [row[-2] for row in rows]
        print_row(year.title, min(f1_scores), max(f1_scores), average_columns(rows)[-1])

    print_table_header("TAC 2013, trained on 2012 alone", "", *COLUMNS[:3])
    print_paper_methods([years["2012"]], years["2013"], column_count=3)
