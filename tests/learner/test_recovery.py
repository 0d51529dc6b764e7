"""Faults at exact moments: the real loops and a real Redis, stepped by hand."""

import os
import signal
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from threading import Event

import numpy as np
import pytest
import redis

from qfleet.actors.actor import Actor
from qfleet.core import Spaces
from qfleet.core.checkpoints import load_checkpoint
from qfleet.core.run_folder import RunFolder
from qfleet.core.status import Status
from qfleet.deploy.supervise.servers import own_redis_address
from qfleet.envs.toy.catch import Catch
from qfleet.exploration.pictures import Novelty, Places
from qfleet.learner import saver
from qfleet.learner.metrics.charts import EPISODE_SPACING, REPORT_SPACING, Charts
from qfleet.replay.channels import Control, SegmentStore, WeightsChannel
from qfleet.replay.segment import Ending
from tests.helpers import (
    Pipeline,
    assert_log_counts_each_segment_once,
    cut_into_segments,
    fetch_batch,
    logged_segments,
    new_ids,
    random_frames,
    running_redis,
    small_settings,
)


def assert_counted_once(pipeline):
    assert_log_counts_each_segment_once(pipeline.folder, pipeline.learner.ingest.steps)


def assert_index_is_whole(pipeline):
    index = pipeline.learner.ingest.index
    draw = index.draw(4 * len(index), np.random.default_rng(0))
    assert len(fetch_batch(SegmentStore(pipeline.address), draw).actions) == 4 * len(index)


def segment_keys(pipeline):
    return pipeline.address.connect().keys(f"{pipeline.address.prefix}segment:*")


def fail_once(monkeypatch, method, is_done_first):
    """The connection drops either before the call or, with the reply lost, after it."""
    real = getattr(SegmentStore, method)

    def fail(*arguments):
        monkeypatch.setattr(SegmentStore, method, real)
        if is_done_first:
            real(*arguments)
        raise redis.ConnectionError("dropped")

    monkeypatch.setattr(SegmentStore, method, fail)


@pytest.mark.parametrize("sync", [False, True])
@pytest.mark.parametrize("is_done_first", [False, True])
@pytest.mark.parametrize("method", ["push", "acknowledge", "observations", "allow"])
def test_a_dropped_connection_loses_and_repeats_nothing(
    tmp_path, address, monkeypatch, method, is_done_first, sync
):
    pipeline = Pipeline(small_settings({"sync": sync}), tmp_path, address).run_to(400)
    updates = pipeline.learner.dqn.updates
    fail_once(monkeypatch, method, is_done_first)
    pipeline.run_to(900).stop()

    assert getattr(SegmentStore, method).__name__ == method
    assert_counted_once(pipeline)
    played = pipeline.actors[0].news.steps_played
    assert pipeline.learner.ingest.steps == played
    assert SegmentStore(pipeline.address).progress().steps == played
    assert pipeline.learner.dqn.updates > updates


def test_a_restarted_redis_is_refilled_and_a_segment_resent_to_it_is_ignored(tmp_path):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, ExitStack() as stack:
        address = own_redis_address(Path(folder))
        server = stack.enter_context(running_redis(Path(folder), address))
        pipeline = Pipeline(small_settings(), tmp_path, address).run_to(600)
        before = pipeline.learner.status()
        server.process.send_signal(signal.SIGKILL)
        server.process.wait()
        stack.enter_context(running_redis(Path(folder), address))
        SegmentStore(pipeline.address).push(logged_segments(pipeline.folder)[-1])

        pipeline.loop.tick()
        assert pipeline.loop.learner is None
        pipeline.learner = pipeline.loop.start()
        after = pipeline.learner.status()
        assert after.updates >= before.updates and after.replay_steps == before.replay_steps
        assert_index_is_whole(pipeline)
        assert_counted_once(pipeline.run_to(1000).stop())


def test_a_killed_learner_takes_in_what_waited_in_redis_and_deletes_strays(tmp_path, address):
    settings = small_settings({"replay.capacity": 300})
    killed = Pipeline(settings, tmp_path, address).run_to(700)
    while killed.loop.tick():
        pass
    killed.kill()
    while killed.actors[0].tick():
        pass
    store = SegmentStore(killed.address)
    pushed = store.progress().steps
    assert pushed > killed.learner.ingest.steps
    store.refill(next(new_ids()), b"a segment that a power cut took out of the log")

    resumed = Pipeline(settings, tmp_path, killed.address, is_fresh=False)
    while resumed.loop.tick():
        pass
    assert resumed.learner.ingest.steps == store.progress().steps == pushed
    assert len(segment_keys(resumed)) == resumed.learner.ingest.index.segments
    assert_index_is_whole(resumed.stop())


def test_segments_damaged_in_redis_are_named_and_mended_from_the_log(tmp_path, address, caplog):
    pipeline = Pipeline(small_settings(), tmp_path, address).run_to(500)
    while pipeline.loop.tick():
        pass
    client, before = address.connect(), pipeline.learner.status()
    for key in segment_keys(pipeline):
        client.setrange(key, client.strlen(key) - 9, b"?")
    pipeline.run_to(900)
    assert "damaged" in caplog.text
    assert pipeline.learner.status().replay_steps == pipeline.learner.ingest.steps
    assert pipeline.learner.dqn.updates > before.updates
    assert_index_is_whole(pipeline.stop())


def test_a_segment_damaged_on_its_way_costs_only_itself(tmp_path, address, caplog):
    pipeline = Pipeline(small_settings(), tmp_path, address).run_to(100)
    store = SegmentStore(pipeline.address)
    damaged = store.deliveries()[0]
    store.refill(damaged.id, store.read([damaged])[0][:-1])
    pipeline.run_to(600).stop()
    assert "damaged" in caplog.text
    assert pipeline.learner.ingest.steps == pipeline.actors[0].news.steps_played - damaged.steps
    assert_index_is_whole(pipeline)


def test_an_actor_sends_what_it_has_held_for_too_long(tmp_path, address):
    settings = small_settings({"env": "pong", "replay.segment-steps": 1000})
    pipeline = Pipeline(settings, tmp_path, address)
    pipeline.loop.tick()
    actor, store = (
        Actor(settings, Spaces(6), pipeline.address, "0", 1),
        SegmentStore(pipeline.address),
    )
    actor.tick()
    assert store.progress().steps == 0
    time.sleep(1)
    actor.tick()
    assert store.progress().steps == 64
    pipeline.stop()


def test_at_the_byte_limit_the_oldest_go_and_training_goes_on(tmp_path, address, monkeypatch):
    pipeline = Pipeline(small_settings({"replay.max-bytes": "2M"}), tmp_path, address).run_to(600)
    before, rng = pipeline.learner.status(), np.random.default_rng(0)
    assert (before.replay_steps, before.replay_is_at_byte_limit) == (before.steps, False)
    monkeypatch.setattr(Catch, "_draw", lambda _: random_frames(1, rng)[0])
    after = pipeline.run_to(1400).learner.status()

    client = address.connect()
    assert sum(map(client.strlen, segment_keys(pipeline.stop()))) <= 2e6
    assert after.replay_steps < 300 and after.replay_is_at_byte_limit
    assert after.updates > before.updates + 30
    assert_index_is_whole(pipeline)


@pytest.mark.parametrize(
    ("owner", "method"),
    [(SegmentStore, "deliveries"), (WeightsChannel, "publish"), (Control, "publish_status")],
)
def test_updates_do_not_wait_for_redis(tmp_path, address, monkeypatch, owner, method):
    changes = {"sync": False, "replay.ratio": 0, "replay.resident-bytes": "50M"}
    pipeline = Pipeline(small_settings(changes), tmp_path, address).run_to(400)
    called, release, real = Event(), Event(), getattr(owner, method)

    def hang(*arguments):
        called.set()
        assert release.wait(20)
        return real(*arguments)

    monkeypatch.setattr(owner, method, hang)
    while not called.is_set():
        pipeline.loop.tick()
    updates = pipeline.learner.dqn.updates
    for _ in range(20):
        pipeline.loop.tick()
    assert pipeline.learner.dqn.updates == updates + 20
    release.set()
    assert_counted_once(pipeline.stop())


def test_a_slow_disk_does_not_hold_up_training(tmp_path, address, monkeypatch):
    pipeline = Pipeline(small_settings({"checkpoint-minutes": 1e-6}), tmp_path, address)
    gate, release = os.pipe()
    monkeypatch.setattr(saver, "save_checkpoint", lambda *_: os.read(gate, 1))
    assert pipeline.run_to(600).learner.dqn.updates > 10
    os.close(release)
    pipeline.stop()
    os.close(gate)


def test_a_fast_fleet_is_saved_by_steps_before_the_clock_asks(tmp_path, address, monkeypatch):
    monkeypatch.setattr(saver, "_FIRST_WAIT_SECONDS", 300)
    monkeypatch.setattr(saver, "MOST_UNSAVED_STEPS", 300)
    folder = Pipeline(small_settings(), tmp_path, address).run_to(500).kill().folder
    assert load_checkpoint(folder).description["ingest"]["steps"] >= 300
    assert int(folder.checkpoints_newest_first()[0].stem) <= 2


@pytest.mark.parametrize("optimizer", ["adam", "soap"])
def test_a_checkpoint_of_the_nature_network_is_under_100_mb(tmp_path, address, optimizer):
    changes = {"network.torso": "nature", "learner.optimizer": optimizer}
    pipeline = Pipeline(small_settings(changes), tmp_path, address).run_to(260)
    # Noise touches more of the count model than any game does.
    noise = np.random.default_rng(0).integers(8, size=(500, 42, 42))
    pipeline.learner.ingest.bonus.reward.part.model.update(noise)
    paths = pipeline.stop().folder.checkpoints_newest_first()
    assert load_checkpoint(pipeline.folder).groups["counts"]["nodes"].nbytes > 100e6
    assert len(paths) == 2 and paths[0].stat().st_size < 100e6


DIAGNOSTICS = {f"actions/share_of_{action}": 0.1 for action in range(22)}


def test_tensorboard_files_stay_under_500_mb_over_200_million_frames(tmp_path):
    """At worst a report or a game ends at every step. One stretch gives the size of the whole."""
    settings, first, last = small_settings(), 20_000_000, 20_040_000
    [game] = cut_into_segments(np.zeros((2, 84, 84), "u1"), [0], Ending.TERMINAL, 5, 1, new_ids())
    charts = Charts(folder := RunFolder(tmp_path), settings, first, Places())
    for steps in range(first, last):
        charts.note_arrival(
            steps, game, Novelty({"bonus/mean": [1], "bonus/median_pseudo_count": [1]})
        )
        charts.report(Status(steps=steps), False, lambda: DIAGNOSTICS)
    charts.board.close()
    stretch_bytes = sum(path.stat().st_size for path in folder.tensorboard.iterdir())
    # Points are spaced in proportion to the step, but never more than one a step.
    stretches = (1 + np.log(50e6 * max(REPORT_SPACING, EPISODE_SPACING))) / np.log(last / first)
    explorers_and_losses = 2
    assert 0 < stretch_bytes * stretches * explorers_and_losses < 500e6
