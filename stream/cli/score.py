"""`consense score`: precision, recall and F1 against a key."""

import json
from collections import defaultdict
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import click

from consense.core.errors import ConsenseError
from consense.stream.cli.help_sections import SectionedCommand

if TYPE_CHECKING:
    from consense.core.evaluation.metrics import Score, ScoresBySlot
    from consense.stream.offline.scoring import KeySource

_METRICS = ("precision", "recall", "f1")
_COUNTS = {
    "right": "correct_count",
    "returned": "returned_count",
    "wanted": "expected_count",
    "redundant": "redundant_count",
    "unjudged": "unlabeled_count",
}
"""The attribute of `Score` behind each output column."""


@click.command(cls=SectionedCommand)
@click.argument("output")
@click.argument("more_runs", metavar="[RUNS]...", nargs=-1)
@click.option("--key", required=True, metavar="KEY", help="A TAC key, or assessments in JSON Lines or CSV.")
@click.option("--lenient", is_flag=True, help="Ignore provenance and letter case.")
@click.option(
    "--runs",
    multiple=True,
    metavar="INPUT",
    help="The answers that sfv output judges. By default, the directory `runs` beside the key.",
)
@click.option("--schema", metavar="FILE", help="Your own slots, in TOML, to tell which are single-valued.")
@click.option("--judged-only", is_flag=True, help="Ignore entities that the key does not mention.")
@click.option(
    "--by",
    type=click.Choice(["quantity", "entity-type", "filler-type", "slot"]),
    help="Also score each group of slots.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def score(
    output: str,
    more_runs: tuple[str, ...],
    key: str,
    lenient: bool,
    runs: tuple[str, ...],
    schema: str | None,
    judged_only: bool,
    by: str | None,
    as_json: bool,
) -> None:
    """Score OUTPUT against a key: precision, recall and F1.

    Verdicts (jsonl, csv or tac) and a system's answers are scored as one run, by NIST's rules.
    Output in the sfv format is scored as a filter of the answers in RUNS.
    """
    from consense.core.evaluation.metrics import group_scores, sum_scores
    from consense.stream.config import read_schema
    from consense.stream.offline.scoring import KeySource

    slots = read_schema(schema)
    task, scores = _score_output(output, KeySource(key, slots, lenient, judged_only), [*runs, *more_runs])
    overall, groups = sum_scores(scores), group_scores(scores, by, slots) if by else {}
    if as_json:
        report = {"task": task, "lenient": lenient, **_convert_to_dict(overall)}
        if by:
            report["by"] = {name: _convert_to_dict(group) for name, group in groups.items()}
        click.echo(json.dumps(report))
    else:
        _print_table(task, [*groups.items(), ("all", overall)])


def _score_output(output: str, key_source: KeySource, runs: list[str]) -> tuple[str, ScoresBySlot]:
    from consense.core.evaluation.metrics import score_run_by_slot
    from consense.stream.formats.detection import Format, open_input_files
    from consense.stream.formats.gold import read_responses, read_sfv

    sources, default_runs = open_input_files([output]), Path(key_source.path).parent / "runs"
    first = next(sources, None)
    if first and first.format is Format.SFV:
        accepted_by_id = read_sfv(first)
        for source in sources:
            accepted_by_id |= read_sfv(source)
        if not runs and not default_runs.is_dir():
            raise ConsenseError(f"{first.name}: sfv output contains only ids; name the answers with --runs")
        return "validation", _score_answer_ids(accepted_by_id, runs or [str(default_runs)], key_source)
    if first and runs:
        raise ConsenseError(f"{first.name}: one output is scored at a time, and only sfv output takes runs")
    systems, key = set[str](), key_source.load_key()
    scores = score_run_by_slot(read_responses(chain([first] if first else [], sources), systems), key)
    if len(systems) > 1:
        _print_warning(f"the answers of {len(systems)} systems were scored as one run")
    if unknown := sorted(scores.keys() - key.schema.keys()):
        _print_warning(f"slots in no schema, such as {unknown[0]!r}, were scored as lists; see --schema")
    return "ensemble", scores


def _score_answer_ids(
    accepted_by_id: dict[str, bool], runs: list[str], key_source: KeySource
) -> ScoresBySlot:
    from consense.core.evaluation.metrics import Score, score_validation_by_slot
    from consense.stream.formats.sfv import normalize_sfv_id

    scores, unknown_ids, missing_count = defaultdict[str, Score](Score), set(accepted_by_id), 0
    for answers, key in key_source.join_answers(runs):
        answers = [answer for answer in answers if answer.filler is not None]
        ids = {answer.id: normalize_sfv_id(answer.id) for answer in answers if answer.id}
        unknown_ids.difference_update(ids.values())
        missing_count += sum(ids.get(answer.id or "") not in accepted_by_id for answer in answers)
        accepted_ids = {id_ for id_, written in ids.items() if accepted_by_id.get(written)}
        for slot, slot_score in score_validation_by_slot(accepted_ids, answers, key).items():
            scores[slot] += slot_score
    if unknown_ids:
        raise ConsenseError(
            f"{len(unknown_ids)} judged ids, such as {min(unknown_ids)!r}, are not in {', '.join(runs)}; "
            "name all the answers that were validated with --runs"
        )
    if missing_count:
        _print_warning(
            f"{missing_count} answers in {', '.join(runs)} have no line in the output, and count as rejected"
        )
    return scores


def _print_warning(message: str) -> None:
    click.echo(f"warning: {message}", err=True)


def _convert_to_dict(score: Score) -> dict[str, float]:
    return {name: getattr(score, _COUNTS.get(name, name)) for name in (*_METRICS, *_COUNTS)}


def _print_table(task: str, rows: list[tuple[str, Score]]) -> None:
    width = max(len(task), *(len(name) for name, _ in rows))
    click.echo(task.ljust(width) + "".join(f"{column:>11}" for column in (*_METRICS, *_COUNTS)))
    for name, row in rows:
        metrics = "".join(f"{getattr(row, column):>11.4f}" for column in _METRICS)
        click.echo(
            name.ljust(width) + metrics + "".join(f"{getattr(row, field):>11}" for field in _COUNTS.values())
        )
