"""Writes a run's whole episodes as a Minari data set, for offline reinforcement learning.

python to_minari.py runs/mine mine/replay-v0
"""

import sys
from itertools import batched

import minari
import numpy as np
from gymnasium.spaces import Box, Discrete
from minari.data_collector import EpisodeBuffer

from qfleet.experiments import Run

EPISODES_AT_ONCE = 16
FIELDS = "observations", "actions", "rewards", "terminations", "truncations"


def observation_space(spaces):
    if spaces.kind == "discrete":
        return Discrete(spaces.size)
    dtype = np.dtype(spaces.frame_dtype)
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    return Box(limits.min, limits.max, spaces.observation_shape, dtype)


def write(run, dataset_id):
    dataset = minari.create_dataset_from_buffers(
        dataset_id,
        [],
        observation_space=observation_space(run.spaces),
        action_space=Discrete(run.spaces.num_actions),
        algorithm_name=f"qfleet {run.settings.preset}",
        description=f"The replay of a run on {run.settings.env}",
        jpeg_encoding=False,
    )
    whole = (episode for episode in run.transitions() if episode.is_whole)
    for episodes in batched(whole, EPISODES_AT_ONCE):
        arrays = [{name: getattr(episode, name) for name in FIELDS} for episode in episodes]
        dataset.update_dataset_from_buffer([EpisodeBuffer(**it) for it in arrays])
    return dataset


if __name__ == "__main__":
    dataset = write(Run(sys.argv[1]), sys.argv[2])
    print(f"{dataset.total_episodes:,} episodes, {dataset.total_steps:,} steps")
