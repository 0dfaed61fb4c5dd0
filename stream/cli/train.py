"""`consense train`: fits a method to files, and writes a model file."""

from typing import Any

import click

from consense.stream.cli import options
from consense.stream.cli.help_sections import SectionedCommand
from consense.stream.cli.input_source import load_input_files


@click.command(cls=SectionedCommand)
@options.inputs
@options.queries
@options.method
@click.option("-o", "--output", required=True, metavar="MODEL", help="The model file to write.")
@click.option("--portable", is_flag=True, help="Omit everything that is specific to the input's systems.")
@options.config
@options.schema_and_limits
def train(**settings: Any) -> None:
    """Fit a method, and write its model. Without --assessments, only unsupervised parameters are fitted."""
    from consense.core.methods.paper.classifiers import rank_feature_groups
    from consense.core.methods.statistics import SufficientStatistics

    with load_input_files(settings) as (validator, output):
        model = validator.train_model(portable=settings["portable"])
        output.write(model.to_json())
        if model.method.endswith("logreg"):
            use_stderr = settings["output"] == "-"
            parameters = SufficientStatistics.deserialize(model.parameters)
            click.echo("feature group   median rank of its coefficients", err=use_stderr)
            for group, rank in rank_feature_groups(parameters).items():
                click.echo(f"{group:<16}{rank:g}", err=use_stderr)
