"""One environment, with what a person would want to see of it."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np

from qfleet.core import Array, Settings

from .adapter import Adapter
from .atari import FRAMES_PER_STEP
from .consoles import ConsoleEnvs
from .guard import Guard
from .gymnasium_envs import GymnasiumEnvs
from .observations.parts import as_rgb
from .registry import is_atari, make_adapter, most_frames, seed_number
from .vector import Envs

_ATARI_FRAMES_PER_SECOND = 60
_SLOW_STEPS_PER_SECOND = 8


class ShownEnv(NamedTuple):
    envs: Envs
    screen: Callable[[], Array | None]
    """In colour where there is any, and None if there is nothing to see."""
    action_names: list[str]
    steps_per_second: float


@contextmanager
def show_env(settings: Settings, seed: int, guard: Guard | None = None) -> Iterator[ShownEnv]:
    env = _start(settings, np.random.SeedSequence([settings.seed, seed]), guard or Guard())
    with closing(env.envs):
        yield env


def _start(settings: Settings, seed: np.random.SeedSequence, guard: Guard) -> ShownEnv:
    numbers = np.array([seed_number(seed)])
    if is_atari(settings.env):
        game = settings.env, settings.protocol, numbers, most_frames(settings)
        consoles = ConsoleEnvs(*game, settings.env_options)
        speed = _ATARI_FRAMES_PER_SECOND / FRAMES_PER_STEP
        return ShownEnv(consoles, lambda: consoles.screen(0), consoles.action_names, speed)
    envs = GymnasiumEnvs(lambda: _drawable(settings), numbers, guard)
    speed = envs.adapter.env.metadata.get("render_fps") or _SLOW_STEPS_PER_SECOND
    return ShownEnv(envs, lambda: _screen(envs), envs.adapter.action_names, speed)


def _drawable(settings: Settings) -> Adapter:
    adapter = make_adapter(settings)
    if _can_render(adapter):
        adapter.env.unwrapped.render_mode = "rgb_array"
    return adapter


def _can_render(adapter: Adapter) -> bool:
    return "rgb_array" in adapter.env.metadata.get("render_modes", ())


def _screen(envs: GymnasiumEnvs) -> Array | None:
    if _can_render(envs.adapter):
        screen = np.asarray(envs.adapter.env.render())
        is_fraction = screen.dtype.kind == "f" and screen.max() <= 1
        return np.asarray(255 * screen if is_fraction else screen, np.uint8)
    spaces = envs.spaces
    frame = envs.observations.reshape(-1, *spaces.frame_shape)[-1]
    for part, array in zip(spaces.parts, spaces.split(frame, np), strict=True):
        if part.role == "picture":
            return as_rgb(array, part)
    return frame if spaces.kind == "image" else None
