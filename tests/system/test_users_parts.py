"""The examples, and a user's own loss, intrinsic reward and callback."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from qfleet.agent import load_policy
from qfleet.cli.main import main
from qfleet.core import Spaces, user_code
from qfleet.core.checkpoints import load_checkpoint
from qfleet.deploy.launch import Connections
from qfleet.deploy.plan.planner import plan_launch
from qfleet.learner.dqn import DQN
from tests.commands import LIGHT, write_documented_files
from tests.helpers import (
    CPU,
    ROOT,
    Pipeline,
    assert_same_arrays,
    preset_settings,
    random_batch,
    update,
)

EXAMPLES = sorted((ROOT / "examples").glob("*.py"))
SHORT = {"replay.min-steps": 200, "learner.batch-size": 16, "replay.ratio": 1, "games": 2}
RECORDER = """
import json
def record(step, scalars):
    with open("calls.jsonl", "a") as file:
        print(json.dumps([step, scalars]), file=file)
"""
RARE = """
import torch
from qfleet.learner.losses import td_loss
class Rare(torch.nn.Module):
    calls = 0
    def forward(self, batch, online, target):
        self.calls += 1
        size = batch.actions.view(online.settings.learner.batch_size).numel()
        return td_loss(batch, online, target).logging(never=batch.returns[:0], size=size)
loss = Rare()
"""


@pytest.fixture(autouse=True)
def examples(qfleet):
    for path in EXAMPLES:
        shutil.copy(path, ".")


def charted(run):
    events = EventAccumulator(f"{run}/tensorboard", size_guidance={"scalars": 0}).Reload()
    return {tag: events.Scalars(tag) for tag in events.Tags()["scalars"]}


def test_each_example_is_short():
    assert max(len(path.read_text().splitlines()) for path in EXAMPLES) <= 60


@pytest.mark.parametrize(
    ("env", "changes", "tag"),
    [
        *((env, {"learner.loss": "cql:loss"}, "losses/cql") for env in ("pong", "grid4x3")),
        ("CartPole-v1", {"learner.loss": "cql:loss", "network.atoms": 11}, "losses/cql"),
        *(
            (env, {"learner.loss": "munchausen:loss"}, "losses/munchausen")
            for env in ("catch", "grid4x3")
        ),
        ("pong", {"learner.loss": "inverse_model:InverseModel"}, "losses/inverse_accuracy"),
        *(
            (env, {"bonus.reward": "rnd:RND", "bonus.beta": 0.05}, "bonus/mean")
            for env in ("maze", "CartPole-v1", "grid4x3")
        ),
        (
            "CartPole-v1",
            {"learner.loss": "my_loss:loss", "network.torso": "my_torso:make"},
            "losses/error",
        ),
        (
            "maze",
            {"bonus.reward": "my_reward:Visits", "callback": "my_callback:show"},
            "bonus/mean",
        ),
    ],
    ids=str,
)
def test_a_part_trains_is_charted_and_resumes(address, env, changes, tag):
    write_documented_files("extending.md")
    settings = preset_settings(env, SHORT | changes)
    first = Pipeline(settings, Path("run"), address).run_to(700).stop()
    saved = load_checkpoint(first.folder).groups
    assert first.learner.dqn.updates and tag in charted("run")
    assert_same_arrays(
        load_checkpoint(Pipeline(settings, Path("run"), address).stop().folder).groups, saved
    )


def constant_dqn(loss, online, target):
    changes = {"learner.loss": loss, "bonus.beta": 0, "network.dueling": False, "network.bins": 1}
    dqn = DQN(preset_settings("pong", changes), Spaces(2), CPU)
    for network, values in (dqn.online, online), (dqn.target, target):
        network.output.weight.data.zero_()
        network.output.bias.data[:] = torch.tensor(values)
    batch = random_batch(1, heads=1)._replace(actions=torch.tensor([0]), returns=torch.ones(1, 1))
    return update(dqn, batch)


def test_cql_of_a_worked_example():
    result = constant_dqn("cql:loss", online=[1.5, 2], target=[0.0, 1])
    penalty = 0.1 * (np.logaddexp(1.5, 2) - 1.5)
    assert (result.cql, result.td_loss) == pytest.approx((penalty, penalty + 0.4**2 / 2), rel=1e-4)


def test_munchausen_of_a_worked_example():
    # The target's policy is (1/4, 3/4), and its soft value is tau ln 4.
    result = constant_dqn("munchausen:loss", online=[0.0, 0], target=[0, 0.03 * np.log(3)])
    y = 1 + 0.9 * 0.03 * np.log(1 / 4) + 0.9 * 0.03 * np.log(4)
    assert (result.munchausen, *result.priorities) == pytest.approx(
        (-0.027 * np.log(4), y), rel=1e-4
    )


def test_rnd_pays_more_for_a_new_frame_than_for_familiar_ones():
    user_code.trust(["rnd:RND"])
    torch.manual_seed(0)
    reward = user_code.load_function("rnd:RND")(None, Spaces(2, "discrete", 10))
    for _ in range(200):
        reward(np.arange(9))
    *familiar, new = reward(np.arange(10))
    assert new > 5 * max(familiar)


def test_a_scalar_that_is_nan_is_left_out_and_the_trial_spares_the_users_module(address):
    Path("own.py").write_text(RARE)
    launch = plan_launch(
        {"env": "CartPole-v1", "learner.loss": "own:loss"} | SHORT, Path("run"), Connections()
    )
    Pipeline(launch.settings, Path("run"), address).run_to(500).stop()
    assert user_code.load_function("own:loss").calls == 0
    assert "losses/never" not in charted("run") and charted("run")["losses/size"][0].value == 16


def test_a_losss_parameters_are_learned_and_a_resume_may_change_the_loss(address):
    def train(loss, steps):
        settings = preset_settings("CartPole-v1", SHORT | {"learner.loss": loss})
        return load_checkpoint(Pipeline(settings, Path("run"), address).run_to(steps).stop().folder)

    name = "inverse_model:InverseModel"
    first, later = (train(name, steps).groups[f"loss:{name}"] for steps in (400, 800))
    assert all((first[key] != later[key]).any() for key in first)
    assert f"loss:{name}" not in train("squared", 1200).groups
    assert f"loss:{name}" in train(name, 1600).groups


def test_under_ray_the_parts_run_resume_only_when_trusted_and_stay_out_of_playing(
    qfleet, capsys, monkeypatch
):
    Path("recorder.py").write_text(RECORDER)
    names = "cql:loss", "rnd:RND", "recorder:record"
    parts = "--learner.loss {} --bonus.reward {} --callback {}".format(*names)
    qfleet(f"train CartPole-v1 --run run {LIGHT} --no-tensorboard --steps 1500 {parts}")
    calls = [json.loads(line) for line in Path("calls.jsonl").read_text().splitlines()]
    called = {(tag, step, np.float32(it)) for step, row in calls[1:] for tag, it in row.items()}
    points = {
        (tag, it.step, np.float32(it.value))
        for tag, curve in charted("run").items()
        for it in curve
    }
    assert calls[0] == [0, {"charts/epsilon": 1, "charts/learning_rate": 0.001}]
    assert called == points and {"losses/cql", "eval/score"} <= {tag for tag, *_ in called}

    monkeypatch.setattr(user_code, "_trusted", set())
    assert load_policy("run").steps >= 1500 and main(["export", "run", "--out", "out"]) == 0
    for left_out in names:
        monkeypatch.setattr(user_code, "_trusted", set(names) - {left_out})
        assert main(["train", "--run", "run", "--steps", "2500"]) == 1
        assert left_out in capsys.readouterr().err
    qfleet("train --run run --sync --steps 2500 " + " ".join(f"--trust {it}" for it in names))
    assert charted("run")["losses/cql"][-1].step >= 2500


def test_mlflow_gets_one_run_across_a_resume(address, monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.setenv("MLFLOW_TRACKING_URI", Path("mlruns").absolute().as_uri())
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    settings = preset_settings("CartPole-v1", SHORT | {"callback": "to_mlflow:Logger"})
    for steps in 400, 800:
        Pipeline(settings, Path("run"), address).run_to(steps).stop()
    client, tag = MlflowClient(), "charts/episodic_return"
    [run] = client.search_runs([client.get_experiment_by_name("qfleet").experiment_id])
    logged = [it.step for it in client.get_metric_history(run.info.run_id, tag)]
    assert logged == [it.step for it in charted("run")[tag]] and logged[0] < 400 < logged[-1]


@pytest.mark.parametrize(
    ("flag", "name", "old", "new", "expected"),
    [
        ("learner.loss", "cql:loss", "dim=2", "dim=5", "cql.py, line 15"),
        ("learner.loss", "cql:loss", "[:, SCORE]", "[:, None, 0]", "of shape (7,)"),
        ("learner.loss", "cql:loss", "return ", "", "should return (losses"),
        ("learner.loss", "cql:loss", "ALPHA = 0.1", "ALPHA = float('nan')", "not finite"),
        ("learner.loss", "cql:loss", "def loss", "def lost", "has no function 'loss'"),
        ("learner.loss", "inverse_model:InverseModel", "2 * f", "f", "inverse_model.py, line 23"),
        ("learner.loss", "cql:loss", "cql=", "td_loss=", "another name"),
        ("learner.loss", "inverse_model:InverseModel", "(nn.Module)", "", "trained and saved"),
        ("bonus.reward", "rnd:RND", "numpy()\n", "numpy().squeeze()\n", "for 1 it gave"),
        ("bonus.reward", "rnd:RND", "return errors", "return -errors", "0 or more"),
        ("bonus.reward", "rnd:RND", "torch.tensor(array)", "array[9, 9, 9]", "rnd.py, line"),
        ("bonus.reward", "rnd:RND", "import math", "import maths", "rnd.py, line 6"),
        ("callback", "recorder:record", "step, scalars):", "step):", "positional argument"),
        ("callback", "recorder:record", '"a"', '"?"', "recorder.py, line 4"),
    ],
)
def test_a_broken_part_fails_once_before_the_launch(capsys, flag, name, old, new, expected):
    Path("recorder.py").write_text(RECORDER)
    file = Path(name.partition(":")[0] + ".py")
    file.write_text(file.read_text().replace(old, new))
    assert main(["train", "CartPole-v1", "--run", "run", f"--{flag}", name]) == 1
    [message] = capsys.readouterr().err.splitlines()
    assert expected in message and not Path("run").exists()
