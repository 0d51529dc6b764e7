"""The promise in `docs/faults.md`, with real processes. `test_recovery.py` has the fine timing."""

import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil

from qfleet.core.checkpoints import load_checkpoint
from qfleet.core.run_folder import RunFolder
from qfleet.deploy.live_runs import live_runs
from tests.commands import TRAIN_CATCH, descendants, named, still_running, wait_for
from tests.helpers import assert_log_counts_each_segment_once
from tests.machines import isolate

RUN = RunFolder(Path("run"))


def stop_and_read(qfleet, train):
    qfleet("stop")
    output = train.stdout.read()
    assert train.wait() == 0 and "Traceback" not in output and "(raylet)" not in output, output
    assert_log_counts_each_segment_once(RUN, qfleet.status("run")["steps"])
    return output


def test_killed_and_hung_actors_are_replaced_and_a_paused_learner_is_waited_for(qfleet):
    train = qfleet.start(f"{TRAIN_CATCH} --actors 2")
    first = qfleet.status_when("run", lambda status: status["actors_running"] == 2)
    # One that is still starting its environments is given minutes.
    control = live_runs()[0].control
    wait_for(lambda: all(it.steps_played and not it.is_starting for it in control.actors()))
    killed, hung = map(psutil.Process, first["actor_pids"])
    killed.kill()
    hung.suspend()
    qfleet.status_when(
        "run", lambda status: len({*status["actor_pids"]} - {killed.pid, hung.pid}) == 2
    )
    wait_for(lambda: not still_running([hung]), 30)
    before = qfleet.trains_on("run")

    learner, redis = psutil.Process(before["learner_pid"]), live_runs()[0].launch.address.connect()

    def memory_bytes():
        actors_bytes = sum(psutil.Process(pid).memory_info().rss for pid in before["actor_pids"])
        return actors_bytes, redis.dbsize()

    ray = [named(train, "gcs_server"), named(train, "raylet/raylet")]
    learner.suspend()
    ray_cpu_seconds = sum(sum(process.cpu_times()[:2]) for process in ray)
    time.sleep(5)
    assert sum(sum(process.cpu_times()[:2]) for process in ray) < ray_cpu_seconds + 1
    actors_bytes, keys = memory_bytes()
    paused = qfleet.status_when("run", lambda status: status["state"] == "waiting")
    assert paused["bottleneck"] == "learner" and paused["actor_pids"] == before["actor_pids"]
    assert memory_bytes()[0] < actors_bytes + 5e6 and memory_bytes()[1] <= keys + 8
    learner.resume()
    assert qfleet.trains_on("run")["learner_pid"] == first["learner_pid"]
    assert "silent" in stop_and_read(qfleet, train)


def test_all_wait_for_a_redis_that_is_unreachable_for_a_minute_or_killed(qfleet):
    train = qfleet.start(TRAIN_CATCH)
    first = qfleet.trains_on("run")
    named(train, "-server").suspend()
    time.sleep(60)
    assert qfleet.status("run")["bottleneck"] == "redis"
    named(train, "-server").resume()
    second = qfleet.trains_on("run")
    named(train, "-server").kill()
    time.sleep(1)
    last = qfleet.trains_on("run")

    assert (last["learner_pid"], last["actor_pids"]) == (first["learner_pid"], first["actor_pids"])
    assert last["replay_steps"] == last["steps"] > second["steps"]
    assert last["updates"] > second["updates"]
    assert "Lost Redis" in stop_and_read(qfleet, train)


def test_a_learner_killed_in_a_save_and_then_ray_come_back(qfleet):
    die_in_a_save = """
import os, pathlib, signal
replace = pathlib.Path.replace
def replace_or_die(path, target):
    if target.suffix == ".safetensors" and os.path.exists("die"):
        os.unlink("die")
        os.truncate(path, 1000)
        os.kill(os.getpid(), signal.SIGKILL)
    return replace(path, target)
pathlib.Path.replace = replace_or_die
"""
    train = qfleet.start(f"{TRAIN_CATCH} --checkpoint-minutes 0.03", patch=die_in_a_save)
    first = qfleet.trains_on("run")
    wait_for(lambda: load_checkpoint(RUN).description["updates"] >= first["updates"])
    Path("die").touch()
    back = qfleet.status_when(
        "run", lambda status: status["learner_pid"] not in (None, first["learner_pid"])
    )
    assert back["updates"] >= first["updates"] and back["replay_steps"] == back["steps"]
    assert qfleet.trains_on("run")["actor_pids"] == first["actor_pids"]

    named(train, "raylet/raylet").kill()
    qfleet.status_when("run", lambda s: s["actor_pids"] not in ([], first["actor_pids"]))
    assert qfleet.trains_on("run")["learner_pid"] == back["learner_pid"]
    stop_and_read(qfleet, train)


def test_when_everything_is_killed_at_once_the_same_command_resumes(qfleet):
    # Segments of Pong this long would take over a minute to fill.
    line = TRAIN_CATCH.replace("catch", "pong")
    line += " --replay.segment-steps 1000 --checkpoint-minutes 0.05"
    train = qfleet.start(line)
    first = qfleet.trains_on("run")
    played_steps = live_runs()[0].control.actors()[0].steps_played
    time.sleep(10)
    processes = [psutil.Process(train.pid), *descendants(train)]
    for number in signal.SIGSTOP, signal.SIGKILL:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)
    wait_for(lambda: not still_running(processes), 30)
    assert qfleet.status("run")["state"] == "killed"

    train = qfleet.start(line)
    resumed = qfleet.status_when("run", lambda status: status["learner_pid"])
    assert resumed["steps"] >= played_steps and resumed["updates"] >= first["updates"]
    stop_and_read(qfleet, train)
    assert not any(qfleet.runtime.iterdir())


def test_a_full_disk_is_named_and_the_run_resumes_once_there_is_room(qfleet):
    script = """mount -t tmpfs -o size=40m tmpfs disk
    (until [ -e fill ]; do sleep 0.2; done; cat /dev/zero >disk/filler 2>/dev/null) &
    "$@"; code=$?; cp -r disk/run run; exit $code"""
    Path("disk").mkdir()
    line = f"{TRAIN_CATCH} --checkpoint-minutes 0.02"
    train = qfleet.start(f"{line} --run disk/run", [*isolate("mount"), "sh", "-c", script, "sh"])
    [run] = wait_for(live_runs)
    updates = wait_for(lambda: run.status().updates)
    time.sleep(4)
    steps = run.status().steps
    Path("fill").touch()
    output = train.stdout.read()
    assert train.wait() == 1
    assert "is full" in output.splitlines()[-1] and "Traceback" not in output, output

    assert load_checkpoint(RUN).description["updates"] >= updates
    train = qfleet.start(f"{line} --sync")
    assert qfleet.status_when("run", lambda status: status["learner_pid"])["steps"] >= steps
    qfleet.trains_on("run")
    stop_and_read(qfleet, train)


def test_an_environment_that_raises_every_time_stops_the_run_with_its_traceback(qfleet):
    Path("jammed.py").write_text("""
import gymnasium
class Jammed(gymnasium.Wrapper):
    def step(self, action):
        self.step = self.jammed_step
        return super().step(action)
    def jammed_step(self, action):
        raise RuntimeError("the paddle is jammed")
def make():
    return Jammed(gymnasium.make("CartPole-v1"))
""")
    train = qfleet.start(TRAIN_CATCH.replace("catch", "jammed:make"))
    output = train.stdout.read()
    assert train.wait() == 1
    assert "in jammed_step" in output and output.endswith("RuntimeError: the paddle is jammed\n")
    assert qfleet.status("run")["state"] == "failed"
