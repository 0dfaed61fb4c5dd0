"""Renders `page.html`. All values are HTML-escaped, except the SVG plots."""

from collections.abc import Sequence
from importlib.resources import files

from jinja2 import Environment, StrictUndefined

from consense.core.evaluation.summary import FILLERS_PER_CANDIDATE
from consense.stream.report import plots
from consense.stream.report.data import ReportData
from consense.stream.report.labels import format_label

MAX_SYSTEMS, MAX_SLOTS, MAX_POINTS = 200, 100, 500
MAX_CELL_SYSTEMS, MAX_ENTITY_GROUPS = 20, 50


def render_report(data: ReportData, sources: Sequence[str]) -> bytes:
    """Return the UTF-8 HTML page for `data`. `sources` are the input names shown in its header."""
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"label": format_label, "number": "{:,}".format, "percent": "{:.0%}".format}
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    svg_plots, system_scores = {}, {}
    if len(data.compared_systems) > 1:
        svg_plots["agreement"] = plots.plot_agreement(data.compared_systems, data.agreement)
    if (evaluation := data.evaluation) and (system_scores := evaluation.score_systems()):
        curve, top_systems = (
            list(evaluation.compute_curve().values()),
            list(system_scores.values())[:MAX_POINTS],
        )
        svg_plots["precision_recall"] = plots.plot_precision_recall(
            evaluation.score_verdicts(), curve, top_systems
        )
        svg_plots["calibration"] = plots.plot_calibration(evaluation.compute_calibration())
    limits = {
        "systems": MAX_SYSTEMS,
        "slots": MAX_SLOTS,
        "points": MAX_POINTS,
        "cell_systems": MAX_CELL_SYSTEMS,
        "entity_groups": MAX_ENTITY_GROUPS,
        "fillers": FILLERS_PER_CANDIDATE,
    }
    page = template.render(
        data._asdict(), sources=sources, plots=svg_plots, system_scores=system_scores, limits=limits
    )
    return page.encode(errors="replace")  # A file name may contain surrogates.
