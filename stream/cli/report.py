"""`consense report`: writes an HTML report on systems, slots and accuracy."""

from pathlib import Path
from typing import Any

import click

from consense.core.errors import ConsenseError
from consense.stream.cli import options
from consense.stream.cli.help_sections import SectionedCommand
from consense.stream.cli.input_source import files_or_deployment, open_input

_HTML_PREFIX = b"<!doctype html"


@click.command(cls=SectionedCommand)
@files_or_deployment
@click.option(
    "--key", metavar="KEY", help="Also score against this TAC key, or assessments in JSON Lines or CSV."
)
@click.option("--lenient", is_flag=True, help="Ignore provenance and letter case when scoring.")
@click.option(
    "-o", "--output", default="report.html", show_default=True, metavar="F", help="The HTML file to write."
)
def report(key: str | None, lenient: bool, **settings: Any) -> None:
    """Write one HTML page on systems, slots and accuracy.

    With INPUT, decide as `validate` does. Otherwise read the deployment's journal, and use its latest weights.
    """
    from consense.stream.formats.atomic_write import open_atomic_output
    from consense.stream.formats.gold import load_key
    from consense.stream.formats.lines import list_files

    if lenient and not key:
        raise click.UsageError("--lenient requires --key")
    # `list_files` raises for a nonexistent key before the input is read.
    _check_report_path(settings, list_files([key] if key else []))

    from consense.stream.report.data import collect_report_data
    from consense.stream.report.html import render_report

    with open_input(settings) as validator, open_atomic_output(settings["output"]) as output:
        answer_key = load_key(key, validator.pipeline_config.schema, lenient=lenient) if key else None
        sources = settings["inputs"] or [f"deployment {settings['prefix']}"]
        output.write(render_report(collect_report_data(validator, answer_key), sources))


def _check_report_path(settings: options.Settings, key_files: list[str]) -> None:
    """Raise ConsenseError if the output path is an input file, or any non-empty file that is not HTML.

    No input is HTML, so the second check also protects files that are read through a pipe or `--config`.
    """
    from consense.stream.cli.output import check_output_path

    if (path := settings["output"]) == "-":
        return
    check_output_path({**settings, "inputs": [*settings["inputs"], *key_files]})
    if Path(path).is_file() and not path.startswith("/dev/"):
        with open(path, "rb") as existing_file:
            if existing_file.read(len(_HTML_PREFIX)).lower() not in (b"", _HTML_PREFIX):
                raise ConsenseError(f"{path}: it is not a report, and may be an input; choose another name")
