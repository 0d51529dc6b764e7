"""Every evaluation that falls due is played, and so is a run's last policy."""

import json
import signal
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from qfleet.actors.evaluator import Evaluator
from qfleet.agent import load_policy
from qfleet.cli.main import main
from qfleet.replay.channels import SegmentStore
from qfleet.replay.channels.control import EvaluationResult
from tests.commands import LIGHT
from tests.helpers import CATCH, Pipeline, small_settings

TRAIN = f"train CartPole-v1 --run run {LIGHT} --no-tensorboard"


def evaluated_steps(run):
    return [it.step for it in EventAccumulator(f"{run}/tensorboard").Reload().Scalars("eval/score")]


def test_evaluations_wait_through_a_kill_and_stay_out_of_the_replay(tmp_path, address):
    settings = small_settings({"eval.every-steps": 700})
    Pipeline(settings, tmp_path, address).run_to(1500).kill()
    pipeline = Pipeline(settings, tmp_path, address)
    evaluator = Evaluator(settings, CATCH, pipeline.address, "evaluator")
    steps = SegmentStore(pipeline.address).progress().steps
    while evaluator.tick():
        pass
    assert SegmentStore(pipeline.address).progress().steps == steps
    pipeline.stop()
    assert [steps // 700 for steps in evaluated_steps(tmp_path)] == [0, 1, 2]
    assert not any(pipeline.folder.due_policies.iterdir())


def test_actors_wait_for_an_evaluator_that_falls_behind(tmp_path, address):
    settings = small_settings({"eval.every-steps": 100, "sync": False})
    pipeline = Pipeline(settings, tmp_path, address)
    evaluator = Evaluator(settings, CATCH, pipeline.address, "evaluator")
    evaluator.tick()
    pipeline.learner.report(waits=True)
    with pytest.raises(AssertionError, match="waiting"):
        pipeline.run_to(1500)
    while evaluator.tick():
        pass
    pipeline.learner.report(waits=True)
    pipeline.run_to(pipeline.learner.ingest.steps + 100).stop()


def test_the_best_policy_outlasts_worse_ones_and_is_never_the_first(tmp_path, address):
    def evaluate(steps, score):
        pipeline = Pipeline(small_settings({"eval.every-steps": 500}), tmp_path, address)
        pipeline.run_to(steps)
        while due := pipeline.control.next_due_evaluation():
            pipeline.control.send(
                EvaluationResult(steps=due[0], scores=[score], lengths=[1], truncated=[False])
            )
        pipeline.stop()
        return load_policy(tmp_path, best=True).steps

    assert evaluate(400, score=9) == load_policy(tmp_path).steps
    assert evaluate(600, score=-5) // 100 == 5
    assert evaluate(1100, score=-1) // 100 == evaluate(1600, score=-2) // 100 == 10


@pytest.mark.parametrize("flag", ["--sync", "--no-sync"])
def test_a_finished_run_has_had_every_evaluation_and_one_of_its_last_policy(qfleet, flag):
    output = qfleet(f"{TRAIN} {flag} --steps 3500 --eval.every-steps 500")
    status, steps = qfleet.status("run"), evaluated_steps("run")
    assert steps == sorted(steps) and {it // 500 for it in steps} >= set(range(1, 8))
    assert status["eval_steps"] == status["steps"] == steps[-1]
    assert "evaluating" in output and "of 10 games" in output


def test_a_run_is_evaluated_when_its_minutes_are_up_and_a_resume_keeps_that(qfleet):
    line = f"{TRAIN} --sync --steps 1G --eval.every-steps 1G --minutes 0.4"
    assert qfleet.start(line).wait(120) == 0
    first = qfleet.status("run")
    assert first["state"] == "stopped" and first["eval_steps"] == first["steps"] > 0
    assert json.loads(qfleet("eval run --best --json"))["step"] == first["steps"]

    train = qfleet.start(f"{TRAIN} --learner.learning-rate 0.002")
    qfleet.trains_on("run")
    train.send_signal(signal.SIGINT)
    output = train.stdout.read()
    assert "evaluating" not in output and qfleet.status("run")["eval_steps"] == first["steps"]
    [_, change] = json.loads(Path("run/settings-history.json").read_text())
    assert change == {"step": first["steps"], "settings": {"learner.learning-rate": 0.002}}


def test_a_signal_ends_the_last_evaluation_at_once(qfleet):
    line = TRAIN.replace("CartPole", "Acrobot")
    train = qfleet.start(f"{line} --sync --steps 200 --eval.episodes 10000")
    qfleet.status_when("run", lambda status: status["state"] == "evaluating")
    train.terminate()
    assert train.wait(30) == 128 + signal.SIGTERM
    assert qfleet.status("run")["state"] == "finished"


@pytest.mark.parametrize("steps", [100, 400])
def test_commands_say_which_policy_plays_and_what_the_time_limit_cut(
    qfleet, address, capsys, steps
):
    settings = small_settings({"env": "maze", "episode-steps": 20, "games": 1})
    status = Pipeline(settings, Path("run"), address).run_to(steps).stop().learner.status()
    for line, games in {
        "export run --out out --episodes 2": "2 of 2 games",
        "eval out --episodes 3": "3 of 3 games",
        "video run --out game.gif": "1 of 1 game",
    }.items():
        assert main(line.split()) == 0
        said = capsys.readouterr().out
        assert f"step {status.steps}" in said and f"cut {games}" in said
        assert ("never trained" in said) == (status.updates == 0) == (steps == 100)
    assert main(["eval", "run", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["step"], result["truncated"]) == (status.steps, 10)
