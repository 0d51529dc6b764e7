import ale_py
import numpy as np
import pytest

from qfleet.core import QfleetError, Settings
from qfleet.envs.atari import AtariEnvs
from qfleet.envs.names import resolve
from qfleet.envs.registry import make_envs, most_frames
from tests.helpers import small_settings


@pytest.mark.parametrize(
    ("spelling", "expected"),
    [
        ("pong", ("pong", None)),
        (" Pong ", ("pong", None)),
        ("ALE/Pong-v5", ("pong", "sticky")),
        ("PongNoFrameskip-v4", ("pong", "classic")),
        ("PongDeterministic-v0", ("pong", "sticky")),
        ("MontezumaRevenge", ("montezuma_revenge", None)),
        ("Montezuma's Revenge", ("montezuma_revenge", None)),
        ("Ms. Pac-Man", ("ms_pacman", None)),
        ("Q*bert", ("qbert", None)),
        ("cartpole", ("CartPole-v1", None)),
        ("CartPole-v0", ("CartPole-v0", None)),
        ("Blackjack-v1", ("Blackjack-v1", None)),
        ("blackjack", ("blackjack", None)),
        ("./worlds/maze.py:make", ("worlds.maze:make", None)),
    ],
)
def test_spellings(spelling, expected):
    assert resolve(spelling) == expected


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("pnog", "pong"),
        ("montezuma", "montezuma_revenge"),
        ("Brekout-v4", "breakout"),
        ("CartPole-v9", "CartPole-v1"),
        ("Cartpol", "CartPole-v1"),
    ],
)
def test_an_unknown_game_gets_the_nearest_names(typed, meant):
    with pytest.raises(QfleetError, match=meant):
        resolve(typed)


@pytest.mark.parametrize("spelling", ["pong", "ALE/Pong-v5", "PongNoFrameskip-v4"])
def test_a_step_is_four_frames_however_the_game_is_named(spelling):
    games = make_envs(small_settings({"env": spelling}), [np.random.SeedSequence(0)])
    games.step(np.array([0]))
    assert games._env.step(np.array([0]))[-1]["episode_frame_number"] == 8


def test_rewards_are_the_emulators_own_and_a_game_has_all_its_lives():
    emulator = ale_py.ALEInterface()
    emulator.setFloat("repeat_action_probability", 0)
    emulator.loadROM(str(ale_py.roms.get_rom_path("space_invaders")))
    emulator.reset_game()
    fire, expected_score = emulator.getMinimalActionSet()[1], 0
    while not emulator.game_over():
        expected_score += emulator.act(fire)

    # With one action throughout, stickiness can only delay the very first press.
    games, scores = AtariEnvs("space_invaders", "sticky", np.arange(1)), []
    while not (outcome := games.step(np.array([1]))).terminated[0]:
        scores.append(outcome.rewards[0])
    assert sum(scores) + outcome.rewards[0] == expected_score
    assert len(scores) == pytest.approx(emulator.getEpisodeFrameNumber() / 4, abs=1)
    assert max(scores) > 1


def test_a_policy_that_never_fires_ends_at_the_time_limit_which_is_108000_frames():
    assert most_frames(Settings("breakout")) == 108_000
    games, steps = (
        make_envs(Settings("breakout", episode_steps=1000), [np.random.SeedSequence(0)]),
        1,
    )
    while not (outcome := games.step(np.array([0]))).truncated[0]:
        assert not outcome.terminated[0]
        steps += 1
    assert steps == 1000
    assert not games.observations[0, :3].any()


def test_a_time_limit_gives_the_true_last_frame():
    limited = AtariEnvs("freeway", "sticky", np.arange(1), max_frames=40)
    unlimited = AtariEnvs("freeway", "sticky", np.arange(1))
    for _ in range(10):
        last, true = limited.step(np.array([1])), unlimited.step(np.array([1]))
    assert last.truncated[0] and not true.truncated[0]
    np.testing.assert_array_equal(last.frames, true.frames)


def test_classic_varies_the_start_and_sticky_varies_the_actions():
    def distinct(games):
        return len({observation.tobytes() for observation in games.observations})

    assert distinct(AtariEnvs("freeway", "classic", np.arange(4))) > 1
    sticky = AtariEnvs("freeway", "sticky", np.arange(4))
    assert distinct(sticky) == 1
    for action in [1, 1, 0] * 10:
        sticky.step(np.full(4, action))
    assert distinct(sticky) > 1
