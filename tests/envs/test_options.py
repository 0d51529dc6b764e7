"""An environment's keyword arguments, and environments that are nearly right."""

import json
from pathlib import Path

import numpy as np
import pytest

from qfleet.cli.arguments import given_settings
from qfleet.cli.main import main
from qfleet.cli.parser import build_parser
from qfleet.core import Spaces
from qfleet.core.run_folder import RunFolder
from qfleet.deploy.launch import Connections
from qfleet.deploy.plan.recipe import settle
from qfleet.envs.registry import find_spaces, make_envs
from qfleet.experiments.grid import plan_cells
from tests.helpers import Pipeline, preset_settings

WORLDS = """
import gymnasium, numpy as np
from gymnasium.spaces import Discrete
class Paid(gymnasium.Env):
    observation_space, action_space = Discrete(2, start=5), Discrete(2, start=-1)
    def __init__(self, pay_for_left=1, **others):
        self.pay = pay_for_left
    def reset(self, *, seed=None, options=None):
        return 6, {}
    def step(self, action):
        return 5, np.array([self.pay * (action == -1)]), True, False, {}
class NoSeed(Paid):
    def reset(self):
        return 6
class FourResults(Paid):
    def step(self, action):
        return 5, 0, True, {}
class TwoRewards(Paid):
    def step(self, action):
        return 5, np.zeros(2), True, False, {}
def scaled():
    return gymnasium.wrappers.NormalizeReward(Paid())
def normalized():
    return gymnasium.wrappers.NormalizeObservation(gymnasium.make("CartPole-v1"))
def register():
    gymnasium.register("Paid-v7", Paid)
"""


@pytest.fixture(autouse=True)
def worlds(qfleet):
    Path("worlds.py").write_text(WORLDS)


def settings_of(line):
    return settle(given_settings(build_parser().parse_args(["train", *line.split()])), None)


def test_options_have_the_types_that_were_typed_and_are_saved():
    Path("file.toml").write_text("[env-options]\nsize = 1\nwalls = {inner_door = [1, 2]}")
    settings = settings_of(
        "worlds:Paid --config file.toml --env-options.size -3 --env_options.is_wet False "
        "--env-options.is-dry=true --env-options.map 4x4 --env-options.start [1,2.5]"
    )
    assert settings.env_options == {
        "size": -3,
        "is_wet": False,
        "is_dry": True,
        "map": "4x4",
        "start": [1, 2.5],
        "walls": {"inner_door": [1, 2]},
    }
    (folder := RunFolder(Path())).write_settings(settings)
    assert folder.read_settings() == settings


def test_an_option_reaches_the_environment_and_stays_for_the_run(address, capsys):
    def answer(line):
        assert main([*line.split(), "--json", "--trust", "worlds:Paid"]) == 0
        return json.loads(capsys.readouterr().out)

    settings = settings_of("worlds:Paid --sync --env-options.pay_for_left 7 --replay.min-steps 99")
    Pipeline(settings, Path("run"), address).run_to(500).stop()
    assert answer("eval run")["mean"] == 7
    assert answer("eval run --env-options.pay_for_left 2")["mean"] == 2
    assert answer("values run") == {
        "states": [6],
        "values": [pytest.approx(7, 0.01)],
        "actions": [-1],
    }
    for option in "pay-for-left", "other":
        assert main(["train", "worlds:Paid", "--run", "run", f"--env-options.{option}=8"]) == 1
        assert f"env-options.{option} cannot change" in capsys.readouterr().err


def test_an_option_is_an_axis_of_a_sweep():
    Path("sweep.toml").write_text('env = "FrozenLake-v1"\nenv-options.map_name = ["4x4", "8x8"]')
    cells = plan_cells(Path("sweep.toml"), Path("out"), Connections())
    assert [cell.launch.spaces.size for cell in cells] == [16, 64]
    assert "map-name=8x8" in cells[1].name


def test_atari_has_its_modes_its_full_actions_and_its_ram_under_its_own_preset(address):
    def last_screen(options):
        envs = make_envs(settings_of(f"breakout {options}"), [np.random.SeedSequence(0)])
        return [envs.step(np.array([1])) for _ in range(9)][-1].frames.tobytes()

    choices = "--env-options.mode 0", "--env-options.mode 12", "--env-options.difficulty 1"
    plain, *others = map(last_screen, choices)
    assert plain == last_screen("") and plain not in others
    options = {"env-options.obs-type": "ram", "env-options.full-action-space": True}
    settings = preset_settings("pong", options | {"replay.min-steps": 100, "games": 1})
    assert find_spaces(settings) == Spaces(18, "vector", 128)
    assert (settings.preset, settings.clip_rewards) == ("quick", True)
    assert Pipeline(settings, Path("run"), address).run_to(300).stop().learner.dqn.updates


@pytest.mark.filterwarnings("ignore:.*The reward returned")
def test_a_package_that_waits_to_be_called_registers_its_ids(monkeypatch):
    Path("worlds-1.dist-info").mkdir()
    Path("worlds-1.dist-info/METADATA").write_text("Name: worlds\nVersion: 1")
    Path("worlds-1.dist-info/entry_points.txt").write_text("[gymnasium.envs]\nW = worlds:register")
    monkeypatch.setattr("gymnasium.envs.registration.registry", registry := {})
    monkeypatch.setattr("gymnasium.registry", registry)
    assert find_spaces(preset_settings("worlds:Paid-v7")) == Spaces(2, "discrete", 2)


@pytest.mark.parametrize(
    ("line", "way_out"),
    [
        ("worlds:NoSeed", "old Gym API (worlds.py, line 13)"),
        ("worlds:FourResults", "old Gym API (worlds.py, line 16)"),
        ("worlds:TwoRewards", "reward array([0., 0.]), which is not one number"),
        ("worlds:scaled", "NormalizeReward, whose running statistics"),
        ("worlds:normalized", "NormalizeObservation, whose running statistics"),
        ("Paid-v7", "worlds.py, line 26 registers it, write worlds:Paid-v7"),
        ("MiniGrid-Unheard-Of-v0", "write minigrid:MiniGrid-Unheard-Of-v0"),
        ("ALE/Pong-ram-v5", "pong --env-options.obs-type ram --protocol sticky"),
        ("Breakout-ramNoFrameskip-v4", "breakout --env-options.obs-type ram --protocol classic"),
        ("pong --env-options.mode 9", "pong has 0, 1"),
        ("pong --env-options.frameskip 1", "Atari takes mode"),
        ("CartPole-v1 --env-options.colour red", "unexpected keyword argument 'colour'"),
        ("CartPole-v1 --env-options.size", "needs a value"),
        ("CartPole-v1 --env-options.size None", "should be text"),
        ("CartPole-v1 --env-options.goal (3,3)", "a [list]"),
        ("CartPole-v1 --network.hidden-units 64,0", "sizes from 1"),
    ],
)
def test_a_near_miss_gets_its_way_out_in_one_line(capsys, line, way_out):
    assert main(["train", *line.split()]) == 1
    [message] = capsys.readouterr().err.splitlines()
    assert way_out in message
