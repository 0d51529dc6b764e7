"""From settings to running environments."""

import copy
import math
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from importlib.metadata import entry_points
from typing import Any

import gymnasium
import numpy as np
from gymnasium.wrappers import TimeLimit

from qfleet.core import QfleetError, Settings, Spaces
from qfleet.core.user_code import blaming, import_module_of, load_function

from .adapter import Adapter, Env
from .atari import FRAMES_PER_STEP, MAX_FRAMES_PER_GAME, AtariEnvs
from .consoles import PLACE_BYTES, ConsoleEnvs
from .guard import Guard
from .gymnasium_envs import GymnasiumEnvs
from .names import atari_games, resolve
from .near_misses import refuse_old_api, refuse_other_type
from .toy.catch import Catch
from .toy.grid import grid4x3
from .toy.maze import MOST_STEPS, Maze
from .toy.pacman import LARGE_MAZE, SMALL_MAZE, pacman
from .vector import Envs

_MOST_EPISODE_STEPS = MAX_FRAMES_PER_GAME // FRAMES_PER_STEP
_OUR_ENVS: dict[str, Callable[..., Env]] = {
    "catch": Catch,
    "maze": lambda: TimeLimit(Maze(), MOST_STEPS),
    "grid4x3": grid4x3,
    "pacman-small": partial(pacman, SMALL_MAZE),
    "pacman-large": partial(pacman, LARGE_MAZE),
}


def is_atari(spelling: str) -> bool:
    return resolve(spelling)[0] in atari_games()


def seed_number(seed: np.random.SeedSequence) -> int:
    return int(seed.generate_state(1)[0] >> 1)


def make_envs(
    settings: Settings,
    seeds: list[np.random.SeedSequence],
    guard: Guard | None = None,
    start_seconds: float = math.inf,
) -> Envs:
    """One environment for each seed. The caller closes them."""
    name, _ = resolve(settings.env)
    numbers = np.array(list(map(seed_number, seeds)), np.int32)
    if name in atari_games():
        game = name, settings.protocol, numbers, most_frames(settings)
        needs_console = name in PLACE_BYTES or settings.env_options
        return ConsoleEnvs(*game, settings.env_options) if needs_console else AtariEnvs(*game)
    return GymnasiumEnvs(partial(make_adapter, settings), numbers, guard or Guard(), start_seconds)


def most_frames(settings: Settings) -> int:
    """In one Atari episode."""
    return FRAMES_PER_STEP * (settings.episode_steps or _MOST_EPISODE_STEPS)


def make_adapter(settings: Settings) -> Adapter:
    env = make_env(settings)
    try:
        return Adapter(env, settings)
    except BaseException:
        env.close()
        raise


def make_env(settings: Settings) -> Env:
    """The Gymnasium environment as its author wrote it, with a time limit if it has none."""
    name, episode_steps = resolve(settings.env)[0], settings.episode_steps
    with blaming(name):
        env: Env = _made(name, copy.deepcopy(settings.env_options))
    refuse_other_type(name, env)
    if not env.has_wrapper_attr("_max_episode_steps"):
        return TimeLimit(env, episode_steps or _MOST_EPISODE_STEPS)
    if episode_steps:
        env.set_wrapper_attr("_max_episode_steps", episode_steps)
    return env


def find_spaces(settings: Settings) -> Spaces:
    """Plays a step too, so that a broken environment fails here, once, and not in every actor."""
    if is_atari(settings.env):
        return make_envs(settings, [np.random.SeedSequence(0)]).spaces
    return twice_if_needed(partial(play_a_step, settings))


def twice_if_needed[Result](attempt: Callable[[], Result]) -> Result:
    """A simulator that fails now and then is not broken."""
    with suppress(QfleetError):
        return attempt()
    return attempt()


def play_a_step(settings: Settings) -> Spaces:
    with blaming(settings.env), closing(make_adapter(settings)) as adapter:
        try:
            adapter.reset(seed=0)
            adapter.try_a_step()
        except Exception:
            refuse_old_api(settings.env, adapter.env)
            raise
    return adapter.spaces


def _made(name: str, options: dict[str, Any]) -> Any:
    if name in _OUR_ENVS:
        return _OUR_ENVS[name](**options)
    module, colon, env_id = name.rpartition(":")
    if colon:
        import_module_of(name)  # As in Gymnasium's `module:Id-v0`, this may register the id.
        if env_id.isidentifier() and env_id not in gymnasium.registry:
            return load_function(name)(**options)
        if env_id not in gymnasium.registry:
            _register_as_plugin(module)
    return gymnasium.make(env_id, **options)


def _register_as_plugin(package: str) -> None:
    """Some, such as MinAtar, still wait for a call that Gymnasium no longer makes."""
    for plugin in entry_points(group="gymnasium.envs"):
        if plugin.module.partition(".")[0] == package.partition(".")[0] and plugin.attr:
            plugin.load()()
