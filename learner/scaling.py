"""Keeps the score head's scale at that of its targets, so that rewards of any size are learned.

Every quantity here is proportional to the rewards, so a task and its multiples learn alike.
"""

import torch
from torch import Tensor, nn

from qfleet.agent.networks import QNetwork
from qfleet.core.settings import SCORE, NetworkSettings

WINDOW_UPDATES = 300
# The scale while no reward has been seen, so that the first one of any size outweighs the noise.
_LEAST_SCALE = 1e-12
# Targets that all agree have no spread, but single precision still has its limit.
_LEAST_SCALE_IN_REWARDS = 1e-3
_LEAST_REACH_IN_REWARDS = 2
_FIRST_BINS_IN_REWARDS = -2, 8


class ValueScaling:
    """Plain values follow their targets' mean and deviation (PopArt, van Hasselt et al. 2016).

    A distribution's support instead widens by as much as its ends cut off, until they cut nothing.
    """

    def __init__(self, settings: NetworkSettings, online: QNetwork, averaged: QNetwork) -> None:
        self._settings = settings
        self._shift, self._scale = online.value_shift[SCORE], online.value_scale[SCORE]
        self._least_scale = torch.full_like(self._scale, _LEAST_SCALE)
        self._reach = (settings.max_value - settings.min_value) / 2
        # Which layer of a user's network makes the outputs is not known, so it has to relearn them.
        can_preserve = not (settings.learns_distributions or settings.module)
        self._outputs = [online.output, averaged.output] if can_preserve else []
        self._score_rows = online.spaces.num_actions + settings.dueling

    def note_largest_reward(self, size: float, is_fitted: bool) -> None:
        is_plain = self._settings.atoms == 1
        share = _LEAST_SCALE_IN_REWARDS if is_plain else _LEAST_REACH_IN_REWARDS / self._reach
        self._least_scale.fill_(max(_LEAST_SCALE, share * size))
        if is_fitted:
            self._rescale(self._shift, self._scale)

    def fit(self, returns: Tensor) -> None:
        """Before the first update, when there are no outputs worth preserving."""
        spread, mean = torch.std_mean(returns.double(), correction=0)
        if self._settings.atoms == 1:
            self._shift[:], self._scale[:] = mean, spread.maximum(self._least_scale)
        else:
            self._scale[:] = self._least_scale
            self._shift[:] = self._centring(self._scale)

    def follow(self, targets: Tensor, cut_off: Tensor | None = None) -> None:
        """A loss that does not say what the support has cut off is judged by its targets."""
        if self._settings.atoms > 1:
            if cut_off is None:
                cut_off = (targets.abs() - self._scale * self._reach).relu().mean()
            self._rescale(self._shift, self._scale + cut_off / self._reach)
            return
        rate, deviations = 1 / WINDOW_UPDATES, (targets - self._shift) / self._scale
        drift = rate * deviations.mean()
        variance = 1 - rate + rate * deviations.square().mean() - drift.square()
        self._rescale(self._shift + self._scale * drift, self._scale * variance.sqrt())

    @torch.no_grad()
    def _rescale(self, shift: Tensor, scale: Tensor) -> None:
        scale = scale.maximum(self._least_scale)
        if self._settings.atoms > 1:
            shift = self._centring(scale)
        for output in self._outputs:
            self._preserve(output, self._scale / scale, (self._shift - shift) / scale)
        self._shift.copy_(shift)
        self._scale.copy_(scale)

    def _centring(self, scale: Tensor) -> Tensor:
        """The shift that keeps a support's middle at 0."""
        return -scale * (self._settings.min_value + self._reach)

    def _preserve(self, output: nn.Module, factor: Tensor, offset: Tensor) -> None:
        """Undoes in the output layer what the new shift and scale would do to Q."""
        for parameter in output.parameters():
            parameter[: self._score_rows] *= factor
        # With a dueling head the first row is V, which every action's Q holds.
        output.get_parameter("bias")[: 1 if self._settings.dueling else self._score_rows] += offset


class HistogramScaling:
    """Each end of the bins moves out by as much as it cuts off, until it cuts nothing."""

    def __init__(self, settings: NetworkSettings, online: QNetwork) -> None:
        self._shift, self._scale = online.value_shift[SCORE], online.value_scale[SCORE]
        self._first, self._last = settings.min_value, settings.max_value
        self._least_ends = torch.tensor(_FIRST_BINS_IN_REWARDS).to(self._scale)

    def note_largest_reward(self, size: float, is_fitted: bool) -> None:
        ends = torch.tensor(_FIRST_BINS_IN_REWARDS) * max(size, _LEAST_SCALE)
        self._least_ends.copy_(ends)

    def fit(self, returns: Tensor) -> None:
        self._span(*self._least_ends)

    def follow(self, targets: Tensor, cut_off: Tensor | None = None) -> None:
        low, high = (self._shift + self._scale * end for end in (self._first, self._last))
        low, high = low - (low - targets).relu().mean(), high + (targets - high).relu().mean()
        self._span(low.minimum(self._least_ends[0]), high.maximum(self._least_ends[1]))

    def _span(self, low: Tensor, high: Tensor) -> None:
        self._scale.copy_((high - low) / (self._last - self._first))
        self._shift.copy_(low - self._scale * self._first)


def make_scaling(
    settings: NetworkSettings, online: QNetwork, averaged: QNetwork
) -> ValueScaling | HistogramScaling | None:
    if not settings.scale_values:
        return None
    if settings.bins > 1:
        return HistogramScaling(settings, online)
    return ValueScaling(settings, online, averaged)
