"""Any torso trains, and acts as it was trained, whether or not the CPU kernels can take it."""

from pathlib import Path

import numpy as np
import pytest
import torch

from qfleet.actors.acting_policy import make_acting_policy
from qfleet.agent.cpu.lean_policy import LeanPolicy
from qfleet.agent.networks import scaled_pixels
from qfleet.learner.dqn import DQN
from qfleet.replay.channels.weights import Weights
from tests.helpers import CATCH, CPU, preset_settings, random_batch, update

TORSO = """
from torch.nn import *
from torch.nn.utils.parametrizations import spectral_norm

class Scaled(Sequential):
    def forward(self, x):
        return super().forward(x.view(-1, 4, 84 * 84).view(x.shape) / 2)

def make(settings, spaces):
    return {}
"""
FIRST, HIDDEN = "Conv2d(4, 16, 8, 4), ReLU()", "Flatten(), LazyLinear(32), ReLU()"
END = f"ReLU(), {HIDDEN}"


@pytest.mark.parametrize(
    ("layers", "finds_windows", "is_compiled"),
    [
        (f"Sequential(Conv2d(4, 16, 12, 8), ReLU(), Conv2d(16, 32, 5, 3), {END})", True, True),
        (f"Sequential(Conv2d(4, 16, 4, 12), ReLU(), Conv2d(16, 16, 1), {END})", True, True),
        (f"Sequential({FIRST}, MaxPool2d(4, 3), MaxPool2d(2), {HIDDEN})", True, True),
        (f"Sequential({FIRST}, MaxPool2d(3, ceil_mode=True), {HIDDEN})", False, False),
        (f"Sequential({FIRST}, MaxPool2d(3, padding=1), {HIDDEN})", False, False),
        (f"Sequential({FIRST}, Conv2d(16, 5, 3), ReLU(), MaxPool2d(3), {HIDDEN})", True, False),
        (f"Sequential(Conv2d(4, 7, 8, 4), ReLU(), Conv2d(7, 9, 5, 2), {END})", True, False),
        (f"Sequential(Conv2d(4, 16, 8, 8, bias=False), {END})", True, False),
        (f"Sequential(Conv2d(4, 16, 8, 8), {END}, Linear(32, 32))", True, False),
        (f"Sequential(Conv2d(4, 16, 5, 5), {END})", False, False),
        (f"Sequential(Conv2d(4, 16, 8, 6), {END})", False, False),
        (f"Sequential(Conv2d(4, 16, 40, 20), {END})", False, False),
        (f"Sequential(Conv2d(4, 16, 8, 8, padding=2), {END})", False, False),
        (f"Sequential(Conv2d(4, 16, (8, 4), 8), {END})", False, False),
        (f"Sequential(Conv2d(4, 16, 4, 8, dilation=2), {END})", False, False),
        (f"Sequential(Conv2d(4, 16, 8, 8, groups=2), {END})", False, False),
        (f"Sequential(Conv2d(4, 16, 8, 4), MaxPool2d(2), {END})", False, False),
        (f"Sequential(Conv2d(4, 16, 8, 8), BatchNorm2d(16), {END})", False, False),
        (f"Sequential(spectral_norm(Conv2d(4, 16, 8, 8)), {END})", False, False),
        (f"Scaled(Conv2d(4, 16, 8, 8), {END})", False, False),
    ],
)
def test_a_torso_trains_and_acts_as_it_was_trained(qfleet, layers, finds_windows, is_compiled):
    Path("torso.py").write_text(TORSO.format(layers))
    changes = {"network.torso": "torso:make", "learner.optimizer": "adam"}
    settings, batch = preset_settings("pong", changes), random_batch()
    dqn = DQN(settings, CATCH, CPU)
    dqn.fit(batch)
    losses = [update(dqn, batch).td_loss for _ in range(30)]
    assert losses[-1] < 0.8 * losses[0]

    actor = make_acting_policy(settings, CATCH, np.random.default_rng(0))
    actor.load_weights(Weights.pack(0, dqn.online.get_state(), halves=False).safetensors)
    network = dqn.online.eval()
    with torch.no_grad():
        pixels = batch.observations.flatten(2)
        plain = scaled_pixels(pixels, network.mean_frame, 1 / 32, None, is_background=True)
        expected, trained = network(plain), network(network.inputs(batch.observations))
    for found in trained, actor.head_values(batch.observations.numpy()):
        np.testing.assert_allclose(found, expected, atol=1e-3)
    assert (bool(network.window_shapes), isinstance(actor, LeanPolicy)) == (
        finds_windows,
        is_compiled,
    )


def test_a_plain_torso_with_quantiles_acts_through_its_own_network(qfleet):
    Path("torso.py").write_text(TORSO.format(f"Sequential({FIRST}, {HIDDEN})"))
    settings = preset_settings("pong", {"network.torso": "torso:make", "network.quantiles": 4})
    actor = make_acting_policy(settings, CATCH, np.random.default_rng(0))
    actor.load_weights(Weights.pack(0, DQN(settings, CATCH, CPU).online.get_state()).safetensors)
    assert actor.head_values(random_batch().observations.numpy()).shape == (8, 2, 3)
