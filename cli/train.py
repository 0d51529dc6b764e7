"""`qfleet train`"""

import argparse
import os
import shlex
import time

from ..agent.run_folder import with_config_file
from ..agent.status import saved_status
from ..deploy.credentials import secret_file
from .arguments import given_settings
from .display import Progress, console, program_name, status_table
from .values import show_learned


def train(options: argparse.Namespace) -> int:
    started_at = time.monotonic()
    from ..deploy.launch import plan_launch
    from ..deploy.network import plan_network
    from ..deploy.supervisor import Supervisor
    from ..envs.registry import is_atari

    flags = given_settings(options)
    given = with_config_file(flags, options.config) if options.config else flags
    places = {name: getattr(options, name) for name in ("listen", "redis", "ray")}
    launch = plan_launch(given, options.run, plan_network(**places))
    settings, run = launch.settings, shlex.quote(str(launch.folder.path))
    program = program_name()
    trusted = "".join(f" --trust {shlex.quote(name)}" for name in launch.code.names)
    resume = f"{program} train {shlex.quote(settings.env)} --run {run}{trusted}"
    resume += "".join(f" --{name} {shlex.quote(place)}" for name, place in places.items() if place)

    def announce() -> None:
        rules = settings.protocol if is_atari(settings.env) else launch.spaces
        console.print(
            f"{'Resuming' if launch.is_resume else 'Training'} {settings.env} "
            f"({rules}) with the {settings.preset} preset on {launch.device}, in {run}"
        )
        if settings.steps <= settings.replay.min_steps:
            console.print("steps is within replay.min-steps, the warm-up: nothing will be learned")
        console.print(f"Ctrl-C saves and stops. To resume: {resume}")
        if door := launch.network.listen:
            source = "QFLEET_SECRET" if os.environ.get("QFLEET_SECRET") else secret_file()
            console.print(f"To add a machine, copy {source} to it and run: {program} join {door}")

    supervisor, progress = Supervisor(launch, started_at), Progress()
    try:
        exit_code = supervisor.run(announce, progress.show)
    finally:
        progress.live.stop()
    status = saved_status(launch.folder)
    console.print(status_table(status))
    if status.updates:
        show_learned(launch.folder.path, only_if_brief=True)
    if status.state == "finished":
        console.print(f"To train on: {resume} --steps {2 * settings.steps}")
    else:
        console.print(f"To resume:   {resume}")
    console.print(f"To evaluate: {program} eval {run}{trusted}")
    return exit_code
