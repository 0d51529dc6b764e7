import numpy as np
import pytest
import torch

from qfleet.agent.networks import QNetwork, scaled_pixels
from qfleet.core import Spaces
from qfleet.core.schedules import random_shifts
from qfleet.core.settings import LearnerSettings
from qfleet.exploration.bonus import Bonus, head_rewards
from qfleet.exploration.counts.cts import CTS, to_symbols
from qfleet.exploration.counts.pseudo_counts import pseudo_count
from qfleet.learner.dqn import DQN, Diverged
from qfleet.learner.losses.batch import best_actions, taken
from qfleet.learner.optimizers import make_optimizer
from qfleet.replay.segment import Ending
from tests.helpers import (
    CATCH,
    CPU,
    DEVICES,
    Pipeline,
    assert_same_arrays,
    cut_into_segments,
    new_ids,
    random_batch,
    small_settings,
    state_of,
    update,
)


def test_targets_of_a_worked_example():
    online = torch.tensor([[[3.0, 2, 0], [0, 2, 2.5]]])
    target = torch.tensor([[[10.0, 20, 30], [1, 2, 3]]])
    # Score follows action 0. Novelty follows action 1, the best for both heads summed.
    double, plain = (taken(target, best_actions(chooser, 1)) for chooser in (online, target))
    assert (double.tolist(), plain.tolist()) == ([[10, 2]], [[30, 3]])


def test_novelty_counts_in_units_of_the_largest_reward():
    q = torch.tensor([[[3000.0, 2000, 0], [0, 2, 2.5]]])
    assert best_actions(q, reward_unit=1000).tolist() == [[0, 1]]
    assert best_actions(q, reward_unit=1).tolist() == [[0, 0]]


def test_loss_of_a_worked_example():
    dqn = DQN(small_settings(), CATCH, CPU)
    for network in dqn.online, dqn.target:
        network.output.weight.data.zero_()
    batch = random_batch(2)._replace(
        returns=torch.tensor([[0.5, 2], [3, 0]]),
        head_weights=torch.tensor([[1, 0.1], [1, 0.1]]),
        importance_weights=torch.tensor([1, 0.5]),
    )
    result = update(dqn, batch)
    assert result.td_loss == pytest.approx((0.125 + 0.1 * 1.5 + 0.5 * 2.5) / 2)
    assert result.priorities == pytest.approx([0.5 + 0.1 * 2, 3])


def test_the_target_is_synced_at_its_cadence_and_the_learning_rate_decays(
    tmp_path, address, monkeypatch
):
    decay = {"learner.decay-steps": 1000, "learner.final-learning-rate-share": 0.25}
    settings = small_settings(
        decay | {"learner.target-sync-updates": 7, "learner.learning-rate": 1e-3}
    )
    pipeline, rates, synced_at, step = (
        Pipeline(settings, tmp_path, address),
        {},
        [],
        torch.optim.Adam.step,
    )

    def note_rate(optimizer):
        rates[pipeline.learner.ingest.steps] = optimizer.param_groups[0]["lr"].item()
        step(optimizer)

    monkeypatch.setattr(torch.optim.Adam, "step", note_rate)
    dqn = pipeline.learner.dqn
    while pipeline.learner.ingest.steps < 1300:
        pipeline.tick()
        if dqn.updates and dqn.target.output.weight.equal(dqn.online.output.weight):
            synced_at.append(dqn.updates)
    pipeline.stop()
    assert sorted(set(synced_at)) == list(range(7, dqn.updates + 1, 7)) != []
    assert min(rates) < 400 and max(rates) > 1100
    assert rates == {at: pytest.approx(1e-3 * max(0.25, 1 - 0.75 * at / 1000)) for at in rates}


@pytest.mark.parametrize("double", [True, False])
def test_the_double_setting_picks_who_chooses(double):
    settings = small_settings({"learner.double": double, "bonus.beta": 0, "network.dueling": False})
    dqn = DQN(settings, CATCH, torch.device("cpu"))
    with torch.no_grad():
        for network, values in (dqn.online, [1.0, 0, 0]), (dqn.target, [2.0, 5, 0]):
            network.output.weight.zero_()
            network.output.bias[:] = torch.tensor(values)
    batch = random_batch(1, heads=1)._replace(actions=torch.tensor([2]), returns=torch.zeros(1, 1))
    assert update(dqn, batch).priorities == pytest.approx([0.9 * (2 if double else 5)])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "changes",
    [
        {"learner.optimizer": "soap"},
        {"network.torso": "nature"},
        {"network.dueling": False, "network.normalize": False},
    ],
)
def test_updates_fit_a_batch_and_leave_the_target_alone(changes, device):
    dqn = DQN(small_settings(changes), CATCH, torch.device(device))
    target = dqn.target.get_state()
    losses = [update(dqn, random_batch(device=device)).td_loss for _ in range(60)]
    assert losses[-1] < losses[0] / 2
    assert_same_arrays(dqn.target.get_state(), target)
    dqn.sync_target()
    assert_same_arrays(dqn.target.get_state(), dqn.online.get_state())


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("optimizer", ["adam", "soap"])
def test_after_a_loss_that_is_not_finite_nothing_leaves_the_device(device, optimizer):
    dqn = DQN(small_settings({"learner.optimizer": optimizer}), CATCH, torch.device(device))
    batch = random_batch(device=device)
    batch.returns[0, 0] = np.nan
    with pytest.raises(Diverged):
        update(dqn, batch)
    with pytest.raises(Diverged):
        state_of(dqn)


def test_the_policy_is_a_running_average_of_the_online_network():
    dqn = DQN(small_settings({"learner.average-updates": 2}), CATCH, torch.device("cpu"))
    update(dqn, random_batch())
    assert_same_arrays(dqn.weights().arrays(), dqn.online.get_state())
    for _ in range(30):
        update(dqn, random_batch())
    before = dqn.weights().arrays()
    update(dqn, random_batch())
    for name, latest in dqn.online.get_state().items():
        np.testing.assert_allclose(
            dqn.weights().arrays()[name], (before[name] + latest) / 2, atol=1e-7
        )


@pytest.mark.parametrize("torso", ["small", "pooled", "nature", "impala"])
def test_the_network_sees_every_corner_of_the_frame(torso):
    inputs = torch.randn(16, 4, 84, 84, requires_grad=True)
    QNetwork(small_settings({"network.torso": torso}), CATCH)(inputs).sum().backward()
    seen = inputs.grad.abs().sum(dim=(0, 1))
    assert seen[::83, ::83].all() and (seen.all() or torso in ("pooled", "impala"))


def test_the_nature_network_has_the_papers_size():
    plain = {"network.dueling": False, "network.normalize": False, "bonus.beta": 0}
    network = QNetwork(small_settings(plain | {"network.torso": "nature"}), Spaces(4))
    assert sum(parameter.numel() for parameter in network.parameters()) == 1_686_180


@pytest.mark.parametrize("device", DEVICES)
def test_inputs_are_centred_scaled_and_shifted(device, monkeypatch):
    monkeypatch.setattr(
        "qfleet.agent.cpu.windows.find_windows", lambda _, *rest: scaled_pixels(*rest)
    )
    network = QNetwork(small_settings(), CATCH).to(device)
    observations = random_batch(4, device=device).observations
    network.fit_inputs(observations)
    pixels = observations.cpu().numpy()
    centred = (pixels - pixels[:, -1].mean(axis=0)) / 32
    np.testing.assert_allclose(network.inputs(observations).cpu(), centred, atol=1e-5)

    shifts = np.array([[0, 0], [2, -1], [-2, 2], [0, -1]])
    shifted = network.inputs(observations, torch.tensor(shifts, device=device)).cpu()
    for found, stack, shift in zip(shifted, centred, shifts, strict=True):
        expected = np.roll(stack, shift, axis=(1, 2))
        np.testing.assert_allclose(found[..., 2:-2], expected[..., 2:-2], atol=1e-5)


def test_shifts_stay_in_bounds_and_fade_out():
    settings, rng = (
        LearnerSettings(batch_size=10_000, shift_pixels=2, shift_steps=100),
        np.random.default_rng(0),
    )
    early, halfway, late = (random_shifts(settings, steps, rng) for steps in (0, 50, 100))
    assert set(early.ravel()) == {-2, -1, 0, 1, 2}
    assert halfway.any(axis=1).mean() == pytest.approx(24 / 25 / 2, abs=0.02)
    assert not late.any()


def test_soap_beats_adam_where_inputs_are_correlated():
    def final_loss(name):
        torch.manual_seed(0)
        x = torch.randn(256, 16) * torch.logspace(0, -2, 16) @ torch.randn(16, 16)
        y, layer = x @ torch.randn(16, 4), torch.nn.Linear(16, 4)
        settings = LearnerSettings(optimizer=name, optimizer_epsilon=1e-6)
        (optimizer := make_optimizer(layer.parameters(), settings, CPU)).rate.fill_(0.03)
        for _ in range(300):
            layer.zero_grad()
            (loss := (layer(x) - y).square().mean()).backward()
            optimizer.step()
        return loss.item()

    assert final_loss("soap") < final_loss("adam") / 10


def test_soap_heeds_the_optimizers_epsilon():
    w = torch.zeros(1, requires_grad=True)
    optimizer = make_optimizer([w], LearnerSettings(optimizer_epsilon=3), torch.device("cpu"))
    optimizer.rate.fill_(1)
    w.grad = torch.ones(1)
    optimizer.step()
    assert w.item() == pytest.approx(-1 / (1 + 3))


@pytest.mark.parametrize("ending", [Ending.TERMINAL, Ending.ABANDONED])
def test_each_frame_is_counted_once_and_a_step_gets_the_bonus_of_the_frame_it_led_to(ending):
    frames = np.zeros((25, 84, 84), np.uint8)
    frames[np.arange(25), 2 * np.random.default_rng(0).integers(3, size=25), :2] = 255
    expected = 0.05 / np.sqrt(pseudo_count(*CTS().update(to_symbols(frames[1:]))) + 0.01)
    bonus, step = Bonus(small_settings({"bonus.head": "shared"}), CATCH), 0
    for segment in cut_into_segments(frames, [0] * 24, ending, 8, 3, new_ids()):
        bonus.remember(segment, bonuses := bonus.bonuses(segment, bonus.raw_bonuses(segment), 1))
        first, step = step - segment.carried_steps, step + segment.new_steps
        np.testing.assert_allclose(bonuses, expected[first:step], rtol=1e-6)
    assert bonus.get_state()["counts"]["frames_seen"] == 24


def test_the_bonus_has_its_own_head_or_is_added_before_clipping():
    rewards, bonuses = np.array([5.0, 0, -1]), np.full(3, 0.25)
    separate = head_rewards(rewards, bonuses, small_settings())
    assert separate.tolist() == [[1, 0.2], [0, 0.2], [-1, 0.2]]
    shared = head_rewards(rewards, bonuses, small_settings({"bonus.head": "shared"}))
    assert shared.tolist() == [[1], [0.25], [-0.75]]
