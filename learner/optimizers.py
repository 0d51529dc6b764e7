"""The optimisers. Each reads its learning rate from a tensor, which a captured graph can too."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from qfleet.core.settings import LearnerSettings

from .soap import EPSILON, SOAP

RMSPROP_DECAY = 0.95


def make_optimizer(
    parameters: Iterable[Tensor],
    settings: LearnerSettings,
    device: torch.device,
    one_sided: Iterable[Tensor] = (),
) -> torch.optim.Optimizer:
    rate, epsilon = torch.zeros((), device=device), settings.optimizer_epsilon
    match settings.optimizer:
        case "sgd":
            return torch.optim.SGD(parameters, rate)
        case "soap":
            return SOAP(parameters, rate, epsilon or EPSILON, one_sided)
        case "rmsprop":
            # The paper's 0.01 is for a loss that is summed over the batch, and ours is the mean.
            return CentredRMSProp(parameters, rate, epsilon or 0.01 / settings.batch_size**2)
        case "adam":
            epsilon, is_cuda = epsilon or 0.0025 / settings.batch_size, device.type == "cuda"
            return torch.optim.Adam(parameters, rate, eps=epsilon, fused=True, capturable=is_cuda)


def table_step_shares(
    visits: Tensor, states: Tensor, actions: Tensor, alpha: Tensor, decay_visits: int
) -> Tensor:
    """The share of the learning rate that each sample gets: c / (c + n - 1) at its entry's visit n.

    Samples of one entry in one batch all start from its old value. So that together they cannot
    overshoot, their rates add up to 1 at most.
    """
    ones = torch.ones_like(states)
    repeats = torch.zeros_like(visits).index_put_((states, actions), ones, accumulate=True)
    most = 1 / (alpha * repeats[states, actions])
    if not decay_visits:
        return most.clamp(max=1)
    return most.minimum(decay_visits / (decay_visits + visits[states, actions].clamp(min=1) - 1))


@contextmanager
def flushing_subnormals() -> Iterator[None]:
    """A dead unit's moments decay into subnormal numbers, on which a CPU is many times slower."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


class CentredRMSProp(torch.optim.Optimizer):
    """As in Mnih et al. 2015, with epsilon under the root. PyTorch's has it outside."""

    def __init__(self, parameters: Iterable[Tensor], lr: Tensor, epsilon: float) -> None:
        super().__init__(parameters, {"lr": lr, "epsilon": epsilon})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        [group] = self.param_groups
        for parameter in group["params"]:
            if (gradient := parameter.grad) is None:
                continue
            if not (state := self.state[parameter]):
                state.update(mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
            mean = state["mean"].lerp_(gradient, 1 - RMSPROP_DECAY)
            square = state["square"].mul_(RMSPROP_DECAY)
            square.addcmul_(gradient, gradient, value=1 - RMSPROP_DECAY)
            variance = square.addcmul(mean, mean, value=-1).clamp_(min=0)
            direction = variance.add_(group["epsilon"]).rsqrt_().mul_(gradient)
            parameter.addcmul_(direction, group["lr"], value=-1)
