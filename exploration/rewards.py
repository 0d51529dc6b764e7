"""The seam for intrinsic rewards."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
import safetensors.numpy

from qfleet.core import Array, QfleetError, Settings, Spaces
from qfleet.core.parts import REWARDS, load_part
from qfleet.core.user_code import blaming


class IntrinsicReward(Protocol):
    """Its class is called with the run's settings and spaces."""

    def __call__(self, frames: Array, /) -> Array:
        """Learn the frames, each of which comes once. Return a reward of 0 or more for each."""

    def get_state(self) -> Mapping[str, Array]: ...

    def set_state(self, state: Mapping[str, Array], /) -> None: ...


class CheckedReward:
    """The reward that the settings name. Its failures are given that name."""

    def __init__(self, settings: Settings, spaces: Spaces) -> None:
        self._name = settings.bonus.model or settings.bonus.reward
        with blaming(self._name):
            self.part: IntrinsicReward = load_part(settings.bonus.reward, REWARDS)(settings, spaces)

    def __call__(self, frames: Array) -> Array:
        with blaming(self._name):
            rewards = np.asarray(self.part(frames.copy()), float)
        if rewards.shape != (len(frames),) or not (np.isfinite(rewards) & (rewards >= 0)).all():
            raise QfleetError(
                f"{self._name} should give each frame a finite reward of 0 or more; "
                f"for {len(frames)} it gave {rewards.tolist()!s:.80}"
            )
        return rewards

    def get_state(self) -> dict[str, Array]:
        """Copies, since they are written while the reward learns on."""
        with blaming(self._name):
            return {name: np.asarray(it).copy() for name, it in self.part.get_state().items()}

    def set_state(self, state: Mapping[str, Array]) -> None:
        with blaming(self._name):
            self.part.set_state(state)


def try_reward(settings: Settings, spaces: Spaces) -> None:
    """So that a reward that cannot be saved or resumed fails before a run depends on it."""
    reward, resumed = CheckedReward(settings, spaces), CheckedReward(settings, spaces)
    reward(frames := spaces.random_frames(3))
    with blaming(f"saving the state of {settings.bonus.model or settings.bonus.reward}"):
        state = safetensors.numpy.load(safetensors.numpy.save(reward.get_state()))
    resumed.set_state(state)
    resumed(frames[:1])
