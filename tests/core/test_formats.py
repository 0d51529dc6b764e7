"""What the released version wrote opens whole.

`data/format-1.tar.xz` holds three short runs of commit 3d59f4a with their exports, and the Q-values
that it gave for some observations.
"""

import tarfile
from pathlib import Path

import numpy as np
import pytest

from qfleet.agent import load_policy
from qfleet.cli.main import main
from qfleet.core.run_folder import RunFolder, with_config_file
from qfleet.core.settings import changed
from qfleet.core.status import saved_status
from qfleet.deploy.plan.recipe import settle
from qfleet.experiments import Run
from tests.helpers import ROOT, Pipeline, logged_segments


@pytest.fixture(params=["pong", "cartpole", "grid"])
def run(request, qfleet):
    with tarfile.open(ROOT / "tests" / "data" / "format-1.tar.xz") as archive:
        archive.extractall(filter="data")
    return request.param


def test_a_run_and_its_export_give_the_values_that_they_gave(run):
    saved = np.load(f"{run}.npz")
    for path in run, f"{run}-export":
        found = load_policy(path).q_values(saved["observations"])
        np.testing.assert_allclose(found, saved["q_values"], rtol=1e-4, atol=1e-5)
        assert main(["eval", path, "--episodes", "1"]) == 0


def test_a_run_resumes_with_its_replay_and_its_episodes(run, address):
    folder = RunFolder(Path(run))
    before, episodes, segments = saved_status(folder), Run(run).episodes(), logged_segments(folder)
    settings = changed(folder.read_settings(), {"steps": 10**6})
    pipeline = Pipeline(settings, folder.path, address)
    resumed, kept = pipeline.learner.status(), {"steps", "updates", "episodes", "replay_steps"}
    assert resumed.model_dump(include=kept) == before.model_dump(include=kept)
    assert pipeline.run_to(before.steps + 500).stop().learner.dqn.updates > before.updates > 0
    assert [it.id for it in logged_segments(folder)[: len(segments)]] == [it.id for it in segments]
    np.testing.assert_array_equal(Run(run).episodes()[: len(episodes)], episodes)


@pytest.mark.parametrize("run", ["pong"], indirect=True)
def test_a_run_keeps_its_recipe_when_resumed_and_when_its_settings_start_another(run):
    folder = RunFolder(Path(run))
    for given, saved in ({}, folder.read_settings()), (with_config_file({}, folder.config), None):
        settings = settle(given, saved)
        assert settings == folder.read_settings() and settings.preset == "quick"
        assert (settings.network.bins, settings.first_n_steps) == (1, settings.n_steps)
        assert not (settings.life_is_terminal or settings.network.background)
