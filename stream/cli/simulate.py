"""`consense simulate`: writes synthetic answers and assessments."""

from contextlib import ExitStack

import click

from consense.stream.cli import options
from consense.stream.cli.help_sections import SectionedCommand


@click.command(cls=SectionedCommand)
@click.option(
    "--entities", type=click.IntRange(1), default=200, show_default=True, help="The number of entities."
)
@click.option(
    "--teams", type=click.IntRange(1, 200), default=8, show_default=True, help="Each team has 1 to 3 runs."
)
@click.option("--seed", default=0, show_default=True, help="The random seed.")
@options.output_file
@click.option("--key", metavar="F", help="Also write the ground truth to this file, as assessments.")
def simulate(entities: int, teams: int, seed: int, output: str, key: str | None) -> None:
    """Write synthetic answers, in JSON Lines, from systems of varying accuracy."""
    from msgspec.json import Encoder

    from consense.core.evaluation.synthetic import generate_synthetic_data
    from consense.stream.cli.progress import create_progress_bar
    from consense.stream.formats.atomic_write import open_atomic_output

    encode_lines = Encoder().encode_lines
    with ExitStack() as stack:
        files = [stack.enter_context(open_atomic_output(path)) for path in (output, key) if path]
        progress_bar = stack.enter_context(create_progress_bar("simulating", " entities", entities))
        for answers, assessments in generate_synthetic_data(entities, teams, seed):
            files[0].write(encode_lines(answers))
            if key:
                files[1].write(encode_lines(assessments))
            progress_bar.update()
