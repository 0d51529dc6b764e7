"""The online network, trained against a periodically synced target network."""

import copy
import math
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from ..agent.arrays import Array
from ..agent.batch import Batch
from ..agent.errors import QfleetError
from ..agent.networks import QNetwork, to_array
from ..agent.settings import Settings
from .loss import taken, td_targets, weighted_huber
from .soap import SOAP

MAX_GRADIENT_NORM = 10.0


class Diverged(QfleetError):  # noqa: N818
    def __init__(self, updates: int) -> None:
        super().__init__(
            f"training diverged at update {updates:,}: the loss or weights are not finite. "
            "The last checkpoint is kept; resume with a lower --learner.learning-rate"
        )


class Prepared(NamedTuple):
    """A batch on the device, with all the work done that needs no online network."""

    inputs: Tensor
    actions: Tensor
    returns: Tensor
    discounts: Tensor
    next_inputs: Tensor
    next_q_target: Tensor
    importance_weights: Tensor


class UpdateResult(NamedTuple):
    loss: float
    gradient_norm: float
    mean_q: Array
    """One for each head."""
    td_errors: Array
    """One for each sample: the heads' absolute errors, weighted as in the loss."""


class DQN:
    def __init__(self, settings: Settings, num_actions: int, device: torch.device) -> None:
        self._settings = settings.learner
        self._device = device
        torch.manual_seed(settings.seed)
        self.online = QNetwork(settings, num_actions).to(device)
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.averaged = copy.deepcopy(self.target)
        head_weights = [1.0, settings.bonus.loss_weight][: self.online.heads]
        self._head_weights = torch.tensor(head_weights, device=device)
        self._optimizer = self._make_optimizer()
        self.updates = 0

    @torch.no_grad()
    def prepare(self, batch: Batch, shifts: Array | None = None) -> Prepared:
        next_inputs = self.target.inputs(batch.next_observations)
        return Prepared(
            inputs=self.target.inputs(batch.observations, shifts),
            actions=torch.from_numpy(batch.actions).to(self._device),
            returns=torch.from_numpy(batch.returns).to(self._device),
            discounts=torch.from_numpy(batch.discounts).to(self._device),
            next_inputs=next_inputs,
            next_q_target=self.target(next_inputs),
            importance_weights=torch.from_numpy(batch.importance_weights).to(self._device),
        )

    def update(self, batch: Prepared, learning_rate: float) -> UpdateResult:
        with torch.no_grad():
            chooser = (
                self.online(batch.next_inputs) if self._settings.double else batch.next_q_target
            )
            y = td_targets(batch.returns, batch.discounts, chooser, batch.next_q_target)
        q = taken(self.online(batch.inputs), batch.actions)
        errors = (y - q) / self.online.head_units
        loss = weighted_huber(errors, batch.importance_weights, self._head_weights)

        self._optimizer.zero_grad()
        torch.autograd.backward(loss)
        gradient_norm = torch.nn.utils.clip_grad_norm_(self.online.parameters(), MAX_GRADIENT_NORM)
        result = UpdateResult(
            loss=loss.item(),
            gradient_norm=gradient_norm.item(),
            mean_q=to_array(q.mean(dim=0)),
            td_errors=to_array(errors.abs() @ self._head_weights),
        )
        if not math.isfinite(result.loss + result.gradient_norm):
            raise Diverged(self.updates)
        self._optimizer.param_groups[0]["lr"] = learning_rate
        self._optimizer.step()
        self.updates += 1
        self._average()
        return result

    @property
    def target_is_due(self) -> bool:
        return self.updates % self._settings.target_sync_updates == 0

    def sync_target(self) -> None:
        self.target.load_state_dict(self.online.state_dict())

    def weights(self) -> dict[str, Array]:
        """Those of the policy, with which all games are played."""
        if not all(parameter.isfinite().all() for parameter in self.online.parameters()):
            raise Diverged(self.updates)
        return self.averaged.get_state()

    def get_state(self) -> dict[str, dict[str, Array]]:
        optimizer = {
            f"{name}/{key}": to_array(tensor)
            for name, parameter in self.online.named_parameters()
            for key, tensor in self._optimizer.state[parameter].items()
        }
        return {
            "policy": self.weights(),
            "online": self.online.get_state(),
            "target": self.target.get_state(),
            "optimizer": optimizer,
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

    def _average(self) -> None:
        # The window starts short, so that the random first weights are soon forgotten.
        window_updates = min(self._settings.average_updates, 1 + self.updates // 10)
        latest = self.online.state_dict()
        for name, mean in self.averaged.state_dict().items():
            mean.lerp_(latest[name], 1 / window_updates)

    def _make_optimizer(self) -> torch.optim.Optimizer:
        parameters, learning_rate = self.online.parameters(), self._settings.learning_rate
        if self._settings.optimizer == "soap":
            return SOAP(parameters, learning_rate)
        epsilon = 0.0025 / self._settings.batch_size
        return torch.optim.Adam(parameters, learning_rate, eps=epsilon, fused=True)
