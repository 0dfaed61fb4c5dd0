"""Loads a command's input, from files or from a deployment's journal, into an `OfflineValidator`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, BinaryIO

import click

from consense.core.errors import ConsenseError
from consense.stream.cli import options
from consense.stream.defaults import METHOD_NAMES

if TYPE_CHECKING:
    from consense.core.methods.registry import PipelineConfig
    from consense.stream.cli.row_errors import RowErrorReporter
    from consense.stream.offline.validator import OfflineValidator

files_or_deployment = options.combine_options(
    click.argument("inputs", metavar="[INPUT]...", nargs=-1),
    options.assessments,
    options.queries,
    options.model,
    options.deployment,
    options.schema_and_limits,
)


@contextmanager
def load_input_files(settings: options.Settings) -> Iterator[tuple[OfflineValidator, BinaryIO]]:
    """Yield a validator that contains the input files in `settings`, and the open output file.

    Raises:
        ConsenseError: On exit, after the output is written, if an input row was invalid.
    """
    from consense.stream.cli.output import check_output_path
    from consense.stream.formats.atomic_write import open_atomic_output

    check_output_path(settings)
    with _open_validator(settings) as (validator, reporter), open_atomic_output(settings["output"]) as output:
        _read_files(validator, reporter, settings)
        with _track_progress(validator):
            yield validator, output


@contextmanager
def open_input(settings: options.Settings, entity: str | None = None) -> Iterator[OfflineValidator]:
    """Yield a validator that contains the input files or, if there are none, the deployment's journal.

    Args:
        settings: The values of the `files_or_deployment` options.
        entity: If given, only this entity is loaded from the journal.

    Raises:
        ConsenseError: On exit, if an input row was invalid.
    """
    with _open_validator(settings) as (validator, reporter):
        if settings["inputs"]:
            _read_files(validator, reporter, settings)
        elif settings["assessments"]:
            raise ConsenseError("--assessments requires INPUT files; a deployment reads them from its topic")
        else:
            _read_journal(validator, settings, entity)
        with _track_progress(validator):
            yield validator


@contextmanager
def _open_validator(settings: options.Settings) -> Iterator[tuple[OfflineValidator, RowErrorReporter]]:
    from consense.stream.cli.row_errors import RowErrorReporter
    from consense.stream.offline.validator import OfflineValidator

    reporter = RowErrorReporter()
    # A deployment has already written its rejections to the dead-letter topic.
    on_rejection = reporter.report_rejection if settings["inputs"] else lambda _: None
    with OfflineValidator(options.build_pipeline_config(settings), on_rejection) as validator:
        yield validator, reporter
    reporter.raise_if_errors()


@contextmanager
def _track_progress(validator: OfflineValidator) -> Iterator[None]:
    from consense.stream.cli.progress import create_progress_bar

    with create_progress_bar("processing", " answers") as progress_bar:
        validator.on_batch = progress_bar.update
        yield


def _read_files(validator: OfflineValidator, reporter: RowErrorReporter, settings: options.Settings) -> None:
    reporter.read_inputs(
        settings,
        partial(validator.add_records, validator.answers),
        partial(validator.add_records, validator.assessments),
    )


def _read_journal(validator: OfflineValidator, settings: options.Settings, entity: str | None) -> None:
    from consense.stream.cli.progress import create_progress_bar
    from consense.stream.engine import journal
    from consense.stream.kafka.journal_reader import read_journal
    from consense.stream.offline.journal_loader import JournalLoader

    deployment, loader = options.build_deployment(settings), JournalLoader(validator, entity)
    partitions = deployment.list_partitions(deployment.topics.journal)
    if entity is not None:
        partitions = [partitions[journal.compute_partition(entity, len(partitions))]]
    with create_progress_bar("reading", "B") as progress_bar:
        for partition_index, _, _, record in read_journal(deployment, partitions, progress_bar.update):
            loader.add_record(partition_index, record)
    loader.apply_worker_config(_generate_config_factories(settings))


def _generate_config_factories(settings: options.Settings) -> Iterator[Callable[[], PipelineConfig]]:
    """Yield a config factory for `settings`, then one for each other value of unset `method` and `frozen`."""
    methods = [settings["method"]] if settings["method"] or settings["model"] else METHOD_NAMES
    for method in methods:
        for frozen in dict.fromkeys((settings["frozen"], True)):
            yield partial(options.build_pipeline_config, settings | {"method": method, "frozen": frozen})
