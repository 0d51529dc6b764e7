"""The model of an environment that a run's replay suggests."""

import numpy as np

from qfleet.core import Array, QfleetError, Spaces
from qfleet.core.run_folder import RunFolder
from qfleet.envs.models import Model
from qfleet.replay.log import SegmentLog
from qfleet.replay.segment import Ending, Segment


def estimated_model(folder: RunFolder, spaces: Spaces) -> Model:
    """P(outcome | s, a) is the share of the steps from s with a that had that outcome."""
    if spaces.kind != "discrete":
        raise QfleetError(f"a model needs discrete states, and {folder.path} has {spaces}")
    records = SegmentLog(folder.replay).records() if folder.replay.exists() else []
    steps = [_new_steps(Segment.decode(record.encoded_segment, spaces)) for record in records]
    if not steps:
        raise QfleetError(f"{folder.path} has no replay")
    outcomes, counts = np.unique(np.concatenate(steps), axis=0, return_counts=True)
    states, actions, next_states, terminated = outcomes[:, :4].astype(int).T
    entries = states * spaces.num_actions + actions
    probabilities = counts / np.bincount(entries, counts)[entries]
    sizes = spaces.size, spaces.num_actions
    return Model(*sizes, states, actions, probabilities, next_states, outcomes[:, 4], terminated)


def _new_steps(segment: Segment) -> Array:
    terminated = np.zeros(len(segment.actions))
    terminated[-1] = segment.ending == Ending.TERMINAL
    columns = segment.frames[:-1], segment.actions, segment.frames[1:], terminated, segment.rewards
    return np.column_stack(columns)[segment.carried_steps :]
