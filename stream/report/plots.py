"""Inline SVG plots. Labels are SVG text elements, so the browser's fonts render any writing system."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from markupsafe import Markup
from matplotlib import colormaps, style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from consense.core.arrays import Floats
from consense.core.evaluation.accumulator import CalibrationBin
from consense.core.evaluation.metrics import Score
from consense.stream.report.labels import format_label

_BLUE, _ORANGE, _TEXT_COLOR, _GREY, _LIGHT_GREY = "#2463b4", "#c8651b", "#1d2733", "#66717f", "#dde2e8"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "consense",  # Makes element ids deterministic.
    "text.parse_math": False,
    "text.color": _TEXT_COLOR,
    "font.size": 10,
    "axes.edgecolor": _LIGHT_GREY,
    "axes.labelcolor": _GREY,
    "xtick.color": _LIGHT_GREY,
    "ytick.color": _LIGHT_GREY,
    "xtick.labelcolor": _GREY,
    "ytick.labelcolor": _GREY,
    "legend.frameon": False,
}


@contextmanager
def _apply_style() -> Iterator[None]:
    """Override the user's matplotlib settings, and suppress warnings about glyphs missing from its font."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def _render_svg(figure: Figure) -> Markup:
    buffer = io.StringIO()
    figure.savefig(buffer, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    text = buffer.getvalue()
    return Markup(text[text.index("<svg") :])


def _create_unit_axes(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure((5.2, 5.0))
    axes = figure.add_axes((0.13, 0.2, 0.83, 0.78), xlim=(0, 1), ylim=(0, 1), xlabel=x_label, ylabel=y_label)
    return figure, axes


def _add_legend(axes: Axes) -> None:
    axes.legend(loc="upper center", bbox_to_anchor=(0.47, -0.125), ncols=2, columnspacing=1.5)


@_apply_style()
def plot_precision_recall(verdicts: Score, curve: Sequence[Score], systems: Sequence[Score]) -> Markup:
    """Plot precision against recall, with F1 contours.

    Args:
        verdicts: The score of the verdicts.
        curve: The ensemble's score at each threshold.
        systems: The scores of the individual systems, by descending F1.
    """
    figure, axes = _create_unit_axes("Recall", "Precision")
    for f1 in (0.2, 0.4, 0.6, 0.8):
        recall = np.linspace(f1 / (2 - f1), 1, 100)
        axes.plot(recall, f1 * recall / (2 * recall - f1), color=_LIGHT_GREY, linewidth=1, zorder=0)
        axes.text(0.99, f1 / (2 - f1) + 0.015, f"F1 {f1}", color=_GREY, size=8, ha="right")

    def plot_scores(
        scores: Sequence[Score], name: str, marker_format: str, color: str, size: float, alpha: float = 1
    ) -> None:
        points = [score.recall for score in scores], [score.precision for score in scores]
        axes.plot(*points, marker_format, label=name, color=color, ms=size, mew=0, alpha=alpha, clip_on=False)

    plot_scores(systems[1:], "Other systems", "o", _GREY, 6, 0.55)
    plot_scores(systems[:1], "Best single system", "o", _ORANGE, 8)
    plot_scores(curve, "Ensemble, by threshold", "-", _BLUE, 0)
    plot_scores([verdicts], "Verdicts", "D", _BLUE, 9)
    _add_legend(axes)
    return _render_svg(figure)


@_apply_style()
def plot_calibration(bins: Sequence[CalibrationBin]) -> Markup:
    """Plot the fraction of correct fillers against the mean score, for each of `bins`."""
    figure, axes = _create_unit_axes("Score", "Share of fillers that are right")
    sizes, scores, fractions = np.array(bins).T
    axes.plot((0, 1), (0, 1), "--", color=_GREY, linewidth=1, label="Perfect calibration")
    axes.plot(scores, fractions, "o-", color=_BLUE, clip_on=False, label="Fillers, with their number")
    for size, score, fraction in zip(sizes, scores, fractions):
        # The curve is increasing, so labels go below and to the right, except at the edges of the plot.
        x, alignment = (6, "left") if score < 0.9 else (4, "center")
        offset = (x, -13) if fraction > 0.06 else (2 * x, 0) if score < 0.9 else (x, 7)
        axes.annotate(
            f"{size:,.0f}", (score, fraction), offset, textcoords="offset points", ha=alignment, size=8
        )
    _add_legend(axes)
    return _render_svg(figure)


@_apply_style()
def plot_agreement(systems: Sequence[str], agreement: Floats) -> Markup:
    """Plot a heat map, ordered by hierarchical clustering so that similar systems are adjacent.

    Args:
        systems: The system names.
        agreement: The result of `compute_agreement`, marker_format `(len(systems), len(systems))`.
    """
    size = len(systems)
    order = leaves_list(linkage(squareform(1 - np.nan_to_num(agreement), checks=False), "average"))
    agreement = np.where(np.eye(size), np.nan, agreement[np.ix_(order, order)])
    names = [format_label(systems[index], 22) for index in order]
    # Sizes are in inches. The margin is estimated, because matplotlib cannot measure the browser's fonts.
    side = min(0.55 * size + 1, 8.2)
    margin = 0.3 + 0.075 * max(len(name) * (1 if name.isascii() else 1.7) for name in names)
    width, height = margin + side + 1, margin + side + 0.1
    figure = Figure((width, height))
    axes = figure.add_axes((margin / width, margin / height, side / width, side / height))
    colormap = colormaps["Blues"].with_extremes(bad="#e4e4e4")
    image = axes.imshow(agreement, colormap, vmin=0, vmax=1, interpolation="none")
    axes.set_xticks(range(size), names, rotation=90, size=8)
    axes.set_yticks(range(size), names, size=8)
    axes.tick_params(length=0, labelcolor=_TEXT_COLOR)
    if size <= 16:
        for row, column in np.argwhere(np.isfinite(agreement)).tolist():
            fraction = agreement[row, column]
            color = "white" if fraction > 0.55 else _TEXT_COLOR
            axes.text(column, row, f"{fraction:.0%}", ha="center", va="center", size=9, color=color)
    colorbar_height = min(side, 3)
    colorbar_axes = figure.add_axes(
        (1 - 0.8 / width, (margin + side - colorbar_height) / height, 0.14 / width, colorbar_height / height)
    )
    figure.colorbar(image, colorbar_axes, format=PercentFormatter(1))
    return _render_svg(figure)
