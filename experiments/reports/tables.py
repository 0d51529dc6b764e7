"""The report's numbers, as rows that both the page and the CSV files show."""

import csv
import io
from collections.abc import Iterator
from itertools import combinations, product
from typing import Any

import numpy as np

from qfleet.experiments.published import Curve, human_normalised

from .comparison import AXES, MEASURES, Comparison, score_table
from .statistics import Estimate, estimate, interquartile_mean, mean, probability_of_improvement

type Row = dict[str, Any]

_MOST_PAIRS = 15
# A spreadsheet runs a cell that starts with one of these, unless a quote comes first.
_FORMULA_STARTS = "=", "+", "-", "@"


def run_rows(comparison: Comparison) -> Iterator[Row]:
    for game in comparison.games:
        for variant, results in game.results.items():
            for result, score in zip(results, game.final_scores[variant], strict=True):
                yield {
                    "run": result.label,
                    "env": game.env,
                    "variant": variant,
                    "seed": result.run.settings.seed,
                    "steps": result.steps,
                    "scored_at_steps": game.steps,
                    "measure": game.measure(result),
                    "score": score,
                    "human_normalised": human_normalised(game.env, score),
                }


def game_rows(comparison: Comparison) -> Iterator[Row]:
    for game in comparison.games:
        for variant in game.results:
            scores = score_table([game], variant)
            yield {
                "env": game.env,
                "variant": variant,
                "seeds": len(scores),
                "steps": game.steps,
                **_columns("mean", estimate(mean, scores)),
                "human_normalised": human_normalised(game.env, scores.mean()),
            }


def aggregate_rows(comparison: Comparison) -> Iterator[Row]:
    variants, games = comparison.largest_block
    envs = [game.env for game in games]
    for variant in variants:
        scores = comparison.normalised_table(variant)
        yield {
            "variant": variant,
            "games": " ".join(envs),
            "seeds": len(scores),
            "normalised_to": "humans" if comparison.rated_games else "these runs",
            **_columns("iqm", estimate(interquartile_mean, scores)),
        }


def profile_rows(comparison: Comparison) -> Iterator[Row]:
    for variant in comparison.largest_block[0]:
        scores = np.sort(comparison.normalised_table(variant), axis=None)
        for score in np.unique(scores):
            yield {"variant": variant, "score": score, "share_at_least": (scores >= score).mean()}


def improvement_rows(comparison: Comparison) -> Iterator[Row]:
    """Of many variants, each is held against the best alone."""
    pairs, block = list(combinations(comparison.variants, 2)), comparison.largest_block[0]
    if len(pairs) > _MOST_PAIRS:
        best = max(block, key=lambda it: float(interquartile_mean(comparison.normalised_table(it))))
        pairs = [(other, best) for other in comparison.variants if other != best]
    for y, x in pairs:
        if games := comparison.common_games([x, y]):
            tables = score_table(games, x), score_table(games, y)
            yield {
                "variant": x,
                "against": y,
                "games": " ".join(game.env for game in games),
                "seeds": min(map(len, tables)),
                **_columns("probability", estimate(probability_of_improvement, *tables)),
            }


def curve_rows(comparison: Comparison) -> Iterator[Row]:
    for game in comparison.games:
        for variant, measure, axis in product(game.results, MEASURES, AXES):
            place = {"env": game.env, "variant": variant, "measure": measure, "axis": axis}
            for point in np.transpose(game.curve(variant, measure, axis) or []).tolist():
                yield place | dict(zip(Curve._fields, point, strict=True))


def to_csv(rows: list[Row]) -> str:
    writer = csv.DictWriter(file := io.StringIO(), list(rows[0]))
    writer.writeheader()
    writer.writerows({key: _as_text(value) for key, value in row.items()} for row in rows)
    return file.getvalue()


def _as_text(value: object) -> object:
    is_formula = isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS)
    return f"'{value}" if is_formula else value


def _columns(name: str, found: Estimate) -> Row:
    return {name: found.value, "low": found.low, "high": found.high}
