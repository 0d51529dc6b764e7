from pathlib import Path

import numpy as np
import pytest

from qfleet.cli.main import main
from qfleet.core.checkpoints import load_checkpoint
from qfleet.exploration.bonus import Bonus
from qfleet.replay.segment import Ending
from tests.commands import write_documented_files
from tests.helpers import (
    CATCH,
    Pipeline,
    cut_into_segments,
    new_ids,
    preset_settings,
    random_frames,
    small_settings,
)


def test_the_separate_heads_bonus_averages_beta_however_large_the_counts():
    frames = random_frames(65, np.random.default_rng(0))
    [segment] = cut_into_segments(frames, [0] * 64, Ending.TERMINAL, 64, 1, new_ids())
    for scale in 1e-1, 1e-4:
        bonuses = Bonus(small_settings(), CATCH).bonuses(segment, scale * np.repeat([2, 1], 32), 1)
        np.testing.assert_allclose(bonuses, np.repeat([0.05 * 4 / 3, 0.05 * 2 / 3], 32), rtol=1e-3)


@pytest.mark.parametrize(("head", "paid"), [("separate", [0, 3]), ("shared", [0, 1, 2, 3, 4])])
def test_a_repeated_frame_earns_nothing_except_under_the_papers_rule(head, paid):
    frames = random_frames(3, np.random.default_rng(0))[[0, 1, 1, 0, 2, 1]]
    [segment] = cut_into_segments(frames, [0] * 5, Ending.TERMINAL, 64, 1, new_ids())
    bonus = Bonus(small_settings({"bonus.head": head}), CATCH)
    assert np.flatnonzero(bonus.bonuses(segment, bonus.raw_bonuses(segment), 1)).tolist() == paid


def test_the_documented_density_model_counts_each_frame_once_across_resumes(qfleet, address):
    write_documented_files("exploration.md")
    changes = {"bonus.model": "my_density:PixelCounts", "games": 4, "replay.segment-steps": 16}
    settings = preset_settings("maze", changes)
    Pipeline(settings, Path("run"), address).run_to(200).stop()
    Pipeline(settings, Path("run"), address).run_to(400).kill()
    last = Pipeline(settings, Path("run"), address).stop()
    counts = load_checkpoint(last.folder).groups["counts"]["counts"]
    np.testing.assert_allclose(counts.sum(axis=1), 1 + last.learner.ingest.steps)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("return before, after", "return before, [1.0] * len(after)", "log-probability"),
        ('{"counts": self.counts}', '{"counts": object()}', "saving the state"),
        ('state["counts"]', 'state["count"]', "KeyError"),
    ],
)
def test_a_broken_density_model_is_refused_before_the_run(qfleet, capsys, old, new, expected):
    write_documented_files("exploration.md")
    (file := Path("my_density.py")).write_text(file.read_text().replace(old, new))
    assert main(["train", "maze", "--run", "run", "--bonus.model", "my_density:PixelCounts"]) == 1
    [message] = capsys.readouterr().err.splitlines()
    assert expected in message and not Path("run").exists()
