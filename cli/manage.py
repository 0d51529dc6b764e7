"""`qfleet status`, `scale` and `stop`"""

import argparse
import time
from pathlib import Path

from ..agent.errors import QfleetError
from ..agent.run_folder import RunFolder
from ..agent.settings import MAX_ACTORS
from ..deploy.live_runs import LiveRun, find_live_run, is_in_use, saved_status
from .arguments import Commands, whole_number
from .display import console, status_table

_SECONDS_TO_COME_UP = 5
_SECONDS_TO_STOP = 120


def add_commands(commands: Commands) -> None:
    status_parser = commands.add_parser("status", help="show how a run is doing")
    status_parser.add_argument("--json", action="store_true", help="print JSON")
    scale_parser = commands.add_parser("scale", help="change the number of actors of a live run")
    scale_parser.add_argument(
        "actors", type=whole_number(0, MAX_ACTORS), metavar="N", help="0 pauses the run"
    )
    stop_parser = commands.add_parser("stop", help="save a live run and stop it")
    for parser, command in (status_parser, status), (scale_parser, scale), (stop_parser, stop):
        parser.add_argument(
            "--run",
            type=lambda path: RunFolder(Path(path)),
            metavar="DIR",
            help="the run folder; not needed when one run is live",
        )
        parser.set_defaults(command=command)


def status(options: argparse.Namespace) -> int:
    run = _find(options.run)
    found = run.control().status() if run else saved_status(options.run)
    if options.json:
        print(found.model_dump_json(indent=2))
    else:
        console.print(status_table(found))
    return 0


def scale(options: argparse.Namespace) -> int:
    run = _find_live(options.run)
    run.control().order("actors_wanted", options.actors)
    console.print(f"Actors wanted in {run.folder.path}: {options.actors}")
    return 0


def stop(options: argparse.Namespace) -> int:
    run = _find_live(options.run)
    folder = run.folder
    run.control().order("stop_requested")
    deadline = time.monotonic() + _SECONDS_TO_STOP
    while is_in_use(folder):
        if time.monotonic() > deadline:
            raise QfleetError(f"{folder.path} was told to stop, but is still running")
        time.sleep(0.1)
    console.print(status_table(saved_status(folder)))
    return 0


def _find(folder: RunFolder | None) -> LiveRun | None:
    """The live run, or None for a run at rest."""
    # A run holds its folder a moment before its Redis answers, and a moment after.
    deadline = time.monotonic() + _SECONDS_TO_COME_UP
    while not (run := find_live_run(folder)):
        if folder is None:
            raise QfleetError("no run is live; name a run folder with --run")
        if not is_in_use(folder):
            folder.read_settings()
            return None
        if time.monotonic() > deadline:
            raise QfleetError(f"{folder.path} is in use by another user or machine")
        time.sleep(0.1)
    return run


def _find_live(folder: RunFolder | None) -> LiveRun:
    if run := _find(folder):
        return run
    raise QfleetError("that run is not live; `qfleet train --run DIR` resumes it")
