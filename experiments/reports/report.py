"""One HTML page that compares runs, and needs no other file and no network."""

import base64
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2

from qfleet.core import QfleetError
from qfleet.core.run_folder import write_atomically
from qfleet.experiments.published import ASSETS, Curve, published_curves
from qfleet.experiments.runs import Run

from . import tables
from .comparison import (
    AXES,
    CURVE_SHARE,
    FINAL_SHARE,
    MEASURES,
    Axis,
    Comparison,
    Game,
    Measure,
    compare,
)
from .figures import colours_of, curves_figure, intervals_figure, profiles_figure
from .statistics import LEAST_SEEDS_FOR_INTERVAL, Estimate

_TABLES = {
    "aggregates": tables.aggregate_rows,
    "profiles": tables.profile_rows,
    "improvements": tables.improvement_rows,
    "games": tables.game_rows,
    "runs": tables.run_rows,
    "curves": tables.curve_rows,
}


def write_report(runs: list[Run], out: Path) -> Path:
    """Returns the folder beside the page, which holds a copy of each figure and table."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise QfleetError(f"{out} should end in .html")
    comparisons, notes = compare(runs)
    if not comparisons:
        raise QfleetError(f"there is nothing to report: {notes[0]}")
    sections = list(map(_section, comparisons))
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(ASSETS), autoescape=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["base64"] = lambda text: base64.b64encode(_encoded(text)).decode()
    page = templates.get_template("report.html").render(
        sections=sections,
        notes=notes,
        least_seeds=LEAST_SEEDS_FOR_INTERVAL,
        final_share=FINAL_SHARE,
        curve_share=CURVE_SHARE,
    )
    (folder := out.with_name(f"{out.stem}-files")).mkdir(parents=True, exist_ok=True)
    for section in sections:
        for name, text in section["files"].items():
            write_atomically(folder / name, _encoded(text))
    write_atomically(out, _encoded(page))
    return folder


def _section(comparison: Comparison) -> dict[str, Any]:
    protocol, colours = comparison.protocol, colours_of(comparison.variants)
    rows = {name: list(make(comparison)) for name, make in _TABLES.items()}
    curves = dict(_curve_figures(comparison, colours))
    files = {f"{protocol}-{name}.csv": tables.to_csv(it) for name, it in rows.items() if it}
    if aggregates := rows["aggregates"]:
        estimates = {it["variant"]: Estimate(it["iqm"], it["low"], it["high"]) for it in aggregates}
        label = "human-normalised score" if comparison.rated_games else "normalised score"
        files[f"{protocol}-aggregates.svg"] = intervals_figure(
            f"IQM of {label}s", estimates, colours
        )
        scores = {variant: comparison.normalised_table(variant) for variant in estimates}
        files[f"{protocol}-profiles.svg"] = profiles_figure(label, scores, colours)
    return {"comparison": comparison, "rows": rows, "curves": list(curves), "files": files | curves}


def _curve_figures(comparison: Comparison, colours: dict[str, str]) -> Iterator[tuple[str, str]]:
    for game in comparison.games:
        stem = f"{comparison.protocol}-{re.sub(r'[^A-Za-z0-9_-]', '-', game.env)[:100]}"
        runs = [result.run for results in game.results.values() for result in results]
        for axis, name, label in zip(AXES, ("steps", "time"), ("steps", "minutes"), strict=True):
            evaluation, training = (_curves(game, measure, axis) for measure in MEASURES)
            curves = training | evaluation
            # Another time limit or mode makes another task.
            is_plain = not any(it.settings.episode_steps or it.settings.env_options for it in runs)
            if axis == "step" and is_plain and curves:
                steps = max(curve.x[-1] for curve in curves.values())
                curves |= published_curves(game.env, comparison.protocol, steps)
            beside = {variant: training[variant] for variant in training if variant in evaluation}
            yield f"{stem}-by-{name}.svg", curves_figure(game.env, label, curves, beside, colours)


def _curves(game: Game, measure: Measure, axis: Axis) -> dict[str, Curve]:
    """Over steps or minutes."""
    curves = {variant: game.curve(variant, measure, axis) for variant in game.results}
    unit = 60 if axis == "seconds" else 1
    return {name: curve._replace(x=curve.x / unit) for name, curve in curves.items() if curve}


def _encoded(text: str) -> bytes:
    return text.encode(errors="replace")  # A folder's name need not be valid text.
