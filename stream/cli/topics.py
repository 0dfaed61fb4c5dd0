"""`consense replay`, `export`, `disable` and `enable`: commands that write or read a deployment's topics."""

from collections.abc import Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from consense.core.errors import ConsenseError
from consense.stream.cli import options
from consense.stream.cli.dead_letters import dead_letters as dead_letters
from consense.stream.cli.environment import format_suggestion
from consense.stream.cli.help_sections import SectionedCommand

if TYPE_CHECKING:
    from consense.stream.kafka.deployment import Deployment


@click.command(cls=SectionedCommand)
@click.argument("inputs", metavar="[INPUT]...", nargs=-1)
@options.assessments
@options.queries
@options.config
@options.broker
@click.option(
    "--prefix",
    required=True,
    help="Topic prefix. Never read from the environment, so that a test cannot write to production.",
)
@options.define_topic_options(click.option, "answers", "assessments")
@click.option(
    "--rate", type=click.FloatRange(0, min_open=True), metavar="N", help="Maximum answers per second."
)
@click.option("--batch", type=click.IntRange(1), default=100, show_default=True, help="Answers per record.")
@options.define_setting(
    "--partitions",
    type=click.IntRange(1),
    metavar="N",
    help="Partitions of the answer topic, if it is created.",
)
@options.schema_and_limits
def replay(**settings: Any) -> None:
    """Send archived answers and assessments to the input topics."""
    from consense.core.ingest.message_table import list_lines_by_key
    from consense.core.ingest.validator import MessageValidator
    from consense.core.schema.limits import Rejection
    from consense.core.schema.messages import Answer, Assessment
    from consense.stream.cli.row_errors import RecordHandler, RowErrorReporter
    from consense.stream.kafka.replay import Replayer
    from consense.stream.kafka.topics import ensure_input_topics

    if not (settings["inputs"] or settings["assessments"]):
        raise click.UsageError("name INPUT files, --assessments, or both")
    pipeline_config, deployment = options.build_pipeline_config(settings), options.build_deployment(settings)
    topics, error_reporter = deployment.topics, RowErrorReporter()
    partition_counts = ensure_input_topics(deployment.connection, topics, settings["partitions"])
    answers, assessments = (
        MessageValidator(message_type, pipeline_config.schema, pipeline_config.limits)
        for message_type in (Answer, Assessment)
    )
    with closing(deployment.client_factory.create_producer()) as producer:

        def create_handler(
            validator: MessageValidator, topic: str, rate_limit: float | None
        ) -> RecordHandler:
            replayer = Replayer(producer, settings["batch"], rate_limit)

            def send_records(records: Sequence[bytes]) -> list[tuple[int, Rejection]]:
                rejections = validator.validate_records(records)
                replayer.send_messages(
                    topic, partition_counts[topic], list_lines_by_key(validator.pop_messages(), is_typed=True)
                )
                return rejections

            return send_records

        error_reporter.read_inputs(
            settings,
            create_handler(answers, topics.answers, settings["rate"]),
            create_handler(assessments, topics.assessments, None),
        )
        producer.commit()
    click.echo(
        f"sent {answers.accepted_count} answers and {assessments.accepted_count} assessments", err=True
    )
    error_reporter.raise_if_errors()


@click.command(cls=SectionedCommand)
@click.option("--entity", metavar="NAME", help="Write only the verdicts of this entity.")
@options.output
@options.queries
@options.deployment
def export(**settings: Any) -> None:
    """Write the latest verdict of each key, from the verdict topic."""
    from consense.stream.cli.output import check_output_path, write_output
    from consense.stream.cli.progress import create_progress_bar
    from consense.stream.formats.atomic_write import open_atomic_output
    from consense.stream.kafka.export import read_latest_verdicts

    check_output_path(settings)
    with (
        open_atomic_output(settings["output"]) as output_file,
        create_progress_bar("reading", " verdicts") as progress_bar,
    ):
        write_output(
            read_latest_verdicts(options.build_deployment(settings), progress_bar.update, settings["entity"]),
            output_file,
            settings,
        )


def _check_system_exists(deployment: Deployment, system: str, enabled: bool) -> None:
    """Read the journal up to the first answer of `system`, and raise ConsenseError if there is none.

    If `enabled`, an earlier `disable` of `system` also matches, so that it can always be reverted.
    """

    from consense.stream.cli.progress import create_progress_bar
    from consense.stream.engine import journal
    from consense.stream.kafka.journal_reader import read_journal

    systems: set[str] = set()
    with create_progress_bar("reading", "B") as progress_bar:
        partitions = deployment.list_partitions(deployment.topics.journal)
        for *_, record in read_journal(deployment, partitions, progress_bar.update):
            if isinstance(record, journal.AnyInputs):
                systems.update(record.decode_messages()["system"].drop_null().unique().to_pylist())
            elif enabled and isinstance(record, journal.SetSystemEnabled):
                systems.add(record.system)
            if system in systems:
                return
    hint = format_suggestion(system, systems) or "; check --prefix, and that a worker has read its answers"
    raise ConsenseError(f"{deployment.topics.journal} has no answer from the system {system!r}{hint}")


def _set_system_enabled(system: str, enabled: bool, settings: options.Settings) -> None:
    from consense.stream.engine.journal import SetSystemEnabled

    deployment = options.build_deployment(settings)
    _check_system_exists(deployment, system, enabled)
    deployment.broadcast_record(SetSystemEnabled(system, enabled))
    click.echo(
        f"{system} is {'enabled' if enabled else 'disabled'}; workers will revise the verdicts", err=True
    )


@click.command(cls=SectionedCommand)
@click.argument("system")
@options.deployment
def disable(system: str, **settings: Any) -> None:
    """Exclude a system's answers and statistics from every verdict."""
    _set_system_enabled(system, False, settings)


@click.command(cls=SectionedCommand)
@click.argument("system")
@options.deployment
def enable(system: str, **settings: Any) -> None:
    """Include a disabled system's answers again."""
    _set_system_enabled(system, True, settings)
