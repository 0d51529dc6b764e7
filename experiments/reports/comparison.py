"""Sorts runs into what may be compared, and gives each its curve and its final score."""

import os
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Literal, get_args

import numpy as np

from qfleet.core import Array, QfleetError
from qfleet.core.history import Change
from qfleet.core.settings import AtariProtocol
from qfleet.envs.names import atari_games
from qfleet.experiments.published import Curve, human_normalised
from qfleet.experiments.runs import Run
from qfleet.experiments.variants import variant_names

type Axis = Literal["step", "seconds"]
type Measure = Literal["evaluation", "training"]

AXES: tuple[Axis, ...] = "step", "seconds"
MEASURES: tuple[Measure, ...] = "evaluation", "training"
NO_PROTOCOL = "other"
FINAL_SHARE = 0.1
CURVE_SHARE = 0.05
_CURVE_POINTS = 100
# A run that failed early would otherwise cut every other one down to its length.
_LEAST_SHARE_OF_MEDIAN_STEPS = 0.5
_LEAST_SHARE_EVALUATED = 0.5


@dataclass(frozen=True)
class Result:
    run: Run
    label: str
    """The run's folder, as others may see it."""
    steps: int
    episodes: Array
    evaluations: Array
    """The mean of each."""
    history: list[Change]
    variant: str = ""

    def is_evaluated_at(self, steps: int) -> bool:
        known, slack = self.evaluations["step"], self.run.settings.replay.segment_steps
        return len(known) > 0 and known[0] - slack <= steps <= known[-1] + slack

    def evaluation_scores(self, axis: Axis, points: Array | float) -> Array:
        return np.asarray(np.interp(points, self.evaluations[axis], self.evaluations["score"]))

    def training_scores(self, axis: Axis, points: Array | float, window: float) -> Array:
        """The mean of the games in a window that closes with the last to finish by each point.

        A number of games would not do: a run with more explorers takes longer to play as many.
        """
        ends, sums = self.episodes[axis], np.append(0, self.episodes["score"].cumsum())
        last = np.maximum(1, ends.searchsorted(points, side="right"))
        first = np.minimum(last - 1, ends.searchsorted(ends[last - 1] - window, side="right"))
        return np.asarray((sums[last] - sums[first]) / (last - first))


@dataclass
class Game:
    env: str
    results: dict[str, list[Result]]
    """By variant, in the order of their seeds."""

    @cached_property
    def steps(self) -> int:
        """Where final scores are taken: the length of the shortest run."""
        return min(result.steps for results in self.results.values() for result in results)

    def measure(self, result: Result) -> Measure:
        is_evaluated = result.is_evaluated_at(self.steps) or not len(result.episodes)
        return "evaluation" if is_evaluated else "training"

    @cached_property
    def final_scores(self) -> dict[str, Array]:
        def score(result: Result) -> Array:
            if self.measure(result) == "evaluation":
                return result.evaluation_scores("step", self.steps)
            return result.training_scores("step", self.steps, FINAL_SHARE * self.steps)

        return {name: np.array(list(map(score, results))) for name, results in self.results.items()}

    def normalised(self, scores: Array, is_to_humans: bool) -> Array:
        """Otherwise from the lowest of the task's first and final scores to the best final one."""
        if is_to_humans:
            return np.asarray(np.vectorize(human_normalised)(self.env, scores))
        finals = np.concatenate(list(self.final_scores.values()))
        curves = (self.curve(name, it, "step") for name in self.results for it in MEASURES)
        lowest = min([finals.min(), *(curve.mean[0] for curve in curves if curve)])
        return np.asarray((scores - lowest) / (finals.max() - lowest or 1))

    def curve(self, variant: str, measure: Measure, axis: Axis) -> Curve | None:
        """Over the stretch in which every seed has a score, if all have any."""
        results, is_training = self.results[variant], measure == "training"
        known = [(it.episodes if is_training else it.evaluations)[axis] for it in results]
        if not all(map(len, known)):
            return None
        start = max(it[0] for it in known)
        end = max(start, min(it[-1] for it in known))
        if is_training:
            x = np.unique(np.linspace(start, end, _CURVE_POINTS))
            scores = np.array([it.training_scores(axis, x, CURVE_SHARE * end) for it in results])
        else:
            x = np.unique(known[0].clip(start, end))
            scores = np.array([it.evaluation_scores(axis, x) for it in results])
        return Curve(x, scores.mean(axis=0), scores.min(axis=0), scores.max(axis=0))


@dataclass
class Comparison:
    """The runs of one protocol."""

    protocol: str
    games: list[Game] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def variants(self) -> list[str]:
        return sorted({variant for game in self.games for variant in game.results})

    def common_games(self, variants: list[str]) -> list[Game]:
        return [game for game in self.games if game.results.keys() >= set(variants)]

    @cached_property
    def rated_games(self) -> list[Game]:
        """Those that have a human's score."""
        return [game for game in self.games if human_normalised(game.env, 0) is not None]

    def normalised_table(self, variant: str) -> Array:
        _, games = self.largest_block
        columns = zip(games, score_table(games, variant).T, strict=True)
        return np.array([game.normalised(it, bool(self.rated_games)) for game, it in columns]).T

    @cached_property
    def largest_block(self) -> tuple[list[str], list[Game]]:
        """Variants, and games that they have all played. If any has a human's score, all do."""
        rated = self.rated_games or self.games
        blocks = []
        for variant in self.variants:
            games = [game for game in rated if variant in game.results]
            variants = [it for it in self.variants if all(it in game.results for game in games)]
            blocks.append((variants if games else [], games))
        return max(blocks, key=lambda block: len(block[0]) * len(block[1]))


def score_table(games: list[Game], variant: str) -> Array:
    """As (seed, game). Each game gives as many seeds as the one with the fewest, to weigh alike."""
    columns = [game.final_scores[variant] for game in games]
    return np.array(list(zip(*columns, strict=False)))


def compare(runs: list[Run]) -> tuple[list[Comparison], list[str]]:
    """Also returns a note for each run that cannot be read or has nothing to show."""
    by_protocol: dict[str, list[Result]] = defaultdict(list)
    notes = []
    for run, label in zip(runs, _labels(runs), strict=True):
        try:
            result, settings = _read(run, label), run.settings
        except QfleetError as error:
            notes.append(f"{label} is left out: {str(error).replace(str(run.path), label)}.")
        else:
            protocol = settings.protocol if settings.env in atari_games() else NO_PROTOCOL
            by_protocol[protocol].append(result)
    protocols = [it for it in (*get_args(AtariProtocol), NO_PROTOCOL) if it in by_protocol]
    return [_comparison(it, by_protocol[it]) for it in protocols], notes


def _labels(runs: list[Run]) -> list[str]:
    """A report is shared, so it names no folder above the one that holds all its runs."""
    paths = [Path(os.path.abspath(run.path)) for run in runs]  # noqa: PTH100
    top = Path(os.path.commonpath(paths))
    top = Path.cwd() if top.is_relative_to(Path.cwd()) else top.parent if top in paths else top
    return [str(path.relative_to(top)) for path in paths]


def _read(run: Run, label: str) -> Result:
    episodes, evaluations = run.episodes(), _means(run.evaluations())
    if not (len(episodes) or len(evaluations)):
        raise QfleetError("it has finished no game")
    steps = max(run.status().steps, episodes["step"][-1:].sum())
    # A run that was stopped has no last evaluation, and counts as far as the one before.
    if (evaluated_steps := evaluations["step"][-1:].sum()) > _LEAST_SHARE_EVALUATED * steps:
        steps = evaluated_steps
    history = [change for change in run.settings_history() if change.step < steps]
    return Result(run, label, int(steps), episodes, evaluations, history)


def _means(evaluations: Array) -> Array:
    _, firsts, counts = np.unique(evaluations["step"], return_index=True, return_counts=True)
    means: Array = evaluations[firsts]
    means["score"] = np.add.reduceat(evaluations["score"], firsts) / counts
    return means


def _comparison(protocol: str, found: list[Result]) -> Comparison:
    comparison, names = Comparison(protocol), variant_names([it.history for it in found])
    by_env: dict[str, list[Result]] = defaultdict(list)
    for name, result in zip(names, found, strict=True):
        by_env[result.run.settings.env].append(replace(result, variant=name))
    for env, results in sorted(by_env.items()):
        game = Game(env, {})
        for result in _usable(results, comparison.notes):
            game.results.setdefault(result.variant, []).append(result)
        comparison.games.append(game)
    used = [
        (game, it) for game in comparison.games for runs in game.results.values() for it in runs
    ]
    if labels := [it.label for game, it in used if game.measure(it) == "training"]:
        comparison.notes.append(
            f"These runs have no evaluation where they are compared, and so are scored by their "
            f"training games, which random actions hold down: {'; '.join(labels)}."
        )
    told = sorted({it.variant for _, it in used if it.run.settings.life_is_terminal})
    if told and protocol != NO_PROTOCOL:
        comparison.notes.append(
            f"Learning was told of lost lives in {'; '.join(told)}. Scores are of whole games."
        )
    variants, games = comparison.largest_block
    left_out = [name for name in comparison.variants if name not in variants]
    left_out += sorted(by_env.keys() - {game.env for game in games})
    if games and left_out:
        comparison.notes.append(
            f"The interquartile mean leaves out {'; '.join(left_out)}. It needs variants that have "
            "played the same games, and in Atari, games that have a human's score."
        )
    return comparison


def _usable(results: list[Result], notes: list[str]) -> list[Result]:
    # All must have finished a game by the step at which they are compared.
    least_steps = max(
        _LEAST_SHARE_OF_MEDIAN_STEPS * median(result.steps for result in results),
        *(result.episodes["step"][:1].sum() for result in results),
    )
    kept: dict[tuple[str, int], Result] = {}
    for result in sorted(results, key=lambda it: -it.steps):
        key, path = (result.variant, result.run.settings.seed), result.label
        if result.steps < least_steps:
            notes.append(
                f"{path} is left out: at {result.steps:,} steps, it is far shorter than others."
            )
        elif kept.setdefault(key, result) is not result:
            notes.append(f"{path} is left out: {kept[key].label} has its settings and its seed.")
    return [kept[key] for key in sorted(kept)]
