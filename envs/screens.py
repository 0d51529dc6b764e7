"""One game, with what a person would want to see of it."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple

import numpy as np

from ..agent.arrays import Array
from ..agent.settings import Settings
from .adapter import Adapter
from .atari import FRAMES_PER_STEP
from .consoles import ConsoleGames
from .games import Games
from .guard import Guard
from .gymnasium_games import GymnasiumGames
from .registry import is_atari, is_gymnasium, make_adapter, make_games, most_frames, seed_number

_ATARI_FRAMES_PER_SECOND = 60
_SLOW_STEPS_PER_SECOND = 8


class ShownGame(NamedTuple):
    games: Games
    screen: Callable[[], Array | None]
    """In colour where there is any, and None if there is nothing to see."""
    action_names: list[str]
    steps_per_second: float


@contextmanager
def show_game(settings: Settings, seed: int, guard: Guard | None = None) -> Iterator[ShownGame]:
    game = _start(settings, np.random.SeedSequence([settings.seed, seed]), guard or Guard())
    with closing(game.games):
        yield game


def _start(settings: Settings, seed: np.random.SeedSequence, guard: Guard) -> ShownGame:
    numbers = np.array([seed_number(seed)])
    if is_atari(settings.env):
        consoles = ConsoleGames(settings.env, settings.protocol, numbers, most_frames(settings))
        speed = _ATARI_FRAMES_PER_SECOND / FRAMES_PER_STEP
        return ShownGame(consoles, lambda: consoles.screen(0), consoles.action_names, speed)
    if is_gymnasium(settings.env):
        return _show_gymnasium(GymnasiumGames(lambda: _drawable(settings), numbers, guard))
    games = make_games(settings, [seed])
    names = [str(action) for action in range(games.spaces.num_actions)]
    return ShownGame(games, lambda: _last_frame(games), names, _SLOW_STEPS_PER_SECOND)


def _drawable(settings: Settings) -> Adapter:
    adapter = make_adapter(settings)
    if _can_render(adapter):
        adapter.env.unwrapped.render_mode = "rgb_array"
    return adapter


def _can_render(adapter: Adapter) -> bool:
    return "rgb_array" in adapter.env.metadata.get("render_modes", ())


def _show_gymnasium(games: GymnasiumGames) -> ShownGame:
    def screen() -> Array | None:
        adapter = games.adapter
        return (
            np.asarray(adapter.env.render(), np.uint8)
            if _can_render(adapter)
            else _last_frame(games)
        )

    speed = games.adapter.env.metadata.get("render_fps") or _SLOW_STEPS_PER_SECOND
    return ShownGame(games, screen, games.adapter.action_names, speed)


def _last_frame(games: Games) -> Array | None:
    return games.observations[0, -1] if games.spaces.kind == "image" else None
