"""The whole system beside Stable-Baselines3 and RLlib, one after another, on Pong.

All train the Nature network with Adam on batches of 32, one for every 4 steps. Each peer is
installed from PyPI into an environment of its own, and is tried in several arrangements.
"""

import argparse
import json
import secrets
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

import torch

from qfleet.core.run_folder import RunFolder
from qfleet.core.status import Status
from qfleet.deploy.live_runs import find_live_run
from qfleet.deploy.locks import private_folder
from qfleet.deploy.ray.node import prepare_node

PACKAGES = {"sb3": "stable-baselines3", "rllib": "ray[rllib]"}
ARRANGEMENTS = {
    "sb3": [{"threads": threads, "games": games} for threads in (1, 2) for games in (1, 16)],
    "rllib": [{"threads": threads, "runners": runners} for threads in (1, 2) for runners in (0, 1)],
}
NATURE = (
    "--preset nature --device cpu --protocol classic --learner.optimizer adam "
    "--learner.max-gradient-norm 10 --replay.capacity 50k --replay.min-steps 1000 "
    "--epsilon.anneal-steps 1 --eval.every-steps 0"
)
# RLlib's DQN is double and prioritized unless told otherwise.
LIKE = {"sb3": "", "rllib": "--learner.double --replay.priority-exponent 0.6"}


def install(peer: str, folder: Path) -> Path:
    python = folder / peer / "bin" / "python"
    if not (done := folder / peer / "installed").exists():
        venv.create(folder / peer, clear=True, with_pip=True)
        same_torch = f"torch=={torch.__version__.partition('+')[0]}"
        packages = PACKAGES[peer], same_torch, "ale-py", "opencv-python-headless"
        subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
        done.touch()
    return python


def peer_rates(peer: str, python: Path, arguments: list[int]) -> dict[str, float]:
    script = Path(__file__).resolve().parent / "peers" / f"with_{peer}.py"
    with private_folder() as folder:
        # Keeps RLlib's Ray on loopback, as ours is.
        environment = prepare_node(folder, secrets.token_hex(32))
        command = [python, script, *map(str, arguments)]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return json.loads(next(line for line in result.stdout.splitlines() if line.startswith("{")))


def own_rates(flags: str, seconds: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        qfleet = Path(sys.executable).with_name("qfleet")
        command = [qfleet, "train", "pong", "--run", folder, *flags.split()]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as train:

            def status_after(updates: int, seconds: float) -> Status:
                while train.poll() is None:
                    run = find_live_run(RunFolder(Path(folder)))
                    if run and (now := run.status()).updates > updates and now.seconds > seconds:
                        return now
                    time.sleep(1)
                sys.exit("the run ended by itself")

            first = status_after(updates=5 * seconds, seconds=0)
            last = status_after(updates=0, seconds=first.seconds + seconds)
            train.terminate()
    samples = (last.samples - first.samples) / (last.seconds - first.seconds)
    # Steps arrive in bursts and run ahead, so only those that have been trained for are counted.
    return {"steps": samples / 8, "samples": samples}


def show(name: str, rates: dict[str, float], note: str = "") -> None:
    print(f"{name:36}{rates['steps']:6.0f} steps/s{rates['samples']:7.0f} samples/s{note}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environments", type=Path, help="a folder for the peers' environments")
    parser.add_argument("--peers", nargs="*", choices=PACKAGES, default=list(PACKAGES))
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument("--install-only", action="store_true")
    options = parser.parse_args()
    pythons = {peer: install(peer, options.environments.resolve()) for peer in options.peers}
    if options.install_only:
        return
    if not pythons:
        show("qfleet", own_rates(NATURE, options.seconds))
    for peer, python in pythons.items():
        best = 0.0
        for arrangement in ARRANGEMENTS[peer]:
            rates = peer_rates(peer, python, [options.seconds, *arrangement.values()])
            show(f"{peer}, {arrangement}".translate(str.maketrans("", "", "{}':")), rates)
            best = max(best, rates["samples"])
        rates = own_rates(f"{NATURE} {LIKE[peer]}", options.seconds)
        show("qfleet", rates, f"  {rates['samples'] / best:.2f}x")


if __name__ == "__main__":
    main()
