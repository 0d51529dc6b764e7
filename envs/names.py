"""An environment's own name, however it is spelled."""

import re
from functools import cache

import gymnasium
from ale_py import roms

from qfleet.core.errors import QfleetError, did_you_mean
from qfleet.core.settings import AtariProtocol
from qfleet.core.user_code import canonical

from .near_misses import module_that_registers

BUILT_IN = "catch", "grid4x3", "maze", "pacman-small", "pacman-large"

_TWO_PLAYERS_ONLY = {"combat", "joust", "maze_craze", "warlords"}
_PROTOCOL_OF_VERSION: dict[str | None, AtariProtocol] = {
    "0": "sticky",
    "4": "classic",
    "5": "sticky",
}
_ATARI_ID = re.compile(
    r"(?:ale_py:)?(?:ale/)?(?P<game>.*?)(?:noframeskip|deterministic)?(?:-v(?P<version>[045]))?",
    re.DOTALL,
)


@cache
def atari_games() -> list[str]:
    return sorted({*roms.get_all_rom_ids()} - _TWO_PLAYERS_ONLY)


def resolve(spelling: str) -> tuple[str, AtariProtocol | None]:
    """The name, and the Atari protocol that this spelling implies, if any."""
    typed = spelling.strip().lower()
    if ":" in typed.removeprefix("ale_py:"):
        return canonical(spelling), None
    ids = _gymnasium_ids()
    for name in ids:
        if name.lower() == typed:
            return name, None
    parts = _ATARI_ID.fullmatch(typed)
    assert parts is not None
    game, names = parts["game"], [*atari_games(), *BUILT_IN]
    for name in names:
        if _letters(name) == _letters(game):
            return name, _PROTOCOL_OF_VERSION.get(parts["version"])
    if versions := [name for name in ids if _letters(name.partition("-v")[0]) == _letters(typed)]:
        return max(versions, key=lambda name: gymnasium.spec(name).version or 0), None
    if (rom := game.removesuffix("-ram")) != game and _letters(rom) in map(_letters, atari_games()):
        name, version = resolve(rom)[0], _PROTOCOL_OF_VERSION.get(parts["version"], "sticky")
        raise QfleetError(
            f"for {spelling}, write: {name} --env-options.obs-type ram --protocol {version}"
        )
    if hint := module_that_registers(spelling.strip()):
        raise QfleetError(f"Gymnasium does not know {spelling!r}{hint}")
    names += ids
    stem = game.partition("-v")[0]
    hint = (
        did_you_mean(
            spelling, [it for it in names if stem and it.lower().startswith(stem)], cutoff=0
        )
        or did_you_mean(spelling if "-v" in game else game, names)
        or did_you_mean(game, names, cutoff=0)
    )
    raise QfleetError(f"unknown game {spelling!r}{hint}")


def _gymnasium_ids() -> list[str]:
    """All but Atari's, which have a faster way of their own."""
    return [name for name, it in gymnasium.registry.items() if "ale_py" not in str(it.entry_point)]


def _letters(name: str) -> str:
    return re.sub(r"'s\b|[\W_]", "", name.lower())
