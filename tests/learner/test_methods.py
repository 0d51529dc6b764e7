"""Each method's update against a worked example, and each preset on the one pipeline."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from qfleet.actors.acting_policy import make_acting_policy
from qfleet.agent import load_policy
from qfleet.core import Spaces
from qfleet.core.config import to_settings
from qfleet.core.presets import PRESETS
from qfleet.core.schedules import epsilons, importance_exponent
from qfleet.exploration.counts.histograms import VECTOR_BINS, Histograms, to_bins
from qfleet.exploration.counts.pseudo_counts import pseudo_count
from qfleet.learner.device.batches import RawBatch
from qfleet.learner.dqn import DQN
from qfleet.learner.losses.categorical import projected
from qfleet.learner.optimizers import centred_rmsprop
from qfleet.replay.channels.weights import Weights
from tests.helpers import (
    CATCH,
    CPU,
    Pipeline,
    assert_same_arrays,
    logged_segments,
    preset_settings,
    random_batch,
    state_of,
    update,
)

TWO_BY_TWO = Spaces(num_actions=2, kind="discrete", size=2)


def preset(name, changes=None):
    return to_settings(PRESETS[name] | (changes or {}))


def batch_of(observations, actions, rewards, discounts, next_observations):
    floats = (torch.tensor(it, dtype=torch.float32) for it in (rewards, discounts))
    return RawBatch(
        torch.as_tensor(observations),
        torch.as_tensor(next_observations),
        None,
        torch.as_tensor(actions),
        next(floats)[:, None],
        next(floats)[:, None],
        torch.full((len(actions), 1), -torch.inf),
        torch.ones(len(actions), 1),
        torch.ones(len(actions)),
    )


def with_weights(dqn, weights):
    dqn.online.output.weight.data[:] = torch.tensor(weights)
    return dqn.online.output.weight.data


def test_one_linear_update():
    dqn = DQN(preset("linear"), Spaces(1, "features", 2), CPU)
    w = with_weights(dqn, [4.0, -1])
    update(dqn, batch_of([[[0.5, 1]]], [0], [-500], [0], [[[0.0, 0]]]), learning_rate=0.004)
    np.testing.assert_allclose(w, [[2.998, -3.004]], rtol=1e-6)


def test_one_update_of_a_table():
    dqn = DQN(preset("tabular"), TWO_BY_TWO, CPU)
    q = with_weights(dqn, [[1.0, 2], [10, 30]])
    update(dqn, batch_of([0], [1], [5], [0.9], [1]), learning_rate=0.5)
    np.testing.assert_allclose(q, [[1, 2 + 0.5 * (5 + 0.9 * 30 - 2)], [10, 30]])


def test_linear_with_indicator_features_equals_the_table():
    states, actions, rng = 5, 3, np.random.default_rng(0)
    indicators = torch.eye(states * actions).view(states, actions, -1)
    table = DQN(
        preset("tabular", {"learner.decay-visits": 0}), Spaces(actions, "discrete", states), CPU
    )
    linear = DQN(preset("linear"), Spaces(actions, "features", states * actions), CPU)
    expected = np.zeros((states, actions))
    for _ in range(200):
        (s, s_next), a = rng.integers(states, size=(2, 4)), rng.integers(actions, size=4)
        r, discount = rng.normal(size=4), rng.choice([0, 0.9], 4)
        update(table, batch_of(s, a, r, discount, s_next), learning_rate=0.1)
        update(
            linear, batch_of(indicators[s], a, r, discount, indicators[s_next]), learning_rate=0.1
        )
        differences = r + discount * expected[s_next].max(axis=1) - expected[s, a]
        np.add.at(expected, (s, a), 0.1 * differences)
    for dqn in table, linear:
        np.testing.assert_allclose(
            dqn.online.output.weight.data.view(states, -1), expected, atol=1e-5
        )


def test_a_tables_rate_decays_with_each_entrys_own_visits():
    dqn = DQN(preset("tabular", {"learner.decay-visits": 1}), TWO_BY_TWO, CPU)
    rewards = [3, 8, 1, 4]
    for state, reward in [*((0, it) for it in rewards), (1, 7)]:
        dqn.count_visits(np.array([state]), np.array([0]))
        update(dqn, batch_of([state], [0], [reward], [0], [0]), learning_rate=1)
    # A rate of 1 / n makes a running mean.
    np.testing.assert_allclose(
        dqn.online.output.weight.data[:, 0], [np.mean(rewards), 7], rtol=1e-6
    )


def test_many_samples_of_one_entry_do_not_overshoot():
    dqn = DQN(preset("tabular"), TWO_BY_TWO, CPU)
    update(dqn, batch_of([0] * 100, [0] * 100, [1, 3] * 50, [0] * 100, [0] * 100), 0.5)
    assert dqn.online.output.weight[0, 0].item() == pytest.approx(2)


def test_the_exploration_function_is_in_the_target_and_in_acting_but_not_in_evaluation():
    settings = preset("tabular", {"bonus.k": 6})
    dqn = DQN(settings, TWO_BY_TWO, CPU)
    q = with_weights(dqn, [[0.0, 0], [2, 1]])
    dqn.count_visits(np.array([1, 1, 0]), np.array([0, 0, 0]))
    update(dqn, batch_of([0], [0], [0], [0.5], [1]), learning_rate=1)
    assert q[0, 0] == 0.5 * max(2 + 6 / 3, 1 + 6 / 1)

    actor = make_acting_policy(settings, TWO_BY_TWO, None)
    actor.load_weights(Weights.pack(0, dqn.weights().arrays(), halves=False).safetensors)
    assert actor.head_values(np.array([1])).tolist() == [[[4, 7]]]
    assert actor.q_values([1]).tolist() == [[2, 1]]


def test_visits_count_each_step_once_also_after_a_kill(tmp_path, address):
    settings = preset_settings(
        "grid4x3", {"n-steps": 3, "replay.segment-steps": 4, "replay.min-steps": 200}
    )
    killed = Pipeline(settings, tmp_path, address).run_to(400)
    killed.learner.save()
    killed.run_to(800).kill()
    resumed = Pipeline(settings, tmp_path, address).stop()
    expected = np.zeros((12, 4), int)
    for segment in logged_segments(resumed.folder):
        new = slice(segment.carried_steps, None)
        np.add.at(expected, (segment.frames[:-1][new], segment.actions[new]), 1)
    assert expected.sum() == resumed.learner.ingest.steps
    np.testing.assert_array_equal(load_policy(tmp_path).network.visits, expected)


def test_the_pseudo_count_of_the_empirical_density_is_the_count():
    states, model = np.random.default_rng(0).integers(4, size=500), Histograms(1, 4)
    states[:5] = 0
    found = [pseudo_count(*model.update(part[:, None])) for part in np.split(states, [7, 100])]
    expected = [np.count_nonzero(states[:t] == state) for t, state in enumerate(states)]
    np.testing.assert_allclose(np.concatenate(found), expected, rtol=1e-9)
    assert pseudo_count(np.log([0.3]), np.log([0.31])) == pytest.approx(20.7)


@pytest.mark.parametrize("scale", [0.01, 1, 1000])
def test_a_new_vector_has_a_lower_count_than_a_familiar_one_at_any_scale(scale):
    model, restored = Histograms(3, VECTOR_BINS), Histograms(3, VECTOR_BINS)
    model.update(to_bins(scale * np.random.default_rng(0).normal(2, 0.1, (1000, 3))))
    restored.set_state(model.get_state())
    probes = to_bins(scale * np.array([[2, 2, 2], [2, -2, 2]]))
    familiar, new = pseudo_count(*model.update(probes))
    assert familiar > 100 and new == 0
    assert pseudo_count(*restored.update(probes)).tolist() == [familiar, new]


def loss_with_outputs(settings, online, target, reward, discount):
    """Of a step with action 0, where each network gives the same outputs for any image."""
    dqn = DQN(settings, Spaces(num_actions=2), CPU)
    for network, outputs in (dqn.online, online), (dqn.target, target):
        network.output.weight.data.zero_()
        network.output.bias.data[:] = torch.tensor(outputs).flatten()
    images = random_batch(1).observations
    return update(
        dqn,
        batch_of(images, [0], [reward], [discount], images)._replace(
            importance_weights=torch.tensor([0.5])
        ),
    )


def test_natures_loss():
    # The target network chooses too: y = 1 + 0.5 x 6 = 4, and the error of 3 is past Huber's bend.
    result = loss_with_outputs(preset("nature"), [1.0, 0], [2.0, 6], reward=1, discount=0.5)
    assert (result.td_loss, *result.priorities) == pytest.approx((0.5 * (3 - 0.5), 3))


def test_apexs_loss():
    # Outputs are V, A(0) and A(1): online Q = (2, 0) chooses action 0 of the target's Q = (8, 12).
    result = loss_with_outputs(preset("apex"), [1.0, 5, 3], [10.0, 0, 4], reward=1, discount=0.5)
    assert (result.td_loss, *result.priorities) == pytest.approx((0.5 * 3**2 / 2, 3))


def test_rainbows_loss():
    # Atoms -10, 0 and 10. The advantages are opposites, so that action 0 has the logits V + A(0).
    def outputs(probabilities):
        logits = np.log(probabilities)
        return np.stack([0 * logits, logits, -logits]).tolist()

    online, target = [0.2, 0.3, 0.5], [0.5, 0.25, 0.25]
    settings = preset("rainbow", {"network.atoms": 3})
    result = loss_with_outputs(settings, outputs(online), outputs(target), reward=1, discount=0.5)
    # The online network prefers action 0. Its atoms move to -4, 1 and 6.
    masses = [0.5 * 0.4, 0.5 * 0.6 + 0.25 * 0.9 + 0.25 * 0.4, 0.25 * 0.1 + 0.25 * 0.6]
    kl = sum(m * math.log(m / p) for m, p in zip(masses, online, strict=True))
    assert (result.td_loss, *result.priorities, result.q_values) == pytest.approx(
        (0.5 * kl, kl, 3), rel=1e-5
    )


def test_a_distribution_keeps_its_mass_on_an_atom_and_past_the_ends():
    values = torch.tensor([[[0.0, 0, 0]], [[0, 1, 2]], [[-51, -50, -49]]])
    probabilities = torch.tensor([0.25, 0.25, 0.5]).expand(3, 1, 3)
    found, cut = projected(values, probabilities, torch.tensor([[-1.0, 0, 1]]))
    assert cut[:, 0].tolist() == [0, 0.5, 48.75]
    assert found[:, 0].tolist() == [[0, 1, 0], [0, 0.25, 0.75], [1, 0, 0]]


def test_centred_rmsprop_has_epsilon_under_the_root():
    w = torch.zeros(1, requires_grad=True)
    w.grad = torch.tensor([2.0])
    assert centred_rmsprop(w.grad, {}, epsilon=0.01).item() == pytest.approx(
        2 / math.sqrt(0.05 * 4 - 0.1**2 + 0.01)
    )


def test_noise_varies_actors_values_and_is_learned_but_stays_out_of_evaluation():
    settings, rng = preset("rainbow", {"network.torso": "small"}), np.random.default_rng(0)
    dqn, batch = DQN(settings, CATCH, CPU), random_batch(heads=1)
    before = dqn.online.get_state()
    dqn.resample_noise(rng)
    update(dqn, batch)
    after = dqn.weights().arrays()
    sigmas = [name for name in after if "sigma" in name]
    assert len(sigmas) == 4 and all((after[name] != before[name]).any() for name in sigmas)
    assert not any("noise" in name for name in after)

    actor, images = make_acting_policy(settings, CATCH, rng), batch.observations.numpy()
    np.testing.assert_array_equal(actor.q_values(images), actor.q_values(images))
    assert (actor.head_values(images) != actor.head_values(images)).all()


def test_a_noisy_output_layer_starts_as_in_its_paper():
    output = DQN(preset("rainbow"), CATCH, CPU).online.output
    assert output.weight.abs().max().item() == pytest.approx(1 / 512**0.5, rel=0.01)
    assert output.weight_sigma.unique().item() == pytest.approx(0.5 / 512**0.5)


def test_the_papers_schedules():
    nature, rainbow = preset("nature"), preset("rainbow")
    assert nature.learner.batch_size / nature.replay.ratio == 4
    assert 4 * nature.learner.target_sync_updates == 10_000
    found = [epsilons(nature, steps, 1)[0] for steps in (50_000, 550_000, 1_050_000)]
    assert found == pytest.approx([1, 0.55, 0.1])
    found = [importance_exponent(rainbow.replay, steps) for steps in (0, 25_000_000, 50_000_000)]
    assert found == pytest.approx([0.4, 0.7, 1])
    assert preset("apex").replay.ratio == pytest.approx(19 * 512 / 12_500, abs=0.05)
    assert importance_exponent(preset("apex").replay, 10**9) == 0.4


@pytest.mark.parametrize(
    ("env", "name"),
    [
        *(("pong", name) for name in ("nature", "apex", "rainbow", "btr", "dqn-cts")),
        ("breakout", "quick"),
        *(("CartPole-v1", name) for name in ("mlp", "linear", "rainbow")),
        *(("FrozenLake-v1", name) for name in ("tabular", "td0", "quick")),
    ],
)
def test_each_preset_trains_and_resumes(tmp_path, address, env, name):
    small = {
        "games": 2,
        "replay.min-steps": 100,
        "replay.segment-steps": 8,
        "learner.batch-size": 8,
    }
    settings = preset_settings(env, small | {"preset": name, "replay.capacity": 1000})
    settings = replace(
        settings, replay=replace(settings.replay, ratio=min(settings.replay.ratio, 0.2))
    )
    before = Pipeline(settings, tmp_path, address).run_to(400).stop().learner.dqn
    after = Pipeline(settings, tmp_path, address).stop().learner.dqn
    assert after.updates == before.updates > 0
    assert_same_arrays(state_of(after), state_of(before))
    assert load_policy(tmp_path).spaces == before.spaces
