"""The learner's process. Its argument is the run's private folder."""

import signal
import sys
import threading
from pathlib import Path

from .imports import importing_for_good
from .live_runs import LiveRun
from .loops import run_until_done
from .processes import run_as_child

STOPPED = 128 + signal.SIGTERM


def main(private_folder: str) -> int:
    with importing_for_good():
        import torch

        from ..learner.recovery import RecoveringLearner

    job = LiveRun(Path(private_folder)).job
    launch = job.launch
    launch.code.install()
    torch.set_num_threads(launch.learner_threads)
    loop = RecoveringLearner(
        launch.settings, launch.spaces, launch.folder, job.address, launch.device
    )
    # While it loads, which can take long, it has nothing to save.
    signal.signal(signal.SIGTERM, lambda *_: loop.stop() if loop.learner else sys.exit(STOPPED))
    # TensorBoard's writer raises its thread's error again on ours.
    threading.excepthook = lambda _: None
    run_until_done(loop)
    return 0 if loop.is_finished else STOPPED


if __name__ == "__main__":
    run_as_child(main)
