import numpy as np
import pytest
import safetensors.numpy

from qfleet.actors.acting_policy import ExploringPolicy
from qfleet.agent.cpu.lean_policy import LeanPolicy
from qfleet.agent.networks import QNetwork
from qfleet.agent.policy import Policy
from qfleet.core import Spaces
from qfleet.replay.channels.weights import Weights
from tests.helpers import CATCH, random_batch, small_settings


@pytest.mark.parametrize("torso", ["small", "nature"])
def test_packed_weights_are_half_the_size_and_play_alike(torso):
    settings = small_settings({"network.torso": torso})
    observations = random_batch().observations.numpy()
    exact, actor = Policy(settings, CATCH), LeanPolicy(QNetwork(settings, Spaces(3)))
    state = exact.network.get_state()
    actor.load_weights(packed := Weights.pack(0, state).safetensors)
    assert len(packed) < 0.53 * len(safetensors.numpy.save(state))
    np.testing.assert_allclose(
        actor.head_values(observations)[:, 0], exact.q_values(observations), atol=5e-3
    )


@pytest.mark.parametrize(("torso", "games"), [("small", 1), ("pooled", 6), ("nature", 3)])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"network.dueling": False, "network.normalize": False, "bonus.beta": 0},
        {"network.scale-values": True},
        {"network.bins": 11, "network.scale-values": True, "network.background": True},
        {"network.atoms": 11, "network.dueling": False},
    ],
)
def test_the_lean_policy_gives_the_networks_values(torso, games, changes):
    settings, rng = small_settings(changes | {"network.torso": torso}), np.random.default_rng(0)
    policy, lean = (
        ExploringPolicy(settings, Spaces(5), rng),
        LeanPolicy(QNetwork(settings, Spaces(5))),
    )
    observations = rng.integers(256, size=(games, 4, 84, 84), dtype="u1")
    for _ in range(2):
        state = policy.network.get_state()
        for array in state.values():
            array += rng.normal(0, 0.05, array.shape)
        for each in policy, lean:
            each.load_weights(Weights.pack(0, state).safetensors)
        expected = policy.head_values(observations)
        tolerance = 1e-4 * abs(expected).max()
        np.testing.assert_allclose(lean.head_values(observations), expected, atol=tolerance)


@pytest.mark.parametrize("torso", ["small", "pooled", "nature"])
def test_recomputing_only_what_changed_gives_exactly_a_whole_pass(torso):
    settings, rng = small_settings({"network.torso": torso}), np.random.default_rng(0)
    weights = Weights.pack(0, Policy(settings, CATCH).network.get_state()).safetensors
    running, whole = LeanPolicy(QNetwork(settings, CATCH)), LeanPolicy(QNetwork(settings, CATCH))
    running.load_weights(weights)
    observations = rng.integers(256, size=(3, 4, 84, 84), dtype="u1")
    corners = [(0, 0), (0, 83), (83, 0), (83, 83)]
    for step, (row, column) in enumerate([*corners, *rng.integers(84, size=(60, 2))]):
        before = running.head_values(observations)
        observations[step % 3, step % 4, row, column] ^= 128
        whole.load_weights(weights)
        np.testing.assert_array_equal(
            after := running.head_values(observations), whole.head_values(observations)
        )
        has_changed = (after != before).any(axis=(1, 2)).tolist()
        # A pooling may well drop the change.
        assert has_changed == [step % 3 == n for n in range(3)] or torso == "pooled"
    np.testing.assert_array_equal(running.head_values(observations[1:]), after[1:])
