"""What to change to make a live run faster."""

from qfleet.core import machine
from qfleet.core.status import MOST_DUE_EVALUATIONS, Status

from .launch import Launch


def advice(status: Status, launch: Launch) -> str:
    if status.bottleneck == "redis":
        return "Redis does not answer, and all wait for it."
    if status.state == "paused":
        return "`qfleet scale auto` carries on."
    if status.state != "training":
        return ""
    if status.evaluations_due > MOST_DUE_EVALUATIONS and launch.has_evaluator:
        return "Training waits for evaluations. Resume with a larger --eval.every-steps."
    if status.gpu_frames_share is not None and status.gpu_frames_share < 1:
        fitting_steps = int(status.gpu_frames_share * status.replay_steps)
        return f"To keep all frames on the GPU, resume with --replay.capacity {fitting_steps}."
    if status.bottleneck == "actors":
        return _for_slow_actors(status, launch)
    return _for_a_slow_learner(status, launch)


def _for_slow_actors(status: Status, launch: Launch) -> str:
    actors, spare_cores = status.actors_running, _spare_cores(status, launch)
    if launch.settings.sync:
        return "Resume with --no-sync, so that actors get cores of their own."
    if actors < status.actors_wanted:
        return "Some actors are still starting, or wait for memory or for a slot."
    if launch.connections.listen:
        return "Add machines with `qfleet join`, or lift a cap with `qfleet scale auto`."
    if launch.connections.ray or spare_cores > 0:
        more = actors if launch.connections.ray else min(max(1, actors), spare_cores)
        return f"Add actors: `qfleet scale {actors + more}`."
    return "Every core is in use. To add other machines, resume with --listen."


def _for_a_slow_learner(status: Status, launch: Launch) -> str:
    settings, spare_cores = launch.settings, _spare_cores(status, launch)
    if spare_cores < 0 and status.actors_running > 1 and not launch.connections.is_cluster:
        fewer = max(1, status.actors_running + spare_cores)
        return f"Actors take cores from the learner: `qfleet scale {fewer}`."
    ways = []
    if launch.device == "cpu" and launch.spaces.has_pictures:
        if spare_cores > 1:
            ways.append(f"with --learner.threads {launch.learner_threads + spare_cores - 1}")
        ways.append("on a GPU, with --device cuda")
    if ratio := settings.replay.ratio:
        ways.append(f"with --replay.ratio {ratio / 2:g}, which learns less from each step")
    return "More actors would not help." + bool(ways) * f" Resume {', or '.join(ways)}."


def _spare_cores(status: Status, launch: Launch) -> int:
    actor_cores = 0 if launch.settings.sync else status.actors_running
    return machine.cores() - launch.learner_threads - actor_cores
