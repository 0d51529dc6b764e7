"""One actor's games, played into segments."""

import math
from collections.abc import Iterator

import numpy as np

from qfleet.core.schedules import epsilons
from qfleet.core.settings import Settings
from qfleet.envs.guard import Guard
from qfleet.envs.registry import make_envs
from qfleet.exploration.explorers import (
    EzGreedy,
    ReturnThenExplore,
    blend_heads,
    epsilon_greedy,
    novelty_weight,
    share_of_envs,
)
from qfleet.replay.builder import SegmentBuilder, Source
from qfleet.replay.channels.control import Assignment
from qfleet.replay.segment import Ending, Segment, SegmentId

from .acting_policy import ActingPolicy

_ENV_SEEDS, _ACTION_SEEDS = 0, 1


class Rollout:
    def __init__(
        self,
        settings: Settings,
        assignment: Assignment,
        steps: int,
        ids: Iterator[SegmentId],
        is_searching: bool = True,
        guard: Guard | None = None,
        start_seconds: float = math.inf,
    ) -> None:
        self._settings = settings
        self.assignment, self.is_searching, self.reward_unit = assignment, is_searching, 1.0
        slot, fleet_size = assignment
        self._fleet_envs = max(settings.games, fleet_size)
        self.numbers = share_of_envs(slot, fleet_size, self._fleet_envs)
        # The step count makes a restarted or rescaled fleet play new games.
        seeds = [
            np.random.SeedSequence([settings.seed, _ENV_SEEDS, steps, number])
            for number in self.numbers
        ]
        self._envs = make_envs(settings, seeds, guard, start_seconds)
        self.last_steps = 0
        """How many of the games made the last step."""
        self._rng = np.random.default_rng([settings.seed, _ACTION_SEEDS, steps, slot])
        self._dashes = EzGreedy(len(self.numbers), self._envs.spaces.num_actions, self._rng)
        self._trails = ReturnThenExplore(len(self.numbers), self._rng)
        self._builders = [
            SegmentBuilder(
                Source(self._envs.spaces, ids, slot, number),
                observation,
                settings.replay.segment_steps,
                settings.n_steps,
            )
            for number, observation in zip(self.numbers, self._envs.observations, strict=True)
        ]
        for i in range(len(self.numbers)):
            self._begin_episode(i)

    def step(self, policy: ActingPolicy | None, steps: int) -> list[Segment]:
        """Step every game once, at random if there is no policy yet."""
        envs = self._envs
        if policy is None:
            actions = self._rng.integers(envs.spaces.num_actions, size=len(self.numbers))
        else:
            weights = np.array([builder.novelty_weight for builder in self._builders])
            weights *= self._trails.are_cold
            # Score would only lead a searcher back to the trail that it has just left.
            ignores_score = self._trails.are_fulfilled & (weights > 0) & self.is_searching
            head_values = policy.head_values(envs.observations)
            values = blend_heads(head_values, weights * self.reward_unit, ignores_score)
            epsilon = epsilons(self._settings, steps, self._fleet_envs)[self.numbers]
            actions = epsilon_greedy(values, epsilon, self._rng)
            if self._settings.bonus.has_own_head:
                actions = self._dashes.override(actions, weights)

        frames, rewards, terminated, truncated, places, _ = outcome = envs.step(actions)
        self._trails.note(rewards)
        segments, self.last_steps = [], 0
        endings = map(Ending.of, terminated.tolist(), truncated.tolist())
        outcomes = zip(actions.tolist(), rewards.tolist(), frames, endings, strict=True)
        for i, (action, reward, frame, ending) in enumerate(outcomes):
            builder, place = self._builders[i], b"" if places is None else places[i].tobytes()
            if outcome.is_lost(i):
                segment, ending = builder.abandon(), Ending.ABANDONED
            else:
                segment = builder.add(action, reward, frame, ending, place)
                self.last_steps += 1
            if segment:
                segments.append(segment)
            if ending != Ending.CONTINUES:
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
        builder = self._builders[i]
        if self._settings.bonus.has_own_head:
            builder.novelty_weight = novelty_weight(
                self.numbers[i], self._fleet_envs, self.is_searching
            )
            self._dashes.stop(i)
            self._trails.begin_episode(i)
        builder.begin_episode(self._envs.observations[i])
