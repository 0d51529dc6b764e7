"""Sorts runs into what may be compared, and gives each its curve and its final score."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from statistics import median
from typing import Literal, get_args

import numpy as np

from qfleet.core import Array, QfleetError
from qfleet.core.history import Change
from qfleet.core.settings import AtariProtocol
from qfleet.envs.names import atari_games

from .published import Curve, human_normalised
from .runs import Run
from .variants import variant_names

type Axis = Literal["step", "seconds"]

NO_PROTOCOL = "other"
FINAL_SHARE = 0.1
CURVE_SHARE = 0.05
_CURVE_POINTS = 100
# A run that failed early would otherwise cut every other one down to its length.
_LEAST_SHARE_OF_MEDIAN_STEPS = 0.5


@dataclass(frozen=True)
class Result:
    run: Run
    variant: str
    steps: int
    episodes: Array

    def mean_score(self, axis: Axis, end: float, window: float) -> float:
        """Of the games in a window that closes with the last game to finish by `end`.

        A number of games would not do: a run with more explorers takes longer to play as many.
        """
        ends = self.episodes[axis]
        last = ends.searchsorted(end, side="right")
        first = min(last - 1, ends.searchsorted(ends[last - 1] - window, side="right"))
        return float(self.episodes["score"][first:last].mean())


@dataclass
class Game:
    env: str
    results: dict[str, list[Result]]
    """By variant, in the order of their seeds."""

    @property
    def steps(self) -> int:
        """Where final scores are taken: the length of the shortest run."""
        return min(result.steps for results in self.results.values() for result in results)

    def final_scores(self, variant: str) -> Array:
        window = FINAL_SHARE * self.steps
        return np.array([it.mean_score("step", self.steps, window) for it in self.results[variant]])

    def curve(self, variant: str, axis: Axis) -> Curve:
        """Over the stretch in which every seed has a score."""
        results = self.results[variant]
        start = max(result.episodes[axis][0] for result in results)
        end = max(start, min(result.episodes[axis][-1] for result in results))
        x = np.unique(np.linspace(start, end, _CURVE_POINTS))
        window = CURVE_SHARE * end
        scores = np.array([[it.mean_score(axis, point, window) for point in x] for it in results])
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
    def largest_block(self) -> tuple[list[str], list[Game]]:
        """Variants, and games that they have all played and that have a human's score."""
        rated = [game for game in self.games if human_normalised(game.env, 0) is not None]
        blocks = []
        for variant in self.variants:
            games = [game for game in rated if variant in game.results]
            variants = [it for it in self.variants if all(it in game.results for game in games)]
            blocks.append((variants if games else [], games))
        return max(blocks, key=lambda block: len(block[0]) * len(block[1]))


def score_table(games: list[Game], variant: str) -> Array:
    """As (seed, game). Each game gives as many seeds as the one with the fewest, to weigh alike."""
    columns = [game.final_scores(variant) for game in games]
    return np.array(list(zip(*columns, strict=False)))


def compare(runs: list[Run]) -> tuple[list[Comparison], list[str]]:
    """Also returns a note for each run that cannot be read or has nothing to show."""
    by_protocol: dict[str, list[tuple[Run, int, Array, list[Change]]]] = defaultdict(list)
    notes = []
    for run in runs:
        try:
            settings, steps, episodes = run.settings, run.status().steps, run.episodes()
            history = run.settings_history()
        except QfleetError as error:
            notes.append(f"{run.path} is left out: {error}.")
            continue
        if not len(episodes):
            notes.append(f"{run.path} is left out: it has finished no game.")
            continue
        protocol = settings.protocol if settings.env in atari_games() else NO_PROTOCOL
        steps = max(steps, int(episodes["step"][-1]))
        history = [change for change in history if change.step < steps]
        by_protocol[protocol].append((run, steps, episodes, history))
    protocols = [it for it in (*get_args(AtariProtocol), NO_PROTOCOL) if it in by_protocol]
    return [_comparison(it, by_protocol[it]) for it in protocols], notes


def _comparison(protocol: str, runs: list[tuple[Run, int, Array, list[Change]]]) -> Comparison:
    comparison, names = Comparison(protocol), variant_names([history for *_, history in runs])
    by_env: dict[str, list[Result]] = defaultdict(list)
    for name, (run, steps, episodes, _) in zip(names, runs, strict=True):
        by_env[run.settings.env].append(Result(run, name, steps, episodes))
    for env, results in sorted(by_env.items()):
        game = Game(env, {})
        for result in _usable(results, comparison.notes):
            game.results.setdefault(result.variant, []).append(result)
        comparison.games.append(game)
    told = sorted(
        {name for name, (run, *_) in zip(names, runs, strict=True) if run.settings.life_is_terminal}
    )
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
            "played the same games, and games that have a human's score."
        )
    return comparison


def _usable(results: list[Result], notes: list[str]) -> list[Result]:
    # All must have finished a game by the step at which they are compared.
    least_steps = max(
        _LEAST_SHARE_OF_MEDIAN_STEPS * median(result.steps for result in results),
        *(result.episodes["step"][0] for result in results),
    )
    kept: dict[tuple[str, int], Result] = {}
    for result in sorted(results, key=lambda it: -it.steps):
        key, path = (result.variant, result.run.settings.seed), result.run.path
        if result.steps < least_steps:
            notes.append(
                f"{path} is left out: at {result.steps:,} steps, it is far shorter than others."
            )
        elif kept.setdefault(key, result) is not result:
            notes.append(f"{path} is left out: {kept[key].run.path} has its settings and its seed.")
    return [kept[key] for key in sorted(kept)]
