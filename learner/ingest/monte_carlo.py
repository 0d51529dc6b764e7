"""Two uses of an episode's return G, for which its transitions are rewritten when it ends.

The mixed Monte Carlo update, y = (1 - share) (R + gamma^n Q(s', a')) + share G, is a TD target with
other returns and a smaller discount.

A label's bounds, which come from G, make the target y = max(R + gamma^n Q(s', a'), bound).
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import accumulate

import numpy as np

from qfleet.core import Array, Settings
from qfleet.exploration.rules import Label
from qfleet.replay.index import ReplayIndex
from qfleet.replay.segment import Ending, Segment


@dataclass
class _Episode:
    numbers: list[Array] = field(default_factory=list)
    rewards: list[Array] = field(default_factory=list)
    next_step: int = 0
    added_when_last_heard: int = 0


class MonteCarloTargets:
    def __init__(
        self,
        settings: Settings,
        index: ReplayIndex,
        value_of: Callable[[Segment], Array],
        state: dict[str, list[float]] | None = None,
    ) -> None:
        self._settings, self._share = settings, settings.learner.monte_carlo_share
        # By serial number, the values that ended returns. A later network would give others.
        self._tails = {int(serial): tail for serial, tail in (state or {}).items()}
        self._index, self._value_of = index, value_of
        self._open: dict[tuple[int, int], _Episode] = {}

    def add(
        self, segment: Segment, serial: int, rewards: Array, label: Label, gammas: Array
    ) -> None:
        """`rewards` are those of the segment's transitions, which are the index's newest."""
        if not (self._share or label.bounds_of):
            return
        env, index = (segment.id.actor, segment.env), self._index
        episode = self._open.pop(env, _Episode())
        first_step = segment.episode_steps - len(segment.actions)
        if first_step != episode.next_step:  # The steps before a lost segment have no known return.
            episode = _Episode()
        episode.numbers.append(np.arange(index.added - len(rewards), index.added))
        episode.rewards.append(rewards)
        episode.next_step, episode.added_when_last_heard = first_step + len(rewards), index.added
        if segment.ending == Ending.CONTINUES:
            self._open[env] = episode
        elif segment.ending != Ending.ABANDONED:
            numbers, rewards = np.concatenate(episode.numbers), np.concatenate(episode.rewards)
            if self._share:
                returns = _returns(rewards, gammas, self._tail(segment, serial))
                index.mix_returns(numbers, returns, self._share)
            if label.bounds_of:
                bounds = label.bounds_of(_returns(rewards, gammas, np.zeros(len(gammas))))
                is_bounded = np.isfinite(bounds).any(axis=1)
                index.set_bounds(numbers[is_bounded], bounds[is_bounded])
            self._forget_lost_episodes()

    def get_state(self, oldest_serial: int) -> dict[str, list[float]]:
        self._tails = {serial: it for serial, it in self._tails.items() if serial >= oldest_serial}
        return {str(serial): tail for serial, tail in self._tails.items()}

    def _tail(self, last: Segment, serial: int) -> Array:
        """What a time limit cut off is the last state's value."""
        if last.ending != Ending.TIME_LIMIT:
            return np.zeros(self._settings.heads)
        if serial not in self._tails:
            self._tails[serial] = self._value_of(last).tolist()
        return np.array(self._tails[serial])

    def _forget_lost_episodes(self) -> None:
        oldest_number = self._index.added - len(self._index)
        for env, episode in list(self._open.items()):
            if episode.added_when_last_heard < oldest_number:
                del self._open[env]


def _returns(rewards: Array, gammas: Array, tail: Array) -> Array:
    """G[t] = r[t] + gamma G[t+1]"""
    backwards = accumulate(rewards[::-1], lambda g, r: r + gammas * g, initial=tail)
    return np.array(list(backwards))[:0:-1]
