"""Sweeps, and runs started from Python."""

import gc
import re
import runpy
import signal
from dataclasses import replace
from pathlib import Path

import pytest

from qfleet.cli.main import main
from qfleet.core import QfleetError, machine
from qfleet.deploy.launch import Connections
from qfleet.experiments import Run, find_runs, start, sweep
from qfleet.experiments.grid import plan_cells
from tests.commands import descendants, still_running, wait_for, write_documented_files
from tests.helpers import Pipeline, assert_log_counts_each_segment_once

FRAGILE_WORLD = """
import sys, time
from pathlib import Path
from qfleet.envs.toy.grid import GridWorld

class World(GridWorld):
    def step(self, action):
        assert "sweep" in sys.argv or not Path(self.flag).exists(), "out of order"
        time.sleep(0.01 * Path("slow").exists())
        return super().step(action)

def make(flag="never"):
    (world := World(["..+"])).flag = flag
    return world

def fragile():
    return make("broken")
"""


def planned(text):
    Path("grid.toml").write_text(f'device = "cpu"\n{text}')
    return plan_cells(Path("grid.toml"), Path("out"), Connections())


def test_a_sweep_outlives_a_failed_cell_resumes_and_skips(qfleet):
    Path("world.py").write_text(FRAGILE_WORLD)
    Path("grid.toml").write_text(
        'env = ["world:fragile", "world:make"]\nsteps = 3000\nsync = true\neval.every-steps = 0'
    )
    fragile, sound = Run("runs/grid/world-fragile_seed=0"), Run("runs/grid/world-make_seed=0")
    for flag in "broken", "slow":
        Path(flag).touch()
    first = qfleet.spawn("sweep grid.toml --jobs 1")
    failure = next(line for line in first.stdout if line.startswith("failed"))
    assert "out of order" in failure
    wait_for(lambda: sound.path.exists() and sound.status().steps)
    processes = descendants(first)
    first.send_signal(signal.SIGINT)
    assert first.wait(30) == 128 + signal.SIGINT
    wait_for(lambda: not still_running(processes), 30)
    assert sound.status().state == "stopped"
    earlier_games = sound.episodes().tolist()

    for flag in "broken", "slow":
        Path(flag).unlink()
    output = qfleet("sweep grid.toml --jobs 2")
    assert "2 done" in output and not re.search(r"[\x00-\x09\x0b-\x1f]", output)
    assert [run.status().state for run in (fragile, sound)] == ["finished"] * 2
    assert sound.episodes().tolist()[: len(earlier_games)] == earlier_games != []
    assert_log_counts_each_segment_once(sound._folder, sound.status().steps)

    output = qfleet("sweep grid.toml")
    assert "of which 2 are done" in output and "running" not in output


def test_a_cell_that_was_trained_on_or_is_damaged_blocks_no_other(qfleet, address):
    text = 'env = "grid4x3"\nseed = [0, 1, 2]\nsteps = 200'
    Path("out").mkdir()
    longer, damaged, _ = (cell.launch for cell in planned(text))
    Pipeline(replace(longer.settings, steps=999), longer.folder.path, address).run_to(500).stop()
    Pipeline(damaged.settings, damaged.folder.path, address).stop()
    for checkpoint in damaged.folder.checkpoints_newest_first():
        checkpoint.write_bytes(b"")
    assert [job.state for job in sweep.Sweep(planned(text)).jobs] == ["done", "failed", "waiting"]


def test_the_documented_grid_runs_seeds_last(qfleet):
    write_documented_files("experiments.md")
    names = [cell.name for cell in planned(Path("bonus.toml").read_text())]
    assert len(set(names)) == 12
    assert names[:2] == ["pong_bonus.beta=0.0_seed=0", "pong_bonus.beta=0.05_seed=0"]


def test_named_variants_have_their_own_settings_and_axes(qfleet):
    write_documented_files("experiments.md")
    cells = planned(Path("ideas.toml").read_text())
    assert [cell.name.removeprefix("CartPole-v1_variant=") for cell in cells[:3]] == [
        "default_seed=0",
        "one_step_learner.double=True_seed=0",
        "one_step_learner.double=False_seed=0",
    ]
    assert [cell.launch.settings.n_steps for cell in cells] == [3, 1, 1] * 3


def test_random_draws_lie_in_their_ranges_and_stay_when_there_are_more(qfleet):
    write_documented_files("experiments.md")
    text = Path("search.toml").read_text()
    few, more = planned(text.replace("draws = 20", "draws = 5")), planned(text)
    assert [it.name for it in few] == [it.name for it in more[:5]]
    rates = [it.launch.settings.learner.learning_rate for it in more]
    assert (
        len(set(rates)) == 20 and 1e-4 <= min(rates) < sorted(rates)[5] < 1e-3 < max(rates) <= 1e-2
    )
    assert {it.launch.settings.n_steps for it in more} == {1, 2, 3, 4, 5}


def test_ids_of_two_protocols_get_a_folder_each(qfleet):
    names = [cell.name for cell in planned('env = ["ALE/Pong-v5", "PongNoFrameskip-v4"]')]
    assert names == ["pong_protocol=sticky_seed=0", "pong_protocol=classic_seed=0"]


def test_a_grid_that_grows_keeps_its_runs(qfleet):
    [cell] = planned('env = "catch"')
    cell.launch.folder.path.mkdir(parents=True)
    cell.launch.folder.write_settings(cell.launch.settings)
    grown = planned('env = ["catch"]\nsteps = "20M"\nn_steps = [1, 3]')
    assert [it.name for it in grown] == ["catch_n-steps=1_seed=0", cell.name]
    with pytest.raises(QfleetError, match="trained with n-steps = 3, not 5"):
        planned('env = "catch"\nn-steps = 5')


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('env = ["catch", "pnog"]', "pong"),
        ('env = "catch"\nseeds = [0, 1]', "seed"),
        ('games = ["pong"]', 'env = ["pong"'),
        ('env = "catch"\ngamma = [0.9, nan]', "gamma"),
        ('env = ["catch", "Pendulum-v1"]', "continuous"),
        ('env = ["pong", "Pong"]', "the same run"),
        ('env = "catch"\nrandom.gamma = {min = 0.5, max = 0.9}', "random.draws should be"),
        ('env = "catch"\n[random]\ndraws = 2\ngamma = [0.5, 0.9]', "should be a range"),
        ('env = "catch"\nvariants.a.gama = 0.5', "gamma"),
        ('env = "catch"\nseed = []', "empty"),
        ('env = "catch"\nsteps = [1, 2]', "one value"),
        (f'env = "catch"\nseed = {[*range(99)]}\ngames = {[*range(1, 99)]}', "at most 2,000"),
    ],
)
def test_a_bad_grid_is_refused_before_any_cell_starts(qfleet, capsys, text, expected):
    Path("grid.toml").write_text(text)
    assert main(["sweep", "grid.toml"]) == 1
    [message] = capsys.readouterr().err.splitlines()
    assert expected in message and not Path("runs").exists()


@pytest.mark.parametrize(
    ("sync", "cores", "gigabytes", "at_once"),
    [("true", 5, 99, 5), ("false", 16, 99, 2), ("true", 8, 4, 2), ("false", 1, 1, 1)],
)
def test_as_many_cells_run_as_there_is_room_for(
    qfleet, monkeypatch, sync, cores, gigabytes, at_once
):
    monkeypatch.setattr(machine, "cores", lambda: cores)
    monkeypatch.setattr(machine, "available_bytes", lambda: gigabytes * 10**9)
    monkeypatch.setattr(sweep, "Training", lambda launch: None)
    text = f'env = "catch"\nseed = [0, 1, 2, 3, 4, 5]\nsync = {sync}'
    (grid := sweep.Sweep(planned(text)))._start_what_fits()
    assert len(grid.in_state("running")) == at_once


def test_the_documented_notebook_runs_beside_a_loud_run_that_nobody_holds(qfleet):
    write_documented_files("experiments.md")
    Path("loud.py").write_text(
        "from qfleet.envs.toy.grid import grid4x3\nmake = lambda: print('.' * 50_000) or grid4x3()"
    )
    forgotten = start("loud:make", "loud", {"steps": 100, "sync": True, "tensorboard": False}).run
    gc.collect()
    run = runpy.run_path("notebook.py")["run"]
    wait_for(lambda: forgotten.status().state == "finished", seconds=60)
    assert run.status().state == "finished"
    assert run.episodes()["step"][-1] > 4_900
    Path("runs/loop").symlink_to(".")
    assert [it.path for it in find_runs("runs", "runs/first")] == [Path("runs/first")]
    with pytest.raises(QfleetError, match="seed"):
        start("grid4x3", "runs/first", {"seed": 1})
