"""Atari games on consoles of their own, which unlike the vector environment have modes and RAM."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from ale_py import ALEInterface, LoggerMode, roms
from pydantic import BaseModel, StrictBool, StrictInt, ValidationError

from qfleet.core import QfleetError
from qfleet.core.settings import OPTION, AtariProtocol
from qfleet.core.spaces import FRAME_SHAPE, Array, Spaces

from .atari import FRAMES_PER_STEP, MAX_FRAMES_PER_GAME, MOST_NOOPS, STICKINESS
from .vector import Envs, Outcome, stacked

# Where in the RAM a game keeps the player's room, x and height. No agent sees them.
PLACE_BYTES = {"montezuma_revenge": [3, 42, 43]}


RAM_BYTES = 128


class Options(BaseModel, extra="forbid"):
    """Under the names that ale-py gives them."""

    mode: StrictInt | None = None
    difficulty: StrictInt | None = None
    full_action_space: StrictBool = False
    obs_type: Literal["grayscale", "ram"] = "grayscale"


def atari_options(given: Mapping[str, object]) -> Options:
    try:
        return Options.model_validate(given)
    except ValidationError as error:
        first = error.errors()[0]
        reason = first["msg"].removeprefix("Input ")
        if first["type"] == "extra_forbidden":
            reason = f"Atari takes {', '.join(Options.model_fields)}; --protocol sets the rest"
        raise QfleetError(f"{OPTION}{first['loc'][0]}: {reason}") from None


class ConsoleEnvs(Envs):
    """Without options, it gives the frames that `AtariEnvs` gives."""

    def __init__(
        self,
        rom: str,
        protocol: AtariProtocol,
        seeds: Array,
        max_frames: int = MAX_FRAMES_PER_GAME,
        options: Mapping[str, object] = {},
    ) -> None:
        ALEInterface.setLoggerMode(LoggerMode.Error)
        chosen = atari_options(options)
        self._consoles = [_console(rom, protocol, int(seed), chosen) for seed in seeds]
        self._generators = [np.random.default_rng(seed) for seed in seeds]
        first, is_full = self._consoles[0], chosen.full_action_space
        self._actions = first.getLegalActionSet() if is_full else first.getMinimalActionSet()
        self.action_names = [action.name for action in self._actions]
        self._most_noops, self._max_frames = MOST_NOOPS[protocol], max_frames
        self._place_bytes, self._sees_ram = PLACE_BYTES.get(rom), chosen.obs_type == "ram"
        self._taps = list(map(_area_taps, first.getScreenDims(), FRAME_SHAPE))
        actions = len(self._actions)
        self.spaces = Spaces(actions, "vector", RAM_BYTES) if self._sees_ram else Spaces(actions)
        shape = len(seeds), *self.spaces.observation_shape
        self.observations: Array = np.zeros(shape, self.spaces.frame_dtype)
        for i in range(len(seeds)):
            self._restart(i)

    def step(self, actions: Array) -> Outcome:
        consoles, lives = self._consoles, [it.lives() for it in self._consoles]
        rewards, frames = map(np.array, zip(*map(self._play, consoles, actions), strict=True))
        self.observations = frames.copy() if self._sees_ram else stacked(frames, self.observations)
        terminated = np.array([it.game_over(with_truncation=False) for it in consoles])
        played_frames = np.array([it.getEpisodeFrameNumber() for it in consoles])
        out_of_time = played_frames + FRAMES_PER_STEP > self._max_frames
        places = dict(enumerate(map(self._place, consoles))) if self._place_bytes else {}
        lost_lives = [i for i, it in enumerate(consoles) if it.lives() < lives[i]]
        for i in np.flatnonzero(terminated | out_of_time).tolist():
            self._restart(i)
        truncated = out_of_time & ~terminated
        return Outcome(frames, rewards, terminated, truncated, places, lost_lives=lost_lives)

    def screen(self, i: int) -> Array:
        return self._consoles[i].getScreenRGB()

    def _play(self, console: ALEInterface, action: int) -> tuple[int, Array]:
        reward = sum(console.act(self._actions[action]) for _ in range(FRAMES_PER_STEP - 1))
        screen_before = console.getScreenGrayscale()
        reward += console.act(self._actions[action])
        if self._sees_ram:
            return reward, console.getRAM().astype(np.float32)
        return reward, self._shrink(np.maximum(screen_before, console.getScreenGrayscale()))

    def _restart(self, i: int) -> None:
        console = self._consoles[i]
        console.reset_game()
        for _ in range(self._generators[i].integers(self._most_noops, endpoint=True)):
            console.act(console.getLegalActionSet()[0])
        screen = stacked(self._shrink(console.getScreenGrayscale()))
        self.observations[i] = console.getRAM() if self._sees_ram else screen

    def _place(self, console: ALEInterface) -> bytes:
        room, x, height = console.getRAM()[self._place_bytes]
        return bytes([room, x, ~height])

    def _shrink(self, screen: Array) -> Array:
        for lines, shares in reversed(self._taps):
            screen = np.einsum("ot,otw->ow", shares, screen.T[lines])
        shrunk: Array = np.rint(screen).astype(np.uint8)
        return shrunk


def _console(rom: str, protocol: AtariProtocol, seed: int, options: Options) -> ALEInterface:
    console = ALEInterface()
    console.setInt("random_seed", seed)
    console.setFloat("repeat_action_probability", STICKINESS[protocol])
    console.loadROM(str(roms.get_rom_path(rom)))
    for key, value, known, choose in (
        ("mode", options.mode, console.getAvailableModes(), console.setMode),
        (
            "difficulty",
            options.difficulty,
            console.getAvailableDifficulties(),
            console.setDifficulty,
        ),
    ):
        if value in known:
            choose(value)
        elif value is not None:
            raise QfleetError(f"{OPTION}{key} = {value}: {rom} has {', '.join(map(str, known))}")
    return console


def _area_taps(before: int, after: int) -> tuple[Array, Array]:
    """For each line of the shrunk picture, the lines that it covers and the share of each."""
    edges = np.linspace(0, before, after + 1)[:, None]
    lines = edges[:-1].astype(int) + np.arange(before // after + 2)
    shares = (np.minimum(edges[1:], lines + 1) - np.maximum(edges[:-1], lines)).clip(min=0)
    return lines.clip(max=before - 1), (shares * after / before).astype(np.float32)
