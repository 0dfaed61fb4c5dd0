"""Groups a command's options in `--help`."""

import re

import click

_DEFAULT_SECTION = "Options"
_SECTION_PATTERNS = {
    "Input": "assessments|queries",
    "Output": "output|format|run_id|as_json",
    "Model": "method|model|lists|frozen|min_score|schema",
    "Windows": "gap|max_age|buffer_mib",
    "Topics": r"prefix|partitions|\w+_topic",
    "Broker": "bootstrap|kafka|instance_id|session_timeout",
    "Security": r"security_protocol|sasl_\w+|tls_\w+",
    "Monitoring": r"metrics_\w+|log_\w+",
    "Limits": r"max_\w+",
}
"""Each section's parameter names. The first match applies."""


class SectionedCommand(click.Command):
    """A command whose own options are listed first, and the shared ones by subject."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {
            title: [] for title in (_DEFAULT_SECTION, *_SECTION_PATTERNS)
        }
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                titles = (
                    title
                    for title, names in _SECTION_PATTERNS.items()
                    if re.fullmatch(names, parameter.name or "")
                )
                sections[next(titles, _DEFAULT_SECTION)].append(record)
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)
