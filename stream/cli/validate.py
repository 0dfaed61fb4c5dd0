"""`consense validate`: computes verdicts from files, without a broker."""

from typing import Any

import click

from consense.stream.cli import options
from consense.stream.cli.help_sections import SectionedCommand
from consense.stream.cli.input_source import load_input_files


@click.command(cls=SectionedCommand)
@options.inputs
@options.queries
@options.model
@options.output
@options.config
@options.schema_and_limits
def validate(**settings: Any) -> None:
    """Read answers from files, and write one verdict for each key.

    INPUT is a JSON Lines, CSV, Parquet or TAC run file, optionally gzipped; a directory; or - for standard input.
    """
    from consense.stream.cli.output import write_output

    with load_input_files(settings) as (validator, output):
        write_output(validator.iter_verdicts(), output, settings)
