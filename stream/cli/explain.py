"""`consense explain`: shows how the verdict for one key was computed."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from consense.stream.cli.help_sections import SectionedCommand
from consense.stream.cli.input_source import files_or_deployment, open_input

if TYPE_CHECKING:
    from consense.core.verdicts.explanation import Explanation


@click.command(cls=SectionedCommand)
@click.argument("entity")
@click.argument("slot")
@click.option(
    "--parent", metavar="ENTITY", help="For a second hop, its parent's entity. A deployment requires it."
)
@files_or_deployment
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def explain(entity: str, slot: str, parent: str | None, as_json: bool, **settings: Any) -> None:
    """Show each filler's answers, weights, score and reason.

    With INPUT, decide as `validate` does. Otherwise read the deployment's journal, and use its latest weights.
    """
    import msgspec

    from consense.stream.cli.output import escape_unprintable

    with open_input(settings, parent or entity) as validator:
        explanation = validator.explain_key((entity, slot), parent)
        if as_json:
            click.echo(msgspec.json.encode(explanation))
        else:
            click.echo("\n".join(map(escape_unprintable, _format_explanation(explanation))))


def _format_explanation(explanation: Explanation) -> Iterator[str]:
    cardinality = "single-valued" if explanation.values == "single" else "list-valued"
    yield (
        f"{explanation.entity}  {explanation.slot}  "
        f"({cardinality}; {explanation.method}, model {explanation.model})"
    )
    if parent := explanation.parent:
        yield f"A second hop of {parent.entity}  {parent.slot}  {parent.filler}"
    if explanation.pooled_into:
        yield f"Its answers count in the verdict of {explanation.pooled_into}, which has the same parent."
        return
    candidates = list(explanation.fillers)
    if no_value := explanation.no_value:
        candidates.insert(0 if no_value.accepted else len(candidates), no_value)
    systems = {answer.system for candidate in candidates for answer in candidate.answers}
    system_width = max(map(len, systems), default=0)
    for filler in candidates:
        yield ""
        status = "accepted" if filler.accepted else "rejected"
        yield f"{status}  {filler.filler or '(no value)'}  (score {filler.score:.3f}, weight {filler.weight:.2f})"
        yield f"  reason: {filler.reason}"
        if filler.value:
            yield f"  value: {filler.value}"
        if filler.as_of:
            yield f"  as of: {filler.as_of}"
        for answer in filler.answers:
            details = [
                f"weight {answer.weight:.2f}",
                "" if answer.confidence is None else f"confidence {answer.confidence:.2f}",
                "" if answer.filler == filler.filler else f"as {answer.filler!r}",
                f"as of {answer.as_of}" if answer.as_of else "",
                f"id {answer.id}" if answer.id else "",
                f"cites {answer.provenance[0].doc}" if answer.provenance else "",
                f"({answer.note})" if answer.note else "",
            ]
            yield f"  {answer.system:<{system_width}}  {'  '.join(filter(None, details))}"
    if not candidates:
        yield "No enabled system gave a filler."
    if explanation.superseded:
        yield ""
        yield "Superseded by a later statement of the same system:"
        for answer in explanation.superseded:
            yield f"  {answer.system}  {answer.filler or '(no filler)'}  as of {answer.as_of or 'an unknown time'}"
    if explanation.abstentions:
        yield ""
        yield "Abstentions:"
        for answer in explanation.abstentions:
            systems.add(answer.system)
            yield f"  {answer.system}  {answer.filler or '(null)'}  ({answer.note})"
    if silent := [system for system in explanation.silent if system not in systems]:
        yield ""
        yield f"Answered for the entity, but gave no filler here: {', '.join(silent)}"
