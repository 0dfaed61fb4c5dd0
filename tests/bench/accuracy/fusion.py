"""`adaptive` on the fusion data sets, without assessments, beside a vote and crowd-kit."""

from report import print_row, print_table_header

from accuracy.baselines import AGGREGATORS, MAX_CLASS_COUNT, score_aggregator
from accuracy.benchmark import ACCURACY_SETS, OTHER_METRICS, average_columns, map_parallel, validate_held_out
from accuracy.data_sets import get_key, group_by
from consense.core.schema.messages import Answer
from consense.core.schema.slots import Slot


def score_adaptive(data_set, **options):
    return data_set.score_verdicts(validate_held_out(data_set, **options))


def create_abstention_nulls(answers):
    """Return a null answer for each system and key that `answers` has no answer for."""
    systems = {answer.system for answer in answers}
    return [
        Answer(entity=entity, slot=slot, filler=None, system=system)
        for (entity, slot), group in group_by(answers, get_key).items()
        for system in sorted(systems - {answer.system for answer in group})
    ]


def print_tables(benchmark):
    data_sets = {name: benchmark.load_fusion_set(name) for name in (*ACCURACY_SETS, *dict(OTHER_METRICS))}
    scores = dict(zip(data_sets, map_parallel(score_adaptive, zip(data_sets.values())), strict=True))

    title = (
        "Accuracy without assessments. The last three columns are crowd-kit's; "
        f"above {MAX_CLASS_COUNT} distinct fillers, its labels are numbered within each key"
    )
    print_table_header(title, "", "Vote", "`adaptive`", "Calibration error", *AGGREGATORS)
    rows = []
    for name in ACCURACY_SETS:
        row = [data_sets[name].score_vote()["accuracy"], scores[name]["accuracy"]]
        row.append(scores[name].get("calibration error", float("nan")))
        row += [score_aggregator(data_sets[name], aggregator) for aggregator in AGGREGATORS.values()]
        print_row(name, *row)
        rows.append(row)
    print_row("**Mean**", *average_columns(rows))

    print_table_header("Other metrics", "", "Vote", "`adaptive`")
    for name, metric in OTHER_METRICS:
        vote = "" if metric == "F1" else data_sets[name].score_vote()[metric]
        print_row(f"{name}, {metric}", vote, scores[name][metric])

    print_table_header(
        "Accuracy by the encoding of abstentions", "", "Omitted", "Null rows", "Null rows, `required`"
    )
    youtube = data_sets["youtube"]
    answers = youtube.answers + create_abstention_nulls(youtube.answers)
    schemas = None, {"label": Slot("single", required=True)}
    accuracies = (score_adaptive(youtube, answers=answers, schema=schema)["accuracy"] for schema in schemas)
    print_row("youtube", scores["youtube"]["accuracy"], *accuracies)
