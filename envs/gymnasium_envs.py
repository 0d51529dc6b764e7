"""Many copies of a Gymnasium environment, stepped together. One that fails is made anew."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from qfleet.core import Array

from .adapter import Adapter
from .guard import Guard
from .vector import Envs, Outcome, joined_masks

# An episode that gets this far shows that the simulator works, even if it never ends.
_STEPS_OF_PROGRESS = 10
_MOST_INFO_KEYS = 32
_NUMBERS = int, float, np.integer, np.floating, np.bool_


@dataclass
class _Copy:
    seeds: np.random.Generator
    """For each time that it is made anew."""
    seed: int
    adapter: Adapter | None = None
    episode_steps: int = 0
    has_worked: bool = False
    info: dict[str, object] = field(default_factory=dict)


class GymnasiumEnvs(Envs):
    """After `start_seconds` the ready copies play, and starting the rest gets half of the time."""

    def __init__(
        self,
        make: Callable[[], Adapter],
        seeds: Array,
        guard: Guard,
        start_seconds: float = math.inf,
    ) -> None:
        self._make, self._guard = make, guard
        self._copies = [_Copy(np.random.default_rng(seed), seed) for seed in seeds.tolist()]
        self._infos: dict[str, list[float]] = {}
        self._may_start_at = time.monotonic() - start_seconds
        try:
            first = self._start(self._copies[0])
            self.spaces = self.adapter.spaces
            self.observations: Array = np.stack([first] * len(seeds))
            self._start_missing()
            self.masks = self._masks()
        except BaseException:
            self.close()
            raise

    @property
    def adapter(self) -> Adapter:
        """That of the first copy that is running."""
        return next(copy.adapter for copy in self._copies if copy.adapter)

    def step(self, actions: Array) -> Outcome:
        envs = len(self._copies)
        rewards, (terminated, truncated), lost = np.zeros(envs), np.zeros((2, envs), bool), set()
        observations, places = self.observations.copy(), {}
        for i, (copy, action) in enumerate(zip(self._copies, actions.tolist(), strict=True)):
            if copy.adapter and (step := self._guard.call("step", copy.adapter.step, action)):
                observations[i], rewards[i], terminated[i], truncated[i], info = step
                if info and isinstance(info, dict):
                    copy.info |= info
                    if "qfleet_place" in info:
                        places[i] = bytes(info["qfleet_place"])
                copy.episode_steps += 1
                if terminated[i] or truncated[i] or copy.episode_steps == _STEPS_OF_PROGRESS:
                    copy.has_worked = True
                    self._guard.note_progress()
            else:
                lost.add(i)
                self._discard(copy)
        frames = observations.reshape(envs, -1, *self.spaces.frame_shape)[:, -1].copy()
        self.observations, masks = observations, self._masks()
        for i in np.flatnonzero(terminated | truncated).tolist():
            self._note_info(self._copies[i].info)
            if (observation := self._reset(self._copies[i])) is not None:
                observations[i] = observation
        self._start_missing()
        self.masks, truncated = self._masks(), truncated & ~terminated
        return Outcome(frames, rewards, terminated, truncated, places, lost, masks=masks)

    def restart(self, i: int, seed: int) -> None:
        """Begins the episode that a new copy with this seed would."""
        copy = self._copies[i]
        copy.seeds, copy.seed = np.random.default_rng(seed), seed
        observation = self._reset(copy, seed)
        self.observations[i] = self._start(copy) if observation is None else observation
        self.masks = self._masks()

    def take_infos(self) -> dict[str, list[float]]:
        taken = {key: values for key, values in self._infos.items() if values}
        self._infos = {key: [] for key in self._infos}
        return taken

    def close(self) -> None:
        for copy in self._copies:
            self._discard(copy)

    def _note_info(self, info: dict[str, object]) -> None:
        for key, value in info.items():
            has_room = str(key) in self._infos or len(self._infos) < _MOST_INFO_KEYS
            if has_room and isinstance(value, _NUMBERS) and math.isfinite(value):
                self._infos.setdefault(str(key), []).append(float(value))

    def _masks(self) -> Array | None:
        return joined_masks([it.adapter.mask if it.adapter else None for it in self._copies])

    def _start_missing(self) -> None:
        for i, copy in enumerate(self._copies):
            if copy.adapter is None and (
                time.monotonic() >= self._may_start_at or not any(it.adapter for it in self._copies)
            ):
                self.observations[i] = self._start(copy)

    def _start(self, copy: _Copy) -> Array:
        started, observation = time.monotonic(), None
        while observation is None:
            copy.adapter = self._guard.call("make", self._make)
            observation = self._reset(copy, copy.seed, is_first=True)
            copy.seed = int(copy.seeds.integers(2**31))
        self._may_start_at += 2 * (time.monotonic() - started)
        return observation

    def _reset(self, copy: _Copy, seed: int | None = None, is_first: bool = False) -> Array | None:
        copy.episode_steps, copy.info, adapter = 0, {}, copy.adapter
        if adapter and (
            start := self._guard.call("make" if is_first else "reset", adapter.reset, seed)
        ):
            return start[0]
        self._discard(copy)
        return None

    def _discard(self, copy: _Copy) -> None:
        if copy.has_worked:  # A server that restarts fails every copy once.
            self._guard.note_progress()
        if copy.adapter:
            copy.adapter.close()
        copy.adapter, copy.has_worked = None, False
