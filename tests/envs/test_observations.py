"""Two observations that differ stay different, all the way to what a trained policy does."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Text

from qfleet.actors.evaluation import Evaluation
from qfleet.agent import load_policy
from qfleet.agent.networks import QNetwork
from qfleet.cli.main import main
from qfleet.core import QfleetError
from qfleet.envs import registry
from tests.helpers import Pipeline, preset_settings

BRIEF = {"replay.min-steps": 32, "learner.batch-size": 16, "replay.ratio": 4, "games": 2}
BRIEF |= {
    "learner.optimizer": "adam",
    "learner.learning-rate": 2e-3,
    "learner.optimizer-epsilon": 1e-8,
}


class Either(gymnasium.Env):
    """One step: say which of the observations this is."""

    def __init__(self, space, observations):
        self.observation_space, self.observations = space, observations
        self.action_space = Discrete(len(observations))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.integers(len(self.observations))
        return self.observations[self.shown], {}

    def step(self, action):
        return self.observations[self.shown], float(action == self.shown), True, False, {}


@pytest.fixture
def either(monkeypatch):
    def settings_for(space, observations, changes=None):
        monkeypatch.setitem(registry._OUR_ENVS, "grid4x3", lambda: Either(space, observations))
        return preset_settings("grid4x3", changes)

    return settings_for


def filled(shape, dtype, *values):
    return [np.full(shape, value, dtype) for value in values]


def dotted(shape, dtype, *places):
    arrays = filled(shape, dtype, *[0] * len(places))
    for array, place in zip(arrays, places, strict=True):
        array[place] = 1
    return arrays


RGB = Box(0, 255, (32, 32, 3), np.uint8)
RED, GREEN = filled(RGB.shape, np.uint8, (255, 0, 0), (0, 130, 0))
LONG = "go " * 40
PAIRS = {
    "colours of one brightness": (RGB, [RED, GREEN]),
    "one level": (Box(0, 255, (3, 37, 50), "u1"), dotted((3, 37, 50), "u1", [], (2, 20))),
    "dim floats": (Box(0, 255, (32, 32)), filled((32, 32), "f4", 0.001, 0.002)),
    "floats in a space of bytes": (RGB, filled(RGB.shape, "f4", 0.1, 0.4)),
    "out of bounds": (Box(0, 1, (32, 32)), filled((32, 32), "f4", 60, 200)),
    "stacked": (Box(0, 1, (4, 32, 32)), dotted((4, 32, 32), "f4", (0, 9), (2, 9))),
    "timestamps": (Box(0, np.inf, (1,), "f8"), filled(1, "f8", 1.7e9, 1.7e9 + 30)),
    "large whole numbers": (Box(0, 2**60, (1,), "i8"), filled(1, "i8", 2**40, 2**40 + 1)),
    "tiny numbers": (Box(0, 1, (1,)), filled(1, "f4", 1e-9, 2e-9)),
    "tiles": (Box(0, 2**16, (4, 4), "i8"), filled((4, 4), "i8", 1024, 2048)),
    "a board of floats": (Box(0, 1, (5, 5, 2)), filled((5, 5, 2), "f4", 0.5, (0.5, 0.501))),
    "the order of words": (Text(200), ["red on blue", "blue on red"]),
    "the end of a long text": (Text(200), [f"{LONG}left", f"{LONG}right"]),
    "a camera beside a sensor": (
        Dict(camera=RGB, sensor=Box(0, 1, (1,))),
        [{"camera": it, "sensor": [x]} for it, x in [(RED, 0), (GREEN, 0), (RED, 1)]],
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_policy_learns_to_tell_them_apart(either, tmp_path, address, name):
    space, observations = PAIRS[name]
    Pipeline(either(space, observations, BRIEF), tmp_path, address).run_to(200).stop()
    assert Evaluation(load_policy(tmp_path), 12, seed=0).play().scores == [1] * 12


def test_a_table_is_exact_for_the_states_that_are_visited_also_after_a_resume(
    either, tmp_path, address
):
    space, states = MultiDiscrete([10**6] * 3), [np.array([i, 0, 9]) for i in range(5)]
    changes = {"preset": "tabular", "network.table-rows": 5, "replay.min-steps": 100}
    for steps in 300, 600:
        Pipeline(either(space, states, changes), tmp_path, address).run_to(steps).stop()
    policy = load_policy(tmp_path)
    to_frame = registry.make_adapter(policy.settings).encoding.to_frame
    q = policy.q_values([to_frame(state) for state in [*states, [7, 7, 7]]])
    np.testing.assert_allclose(q, np.eye(6, 5), atol=0.01)

    settings = either(space, states, changes | {"network.table-rows": 4})
    with pytest.raises(QfleetError, match="more than 4 states have been visited"):
        Pipeline(settings, tmp_path / "full", address).run_to(300)


@pytest.mark.parametrize("torso", ["small", "pooled", "nature", "impala", "mlp"])
def test_every_torso_takes_every_part_and_its_hidden_sizes(either, torso):
    space = Dict(camera=RGB, map=Box(0, 5, (4, 6), "u1"), order=Text(9), hand=Discrete(3))
    settings = either(
        space, [space.sample()], {"network.torso": torso, "network.hidden-units": [24, 8]}
    )
    network = QNetwork(settings, spaces := registry.find_spaces(settings))
    frames = torch.from_numpy(spaces.random_frames(8)).view(2, *spaces.observation_shape)
    inputs = {name: it.requires_grad_() for name, it in network.inputs(frames).items()}
    network.features(inputs)[:, 0].sum().backward()
    sizes = [it.out_features for it in network.torso if isinstance(it, torch.nn.Linear)]
    assert sizes == [24, 8] and all(it.grad is not None for it in inputs.values())


@pytest.mark.parametrize("torso", ["small", "pooled", "nature"])
@pytest.mark.parametrize("sides", [(32, 32), (37, 50), (105, 80)])
def test_a_pictures_last_row_and_column_reach_the_features(either, torso, sides):
    space = Box(0, 255, (*sides, 3), np.uint8)
    settings = either(space, [space.sample()], {"network.torso": torso})
    network = QNetwork(settings, registry.find_spaces(settings))
    inputs = torch.randn(4, 12, *sides, requires_grad=True)
    network.features(inputs).square().sum().backward()
    assert inputs.grad[..., -1, :].any() and inputs.grad[..., -1].any()


@pytest.mark.parametrize("most", [np.inf, 1e4])
def test_a_small_feature_in_a_stack_is_not_drowned_by_a_large_one(either, most):
    stacks = np.float32(np.random.default_rng(0).normal(size=(99, 4, 3)) * [0.01, 1000, 1])
    settings = either(Box(-most, most, (4, 3)), stacks)
    network = QNetwork(settings, registry.find_spaces(settings))
    network.fit_inputs(torch.from_numpy(stacks))
    assert network.inputs(torch.from_numpy(stacks)).std(dim=0).min() > 0.1


def test_a_users_network_gets_a_board_in_its_own_shape(either, qfleet, address):
    Path("mine.py").write_text("""
from torch import nn
def make(shape, outputs):
    assert shape == (5, 5, 2)
    return nn.Sequential(nn.Linear(2, 8), nn.ReLU(), nn.Flatten(), nn.Linear(200, outputs))
""")
    boards = dotted((5, 5, 2), bool, (1, 1, 0), (1, 1, 1))
    settings = either(Box(0, 1, (5, 5, 2), bool), boards, BRIEF | {"network.module": "mine:make"})
    Pipeline(settings, Path("run"), address).run_to(450).stop()
    assert load_policy("run").act(boards).tolist() == [0, 1]


def test_minigrid_trains_as_it_comes_and_is_exported_and_recorded(qfleet, address, capsys):
    name = "minigrid:MiniGrid-GoToDoor-5x5-v0"
    Pipeline(preset_settings(name, BRIEF), Path("run"), address).run_to(200).stop()
    for line in "export run --out out --episodes 1", "video run --out a.gif --steps 2":
        assert main([*line.split(), "--trust", name]) == 0
    run, export = load_policy("run"), load_policy("out")
    assert str(export.spaces).startswith("direction as 4 numbers, image as boards of 7 x 7 x 3, m")
    observations = run.spaces.random_frames(3)
    np.testing.assert_array_equal(export.q_values(observations), run.q_values(observations))


@pytest.mark.parametrize(
    ("space", "observation", "changes", "cause"),
    [
        (RGB, np.zeros((3, 32, 32), "u1"), {}, r"has the shape \(3, 32, 32\)"),
        (RGB, np.full(RGB.shape, 300), {}, "does not fit"),
        (Dict(a=Discrete(2), b=Box(0, 1, (1,))), {"a": -1, "b": [0]}, {}, "-1 is outside"),
        (Box(0, 1, (1,)), np.float32([0.3]), {"preset": "tabular"}, "needs observations of whole"),
    ],
)
def test_an_observation_that_cannot_be_kept_is_refused(either, space, observation, changes, cause):
    with pytest.raises(QfleetError, match=cause):
        registry.find_spaces(either(space, [observation], changes))
