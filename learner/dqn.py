"""The online network, trained against a periodically synced target network.

Nothing in an update reads a value back from the device, so a GPU can replay it as one graph.
"""

import copy
import math
from collections.abc import Iterable, Mapping

import numpy as np
import torch
from torch import Tensor

from qfleet.agent.networks import QNetwork, uses_bfloat16
from qfleet.core import SCORE, Array, QfleetError, Settings, Spaces
from qfleet.core.user_code import blaming
from qfleet.exploration.bonus import reward_unit
from qfleet.replay.segment import Segment, unpacked_masks

from .device.batches import RawBatch
from .device.transfers import Download, upload
from .first_weights import INPUT_STATE, VALUE_STATE
from .losses.batch import Batch, allowed, best_actions, taken
from .losses.loading import make_loss
from .losses.td import td_targets
from .optimizers import flushing_subnormals, make_optimizer, table_step_shares
from .scaling import make_scaling

type Readings = dict[str, Tensor]


class Diverged(QfleetError):  # noqa: N818
    def __init__(self) -> None:
        super().__init__(
            "training diverged: the loss or weights are not finite. "
            "The last checkpoint is kept; resume with a lower --learner.learning-rate"
        )


def finite_arrays(download: Download, checked: Iterable[str] = ()) -> dict[str, Array]:
    """The one way out of the device, so that no priority, actor or checkpoint gets a NaN."""
    arrays = download.arrays()
    if not all(np.isfinite(arrays[name]).all() for name in checked or arrays):
        raise Diverged
    return arrays


class DQN:
    def __init__(self, settings: Settings, spaces: Spaces, device: torch.device) -> None:
        self.settings, self.spaces, self.device = settings, spaces, device
        if device.index is not None:
            torch.cuda.set_device(device)
        torch.manual_seed(settings.seed)
        self.online = QNetwork(settings, spaces, uses_bfloat16(settings, device))
        self._loss, self.loss_module = make_loss(self.online)
        self.online.to(device)
        self.target = copy.deepcopy(self.online).requires_grad_(False).eval()
        self.averaged = copy.deepcopy(self.target)
        self.target.rows = self.online.rows
        self._reward_unit = torch.ones((), device=device)
        self._largest_reward: float | None = None
        self._scaling = make_scaling(settings.network, self.online, self.averaged)
        self._average_rate = torch.ones((), device=device)
        # Under the loss's own name, so that a run can resume with another loss.
        self._loss_group = f"loss:{settings.learner.loss}"
        self._parameters = dict(self.online.named_parameters())
        self._parameters |= self.loss_module.to(device).named_parameters(self._loss_group)
        self._averages = list(self.averaged.parameters())
        # Rotating the many outputs of histograms would take longer than the rest of an update.
        is_wide = settings.network.bins > 1 and not settings.network.module
        wide = set(self.online.output.parameters() if is_wide else ())
        self._optimizer = make_optimizer(self._parameters.values(), settings.learner, device, wide)
        self.updates = 0
        self._inherited: set[str] = set()

    def start_from(self, arrays: Mapping[str, Array]) -> None:
        for network in self.online, self.target, self.averaged:
            network.set_state(network.get_state() | dict(arrays))
        self._inherited = {name.partition(".")[0] for name in arrays}

    def begin_update(self, learning_rate: float) -> None:
        self.updates += 1
        # The window starts short, so that the random first weights are soon forgotten.
        window_updates = min(self.settings.learner.average_updates, 1 + self.updates // 10)
        self._average_rate.fill_(1 / window_updates)
        self._optimizer.rate.fill_(learning_rate)

    def note_largest_reward(self, size: float) -> None:
        if size == self._largest_reward:
            return
        self._largest_reward = size
        self._reward_unit.fill_(reward_unit(self.settings, size))
        if self._scaling:
            self._scaling.note_largest_reward(size, is_fitted=self.updates > 0)

    def resample_noise(self, rng: np.random.Generator) -> None:
        self.online.resample_noise(rng)
        self.target.resample_noise(rng)

    @torch.no_grad()
    def prepare(self, raw: RawBatch) -> Batch:
        """All the work that needs no online network."""
        inputs = self.target.inputs(raw.observations, raw.shifts)
        next_inputs = self.target.inputs(raw.next_observations)
        has_target = self.settings.learner.target_sync_updates > 0
        next_values = self.target.predict(next_inputs) if has_target else None
        steps = raw.actions, raw.returns, raw.discounts, raw.head_weights
        return Batch(inputs, next_inputs, *steps, self._reward_unit, next_values, raw)

    def loss(self, batch: Batch) -> tuple[Tensor, Readings]:
        target = self.target if batch.next_values else self.online
        losses, priorities, scalars, targets = self._loss(batch, self.online, target)
        readings = {
            name: torch.as_tensor(value, device=self.device).detach().float().mean()
            for name, value in scalars.items()
        }
        if self._scaling:
            targets = td_targets(batch, self.online) if targets is None else targets
            readings["targets"] = targets[:, SCORE].detach()
        loss = (self._sample_weights(batch) * losses).mean()
        return loss, readings | {"priorities": priorities.detach()}

    @flushing_subnormals()
    def descend(self, loss: Tensor, readings: Readings) -> Readings:
        """Returns the priorities, and the scalars to chart."""
        settings = self.settings.learner
        for parameter in self._parameters.values():
            parameter.grad = None
        # As in the textbook, a plain step is the sum of the steps that each sample would make.
        is_summed = settings.optimizer == "sgd"
        torch.autograd.backward(loss * len(readings["priorities"]) if is_summed else loss)
        max_norm = settings.max_gradient_norm or math.inf
        gradient_norm = torch.nn.utils.clip_grad_norm_(self._parameters.values(), max_norm)
        self._optimizer.step()
        for mean, latest in zip(self._averages, self._parameters.values(), strict=False):
            mean.lerp_(latest.detach(), self._average_rate)
        if self._scaling:
            self._scaling.follow(readings.pop("targets"), readings.get("cut_off"))
        return readings | {"td_loss": loss.detach(), "gradient_norm": gradient_norm}

    def sync_target(self) -> None:
        self.target.load_state_dict(self.online.state_dict())

    def fit(self, batch: RawBatch) -> None:
        """Scales the inputs and the values to a batch of the warm-up, unless init has."""
        if self._inherited.isdisjoint(INPUT_STATE):
            self.online.fit_inputs(batch.observations)
        if self._scaling and self._inherited.isdisjoint(VALUE_STATE):
            self._scaling.fit(batch.returns[:, SCORE])
        self.sync_target()

    @torch.no_grad()
    def last_values(self, segment: Segment) -> Array:
        """Each head's value of the last state, by the target network. This waits for the device."""
        observations = upload(segment.last_observation[None].copy(), self.device)
        masks = upload(unpacked_masks(segment.masks[-1:], self.spaces), self.device)
        q = self.target(self.target.inputs(observations))
        return taken(q, best_actions(allowed(q, masks), self._reward_unit))[0].cpu().numpy()

    def count_visits(self, states: Array, actions: Array) -> None:
        """`states` are those in which the actions were taken, and then any that they led to."""
        rows = upload(states, self.device)
        if self.online.rows:
            self.online.rows.add(rows)
            rows = self.online.rows(rows)
        entries = rows[: len(actions)] * self.spaces.num_actions
        entries += upload(actions.astype(np.int64), self.device)
        self.online.visits.view(-1).index_add_(0, entries, torch.ones_like(entries))

    def weights(self) -> Download:
        """Those of the policy, with which all episodes are played."""
        for kept, latest in zip(self.averaged.buffers(), self.online.buffers(), strict=True):
            kept.copy_(latest)
        return Download(self.averaged.state_dict(), self.device)

    def get_state(self) -> dict[str, Download]:
        optimizer = {
            f"{name}/{key}": tensor
            for name, parameter in self._parameters.items()
            for key, tensor in self._optimizer.states[parameter].items()
        }
        return {
            "policy": self.weights(),
            "online": Download(self.online.state_dict(), self.device),
            "target": Download(self.target.state_dict(), self.device),
            "optimizer": Download(optimizer, self.device),
            self._loss_group: Download(self.loss_module.state_dict(), self.device),
        }

    def set_state(self, groups: Mapping[str, Mapping[str, Array]], updates: int) -> None:
        self.updates = updates
        self.averaged.set_state(groups["policy"])
        self.online.set_state(groups["online"])
        self.target.set_state(groups["target"])
        if saved := groups.get(self._loss_group):
            with blaming(f"loading the saved state of {self.settings.learner.loss}"):
                self.loss_module.load_state_dict({k: torch.tensor(it) for k, it in saved.items()})
        self._optimizer.states.clear()
        for path, array in groups["optimizer"].items():
            name, key = path.split("/")
            if name in self._parameters:
                self._optimizer.set_state(self._parameters[name], key, torch.tensor(array))

    def _sample_weights(self, batch: Batch) -> Tensor:
        if not self.settings.network.is_table:
            return batch.raw.importance_weights
        assert isinstance(batch.observations, Tensor)
        alpha, entries = self._optimizer.rate, (batch.observations, batch.actions)
        decay_visits = self.settings.learner.decay_visits
        shares = table_step_shares(self.online.visits, *entries, alpha, decay_visits)
        return batch.raw.importance_weights * shares
