"""Where a return ends: after its n rewards, which change over a run, or at a lost life."""

import itertools

import numpy as np
import pytest

from qfleet.core.schedules import horizon
from qfleet.envs.atari import AtariEnvs
from qfleet.envs.consoles import ConsoleEnvs
from qfleet.experiments import Run
from qfleet.replay.segment import Ending
from tests.helpers import (
    Pipeline,
    held_transitions,
    logged_segments,
    preset_settings,
    small_settings,
)

ANNEALED = {
    "horizon.first-n-steps": 8,
    "horizon.first-gamma": 0.6,
    "horizon.anneal-steps": 600,
    "n-steps": 2,
    "gamma": 0.9,
}
NO_UPDATES = {"replay.min-steps": 2000, "games": 1}


def test_n_and_the_discount_move_geometrically_and_novelty_keeps_its_discount():
    found = [horizon(small_settings(ANNEALED), steps) for steps in (0, 300, 600, 10**9)]
    assert [n for n, _ in found] == [8, 4, 2, 2]
    expected = [[gamma, 0.97] for gamma in (0.6, 0.8, 0.9, 0.9)]
    np.testing.assert_allclose([gammas for _, gammas in found], expected)


def test_each_step_keeps_the_horizon_of_its_time_through_a_resume(tmp_path, address):
    settings = small_settings(ANNEALED | NO_UPDATES | {"env": "pong"})
    before = held_transitions(Pipeline(settings, tmp_path, address).run_to(700).stop())
    after = held_transitions(Pipeline(settings, tmp_path, address).stop())
    np.testing.assert_array_equal(after, before)
    n = before["next_frame"] - before["frame"]
    assert (n[0], n[300], n[650]) == (8, 4, 2)
    assert before["discounts"][[0, 650], 0] == pytest.approx([0.614**8, 0.9**2], rel=0.02)


@pytest.mark.parametrize("make", [AtariEnvs, ConsoleEnvs])
def test_each_lost_life_is_told_once_and_a_new_game_loses_none(make):
    envs, fire, told = make("breakout", "sticky", np.arange(2)), np.array([1, 0]), []
    for _ in range(2):
        while not (outcome := envs.step(fire)).terminated[0]:
            told += outcome.lost_lives
    assert told == [0] * 8


@pytest.mark.parametrize(("life_is_terminal", "ends"), [(True, 5), (False, 1)])
def test_a_lost_life_ends_returns_but_no_game(tmp_path, address, life_is_terminal, ends):
    changes = NO_UPDATES | {"env": "breakout", "life-is-terminal": life_is_terminal}
    pipeline = Pipeline(small_settings(changes), tmp_path, address).run_to(700).stop()
    game, segments = Run(tmp_path).episodes()[0], logged_segments(pipeline.folder)
    segments = segments[: [it.ending for it in segments].index(Ending.TERMINAL) + 1]
    assert game["length"] == sum(it.new_steps for it in segments)
    assert game["score"] == sum(it.rewards[it.carried_steps :].sum() for it in segments)
    discounts = held_transitions(pipeline)["discounts"][: game["length"], 0]
    assert (discounts == 0).sum() == 3 * ends
    for earlier, later in itertools.pairwise(segments):
        if not later.carried_steps:
            np.testing.assert_array_equal(later.frames[:4], earlier.last_observation)


@pytest.mark.parametrize(
    ("env", "given", "n", "gamma", "bins"),
    [
        ("pong", {}, 8, 0.97, 41),
        ("pong", {"n-steps": 1}, 1, 0.97, 41),
        ("pong", {"gamma": 0.9}, 8, 0.9, 41),
        ("pong", {"gamma": 0.9, "horizon.first-gamma": 0.5}, 8, 0.5, 41),
        ("pong", {"replay.segment-steps": 4}, 4, 0.97, 41),
        ("pong", {"learner.loss": "huber"}, 8, 0.97, 1),
        ("pong", {"network.atoms": 51}, 8, 0.97, 1),
        ("pong", {"clip-rewards": False}, 3, 0.99, 1),
        ("CartPole-v1", {"preset": "quick"}, 3, 0.99, 1),
    ],
)
def test_the_recipe_gives_way_to_what_the_user_sets(env, given, n, gamma, bins):
    settings = preset_settings(env, given)
    first_n, gammas = horizon(settings, 0)
    assert (first_n, gammas[0], settings.network.bins) == (n, pytest.approx(gamma), bins)
