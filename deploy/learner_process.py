"""The learner's process. Its argument is a `LearnerJob`, as JSON."""

import signal
import sys
from pathlib import Path

from pydantic import BaseModel

from ..agent.errors import QfleetError
from ..agent.run_folder import RunFolder
from ..agent.settings import Settings
from ..replay.connection import Address, RedisError
from .loops import run_until_done


class LearnerJob(BaseModel):
    settings: Settings
    num_actions: int
    folder: Path
    address: Address
    device: str
    threads: int


def main(job: LearnerJob) -> None:
    import torch

    from ..learner.learner import Learner

    torch.set_num_threads(job.threads)
    learner = Learner(job.settings, job.num_actions, RunFolder(job.folder), job.address, job.device)
    signal.signal(signal.SIGTERM, lambda *_: learner.request_stop())
    with learner:
        run_until_done(learner)


if __name__ == "__main__":
    try:
        main(LearnerJob.model_validate_json(sys.argv[1]))
    except (QfleetError, RedisError, OSError) as error:
        sys.exit(str(error))
