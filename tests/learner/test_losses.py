"""The histogram, quantile and Munchausen losses, against worked examples."""

import math

import numpy as np
import pytest
import torch

from qfleet.agent.networks import QNetwork
from qfleet.core import Spaces
from qfleet.learner.dqn import DQN
from qfleet.learner.losses.histogram import histogram_loss
from qfleet.learner.scaling import HistogramScaling
from tests.helpers import CATCH, CPU, preset_settings, random_batch, small_settings, update

PLAIN = {"bonus.beta": 0, "network.dueling": False}


def one_step(action, reward):
    """With a discount of 0.9."""
    batch = random_batch(1, heads=1)
    return batch._replace(actions=torch.tensor([action]), returns=torch.tensor([[reward]]))


def with_quantiles(changes, online, target):
    """Networks that give these quantiles of each action in every state, at 1/4 and 3/4."""
    dqn = DQN(small_settings(PLAIN | {"network.quantiles": 2} | changes), Spaces(2), CPU)
    for network, quantiles in (dqn.online, online), (dqn.target, target):
        fixed = torch.tensor([quantiles])
        network.output.register_forward_hook(lambda _, __, out, fixed=fixed: 0 * out + fixed)
    return dqn


def test_the_histogram_loss_of_a_worked_example():
    near = math.exp(-1 / (2 * 0.75**2))
    gaussian = np.array([near, 1, near]) / (1 + 2 * near)
    predicted, bins = torch.tensor([[0.5, 0.25, 0.25]]), torch.tensor([0.0, 2, 4])
    loss, cut_off = histogram_loss(predicted.log(), torch.tensor([2.0]), bins)
    assert loss.item() == pytest.approx((gaussian * np.log(gaussian / [0.5, 0.25, 0.25])).sum())
    assert cut_off.item() == 0
    assert histogram_loss(predicted.log(), torch.tensor([7.0]), bins)[1].item() == 3


def test_a_histogram_learns_the_mean_of_lopsided_targets_and_novelty_stays_plain():
    settings = small_settings({"network.bins": 41, "network.torso": "mlp"})
    dqn, states = DQN(settings, Spaces(3, "vector", 1), CPU), torch.ones(8, 1)
    batch = random_batch()._replace(
        observations=states,
        next_observations=states,
        actions=torch.zeros(8).long(),
        returns=torch.tensor([[8.0, 0.3]] + [[0, 0.3]] * 7),
        discounts=torch.zeros(8, 2),
    )
    for _ in range(400):
        result = update(dqn, batch, learning_rate=3e-3)
    assert (result.q_values, result.novelty_q_values) == pytest.approx((1, 0.3), abs=0.03)
    assert result.priorities == pytest.approx([7] + [1] * 7, abs=0.06)
    assert dqn.online.output.out_features == 4 * 41 + 4


def test_each_end_of_the_bins_follows_the_targets_and_never_comes_back():
    settings = preset_settings("pong")
    network = QNetwork(settings, CATCH)
    scaling = HistogramScaling(settings.network, network)

    def ends_after(targets):
        for _ in range(100):
            scaling.follow(torch.tensor(targets))
        return network.predict(torch.zeros(0, 4, 84, 84)).support[0, [0, -1]].tolist()

    scaling.note_largest_reward(1, is_fitted=False)
    scaling.fit(torch.zeros(1))
    assert ends_after([0.0, 1]) == pytest.approx([-2, 8], abs=1e-3)
    assert ends_after([0.0, 50]) == pytest.approx([-2, 50], abs=1e-3)
    assert ends_after([-5.0, 0]) == pytest.approx([-5, 50], abs=1e-3)


def test_the_quantile_loss_of_a_worked_example():
    dqn = with_quantiles({"learner.double": False}, [[1.0, 3], [0, 0]], [[0.0, 1], [0, 5]])
    result = update(dqn, one_step(action=0, reward=0.5))
    # The targets are 0.5 and 5. From 1 their errors are -0.5 and 4, and from 3, -2.5 and 2.
    assert result.td_loss == pytest.approx((0.75 * 0.125 + 0.25 * 3.5 + 0.25 * 2 + 0.75 * 1.5) / 2)
    assert result.priorities == pytest.approx([(0.5 + 4 + 2.5 + 2) / 4])


def test_the_loss_of_beyond_the_rainbow_in_a_worked_example():
    # The target's means differ by tau ln 3, so its policy is (1/4, 3/4).
    gap = 0.03 * math.log(3)
    target = [[-1.0, 1], [gap - 2, gap + 2]]
    dqn = with_quantiles({"learner.loss": "munchausen"}, [[0.0, 0], [9, 9]], target)
    bonus = 0.9 * 0.03 * math.log(1 / 4)
    entropy = -0.03 * (math.log(1 / 4) / 4 + 3 * math.log(3 / 4) / 4)
    low, high = (1 + bonus + 0.9 * (3 * gap / 4 + entropy + it) for it in (-1.75, 1.75))
    # Both quantiles are 0, and the weights of their two fractions add up to 1.
    expected = (low**2 / 2 + high - 0.5) / 2
    assert update(dqn, one_step(action=0, reward=1.0)).td_loss == pytest.approx(expected, rel=1e-4)


def test_the_munchausen_bonus_is_clipped_and_needs_no_quantiles():
    dqn = DQN(small_settings(PLAIN | {"learner.loss": "munchausen"}), CATCH, CPU)
    for network, values in (dqn.online, [0.0, 0, 0]), (dqn.target, [0.0, 5, 0]):
        network.output.weight.data.zero_()
        network.output.bias.data[:] = torch.tensor(values)
    assert update(dqn, one_step(action=0, reward=1.0)).priorities == pytest.approx([1 - 0.9 + 4.5])


def test_fractions_are_drawn_anew_for_learning_and_are_the_middles_for_evaluation():
    network = QNetwork(small_settings({"network.quantiles": 4}), CATCH)
    inputs = network.inputs(random_batch(2).observations)
    before = network.predict(inputs)
    assert before.support.tolist() == [1 / 8, 3 / 8, 5 / 8, 7 / 8]
    network.resample_noise(np.random.default_rng(0))
    after = network.predict(inputs)
    assert (4 * after.support).floor().tolist() == [0, 1, 2, 3]
    assert (after.distributions != before.distributions).all()


def test_munchausen_leaves_noveltys_target_as_it_is():
    batch = random_batch()._replace(head_weights=torch.tensor([[0.0, 1]] * 8))
    usual, munchausen = (
        update(DQN(small_settings({"learner.loss": it}), CATCH, CPU), batch).priorities
        for it in ("huber", "munchausen")
    )
    np.testing.assert_array_equal(munchausen, usual)
