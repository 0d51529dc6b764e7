"""A run without a terminal. Its argument is a file that holds the launch."""

import logging
import time
from pathlib import Path

from pydantic import TypeAdapter

from qfleet.deploy.job import Launch
from qfleet.deploy.processes import run_as_child

from .supervisor import Supervisor


def main(launch_file: str) -> int:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("qfleet").setLevel(logging.INFO)
    launch = TypeAdapter(Launch).validate_json(Path(launch_file).read_bytes())
    launch.code.install()
    return Supervisor(launch, time.monotonic()).run(lambda: None, lambda _: None)


if __name__ == "__main__":
    run_as_child(main)
