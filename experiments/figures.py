"""The report's figures, as SVG."""

import io
from collections.abc import Mapping
from typing import Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from .published import Curve
from .statistics import Estimate

_STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "svg.hashsalt": "qfleet",
}
_PUBLISHED_MARKERS = "s", "^"
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])


def curves_figure(
    title: str, x_label: str, curves: Mapping[str, Curve], colours: Mapping[str, str]
) -> str:
    """A curve without a colour is a published one."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(5.2, 3.1 + 0.18 * len(curves)), layout="constrained")
        axes = figure.add_subplot(title=title, xlabel=x_label, ylabel="score")
        markers, lines = iter(_PUBLISHED_MARKERS), []
        for name, (x, mean, lowest, highest) in curves.items():
            if colour := colours.get(name):
                lines += axes.plot(x, mean, color=colour, marker="o" if len(x) == 1 else "")
                axes.fill_between(x, lowest, highest, color=colour, alpha=0.18, linewidth=0)
            else:
                lines += axes.plot(
                    x, mean, ":", color="#555555", marker=next(markers), markersize=4
                )
                axes.vlines(x, lowest, highest, color="#555555", linewidth=0.8)
        axes.set_xlim(left=0)
        if x_label == "steps":
            axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        figure.legend(lines, list(curves), loc="outside lower left", frameon=False)
        return _svg(figure)


def intervals_figure(
    x_label: str, estimates: Mapping[str, Estimate], colours: Mapping[str, str]
) -> str:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(5.2, 0.6 + 0.35 * len(estimates)))
        axes = figure.add_subplot(xlabel=x_label, ylim=(len(estimates) - 0.5, -0.5))
        axes.axvline(0, color="#555555", linewidth=0.8)
        axes.locator_params("x", nbins=6)
        axes.set_yticks(range(len(estimates)), list(estimates))
        for row, (name, (value, low, high)) in enumerate(estimates.items()):
            if low is not None and high is not None:
                axes.hlines(row, low, high, color=colours[name], linewidth=12, alpha=0.5)
            axes.plot(value, row, "|", color="black", markersize=14)
        return _svg(figure)


def colours_of(names: list[str]) -> dict[str, str]:
    return {name: f"C{number}" for number, name in enumerate(names)}


def _svg(figure: Figure) -> str:
    figure.savefig(file := io.StringIO(), format="svg", bbox_inches="tight", metadata=_NO_METADATA)
    return "<svg" + file.getvalue().partition("<svg")[2]
