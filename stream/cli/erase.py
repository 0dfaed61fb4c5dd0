"""`consense erase`."""

from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from consense.core.errors import ConsenseError
from consense.stream.cli import options
from consense.stream.cli.help_sections import SectionedCommand

if TYPE_CHECKING:
    from consense.stream.kafka.deployment import Deployment

MAX_LISTED_ENTITIES = 10


@click.command(cls=SectionedCommand)
@click.argument("entities", metavar="ENTITY...", nargs=-1)
@click.option(
    "--filler", "fillers", metavar="TEXT", multiple=True, help="Also erase this filler. Repeatable."
)
@click.option("--lift", is_flag=True, help="Accept new input for these names again. Nothing is restored.")
@click.option("--yes", is_flag=True, help="Do not ask for confirmation.")
@click.option(
    "--timeout",
    type=click.FloatRange(0),
    default=1800,
    show_default=True,
    metavar="SECONDS",
    help="How long to wait for the workers.",
)
@options.deployment
def erase(entities: tuple[str, ...], fillers: tuple[str, ...], **settings: Any) -> None:
    """Remove entities, or fillers, from a deployment, and ignore them from then on."""
    from consense.stream.cli.progress import create_progress_bar
    from consense.stream.engine.erasure import SuppressionList, hash_entity, hash_filler
    from consense.stream.engine.journal import Erase
    from consense.stream.kafka.erase import preview_erasure, wait_for_truncation

    if not (entities or fillers) or not all(name.strip() for name in (*entities, *fillers)):
        raise click.UsageError("name at least one ENTITY or --filler, and no blank one")
    deployment, names = options.build_deployment(settings), SuppressionList.from_names(entities, fillers)
    with create_progress_bar("reading", "B") as progress_bar:
        preview = preview_erasure(deployment, names, progress_bar.update)
    if settings["lift"]:
        unknown = [name for name in entities if hash_entity(name) not in preview.suppression_list.entities]
        if unknown := unknown + [
            each for each in fillers if hash_filler(each) not in preview.suppression_list.fillers
        ]:
            raise ConsenseError(f"{unknown[0]!r} is not erased in {deployment.topics.journal}")
        deployment.broadcast_record(Erase(names, is_lifted=True))
        click.echo("The erasure is lifted. Send the answers again to restore them.")
        return

    found, counts = preview.list_entities(), preview.message_counts
    listed = ", ".join(map(repr, sorted(found)[:MAX_LISTED_ENTITIES])) + ", ..." * (
        len(found) > MAX_LISTED_ENTITIES
    )
    click.echo(
        f"This removes {counts['answers']} answers and {counts['assessments']} assessments, in {len(preview.keys)} "
        f"keys of {len(found)} entities, from {deployment.topics.journal}{f': {listed}' if found else ''}"
    )
    for entity in sorted(set(entities) - found):
        click.echo(f"warning: nothing is stored for {entity!r}; entity names are compared exactly", err=True)
    if not settings["yes"]:
        click.confirm("Erase them permanently, and ignore later input for these names?", abort=True)
    offsets = deployment.broadcast_record(Erase(names))
    click.echo("Waiting for the workers.", err=True)
    if remaining_count := wait_for_truncation(deployment, offsets, settings["timeout"]):
        raise ConsenseError(
            f"the erasure is recorded, but not complete in {remaining_count} of {len(offsets)} journal partitions. "
            f"It continues once a worker is running and has the permission Delete on {deployment.topics.journal}; "
            "repeat this command to confirm it"
        )
    click.echo(
        "\n- ".join(
            ["The erasure is complete. These copies remain:", *_describe_remaining_copies(deployment)]
        )
    )


def _describe_remaining_copies(deployment: Deployment) -> Iterator[str]:
    from consense.stream.kafka.client.admin import Admin

    topics = deployment.topics
    with closing(Admin(deployment.connection)) as admin:

        def format_duration(topic: str, setting: str) -> str:
            try:
                hours = int(admin.fetch_topic_config(topic, [setting])[setting]) / 3_600_000
            except ConsenseError:  # The erasure does not require the permission DescribeConfigs.
                return f"its {setting}"
            return f"its {setting} ({f'{hours:.4g} hours' if 0 <= hours < 1e6 else 'unlimited'})"

        for topic in topics.answers, topics.assessments:
            yield f"{topic}: the input, for {format_duration(topic, 'retention.ms')}"
        yield f"{topics.dead_letters}: rejected input, until you delete those records"
        yield (
            f"{topics.verdicts}: earlier verdicts, until compaction, which starts at the first write after "
            f"{format_duration(topics.verdicts, 'max.compaction.lag.ms')}; and the keys of the tombstones, for "
            f"{format_duration(topics.verdicts, 'delete.retention.ms')} after that"
        )
        yield (
            f"{topics.journal}: unreadable records in the brokers' segment files, for up to twice "
            f"{format_duration(topics.journal, 'segment.ms')} while a worker is running"
        )
    yield "the state directories of stopped workers, until they start again or you delete them"
    yield "mentions in the evidence or other fields of the remaining answers, until you retract those"
