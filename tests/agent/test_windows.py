"""Computing each distinct window once gives what PyTorch's convolutions give."""

import numpy as np
import pytest
import torch

from qfleet.agent.cpu.windows import _HASH_FACTORS, _distinct
from qfleet.agent.networks import QNetwork, scaled_pixels
from tests.helpers import CATCH, random_batch, small_settings

BACKGROUND = {"network.background": True}
SHIFTS = torch.tensor([[0, 0], [0, 0], [4, -4], [-3, 1], [0, 4], [0, -1]])


def sprites():
    """A striped background that all share, with a few blots."""
    rng = np.random.default_rng(0)
    screens = np.tile(np.arange(84, dtype=np.uint8)[:, None] // 30 * 80, (6, 4, 1, 84))
    for n, frame, row, column in rng.integers([6, 4, 84, 84], size=(30, 4)):
        screens[n, frame, row : row + 3, column : column + 2] = 255
    return torch.from_numpy(screens)


@pytest.mark.parametrize("observations", [sprites(), random_batch(6).observations])
@pytest.mark.parametrize("torso", ["small", "pooled", "nature"])
@pytest.mark.parametrize("centring", [{}, {"network.normalize": False}, BACKGROUND])
def test_values_and_gradients_are_those_of_a_whole_pass(observations, torso, centring):
    changes = centring | {"network.torso": torso}
    torch.manual_seed(0)
    network = QNetwork(small_settings(changes), CATCH)
    network.fit_inputs(observations)
    offsets = SHIFTS @ torch.tensor([84, 1])
    arguments = network.mean_frame, network.input_scale, offsets, network.has_background
    whole = scaled_pixels(observations.flatten(2), *arguments)
    results = []
    for inputs in whole, network.inputs(observations, SHIFTS):
        network.zero_grad()
        (q := network(inputs)).square().sum().backward()
        results.append([q.detach(), *(it.grad for it in network.parameters())])
    for expected, found in zip(*results, strict=True):
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-4 * expected.abs().max())
    # Fused Adam walks a parameter and its gradient in memory order.
    assert all(it.grad.stride() == it.stride() for it in network.parameters())


def test_a_repeated_observation_adds_no_window_and_a_changed_pixel_only_its_own():
    network = QNetwork(small_settings({"network.torso": "nature"}), CATCH)
    observations = random_batch(1).observations.repeat(3, 1, 1, 1)
    observations[2, 1, 0, 0] ^= 1
    first, later = network.inputs(observations)
    assert [len(it) for it in (first, *later)] == [20 * 20 + 1, 9 * 9 + 1, 7 * 7 + 1, 3]


def test_a_background_is_one_window_however_it_is_shifted():
    network = QNetwork(small_settings(BACKGROUND), CATCH)
    still = random_batch(1).observations[:, :1].repeat(6, 4, 1, 1)
    network.fit_inputs(still)
    first, later = network.inputs(still, SHIFTS)
    assert [len(it) for it in (first, *later)] == [1, 1, 1, 6] and not first.any()


def test_windows_with_the_same_hash_stay_apart():
    a, b = _HASH_FACTORS[:2]
    grids = np.array([[b, 0], [0, a], [b, 0]], np.uint32)
    numbers, _ = _distinct(grids, np.uint32([0]), np.uint32([0, 1]))
    assert numbers.ravel().tolist() == [0, 1, 0]


def test_an_empty_batch_has_no_values():
    network = QNetwork(small_settings(), CATCH)
    assert network(network.inputs(sprites()[:0])).shape == (0, 2, 3)
