import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from qfleet.actors import evaluation as match
from qfleet.actors import rollout
from qfleet.actors.acting_policy import ExploringPolicy
from qfleet.agent.cpu.lean_policy import LeanPolicy
from qfleet.agent.policy import Policy
from qfleet.core.schedules import epsilons
from qfleet.core.spaces import Spaces
from qfleet.core.status import Status
from qfleet.envs.toy.catch import CatchEnvs
from qfleet.exploration.explorers import blend_heads, epsilon_greedy, share_of_envs
from qfleet.replay.channels.control import Assignment
from qfleet.replay.channels.store import SegmentStore
from qfleet.replay.channels.weights import Weights, WeightsChannel
from tests.helpers import CATCH, Pipeline, new_ids, random_batch, small_settings


@given(fleet_size=st.integers(1, 50), spare_games=st.integers(0, 100))
def test_games_are_shared_out_evenly(fleet_size, spare_games):
    games = fleet_size + spare_games
    shares = [share_of_envs(slot, fleet_size, games) for slot in range(fleet_size)]
    assert [place for share in shares for place in share] == list(range(games))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


@pytest.mark.parametrize(("fleet_size", "games"), [(1, 8), (3, 8), (12, 12)])
def test_epsilons_follow_the_ladder_at_every_fleet_size(fleet_size, games, monkeypatch):
    used = []

    def spy(values, epsilon, rng):
        used.extend(epsilon)
        return epsilon_greedy(values, epsilon, rng)

    monkeypatch.setattr(rollout, "epsilon_greedy", spy)
    settings = small_settings({"games": 8, "epsilon.schedule": "ladder", "bonus.beta": 0})
    for slot in range(fleet_size):
        rollout.Rollout(settings, Assignment(slot, fleet_size), 0, new_ids()).step(
            ExploringPolicy(settings, CATCH, None), 0
        )
    assert used == pytest.approx([0.4 ** (1 + 7 * i / (games - 1)) for i in range(games)])


def test_epsilon_anneals_after_the_warm_up():
    settings = small_settings({"epsilon.anneal-steps": 1000, "epsilon.end": 0.1})
    found = [epsilons(settings, steps, 1)[0] for steps in (0, 200, 700, 1200, 10**6)]
    assert found == pytest.approx([1, 1, 0.55, 0.1, 0.1])


def test_epsilon_is_the_chance_of_a_random_action():
    values = np.tile([0.0, 1, 0, 0], (20_000, 1))
    actions = epsilon_greedy(values, 0.4, np.random.default_rng(0))
    np.testing.assert_allclose(np.bincount(actions) / 20_000, [0.1, 0.7, 0.1, 0.1], atol=0.01)


def test_only_explorers_heed_novelty_and_some_nothing_else():
    weights, ignores_score = np.array([0, 0.5, 0.5, 1]), np.array([False, False, True, False])
    head_values = np.tile([[1.0, 0], [0, 1.5]], (4, 1, 1))
    assert blend_heads(head_values, weights, ignores_score).argmax(axis=1).tolist() == [0, 0, 1, 1]


def test_every_game_has_its_own_seed_also_after_a_restart(monkeypatch):
    seeds = []

    class Spy(CatchEnvs):
        def __init__(self, numbers):
            seeds.extend(numbers)
            super().__init__(numbers)

    monkeypatch.setattr("qfleet.envs.registry.CatchEnvs", Spy)
    for seed, steps, slot in np.ndindex(2, 2, 2):
        rollout.Rollout(small_settings({"seed": seed}), Assignment(slot, 2), steps, new_ids())
    match.Evaluation(Policy(small_settings(), CATCH), episodes=4, seed=0).step()
    assert len(set(seeds)) == len(seeds) == 20


def test_evaluation_counts_the_first_games_started(monkeypatch):
    class Timed(CatchEnvs):
        """Scores a point a step, for as many steps as it was given."""

        def __init__(self, steps):
            super().__init__([0])
            self.left = steps

        def step(self, actions):
            self.left -= 1
            return super().step(actions)._replace(rewards=[1], terminated=[self.left == 0])

    lengths = [40, 1] * 10
    games = map(Timed, lengths)
    monkeypatch.setattr(match, "make_envs", lambda *_: next(games))
    assert (
        match.Evaluation(Policy(small_settings(), CATCH), episodes=20, seed=0).play().scores
        == lengths
    )


def test_an_actor_looks_for_weights_by_steps_played_and_reports_their_lag(tmp_path, address):
    settings = small_settings({"refresh-steps": 256})
    pipeline = Pipeline(settings, tmp_path, address)
    [actor], store = pipeline.actors, SegmentStore(pipeline.address)
    pipeline.learner._store.allow(10**6)
    pulled_at = []
    for _ in range(12):
        steps = store.progress().steps
        weights = Weights.pack(steps, Policy(settings, CATCH).network.get_state())
        WeightsChannel(pipeline.address).publish(weights)
        actor.tick()
        pulled_at.append(actor._weights_steps)
    assert [pulled_at.count(at) for at in set(pulled_at)] == [4, 4, 4]
    actor._heartbeats._is_starting = False
    actor._heartbeats.beat(is_starting=True)
    assert pipeline.control.status(Status()).policy_lag_steps == steps - pulled_at[-1] > 0
    pipeline.stop()


@pytest.mark.parametrize("torso", ["small", "nature"])
def test_packed_weights_are_half_the_size_and_play_alike(torso):
    settings = small_settings({"network.torso": torso})
    observations = random_batch().observations.numpy()
    exact, actor = Policy(settings, CATCH), LeanPolicy(settings, Spaces(3))
    state = exact.network.get_state()
    actor.load_weights(packed := Weights.pack(0, state).safetensors)
    assert len(packed) < 0.53 * len(safetensors.numpy.save(state))
    np.testing.assert_allclose(
        actor.head_values(observations)[:, 0], exact.q_values(observations), atol=5e-3
    )


def test_weights_are_pulled_once_and_rewound_ones_are_accepted(address):
    learner, actor = WeightsChannel(address), WeightsChannel(address)
    assert actor.pull() is None
    for steps in 200, 100:
        weights = Weights(steps, safetensors.numpy.save({"w": np.full(2, steps)}), steps == 200)
        learner.publish(weights)
        assert actor.pull() == weights
        assert actor.pull() is None


@pytest.mark.parametrize(("torso", "games"), [("small", 1), ("small", 6), ("nature", 3)])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"network.dueling": False, "network.normalize": False, "bonus.beta": 0},
        {"network.scale-values": True},
    ],
)
def test_the_lean_policy_gives_the_networks_values(torso, games, changes):
    settings, rng = small_settings(changes | {"network.torso": torso}), np.random.default_rng(0)
    policy, lean = ExploringPolicy(settings, Spaces(5), rng), LeanPolicy(settings, Spaces(5))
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


@pytest.mark.parametrize("torso", ["small", "nature"])
def test_recomputing_only_what_changed_gives_exactly_a_whole_pass(torso):
    settings, rng = small_settings({"network.torso": torso}), np.random.default_rng(0)
    weights = Weights.pack(0, Policy(settings, CATCH).network.get_state()).safetensors
    running, whole = LeanPolicy(settings, CATCH), LeanPolicy(settings, CATCH)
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
        assert (after != before).any(axis=(1, 2)).tolist() == [step % 3 == n for n in range(3)]
    np.testing.assert_array_equal(running.head_values(observations[1:]), after[1:])
