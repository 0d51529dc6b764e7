"""The installed command, with real Ray, Redis and TensorBoard processes."""

import csv
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil
import pytest

from qfleet.cli.main import main
from qfleet.core import machine
from qfleet.core.checkpoints import load_checkpoint
from qfleet.core.run_folder import RunFolder
from qfleet.deploy.plan import planner
from tests.commands import LIGHT, descendants, fetch, still_running, wait_for
from tests.helpers import ROOT, assert_same_arrays


def checkpoint(run):
    return load_checkpoint(RunFolder(Path(run)))


def tensorboard_url(process):
    return next(match[0] for line in process.stdout if (match := re.search(r"http://\S+", line)))


@pytest.mark.slow
def test_the_whole_pipeline_learns_catch(qfleet):
    # These few steps earn only 280 updates, so each has to go further than usual.
    qfleet(
        "train catch --run run --device cpu --no-tensorboard --steps 10k --replay.min-steps 1k "
        "--epsilon.anneal-steps 5k --epsilon.end 0.2 --eval.every-steps 4k --actors 2 "
        "--learner.learning-rate 2e-3 --learner.target-sync-updates 20 --learner.shift-pixels 0"
    )
    result = json.loads(qfleet("eval run --episodes 100 --json"))
    assert result["mean"] >= 0.9
    assert (len(result["scores"]), result["protocol"]) == (100, None)
    status = qfleet.status("run")
    assert status["state"] == "finished"
    assert status["eval_score"] is not None
    with Path("run/episodes.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert {(row["score"], row["length"]) for row in rows} == {("1", "6"), ("-1", "6")}
    assert {row["actor"] for row in rows} == {"0", "1"}


def test_a_live_run_scales_survives_a_dead_actor_and_stops(qfleet):
    train = qfleet.start(f"train pong --run run {LIGHT} --actors 1 --games 4 --eval.every-steps 0")
    url = tensorboard_url(train)
    first = qfleet.status_when("run", lambda status: status["updates"] > 0)
    assert first["bottleneck"] in ("actors", "learner")
    qfleet.status_when("run", lambda status: status["advice"])

    qfleet("scale 3")
    grown = qfleet.status_when("run", lambda status: status["actors_running"] == 3)
    assert grown["actor_pids"][0] == first["actor_pids"][0]
    qfleet("scale 1")
    wait_for(lambda: not any(map(psutil.pid_exists, grown["actor_pids"][1:])), seconds=30)
    assert qfleet.status("run")["actor_pids"] == first["actor_pids"]

    os.kill(first["actor_pids"][0], signal.SIGKILL)
    replaced = qfleet.status_when("run", lambda s: s["actor_pids"] not in ([], first["actor_pids"]))
    later = qfleet.status_when("run", lambda status: status["steps"] > replaced["steps"] + 500)
    assert later["learner_pid"] == first["learner_pid"]

    wanted = {"charts/episodic_return", "charts/SPS", "losses/td_loss", "losses/q_values"}
    wanted |= {"bonus/mean", "bonus/median_pseudo_count", "fleet/actors", "replay/steps"}
    wait_for(lambda: wanted <= fetch(f"{url}data/plugin/scalars/tags").get(".", {}).keys())
    assert fetch(f"{url}data/plugin/custom_scalars/layout")["category"]
    assert fetch(f"{url}data/plugin/text/tags")["."]

    qfleet("scale 0")
    qfleet.status_when("run", lambda status: status["state"] == "paused")
    processes = descendants(train)
    qfleet("stop")
    assert train.wait(30) == 0
    wait_for(lambda: not still_running(processes), 30)
    assert qfleet.status("run")["state"] == "stopped"
    assert not any(qfleet.runtime.iterdir())


def test_each_signal_leaves_no_process_and_the_same_command_carries_on(qfleet):
    steps = updates = 0
    # A terminal's Ctrl-C and `timeout` signal the whole group.
    for send, number in [
        (os.killpg, signal.SIGINT),
        (os.kill, signal.SIGKILL),
        (os.killpg, signal.SIGTERM),
    ]:
        train = qfleet.start(f"train catch --run run {LIGHT} --games 4")
        first = qfleet.status_when("run", lambda status: status["learner_pid"])
        assert first["steps"] >= steps and first["replay_steps"] >= steps - 100
        assert first["updates"] >= updates
        seen = qfleet.status_when(
            "run", lambda s, first=first: s["updates"] > first["updates"] + 20
        )
        steps, updates, processes = seen["steps"], seen["updates"], descendants(train)

        send(train.pid, number)
        assert train.wait(30) == (-number if number == signal.SIGKILL else 128 + number)
        wait_for(lambda processes=processes: not still_running(processes), 30)
        assert qfleet.status("run")["state"] == "stopped"
        assert "Traceback" not in train.stdout.read()
        assert checkpoint("run").description["updates"] >= updates
    assert not any(qfleet.runtime.iterdir())


def test_sync_gives_the_same_weights_for_the_same_seed(qfleet, monkeypatch):
    line = "train pong --sync --device cpu --no-tensorboard --steps 800 --replay.min-steps 300"
    line += " --games 4 --replay.segment-steps 16 --learner.batch-size 32 --replay.ratio 2"
    line += " --epsilon.anneal-steps 100 --learner.target-sync-updates 10"
    line += " --learner.threads 1 --episode-steps 100 --eval.episodes 1 --eval.every-steps 500"
    qfleet(f"{line} --run a --seed 1")
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    assert (
        main(f"{line} --run b --seed 1".split())
        == main(f"{line} --run c --seed 2 --steps 100 --eval.every-steps 0".split())
        == 0
    )
    assert checkpoint("a").description["updates"] > 25
    assert_same_arrays(checkpoint("a").groups, checkpoint("b").groups)
    with pytest.raises(AssertionError):
        assert_same_arrays(checkpoint("a").groups["online"], checkpoint("c").groups["online"])


def test_more_actors_than_there_is_room_for(qfleet, monkeypatch, capsys):
    monkeypatch.setattr(machine, "available_bytes", lambda: planner.BASE_BYTES + 1200 * 10**6)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    seen = []
    monkeypatch.setattr("qfleet.cli.display.Progress.show", lambda _, status: seen.append(status))
    line = f"train catch --run run --sync --no-tensorboard {LIGHT} --actors 50 --steps 3000"
    assert main(line.split()) == 0
    last = [status for status in seen if status.state != "evaluating"][-1]
    assert (last.actors_wanted, last.actors_running) == (50, 2)
    assert qfleet.status("run")["state"] == "finished"


def test_divergence_ends_the_run_with_a_message(qfleet):
    train = qfleet.start(f"train catch --run run {LIGHT} --learner.learning-rate 1e30")
    output = train.stdout.read()
    assert train.wait() == 1
    assert "diverged" in output.splitlines()[-1] and "Traceback" not in output
    assert qfleet.status("run")["state"] == "failed"


def test_a_wheel_trains_from_a_folder_that_holds_the_users_own_modules(qfleet, tmp_path_factory):
    work = tmp_path_factory.mktemp("wheel")
    shutil.copytree(
        ROOT, work / "source", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info")
    )
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", work / "env"], check=True)
    python = work / "env" / "bin" / "python"
    install = ["install", "--quiet", "--no-deps", "--no-index", "--no-build-isolation"]
    # The new environment borrows the dependencies, but not this checkout's editable install.
    packages = Path(sysconfig.get_path("purelib", vars={"base": work / "env"}))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    subprocess.run(
        [python, "-m", "pip", *install, "--ignore-installed", work / "source"], check=True
    )
    shutil.rmtree(work / "source")
    for name in "replay", "learner", "redis":
        Path(f"{name}.py").write_text("raise SystemExit('the wrong module was imported')")

    line = f"train CartPole-v1 --run run --no-tensorboard {LIGHT} --steps 600"
    subprocess.run([python.with_name("qfleet"), *line.split()], check=True, timeout=200)
    assert checkpoint("run").description["updates"] > 0
    assert (packages / "qfleet" / "experiments" / "assets" / "report.html").exists()
    assert list((packages / "qfleet" / "replay").rglob("sum_tree*.nbi"))
