"""Each rule of exploration can be left out, and together they solve the maze."""

import functools

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box

from qfleet.actors.evaluation import Evaluation
from qfleet.agent import load_policy
from qfleet.core.settings import EXPLORATION_RULES
from qfleet.envs.toy.maze import CELLS, Maze
from tests.helpers import Pipeline, fresh, preset_settings, small_settings


class Paying(Maze):
    """A rare reward of 3, and later one at each step, so that a search begins and succeeds."""

    steps = 0

    def step(self, action):
        self.steps += 1
        frame, _, ended, cut, info = super().step(action)
        return frame, 3.0 * (self.steps in (395, 410) or self.steps > 540), ended, cut, info


class PayingByPlace(Paying):
    """Seen as two numbers, which is far quicker than pictures."""

    def __init__(self):
        super().__init__()
        self.observation_space = Box(0, len(CELLS), (2,))

    def _see(self):
        return np.float32(self.cell), {}


@pytest.fixture(scope="module")
def weights_without(tmp_path_factory, redis_server):
    def train(rule, has_pictures):
        changes = {"env": "maze", "games": 4, "clip-rewards": False, "bonus.without": rule}
        changes |= {"epsilon.anneal-steps": 1, "replay.ratio": 0.25}
        settings = small_settings(changes | {"network.torso": "small" if has_pictures else "mlp"})
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("qfleet.envs.registry.Maze", Paying if has_pictures else PayingByPlace)
            pipeline = Pipeline(settings, tmp_path_factory.mktemp("run"), fresh(redis_server))
            return pipeline.run_to(2900).stop().learner.dqn.online.output.weight

    return functools.cache(train)


@pytest.mark.parametrize("rule", EXPLORATION_RULES)
def test_leaving_a_rule_out_changes_what_is_learned(weights_without, rule):
    is_of_pictures = rule == "exact-positions"
    assert not torch.equal(*(weights_without(it, is_of_pictures) for it in (rule, None)))


def test_leaving_none_out_changes_nothing(weights_without):
    assert torch.equal(weights_without(" ", False), weights_without(None, False))


@pytest.mark.slow
def test_the_default_bonus_solves_the_maze(tmp_path, address):
    changes = {"eval.every-steps": 0, "replay.resident-bytes": "2G"}  # Both only save time.
    pipeline = Pipeline(preset_settings("maze", changes), tmp_path, address)

    def mean_score(episodes):
        return np.mean(Evaluation(load_policy(tmp_path), episodes, seed=0).play().scores)

    for steps in range(30_000, 140_001, 5000):
        pipeline.run_to(steps).learner.save()
        if (score := mean_score(1) and mean_score(10)) >= 0.9:
            break
    pipeline.stop()
    assert score >= 0.9
