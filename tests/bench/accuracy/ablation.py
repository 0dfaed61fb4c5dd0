"""`adaptive` with one component removed at a time, from both training and validation."""

from contextlib import nullcontext

from calibration import ABLATIONS
from report import print_row, print_table_header

from accuracy.benchmark import ACCURACY_SETS, LARGE_YEARS, OTHER_METRICS, map_parallel, validate_held_out


def score_variant(benchmark, ablation_name, frozen):
    """Return one table row. If `ablation_name` is None, no component is removed."""
    columns = [*((name, "accuracy") for name in ACCURACY_SETS), *OTHER_METRICS]
    with nullcontext() if ablation_name is None else ABLATIONS[ablation_name]():
        scores = {
            data_set.name: data_set.score_verdicts(validate_held_out(data_set, frozen=frozen))
            for data_set in map(benchmark.load_fusion_set, dict(columns))
        }
        return [scores[name][metric] for name, metric in columns] + [
            year.compute_main_metric(validate_held_out(year, frozen=frozen))
            for year in map(benchmark.load_year, LARGE_YEARS)
        ]


def print_tables(benchmark):
    print_table_header(
        "Ablations, without assessments: accuracy unless stated, and lenient ensemble F1 on TAC",
        "",
        *ACCURACY_SETS,
        *map(", ".join, OTHER_METRICS),
        *(f"TAC {name}" for name in LARGE_YEARS),
    )
    variants = {
        "`adaptive`": (benchmark, None, False),
        **{name: (benchmark, name, False) for name in ABLATIONS},
        "no learning (`--frozen`)": (benchmark, None, True),
    }
    for title, row in zip(variants, map_parallel(score_variant, variants.values()), strict=True):
        print_row(title, *row)
