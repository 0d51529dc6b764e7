"""One game, with what a person would want to see of it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..agent.arrays import Array
from ..agent.settings import Settings
from .adapter import Adapter
from .atari import FRAMES_PER_STEP
from .consoles import ConsoleGames
from .games import Games
from .gymnasium_games import GymnasiumGames
from .registry import is_atari, is_gymnasium, make_adapter, make_games, most_frames

_ATARI_FRAMES_PER_SECOND = 60
_SLOW_STEPS_PER_SECOND = 8


class ShownGame(NamedTuple):
    games: Games
    screen: Callable[[], Array | None]
    """In colour where there is any, and None if there is nothing to see."""
    action_names: list[str]
    steps_per_second: float


def show_game(settings: Settings, seed: int) -> ShownGame:
    seeds = np.random.SeedSequence([settings.seed, seed])
    numbers = seeds.generate_state(1) >> 1
    if is_atari(settings.env):
        consoles = ConsoleGames(settings.env, settings.protocol, numbers, most_frames(settings))
        speed = _ATARI_FRAMES_PER_SECOND / FRAMES_PER_STEP
        return ShownGame(consoles, lambda: consoles.screen(0), consoles.action_names, speed)
    if is_gymnasium(settings.env):
        return _show_gymnasium(make_adapter(settings), numbers)
    games = make_games(settings, [seeds])
    names = [str(action) for action in range(games.spaces.num_actions)]
    return ShownGame(games, lambda: _last_frame(games), names, _SLOW_STEPS_PER_SECOND)


def _show_gymnasium(adapter: Adapter, seeds: Array) -> ShownGame:
    env = adapter.env
    can_render = "rgb_array" in env.metadata.get("render_modes", ())
    if can_render:
        env.unwrapped.render_mode = "rgb_array"
    games = GymnasiumGames([adapter], seeds)

    def screen() -> Array | None:
        return np.asarray(env.render(), np.uint8) if can_render else _last_frame(games)

    speed = env.metadata.get("render_fps") or _SLOW_STEPS_PER_SECOND
    return ShownGame(games, screen, adapter.action_names, speed)


def _last_frame(games: Games) -> Array | None:
    return games.observations[0, -1] if games.spaces.kind == "image" else None
