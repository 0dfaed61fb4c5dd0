"""`consense diff`: what changed between two sets of verdicts."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from consense.stream.cli import options
from consense.stream.cli.help_sections import SectionedCommand

if TYPE_CHECKING:
    from consense.core.evaluation.diff import KeyDifference
    from consense.core.evaluation.metrics import Response

_FILE_NAME = re.compile(r"^-$|/|\.(jsonl?|csv|tsv|tac|parquet|gz)$", re.IGNORECASE)


@click.command(cls=SectionedCommand)
@click.argument("old")
@click.argument("new")
@click.option("--key", metavar="KEY", help="Tell which side is right, by a TAC key or assessments.")
@click.option("--lenient", is_flag=True, help="Ignore provenance and letter case when matching the key.")
@click.option(
    "--examples", type=click.IntRange(0), default=10, show_default=True, metavar="N", help="Keys to show."
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@options.schema
@options.config
@options.broker
def diff(
    old: str, new: str, key: str | None, lenient: bool, examples: int, as_json: bool, **settings: Any
) -> None:
    """Compare the accepted fillers of OLD and NEW. Each is a file of verdicts, or a deployment's prefix."""
    import orjson

    from consense.core.evaluation.diff import CHANGES, JUDGEMENTS, compare_responses
    from consense.stream.cli.output import escape_unprintable
    from consense.stream.config import read_schema
    from consense.stream.formats.gold import load_key

    if lenient and not key:
        raise click.UsageError("--lenient requires --key")
    answer_key = load_key(key, read_schema(settings["schema"]), lenient=lenient) if key else None
    counts, differences = compare_responses(
        _read_source(old, settings), _read_source(new, settings), answer_key
    )
    columns, total = CHANGES + JUDGEMENTS * bool(key), sum(counts.values(), Counter[str]())
    shown = (
        differences
        if len(differences) <= examples
        else [differences[index * len(differences) // examples] for index in range(examples)]
    )
    if as_json:
        by_slot = {slot: {name: row[name] for name in columns} for slot, row in counts.items()}
        details = {"by_slot": by_slot, "examples": [each._asdict() for each in shown]}
        click.echo(orjson.dumps({name: total[name] for name in columns} | details))
        return
    rows = [(escape_unprintable(slot), row) for slot, row in counts.items() if row.total() > row["unchanged"]]
    width = max(len(name) for name in ("slot", *(name for name, _ in rows)))
    click.echo("slot".ljust(width) + "".join(f"{name.replace('_', ' '):>12}" for name in columns))
    for name, row in *rows, ("all", total):
        click.echo(name.ljust(width) + "".join(f"{row[column]:>12}" for column in columns))
    if shown:
        click.echo(f"\n{len(shown)} of {len(differences)} differences:")
        click.echo("\n".join(escape_unprintable(_format_difference(each)) for each in shown))


def _read_source(source: str, settings: options.Settings) -> Iterator[Response]:
    if os.path.exists(source) or _FILE_NAME.search(source):
        from consense.stream.formats.detection import open_input_files
        from consense.stream.formats.gold import read_responses

        return read_responses(open_input_files([source]), set())
    from consense.core.evaluation.metrics import convert_verdicts
    from consense.stream.kafka.export import read_latest_verdicts

    return convert_verdicts(
        read_latest_verdicts(options.build_deployment(settings | {"prefix": source}), lambda _: None)
    )


def _format_difference(difference: KeyDifference) -> str:
    old, new = (", ".join(map(repr, fillers)) or "nothing" for fillers in (difference.old, difference.new))
    judgement = f"  ({difference.judgement.replace('_', ' ')})" if difference.judgement else ""
    return f"{difference.entity}  {difference.slot}  {old} -> {new}{judgement}"
