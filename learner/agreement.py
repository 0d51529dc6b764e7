"""Holds the real update to a plain one: eager PyTorch on a CPU, in full precision.

Rounding alone drives two networks apart within a few dozen updates. So the plain one takes the real
one's whole state before each update, and the two are compared on that update alone.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from qfleet.core import Array, QfleetError, Settings, Spaces
from qfleet.core.settings import changed
from qfleet.core.user_code import blaming

from .device.batches import RawBatch
from .device.steps import EagerStep, make_step
from .device.transfers import Download
from .dqn import DQN, Diverged, finite_arrays
from .losses.batch import READINGS

UPDATES, SYNC_AT, RESUME_AT = 28, 13, 20
MOST_TD_ERROR_GAP, MOST_STEP_GAP = 0.1, 0.3
# Until the optimiser has seen a few gradients, it blows rounding up to the size of a whole step.
_UNSTEADY_UPDATES = 3
_TRIED_SAMPLES, _TRIED_UPDATES = 7, 2


class Agreement(NamedTuple):
    """Each gap is the distance between the two results, as a share of the plain one's size."""

    method: str
    """How the real update ran."""
    td_error_gaps: list[float]
    step_gaps: list[float]
    """Of the change that each update makes to the weights."""

    @property
    def holds(self) -> bool:
        return max(self.td_error_gaps) <= MOST_TD_ERROR_GAP and max(self.step_gaps) <= MOST_STEP_GAP


def compare_updates(
    settings: Settings,
    spaces: Spaces,
    largest_reward: float,
    next_batch: Callable[[], RawBatch],
    updates: int = UPDATES,
) -> Agreement:
    """The batches are on the learner's device."""
    first_batch, gaps = next_batch(), []
    real = _new_dqn(settings, spaces, first_batch.actions.device, largest_reward)
    real.fit(first_batch)
    real_step = make_step(real)
    plain = _new_dqn(settings, spaces, torch.device("cpu"), largest_reward)
    plain.online.window_shapes = plain.target.window_shapes = ()
    for update in range(updates):
        state = {name: finite_arrays(download) for name, download in real.get_state().items()}
        plain.set_state(state, update)
        if update == SYNC_AT:
            real.sync_target()
            plain.target.set_state(state["online"])
        if update == RESUME_AT:
            real = _new_dqn(settings, spaces, real.device, largest_reward)
            real.set_state(state, update)
            real_step = make_step(real)
        # The rate changes, which a graph that had frozen it would miss.
        batch, rate = next_batch(), settings.learner.learning_rate / (1 + update % 2)
        found = _update(real, real_step, batch, rate)
        expected = _update(plain, EagerStep(plain), RawBatch(*(it.cpu() for it in batch)), rate)
        gaps.append(list(map(_gap, found, expected)))
    td_error_gaps, step_gaps = np.transpose(gaps).tolist()
    return Agreement(real_step.method, td_error_gaps, step_gaps[_UNSTEADY_UPDATES:])


def try_update(settings: Settings, spaces: Spaces) -> None:
    """Updates, saves and resumes, so that a broken network or loss fails before the run."""
    parts = settings.network.module or settings.network.torso, settings.learner.loss
    name, size = " with ".join(part for part in parts if ":" in part), _TRIED_SAMPLES
    settings = changed(settings, {"learner.batch-size": size})
    frames = spaces.random_frames(2 * size * spaces.stack_frames)
    observations, next_observations = torch.tensor(frames).view(2, size, *spaces.observation_shape)
    ones, actions = torch.ones(size, settings.heads), torch.arange(size) % spaces.num_actions
    steps = actions, ones * actions[:, None], settings.gamma * ones, -torch.inf * ones, ones
    batch = RawBatch(
        observations, next_observations, torch.zeros(size, 2).long(), *steps, ones[:, 0]
    )
    try:
        with blaming(name):
            compare_updates(settings, spaces, 1, lambda: batch, _TRIED_UPDATES)
    except Diverged:
        raise QfleetError(f"{name} gave a loss or a gradient that is not finite") from None


def _new_dqn(
    settings: Settings, spaces: Spaces, device: torch.device, largest_reward: float
) -> DQN:
    dqn = DQN(settings, spaces, device)
    dqn.note_largest_reward(largest_reward)
    for layer in [*dqn.online.modules(), *dqn.loss_module.modules()]:
        if isinstance(layer, nn.Dropout | nn.Dropout2d):  # Two devices would drop different units.
            layer.p = 0
    return dqn


def _update(
    dqn: DQN, step: EagerStep, batch: RawBatch, learning_rate: float
) -> tuple[Array, Array]:
    before = _weights(dqn)
    dqn.resample_noise(np.random.default_rng(dqn.updates))
    dqn.begin_update(learning_rate)
    readings = finite_arrays(Download(step.run(step.stage(batch)), dqn.device), READINGS)
    return readings["priorities"], _weights(dqn) - before


def _weights(dqn: DQN) -> Array:
    return torch.cat([it.detach().flatten() for it in dqn.online.parameters()]).cpu().numpy()


def _gap(found: Array, expected: Array) -> float:
    return float(np.linalg.norm(found - expected) / (np.linalg.norm(expected) or 1))
