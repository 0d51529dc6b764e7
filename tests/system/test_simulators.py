"""Simulators that are slow, that fail now and then, and that must be closed."""

import signal
import time
from pathlib import Path

import numpy as np
import pytest

from qfleet.actors.evaluation import Evaluation
from qfleet.agent.policy import Policy
from qfleet.cli.main import main
from qfleet.core import QfleetError
from qfleet.deploy.launch import Connections
from qfleet.deploy.plan.planner import plan_launch
from qfleet.envs import guard
from qfleet.envs.registry import find_spaces, make_envs
from tests.commands import LIGHT, wait_for
from tests.helpers import Pipeline, logged_segments, preset_settings

pytestmark = pytest.mark.usefixtures("tasks")
FLAGS = f"--run run {LIGHT} --no-tensorboard"
SEEDS = np.random.SeedSequence(0).spawn(8)


def open_copies():
    return list(Path("open").iterdir())


def test_a_failure_loses_one_episode_and_is_counted_across_a_resume(address):
    settings = preset_settings("tasks:Flaky", {"games": 1})
    Pipeline(settings, Path("run"), address).run_to(500).stop()
    status = (
        (pipeline := Pipeline(settings, Path("run"), address)).run_to(1500).stop().learner.status()
    )
    assert status.env_errors == pytest.approx(status.steps / 49, abs=2) and status.updates
    segments = logged_segments(pipeline.folder)
    assert all(np.isfinite(it.frames).all() and np.isfinite(it.rewards).all() for it in segments)
    assert not open_copies()


def test_an_evaluation_plays_a_lost_game_again(monkeypatch):
    settings = preset_settings("tasks:Flaky")
    policy, errors = Policy(settings, find_spaces(settings)), []
    monkeypatch.setattr(policy, "q_values", lambda coins: np.hstack([1 - coins, coins]))
    assert (
        Evaluation(policy, 1000, 0, guard.Guard(on_error=errors.append)).play().scores == [1] * 1000
    )
    assert len(errors) > 10 and not open_copies()


def test_only_errors_with_no_progress_between_them_are_too_many(monkeypatch):
    monkeypatch.setattr(guard, "_PAUSE_SECONDS_PER_ERROR", 0)
    games = make_envs(preset_settings("tasks:Flaky"), SEEDS[:1])
    assert sum(len(games.step(np.zeros(1, int)).lost) for _ in range(2000)) == 40
    monkeypatch.setattr("tasks.Flaky.reward", lambda *_: 1 / 0)
    with pytest.raises(QfleetError, match=r"(?s)20 times.*ZeroDivisionError"):
        for _ in range(20):
            games.step(np.zeros(1, int))
    games.close()
    assert not open_copies()


def test_copies_that_are_slow_to_start_join_one_by_one():
    settings = preset_settings("tasks:Moody")
    Path("start-seconds").write_text("0.2")
    games = make_envs(settings, SEEDS, start_seconds=0.1)
    assert len(open_copies()) == 1
    wait_for(lambda: not games.step(np.zeros(8, int)).lost)
    assert len(open_copies()) == 8
    games.close()


@pytest.mark.parametrize("flag", ["--sync", "--no-sync"])
def test_every_command_closes_what_it_made(qfleet, flag):
    train = qfleet.start(f"train tasks:Flaky {FLAGS} {flag} --steps 2500 --eval.every-steps 1000")
    output = train.stdout.read()
    status = qfleet.status("run")
    assert status["state"] == "finished" and status["env_errors"] > 30
    assert "episode was lost" in output and not open_copies()
    for line in (
        "eval run",
        "video run --out a.gif",
        "export run --out out",
        "values run",
        "solve --run run",
    ):
        assert main([*line.split(), "--trust", "tasks:Flaky"]) == line.startswith(
            ("values", "solve")
        )
        assert not open_copies(), line


def test_slow_is_not_hung_but_a_hang_is_replaced_and_a_stop_is_quick(qfleet):
    less_patience = "from qfleet.deploy import launch\nlaunch.SECONDS_OF_SILENCE = 5"
    Path("step-seconds").write_text("1")
    train = qfleet.start(f"train tasks:Moody {FLAGS}", patch=less_patience)
    first = qfleet.status_when("run", lambda status: status["steps"])
    later = qfleet.status_when("run", lambda status: status["steps"] > first["steps"])
    assert later["actor_pids"] == first["actor_pids"]

    Path("hang").touch()
    qfleet.status_when("run", lambda status: status["actor_pids"] not in ([], first["actor_pids"]))
    wait_for(lambda: len(open_copies()) == 8)
    Path("step-seconds").write_text("100")
    time.sleep(2)
    train.send_signal(signal.SIGINT)
    assert train.wait(30) == 128 + signal.SIGINT
    assert train.stdout.read().count("silent") == 1 and not open_copies()


def test_under_sync_a_stop_waits_for_one_step_at_most(qfleet):
    train = qfleet.start(f"train tasks:Moody {FLAGS} --sync")
    qfleet.status_when("run", lambda status: status["steps"])
    Path("step-seconds").write_text("2")
    time.sleep(2)
    train.terminate()
    assert train.wait(30) == 128 + signal.SIGTERM and not open_copies()


@pytest.mark.parametrize("flag", ["--sync", "--no-sync"])
def test_an_environment_that_can_exist_only_once_is_trained_and_evaluated(qfleet, capsys, flag):
    assert main(f"train tasks:Exclusive {FLAGS} --games 4".split()) == 1
    assert "--games 1" in capsys.readouterr().err
    qfleet(f"train tasks:Exclusive {FLAGS} {flag} --steps 2000 --eval.every-steps 500")
    status = qfleet.status("run")
    assert (status["env_errors"], status["eval_score"]) == (0, 1)
    for line in "eval run", "video run --out a.gif", "export run --out out":
        assert main([*line.split(), "--trust", "tasks:Exclusive"]) == 0
    assert "lost" not in capsys.readouterr().err and not open_copies()


@pytest.mark.parametrize(("task", "step_seconds"), [("Usurper", 0), ("Moody", 2.1)])
def test_one_copy_plays_where_more_would_break_it_or_only_wait(task, step_seconds):
    Path("step-seconds").write_text(str(step_seconds))
    launch = plan_launch({"env": f"tasks:{task}"}, Path("run"), Connections())
    assert (launch.settings.games, launch.is_exclusive) == (1, task == "Usurper")
    assert not open_copies()


def test_a_server_that_restarts_under_many_copies_ends_nothing(monkeypatch):
    games = make_envs(preset_settings("tasks:Counted"), np.random.SeedSequence(0).spawn(32))
    games.step(actions := np.zeros(32, int))
    for copy in games._copies:
        monkeypatch.setattr(copy.adapter.env, "step", lambda _: 1 / 0)
    assert len(games.step(actions).lost) == len(actions) and not games.step(actions).lost
    games.close()


def test_a_game_that_can_never_finish_counts_as_far_as_it_got(monkeypatch, caplog):
    settings = preset_settings("tasks:Flaky")

    def step(env, _):
        env.steps += 1
        return np.float32([0]), 1 / (env.steps < 50), False, False, {}

    monkeypatch.setattr("tasks.Flaky.step", step)
    match = Evaluation(Policy(settings, find_spaces(settings)), 2, 0).play()
    assert (match.scores, match.failed) == ([49, 49], 2) and "partial" in caplog.text


def test_copies_that_are_slow_to_close_are_waited_for(qfleet):
    train = qfleet.start(f"train tasks:SlowToClose {FLAGS} --eval.every-steps 0")
    qfleet.status_when("run", lambda status: status["steps"])
    Path("close-seconds").write_text("1.2")
    qfleet("stop")
    assert train.wait() == 0 and not open_copies()


def test_sigterm_closes_an_evaluations_copies(qfleet, address):
    Pipeline(preset_settings("tasks:Moody"), Path("run"), address).stop()
    process = qfleet.spawn("eval run --trust tasks:Moody --episodes 10000")
    Path("step-seconds").write_text("0.01")
    wait_for(lambda: len(open_copies()) == 16)
    time.sleep(0.5)
    process.terminate()
    assert process.wait(30) == 128 + signal.SIGTERM and not open_copies()
