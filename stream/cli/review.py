"""`consense review`: writes a queue of fillers for a person to assess."""

from datetime import date
from pathlib import Path
from typing import Any

import click

from consense.core.errors import ConsenseError
from consense.stream.cli import options
from consense.stream.cli.help_sections import SectionedCommand
from consense.stream.cli.input_source import files_or_deployment, open_input


@click.command(cls=SectionedCommand)
@files_or_deployment
@click.option(
    "--size", type=click.IntRange(1), default=200, show_default=True, metavar="N", help="The number of rows."
)
@click.option(
    "--random-fraction",
    type=click.FloatRange(0, 1),
    default=0.25,
    show_default=True,
    metavar="P",
    help="The fraction of the rows for the random sample, from which `report` estimates precision.",
)
@click.option(
    "--seed", type=click.IntRange(0), default=0, show_default=True, help="The seed of the random sample."
)
@options.output_file
def review(size: int, random_fraction: float, seed: int, **settings: Any) -> None:
    """Write the keys most worth assessing as CSV. Fill in its `correct` column, and pass it as --assessments.

    With INPUT, decide as `validate` does. Otherwise read the deployment's journal, and use its latest weights.
    """
    from consense.core.evaluation.review import ReviewQueue
    from consense.stream.formats.atomic_write import open_atomic_output
    from consense.stream.formats.review_queue import format_review_queue

    path = Path(settings["output"])
    if path.is_file() and path.stat().st_size and not path.is_relative_to("/dev"):
        raise ConsenseError(
            f"{path}: it exists, and may contain judgements; choose another name, or delete it"
        )
    queue = ReviewQueue(size, random_fraction, seed, date.today())
    with open_input(settings) as validator, open_atomic_output(settings["output"]) as output:
        for decided in validator.iter_decided_batches(validator.fit_method()):
            queue.add_batch(decided.batch, decided.decision)
        output.write(format_review_queue(queue.list_rows()))
