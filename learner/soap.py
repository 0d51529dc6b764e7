"""SOAP (Vyas et al. 2024): Adam, run in the eigenbasis of each layer's gradient covariance."""

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM_DECAY = 0.9
SQUARE_DECAY = 0.99
COVARIANCE_DECAY = 0.97
COVARIANCE_EVERY_STEPS = 4
BASIS_EVERY_STEPS = 100
EARLY_BASIS_STEPS = (10, 30)
EPSILON = 1e-6


class SOAP(torch.optim.Optimizer):
    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in group["params"]:
                direction = _direction(parameter.grad, self.state[parameter])
                parameter.add_(direction.view(parameter.shape), alpha=-group["lr"])


def _direction(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    if gradient.dim() == 1:
        return _adam(gradient, state)
    gradient = gradient.flatten(1)
    _track_bases(gradient, state)
    left, right = state["left_basis"], state["right_basis"]
    return left @ _adam(left.T @ gradient @ right, state) @ right.T


def _adam(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    if "step" not in state:
        state["step"] = torch.tensor(0)
        state["momentum"], state["square"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
    step = int(state["step"].add_(1))
    momentum = state["momentum"].lerp_(gradient, 1 - MOMENTUM_DECAY)
    square = state["square"].lerp_(gradient.square(), 1 - SQUARE_DECAY)
    spread = (square / (1 - SQUARE_DECAY**step)).sqrt_().add_(EPSILON)
    return momentum / spread.mul_(1 - MOMENTUM_DECAY**step)


def _track_bases(gradient: Tensor, state: dict[str, Tensor]) -> None:
    step = int(state.get("step", 0))
    if step % COVARIANCE_EVERY_STEPS == 0:
        for side, covariance in ("left", gradient @ gradient.T), ("right", gradient.T @ gradient):
            state.setdefault(side, covariance).lerp_(covariance, 1 - COVARIANCE_DECAY)
    if step % BASIS_EVERY_STEPS == 0 or step in EARLY_BASIS_STEPS:
        left, right = _eigenbasis(state["left"]), _eigenbasis(state["right"])
        if step > 0:
            momentum = state["left_basis"] @ state["momentum"] @ state["right_basis"].T
            state["momentum"] = left.T @ momentum @ right
        state["left_basis"], state["right_basis"] = left, right


def _eigenbasis(covariance: Tensor) -> Tensor:
    # Dead units leave many zero eigenvalues, on which `eigh` can fail in single precision.
    scaled = covariance.double() / (covariance.trace() + 1e-30)
    scaled.diagonal().add_(1e-7)
    vectors: Tensor = torch.linalg.eigh(scaled).eigenvectors
    return vectors.float().contiguous()
