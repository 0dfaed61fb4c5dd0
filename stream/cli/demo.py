"""`consense demo`: runs the streaming engine in memory on synthetic data."""

from itertools import batched, chain, groupby

import click

from consense.stream.cli.help_sections import SectionedCommand

_ENTITY_COUNT = 200
_ENTITIES_PER_BATCH = 20
_BATCH_INTERVAL_S = 20
_LATE_TEAM = "east"


@click.command(cls=SectionedCommand)
def demo() -> None:
    """Stream synthetic answers through the windowed engine, and score its verdicts."""
    from msgspec.json import encode

    from consense.core.evaluation.gold import AnswerKey
    from consense.core.evaluation.metrics import score_ensemble, score_run
    from consense.core.evaluation.synthetic import generate_synthetic_data
    from consense.stream.config import load_pipeline_config
    from consense.stream.engine.in_memory import InMemoryPipeline

    answers_by_entity, assessments_by_entity = zip(*generate_synthetic_data(_ENTITY_COUNT))
    answers = list(chain.from_iterable(answers_by_entity))
    key = AnswerKey.from_assessments(chain.from_iterable(assessments_by_entity))
    config = load_pipeline_config()
    pipeline = InMemoryPipeline(config, partitions=2)
    # The answers of `_LATE_TEAM` are sent in a second pass, which reopens keys that have a verdict.
    for is_late in (False, True):
        for entity_batch in batched(answers_by_entity, _ENTITIES_PER_BATCH, strict=False):
            batch = chain.from_iterable(entity_batch)
            pipeline.send_messages(
                [encode(answer) for answer in batch if (answer.team == _LATE_TEAM) == is_late]
            )
            pipeline.advance_clock(_BATCH_INTERVAL_S)
    verdicts = list(pipeline.drain().values())
    runs = groupby(sorted(answers, key=lambda answer: answer.system), lambda answer: answer.system)
    scores = {system: score_run(run, key) for system, run in runs}

    click.echo(f"{len(answers)} synthetic answers from {len(scores)} systems, for {len(verdicts)} keys.")
    click.echo(
        f"{len(pipeline.published)} verdicts were published, including revisions. "
        "Final verdicts of the first entity:\n"
    )
    for verdict in verdicts:
        if verdict.entity == verdicts[0].entity:
            accepted = ", ".join(f"{filler.filler} ({filler.score:.2f})" for filler in verdict.fillers)
            click.echo(f"  {verdict.slot:<27}{accepted or 'none accepted'}; {len(verdict.rejected)} rejected")
    best_system = max(scores, key=lambda system: scores[system].f1)
    click.echo(f"\n{'':<32}{'precision':>10}{'recall':>10}{'F1':>10}")
    for name, score in (
        (f"best single system ({best_system})", scores[best_system]),
        (f"consense ({config.model.method})", score_ensemble(verdicts, key)),
    ):
        click.echo(f"{name:<32}{score.precision:>10.3f}{score.recall:>10.3f}{score.f1:>10.3f}")
