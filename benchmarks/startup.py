"""Seconds from `qfleet train pong` to its first update, all settings at their defaults."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from qfleet.core.run_folder import RunFolder
from qfleet.deploy.live_runs import find_live_run


def seconds_to_first_update() -> float:
    """The learner reports once a second, so this is up to a second too high."""
    with tempfile.TemporaryDirectory() as folder:
        command = [Path(sys.executable).with_name("qfleet"), "train", "pong", "--run", folder]
        start = time.monotonic()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as train:
            while train.poll() is None:
                run = find_live_run(RunFolder(Path(folder)))
                if run and run.status().updates:
                    seconds = time.monotonic() - start
                    train.terminate()
                    return seconds
                time.sleep(0.2)
    sys.exit("the run ended before its first update")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    for _ in range(parser.parse_args().repeats):
        print(f"{seconds_to_first_update():.1f} s")


if __name__ == "__main__":
    main()
