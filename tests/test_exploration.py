"""The bonus, the explorers, Monte Carlo returns, and the pictures of it all."""

import io
import itertools
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from qfleet.actors.rollout import Rollout
from qfleet.cli.main import main
from qfleet.core.checkpoints import load_checkpoint
from qfleet.core.settings import BonusSettings, ReplaySettings
from qfleet.envs.atari import AtariEnvs
from qfleet.envs.consoles import ConsoleEnvs
from qfleet.envs.toy import maze
from qfleet.exploration.bonus import BonusScorer
from qfleet.exploration.counts.cts import CTS, to_symbols
from qfleet.exploration.explorers import EzGreedy, ReturnThenExplore, novelty_weight
from qfleet.exploration.pictures import heat_map
from qfleet.exploration.search import Search
from qfleet.learner.dqn import DQN
from qfleet.learner.ingest.monte_carlo import MonteCarloTargets
from qfleet.replay.channels.control import Assignment
from qfleet.replay.channels.store import SegmentStore
from qfleet.replay.index import ReplayIndex
from qfleet.replay.segment import Ending
from qfleet.replay.transitions import to_transitions
from tests.commands import write_documented_files
from tests.helpers import (
    CATCH,
    CPU,
    Pipeline,
    cut_into_segments,
    logged_segments,
    new_ids,
    preset_settings,
    random_batch,
    random_frames,
    small_settings,
    update,
)

GAMMA, SHARE, LAST_VALUE = 0.9, 0.1, 5.0
GAMMAS = {"gamma": GAMMA, "bonus.gamma": 0.5}


def test_most_games_explore_where_rewards_are_sparse_and_few_where_they_are_dense():
    sparse, dense = ([novelty_weight(n, 16, it) for n in range(16)] for it in (True, False))
    assert np.flatnonzero(np.array(sparse) == 0).tolist() == [0, 8]
    assert np.flatnonzero(dense).tolist() == [1, 9]
    assert max(sparse) == 1


@pytest.mark.parametrize(("env", "explorers"), [("catch", 1), ("maze", 7)])
def test_the_learner_gives_games_their_roles_also_on_a_resume(tmp_path, address, env, explorers):
    settings = small_settings({"env": env, "games": 8})
    folder = Pipeline(settings, tmp_path, address).run_to(1600).stop().folder
    before = logged_segments(folder)
    Pipeline(settings, tmp_path, address).run_to(1900).stop()
    for segments in before, logged_segments(folder)[len(before) :][::-1]:
        weights = {segment.game: segment.novelty_weight for segment in segments}
        assert np.count_nonzero(list(weights.values())) == explorers


def test_explorers_rewards_do_not_end_a_search():
    search, frames = Search(small_settings()), np.zeros((17, 84, 84), np.uint8)
    [rich] = cut_into_segments(frames, [1] * 16, Ending.TERMINAL, 16, 3, new_ids())
    search.follow(replace(rich, novelty_weight=1), 0)
    assert search.is_on
    search.follow(rich, 1)
    assert not search.is_on


def test_a_dash_holds_one_random_action_for_a_heavy_tailed_time():
    dashes, weights = EzGreedy(3, 10**9, np.random.default_rng(0)), np.array([0, 0.1**0.5, 1])
    scorer, timid, bold = np.array(
        [dashes.override(np.full(3, -1), weights) for _ in range(30_000)]
    ).T
    assert (scorer == -1).all()
    timid_steps, steps = (np.unique(it[it >= 0], return_counts=True)[1] for it in (timid, bold))
    assert len(timid_steps) / (len(timid_steps) + (timid < 0).sum()) == pytest.approx(0.015, 0.2)
    zeta = 6 / np.pi**2 / np.array([1, 4, 9])
    np.testing.assert_allclose(np.bincount(steps)[1:4] / len(steps), zeta, atol=0.03)
    assert steps.max() == 30


def test_a_trail_ends_at_one_of_the_gains_that_a_game_beside_it_has_reached():
    trails = ReturnThenExplore(100, np.random.default_rng(0))

    def warm_steps(rewards_at, games=100):
        warm = np.zeros(100, int)
        for step in range(500):
            warm += ~trails.are_cold
            trails.note(rewards_at.get(step, 0) * (np.arange(100) < games))
        for game in range(100):
            trails.begin_episode(game)
        return set(warm.tolist())

    assert warm_steps({9: 1, 19: -1, 29: 1}, games=1) == {0}
    assert warm_steps({9: 1, 19: -1, 29: 1, 39: 1}) == {10, 30}
    assert warm_steps({}) == {200}
    warm_steps({})
    assert warm_steps({}) == {0}


@pytest.mark.parametrize(("has_gained", "actions"), [(True, {0}), (False, {0, 1, 2, 3})])
def test_an_explorer_on_a_warm_trail_plays_for_score_alone(has_gained, actions):
    changes = {"env": "maze", "games": 2, "epsilon.end": 0}
    rollout = Rollout(small_settings(changes), Assignment(0, 1), 0, new_ids())
    rollout._trails.note(np.array([has_gained, 0]))
    for game in range(2):
        rollout._trails.begin_episode(game)
    policy = SimpleNamespace(head_values=lambda _: np.tile([[1, 0, 0, 0], [0, 9, 0, 0]], (2, 1, 1)))
    segments = [it for _ in range(maze.MOST_STEPS) for it in rollout.step(policy, 10**6)]
    played = np.concatenate([it.actions for it in segments if it.game == 1])
    assert set(played) <= actions and np.bincount(played).argmax() == (0 if has_gained else 1)


@pytest.mark.parametrize(("is_searching", "action"), [(True, 1), (False, 0)])
def test_a_searcher_with_the_gains_that_it_wanted_plays_for_novelty_alone(is_searching, action):
    changes = {"env": "maze", "games": 2, "epsilon.end": 0}
    rollout = Rollout(small_settings(changes), Assignment(0, 1), 0, new_ids(), is_searching)
    rollout._trails._wanted_gains[:] = rollout._trails._gains[:] = 1
    policy = SimpleNamespace(head_values=lambda _: np.tile([[9, 0, 0, 0], [0, 1, 0, 0]], (2, 1, 1)))
    segments = [it for _ in range(maze.MOST_STEPS) for it in rollout.step(policy, 10**6)]
    played = [np.concatenate([it.actions for it in segments if it.game == n]) for n in range(2)]
    assert [np.bincount(it).argmax() for it in played] == [0, action]


def test_a_dash_ends_with_its_episode():
    rollout = Rollout(small_settings({"env": "maze", "games": 2}), Assignment(0, 1), 0, new_ids())
    rollout._dashes._steps_left[:] = 1000
    for step in range(maze.MOST_STEPS):
        assert rollout._dashes._steps_left.all(), step
        rollout.step(None, 0)
    assert not rollout._dashes._steps_left.any()


def test_novelty_learns_most_from_a_searchs_new_steps_which_are_not_shifted(tmp_path, address):
    changes = {"env": "maze", "games": 2, "learner.batch-size": 256, "learner.shift-pixels": 4}
    pipeline = Pipeline(small_settings(changes), tmp_path, address).run_to(600)
    numbers, prepared = pipeline.learner._trainer._prefetch(0).result()
    batch, index = prepared.batch, pipeline.learner.ingest.index
    explored = [it.id.sequence for it in logged_segments(pipeline.stop().folder) if it.game == 1]
    is_explorers = np.isin(index._transitions["sequence"][numbers], explored)
    score, novelty = batch.head_weights.numpy().T
    assert (score == 1).all()
    assert np.allclose(novelty[~is_explorers], 0.05) and batch.shifts[~is_explorers].any()
    assert not batch.shifts[is_explorers].any()
    by_arrival = novelty[is_explorers][np.argsort(numbers[is_explorers])]
    assert (np.diff(by_arrival) >= 0).all()
    assert 0 < by_arrival[0] < 0.03 and by_arrival[-1] > 0.25


def test_a_searchs_steps_sum_more_rewards_than_the_others(tmp_path, address):
    pipeline = Pipeline(small_settings({"env": "maze", "games": 2}), tmp_path, address)
    held = pipeline.run_to(600).stop().learner.ingest.index._transitions[:500]
    summed_steps = held["next_frame"] - held["frame"]
    assert summed_steps[held["is_search"]].max() == 9
    assert summed_steps[~held["is_search"]].max() == 3


def shifts_any(pipeline):
    ingest = pipeline.learner.ingest
    transitions = ingest.index.draw(64, np.random.default_rng(0)).transitions
    return not ingest.search.needs_exact_positions(transitions).all()


def push_rewards(pipeline, count):
    frames = random_frames(count + 1, np.random.default_rng(0))
    [rich] = cut_into_segments(frames, [1] * count, Ending.TERMINAL, 16, 3, new_ids())
    SegmentStore(pipeline.address).push(rich)


def test_explorers_steps_are_no_search_where_rewards_are_dense(tmp_path, address):
    pipeline = Pipeline(small_settings(), tmp_path, address).run_to(600).stop()
    assert any(it.novelty_weight for it in logged_segments(pipeline.folder)[-20:])
    assert not pipeline.learner.ingest.index._transitions["is_search"][200:].any()
    assert shifts_any(pipeline)


def test_a_resumed_search_knows_of_the_steps_that_have_left_the_replay(tmp_path, address):
    settings = small_settings({"env": "maze", "games": 2, "replay.capacity": 500})
    pipeline = Pipeline(settings, tmp_path, address).run_to(1000).stop()
    for log in pipeline.folder.replay.glob("*.log"):
        log.unlink()
    pipeline = Pipeline(settings, tmp_path, address)
    push_rewards(pipeline, 2)
    newest = pipeline.run_to(1300).stop().learner.ingest.index._transitions["is_search"][:300]
    assert newest.any() and shifts_any(pipeline)


@pytest.mark.parametrize("beta", [0.05, 0])
def test_shifts_end_for_good_when_a_search_finds_dense_rewards(tmp_path, address, beta):
    settings = small_settings(
        {"env": "maze", "games": 2, "bonus.beta": beta, "replay.capacity": 500}
    )
    pipeline = Pipeline(settings, tmp_path, address).run_to(600)
    assert shifts_any(pipeline)
    push_rewards(pipeline, 16)
    assert shifts_any(pipeline.run_to(1100).stop()) == (not beta)
    for log in pipeline.folder.replay.glob("*.log"):  # As if the rewards had been pruned since.
        log.unlink()
    assert shifts_any(Pipeline(settings, tmp_path, address).run_to(1300).stop()) == (not beta)


@pytest.mark.parametrize("is_saved", [True, False])
def test_a_search_that_has_succeeded_is_drawn_no_more(tmp_path, address, is_saved):
    def drawn_sequences(pipeline):
        draw = pipeline.learner.ingest.index.draw(4096, np.random.default_rng(0))
        return set(draw.transitions["sequence"][draw.numbers < 500].tolist())

    settings = small_settings({"env": "maze", "games": 2})
    pipeline = Pipeline(settings, tmp_path / "run", address).run_to(600)
    pipeline.learner.save()
    shutil.copytree(pipeline.folder.checkpoints, tmp_path / "before")
    before = drawn_sequences(pipeline)
    push_rewards(pipeline, 16)
    pipeline.run_to(800).stop()
    scored = {it.id.sequence for it in logged_segments(pipeline.folder) if it.game == 0}
    assert drawn_sequences(pipeline) == before & scored != before
    if not is_saved:
        shutil.rmtree(pipeline.folder.checkpoints)
        shutil.copytree(tmp_path / "before", pipeline.folder.checkpoints)
    resumed = Pipeline(settings, tmp_path / "run", address).run_to(900).stop()
    assert drawn_sequences(resumed) == before & scored


@pytest.mark.parametrize("ending", ["stop", "kill"])
@pytest.mark.parametrize("rewarded_at", [100, 600], ids=["a pause", "success"])
def test_a_resume_labels_each_step_as_it_was_when_it_arrived(
    tmp_path, address, ending, rewarded_at
):
    settings = small_settings({"env": "maze", "games": 2, "replay.ratio": 0.1})
    pipeline = Pipeline(settings, tmp_path, address).run_to(rewarded_at)
    push_rewards(pipeline, 3)
    pipeline.run_to(900).learner.save()
    ingest = getattr(pipeline.run_to(1800), ending)().learner.ingest
    assert ingest.search.is_on == (rewarded_at == 100)
    resumed = Pipeline(settings, tmp_path, address).stop().learner.ingest
    before, after = (it.index._transitions[: ingest.index.added] for it in (ingest, resumed))
    assert before["is_search"].any()
    np.testing.assert_array_equal(after, before)


def test_a_step_of_no_relevance_to_novelty_moves_neither_the_network_nor_its_priority():
    def result(novelty_return, head_weights):
        batch = random_batch()
        batch.returns[:, 1], batch.head_weights[:, 1] = novelty_return, head_weights
        found = update(DQN(small_settings(), CATCH, CPU), batch)
        return [found.gradient_norm.item(), *found.td_errors]

    assert result(0, head_weights=0) == result(5, head_weights=0)
    assert result(0, head_weights=1) != result(5, head_weights=1)


def test_score_bootstraps_from_the_target_and_novelty_from_the_online_network():
    dqn, batch = DQN(small_settings({"network.dueling": False}), CATCH, CPU), random_batch(2)
    with torch.no_grad():
        for network, value in (dqn.online, 1), (dqn.target, 2):
            network.output.weight.zero_()
            network.output.bias[:] = value
    batch.returns[:], batch.bounds[:, 0] = 0, torch.tensor([1, 3])
    np.testing.assert_allclose(dqn._targets(dqn.prepare(batch))[0], [[1.8, 0.9], [3, 0.9]])


def test_with_a_distribution_too_novelty_bootstraps_from_the_online_network():
    settings = small_settings({"network.dueling": False, "network.atoms": 3})
    dqn, batch = DQN(settings, CATCH, CPU), random_batch(1)
    with torch.no_grad():
        for network, logits in (dqn.online, [99.0, 0, 0]), (dqn.target, [0, 0, 99.0]):
            network.output.weight.zero_()
            network.output.bias[:] = torch.tensor(logits).repeat(2 * 3)
    batch.returns[:], batch.discounts[:] = 0, 1
    found = dqn._targets(dqn.prepare(batch))[0]
    np.testing.assert_allclose(found, [[[0, 0, 1], [1, 0, 0]]], atol=1e-6)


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
    targets = MonteCarloTargets(small_settings(GAMMAS | {"clip-rewards": clips}), index, None)
    frames, rewards = np.zeros((501, 84, 84), np.uint8), [rewards_at.get(t, 0) for t in range(500)]
    for segment in cut_into_segments(frames, rewards, Ending.TERMINAL, 64, 3, new_ids()):
        both = np.stack([segment.rewards, np.full_like(segment.rewards, -0.05)], axis=1)
        transitions = to_transitions(segment, len(segment.encode()), both, gammas, 3)
        index.add(segment.id, 1, transitions)
        index.update_priorities(np.arange(index.added), np.zeros(index.added))
        targets.add(segment, 0, both[: len(transitions)], is_search)
    expected = np.full((500, 2), -np.inf)
    expected[:floored_steps, 0] = GAMMA ** np.arange(floored_steps)[::-1]
    np.testing.assert_allclose(index._transitions["bounds"][:500], expected, rtol=1e-5)
    assert (index.get_state()["priorities"][:400] > 0.5).sum() == floored_steps


def test_the_way_to_more_novelty_than_usual_is_imitated():
    index, gammas = ReplayIndex(ReplaySettings(), 2, 10**9), np.array([GAMMA, 0.5])
    frames, rewards = np.zeros((6, 84, 84), np.uint8), np.array([[0] * 5, [-1, -1, -1, 5, -2]]).T
    [segment] = cut_into_segments(frames, [0] * 5, Ending.TERMINAL, 64, 1, new_ids())
    index.add(segment.id, 1, to_transitions(segment, len(segment.encode()), rewards, gammas, 1))
    targets = MonteCarloTargets(small_settings(GAMMAS), index, None)
    targets.add(segment, 0, rewards, is_search=True)
    score, novelty = index._transitions["bounds"][:5].T.tolist()
    assert score == [-np.inf] * 5 and novelty == [-np.inf, -np.inf, 1, 4, -np.inf]


def test_the_separate_heads_bonus_averages_beta_however_large_the_counts():
    frames = random_frames(65, np.random.default_rng(0))
    [segment] = cut_into_segments(frames, [0] * 64, Ending.TERMINAL, 64, 1, new_ids())
    counts = np.repeat([1.0, 4.0], 32)
    for scale in 1e2, 1e8:
        bonuses = BonusScorer(BonusSettings(), CATCH).bonuses(segment, scale * counts)
        np.testing.assert_allclose(bonuses, np.repeat([0.05 * 4 / 3, 0.05 * 2 / 3], 32), rtol=1e-3)


@pytest.mark.parametrize(("head", "paid"), [("separate", [0, 3]), ("shared", [0, 1, 2, 3, 4])])
def test_a_repeated_frame_earns_nothing_except_under_the_papers_rule(head, paid):
    frames = random_frames(3, np.random.default_rng(0))[[0, 1, 1, 0, 2, 1]]
    [segment] = cut_into_segments(frames, [0] * 5, Ending.TERMINAL, 64, 1, new_ids())
    scorer = BonusScorer(BonusSettings(head=head), CATCH)
    assert np.flatnonzero(scorer.bonuses(segment, scorer.count(segment))).tolist() == paid


def mixed(episodes, n_steps=1, segment_steps=4, lost=None, capacity=100):
    """The replay's returns and discounts, after episodes of one game as (rewards, ending)."""
    index, gammas = ReplayIndex(ReplaySettings(capacity=capacity), 1, 10**9), np.array([GAMMA])
    settings = small_settings({"gamma": GAMMA, "bonus.beta": 0, "learner.monte-carlo-share": SHARE})
    mixer = MonteCarloTargets(settings, index, lambda it: LAST_VALUE * it[-1, 0, :1])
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
            mixer.add(segment, number, rewards[: len(transitions)], is_search=False)
    # With equal priorities, a draw of the window's size takes each transition once.
    draw = index.draw(len(index), np.random.default_rng(0))
    held = draw.transitions[np.argsort(draw.numbers)]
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
    def held(pipeline):
        return pipeline.learner.ingest.index._transitions

    changes = {"preset": "dqn-cts", "games": 2, "replay.min-steps": 200, "replay.capacity": 1000}
    settings = preset_settings("maze", changes | {"replay.ratio": 1, "replay.segment-steps": 16})
    first = Pipeline(settings, tmp_path, address).run_to(260)
    first.learner.dqn.sync_target()  # A time limit's value came from the one before.
    discounts = held(first.stop())["discounts"]
    assert first.learner.dqn.updates and settings.heads == 1
    assert np.isclose(discounts, 0.9 * 0.99).sum() == 200
    assert np.isclose(discounts, 0.99).sum() == first.learner.ingest.steps - 200
    np.testing.assert_array_equal(held(Pipeline(settings, tmp_path, address).stop()), held(first))


def test_the_documented_density_model_counts_each_frame_once_across_resumes(qfleet, address):
    write_documented_files("exploration.md")
    changes = {"bonus.model": "my_density:PixelCounts", "games": 4, "replay.segment-steps": 16}
    settings = preset_settings("maze", changes)
    Pipeline(settings, Path("run"), address).run_to(200).stop()
    Pipeline(settings, Path("run"), address).run_to(400).kill()
    last = Pipeline(settings, Path("run"), address).stop()
    counts = load_checkpoint(last.folder).groups["counts"]["counts"]
    np.testing.assert_allclose(counts.sum(axis=1), 1 + last.learner.ingest.steps)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("return before, after", "return before, [1.0] * len(after)", "log-probability"),
        ('{"counts": self.counts}', '{"counts": object()}', "saving the state"),
        ('state["counts"]', 'state["count"]', "KeyError"),
    ],
)
def test_a_broken_density_model_is_refused_before_the_run(qfleet, capsys, old, new, expected):
    write_documented_files("exploration.md")
    (file := Path("my_density.py")).write_text(file.read_text().replace(old, new))
    assert main(["train", "maze", "--run", "run", "--bonus.model", "my_density:PixelCounts"]) == 1
    [message] = capsys.readouterr().err.splitlines()
    assert expected in message and not Path("run").exists()


def test_the_maze_can_be_solved_but_not_by_a_random_walk():
    cells, chances = np.argwhere(maze.CELLS != "#"), np.where(maze.CELLS == "S", 1.0, 0)
    arrivals = []
    for _ in range(maze.MOST_STEPS):
        before, chances = chances[*cells.T], np.zeros_like(chances)
        for action in range(4):
            np.add.at(chances, tuple(maze.moved(cells, action).T), before / 4)
        arrivals.append(chances[maze.CELLS == "G"].item())
        chances[maze.CELLS == "G"] = 0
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
        return outcomes[-1].places[0].astype(int)

    start = place_after("NOOP")
    assert start[0] == 1
    assert np.sign(place_after("DOWN") - start).tolist() == [0, 0, 1]
    for _ in range(3):
        place_after("UP")
    assert np.sign(place_after("RIGHT") - start).tolist() == [0, 1, 0]


def test_the_surprise_map_marks_the_pixels_that_changed():
    frames = np.zeros((21, 84, 84), np.uint8)
    frames[-1, 10:12, 60:62] = 255
    (model := CTS(threads=2)).update(to_symbols(frames))
    probabilities = model.last_probabilities(20)
    assert np.argwhere(probabilities < 0.1).tolist() == [[5, 30]]


def test_the_heat_map_is_brighter_where_visits_are_more():
    picture = heat_map(np.array([[0, 0, 0], [0, 1, 0]]), np.array([1, 100])).sum(axis=2)
    assert picture[60, 120] > picture[60, 40] > picture[140, 40] == 0


def test_places_outlast_a_kill_and_reach_tensorboard(tmp_path, address):
    settings = small_settings({"env": "maze"})
    Pipeline(settings, tmp_path, address).run_to(300).stop()
    Pipeline(settings, tmp_path, address).run_to(500).kill()
    last = Pipeline(settings, tmp_path, address).run_to(700).stop()
    logged = np.concatenate([segment.places for segment in logged_segments(last.folder)])
    places = last.learner.ingest.places
    assert len(places) == len(np.unique(logged, axis=0)) > 20
    assert places.get_state()["visits"].sum() == last.learner.ingest.steps

    events = EventAccumulator(str(last.folder.tensorboard)).Reload()
    assert events.Scalars("exploration/places")[-1].value == len(places)
    for tag in "most_novel_frames", "heat_map":
        encoded = events.Images(f"exploration/{tag}")[-1].encoded_image_string
        assert len(Image.open(io.BytesIO(encoded)).getcolors(2**16)) > 3
