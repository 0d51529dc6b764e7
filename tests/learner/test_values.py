"""Under default settings, Q is the expected return in the user's units, whatever the rewards."""

from pathlib import Path

import numpy as np
import pytest
import torch

from qfleet.agent import load_policy
from qfleet.agent.networks import QNetwork
from qfleet.core import Spaces
from qfleet.learner.dqn import DQN
from qfleet.learner.losses import td_targets
from qfleet.learner.scaling import ValueScaling
from tests.commands import write_documented_files
from tests.helpers import (
    CATCH,
    CPU,
    Pipeline,
    logged_segments,
    preset_settings,
    random_batch,
    small_settings,
)

pytestmark = pytest.mark.usefixtures("tasks")
DISTRIBUTION = {"network.atoms": 21}


def train(address, task, steps, changes=None, run="run"):
    settings = preset_settings(f"tasks:{task}", changes)
    return Pipeline(settings, Path(run), address).run_to(steps).stop()


@pytest.mark.parametrize(
    ("task", "changes", "steps", "expected"),
    [
        ("Gamble", {}, 15_000, [2, 10]),
        ("Trap", {}, 20_000, [2, -5.5]),
        ("Large", {}, 3000, [3e6, 2e6]),
        ("Tiny", {}, 3000, [1e-6, 0]),
        ("Large", {"network.module": "my_network:make"}, 3000, [3e6, 2e6]),
        (
            "Large",
            {"preset": "rainbow", "replay.min-steps": 200, "learner.learning-rate": 1e-3},
            3000,
            [3e6, 2e6],
        ),
        ("Endless", {"learner.target-sync-updates": 5}, 4000, [70, 70]),
        ("Endless", {"learner.target-sync-updates": 5} | DISTRIBUTION, 5000, [70, 70]),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else str(value),
)
def test_values_are_expected_returns(address, task, changes, steps, expected):
    write_documented_files("environments.md")
    train(address, task, steps, changes)
    [q] = load_policy("run").q_values([[0.0]])
    np.testing.assert_allclose(q, expected, atol=0.15 * np.abs(expected).max())


@pytest.mark.parametrize("changes", [{}, {"bonus.head": "shared"}, DISTRIBUTION], ids=str)
def test_rewards_a_million_times_as_large_change_no_action_with_the_bonus_on(address, changes):
    """Their ratio is a power of two, so that not even rounding differs."""
    changes = changes | {"epsilon.anneal-steps": 100, "replay.min-steps": 300}
    small, large = (train(address, it, 1500, changes, it) for it in ("small_pole", "large_pole"))
    actions = [[list(it.actions) for it in logged_segments(run.folder)] for run in (small, large)]
    assert actions[0] == actions[1]
    q = [load_policy(run.folder.path).q_values(np.zeros((1, 4))) for run in (small, large)]
    np.testing.assert_array_equal(2**20 * q[0], q[1])


@pytest.mark.parametrize("changes", [{}, {"network.dueling": False}, {"network.noisy": True}])
def test_a_new_scale_leaves_the_values_as_they_were(changes):
    settings, inputs = preset_settings("CartPole-v1", changes), torch.randn(5, 4)
    online, averaged = (QNetwork(settings, Spaces(2, "vector", 4)) for _ in range(2))
    online.resample_noise(np.random.default_rng(0))
    before, scaling = online(inputs), ValueScaling(settings.network, online, averaged)
    for _ in range(3000):
        scaling.follow(torch.tensor([10.0, 30]))
    assert (online.value_shift[0], online.value_scale[0]) == pytest.approx((20, 10), rel=0.01)
    torch.testing.assert_close(online(inputs), before, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("env", "changes", "is_scaled"),
    [
        ("pong", {}, True),
        ("pong", {"network.bins": 1}, False),
        ("pong", {"preset": "rainbow"}, False),
        ("pong", {"clip-rewards": False}, True),
        ("pong", DISTRIBUTION, True),
        ("maze", {}, True),
        ("CartPole-v1", {"preset": "nature"}, True),
        ("CartPole-v1", {"preset": "rainbow", "network.max-value": 100}, False),
        ("CartPole-v1", {"preset": "linear"}, False),
    ],
)
def test_values_are_scaled_unless_their_range_is_known_or_chosen(env, changes, is_scaled):
    settings = preset_settings(env, changes)
    assert settings.network.scale_values == is_scaled
    assert settings.clip_rewards or settings.learner.loss == "squared"


@pytest.mark.parametrize(("most", "warnings"), [(10, 1), (1000, 0)])
def test_a_fixed_support_that_cuts_returns_says_so(address, caplog, most, warnings):
    train(address, "Gamble", 1300, DISTRIBUTION | {"network.max-value": most})
    assert caplog.text.count("are cut there") == warnings


def test_a_batch_that_was_prepared_before_a_sync_keeps_its_scale():
    dqn = DQN(small_settings({"network.scale-values": True}), CATCH, CPU)
    prepared = dqn.prepare(random_batch())
    before = td_targets(prepared, dqn.online)
    dqn.target.value_scale[0] = 1000
    assert td_targets(prepared, dqn.online).equal(before)
