"""Works out what `train` will run, and refuses what cannot work before anything starts."""

import re
import time
from contextlib import closing, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from qfleet.core import QfleetError, Settings, Spaces, machine
from qfleet.core.checkpoints import load_checkpoint
from qfleet.core.config import Values, check_resumable, fixed_values, to_values
from qfleet.core.episode_table import EVALUATION, read_episodes
from qfleet.core.history import read_history
from qfleet.core.presets import default_actors
from qfleet.core.run_folder import RunFolder, shared_name
from qfleet.core.user_code import UserCode, names_in
from qfleet.deploy.launch import Connections, Launch
from qfleet.deploy.supervise.servers import find_redis_server
from qfleet.envs.trial import Trial
from qfleet.replay.channels.shared_server import check_server

from .devices import choose_device
from .recipe import check_fit, settle

# Most games' pictures compress more; `qfleet benchmark` measures it.
PICTURE_COMPRESSION = 14
REDIS_BYTES_BESIDE_A_FRAME = 100
INDEX_BYTES_PER_STEP = 70
# The supervisor, Ray's own processes, the learner and TensorBoard.
BASE_BYTES = 1500 * 10**6
# An actor steps its copies in turn, so with steps this slow, more copies only delay the first data.
_SLOW_STEP_SECONDS = 2


def plan_launch(given: Values, run: Path | None, connections: Connections) -> Launch:
    """`given` is what the user wrote, in flags and a file. It beats saved settings and presets."""
    saved = RunFolder(run).read_settings() if run and not RunFolder(run).is_unused() else None
    return plan_from(given, saved, run, connections)


def plan_from(
    given: Values, saved: Settings | None, run: Path | None, connections: Connections
) -> Launch:
    """Without saved settings, nothing in the folder is read."""
    with closing(Trial()) as trial:
        settings = settle(given, saved, trial)
        init = Path(settings.init).expanduser() if settings.init else None
        settings = replace(settings, init=shared_name(init) if init else None)
        if saved:
            check_resumable(fixed_values(saved), settings)
        spaces, start_seconds, step_seconds, is_exclusive = trial.findings(settings)
    if is_exclusive:
        settings = _with_one_copy(settings, given)
    elif step_seconds > _SLOW_STEP_SECONDS and not (saved or "games" in given):
        settings = replace(settings, games=1)
    check_fit(settings, spaces)
    if run and saved:
        _check_against_checkpoint(RunFolder(run), saved, settings, spaces)
    if run and saved and RunFolder(run).checkpoints_newest_first():
        init = None
    if init:
        from qfleet.learner.first_weights import first_weights

        first_weights(init, settings, spaces)
    full_replay_bytes = replay_bytes(settings, spaces)
    _check_memory(settings, full_replay_bytes)
    if settings.sync and connections.is_cluster:
        raise QfleetError("--sync runs in one process, so it takes neither --listen nor --ray")
    if connections.redis:
        check_server(connections.redis, full_replay_bytes)
    else:
        find_redis_server()
    device = choose_device(settings.device)
    actors = _count_actors(settings, connections, is_given="actors" in given)
    # One core is left for the prefetch thread, which shares it on a small machine.
    spare_cores = machine.cores() - actors - 1
    spare_bytes = machine.available_bytes() - BASE_BYTES - full_replay_bytes
    return Launch(
        settings=settings,
        folder=RunFolder(run or _new_run_path(settings.env)),
        connections=connections,
        is_resume=saved is not None,
        device=device,
        spaces=spaces,
        code=UserCode.collect(names_in(to_values(settings))),
        learner_threads=settings.learner.threads or max(1, min(4, spare_cores)),
        actors=actors,
        room_for_actors=max(1, spare_bytes // machine.ACTOR_BYTES),
        start_seconds=start_seconds,
        is_exclusive=is_exclusive,
        init=init,
    )


def replay_bytes(settings: Settings, spaces: Spaces) -> int:
    """The memory to expect a full replay to take."""
    replay, compression = settings.replay, PICTURE_COMPRESSION if spaces.has_pictures else 1
    in_redis = replay.capacity * (spaces.frame_bytes // compression + REDIS_BYTES_BESIDE_A_FRAME)
    in_index = replay.capacity * (INDEX_BYTES_PER_STEP + 2 * spaces.mask_bytes)
    return min(in_redis, replay.max_bytes or in_redis) + in_index


def _with_one_copy(settings: Settings, given: Values) -> Settings:
    """More actors are allowed, since a copy in each process may well work."""
    actors = 1 if settings.actors is None else settings.actors
    if ("games" in given and settings.games > max(1, actors)) or (settings.sync and actors > 1):
        raise QfleetError(
            f"a second copy of {settings.env} fails while the first exists, so it needs "
            f"--games 1{settings.sync * ' and, under --sync, --actors 1'}"
        )
    return replace(settings, games=1, actors=actors)


def _count_actors(settings: Settings, connections: Connections, is_given: bool) -> int:
    if settings.actors == 0 and connections.listen:
        return 0
    if settings.actors == 0 and is_given:
        raise QfleetError("actors = 0 needs --listen, so that other machines can play")
    # One process gains nothing from more than one.
    default = 1 if settings.sync else default_actors(settings.preset, machine.cores())
    return settings.actors or default


def _check_against_checkpoint(
    folder: RunFolder, saved: Settings, wanted: Settings, spaces: Spaces
) -> None:
    read_history(folder)
    read_episodes(folder.evaluations, EVALUATION)
    has_episodes = bool(read_episodes(folder.episodes).lines)
    if not (checkpoint := load_checkpoint(folder, groups=())):
        if has_episodes or folder.best_policy.exists() or any(folder.replay.glob("*.log")):
            raise QfleetError(
                f"{folder.path} has been trained, but its numbered checkpoints are missing from "
                f"{folder.checkpoints}; put them back, or choose another --run"
            )
        return
    if spaces != (before := Spaces.from_description(checkpoint.description)):
        raise QfleetError(
            f"{folder.path} was trained on {before}, and {wanted.env} now has {spaces}"
        )
    steps = checkpoint.description["ingest"]["steps"]
    if wanted.steps < min(steps, saved.steps):
        raise QfleetError(f"steps is the run's total, and {folder.path} already has {steps:,}")


def _check_memory(settings: Settings, full_replay_bytes: int) -> None:
    room_bytes = machine.memory_bytes() - BASE_BYTES
    for key, needed_bytes in (
        ("capacity", full_replay_bytes),
        ("max-bytes", settings.replay.max_bytes or 0),
    ):
        if needed_bytes > room_bytes:
            raise QfleetError(
                f"replay.{key} is too large: the replay would need {needed_bytes / 1e9:,.1f} GB "
                f"of memory, and this machine has room for {max(0, room_bytes) / 1e9:,.1f} GB"
            )


def _new_run_path(env: str) -> Path:
    """Made here, so that runs started in the same second each get their own."""
    name = re.sub(r"[^\w.-]", "-", env) + time.strftime("-%Y%m%d-%H%M%S")
    Path("runs").mkdir(exist_ok=True)
    for attempt in count(1):
        with suppress(FileExistsError):
            (path := Path("runs", name if attempt == 1 else f"{name}-{attempt}")).mkdir()
            break
    return path
