"""One actor's environments, played into segments."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from qfleet.core import QfleetError, Settings, Spaces
from qfleet.core.schedules import epsilons
from qfleet.envs.guard import Guard
from qfleet.envs.registry import make_envs
from qfleet.exploration import make_behaviour
from qfleet.exploration.behaviour import random_actions
from qfleet.replay.builder import SegmentBuilder
from qfleet.replay.channels.control import Assignment
from qfleet.replay.segment import Ending, Segment, SegmentId

from .acting_policy import ActingPolicy

_ENV_SEEDS, _ACTION_SEEDS = 0, 1


def share_of_envs(slot: int, fleet_size: int, fleet_envs: int) -> range:
    """The numbers in the fleet of one actor's environments."""
    return range(slot * fleet_envs // fleet_size, (slot + 1) * fleet_envs // fleet_size)


class Rollout:
    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        assignment: Assignment,
        steps: int,
        ids: Iterator[SegmentId],
        signal: Mapping[str, float] = {},
        guard: Guard | None = None,
        start_seconds: float = math.inf,
    ) -> None:
        self._settings = settings
        self.assignment, self.signal = assignment, signal
        slot, fleet_size = assignment
        self._fleet_envs = max(settings.games, fleet_size)
        self.numbers = share_of_envs(slot, fleet_size, self._fleet_envs)
        # The step count makes a restarted or rescaled fleet play new episodes.
        seeds = [
            np.random.SeedSequence([settings.seed, _ENV_SEEDS, steps, number])
            for number in self.numbers
        ]
        self._envs = make_envs(settings, seeds, guard, start_seconds)
        if (own := replace(self._envs.spaces, has_masks=spaces.has_masks)) != spaces:
            self._envs.close()
            raise QfleetError(f"one copy of {settings.env} has {spaces}, and another has {own}")
        self.take_infos = self._envs.take_infos
        self.last_steps = 0
        """How many of the environments made the last step."""
        self._rng = np.random.default_rng([settings.seed, _ACTION_SEEDS, steps, slot])
        self._behaviour = make_behaviour(settings, self.numbers, self._fleet_envs, self._rng)
        sizes = settings.replay.segment_steps, settings.longest_n_steps
        self._builders = [
            SegmentBuilder(spaces, ids, slot, number, *sizes) for number in self.numbers
        ]
        for i in range(len(self.numbers)):
            self._begin_episode(i)

    def step(self, policy: ActingPolicy | None, steps: int) -> list[Segment]:
        """Step every environment once, at random if there is no policy yet."""
        envs = self._envs
        if policy is None:
            actions = random_actions(
                len(self.numbers), envs.spaces.num_actions, self._rng, envs.masks
            )
        else:
            epsilon = epsilons(self._settings, steps, self._fleet_envs)[self.numbers]
            head_values = policy.head_values(envs.observations)
            actions = self._behaviour.actions(head_values, envs.masks, epsilon, self.signal)

        frames, rewards, terminated, truncated, places, lost, lost_lives, masks = envs.step(actions)
        self._behaviour.note(rewards)
        segments, self.last_steps, life_is_terminal = [], 0, self._settings.life_is_terminal
        ends = terminated.tolist(), truncated.tolist()
        outcomes = zip(actions.tolist(), rewards.tolist(), frames, *ends, strict=True)
        for i, (action, reward, frame, is_terminal, is_truncated) in enumerate(outcomes):
            builder, place = self._builders[i], places.get(i, b"")
            ending = Ending.of(is_terminal, is_truncated, life_is_terminal and i in lost_lives)
            if i in lost:
                segment, ending = builder.abandon(), Ending.ABANDONED
            else:
                mask = None if masks is None else masks[i]
                segment = builder.add(action, reward, frame, ending, place, mask)
                self.last_steps += 1
            if segment:
                segments.append(segment)
            if ending not in (Ending.CONTINUES, Ending.LIFE_LOST):
                self._begin_episode(i)
        return segments

    def cut_overdue(self, hold_seconds: float) -> list[Segment]:
        segments = (builder.cut_overdue(hold_seconds) for builder in self._builders)
        return [segment for segment in segments if segment]

    def abandon(self) -> list[Segment]:
        return [segment for builder in self._builders if (segment := builder.abandon())]

    def close(self) -> None:
        self._envs.close()

    def _begin_episode(self, i: int) -> None:
        tag = self._behaviour.begin_episode(i, self.signal)
        mask = None if self._envs.masks is None else self._envs.masks[i]
        self._builders[i].begin_episode(self._envs.observations[i], tag, mask)
