"""The whole system against exact answers."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from qfleet.actors.evaluator import Evaluator
from qfleet.cli.main import main
from qfleet.core import QfleetError
from qfleet.envs.models import known_model, value_iteration
from qfleet.envs.pictures import layout_of
from qfleet.envs.toy.grid import GridWorld
from qfleet.envs.toy.pacman import LARGE_MAZE, Pacman, features
from tests.helpers import Pipeline, preset_settings

TEXTBOOK = [0.812, 0.868, 0.918, 0.762, 0.660, 0.705, 0.655, 0.611, 0.388]
# Four standard errors of the noisiest value. `benchmarks/ladder.py` measures whole runs.
SHORT_RUNS_ERROR = 0.08


@pytest.fixture
def ask(qfleet, capsys):
    def run(line):
        assert main([*line.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def test_value_iteration_gives_the_textbooks_values_and_policy(capsys):
    assert main(["solve", "grid4x3"]) == 0
    assert [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()] == [
        "0.812 → 0.868 → 0.918 → +1",
        "0.762 ↑ wall 0.660 ↑ -1",
        "0.705 ↑ 0.655 ← 0.611 ← 0.388 ←",
    ]


def test_value_iteration_on_gymnasiums_own_models(ask):
    cliff = ask("solve CliffWalking --gamma 1")
    assert cliff["values"][cliff["states"].index(36)] == -13
    lake = known_model(gymnasium.make("FrozenLake-v1"))
    assert value_iteration(lake, gamma=1)[0].max() == pytest.approx(14 / 17)


def test_a_wrapper_that_may_change_the_task_hides_its_model_and_picture():
    lake = gymnasium.make("FrozenLake-v1")
    with pytest.raises(QfleetError, match="TransformReward"):
        known_model(gymnasium.wrappers.TransformReward(lake, lambda reward: reward - 1))
    assert layout_of(lake) and not layout_of(gymnasium.wrappers.FlattenObservation(lake))


def test_values_without_end_are_refused():
    with pytest.raises(QfleetError, match="do not settle"):
        value_iteration(known_model(GridWorld([".+"], move_reward=1, slip=0)), gamma=1)


def test_two_actors_learn_the_textbooks_values(ask, address, capsys):
    settings = preset_settings("grid4x3")
    Pipeline(settings, Path("run"), address, actors=2).run_to(50_000).stop()
    assert main(["values", "run"]) == 0 and settings.preset == "tabular"
    assert "wall" in capsys.readouterr().out
    np.testing.assert_allclose(ask("values run")["values"], TEXTBOOK, atol=SHORT_RUNS_ERROR)
    np.testing.assert_allclose(ask("solve --run run")["values"], TEXTBOOK, atol=SHORT_RUNS_ERROR)


@pytest.mark.parametrize(
    "changes",
    [
        {"preset": "td0"},
        {
            "policy": "best",
            "features": "indicators:of_state",
            "learner.batch-size": 128,
            "learner.learning-rate": 0.02,
            "learner.decay-steps": 15_000,
        },
    ],
    ids=["table", "linear"],
)
def test_td0_learns_the_values_of_the_best_policy(ask, address, changes):
    Path("indicators.py").write_text("def of_state(s, _): return [s == i for i in range(12)]")
    settings = preset_settings("grid4x3", changes)
    pipeline = Pipeline(settings, Path("run"), address).run_to(15_000)
    evaluator = Evaluator(settings, pipeline.learner.dqn.spaces, pipeline.address, "evaluator")
    while evaluator.tick():
        pass
    pipeline.stop()
    np.testing.assert_allclose(ask("values run")["values"], TEXTBOOK, atol=SHORT_RUNS_ERROR)
    [picture] = EventAccumulator("run/tensorboard").Reload().Images("eval/values")
    assert picture.width / picture.height == 4 / 3


def test_pacmans_features():
    board, _ = Pacman(["######", "#.P G#", "######"]).reset()
    up, right, _, left = (features(board, action) for action in range(4))
    assert (up, right, left) == ([1, 1 / 2, 0], [1, 1 / 3, 1], [1, 1, 0])


@pytest.mark.parametrize(("preset", "wins"), [("linear", range(12, 21)), ("tabular", [0])])
def test_weights_from_the_small_maze_win_on_the_large_one_and_a_table_does_not(
    ask, address, preset, wins
):
    settings = preset_settings("pacman-small", {"preset": preset})
    Pipeline(settings, Path("run"), address).run_to(3000).stop()
    scores = ask("eval run --env pacman-large --episodes 20")["scores"]
    assert scores.count("".join(LARGE_MAZE).count(".")) in wins


def test_the_exploration_function_finds_what_greed_alone_does_not(ask, address):
    Path("corridor.py").write_text(
        "from qfleet.envs.toy.grid import GridWorld\n"
        "def make():\n"
        "    world = GridWorld(['.' * 12 + '+'], move_reward=0, slip=0)\n"
        "    world._starts = [0]\n"
        "    return world\n"
    )
    greedy = {"epsilon.end": 0, "epsilon.anneal-steps": 1, "replay.min-steps": 1, "games": 1}
    greedy |= {
        "episode-steps": 14,
        "gamma": 0.9,
        "refresh-steps": 1,
        "learner.batch-size": 128,
        "learner.publish-updates": 1,
    }
    for k in 0, 1:
        Pipeline(
            preset_settings("corridor:make", greedy | {"bonus.k": k}), Path(str(k)), address
        ).run_to(2500).stop()
        assert ask(f"eval {k} --episodes 1")["mean"] == k
