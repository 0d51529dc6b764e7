"""`qfleet train`"""

import argparse
import os
import shlex
import time
from contextlib import suppress

from qfleet.core import QfleetError
from qfleet.core.status import saved_status
from qfleet.deploy.credentials import secret_file
from qfleet.deploy.plan.connections import plan_connections
from qfleet.deploy.plan.planner import plan_launch
from qfleet.deploy.supervise.supervisor import Supervisor
from qfleet.envs.registry import is_atari

from .arguments import given_settings
from .display import Progress, console, program_name, status_table
from .values import show_learned

# Showing what was learned takes one more copy of the environment, and no stop should wait long.
_QUICK_START_SECONDS = 2


def train(options: argparse.Namespace) -> int:
    started_at = time.monotonic()
    places = {name: getattr(options, name) for name in ("listen", "redis", "ray")}
    launch = plan_launch(given_settings(options), options.run, plan_connections(**places))
    settings, run = launch.settings, shlex.quote(str(launch.folder.path))
    program = program_name()
    trusted = "".join(f" --trust {shlex.quote(name)}" for name in launch.code.names)
    resume = f"{program} train {shlex.quote(settings.env)} --run {run}{trusted}"
    resume += "".join(f" --{name} {shlex.quote(place)}" for name, place in places.items() if place)

    def announce() -> None:
        rules = f" ({settings.protocol})" * is_atari(settings.env)
        console.print(
            f"{'Resuming' if launch.is_resume else 'Training'} {settings.env}{rules} "
            f"with the {settings.preset} preset on {launch.device}, in {run}"
        )
        console.print(f"The policy has {launch.spaces}.")
        if settings.steps <= settings.replay.min_steps:
            console.print("steps is within replay.min-steps, the warm-up: nothing will be learned")
        if not settings.clip_rewards and settings.learner.loss == "huber":
            console.print("With learner.loss = huber, Q is nearer the median return than the mean")
        if launch.is_exclusive:
            console.print(
                f"{settings.env} can exist only once at a time, so each actor plays one copy, "
                "and the evaluations wait for the run's end"
            )
        console.print(f"Ctrl-C saves and stops. To resume: {resume}")
        if endpoint := launch.connections.listen:
            source = "QFLEET_SECRET" if os.environ.get("QFLEET_SECRET") else secret_file()
            console.print(
                f"To add a machine, copy {source} to it and run: {program} join {endpoint}"
            )

    supervisor, progress = Supervisor(launch, started_at), Progress()
    try:
        exit_code = supervisor.run(announce, progress.show)
    finally:
        progress.live.stop()
    status = saved_status(launch.folder)
    console.print(status_table(status))
    if status.updates and launch.start_seconds < _QUICK_START_SECONDS:
        with suppress(QfleetError):  # A simulator's bad moment must not fail a run that has ended.
            show_learned(launch.folder.path, only_if_brief=True)
    if status.state == "finished":
        console.print(f"To train on: {resume} --steps {2 * settings.steps}")
    else:
        console.print(f"To resume:   {resume}")
    console.print(f"To evaluate: {program} eval {run}{trusted}")
    return exit_code
