"""The report's figures, as SVG."""

import io
import textwrap
from collections.abc import Mapping
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from qfleet.core import Array
from qfleet.experiments.published import Curve

from .statistics import Estimate

_STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "svg.fonttype": "none",
    "svg.hashsalt": "qfleet",
}
_PUBLISHED_MARKERS, _GREY = ("s", "^", "D", "x"), "#555555"
_LONGEST_NAME = 80
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])


def curves_figure(
    title: str,
    x_label: str,
    curves: Mapping[str, Curve],
    beside: Mapping[str, Curve],
    colours: Mapping[str, str],
) -> str:
    """A curve without a colour is a published one. Those `beside` are thin and have no band."""
    with matplotlib.rc_context(_STYLE):
        axes, markers, lines = _axes(len(curves)), iter(_PUBLISHED_MARKERS), []
        axes.set(xlabel=x_label, ylabel="score")
        axes.set_title(title, y=1)
        for name, (x, mean, *_) in beside.items():
            axes.plot(x, mean, "--", color=colours[name], linewidth=0.7)
        for name, (x, mean, lowest, highest) in curves.items():
            if colour := colours.get(name):
                lines += axes.plot(x, mean, color=colour, marker="o" if len(x) == 1 else "")
                axes.fill_between(x, lowest, highest, color=colour, alpha=0.18, linewidth=0)
            else:
                lines += axes.plot(x, mean, ":", color=_GREY, marker=next(markers), markersize=4)
                axes.vlines(x, lowest, highest, color=_GREY, linewidth=0.8)
        axes.set_xlim(left=0)
        if x_label == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        return _with_legend(axes, lines, list(curves))


def profiles_figure(x_label: str, scores: Mapping[str, Array], colours: Mapping[str, str]) -> str:
    with matplotlib.rc_context(_STYLE):
        axes = _axes(len(scores))
        axes.set(xlabel=x_label, ylabel="share of runs that score more")
        lines = [
            axes.ecdf(it.ravel(), complementary=True, color=colours[name])
            for name, it in scores.items()
        ]
        return _with_legend(axes, lines, list(scores))


def intervals_figure(
    x_label: str, estimates: Mapping[str, Estimate], colours: Mapping[str, str]
) -> str:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(5.2, 0.6 + 0.35 * len(estimates)))
        axes = figure.add_subplot(xlabel=x_label, ylim=(len(estimates) - 0.5, -0.5))
        axes.axvline(0, color=_GREY, linewidth=0.8)
        axes.locator_params("x", nbins=6)
        axes.set_yticks(range(len(estimates)), list(estimates))
        for row, (name, (value, low, high)) in enumerate(estimates.items()):
            if low is not None and high is not None:
                axes.hlines(row, low, high, color=colours[name], linewidth=12, alpha=0.5)
            axes.plot(value, row, "|", color="black", markersize=14)
        return _svg(figure, bbox_inches="tight")


def colours_of(names: list[str]) -> dict[str, str]:
    return {name: f"C{number}" for number, name in enumerate(names)}


def _axes(legend_rows: int) -> Axes:
    """Laid out by hand, which takes a third of the time."""
    below_inches = 0.55 + 0.19 * legend_rows
    figure = Figure(figsize=(5.2, (inches := 2.7 + below_inches)))
    axes = figure.add_axes((0.13, below_inches / inches, 0.84, 2.4 / inches))
    axes.locator_params(nbins=5)
    return axes


def _with_legend(axes: Axes, lines: list[Line2D], names: list[str]) -> str:
    assert isinstance(axes.figure, Figure)
    shown = [textwrap.shorten(name, _LONGEST_NAME, placeholder=" ...") for name in names]
    axes.figure.legend(lines, shown, loc="lower left", frameon=False)
    return _svg(axes.figure)


def _svg(figure: Figure, **options: Any) -> str:
    figure.savefig(file := io.StringIO(), format="svg", metadata=_NO_METADATA, **options)
    return "<svg" + file.getvalue().partition("<svg")[2]
