"""The online network, trained against a periodically synced target network.

Nothing in an update reads a value back from the device, so a GPU can replay it as one graph.
"""

import copy
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from qfleet.agent.networks import NOVELTY, SCORE, Inputs, QNetwork, uses_bfloat16
from qfleet.core.errors import QfleetError
from qfleet.core.settings import Settings
from qfleet.core.spaces import Array, Spaces

from .device.batches import Batch
from .device.transfers import Download, upload
from .losses.td import (
    best_actions,
    huber,
    kl_divergence,
    projected,
    squared,
    table_step_shares,
    taken,
    td_targets,
    weighted_mean,
)
from .optimizers import flushing_subnormals, make_optimizer
from .scaling import ValueScaling

Readings: TypeAlias = dict[str, Tensor]


class Diverged(QfleetError):  # noqa: N818
    def __init__(self) -> None:
        super().__init__(
            "training diverged: the loss or weights are not finite. "
            "The last checkpoint is kept; resume with a lower --learner.learning-rate"
        )


def finite_arrays(download: Download) -> dict[str, Array]:
    """The one way out of the device, so that no priority, actor or checkpoint gets a NaN."""
    arrays = download.arrays()
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise Diverged
    return arrays


class NextValues(NamedTuple):
    """Taken together, since a sync can change the network's scale before they are used."""

    predictions: Tensor
    q: Tensor
    support: Tensor

    @classmethod
    def of(cls, network: QNetwork, next_inputs: Inputs) -> "NextValues":
        predictions = network.predict(next_inputs)
        return cls(predictions, network.q_values(predictions), network.support)


class Prepared(NamedTuple):
    """A batch, with all the work done that needs no online network."""

    batch: Batch
    inputs: Inputs
    next_inputs: Inputs
    next_values: NextValues | None
    """The target network's, if there is one."""


class DQN:
    def __init__(self, settings: Settings, spaces: Spaces, device: torch.device) -> None:
        self._settings = settings.learner
        self._is_table = settings.network.is_table
        self._has_own_network = bool(settings.network.module)
        self._is_distributional = settings.network.atoms > 1
        self.spaces, self.device = spaces, device
        if device.index is not None:
            torch.cuda.set_device(device)
        torch.manual_seed(settings.seed)
        self.online = QNetwork(settings, spaces, uses_bfloat16(settings, device)).to(device)
        self.target = copy.deepcopy(self.online).requires_grad_(False).eval()
        self.averaged = copy.deepcopy(self.target)
        head_weights = [1.0, settings.bonus.loss_weight][: self.online.heads]
        self._head_weights = torch.tensor(head_weights, device=device)
        self._head_units = torch.ones(self.online.heads, 1, device=device)
        self._largest_reward: float | None = None
        self._scaling = None
        if settings.network.scale_values:
            self._scaling = ValueScaling(settings.network, self.online, self.averaged)
        self._average_rate = torch.ones((), device=device)
        self._parameters = list(self.online.parameters())
        self._averaged_parameters = list(self.averaged.parameters())
        self._optimizer = make_optimizer(self._parameters, settings.learner, device)
        self.updates = 0

    def begin_update(self, learning_rate: float) -> None:
        self.updates += 1
        # The window starts short, so that the random first weights are soon forgotten.
        window_updates = min(self._settings.average_updates, 1 + self.updates // 10)
        self._average_rate.fill_(1 / window_updates)
        self._optimizer.param_groups[0]["lr"].fill_(learning_rate)

    def note_largest_reward(self, size: float) -> None:
        if size == self._largest_reward:
            return
        self._largest_reward, self._head_units[NOVELTY:] = size, size or 1
        if self._scaling:
            self._scaling.note_largest_reward(size, is_fitted=self.updates > 0)

    def resample_noise(self, rng: np.random.Generator) -> None:
        self.online.resample_noise(rng)
        self.target.resample_noise(rng)

    @torch.no_grad()
    def prepare(self, batch: Batch) -> Prepared:
        inputs = self.target.inputs(batch.observations, batch.shifts)
        next_inputs = self.target.inputs(batch.next_observations)
        has_target = self._settings.target_sync_updates > 0
        return Prepared(
            batch,
            inputs,
            next_inputs,
            NextValues.of(self.target, next_inputs) if has_target else None,
        )

    def loss(self, prepared: Prepared) -> tuple[Tensor, Readings]:
        batch, inputs, online = prepared.batch, prepared.inputs, self.online
        (targets, cut), actions = self._targets(prepared), batch.actions[:, None]
        predictions = online.predict(inputs)
        q = taken(online.q_values(predictions), actions)
        if self._is_distributional:
            losses = errors = kl_divergence(targets, taken(predictions, actions))
        else:
            errors = (targets - q) / online.value_scale.T
            losses = huber(errors) if self._settings.loss == "huber" else squared(errors)
        head_weights = self._head_weights * batch.head_weights
        loss = weighted_mean(losses, self._sample_weights(batch), head_weights)
        td_errors = (errors.detach().abs() * head_weights).sum(dim=1)
        readings = {"mean_q": q.detach().mean(dim=0), "td_errors": td_errors}
        return loss, readings | {"targets": targets[:, SCORE], "cut": cut}

    @flushing_subnormals()
    def descend(self, loss: Tensor, readings: Readings) -> Readings:
        self._optimizer.zero_grad()
        # As in the textbook, a plain step is the sum of the steps that each sample would make.
        is_summed = self._settings.optimizer == "sgd"
        torch.autograd.backward(loss * len(readings["td_errors"]) if is_summed else loss)
        max_norm = self._settings.max_gradient_norm or math.inf
        gradient_norm = torch.nn.utils.clip_grad_norm_(self._parameters, max_norm)
        self._optimizer.step()
        for mean, latest in zip(self._averaged_parameters, self._parameters, strict=True):
            mean.lerp_(latest.detach(), self._average_rate)
        targets = readings.pop("targets")
        if self._scaling and self._is_distributional:
            self._scaling.widen(readings["cut"])
        elif self._scaling:
            self._scaling.follow(targets)
        return readings | {"loss": loss.detach(), "gradient_norm": gradient_norm}

    def sync_target(self) -> None:
        self.target.load_state_dict(self.online.state_dict())

    def fit(self, batch: Batch) -> None:
        """Scales the inputs and the values to a batch of the warm-up."""
        self.online.fit_inputs(batch.observations)
        if self._scaling:
            self._scaling.fit(batch.returns[:, SCORE])
        self.sync_target()

    @torch.no_grad()
    def state_values(self, observation: Array) -> Array:
        """Each head's, by the target network. This waits for the device."""
        q = self.target(self.target.inputs(upload(observation[None].copy(), self.device)))
        return taken(q, best_actions(q, self._head_units))[0].cpu().numpy()

    def count_visits(self, states: Array, actions: Array) -> None:
        entries = upload(states * self.spaces.num_actions + actions, self.device)
        self.online.visits.view(-1).index_add_(0, entries, torch.ones_like(entries))

    def weights(self) -> Download:
        """Those of the policy, with which all games are played."""
        for kept, latest in zip(self.averaged.buffers(), self.online.buffers(), strict=True):
            kept.copy_(latest)
        return Download(self.averaged.state_dict(), self.device)

    def get_state(self) -> dict[str, Download]:
        optimizer = {
            f"{name}/{key}": tensor
            for name, parameter in self.online.named_parameters()
            for key, tensor in self._optimizer.state[parameter].items()
        }
        return {
            "policy": self.weights(),
            "online": Download(self.online.state_dict(), self.device),
            "target": Download(self.target.state_dict(), self.device),
            "optimizer": Download(optimizer, self.device),
        }

    def set_state(self, groups: Mapping[str, Mapping[str, Array]], updates: int) -> None:
        self.updates = updates
        self.averaged.set_state(groups["policy"])
        self.online.set_state(groups["online"])
        self.target.set_state(groups["target"])
        parameters = dict(self.online.named_parameters())
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for path, array in groups["optimizer"].items():
            name, key = path.split("/")
            tensor = torch.tensor(array)
            if tensor.dim() == 4:
                # Fused Adam walks a parameter and its moments in memory order, unchecked.
                tensor = torch.empty_like(parameters[name]).copy_(tensor)
            state[list(parameters).index(name)][key] = tensor
        self._optimizer.load_state_dict({**self._optimizer.state_dict(), "state": state})

    @torch.no_grad()
    def _targets(self, prepared: Prepared) -> tuple[Tensor, Tensor]:
        """Values or distributions, and how much of score's the support's ends cut off."""
        (batch, _, next_inputs, next_values), online = prepared, self.online
        if self._has_own_network:  # It may have dropout, or keep statistics of its batches.
            online.eval()
        if next_values is None:
            next_values = NextValues.of(online, next_inputs)
        next_predictions, next_q, next_support = next_values
        chooser = next_q = online.optimistic(next_q, next_inputs)
        if self._settings.double:
            latest = online.predict(next_inputs)
            chooser = online.optimistic(online.q_values(latest), next_inputs)
            # Novelty is soon gone, so its values do not wait for the target's next sync.
            next_q = _with_novelty_of(chooser, next_q)
            next_predictions = _with_novelty_of(latest, next_predictions)
        if self._has_own_network:
            online.train()
        next_actions = best_actions(chooser, self._head_units)
        if self._is_distributional:
            probabilities = taken(next_predictions, next_actions).exp()
            moved = td_targets(batch.returns[..., None], batch.discounts[..., None], next_support)
            distributions, cut = projected(moved, probabilities, online.support)
            return distributions, cut[:, SCORE].mean()
        targets = td_targets(batch.returns, batch.discounts, taken(next_q, next_actions))
        return targets.maximum(batch.bounds), targets.new_zeros(())

    def _sample_weights(self, batch: Batch) -> Tensor:
        if not self._is_table:
            return batch.importance_weights
        alpha, decay_visits = self._optimizer.param_groups[0]["lr"], self._settings.decay_visits
        entries = self.online.visits, batch.observations, batch.actions
        return batch.importance_weights * table_step_shares(*entries, alpha, decay_visits)


def _with_novelty_of(source: Tensor, heads: Tensor) -> Tensor:
    return torch.cat([heads[:, :NOVELTY], source[:, NOVELTY:]], dim=1)
