import numpy as np
import pytest

from qfleet.core.settings import BonusSettings
from qfleet.exploration.explorers import Explorers, EzGreedy, ReturnThenExplore

SEARCHING, NOT_SEARCHING = {"is_searching": True}, {"is_searching": False}


def explorers(envs, without=None):
    bonus = BonusSettings(without=without)
    return Explorers(bonus, range(envs), envs, np.random.default_rng(0))


def test_most_environments_explore_where_rewards_are_sparse_and_few_where_they_are_dense():
    sparse, dense = (
        [explorers(16).begin_episode(i, signal) for i in range(16)]
        for signal in (SEARCHING, NOT_SEARCHING)
    )
    assert np.flatnonzero(np.array(sparse) == 0).tolist() == [0, 8]
    assert np.flatnonzero(dense).tolist() == [1, 9]
    assert max(sparse) == 1


def test_ez_greedy_holds_one_random_action_for_a_heavy_tailed_time():
    holds, weights = EzGreedy(3, np.random.default_rng(0)), np.array([0, 0.1**0.5, 1])
    scorer, timid, bold = np.array(
        [holds.override(np.full(3, -1), weights, 10**9) for _ in range(30_000)]
    ).T
    assert (scorer == -1).all()
    timid_steps, steps = (np.unique(it[it >= 0], return_counts=True)[1] for it in (timid, bold))
    assert len(timid_steps) / (len(timid_steps) + (timid < 0).sum()) == pytest.approx(0.015, 0.2)
    zeta = 6 / np.pi**2 / np.array([1, 4, 9])
    np.testing.assert_allclose(np.bincount(steps)[1:4] / len(steps), zeta, atol=0.03)
    assert steps.max() == 30


def test_a_return_ends_at_one_of_the_gains_that_a_neighbour_has_reached():
    returning = ReturnThenExplore(100, np.random.default_rng(0))

    def warm_steps(rewards_at, games=100):
        warm = np.zeros(100, int)
        for step in range(500):
            warm += ~returning.are_over
            returning.note(rewards_at.get(step, 0) * (np.arange(100) < games))
        for game in range(100):
            returning.begin_episode(game)
        return set(warm.tolist())

    assert warm_steps({9: 1, 19: -1, 29: 1}, games=1) == {0}
    assert warm_steps({9: 1, 19: -1, 29: 1, 39: 1}) == {10, 30}
    assert warm_steps({}) == {200}
    warm_steps({})
    assert warm_steps({}) == {0}


@pytest.mark.parametrize(("signal", "at_the_gain"), [(SEARCHING, 2), (NOT_SEARCHING, 1)])
def test_an_explorer_returns_for_score_and_then_adds_novelty_or_in_a_search_heeds_nothing_else(
    signal, at_the_gain
):
    behaviour, head_values = explorers(2, "ez-greedy"), np.tile([[9, 8, 0], [0, 2, 3]], (2, 1, 1))
    behaviour.note(np.array([1, 0]))
    for i in range(2):
        behaviour.begin_episode(i, signal)
    assert behaviour.actions(head_values, None, np.zeros(2), signal).tolist() == [0, 0]
    behaviour.note(np.array([1, 1]))
    assert behaviour.actions(head_values, None, np.zeros(2), signal).tolist() == [0, at_the_gain]


def test_a_held_action_ends_with_its_episode():
    behaviour, values, held = explorers(2), np.eye(1000)[[[0, 0], [0, 0]]], []
    for _ in range(2000):
        behaviour.begin_episode(1, SEARCHING)
        held.append(behaviour.actions(values, None, np.zeros(2), SEARCHING)[1])
    assert np.count_nonzero(held) == pytest.approx(0.15 * 2000, rel=0.15)
