import time

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from qfleet.actors import evaluation, rollout
from qfleet.actors.acting_policy import ExploringPolicy
from qfleet.actors.rollout import share_of_envs
from qfleet.agent.policy import Policy
from qfleet.core.schedules import epsilons
from qfleet.core.status import Status
from qfleet.envs.toy.catch import Catch
from qfleet.envs.vector import Envs, Outcome
from qfleet.exploration import behaviour
from qfleet.exploration.behaviour import epsilon_greedy
from qfleet.replay.channels import SegmentStore
from qfleet.replay.channels.control import Assignment
from qfleet.replay.channels.weights import Weights, WeightsChannel
from tests.helpers import CATCH, Pipeline, new_ids, small_settings


@given(fleet_size=st.integers(1, 50), spare_games=st.integers(0, 100))
def test_games_are_shared_out_evenly(fleet_size, spare_games):
    games = fleet_size + spare_games
    shares = [share_of_envs(slot, fleet_size, games) for slot in range(fleet_size)]
    assert [place for share in shares for place in share] == list(range(games))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


@pytest.mark.parametrize(("fleet_size", "games"), [(1, 8), (3, 8), (12, 12)])
def test_epsilons_follow_the_ladder_at_every_fleet_size(fleet_size, games, monkeypatch):
    used = []

    def spy(values, epsilon, *others):
        used.extend(epsilon)
        return epsilon_greedy(values, epsilon, *others)

    monkeypatch.setattr(behaviour, "epsilon_greedy", spy)
    settings = small_settings({"games": 8, "epsilon.schedule": "ladder", "bonus.beta": 0})
    for slot in range(fleet_size):
        rollout.Rollout(settings, CATCH, Assignment(slot, fleet_size), 0, new_ids()).step(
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


def test_every_environment_has_its_own_seed_also_after_a_restart(monkeypatch):
    seeds, reset = [], Catch.reset
    monkeypatch.setattr(
        Catch, "reset", lambda env, seed, options: seeds.append(seed) or reset(env, seed=seed)
    )
    for seed, steps, slot in np.ndindex(2, 2, 2):
        rollout.Rollout(
            small_settings({"seed": seed}), CATCH, Assignment(slot, 2), steps, new_ids()
        )
    played = len(seeds)
    evaluation.Evaluation(Policy(small_settings(), CATCH), episodes=4, seed=0).step()
    assert len(set(seeds[:played])) == played == 16
    assert len(set(seeds[-4:]) - set(seeds[:played])) == 4


def test_evaluation_counts_the_first_games_started(monkeypatch):
    class Timed(Envs):
        """Scores a point a step, for as many steps as it was given."""

        observations = np.zeros((1, 4, 84, 84), np.uint8)

        def __init__(self, steps):
            self.left = steps

        def step(self, actions):
            self.left -= 1
            return Outcome(None, [1], [self.left == 0], [False])

        def close(self):
            pass

    lengths = [40, 1] * 10
    games = map(Timed, lengths)
    monkeypatch.setattr(evaluation, "make_envs", lambda *_: next(games))
    assert (
        evaluation.Evaluation(Policy(small_settings(), CATCH), episodes=20, seed=0).play().scores
        == lengths
    )


def test_an_actor_looks_for_weights_by_steps_played_and_reports_their_lag(tmp_path, address):
    settings = small_settings({"refresh-steps": 256})
    pipeline = Pipeline(settings, tmp_path, address)
    [actor], store = pipeline.actors, SegmentStore(pipeline.address)
    store.claim()
    store.allow(10**6)
    lags = []
    for _ in range(12):
        weights = Weights.pack(store.progress().steps, Policy(settings, CATCH).network.get_state())
        WeightsChannel(pipeline.address).publish(weights)
        actor.tick()
        lags.append(actor.news.policy_lag_steps)
    assert np.flatnonzero(np.diff(lags) < 0).tolist() == [3, 7] and lags[::4] == [0, 0, 0]
    time.sleep(1)
    actor.tick()
    assert pipeline.control.status(Status()).policy_lag_steps == lags[-1] > 0
    pipeline.kill()


def test_weights_are_pulled_once_and_rewound_ones_are_accepted(address):
    learner, actor = WeightsChannel(address), WeightsChannel(address)
    assert actor.pull() is None
    for steps in 200, 100:
        weights = Weights(
            steps, safetensors.numpy.save({"w": np.full(2, steps)}), {"is_searching": steps == 200}
        )
        learner.publish(weights)
        assert actor.pull() == weights
        assert actor.pull() is None
