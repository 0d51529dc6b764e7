"""The online network, trained against a periodically synced target network.

Nothing in an update reads a value back from the device, so a GPU can replay it as one graph.
"""

import copy
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ..agent.arrays import Array
from ..agent.errors import QfleetError
from ..agent.networks import QNetwork, uses_bfloat16
from ..agent.settings import Settings
from .batches import Batch
from .loss import taken, td_targets, weighted_huber
from .soap import SOAP
from .transfers import Download

MAX_GRADIENT_NORM = 10.0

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


class Prepared(NamedTuple):
    """A batch, with all the work done that needs no online network."""

    batch: Batch
    inputs: Tensor
    next_inputs: Tensor
    next_q_target: Tensor


class DQN:
    def __init__(self, settings: Settings, num_actions: int, device: torch.device) -> None:
        self._settings = settings.learner
        self.device = device
        if device.index is not None:
            torch.cuda.set_device(device)
        torch.manual_seed(settings.seed)
        self.online = QNetwork(settings, num_actions, uses_bfloat16(settings, device)).to(device)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.averaged = copy.deepcopy(self.target)
        head_weights = [1.0, settings.bonus.loss_weight][: self.online.heads]
        self._head_weights = torch.tensor(head_weights, device=device)
        self._average_rate = torch.ones((), device=device)
        self._optimizer = self._make_optimizer()
        self.updates = 0

    def begin_update(self, learning_rate: float) -> None:
        self.updates += 1
        # The window starts short, so that the random first weights are soon forgotten.
        window_updates = min(self._settings.average_updates, 1 + self.updates // 10)
        self._average_rate.fill_(1 / window_updates)
        self._optimizer.param_groups[0]["lr"].fill_(learning_rate)

    @torch.no_grad()
    def prepare(self, batch: Batch) -> Prepared:
        inputs = self.target.inputs(batch.observations, batch.shifts)
        next_inputs = self.target.inputs(batch.next_observations)
        return Prepared(batch, inputs, next_inputs, self.target(next_inputs))

    def loss(self, prepared: Prepared) -> tuple[Tensor, Readings]:
        batch, inputs, next_inputs, next_q_target = prepared
        with torch.no_grad():
            chooser = self.online(next_inputs) if self._settings.double else next_q_target
            y = td_targets(batch.returns, batch.discounts, chooser, next_q_target)
        q = taken(self.online(inputs), batch.actions)
        errors = (y - q) / self.online.head_units
        loss = weighted_huber(errors, batch.importance_weights, self._head_weights)
        td_errors = (errors.detach().abs() * self._head_weights).sum(dim=1)
        return loss, {"mean_q": q.detach().mean(dim=0), "td_errors": td_errors}

    def descend(self, loss: Tensor, readings: Readings) -> Readings:
        self._optimizer.zero_grad()
        torch.autograd.backward(loss)
        gradient_norm = torch.nn.utils.clip_grad_norm_(self.online.parameters(), MAX_GRADIENT_NORM)
        self._optimizer.step()
        for mean, latest in zip(self.averaged.parameters(), self.online.parameters(), strict=True):
            mean.lerp_(latest.detach(), self._average_rate)
        return readings | {"loss": loss.detach(), "gradient_norm": gradient_norm}

    def sync_target(self) -> None:
        self.target.load_state_dict(self.online.state_dict())

    def fit_mean_frame(self, observations: Tensor) -> None:
        for network in self.online, self.target, self.averaged:
            network.fit_mean_frame(observations)

    def weights(self) -> Download:
        """Those of the policy, with which all games are played."""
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

    def _make_optimizer(self) -> torch.optim.Optimizer:
        parameters, learning_rate = self.online.parameters(), torch.zeros((), device=self.device)
        if self._settings.optimizer == "soap":
            return SOAP(parameters, learning_rate)
        epsilon, is_cuda = 0.0025 / self._settings.batch_size, self.device.type == "cuda"
        return torch.optim.Adam(
            parameters, learning_rate, eps=epsilon, fused=True, capturable=is_cuda
        )
