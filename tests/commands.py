import contextlib
import json
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil

QFLEET = str(Path(sys.executable).with_name("qfleet"))
LIGHT = (
    "--device cpu --replay.min-steps 300 --replay.ratio 1 --learner.batch-size 32 "
    "--learner.optimizer adam --replay.segment-steps 16"
)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(0.2)
    return result


class Commands:
    def __init__(self, runtime):
        self.runtime = runtime
        self._started = []

    def __call__(self, line):
        result = subprocess.run([QFLEET, *shlex.split(line)], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def start(self, line):
        process = subprocess.Popen(
            [QFLEET, *shlex.split(line)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        self._started.append(process)
        assert process.stdout.readline().startswith(("Training", "Resuming"))
        return process

    def status(self, run):
        return json.loads(self(f"status --run {run} --json"))

    def status_when(self, run, condition, seconds=120):
        return wait_for(lambda: condition(status := self.status(run)) and status, seconds)

    def end_all(self):
        for process in self._started:
            process.kill()
            process.wait()
            process.stdout.close()


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def still_running(processes):
    running = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running
