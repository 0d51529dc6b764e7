"""Exports, videos and clips."""

import io
import json
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from qfleet.actors import clips
from qfleet.agent import load_policy
from qfleet.cli.main import main
from qfleet.envs.atari import AtariEnvs
from tests.commands import write_documented_files
from tests.helpers import Pipeline, preset_settings, small_settings


@pytest.fixture(scope="module")
def trained(tmp_path_factory, redis_server):
    folder = tmp_path_factory.mktemp("sharing")
    settings = small_settings({"env": "pong", "episode-steps": 60})
    Pipeline(settings, folder / "run", redis_server).run_to(400).stop()
    assert main(["export", f"{folder}/run", "--out", f"{folder}/pong-policy", "--episodes=2"]) == 0
    return folder


@pytest.fixture
def shared(qfleet, trained):
    """`run` and its export, `pong-policy`, in the current folder."""
    shutil.copytree(trained, ".", dirs_exist_ok=True)


def test_an_export_acts_and_scores_as_its_run(shared, capsys):
    observations = np.random.default_rng(0).integers(256, size=(8, 4, 84, 84), dtype=np.uint8)
    np.testing.assert_array_equal(
        load_policy("pong-policy").q_values(observations), load_policy("run").q_values(observations)
    )
    described = json.loads(Path("pong-policy/policy.json").read_text())
    assert described["actions"] == ["NOOP", "FIRE", "RIGHT", "LEFT", "RIGHTFIRE", "LEFTFIRE"]
    assert (described["protocol"], described["steps"] >= 400) == ("sticky", True)
    capsys.readouterr()
    assert main(["eval", "pong-policy/policy.safetensors", "--episodes", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["scores"] == described["scores"]["scores"]


def test_the_documented_loop_sees_what_training_saw_without_ray_or_redis(shared, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    write_documented_files("experiments.md")
    check = "import play, sys; assert not {'ray', 'redis'} & sys.modules.keys()"
    played = subprocess.run([sys.executable, "-c", check], check=True, stdout=subprocess.PIPE)
    assert -21 <= float(played.stdout) < -10

    Path("setup.py").write_text(Path("play.py").read_text().partition("observation, _")[0])
    env, ours = runpy.run_path("setup.py")["env"], AtariEnvs("pong", "sticky", np.array([0]))
    env.reset(seed=0)
    for _ in range(40):
        observation, _ = env.step(0)[0], ours.step(np.zeros(1, int))
    np.testing.assert_allclose(observation, ours.observations[0].astype(int), atol=1)


@pytest.mark.parametrize("key", ["env", "network.module"])
@pytest.mark.parametrize("line", ["eval", "video", "export --out copy"])
def test_a_strangers_export_runs_none_of_its_code(shared, capsys, key, line):
    Path("trap.py").write_text("open('sprung', 'w')")
    described = json.loads((file := Path("pong-policy/policy.json")).read_text())
    described["settings"][key] = "trap:make"
    file.write_text(json.dumps(described))
    assert main([*line.split(), "pong-policy"]) == 1
    assert "--trust" in capsys.readouterr().err and not Path("sprung").exists()


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("policy.json", b'"format_version": 1', b'"format_version": 2', "version 2"),
        ("policy.json", b'"NOOP",', b"", "do not fit"),
        ("policy.json", b'"actions"', b'"', "damaged"),
        ("policy.safetensors", b"F32", b"F64", "damaged"),
    ],
)
def test_a_bad_export_is_named(shared, capsys, name, old, new, expected):
    (file := Path("pong-policy", name)).write_bytes(file.read_bytes().replace(old, new))
    assert main(["eval", "pong-policy"]) == 1
    [message] = capsys.readouterr().err.splitlines()
    assert expected in message


def test_an_export_overwrites_no_other_file(shared):
    Path("notes.json").write_text("{}")
    assert main(["export", "run", "--out", "notes.safetensors"]) == 1
    assert Path("notes.json").read_text() == "{}"


def test_videos_show_the_game_in_colour_and_a_runs_show_its_bonus(shared):
    assert main(["video", "run"]) == 0
    with av.open("run.mp4") as file:
        frames = [frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]
    assert len(frames) == 60
    np.testing.assert_allclose(frames[-1][200, 100], (144, 72, 17), atol=8)

    assert main(["video", "pong-policy", "--out", "game.gif", "--steps", "20"]) == 0
    (gif := Image.open("game.gif")).seek(gif.n_frames - 1)
    bonus_bars = np.s_[-60:, -230:]
    assert np.ptp(frames[-1][bonus_bars][..., 0]) > 100
    assert np.ptp(np.asarray(gif.convert("RGB"))[bonus_bars][..., 0]) == 0


@pytest.mark.parametrize("env", ["CartPole-v1", "grid4x3", "pacman-small", "maze", "Taxi"])
def test_other_environments_can_be_filmed_and_exported(qfleet, address, env):
    settings = preset_settings(env, {"replay.min-steps": 50, "episode-steps": 5})
    Pipeline(settings, Path("run"), address).run_to(200).stop()
    assert main(["export", "run", "--out", "out", "--episodes", "1"]) == 0
    assert main(["video", "out", "--out", "game.gif"]) == 0
    assert Image.open("game.gif").width > 400


def test_a_game_that_cannot_be_drawn_trains_on(tmp_path, address, monkeypatch, caplog):
    monkeypatch.setattr(clips, "FIRST_WAIT_SECONDS", 0)
    monkeypatch.setattr("qfleet.envs.toy.grid.GridWorld.render", lambda _: np.zeros((9, 9, 1)))
    settings = preset_settings("grid4x3", {"replay.min-steps": 50})
    pipeline = Pipeline(settings, tmp_path, address).run_to(1000)
    clips.ClipRecorder(settings, pipeline.learner.dqn.spaces, pipeline.address).record_if_due()
    assert "No clip was recorded: drawing grid4x3 failed" in caplog.text
    pipeline.stop()


def test_a_clip_reaches_tensorboard_and_the_next_waits_for_its_cost(tmp_path, address, monkeypatch):
    monkeypatch.setattr(clips, "FIRST_WAIT_SECONDS", 0)
    pipeline = Pipeline(settings := small_settings(), tmp_path, address).run_to(700)
    recorder = clips.ClipRecorder(settings, pipeline.learner.dqn.spaces, pipeline.address)
    started = time.monotonic()
    recorder.record_if_due()
    assert time.monotonic() - started < 0.02 * recorder._timer.period_seconds
    events = EventAccumulator(str(pipeline.run_to(1000).stop().folder.tensorboard)).Reload()
    [clip] = events.Images("eval/clip")
    assert Image.open(io.BytesIO(clip.encoded_image_string)).format == "GIF"
