"""Trains while its processes are killed at random, and reports what that cost."""

import argparse
import json
import random
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil

from qfleet.core import Spaces
from qfleet.core.run_folder import RunFolder
from qfleet.core.status import Status, saved_status
from qfleet.deploy.live_runs import find_live_run
from qfleet.replay.channels import OUTAGES
from qfleet.replay.log import SegmentLog
from qfleet.replay.segment import Segment, SegmentId

QFLEET = Path(sys.executable).with_name("qfleet")
PONG = Spaces(num_actions=6)
ACTORS = 2
VICTIMS = ["actor", "actor", "learner", "Redis", "Ray", "everything"]
SECONDS_TO_GIVE_UP = 300


class Trial:
    def __init__(self, game: str, folder: RunFolder) -> None:
        self._command = [QFLEET, "train", game, "--run", folder.path, "--actors", str(ACTORS)]
        self.folder = folder
        self.played: dict[str, int] = {}
        self.logged: dict[int, tuple[SegmentId, int]] = {}
        self.train = self._start()

    def look(self) -> Status:
        time.sleep(0.3)
        if self.train.poll() is not None:
            sys.exit(f"the run ended by itself, with exit code {self.train.returncode}")
        if not (run := find_live_run(self.folder)):
            return Status()
        with suppress(*OUTAGES):
            for name, beat in run.control.heartbeats().items():
                self.played[name] = beat.steps_played
        return run.status()

    def kill(self, victim: str, status: Status, rng: random.Random) -> set[int]:
        supervisor = psutil.Process(self.train.pid)
        processes = [supervisor, *supervisor.children(recursive=True)]
        actor_pid = rng.choice(status.actor_pids)
        is_chosen = {
            "actor": lambda process: process.pid == actor_pid,
            "learner": lambda process: process.pid == status.learner_pid,
            "Redis": lambda process: "-server" in process.name(),
            "Ray": lambda process: process.name() == "raylet",
            "everything": lambda process: True,
        }[victim]
        killed = set()
        # Stopped first, so that none has time to react to the death of another.
        for act in psutil.Process.suspend, psutil.Process.kill:
            for process in processes:
                with suppress(psutil.NoSuchProcess):
                    if is_chosen(process):
                        act(process)
                        killed.add(process.pid)
        if victim == "everything":
            self.train.wait()
            self.train = self._start()
        return killed | set(status.actor_pids if victim == "Ray" else ())

    def wait_for_health(self, dead: set[int]) -> Status:
        """Until every process is back, and the counts of steps and updates both rise."""
        first, deadline = None, time.monotonic() + SECONDS_TO_GIVE_UP
        while time.monotonic() < deadline:
            status = self.look()
            pids = {status.learner_pid, *status.actor_pids} - {None} - dead
            first = (first or status) if len(pids) == ACTORS + 1 else None
            if first and status.steps > first.steps and status.updates > first.updates:
                return status
        sys.exit(f"the run did not recover within {SECONDS_TO_GIVE_UP} s")

    def read_log(self) -> None:
        """Called often, since the log is pruned."""
        for record in SegmentLog(self.folder.replay).records():
            segment = Segment.decode(record.encoded_segment, PONG)
            self.logged[record.serial] = segment.id, segment.new_steps

    def memory_bytes(self) -> int:
        supervisor, total = psutil.Process(self.train.pid), 0
        for process in supervisor, *supervisor.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                total += process.memory_full_info().uss
        return total

    def _start(self) -> subprocess.Popen[bytes]:
        return subprocess.Popen(self._command, stdout=subprocess.DEVNULL)


def shake(trial: Trial, minutes: float, kills: int, seed: int) -> None:
    rng, start = random.Random(seed), time.monotonic()
    victims = (VICTIMS * kills)[:kills]
    rng.shuffle(victims)
    recoveries, memory_mb = defaultdict(list), []
    trial.wait_for_health(dead=set())
    for number, victim in enumerate(victims):
        due_at = start + 60 * minutes * (number + rng.random()) / kills
        while time.monotonic() < due_at:
            trial.look()
        trial.read_log()
        memory_mb.append(round(trial.memory_bytes() / 1e6))
        status = trial.wait_for_health(dead=set())
        killed_at = time.monotonic()
        trial.wait_for_health(trial.kill(victim, status, rng))
        recoveries[victim].append(time.monotonic() - killed_at)
    while time.monotonic() < start + 60 * minutes:
        trial.look()
    print(f"{kills} kills in {(time.monotonic() - start) / 60:.1f} minutes")
    for victim, seconds in sorted(recoveries.items()):
        print(
            f"{victim}: {len(seconds)} kills, back in {median(seconds):.1f} s at the median "
            f"and {max(seconds):.1f} s at most"
        )
    print("MB of memory before each kill:", *memory_mb)


def report_losses(trial: Trial) -> None:
    trial.read_log()
    steps, segments = saved_status(trial.folder).steps, trial.logged.values()
    played = sum(trial.played.values())
    print(f"steps counted: {steps:,}; in the log: {sum(count for _, count in segments):,}")
    print(f"steps lost: {played - steps:,}, by the last heartbeats of {len(trial.played)} workers")
    print(f"segments: {len(segments):,}; duplicates: {len(segments) - len(dict(segments))}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="a new run folder")
    parser.add_argument("--game", default="pong")
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--kills", type=int, default=36)
    parser.add_argument("--seed", type=int, default=0, help="picks the victims and the moments")
    options = parser.parse_args()
    if options.run.exists():
        parser.error(f"{options.run} exists")

    trial = Trial(options.game, RunFolder(options.run))
    try:
        shake(trial, options.minutes, options.kills, options.seed)
    finally:
        asked_at = time.monotonic()
        trial.train.terminate()
        trial.train.wait()
    print(f"SIGTERM saved and ended it in {time.monotonic() - asked_at:.1f} s")
    report_losses(trial)
    result = subprocess.check_output([QFLEET, "eval", options.run, "--json"])
    print(f"evaluation: {json.loads(result)['mean']:.1f}")


if __name__ == "__main__":
    main()
