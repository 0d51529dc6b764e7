"""The learner's process. Its argument is the run's private folder."""

import os
import signal
import sys
from pathlib import Path

import torch

from qfleet.deploy.live_runs import LiveRun
from qfleet.deploy.loops import run_until_done
from qfleet.deploy.processes import AGAIN, STOPPED
from qfleet.learner.device.steps import CaptureFailed
from qfleet.learner.recovery import RecoveringLearner


def main(private_folder: str) -> int:
    run = LiveRun(Path(private_folder))
    launch = run.launch
    launch.code.install()
    torch.set_num_threads(launch.learner_threads)
    parts = launch.settings, launch.spaces, launch.folder, run.launch.address, launch.device
    loop = RecoveringLearner(*parts, may_capture=not run.read("no-capture"))
    # While it loads, which can take long, it has nothing to save.
    signal.signal(signal.SIGTERM, lambda *_: loop.stop() if loop.learner else sys.exit(STOPPED))
    try:
        run_until_done(loop)
    except CaptureFailed as error:
        run.write("no-capture", True)
        print(f"The update was not captured, so it runs more slowly: {error.cause}", flush=True)
        os._exit(AGAIN)
    return 0 if loop.is_finished else STOPPED
