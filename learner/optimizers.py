"""The optimisers. Each reads its learning rate from a tensor, which a captured graph can too."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from qfleet.core.settings import LearnerSettings

from .soap import EPSILON, soap

RMSPROP_DECAY = 0.95

type State = dict[str, Tensor]
type Direction = Callable[[Tensor, State], Tensor]


class Optimizer:
    """w -= rate * direction(gradient)

    PyTorch's own base class would import its compiler, which adds a second to every start.
    """

    def __init__(self, directions: Mapping[Tensor, Direction], rate: Tensor) -> None:
        self._directions, self.rate = directions, rate
        self.states: dict[Tensor, State] = defaultdict(dict)

    @torch.no_grad()
    def step(self) -> None:
        for parameter, direction in self._directions.items():
            if parameter.grad is not None:
                step = direction(parameter.grad, self.states[parameter])
                parameter.addcmul_(step, self.rate, value=-1)

    def set_state(self, parameter: Tensor, key: str, saved: Tensor) -> None:
        self.states[parameter][key] = saved if key == "step" else saved.to(parameter.device)


class Adam(Optimizer):
    """PyTorch's, which is one kernel for all parameters."""

    def __init__(self, parameters: Iterable[Tensor], rate: Tensor, epsilon: float) -> None:
        adam = torch.optim.Adam(parameters, rate, eps=epsilon, fused=True, capturable=rate.is_cuda)
        self._adam, self.rate, self.states = adam, adam.param_groups[0]["lr"], adam.state

    def step(self) -> None:
        self._adam.step()

    def set_state(self, parameter: Tensor, key: str, saved: Tensor) -> None:
        # The kernel walks a parameter and its moments in memory order, unchecked.
        like = self.rate if key == "step" else parameter
        self.states[parameter][key] = torch.empty_like(like).copy_(saved)


def make_optimizer(
    parameters: Iterable[Tensor],
    settings: LearnerSettings,
    device: torch.device,
    one_sided: Container[Tensor] = frozenset(),
) -> Optimizer:
    rate, epsilon = torch.zeros((), device=device), settings.optimizer_epsilon
    if settings.optimizer == "adam":
        return Adam(parameters, rate, epsilon or 0.0025 / settings.batch_size)

    def direction_of(parameter: Tensor) -> Direction:
        if settings.optimizer == "soap":
            return partial(soap, epsilon=epsilon or EPSILON, is_one_sided=parameter in one_sided)
        if settings.optimizer == "rmsprop":
            # The paper's 0.01 is for a loss that is summed over the batch, and ours is the mean.
            return partial(centred_rmsprop, epsilon=epsilon or 0.01 / settings.batch_size**2)
        return lambda gradient, _: gradient

    return Optimizer({parameter: direction_of(parameter) for parameter in parameters}, rate)


def centred_rmsprop(gradient: Tensor, state: State, epsilon: float) -> Tensor:
    """As in Mnih et al. 2015, with epsilon under the root. PyTorch's has it outside."""
    if not state:
        state.update(mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
    mean = state["mean"].lerp_(gradient, 1 - RMSPROP_DECAY)
    square = state["square"].mul_(RMSPROP_DECAY)
    square.addcmul_(gradient, gradient, value=1 - RMSPROP_DECAY)
    variance = square.addcmul(mean, mean, value=-1).clamp_(min=0)
    return variance.add_(epsilon).rsqrt_().mul_(gradient)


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
