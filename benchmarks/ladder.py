"""The classic methods, by the real commands with Ray, against the right answers."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from qfleet.envs.toy.pacman import LARGE_MAZE, SMALL_MAZE

QFLEET = Path(sys.executable).with_name("qfleet")
DOTS = {
    "pacman-small": "".join(SMALL_MAZE).count("."),
    "pacman-large": "".join(LARGE_MAZE).count("."),
}


def qfleet(line: str) -> str:
    return subprocess.run(
        [QFLEET, *line.split()], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def ask(line: str, key: str) -> np.ndarray:
    return np.array(json.loads(qfleet(f"{line} --json"))[key])


def grid(run: str, seed: int, flags: str) -> None:
    exact = ask("solve grid4x3", "values")
    for preset in "tabular", "td0":
        start = time.monotonic()
        line = f"train grid4x3 --preset {preset} --actors 2 --seed {seed}"
        qfleet(f"{line} --run {run}/{preset} {flags}")
        seconds = time.monotonic() - start
        error = np.abs(ask(f"values {run}/{preset}", "values") - exact).max()
        print(f"{preset}: {seconds:.0f} s, largest error {error:.3f}")
    error = np.abs(ask(f"solve --run {run}/tabular", "values") - exact).max()
    print(f"value iteration on the replay's model: largest error {error:.3f}")


def pacman(run: str, seed: int, flags: str) -> None:
    for preset, maze in ("linear", "small"), ("tabular", "small"), ("tabular", "large"):
        folder = f"{run}/{preset}-{maze}"
        line = f"train pacman-{maze} --preset {preset} --steps 50k --seed {seed}"
        qfleet(f"{line} --run {folder} {flags}")
        for env, dots in DOTS.items():
            wins = (ask(f"eval {folder} --env {env} --episodes 100", "scores") == dots).sum()
            print(f"{preset}, learned on the {maze} maze: {wins} wins in 100 on {env}")


def main() -> None:
    checks = {check.__name__: check for check in (grid, pacman)}
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `train`.")
    parser.add_argument("--checks", nargs="+", choices=checks, default=list(checks))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options, flags = parser.parse_known_args()
    for name in options.checks:
        for seed in options.seeds:
            print(f"{name}, seed {seed}")
            with tempfile.TemporaryDirectory() as run:
                checks[name](run, seed, " ".join(flags))


if __name__ == "__main__":
    main()
