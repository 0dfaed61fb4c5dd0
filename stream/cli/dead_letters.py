"""`consense dead-letters`: lists rejected input, and resends it."""

import base64
import json
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import click

from consense.stream.cli import options
from consense.stream.cli.help_sections import SectionedCommand

if TYPE_CHECKING:
    from consense.stream.kafka.dead_letters.codec import DeadLetterEntry

_STATES = ("waiting", "resent", "cut")  # part of the documented output
_MAX_DISPLAYED_BYTES = 1000


@click.group("dead-letters")
def dead_letters() -> None:
    """List rejected input, or resend it."""


@dead_letters.command("list", cls=SectionedCommand)
@click.option("--reason", metavar="R", help="Show each dead letter that has this reason.")
@click.option("--json", "as_json", is_flag=True, help="Write JSON Lines.")
@options.deployment
def list_dead_letters(reason: str | None, as_json: bool, **settings: Any) -> None:
    """Count the dead letters by reason, with an example of each."""
    from consense.stream.cli.output import escape_unprintable
    from consense.stream.kafka.dead_letters.reader import DeadLetterReader

    entries = (
        (entry, "resent" if is_resent else "cut" if entry.is_truncated else "waiting")
        for entry, is_resent in DeadLetterReader(options.build_deployment(settings)).read_entries()
    )
    if reason is None:
        _print_summary(entries, as_json)
        return
    reasons = set()
    for entry, state in entries:
        reasons.add(entry.reason)
        if entry.reason == reason:
            click.echo(_format_json(entry, state) if as_json else _format_text(entry, state))
    if reason not in reasons:
        hint = f"; existing reasons: {', '.join(sorted(reasons))}" if reasons else ""
        click.echo(escape_unprintable(f"no dead letter has the reason {reason}{hint}"), err=True)


@dead_letters.command(cls=SectionedCommand)
@click.option("--reason", metavar="R", help="Resend only the dead letters that have this reason.")
@click.option("--force", is_flag=True, help="Also resend those that might override a later message.")
@options.deployment
def resend(reason: str | None, force: bool, **settings: Any) -> None:
    """Resend waiting dead letters to their input topics. First restart the workers with corrected settings."""
    from consense.stream.cli.output import escape_unprintable
    from consense.stream.cli.progress import create_progress_bar
    from consense.stream.kafka.dead_letters.resend import ResendStatus, resend_dead_letters

    with create_progress_bar("reading", " records") as progress_bar:
        summary = resend_dead_letters(options.build_deployment(settings), reason, force, progress_bar.update)
    click.echo(f"resent {summary.counts[ResendStatus.SENT]}", err=True)
    for status, cause in {
        ResendStatus.REJECTED: "the workers' settings would still reject",
        ResendStatus.CONFLICTING: "might override a later correction or retraction (--force resends them)",
        ResendStatus.TRUNCATED: "were truncated, and must be resent by their producer",
        ResendStatus.UNKNOWN_SOURCE: "did not come from this deployment's topics",
    }.items():
        if example := summary.examples.get(status):
            line = f"skipped {summary.counts[status]} that {cause}, such as {_format_source(example)}"
            click.echo(escape_unprintable(f"{line} ({example.reason})"), err=True)


def _print_summary(entries: Iterable[tuple[DeadLetterEntry, str]], as_json: bool) -> None:
    """Print one row per reason. The example is the last waiting entry, or the last entry if none is waiting."""
    from consense.stream.cli.output import escape_unprintable

    rows: dict[str, dict[str, Any]] = {}
    for entry, state in entries:
        row = rows.setdefault(entry.reason, {"reason": entry.reason, **dict.fromkeys(_STATES, 0)})
        row[state] += 1
        if state == "waiting" or not row["waiting"]:
            row["example"] = entry.message
    sorted_rows = sorted(rows.values(), key=lambda row: (-row["waiting"], row["reason"]))
    if not rows:
        click.echo("there are no dead letters", err=True)
    elif as_json:
        click.echo("\n".join(map(json.dumps, sorted_rows)))
    else:
        header = {name: name for name in sorted_rows[0]}
        for row in header, *sorted_rows:
            counts = "".join(f"{row[state]:>9}" for state in _STATES)
            example = row["example"].partition("\n")[0][:200]
            click.echo(escape_unprintable(f"{row['reason']:<16}{counts}  {example}"))


def _format_text(entry: DeadLetterEntry, state: str) -> str:
    from consense.stream.cli.output import escape_unprintable

    value = entry.value or b""
    suffix = f"... ({len(value)} bytes)" if len(value) > _MAX_DISPLAYED_BYTES else ""
    lines = [
        f"{state}  {_format_source(entry)}" + (f"  ({entry.altered})" if entry.altered else ""),
        *(f"  {line}" for line in entry.message.rstrip("\n").split("\n")),
        f"  > {value[:_MAX_DISPLAYED_BYTES].decode(errors='backslashreplace')}{suffix}",
    ]
    return "\n".join(map(escape_unprintable, lines))


def _format_json(entry: DeadLetterEntry, state: str) -> str:
    fields = {"state": state, **entry._asdict()}
    del fields["id"], fields["kind"]
    for name in ("key", "value"):
        if (data := fields[name]) is not None:
            fields[name] = data.decode(errors="replace")
            if fields[name].encode() != data:
                fields[f"{name}_base64"] = base64.b64encode(data).decode()
    return json.dumps(fields)


def _format_source(entry: DeadLetterEntry) -> str:
    return f"{entry.source_topic}[{entry.source_partition}]@{entry.source_offset}"
