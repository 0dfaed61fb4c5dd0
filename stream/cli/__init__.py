"""The `consense` command. Commands defer their slow imports until they run, which keeps `--help` fast."""

import sys

import click

from consense.core.errors import ConsenseError
from consense.stream.cli import (
    demo,
    diff,
    entailment,
    erase,
    explain,
    report,
    review,
    run,
    score,
    simulate,
    topics,
    train,
    validate,
)
from consense.stream.process_setup import configure_process


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="consense-stream")
def consense() -> None:
    """Decide which of many systems' slot fillers are correct."""


for command in (
    validate.validate, train.train, run.run, topics.replay, topics.export, topics.disable, topics.enable,
    topics.dead_letters, erase.erase, explain.explain, report.report, review.review,
    diff.diff, score.score, simulate.simulate, demo.demo,
    entailment.entail, entailment.verify,
):  # fmt: skip
    consense.add_command(command)


def main() -> None:
    """Run the command line. Expected errors exit with a message instead of a traceback."""
    configure_process()
    try:
        consense(prog_name="consense")
    except ConsenseError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
