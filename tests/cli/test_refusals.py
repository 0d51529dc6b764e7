"""Settings as users give them, good and bad."""

import shlex
from contextlib import closing
from pathlib import Path

import pytest
import torch

from qfleet.cli.main import main
from qfleet.core import QfleetError
from qfleet.core.run_folder import RunFolder
from qfleet.deploy.launch import Connections
from qfleet.deploy.locks import lock
from qfleet.deploy.plan.planner import plan_launch
from qfleet.deploy.processes import Child
from qfleet.deploy.supervise import supervisor
from qfleet.deploy.supervise.servers import find_redis_server, own_redis_address, wait_for_redis
from tests.helpers import Pipeline, small_settings


@pytest.fixture
def refusal(qfleet, capsys, monkeypatch):
    """Runs a command that must fail with one line, having started and changed nothing."""

    def files():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    def run(line):
        before = files()
        monkeypatch.setattr(supervisor, "private_folder", lambda: pytest.fail("the run started"))
        assert main(shlex.split(line)) == 1
        assert files() == before
        [message] = capsys.readouterr().err.splitlines()
        return message

    return run


@pytest.fixture
def saved_run(qfleet):
    folder = RunFolder(Path("saved"))
    folder.path.mkdir()
    folder.write_settings(small_settings({"env": "pong", "protocol": "classic", "minutes": 5}))
    return folder


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("train", "name a game"),
        ("train pnog", "did you mean pong"),
        ("train pong --replay.capacty 5", "did you mean replay.capacity"),
        ("train pong --learning_rate 1", "did you mean learner.learning-rate"),
        ("train pong --gamma nan", "gamma"),
        ("train pong --gamma 1.5", "gamma"),
        ("train pong --minutes inf", "minutes"),
        ("train pong --bonus.beta -1", "bonus.beta"),
        ("train pong --steps 1.5", "steps"),
        ("train pong --steps 1e999", "steps"),
        ("train pong --actors 0", "actors"),
        ("train pong --preset fast", "quick, fleet"),
        ("train pong --device gpu", "cuda:N"),
        ("train pong --device cuda:99", "CUDA devices"),
        ("train pong --replay.capacity 1e12", "674,000.0 GB"),
        ("train pong --replay.max-bytes 1e15", "replay.max-bytes is too large"),
        ("train pong --replay.capacity 1000", "replay.min-steps"),
        ("train pong --replay.max-bytes 1M --replay.min-steps 200k", "replay.max-bytes"),
        ("train PongNoFrameskip-v4 --protocol sticky", "classic"),
        ("train pong --config missing.toml", "missing.toml"),
        ("train pong --listen 0.0.0.0", "it has 127.0.0.1"),
        ("train pong --listen 127.0.0.1:99999", "HOST:PORT"),
        ("train pong --listen 127.0.0.1 --ray auto", "give one of them"),
        ("train pong --listen 127.0.0.1 --sync", "one process"),
        ("train pong --redis redis://:hunter2@127.0.0.1:1", "QFLEET_REDIS_PASSWORD"),
        ("train pong --redis unix:///nowhere.sock", "cannot use Redis"),
        ("train pong --redis http://127.0.0.1:1", "redis://"),
        ("train Pendulum-v1", "are continuous"),
        ("train CartPole-v1 --preset tabular", "whole numbers"),
        ("train CartPole-v1 --network.torso nature", "cannot take"),
        ("train CartPole-v1 --policy best", "no known model"),
        ("train CartPole-v1 --bonus.k 1", "bonus.k needs a table"),
        ("train pong --preset linear", "cannot take"),
        ("train pong --policy random", "for Gymnasium environments"),
        ("train grid4x3 --policy greedy", "best, random or module:function"),
        ("train grid4x3 --features mine", "module:function"),
        ("train grid4x3 --network.dueling", "hidden layer"),
        ("train pong --network.min-value 10", "network.min-value"),
        ("train nowhere:make", "No module named 'nowhere'"),
        ("train /elsewhere/world.py:make", "under this folder"),
        ("solve pong", "discrete states"),
        ("solve CartPole-v1", "no known model"),
        ("join 127.0.0.1:1", "there is no secret"),
        ("join http://head", "HOST:PORT"),
        ("status", "no run is live"),
        ("stop --run nowhere", "no run at nowhere"),
        ("scale many", "whole number"),
        ("eval nowhere", "no run at nowhere"),
        ("eval nowhere --episodes 0", "episodes"),
    ],
)
def test_bad_input_gets_one_line(refusal, line, expected):
    assert expected in refusal(line)


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has CUDA")
def test_cuda_without_a_device_is_refused(refusal):
    assert "0 CUDA devices" in refusal("train pong --device cuda")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("gamma = nan", "gamma"),
        ("gamma = true", "gamma"),
        ("actors = true", "actors"),
        ("steps = [1]", "steps"),
        ("replay = 5", "replay"),
        ("[bonus]\nbta = 1", "did you mean bonus.beta"),
        ("n-steps = 1\nn_steps = 2", "n-steps twice"),
        ("gamma = 0,9", "line 1"),
        ("#" * 200_000, "not a settings file"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_gets_one_line(refusal, content, expected):
    Path("bad.toml").write_text(content)
    assert expected in refusal("train pong --config bad.toml")


@pytest.mark.parametrize(
    ("code", "flags", "expected"),
    [
        ("def make(:", "mine:make", "SyntaxError"),
        ("def other(): pass", "mine:make", "mine has no function 'make'"),
        ("def make(): pass", "mine:make", "should return a gymnasium.Env"),
        (
            "def make():\n 1 / 0",
            "mine:make",
            "ZeroDivisionError: division by zero (mine.py, line 2)",
        ),
        ("def f(s, a): return [float('nan')]", "grid4x3 --features mine:f", "not finite"),
        ("def f(s): return 7", "grid4x3 --policy mine:f", "IndexError"),
        (
            "import torch\ndef make(shape, outputs): return torch.nn.Linear(4, 2)",
            "CartPole-v1 --network.module mine:make",
            "asked for 6 outputs",
        ),
    ],
)
def test_broken_code_fails_once_before_the_launch(refusal, monkeypatch, code, flags, expected):
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    Path("mine.py").write_text(code)
    assert expected in refusal(f"train {flags}")


def test_a_policy_is_refused_an_environment_that_it_does_not_fit(refusal, address):
    Pipeline(small_settings(), Path("run"), address).stop()
    assert "pictures of 84 x 84 and 3 actions" in refusal("eval run --env pong")
    assert "grid worlds, listed states and linear weights" in refusal("values run")


def test_a_folder_that_holds_something_else_is_left_alone(refusal):
    Path("thesis").mkdir()
    Path("thesis/config.toml").write_text("title = 'mine'")
    assert "something other than a qfleet run" in refusal("train pong --run thesis")
    assert "thesis/config.toml" in refusal("train pong --run thesis/config.toml")


def test_a_folder_in_use_is_refused(refusal, saved_run):
    with lock(saved_run.path):
        assert "in use" in refusal("train pong --run saved")


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("boxing", "env"),
        ("ALE/Pong-v5", "protocol"),
        ("pong --network.torso nature", "network.torso"),
    ],
)
def test_a_resume_cannot_change_what_the_stored_data_means(refusal, saved_run, line, key):
    assert f"{key} cannot change" in refusal(f"train {line} --run saved")


def test_a_resume_is_checked_against_the_checkpoint(refusal, address):
    config = Pipeline(small_settings(), Path("run"), address).run_to(300).stop().folder.config
    assert "already has" in refusal("train --run run --steps 100")
    config.write_text(config.read_text().replace('"small"', '"nature"'))
    assert "network.torso cannot change" in refusal("train --run run")
    assert "network.torso cannot change" in refusal("eval run")


def test_a_run_that_has_lost_its_checkpoints_is_left_as_it_is(refusal, address):
    folder = Pipeline(small_settings(), Path("run"), address).run_to(300).stop().folder
    for path in folder.checkpoints_newest_first():
        path.unlink()
    assert "checkpoints are missing" in refusal("train --run run")


def test_a_table_of_episodes_with_semicolons_is_left_as_it_is(refusal, address):
    path = Pipeline(small_settings(), Path("run"), address).run_to(300).stop().folder.episodes
    path.write_text(path.read_text().replace(",", ";").replace(".", ","))
    assert "commas between its columns" in refusal("train --run run")


@pytest.mark.parametrize(
    ("card", "cuda", "is_listed", "expected"),
    [
        ("NVIDIA A100, 550.54.15, 8.0", "13.0", False, "driver 580 .* is 550.* torch==.*cu126"),
        ("Tesla V100, 580.65.06, 7.0", "13.0", True, "capability 7.5.* has 7.0.* torch==.*cu126"),
        ("NVIDIA H100, 580.65.06, 9.0", None, False, "without CUDA.* torch==.*cu132"),
        ("Tesla K80, 470.57.02", "13.0", False, "No build fits"),
    ],
)
def test_a_card_that_pytorch_cannot_use_is_named_with_the_way_out(
    qfleet, monkeypatch, card, cuda, is_listed, expected
):
    Path("nvidia-smi").write_text(f"#!/bin/sh\necho '{card}'\n")
    Path("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()), prepend=":")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", cuda)
    for name, value in {
        "is_available": is_listed,
        "device_count": 1,
        "get_arch_list": ["sm_75", "sm_90", "compute_120"],
        "get_device_capability": (7, 0),
        "get_device_name": "Tesla V100",
    }.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, value=value: value)
    with pytest.raises(QfleetError, match=expected):
        plan_launch({"env": "pong"}, Path("run"), Connections())
    assert plan_launch({"env": "pong", "device": "cpu"}, Path("run"), Connections()).device == "cpu"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert plan_launch({"env": "pong"}, Path("run"), Connections()).device == "cpu"


def test_a_redis_in_cluster_mode_is_refused(refusal, qfleet):
    address, socket = own_redis_address(qfleet.runtime), qfleet.runtime / "redis.sock"
    options = f"--port 0 --bind 127.0.0.1 --unixsocket {socket} --dir {qfleet.runtime}"
    options += " --cluster-enabled yes"
    with closing(Child([find_redis_server(), *options.split()], qfleet.runtime)) as server:
        wait_for_redis(server, address)
        assert "cluster mode" in refusal(f"train catch --redis {address.url}")


def test_a_redis_that_says_nothing_of_its_memory_works(qfleet, address, monkeypatch):
    monkeypatch.setattr("redis.Redis.info", lambda *_: {"redis_version": "7.0.0"})
    plan_launch({"env": "catch", "device": "cpu"}, Path("run"), Connections(redis=address))
    assert Pipeline(small_settings(), Path("run"), address).run_to(300).stop().learner.dqn.updates


def test_without_a_server_the_command_says_how_to_get_one(refusal, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "conda install -c conda-forge redis-server" in refusal("train pong")


def test_a_resume_starts_from_the_saved_settings_but_not_their_minutes(saved_run):
    settings = plan_launch({"env": "Pong", "steps": "2M"}, saved_run.path, Connections()).settings
    assert settings == small_settings({"env": "pong", "protocol": "classic", "steps": 2_000_000})


def test_flags_beat_the_file_which_beats_the_preset(qfleet, monkeypatch):
    launches = []

    def record(launch, _):
        launches.append(launch)
        raise KeyboardInterrupt

    monkeypatch.setattr("qfleet.cli.train.Supervisor", record)
    Path("my.toml").write_text('preset = "fleet"\ngames = 7\nreplay.min_steps = 11')
    main(["train", "PongNoFrameskip-v4", "--config", "my.toml", "--replay.min_steps=13"])
    settings = launches[0].settings
    assert (settings.network.torso, settings.games, settings.replay.min_steps) == ("nature", 7, 13)
    assert (settings.env, settings.protocol) == ("pong", "classic")
