import csv
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

from qfleet.agent import load_policy
from qfleet.core import QfleetError
from qfleet.core.checkpoints import load_checkpoint, read_file, save_checkpoint
from qfleet.core.episode_table import read_episodes
from qfleet.envs.toy.catch import Catch
from qfleet.learner.dqn import Diverged
from qfleet.replay.channels import SegmentStore, WeightsChannel
from qfleet.replay.log import SegmentLog
from tests.helpers import (
    Pipeline,
    assert_same_arrays,
    fetch_batch,
    logged_segments,
    random_batch,
    random_frames,
    small_settings,
    update,
)


def drawn_batch(pipeline):
    draw = pipeline.learner.ingest.index.draw(4000, np.random.default_rng(0))
    batch = fetch_batch(SegmentStore(pipeline.address), draw)
    return {
        (seen.tobytes(), action, returns.tobytes())
        for seen, action, returns in zip(
            batch.observations, batch.actions, batch.returns, strict=True
        )
    }


def counters(pipeline):
    kept = {"steps", "updates", "samples", "episodes", "score", "replay_steps", "replay_bytes"}
    return pipeline.learner.status().model_dump(include=kept)


def episode_steps(pipeline):
    with pipeline.folder.episodes.open() as file:
        return [int(row["step"]) for row in csv.DictReader(file)]


@pytest.mark.parametrize("optimizer", ["adam", "soap"])
def test_everything_carries_on_after_a_stop(tmp_path, address, optimizer):
    settings = small_settings({"learner.optimizer": optimizer, "replay.capacity": 500})
    before = Pipeline(settings, tmp_path, address).run_to(900).stop()
    saved = load_checkpoint(before.folder)
    after = Pipeline(settings, tmp_path, address)

    assert counters(after) == counters(before)
    assert SegmentStore(after.address).progress().steps == counters(before)["steps"]
    assert_same_arrays(load_checkpoint(after.folder).groups, saved.groups)
    assert drawn_batch(after) == drawn_batch(before)
    assert WeightsChannel(after.address).pull() is not None
    for seed in range(3):
        losses = [
            update(dqn, random_batch(seed=seed)).td_loss
            for dqn in (before.learner.dqn, after.learner.dqn)
        ]
        assert losses[0] == losses[1]
    after.stop()


def test_a_stop_keeps_every_step_that_was_played(tmp_path, address):
    pipeline = Pipeline(small_settings({"env": "pong"}), tmp_path, address)
    pipeline.learner.tick()
    ticks = 0
    while pipeline.actors[0].tick():
        ticks += 1
    status = pipeline.stop().learner.status()
    assert status.steps == status.replay_steps == 64 * ticks


def test_after_a_kill_steps_and_counts_follow_the_log_and_the_lost_updates_are_made_up(
    tmp_path, address
):
    settings = small_settings()
    killed = Pipeline(settings, tmp_path, address).run_to(500)
    killed.learner.save()
    saved_updates = killed.learner.dqn.updates
    groups = killed.run_to(1500).learner.ingest.get_state()[1]
    rows = killed.kill().folder.episodes.read_text()

    resumed = Pipeline(settings, tmp_path, address)
    assert resumed.learner.ingest.steps == killed.learner.ingest.steps
    assert resumed.folder.episodes.read_text() == rows
    for name in "counts", "mean_bonus":
        assert_same_arrays(resumed.learner.ingest.get_state()[1][name], groups[name])
    while resumed.learner.tick():
        pass
    status = resumed.stop().learner.status()
    assert killed.learner.dqn.updates > saved_updates + 40
    assert status.samples == pytest.approx(status.steps - 200, abs=2 * 16)


def test_a_run_killed_near_its_end_finishes_with_its_replay_ratio(tmp_path, address):
    settings = small_settings({"steps": 1000})
    Pipeline(settings, tmp_path, address).run_to(1000).kill()
    resumed = Pipeline(settings, tmp_path, address)
    assert resumed.learner.dqn.updates == 0
    while not resumed.loop.is_done:
        resumed.tick()
    assert resumed.learner.status().samples == pytest.approx(800, abs=2 * 16)


def test_curves_never_run_backwards_and_earlier_points_stay(tmp_path, address, monkeypatch):
    monkeypatch.setattr("qfleet.learner.metrics.charts.LEAST_STEPS_OF_A_POINT", 1)
    settings = small_settings()
    killed = Pipeline(settings, tmp_path, address).run_to(1500).kill()
    [log] = killed.folder.replay.iterdir()
    os.truncate(log, log.stat().st_size // 2)  # as a power cut might
    resumed = Pipeline(settings, tmp_path, address)
    assert resumed.learner.ingest.steps < 1000
    resumed.run_to(1200).stop()

    events = EventAccumulator(str(resumed.folder.tensorboard), size_guidance={"tensors": 0})
    events.Reload()
    tags = "charts/episodic_return", "explorers/episodic_return"
    curves = [[event.step for event in events.Tensors(tag)] for tag in tags]
    assert all(curve == sorted(curve) for curve in curves)
    assert sorted(curves[0] + curves[1]) == episode_steps(resumed)
    rewound = read_episodes(resumed.folder.rewound_episodes).rows["step"]
    assert rewound[0] < 1000 and rewound[-1] > 1400


def test_a_kill_in_the_middle_of_a_save_leaves_the_last_checkpoint(tmp_path, address, monkeypatch):
    pipeline = Pipeline(small_settings(), tmp_path, address).run_to(400).stop()
    saved = load_checkpoint(pipeline.folder)

    def die(descriptor):
        os.ftruncate(descriptor, 100)
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(os, "fsync", die)
        save_checkpoint(pipeline.folder, replace(saved, description={}))
    assert load_checkpoint(pipeline.folder).description == saved.description
    assert counters(Pipeline(small_settings(), tmp_path, address).stop()) == counters(pipeline)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: content[:1000],
        lambda content: content[:-5000] + bytes([content[-5000] ^ 1]) + content[-4999:],
        lambda content: content.replace(b"updates", b"updatez"),
    ],
    ids=["cut short", "a bit of an array", "the description"],
)
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(
    tmp_path, address, caplog, damage
):
    pipeline = Pipeline(small_settings(), tmp_path, address).run_to(400)
    pipeline.learner.save()
    updates = pipeline.learner.dqn.updates
    newest, _ = pipeline.run_to(800).stop().folder.checkpoints_newest_first()
    newest.write_bytes(damage(newest.read_bytes()))
    resumed = Pipeline(small_settings(), tmp_path, address)
    assert newest.name in caplog.text
    assert resumed.learner.dqn.updates == updates
    assert resumed.learner.ingest.steps == pipeline.learner.ingest.steps
    kept = resumed.folder.checkpoints_newest_first()
    assert [read_file(resumed.folder, it).description["updates"] for it in kept] == [updates] * 2
    resumed.stop()


@pytest.mark.parametrize("less_room", [{"replay.capacity": 300}, {"replay.max-bytes": "1M"}])
def test_a_resume_with_less_room_destroys_no_replay(tmp_path, address, monkeypatch, less_room):
    rng = np.random.default_rng(0)
    monkeypatch.setattr(Catch, "_draw", lambda _: random_frames(1, rng)[0] // 128)
    monkeypatch.setattr(SegmentLog.__init__, "__defaults__", (100_000,))
    changes = {"replay.capacity": 1500, "replay.ratio": 0.1}
    settings = small_settings(changes)
    Pipeline(settings, tmp_path, address).run_to(2500).stop()
    for _ in range(2):
        small = Pipeline(small_settings(changes | less_room), tmp_path, address).stop()
    assert small.learner.status().replay_steps < 800
    assert Pipeline(settings, tmp_path, address).stop().learner.status().replay_steps > 1480
    assert sum(segment.new_steps for segment in logged_segments(small.folder)) < 1700


@pytest.mark.parametrize(
    "save_again",
    [
        lambda header, rows: "\ufeff" + "\r\n".join([header, *rows]),
        lambda header, rows: "\n".join(
            [header, *sorted(rows, key=lambda it: it.split(",")[3]), ",,,,,", ""]
        ),
        lambda header, rows: "".join(f'"a, note",{line}\n' for line in [header, *rows]),
        lambda header, rows: "\n".join([header, *rows, "99999,1"]),
        lambda header, rows: "\n".join([header, *rows[:20], ""]),
    ],
    ids=["on Windows", "sorted", "with a column", "torn", "cut short"],
)
def test_a_table_of_episodes_that_was_saved_again_keeps_its_rows(tmp_path, address, save_again):
    path = Pipeline(small_settings(), tmp_path, address).run_to(400).stop().folder.episodes
    before, (header, *rows) = read_episodes(path).rows, path.read_text().splitlines()
    path.write_text(save_again(header, rows), newline="")
    read = read_episodes(path).rows
    np.testing.assert_array_equal(read, before[: max(20, len(read))])
    status = Pipeline(small_settings(), tmp_path, address).run_to(600).stop().learner.status()
    after = read_episodes(path).rows
    np.testing.assert_array_equal(after[: len(before)], before)
    assert len(after) == status.episodes > len(before)


def test_a_run_shared_without_its_replay_warms_up_again(tmp_path, address):
    before = Pipeline(small_settings(), tmp_path, address).run_to(600).stop()
    shutil.rmtree(before.folder.replay)
    steps, updates = before.learner.ingest.steps, before.learner.dqn.updates
    after = Pipeline(small_settings(), tmp_path, address)
    assert after.run_to(steps + 100).learner.dqn.updates == updates
    assert after.run_to(steps + 500).stop().learner.dqn.updates > updates


def test_divergence_reaches_no_priority_actor_or_checkpoint(tmp_path, address):
    Pipeline(small_settings(), tmp_path, address).run_to(400).stop()
    wild = {"learner.learning-rate": 1e30, "learner.publish-updates": 1}
    pipeline = Pipeline(small_settings(wild), tmp_path, address)
    good = load_checkpoint(pipeline.folder)
    with pytest.raises(Diverged):
        pipeline.run_to(2000)

    assert np.isfinite(pipeline.learner.ingest.index.get_state()["priorities"]).all()
    assert_same_arrays(load_checkpoint(pipeline.folder).groups, good.groups)
    published = safetensors.numpy.load(WeightsChannel(pipeline.address).pull().safetensors)
    assert all(np.isfinite(array).all() for array in published.values())


def test_the_loaded_policy_is_the_trained_one(tmp_path, address):
    network = Pipeline(small_settings(), tmp_path, address).run_to(400).stop().learner.dqn.averaged
    observations, policy = random_batch().observations, load_policy(tmp_path)
    expected = network(network.inputs(observations))[:, 0].detach().numpy()
    observations = observations.numpy()
    np.testing.assert_allclose(policy.q_values(observations), expected, atol=1e-5)
    np.testing.assert_array_equal(policy.act(observations), expected.argmax(axis=1))
    with pytest.raises(ValueError, match="uint8"):
        policy.act(observations / 255)


def test_a_checkpoint_of_a_later_format_is_refused(tmp_path, address, monkeypatch):
    monkeypatch.setattr("qfleet.core.checkpoints.FORMAT_VERSION", 99)
    Pipeline(small_settings(), tmp_path, address).stop()
    monkeypatch.undo()
    with pytest.raises(QfleetError, match="format version 99"):
        load_policy(tmp_path)
