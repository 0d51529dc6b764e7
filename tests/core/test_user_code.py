import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from pydantic import TypeAdapter

from qfleet.agent import load_policy
from qfleet.cli.main import main
from qfleet.core import QfleetError, user_code
from qfleet.deploy.launch import Connections
from qfleet.deploy.plan.planner import plan_launch
from qfleet.envs import registry
from tests.commands import write_documented_files
from tests.helpers import Pipeline, preset_settings


def test_the_guides_environment_network_features_and_policy_work(qfleet, address):
    write_documented_files("environments.md")
    light = {"replay.min-steps": 200, "learner.batch-size": 32, "replay.ratio": 4}
    for run, changes in {
        "network": {
            "network.module": "my_network:make",
            "learner.target-sync-updates": 5,
            "gamma": 0.8,
        },
        "features": {"features": "my_world:features"},
        "policy": {"policy": "my_world:always_right", "gamma": 1, "learner.decay-visits": 0},
    }.items():
        Pipeline(preset_settings("my_world.py:make", light | changes), Path(run), address).run_to(
            2000
        ).stop()
    for run in "network", "features":
        adapter, policy = registry.make_adapter(load_policy(run).settings), load_policy(run)
        assert (
            policy.act([adapter.encoding.to_frame(state) for state in range(5, 9)]).tolist()
            == [1] * 4
        )
    # The last step pays 1, and each of the others -0.01.
    expected = 1 - 0.01 * np.arange(8, -1, -1)
    np.testing.assert_allclose(load_policy("policy").q_values(range(9))[:, 0], expected, atol=0.02)


def test_stored_code_is_imported_only_when_it_is_named_again(qfleet, address, capsys, monkeypatch):
    write_documented_files("environments.md")
    settings = preset_settings("my_world:make", {"network.module": "my_network:make"})
    Pipeline(settings, Path("run"), address).stop()
    monkeypatch.setattr(user_code, "_trusted", set())
    del sys.modules["my_world"], sys.modules["my_network"]

    for line in (
        "eval run",
        "values run",
        "solve --run run",
        "train --run run",
        "train --config run/config.toml",
    ):
        assert main(line.split()) == 1
        assert "--trust" in capsys.readouterr().err
    with pytest.raises(QfleetError, match="trust="):
        load_policy("run")
    assert not {"my_world", "my_network"} & sys.modules.keys()
    line = "eval run --json --episodes 1 --env my_world:make --trust my_network.py:make"
    assert main(line.split()) == 0
    assert len(json.loads(capsys.readouterr().out)["scores"]) == 1


def test_a_network_with_batch_statistics_plays_with_them(qfleet, address):
    Path("normed.py").write_text(
        "from torch import nn\n"
        "def make(shape, outputs):\n"
        "    frozen = nn.Linear(*shape, 8).requires_grad_(False)\n"
        "    return nn.Sequential(frozen, nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, outputs))\n"
    )
    settings = preset_settings(
        "CartPole-v1", {"network.module": "normed:make", "replay.min-steps": 100}
    )
    online = (dqn := Pipeline(settings, Path("run"), address).run_to(400).stop().learner.dqn).online
    policy, observation = load_policy("run"), np.ones((1, 4))
    assert online.output[1].num_batches_tracked == dqn.updates
    assert policy.network.output[1].running_mean.equal(online.output[1].running_mean)
    np.testing.assert_array_equal(policy.q_values(observation), policy.q_values(observation))


def test_code_travels_with_the_modules_that_it_imports(qfleet):
    Path("worlds/parts").mkdir(parents=True)
    Path("worlds/__init__.py").write_text("from .parts.rows import ROWS")
    Path("worlds/parts/rows.py").write_text("ROWS = ['..+']  # é", "utf-8-sig", newline="\r\n")
    Path("tiny.py").write_text(
        "from worlds import ROWS\nfrom qfleet.envs.toy.grid import GridWorld\n"
        "import gymnasium\ngymnasium.register('Tiny-v0', lambda: GridWorld(ROWS))"
    )
    code = plan_launch({"env": "tiny:Tiny-v0"}, Path("run"), Connections()).code
    del gymnasium.registry["Tiny-v0"]
    Path("worlds").rename("gone")
    Path("tiny.py").unlink()
    elsewhere = """
import sys, pydantic
from qfleet.core.user_code import UserCode
from qfleet.core import Settings
from qfleet.envs.registry import make_env
pydantic.TypeAdapter(UserCode).validate_json(sys.stdin.read()).install()
assert make_env(Settings("tiny:Tiny-v0")).observation_space.n == 3
"""
    sent = TypeAdapter(user_code.UserCode).dump_json(code)
    subprocess.run([sys.executable, "-P", "-c", elsewhere], input=sent, check=True)
