"""A run that is broken in a usual way says so, and a healthy one says nothing."""

import time
from pathlib import Path

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from qfleet.actors.evaluation import Evaluation
from qfleet.agent.policy import Policy
from qfleet.cli.main import main
from qfleet.core.status import saved_status
from qfleet.envs.registry import find_spaces
from tests.helpers import Pipeline, preset_settings

pytestmark = pytest.mark.usefixtures("tasks")
BRIEF = {"replay.min-steps": 300, "epsilon.anneal-steps": 200, "replay.ratio": 2}
BRIEF |= {"learner.batch-size": 32, "learner.optimizer": "adam"}
LINEAR = {"preset": "linear", "learner.optimizer": "sgd"}
FROZEN = {"learner.learning-rate": 1e-12, "replay.min-steps": 50, "network.normalize": False}


def trained(address, env, changes=None, steps=1500):
    settings = preset_settings(env, BRIEF | (changes or {}))
    return Pipeline(settings, Path("run"), address).run_to(steps)


@pytest.mark.parametrize(
    ("env", "changes", "cause"),
    [
        ("tasks:Unpaid", {}, "No reward has been seen"),
        ("tasks:Blind", {}, "observations never change"),
        ("tasks:Noisy", FROZEN, "One action has taken over"),
        ("tasks:Endless", LINEAR | {"learner.learning-rate": 0.2}, "values diverge"),
    ],
)
def test_status_names_the_cause(address, capsys, env, changes, cause):
    trained(address, env, changes).stop()
    assert main(["status", "--run", "run"]) == 0
    assert cause in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize("env", ["tasks:Large", "tasks:AlwaysRight", "CartPole-v1"])
def test_a_healthy_run_has_no_diagnosis_and_shows_its_learning(address, env):
    pipeline = trained(address, env, steps=1)
    for steps in range(300, 1501, 100):
        assert pipeline.run_to(steps).learner.status().diagnosis == ""
    status = saved_status(pipeline.stop().folder)
    assert status.loss >= 0 and status.q_value > 0 and status.epsilon == pytest.approx(0.05)
    assert status.earlier_score[0] == pytest.approx(0.75 * status.steps, rel=0.15)


def test_the_charts_show_the_actions_the_network_the_samples_and_the_info(address):
    pipeline = trained(address, "tasks:AlwaysRight", steps=1500)
    time.sleep(0.5)  # Actors send their numbers twice a second.
    board = EventAccumulator(str(pipeline.run_to(1700).stop().folder.tensorboard)).Reload()
    last = {tag: board.Scalars(tag)[-1].value for tag in board.Tags()["scalars"]}
    assert last["actions/share_of_1"] > 0.75 and last["info/depth"] == 7 and "info/name" not in last
    assert last["diagnostics/action_gap"] == pytest.approx(1, abs=0.2)
    assert 0 <= last["diagnostics/dormant_share"] < 1
    assert 500 < last["diagnostics/sample_age_steps"] < 1500


def test_an_evaluation_holds_q_against_the_discounted_return(monkeypatch):
    settings = preset_settings("MountainCar-v0", {"gamma": 0.5, "episode-steps": 2})
    policy = Policy(settings, find_spaces(settings))
    monkeypatch.setattr(policy, "q_values", lambda states: np.full((len(states), 3), 10.0))
    evaluation = Evaluation(policy, 2, seed=0)
    while not evaluation.is_over:
        evaluation.step()
    result = evaluation.result()
    assert result.scalars == {"eval/q_value": 10, "eval/discounted_return": (4 + 1) / 2}
    assert (result.lengths, result.truncated) == ([2, 2], [True, True])
