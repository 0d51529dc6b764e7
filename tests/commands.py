import contextlib
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.request
from pathlib import Path

import psutil
import pytest

from qfleet.cli import manage
from qfleet.cli.parser import build_parser

QFLEET = shutil.which(
    "qfleet", path=os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
)
LIGHT = (
    "--device cpu --replay.min-steps 300 --replay.ratio 1 --learner.batch-size 32 "
    "--learner.optimizer rmsprop --replay.segment-steps 16"
)
# A run that is left going plays slowly, so that it mostly waits and can share the cores.
SLOW_PLAY = """
import sys, time
if any(word in str(sys.orig_argv[:5]) for word in ("bin/qfleet", "default_worker", "processes")):
    from qfleet.replay.builder import SegmentBuilder
    add = SegmentBuilder.add
    SegmentBuilder.add = lambda *arguments: time.sleep(0.01) or add(*arguments)
"""
TRAIN_CATCH = (
    "train catch --run run --device cpu --no-tensorboard --eval.every-steps 0 --games 8 "
    "--replay.min-steps 200 --replay.ratio 0.25 --learner.batch-size 16 "
    "--learner.optimizer rmsprop --replay.segment-steps 16"
)
# Built once, since that takes far longer than the status which tests keep asking for.
_PARSER = build_parser()


def wait_for(condition, seconds=180):
    """The limit is for a hang. Tests share their cores, so times are for the benchmarks to take."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"not within {seconds} s"
        time.sleep(0.3)
    return result


class Commands:
    def __init__(self, runtime, prefix=()):
        self._prefix = prefix
        self.runtime = runtime
        self._started = []

    def __call__(self, line):
        command = [*self._prefix, QFLEET, *shlex.split(line)]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr
        assert "leaked" not in result.stderr
        return result.stdout

    def spawn(self, line, prefix=(), patch="", **environment):
        process = subprocess.Popen(
            [*self._prefix, *prefix, QFLEET, *shlex.split(line)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=os.environ | patched(SLOW_PLAY + patch) | environment,
            start_new_session=True,
        )
        self._started.append(process)
        return process

    def start(self, line, prefix=(), **options):
        process = self.spawn(line, prefix, **options)
        first_line = process.stdout.readline()
        if not first_line.startswith(("Training", "Resuming")):
            process.terminate()
            pytest.fail(first_line + process.stdout.read())
        return process

    def status(self, run):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            assert manage.status(_PARSER.parse_args(["status", "--run", run, "--json"])) == 0
        return json.loads(output.getvalue())

    def trains_on(self, run):
        """Waits for new steps and new updates."""
        first = self.status_when(run, lambda status: status["learner_pid"])
        return self.status_when(
            run,
            lambda now: now["steps"] > first["steps"] + 300 and now["updates"] > first["updates"],
        )

    def status_when(self, run, condition):
        return wait_for(lambda: condition(status := self.status(run)) and status)

    def end_all(self):
        for process in self._started:
            process.kill()
            process.wait()
            process.stdout.close()


def write_documented_files(page):
    """Those of a page's code blocks that begin with a file's name."""
    text = (Path(__file__).parents[1] / "docs" / page).read_text()
    for name, code in re.findall(r"```\w+\n# (\w+\.\w+)\n(.*?)```", text, re.DOTALL):
        Path(name).write_text(code)


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return json.load(response)


def patched(code):
    """An environment in which every Python process runs `code` first."""
    folder = tempfile.mkdtemp(prefix="patch", dir=Path.cwd())
    Path(folder, "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))}


def require(is_met, what):
    """A test skips on a machine without what it needs, except in CI, where it fails."""
    if not is_met and not os.environ.get("CI"):
        pytest.skip(f"needs {what}")


def named(process, word):
    [found] = [it for it in descendants(process) if word in " ".join(it.cmdline()[:4])]
    return found


def descendants(process):
    return psutil.Process(process.pid).children(recursive=True)


def still_running(processes):
    running = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running
