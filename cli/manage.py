"""`qfleet status`, `scale`, `stop` and `join`"""

import argparse
import time
from pathlib import Path

from qfleet.core import QfleetError, machine
from qfleet.core.run_folder import RunFolder
from qfleet.core.status import saved_status
from qfleet.deploy.credentials import cluster_secret
from qfleet.deploy.live_runs import LiveRun, find_live_run
from qfleet.deploy.locks import is_locked
from qfleet.deploy.plan.connections import parse_endpoint
from qfleet.deploy.ray.join import join as lend_this_machine

from .display import console, status_table

_SECONDS_TO_COME_UP = 5
_SECONDS_TO_STOP = 120


def status(options: argparse.Namespace) -> int:
    run = _find(options.run)
    found = run.status() if run else saved_status(RunFolder(options.run))
    if options.json:
        print(found.model_dump_json(indent=2))
    else:
        console.print(status_table(found))
    return 0


def scale(options: argparse.Namespace) -> int:
    run = _find_live(options.run)
    run.write("actor-cap", options.actors)
    wanted = "one for every slot" if run.actors_wanted() is None else run.actors_wanted()
    console.print(f"Actors wanted in {run.folder.path}: {wanted}")
    return 0


def stop(options: argparse.Namespace) -> int:
    run = _find_live(options.run)
    folder = run.folder
    run.write("stop", True)
    deadline = time.monotonic() + _SECONDS_TO_STOP
    while is_locked(folder.path):
        if time.monotonic() > deadline:
            raise QfleetError(f"{folder.path} was told to stop, but is still running")
        time.sleep(0.1)
    console.print(status_table(saved_status(folder)))
    return 0


def _find(path: Path | None) -> LiveRun | None:
    """The live run, or None for a run at rest."""
    folder = RunFolder(path) if path else None
    # A run holds its folder a moment before it is listed as live, and a moment after.
    deadline = time.monotonic() + _SECONDS_TO_COME_UP
    while not (run := find_live_run(folder)):
        if folder is None:
            raise QfleetError("no run is live; name a run folder with --run")
        if not is_locked(folder.path):
            folder.read_settings()
            return None
        if time.monotonic() > deadline:
            raise QfleetError(f"{folder.path} is in use by another user or machine")
        time.sleep(0.1)
    return run


def _find_live(path: Path | None) -> LiveRun:
    if run := _find(path):
        return run
    raise QfleetError("that run is not live; `qfleet train --run DIR` resumes it")


def join(options: argparse.Namespace) -> int:
    room = max(1, min(machine.cores(), machine.available_bytes() // machine.ACTOR_BYTES - 1))
    endpoint = parse_endpoint(options.address)
    return lend_this_machine(endpoint, cluster_secret(), options.actors or room)
