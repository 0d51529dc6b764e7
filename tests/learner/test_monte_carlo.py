from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qfleet.core.settings import ReplaySettings
from qfleet.exploration.rules import Label
from qfleet.exploration.search import Search
from qfleet.learner.ingest.monte_carlo import MonteCarloTargets
from qfleet.replay.index import ReplayIndex
from qfleet.replay.segment import Ending
from qfleet.replay.transitions import to_transitions
from tests.helpers import (
    Pipeline,
    cut_into_segments,
    every_step,
    held_transitions,
    new_ids,
    preset_settings,
    small_settings,
)

GAMMA, SHARE, LAST_VALUE = 0.9, 0.1, 5.0
GAMMAS = {"gamma": GAMMA, "bonus.gamma": 0.5}


@pytest.mark.parametrize(
    ("is_search", "clips", "rewards_at", "floored_steps"),
    [
        (True, True, {99: 1}, 100),
        (True, True, {9: 1, 10: -2}, 0),
        (False, True, {99: 1}, 0),
        (True, False, {99: 1}, 0),
    ],
)
def test_only_the_way_to_a_searchs_gain_is_imitated(is_search, clips, rewards_at, floored_steps):
    index, gammas = ReplayIndex(ReplaySettings(), 2, 10**9), np.array([GAMMA, 0.5])
    settings = small_settings(GAMMAS | {"clip-rewards": clips})
    targets, search = MonteCarloTargets(settings, index, None), Search(settings, {})
    frames, rewards = np.zeros((501, 84, 84), np.uint8), [rewards_at.get(t, 0) for t in range(500)]
    for segment in cut_into_segments(frames, rewards, Ending.TERMINAL, 64, 3, new_ids()):
        both = np.stack([segment.rewards, np.full_like(segment.rewards, -0.05)], axis=1)
        transitions = to_transitions(segment, len(segment.encode()), both, gammas, 3)
        index.add(segment.id, 1, transitions)
        index.update_priorities(np.arange(index.added), np.zeros(index.added))
        label = search.label(replace(segment, tag=is_search), 0)
        targets.add(segment, 0, both[: len(transitions)], label, gammas)
    expected = np.full((500, 2), -np.inf)
    expected[:floored_steps, 0] = GAMMA ** np.arange(floored_steps)[::-1]
    np.testing.assert_allclose(every_step(index)["bounds"], expected, rtol=1e-5)
    assert (index.get_state()["priorities"][:400] > 0.5).sum() == floored_steps


def test_the_way_to_more_novelty_than_usual_is_imitated():
    index, gammas = ReplayIndex(ReplaySettings(), 2, 10**9), np.array([GAMMA, 0.5])
    frames, rewards = np.zeros((6, 84, 84), np.uint8), np.array([[0] * 5, [-1, -1, -1, 5, -2]]).T
    [segment] = cut_into_segments(frames, [0] * 5, Ending.TERMINAL, 64, 1, new_ids())
    index.add(segment.id, 1, to_transitions(segment, len(segment.encode()), rewards, gammas, 1))
    targets = MonteCarloTargets(small_settings(GAMMAS), index, None)
    label = Search(small_settings(), {}).label(replace(segment, tag=1), 0)
    targets.add(segment, 0, rewards, label, gammas)
    score, novelty = every_step(index)["bounds"].T.tolist()
    assert score == [-np.inf] * 5 and novelty == [-np.inf, -np.inf, 1, 4, -np.inf]


def mixed(episodes, n_steps=1, segment_steps=4, lost=None, capacity=100):
    """The replay's returns and discounts, after episodes of one game as (rewards, ending)."""
    index, gammas = ReplayIndex(ReplaySettings(capacity=capacity), 1, 10**9), np.array([GAMMA])
    settings = small_settings({"gamma": GAMMA, "bonus.beta": 0, "learner.monte-carlo-share": SHARE})
    mixer = MonteCarloTargets(settings, index, lambda it: LAST_VALUE * it.frames[-1, 0, :1])
    segments, ids = [], new_ids()
    for rewards, ending in episodes:
        frames = np.zeros((len(rewards) + 1, 84, 84), np.uint8)
        frames[-1] = 1
        segments += cut_into_segments(frames, rewards, ending, segment_steps, n_steps, ids)
    for number, segment in enumerate(segments):
        if number != lost:
            rewards = segment.rewards[:, None]
            transitions = to_transitions(segment, len(segment.encode()), rewards, gammas, n_steps)
            index.add(segment.id, 1, transitions)
            mixer.add(segment, number, rewards[: len(transitions)], Label(), gammas)
    held = every_step(index)
    return np.stack([held["returns"][:, 0], held["discounts"][:, 0]], axis=1)


def by_definition(rewards, ending, n_steps=1):
    share = 0 if ending == Ending.ABANDONED else SHARE
    for t in range(len(rewards)):
        terms = [GAMMA**k * reward for k, reward in enumerate(rewards[t:])]
        whole = sum(terms) + (ending == Ending.TIME_LIMIT) * GAMMA ** len(terms) * LAST_VALUE
        is_terminal = ending == Ending.TERMINAL and len(terms) <= n_steps
        discount = 0 if is_terminal else GAMMA ** min(n_steps, len(terms))
        yield (1 - share) * sum(terms[:n_steps]) + share * whole, (1 - share) * discount


@given(
    st.lists(
        st.tuples(
            st.lists(st.integers(-1, 1), min_size=1, max_size=20),
            st.sampled_from([Ending.TERMINAL, Ending.TIME_LIMIT, Ending.ABANDONED]),
        ),
        min_size=1,
        max_size=3,
    ),
    st.integers(1, 3),
    st.integers(3, 8),
)
def test_monte_carlo_targets_match_the_definition(episodes, n_steps, segment_steps):
    expected = [row for episode in episodes for row in by_definition(*episode, n_steps)]
    np.testing.assert_allclose(mixed(episodes, n_steps, segment_steps), expected, atol=1e-5)


@pytest.mark.parametrize("lost", [1, 2])
def test_steps_before_a_lost_segment_keep_the_plain_target(lost):
    episode = [1] * 12, Ending.TERMINAL
    whole = list(by_definition(*episode))
    expected = [(1, GAMMA)] * 4 * lost + whole[4 * lost + 4 :] + whole
    np.testing.assert_allclose(mixed([episode, episode], lost=lost), expected, atol=1e-5)


def test_an_episode_longer_than_the_replay_mixes_only_what_is_still_held():
    episode = [1] * 20, Ending.TERMINAL
    expected = list(by_definition(*episode))[-8:]
    np.testing.assert_allclose(mixed([episode], capacity=8), expected, atol=1e-5)


def test_dqn_cts_trains_and_its_mixed_targets_come_back_after_a_stop(tmp_path, address):
    changes = {"preset": "dqn-cts", "games": 2, "replay.min-steps": 200, "replay.capacity": 1000}
    settings = preset_settings("maze", changes | {"replay.ratio": 1, "replay.segment-steps": 16})
    first = Pipeline(settings, tmp_path, address).run_to(260)
    first.learner.dqn.sync_target()  # A time limit's value came from the one before.
    discounts = held_transitions(first.stop())["discounts"]
    assert first.learner.dqn.updates and settings.heads == 1
    assert np.isclose(discounts, 0.9 * 0.99).sum() == 200
    assert np.isclose(discounts, 0.99).sum() == first.learner.ingest.steps - 200
    np.testing.assert_array_equal(
        held_transitions(Pipeline(settings, tmp_path, address).stop()), held_transitions(first)
    )
