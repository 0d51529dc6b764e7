"""No one takes an action that the mask forbids, and no target counts on one."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

from qfleet.agent import load_policy
from qfleet.cli.main import main
from qfleet.core import QfleetError
from qfleet.envs import registry
from qfleet.envs.actions import flat_mask
from qfleet.learner.dqn import DQN
from tests.helpers import (
    CATCH,
    CPU,
    Pipeline,
    held_transitions,
    preset_settings,
    random_batch,
    small_settings,
)

BRIEF = {"replay.min-steps": 100, "learner.batch-size": 16, "replay.ratio": 2, "n-steps": 1}


class Slots(gymnasium.Env):
    """Fill four slots, each once, at a cost of 1 each."""

    observation_space, action_space = Box(0, 1, (4,)), Discrete(4)

    def reset(self, *, seed=None, options=None):
        self.free = np.ones(4, np.int8)
        return self.seen()

    def step(self, action):
        if not self.free[action]:
            pytest.fail(f"slot {action} is taken")
        self.free[action] = 0
        observation, info = self.seen()
        return observation, -1, not self.free.any(), False, info

    def seen(self):
        return np.float32(self.free), {"action_mask": self.free}


class InTheObservation(Slots):
    observation_space = Dict(action_mask=MultiBinary(4), clock=Box(0, 1, (1,)))

    def seen(self):
        return {"action_mask": self.free, "clock": np.float32([0])}, {}


class ByMethod(Slots):
    observation_space = MultiBinary(4)

    def seen(self):
        return self.free, {}

    def action_masks(self):
        return list(map(bool, self.free))


class AfterAStep(Slots):
    def reset(self, **_):
        return super().reset()[0], {}


@pytest.fixture
def slots(monkeypatch):
    def settings_for(env, changes=None):
        monkeypatch.setitem(registry._OUR_ENVS, "grid4x3", env)
        return preset_settings("grid4x3", BRIEF | {"epsilon.anneal-steps": 200} | (changes or {}))

    return settings_for


@pytest.mark.parametrize("env", [Slots, InTheObservation, ByMethod, AfterAStep])
def test_training_and_every_command_keep_to_the_mask(slots, qfleet, address, capsys, env):
    Pipeline(slots(env), Path("run"), address).run_to(600).stop()
    for line in "export run --out out", "video run --out a.gif", "eval out --json":
        assert main(line.split()) == 0
    assert json.loads(capsys.readouterr().out.splitlines()[-1])["scores"] == [-4] * 10
    assert load_policy("out").spaces.has_masks


def test_a_table_learns_the_values_of_the_allowed_actions_and_needs_no_mask_to_act(
    slots, tmp_path, address
):
    pipeline = Pipeline(slots(ByMethod, {"gamma": 1, "replay.ratio": 16}), tmp_path, address)
    before = held_transitions(pipeline.run_to(1000).stop())
    np.testing.assert_array_equal(
        held_transitions(Pipeline(pipeline.folder.read_settings(), tmp_path, address).stop()),
        before,
    )
    policy = load_policy(tmp_path)
    assert policy.q_values([0b1111]).max() == pytest.approx(-4, abs=0.2)
    assert policy.act([0b0010, 0b1000]).tolist() == [2, 0]


def test_a_network_acts_only_with_masks(slots, tmp_path, address):
    Pipeline(slots(Slots), tmp_path, address).run_to(200).stop()
    policy, observations = load_policy(tmp_path), np.ones((4, 4))
    assert policy.act(observations, masks=np.eye(4)).tolist() == [0, 1, 2, 3]
    for masks, cause in (None, "needs masks="), (np.zeros((4, 4)), "each allow an action"):
        with pytest.raises(ValueError, match=cause):
            policy.act(observations, masks)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"learner.double": False},
        {"network.atoms": 5},
        {"network.quantiles": 2},
        {"learner.loss": "munchausen"},
    ],
    ids=str,
)
def test_a_forbidden_actions_value_reaches_no_target(changes):
    def losses(forbidden_output, masks):
        dqn = DQN(small_settings({"network.dueling": False} | changes), CATCH, CPU)
        for network in dqn.online, dqn.target:
            biases = [it for name, it in network.output.named_parameters() if "bias" in name][-1]
            biases.data.view(2, 3, -1)[:, 2, -1] = forbidden_output
        batch = random_batch()._replace(actions=torch.zeros(8).long())
        return dqn.loss(dqn.prepare(batch._replace(masks=masks, next_masks=masks)))[0].item()

    everything, masks = torch.ones(8, 3).bool(), torch.tensor([[True, True, False]] * 8)
    assert losses(9, masks) == losses(0, masks) and losses(9, everything) != losses(0, everything)


def test_each_choice_of_an_action_may_have_a_mask_of_its_own():
    expected = [False, False, False, True, False, True]
    for mask in ([0, 1], [1, 0, 1]), [0, 1, 1, 0, 1], np.reshape(expected, (2, 3)):
        assert flat_mask(mask, [2, 3]).tolist() == expected


@pytest.mark.parametrize(
    ("mask", "cause"),
    [([1, 1], "has 2 numbers"), ([0, 1, 2, 3], "should be 1"), ([0] * 4, "no action")],
)
def test_a_mask_that_cannot_be_right_is_named(slots, monkeypatch, mask, cause):
    monkeypatch.setattr(ByMethod, "action_masks", lambda _: mask)
    with pytest.raises(QfleetError, match=cause):
        registry.find_spaces(slots(ByMethod))
