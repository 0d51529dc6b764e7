"""SOAP (Vyas et al. 2024): Adam, run in the eigenbasis of each layer's gradient covariance."""

import torch
from torch import Tensor

MOMENTUM_DECAY = 0.9
SQUARE_DECAY = 0.99
COVARIANCE_DECAY = 0.97
COVARIANCE_EVERY_STEPS = 4
BASIS_EVERY_STEPS = 100
EARLY_BASIS_STEPS = (10, 30)
EPSILON = 1e-6
# A longer side is left unrotated, as in the paper: its matrices would outweigh the network.
LONGEST_ROTATED_SIDE = 1024


def soap(
    gradient: Tensor, state: dict[str, Tensor], epsilon: float = EPSILON, is_one_sided: bool = False
) -> Tensor:
    """The direction of a step. If `is_one_sided`, only the inputs' side is rotated."""
    if gradient.dim() <= 1:
        return _adam(gradient, state, epsilon)
    _track_bases(matrix := gradient.flatten(1), state, is_one_sided)
    return _from_bases(_adam(_to_bases(matrix, state), state, epsilon), state).view(gradient.shape)


def _to_bases(matrix: Tensor, state: dict[str, Tensor]) -> Tensor:
    matrix = state["left_basis"].T @ matrix if "left_basis" in state else matrix
    return matrix @ state["right_basis"] if "right_basis" in state else matrix


def _from_bases(matrix: Tensor, state: dict[str, Tensor]) -> Tensor:
    matrix = state["left_basis"] @ matrix if "left_basis" in state else matrix
    return matrix @ state["right_basis"].T if "right_basis" in state else matrix


def _adam(gradient: Tensor, state: dict[str, Tensor], epsilon: float) -> Tensor:
    if "step" not in state:
        state["step"] = torch.tensor(0)
        state["momentum"], state["square"] = torch.zeros_like(gradient), torch.zeros_like(gradient)
    step = int(state["step"].add_(1))
    momentum = state["momentum"].lerp_(gradient, 1 - MOMENTUM_DECAY)
    square = state["square"].lerp_(gradient.square(), 1 - SQUARE_DECAY)
    spread = (square / (1 - SQUARE_DECAY**step)).sqrt_().add_(epsilon)
    return momentum / spread.mul_(1 - MOMENTUM_DECAY**step)


def _track_bases(gradient: Tensor, state: dict[str, Tensor], is_one_sided: bool) -> None:
    step = int(state.get("step", 0))
    sides = {"right": gradient.T} if is_one_sided else {"left": gradient, "right": gradient.T}
    sides = {side: rows for side, rows in sides.items() if len(rows) <= LONGEST_ROTATED_SIDE}
    if step % COVARIANCE_EVERY_STEPS == 0:
        for side, rows in sides.items():
            covariance = rows @ rows.T
            state.setdefault(side, covariance).lerp_(covariance, 1 - COVARIANCE_DECAY)
    if step % BASIS_EVERY_STEPS == 0 or step in EARLY_BASIS_STEPS:
        bases = {f"{side}_basis": _eigenbasis(state[side]) for side in sides}
        if step > 0:
            state["momentum"] = _to_bases(_from_bases(state["momentum"], state), bases)
        state.update(bases)


def _eigenbasis(covariance: Tensor) -> Tensor:
    # Dead units leave many zero eigenvalues, on which `eigh` can fail in single precision.
    # It also raises at a NaN, which is better reported as divergence.
    scaled = (covariance.double() / (covariance.trace() + 1e-30)).nan_to_num_(0, 0, 0)
    scaled.diagonal().add_(1e-7)
    vectors: Tensor = torch.linalg.eigh(scaled).eigenvectors
    return vectors.float().contiguous()
