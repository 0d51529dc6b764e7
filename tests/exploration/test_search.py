import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from qfleet.exploration.search import SEARCH, Search
from qfleet.learner.dqn import DQN
from qfleet.learner.losses import td_targets
from qfleet.learner.losses.categorical import categorical_loss
from qfleet.replay.channels import SegmentStore
from qfleet.replay.segment import Ending
from tests.helpers import (
    CATCH,
    CPU,
    Pipeline,
    cut_into_segments,
    held_transitions,
    logged_segments,
    new_ids,
    random_batch,
    random_frames,
    small_settings,
    update,
)


@pytest.mark.parametrize(("env", "count"), [("catch", 1), ("maze", 7)])
def test_the_learner_gives_environments_their_roles_also_on_a_resume(tmp_path, address, env, count):
    settings = small_settings({"env": env, "games": 8})
    folder = Pipeline(settings, tmp_path, address).run_to(1600).stop().folder
    before = logged_segments(folder)
    Pipeline(settings, tmp_path, address).run_to(1900).stop()
    for segments in before, logged_segments(folder)[len(before) :][::-1]:
        weights = {segment.env: segment.tag for segment in segments}
        assert np.count_nonzero(list(weights.values())) == count


def test_explorers_rewards_do_not_end_a_search():
    search, frames = Search(small_settings(), {}), np.zeros((17, 84, 84), np.uint8)
    [rich] = cut_into_segments(frames, [1] * 16, Ending.TERMINAL, 16, 3, new_ids())
    search.follow(replace(rich, tag=1), 0)
    assert search.is_on
    search.follow(rich, 1)
    assert not search.is_on


def test_a_search_is_slower_to_begin_than_to_end():
    search = Search(small_settings({"bonus.patience-steps": 2000}), {})
    frames = np.zeros((101, 84, 84), np.uint8)

    def is_on_after(*rewards_in_100_steps):
        for count in rewards_in_100_steps:
            rewards = [1] * count + [0] * (100 - count)
            [segment] = cut_into_segments(frames, rewards, Ending.TERMINAL, 100, 3, new_ids())
            search.follow(segment, 0)
        return search.is_on

    assert not is_on_after(1, *[0] * 18)
    assert is_on_after(0)
    assert is_on_after(9)
    assert not is_on_after(2)


def drawn(pipeline):
    ingest = pipeline.learner.ingest
    return ingest.rules, ingest.index.draw(256, np.random.default_rng(0))


def test_novelty_learns_most_from_a_searchs_new_steps_which_are_not_shifted(tmp_path, address):
    pipeline = Pipeline(small_settings({"env": "maze", "games": 2}), tmp_path, address)
    rules, draw = drawn(pipeline.run_to(600).stop())
    explored = [it.id.sequence for it in logged_segments(pipeline.folder) if it.env == 1]
    is_explorers = np.isin(draw.transitions["sequence"], explored)
    score, novelty = (
        pipeline.learner.loader.load(draw, np.zeros((256, 2), int)).head_weights.numpy().T
    )
    assert (score == 1).all() and np.allclose(novelty[~is_explorers], 0.01)
    np.testing.assert_array_equal(rules.may_shift(draw), ~is_explorers)
    by_arrival = novelty[is_explorers][np.argsort(draw.numbers[is_explorers])]
    assert (np.diff(by_arrival) >= 0).all()
    assert 0 < by_arrival[0] < 0.006 and by_arrival[-1] > 0.05


def test_a_searchs_steps_sum_more_rewards_than_the_others(tmp_path, address):
    pipeline = Pipeline(small_settings({"env": "maze", "games": 2}), tmp_path, address)
    held = held_transitions(pipeline.run_to(600).stop())
    summed_steps = held["next_frame"] - held["frame"]
    assert [summed_steps[held["label"] == label].max() for label in (SEARCH, 0)] == [9, 3]


def shifts_any(pipeline):
    rules, draw = drawn(pipeline)
    return rules.may_shift(draw).any()


def push_rewards(pipeline, count):
    frames = random_frames(count + 1, np.random.default_rng(0))
    [rich] = cut_into_segments(frames, [1] * count, Ending.TERMINAL, 16, 3, new_ids())
    SegmentStore(pipeline.address).push(rich)


def test_explorers_steps_are_no_search_where_rewards_are_dense(tmp_path, address):
    pipeline = Pipeline(small_settings(), tmp_path, address).run_to(600).stop()
    assert any(it.tag for it in logged_segments(pipeline.folder)[-20:])
    assert not held_transitions(pipeline)["label"][200:].any()
    assert shifts_any(pipeline)


def test_a_resumed_search_knows_of_the_steps_that_have_left_the_replay(tmp_path, address):
    settings = small_settings({"env": "maze", "games": 2, "replay.capacity": 500})
    pipeline = Pipeline(settings, tmp_path, address).run_to(1000).stop()
    for log in pipeline.folder.replay.glob("*.log"):
        log.unlink()
    pipeline = Pipeline(settings, tmp_path, address)
    push_rewards(pipeline, 2)
    newest = held_transitions(pipeline.run_to(1300).stop())["label"][-200:]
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
    scored = {it.id.sequence for it in logged_segments(pipeline.folder) if it.env == 0}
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
    getattr(pipeline.run_to(1800), ending)()
    assert pipeline.learner.ingest.rules.signal() == {"is_searching": rewarded_at == 100}
    before, after = map(held_transitions, [pipeline, Pipeline(settings, tmp_path, address).stop()])
    assert before["label"].any() == (rewarded_at == 100)
    np.testing.assert_array_equal(after, before)


def test_a_step_of_no_weight_for_novelty_moves_neither_the_network_nor_its_priority():
    def result(novelty_return, head_weights):
        batch = random_batch()
        batch.returns[:, 1], batch.head_weights[:, 1] = novelty_return, head_weights
        found = update(DQN(small_settings(), CATCH, CPU), batch)
        return [found.gradient_norm.item(), *found.priorities]

    assert result(0, head_weights=0) == result(5, head_weights=0)
    assert result(0, head_weights=1) != result(5, head_weights=1)


def test_score_bootstraps_from_the_target_and_novelty_from_the_online_network():
    dqn, batch = DQN(small_settings({"network.dueling": False}), CATCH, CPU), random_batch(2)
    with torch.no_grad():
        for network, value in (dqn.online, 1), (dqn.target, 2):
            network.output.weight.zero_()
            network.output.bias[:] = value
    batch.returns[:], batch.bounds[:, 0] = 0, torch.tensor([1, 3])
    np.testing.assert_allclose(td_targets(dqn.prepare(batch), dqn.online), [[1.8, 0.9], [3, 0.9]])


def test_with_a_distribution_too_novelty_bootstraps_from_the_online_network():
    settings = small_settings({"network.dueling": False, "network.atoms": 3})
    dqn, batch = DQN(settings, CATCH, CPU), random_batch(1)
    with torch.no_grad():
        for network, logits in (dqn.online, [99.0, 0, 0]), (dqn.target, [0, 0, 99.0]):
            network.output.weight.zero_()
            network.output.bias[:] = torch.tensor(logits).repeat(2 * 3)
    batch.returns[:], batch.discounts[:] = 0, 1
    loss = categorical_loss(dqn.prepare(batch), dqn.online, dqn.target)
    np.testing.assert_allclose(loss.targets, [[10, -10]], atol=1e-5)
