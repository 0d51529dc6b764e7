"""Help, and the advice in `status`."""

import subprocess
import sys
from pathlib import Path

import pytest

from qfleet.core import machine
from qfleet.core.status import Status
from qfleet.deploy.advice import advice
from qfleet.deploy.launch import Connections
from qfleet.deploy.plan.planner import plan_launch
from tests.commands import QFLEET


def test_help_imports_nothing_slow_and_shows_the_common_flags_first():
    command = [sys.executable, "-X", "importtime", QFLEET, "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"torch", "numpy", "ray", "redis", "gymnasium", "pydantic"}
    flags = [line.split()[0] for line in result.stdout.splitlines() if line.startswith("  --")]
    assert flags[:4] == ["--run", "--config", "--steps", "--minutes"]


@pytest.mark.parametrize(
    ("bottleneck", "cores", "actors", "expected"),
    [
        ("actors", 16, 2, "qfleet scale 4"),
        ("actors", 2, 1, "--listen"),
        ("learner", 2, 4, "qfleet scale 1"),
        ("learner", 16, 2, "--learner.threads 13"),
        ("learner", 2, 1, "--replay.ratio 2"),
    ],
)
def test_a_slow_run_is_told_what_to_change(
    qfleet, monkeypatch, bottleneck, cores, actors, expected
):
    monkeypatch.setattr(machine, "cores", lambda: cores)
    launch = plan_launch({"env": "catch", "device": "cpu"}, Path("run"), Connections())
    status = Status(
        state="training", bottleneck=bottleneck, actors_running=actors, actors_wanted=actors
    )
    assert expected in advice(status, launch)
