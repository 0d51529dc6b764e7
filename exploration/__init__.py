"""Intrinsic rewards, how actors explore, and how their steps are learned from."""

from typing import Any

import numpy as np

from qfleet.core import Settings

from .behaviour import Behaviour
from .explorers import Explorers
from .rules import ReplayRules
from .search import Search


def make_behaviour(
    settings: Settings, numbers: range, envs: int, rng: np.random.Generator
) -> Behaviour:
    bonus = settings.bonus
    return Explorers(bonus, numbers, envs, rng) if bonus.has_own_head else Behaviour(rng)


def make_replay_rules(settings: Settings, state: dict[str, Any]) -> ReplayRules:
    return Search(settings, state) if settings.bonus.has_own_head else ReplayRules()
