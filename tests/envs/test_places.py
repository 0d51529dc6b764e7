import itertools
from collections import defaultdict

import numpy as np
import pytest

from qfleet.envs.atari import AtariEnvs
from qfleet.envs.consoles import ConsoleEnvs
from qfleet.envs.toy import maze


def test_the_maze_can_be_solved_but_not_by_a_random_walk():
    env, chances, arrivals = maze.Maze(), {tuple(maze.START): 1.0}, []
    for _ in range(maze.MOST_STEPS):
        before, chances = chances, defaultdict(float)
        arrivals.append(0)
        for (cell, chance), action in itertools.product(before.items(), range(4)):
            env.cell = cell
            if env.step(action)[2]:
                arrivals[-1] += chance / 4
            else:
                chances[env.cell] += chance / 4
    assert np.flatnonzero(arrivals)[0] + 1 == 44
    assert sum(arrivals) < 1e-11


@pytest.mark.parametrize("rom", ["montezuma_revenge", "breakout"])
def test_a_console_of_its_own_gives_the_vector_environments_frames(rom):
    ours, theirs = (it(rom, "sticky", np.array([3])) for it in (ConsoleEnvs, AtariEnvs))
    rng = np.random.default_rng(0)
    for steps in itertools.count():
        np.testing.assert_array_equal(ours.observations, theirs.observations)
        actions = rng.integers(ours.spaces.num_actions, size=1)
        mine, expected = ours.step(actions), theirs.step(actions)
        assert (mine.rewards, mine.terminated) == (expected.rewards, expected.terminated)
        if mine.terminated:
            assert steps > 100
            break


def test_a_place_in_montezumas_revenge_follows_the_player():
    game = ConsoleEnvs("montezuma_revenge", "sticky", np.array([0]))

    def place_after(action):
        outcomes = [game.step(np.array([game.action_names.index(action)])) for _ in range(3)]
        return np.array(list(outcomes[-1].places[0]))

    start = place_after("NOOP")
    assert start[0] == 1
    assert np.sign(place_after("DOWN") - start).tolist() == [0, 0, 1]
    for _ in range(3):
        place_after("UP")
    assert np.sign(place_after("RIGHT") - start).tolist() == [0, 1, 0]
