"""What comes out of the replay is what the actor saw."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from qfleet.actors import rollout
from qfleet.core import QfleetError
from qfleet.core.settings import ReplaySettings
from qfleet.envs.atari import AtariEnvs
from qfleet.envs.registry import find_spaces
from qfleet.replay.channels import SegmentStore
from qfleet.replay.channels.connection import DataLost
from qfleet.replay.channels.control import Assignment
from qfleet.replay.index import ReplayIndex
from qfleet.replay.segment import Ending, Segment
from qfleet.replay.transitions import Draw, to_transitions
from tests.helpers import (
    CATCH,
    cut_into_segments,
    fetch_batch,
    fresh,
    new_ids,
    random_frames,
    small_settings,
)

GAMMA = 0.9
ENDINGS = [Ending.TERMINAL, Ending.TIME_LIMIT, Ending.ABANDONED]


def store_and_index(store, segments, *steps_summed):
    """The transitions of the segments, after a trip through Redis."""
    for segment in segments:
        store.push(segment)
    steps = 0
    for delivery in store.deliveries():
        segment = Segment.decode(encoded := store.read([delivery])[0], CATCH)
        rewards = segment.rewards[:, None]
        yield (
            segment,
            to_transitions(segment, len(encoded), rewards, np.array([GAMMA]), *steps_summed),
        )
        store.acknowledge([delivery], steps := steps + segment.new_steps)


def fetch_all(store, transitions):
    held = np.concatenate(transitions)
    return fetch_batch(store, Draw(None, held, np.ones(len(held)), np.zeros(len(held))))


def stack_at(frames, t):
    return np.stack([frames[k] if k >= 0 else 0 * frames[0] for k in range(t - 3, t + 1)])


@settings(max_examples=150)
@given(
    n_steps=st.integers(1, 6),
    spare_steps=st.integers(0, 20),
    length=st.integers(1, 8) | st.integers(1, 60),
    ending=st.sampled_from(ENDINGS),
    early_cuts=st.sets(st.integers(0, 12)),
    longest_steps=st.none() | st.integers(1, 100),
)
def test_transitions_equal_a_naive_reference(
    redis_server, n_steps, spare_steps, length, ending, early_cuts, longest_steps
):
    rng, store = np.random.default_rng(length), SegmentStore(fresh(redis_server))
    frames, rewards = random_frames(length + 1, rng), rng.integers(-3, 4, length).tolist()
    segments = cut_into_segments(
        frames, rewards, ending, n_steps + spare_steps, n_steps, new_ids(), early_cuts
    )
    parts = [part for _, part in store_and_index(store, segments, n_steps, longest_steps)]
    batch = fetch_all(store, parts)
    segment_ends = np.repeat([it.episode_steps for it in segments], list(map(len, parts)))

    assert len(batch.actions) == store.progress().steps == length
    for t in range(length):
        last = (
            min(t + longest_steps, segment_ends[t]) if longest_steps else min(t + n_steps, length)
        )
        expected_return = sum(GAMMA ** (k - t) * rewards[k] for k in range(t, last))
        is_terminal = last == length and ending == Ending.TERMINAL
        assert batch.actions[t] == t % 3
        assert batch.returns[t, 0] == pytest.approx(expected_return, abs=1e-5)
        assert batch.discounts[t, 0] == pytest.approx(0 if is_terminal else GAMMA ** (last - t))
        assert (batch.observations[t] == stack_at(frames, t)).all()
        assert (batch.next_observations[t] == stack_at(frames, last)).all()


def test_stacks_from_a_real_game_equal_what_the_actor_saw(address, monkeypatch):
    episode_steps, n_steps = 50, 3
    games = AtariEnvs("freeway", "sticky", np.array([1]), max_frames=4 * episode_steps)
    monkeypatch.setattr(rollout, "make_envs", lambda *_: games)
    config = small_settings({"env": "freeway", "games": 1, "n-steps": n_steps})
    player, store = (
        rollout.Rollout(config, find_spaces(config), Assignment(0, 1), 0, new_ids()),
        SegmentStore(address),
    )
    seen, segments = [], []
    for _ in range(3 * episode_steps):
        seen.append(games.observations[0].copy())
        segments += player.step(None, 0)
    batch = fetch_all(store, [part for _, part in store_and_index(store, segments, n_steps)])

    np.testing.assert_array_equal(batch.observations, seen)
    for t, next_observation in enumerate(batch.next_observations):
        if t % episode_steps + n_steps < episode_steps:
            np.testing.assert_array_equal(next_observation, seen[t + n_steps])
        else:
            last_acted_on = seen[t - t % episode_steps + episode_steps - 1]
            np.testing.assert_array_equal(next_observation[:3], last_acted_on[1:])
    assert batch.discounts.min() > 0


def test_the_oldest_end_of_the_window_is_whole(address):
    rng, store = np.random.default_rng(0), SegmentStore(address)
    frames = random_frames(201, rng)
    index = ReplayIndex(ReplaySettings(capacity=50), heads=1, max_bytes=10**9)
    segments = cut_into_segments(frames, [0] * 200, Ending.TERMINAL, 16, 3, new_ids())
    for segment, transitions in store_and_index(store, segments, 3):
        store.delete(index.add(segment.id, 1, transitions))
    draw = index.draw(200, rng)

    assert 50 - 16 < len(index) <= 50
    assert set(draw.numbers) == set(range(200 - len(index), 200))
    assert len(address.connect().keys(f"{address.prefix}segment:*")) == index.segments
    for t, observation in zip(draw.numbers, fetch_batch(store, draw).observations, strict=True):
        np.testing.assert_array_equal(observation, stack_at(frames, t))


def test_a_resent_segment_is_stored_and_counted_once(address):
    store, frames = SegmentStore(address), random_frames(11, np.random.default_rng(0))
    first, second = cut_into_segments(frames, [0] * 10, Ending.TERMINAL, 5, 1, new_ids())
    for segments in [first], [first, second], [first], [second]:
        store.push(*segments)
    assert store.read(store.deliveries()) == [first.encode(), second.encode()]
    assert store.progress().steps == 10


def test_missing_frames_are_an_error_and_not_a_batch(address):
    store, frames = SegmentStore(address), random_frames(6, np.random.default_rng(0))
    segments = cut_into_segments(frames, [0] * 5, Ending.TERMINAL, 5, 1, new_ids())
    [(segment, transitions)] = store_and_index(store, segments, 1)
    store.delete([segment.id])
    with pytest.raises(DataLost, match="missing"):
        fetch_all(store, [transitions])


def test_a_segment_of_a_later_format_is_refused(monkeypatch):
    monkeypatch.setattr("qfleet.replay.segment.FORMAT_VERSION", 99)
    frames = random_frames(2, np.random.default_rng(0))
    encoded = cut_into_segments(frames, [0], Ending.TERMINAL, 5, 1, new_ids())[0].encode()
    monkeypatch.undo()
    with pytest.raises(QfleetError, match="format version 99"):
        Segment.decode(encoded, CATCH)
