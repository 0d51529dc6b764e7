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
    failure_file: Path
    """Where an ordinary failure leaves its message for the supervisor."""


def main(job: LearnerJob) -> None:
    import torch

    from ..learner.learner import Learner

    torch.set_num_threads(job.threads)
    learner = Learner(job.settings, job.num_actions, RunFolder(job.folder), job.address, job.device)
    signal.signal(signal.SIGTERM, lambda *_: learner.terminate())
    with learner:
        run_until_done(learner)


if __name__ == "__main__":
    given = LearnerJob.model_validate_json(sys.argv[1])
    try:
        main(given)
    except (QfleetError, RedisError, OSError) as error:
        given.failure_file.write_text(str(error))
        sys.exit(1)
