"""From a game's name, however it is spelled, to running games."""

import re

import numpy as np
from ale_py import roms

from ..agent.errors import QfleetError, did_you_mean
from ..agent.settings import Protocol, Settings
from .atari import AtariGames
from .catch import CatchGames
from .games import Games

_TWO_PLAYERS_ONLY = {"combat", "joust", "maze_craze", "warlords"}
_PROTOCOL_OF_VERSION: dict[str | None, Protocol] = {"0": "sticky", "4": "classic", "5": "sticky"}
_GYMNASIUM_ID = re.compile(
    r"(?:ale_py:)?(?:ale/)?(?P<game>.*?)(?:noframeskip|deterministic)?(?:-v(?P<version>[045]))?",
    re.DOTALL,
)


def resolve(spelling: str) -> tuple[str, Protocol | None]:
    """The game's own name, and the protocol that this spelling implies, if any."""
    names = sorted({*roms.get_all_rom_ids(), "catch"} - _TWO_PLAYERS_ONLY)
    parts = _GYMNASIUM_ID.fullmatch(spelling.strip().lower())
    assert parts is not None
    for name in names:
        if _letters(name) == _letters(parts["game"]):
            return name, _PROTOCOL_OF_VERSION.get(parts["version"])
    game = parts["game"]
    hint = (
        did_you_mean(game, [name for name in names if game and name.startswith(game)], cutoff=0)
        or did_you_mean(game, names)
        or did_you_mean(game, names, cutoff=0)
    )
    raise QfleetError(f"unknown game {spelling!r}{hint}")


def make_games(settings: Settings, seeds: list[np.random.SeedSequence]) -> Games:
    """One game for each seed."""
    name, _ = resolve(settings.env)
    numbers = np.array([seed.generate_state(1)[0] >> 1 for seed in seeds], np.int32)
    return CatchGames(numbers) if name == "catch" else AtariGames(name, settings.protocol, numbers)


def count_actions(settings: Settings) -> int:
    return make_games(settings, [np.random.SeedSequence(0)]).num_actions


def _letters(name: str) -> str:
    return re.sub(r"'s\b|[\W_]", "", name)
