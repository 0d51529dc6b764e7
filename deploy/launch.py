"""Works out what `train` will run, and refuses what cannot work before anything starts."""

import time
from itertools import count
from pathlib import Path

from ..agent import machine
from ..agent.checkpoints import load_checkpoint
from ..agent.config import Values, check_resumable, fixed_values, to_settings, to_values
from ..agent.errors import QfleetError
from ..agent.presets import PRESETS, default_actors
from ..agent.run_folder import RunFolder
from ..agent.settings import Settings
from ..envs.registry import count_actions, resolve
from ..replay.shared_server import check_server
from .job import Launch, Network
from .servers import find_redis_server

# Most games need less; `benchmarks/ingest.py` measures it.
REDIS_BYTES_PER_STEP = 600
INDEX_BYTES_PER_STEP = 70
ACTOR_BYTES = 400 * 10**6
# The supervisor, Ray's own processes, the learner and TensorBoard.
BASE_BYTES = 1500 * 10**6


def plan_launch(given: Values, run: Path | None, network: Network) -> Launch:
    """`given` is what the user wrote, in flags and a file. It beats saved settings and presets."""
    saved = None
    if run is not None and not RunFolder(run).is_unused():
        saved = RunFolder(run).read_settings()
    given = _with_game(given, saved)
    base = to_values(saved) if saved else _preset_values(given)
    settings = to_settings(base | given)
    if run and saved:
        _check_resume(RunFolder(run), saved, settings)
    _check_memory(settings)
    if settings.sync and network.is_cluster:
        raise QfleetError("--sync runs in one process, so it takes neither --listen nor --ray")
    if network.redis:
        check_server(network.redis, replay_bytes(settings))
    else:
        find_redis_server()
    device, num_actions = choose_device(settings.device), count_actions(settings)
    actors = _count_actors(settings, network, is_given="actors" in given)
    # One core is left for the prefetch thread, which shares it on a small machine.
    spare_cores = machine.cores() - actors - 1
    spare_bytes = machine.available_bytes() - BASE_BYTES - replay_bytes(settings)
    return Launch(
        settings=settings,
        folder=RunFolder(run or _new_run_path(settings.env)),
        network=network,
        is_resume=saved is not None,
        device=device,
        num_actions=num_actions,
        learner_threads=settings.learner.threads or max(1, min(4, spare_cores)),
        actors=actors,
        room_for_actors=max(1, spare_bytes // ACTOR_BYTES),
    )


def choose_device(wanted: str) -> str:
    if wanted == "cpu":
        return wanted
    import torch  # Slow, so not before the quicker checks.

    devices = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if wanted == "auto":
        return "cuda" if devices else "cpu"
    if int(wanted.partition(":")[2] or 0) >= devices:
        raise QfleetError(f"device = {wanted!r}: PyTorch sees {devices} CUDA devices here")
    return wanted


def replay_bytes(settings: Settings) -> int:
    """The memory to expect a full replay to take."""
    replay = settings.replay
    in_redis = replay.capacity * REDIS_BYTES_PER_STEP
    return min(in_redis, replay.max_bytes or in_redis) + replay.capacity * INDEX_BYTES_PER_STEP


def _count_actors(settings: Settings, network: Network, is_given: bool) -> int:
    if settings.actors == 0 and network.listen:
        return 0
    if settings.actors == 0 and is_given:
        raise QfleetError("actors = 0 needs --listen, so that other machines can play")
    # One process gains nothing from more than one.
    default = 1 if settings.sync else default_actors(settings.preset, machine.cores())
    return settings.actors or default


def _with_game(given: Values, saved: Settings | None) -> Values:
    if "env" not in given:
        if saved is None:
            raise QfleetError("name a game, as in `qfleet train pong`")
        return given
    name, implied = resolve(str(given["env"]))
    if implied and given.get("protocol", implied) != implied:
        raise QfleetError(
            f"{given['env']} means the {implied} protocol, which contradicts "
            f"protocol = {given['protocol']!r}; write the game as {name}"
        )
    return given | {"env": name} | ({"protocol": implied} if implied else {})


def _preset_values(given: Values) -> Values:
    keys = ("env", "preset", "device")
    chosen = to_settings({key: given[key] for key in keys if key in given})
    preset = chosen.preset
    if "preset" not in given:
        preset = "quick" if choose_device(chosen.device) == "cpu" else "fleet"
    return PRESETS[preset] | {"preset": preset}


def _check_resume(folder: RunFolder, saved: Settings, wanted: Settings) -> None:
    check_resumable(fixed_values(saved), wanted)
    checkpoint = load_checkpoint(folder, groups=())
    steps = checkpoint.description["ingest"]["steps"] if checkpoint else 0
    if wanted.steps < min(steps, saved.steps):
        raise QfleetError(f"steps is the run's total, and {folder.path} already has {steps:,}")


def _check_memory(settings: Settings) -> None:
    room_bytes = machine.memory_bytes() - BASE_BYTES
    for key, needed_bytes in (
        ("capacity", replay_bytes(settings)),
        ("max-bytes", settings.replay.max_bytes or 0),
    ):
        if needed_bytes > room_bytes:
            raise QfleetError(
                f"replay.{key} is too large: the replay would need {needed_bytes / 1e9:,.1f} GB "
                f"of memory, and this machine has room for {max(0, room_bytes) / 1e9:,.1f} GB"
            )


def _new_run_path(game: str) -> Path:
    """Made here, so that runs started in the same second each get their own."""
    name = f"{game}-{time.strftime('%Y%m%d-%H%M%S')}"
    for attempt in count(1):
        path = Path("runs", name if attempt == 1 else f"{name}-{attempt}")
        try:
            path.mkdir(parents=True)
        except FileExistsError:
            if not path.exists():
                raise
        else:
            break
    return path
