"""Published Atari scores.

Random and human scores are from the DQN papers, as tabulated in DeepMind's dqn_zoo. The curves are
Google Dopamine's baseline runs: training games of 5 seeds, with sticky actions. BBF's are the
evaluations of its published runs at 2 updates a step (Schwarzer et al. 2023).

The Atari-100k scores are each game's mean: BBF's of its published runs, and the others' as
tabulated in the repositories of SPR and IRIS.
"""

import csv
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qfleet.core import Array

ASSETS = Path(__file__).with_name("assets")


class Curve(NamedTuple):
    x: Array
    mean: Array
    lowest: Array
    highest: Array


def human_normalised(env: str, score: float) -> float | None:
    """0 is random play and 1 a human's. None outside the 57 games that have both."""
    for row in _rows("human_scores.csv"):
        if row["env"] == env:
            random, human = float(row["random"]), float(row["human"])
            return (score - random) / (human - random)
    return None


def published_curves(env: str, protocol: str, steps: float) -> dict[str, Curve]:
    """By agent, as far as the first point that is not before `steps`."""
    rows = [row for row in _rows("sticky_curves.csv") if (row["env"], "sticky") == (env, protocol)]
    curves = {}
    for agent in dict.fromkeys(row["agent"] for row in rows):
        columns = "steps", "mean", "lowest", "highest"
        table = np.array(
            [[row[it] for it in columns] for row in rows if row["agent"] == agent], float
        )
        curves[f"{agent}, published"] = Curve(*table[: table[:, 0].searchsorted(steps) + 1].T)
    return curves


def atari100k_scores(envs: list[str]) -> dict[str, list[float]]:
    """By agent, after 100,000 steps without sticky actions. Empty unless it has all these games."""
    rows = {row["env"]: row for row in _rows("atari100k.csv")}
    agents = list(rows[envs[0]])[1:] if rows.keys() >= set(envs) else []
    return {agent: [float(rows[env][agent]) for env in envs] for agent in agents}


@cache
def _rows(name: str) -> list[dict[str, str]]:
    return list(csv.DictReader((ASSETS / name).read_text().splitlines()))
