"""Each script in `benchmarks/` runs, briefly. Their figures are not checked."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ROOT, Pipeline, small_settings

FOLDER = ROOT / "benchmarks"
RUNS = {
    "chaos.py run --game catch --minutes 0 --kills 1": "duplicates: 0",
    "checkpoint.py --seconds 1": "the longest pause",
    "crowd.py --actors 3 --offered 2000 --seconds 2": "3 | 2,000",
    "curves.py maze": "",
    "emulators.py --games pong --seconds 0.1": "consoles",
    "exploration/figures.py maze": "maze",
    "ladder.py --checks grid --seeds 0 --steps 2000 --sync": "largest error",
    "peers.py environments --peers --seconds 1": "samples/s",
    "priorities.py --seconds 0.1 --batch-sizes 512": "batch 512",
    "startup.py --repeats 1": " s",
}


def test_every_script_is_run():
    """Those in `peers/` need the other trainers installed."""
    scripts = {it for it in FOLDER.rglob("*.py") if "__main__" in it.read_text()}
    assert scripts - set(FOLDER.glob("peers/*")) == {FOLDER / line.split()[0] for line in RUNS}


@pytest.mark.benchmarks
@pytest.mark.parametrize("line", RUNS, ids=lambda line: line.split()[0])
def test_a_benchmark_runs(qfleet, address, line):
    script, *arguments = line.split()
    if "maze" in arguments:
        Pipeline(small_settings({"env": "maze"}), Path("maze"), address).run_to(500).stop()
    command = [sys.executable, FOLDER / script, *arguments]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0 and RUNS[line] in result.stdout, result.stdout + result.stderr
    assert script != "curves.py" or Path("curves.png").exists()
