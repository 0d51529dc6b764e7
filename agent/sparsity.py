"""Whether a game's rewards are so rare that they must be searched for."""

from dataclasses import dataclass

import numpy as np

from .arrays import Array

SPARSE_STEPS_PER_REWARD = 200


@dataclass
class RewardTally:
    """Counts rewards of any size or sign."""

    rewards: int = 0
    steps: int = 0

    @property
    def is_sparse(self) -> bool:
        return self.rewards * SPARSE_STEPS_PER_REWARD <= self.steps

    def add(self, rewards: Array) -> None:
        self.rewards += int(np.count_nonzero(rewards))
        self.steps += len(rewards)
