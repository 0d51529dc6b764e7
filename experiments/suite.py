"""The one figure for a suite of games: the interquartile mean of its runs' last evaluations."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

import numpy as np

from qfleet.core import Settings
from qfleet.core.config import to_values
from qfleet.core.history import Change
from qfleet.core.status import Status

from .published import atari100k_scores, human_normalised
from .reports.statistics import interquartile_mean
from .variants import variant_names

# With fewer, no quarter is left out.
LEAST_GAMES = 4
_PUBLISHED_STEPS = 100_000


class Standing(NamedTuple):
    name: str
    iqm: float
    median: float
    minutes: float | None = None
    """Of training, for one run."""


def standings(runs: list[tuple[Settings, Status]]) -> Iterator[tuple[str, list[Standing]]]:
    """A title and a table for each protocol. Every variant must have run every game and seed."""
    for protocol in sorted({settings.protocol for settings, _ in runs}):
        rated = [
            (settings, status)
            for settings, status in runs
            if settings.protocol == protocol and human_normalised(settings.env, 0) is not None
        ]
        envs = sorted({settings.env for settings, _ in rated})
        if len(envs) < LEAST_GAMES or any(it.eval_steps != it.steps for _, it in rated):
            continue
        table = list(_own_standings(rated))
        if all(_is_atari100k(*run) for run in rated):
            published = atari100k_scores(envs).items()
            table += [_standing(f"{agent}, published", envs, it) for agent, it in published]
        yield f"Human-normalised evaluation scores of {len(envs)} games, {protocol}", table


def _own_standings(runs: list[tuple[Settings, Status]]) -> Iterator[Standing]:
    names = variant_names([[Change(step=0, settings=to_values(it))] for it, _ in runs])
    by_name = defaultdict(list)
    for name, (settings, status) in zip(names, runs, strict=True):
        name += ", told of lost lives" * settings.life_is_terminal
        by_name[name].append((settings.env, status.eval_score, status.seconds))
    for name, results in by_name.items():
        envs, scores, seconds = map(list, zip(*results, strict=True))
        yield _standing(name, envs, scores)._replace(minutes=fmean(seconds) / 60)


def _standing(name: str, envs: list[str], scores: list[float]) -> Standing:
    normalised = np.array([list(map(human_normalised, envs, scores))])
    return Standing(name, float(interquartile_mean(normalised)), float(np.median(normalised)))


def _is_atari100k(settings: Settings, status: Status) -> bool:
    """A run ends with a whole segment, so a little past its steps."""
    has_budget = 0 <= status.steps - _PUBLISHED_STEPS <= settings.replay.segment_steps
    is_changed = settings.episode_steps or settings.env_options
    return has_budget and settings.protocol == "classic" and not is_changed
