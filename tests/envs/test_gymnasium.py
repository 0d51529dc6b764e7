import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces as gym_spaces

from qfleet.actors import rollout
from qfleet.agent.networks import QNetwork
from qfleet.core import QfleetError, Spaces
from qfleet.envs import registry
from qfleet.envs.registry import find_spaces
from qfleet.replay.channels import SegmentStore
from qfleet.replay.channels.control import Assignment
from qfleet.replay.transitions import Draw
from tests.helpers import Pipeline, fetch_batch, held_transitions, new_ids, preset_settings

BINARY = gym_spaces.Discrete(2)


class Noise(gymnasium.Env):
    """Random observations, and a reward of 5. Games end, by turns, in each of the two ways."""

    def __init__(self, observation_space, action_space=BINARY):
        self.observation_space, self.action_space = observation_space, action_space
        self.steps = 0

    def reset(self, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        return self.observation_space.sample(), 5, self.steps % 14 == 7, self.steps % 14 == 0, {}


@pytest.fixture
def noise(monkeypatch):
    def settings_for(*spaces, changes=None):
        monkeypatch.setitem(registry._OUR_ENVS, "grid4x3", lambda: Noise(*spaces))
        return preset_settings("grid4x3", changes)

    return settings_for


@pytest.mark.parametrize(
    ("space", "preset", "seen_as"),
    [
        (gym_spaces.Discrete(5, start=-2), "tabular", "5 states"),
        (gym_spaces.Tuple([BINARY, gym_spaces.MultiDiscrete([3, 4])]), "tabular", "24 states"),
        (gym_spaces.Box(-1, 1, (3,), np.float64), "mlp", "3 numbers in double precision"),
        (gym_spaces.Box(-1, 1, ()), "mlp", "1 number"),
        (gym_spaces.Box(0, 1, (4, 2)), "mlp", "4 x 2 numbers"),
        (gym_spaces.Dict(a=BINARY, b=gym_spaces.Box(0, 1, (2,))), "mlp", "4 numbers"),
        (gym_spaces.MultiBinary(17), "mlp", "17 numbers"),
        (gym_spaces.Box(-np.inf, np.inf, (200, 6)), "mlp", "200 x 6 numbers"),
        (gym_spaces.Text(5), "boards", "words"),
        (gym_spaces.Box(0, 1, (7, 7, 3), bool), "boards", "boards of 7 x 7 x 3"),
        (gym_spaces.Box(0, 1e6, (32, 32)), "pixels", "the last 4 pictures of 32 x 32"),
        (gym_spaces.Box(0, 1, (2, 3, 33, 40)), "pixels", "pictures of 2 x 3 x 33 x 40"),
        (
            gym_spaces.Box(0, 255, (84, 84, 1), "u1"),
            "pixels",
            "the last 4 grey pictures of 84 x 84",
        ),
        (
            gym_spaces.Box(0, 255, (130, 64, 3), "u1"),
            "pixels",
            "the last 4 pictures of 65 x 32 x 3 (shrunk 2 times)",
        ),
        (
            gym_spaces.Tuple([gym_spaces.Box(0, 1, (33, 33)), BINARY]),
            "pixels",
            "0 as the last 4 pictures of 33 x 33, 1 as 2 numbers,",
        ),
    ],
    ids=lambda value: str(value)[:20],
)
@pytest.mark.parametrize("resident_bytes", [0, 10**7])
def test_the_learner_gets_what_the_actor_saw(
    noise, tmp_path, address, space, preset, seen_as, resident_bytes
):
    changes = {
        "games": 1,
        "n-steps": 1,
        "replay.segment-steps": 5,
        "replay.resident-bytes": resident_bytes,
    }
    settings = noise(space, changes=changes)
    player, seen, segments = (
        rollout.Rollout(settings, find_spaces(settings), Assignment(0, 1), 0, new_ids()),
        [],
        [],
    )
    for _ in range(28):
        seen.append(player._envs.observations[0].copy())
        segments += player.step(None, 0)
    pipeline = Pipeline(settings, tmp_path, address, actors=0)
    for segment in segments:
        SegmentStore(pipeline.address).push(segment)
    learner = pipeline.stop().learner
    draw = Draw(None, held_transitions(pipeline), np.ones(28), np.zeros(28))
    batch = learner.loader.load(draw, np.zeros((28, 2), int))

    assert (settings.preset, str(learner.dqn.spaces)) == (preset, f"{seen_as} and 2 actions")
    np.testing.assert_array_equal(batch.observations, seen)
    goes_on = np.flatnonzero(np.arange(1, 29) % 7)
    np.testing.assert_array_equal(batch.next_observations[goes_on], np.array(seen)[goes_on + 1])
    assert np.flatnonzero(batch.discounts[:, 0] == 0).tolist() == [6, 20]
    assert batch.returns[:, 0].tolist() == [5] * 28
    assert len(np.unique(seen, axis=0)) > 2


def test_a_time_limit_keeps_the_true_last_observation():
    limited, unlimited = (
        registry.make_envs(
            preset_settings("CartPole-v1", {"episode-steps": steps}), [np.random.SeedSequence(0)]
        )
        for steps in (3, 1000)
    )
    for _ in range(3):
        last, true = limited.step(np.array([0])), unlimited.step(np.array([0]))
    assert last.truncated[0] and not true.truncated[0]
    np.testing.assert_array_equal(last.frames, true.frames)
    assert (limited.observations != last.frames).all()


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        ("CliffWalking-v1", None, 27_000),
        ("MountainCar-v0", None, 200),
        ("MountainCar-v0", 300, 300),
    ],
)
def test_the_time_limit_is_the_one_given_or_the_environments_or_ours(name, given, expected):
    env, steps = registry.make_env(preset_settings(name, {"episode-steps": given})), 1
    env.reset(seed=0)
    while not env.step(0)[3]:
        steps += 1
    assert steps == expected


@pytest.mark.parametrize(
    ("space", "count"),
    [
        (gym_spaces.Discrete(300, start=5), 300),
        (gym_spaces.MultiDiscrete([2, 3]), 6),
        (gym_spaces.MultiBinary(3), 8),
    ],
)
def test_every_action_is_played_and_stored(noise, tmp_path, address, space, count):
    pipeline = Pipeline(noise(BINARY, space, changes={"replay.min-steps": 9000}), tmp_path, address)
    learner = pipeline.run_to(15 * count).stop().learner
    draw = learner.ingest.index.draw(9000, np.random.default_rng(0))
    actions = fetch_batch(SegmentStore(pipeline.address), draw, learner.dqn.spaces).actions
    assert set(actions) == set(range(count))


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        (gym_spaces.Dict(a=gym_spaces.Sequence(BINARY)), "only numbers"),
        (gym_spaces.Box(0, 1, (20_000,)), "the most is 16,384"),
        (gym_spaces.Box(0, 1, (30, 100, 100)), "lower --largest-side"),
    ],
)
def test_an_unsupported_observation_is_named(noise, space, cause):
    with pytest.raises(QfleetError, match=cause):
        registry.find_spaces(noise(space))


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (gym_spaces.Box(0, 255, (96, 64, 3), np.uint8), Spaces(2)),
        (gym_spaces.Box(0, 1, (10, 10, 4), bool), Spaces(2, "vector", 400)),
        (gym_spaces.Box(0, 1, (3,), np.float64), Spaces(2, "vector", 3)),
    ],
)
def test_simple_observations_are_grey_or_flat(noise, space, expected):
    assert registry.find_spaces(noise(space, changes={"observations": "simple"})) == expected


def test_a_number_that_was_still_in_the_warm_up_stays_in_bounds():
    network = QNetwork(preset_settings("CartPole-v1"), Spaces(2, "vector", 1))
    network.fit_inputs(1e-5 * torch.randn(100, 1))
    near, far = network.inputs(torch.tensor([[0.5], [1]]))
    assert 0 < near < far < 15


def test_rewards_are_clipped_on_atari_only(noise):
    for preset in (
        "quick",
        "fleet",
        "nature",
        "apex",
        "rainbow",
        "mlp",
        "tabular",
        "linear",
        "pixels",
    ):
        is_for_atari = preset in ("quick", "fleet", "nature", "apex", "rainbow")
        assert preset_settings("pong", {"preset": preset}).clip_rewards == is_for_atari
        assert not noise(BINARY, changes={"preset": preset}).clip_rewards
