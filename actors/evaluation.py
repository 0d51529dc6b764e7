"""An evaluation's episodes are played for score alone, and none reaches the replay."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from qfleet.agent.policy import Policy
from qfleet.core import SCORE
from qfleet.core.schedules import horizon
from qfleet.envs.guard import Guard
from qfleet.envs.gymnasium_envs import GymnasiumEnvs
from qfleet.envs.pictures import layout_of, observations_of, picture_of, to_png
from qfleet.envs.registry import make_envs, seed_number
from qfleet.envs.trial import Trial
from qfleet.envs.vector import Envs, joined_masks
from qfleet.exploration.behaviour import epsilon_greedy
from qfleet.replay.channels.control import EvaluationResult

_ENVS_AT_ONCE = 16
# A copy that takes longer to start costs more than playing beside it saves.
_QUICK_START_SECONDS = 0.2
_EVALUATION_SEEDS = 2
_MOST_TRIES = 10

logger = logging.getLogger(__name__)


@dataclass
class _Running:
    number: int
    env: Envs
    tries: int = 1
    steps: list[tuple[float, float, bool]] = field(default_factory=list)
    """For each, the value of its action, its reward, and whether a return ends with it."""


class Evaluation:
    """Plays a fixed set of episodes to their ends, so that short ones are not favoured.

    One whose environment fails is begun again. At its last try, it counts as far as it got.
    """

    def __init__(
        self, policy: Policy, episodes: int, seed: int, guard: Guard | None = None
    ) -> None:
        self._policy, self._guard = policy, guard or Guard()
        self._seeds = np.random.SeedSequence([policy.settings.seed, _EVALUATION_SEEDS, seed])
        self._rng = np.random.default_rng(self._seeds)
        self._running: list[_Running] = []
        self._idle: list[GymnasiumEnvs] = []
        self._at_once = 1
        self._started = 0
        self.scores = [0.0] * episodes
        self._lengths, self._are_truncated = [0] * episodes, [False] * episodes
        self._value_sum = self._return_sum = 0.0
        self.failed = 0
        """How many episodes no try could finish."""

    @property
    def truncated(self) -> int:
        """How many episodes the time limit cut."""
        return sum(self._are_truncated)

    @property
    def finished_episodes(self) -> int:
        return self._started - len(self._running)

    @property
    def is_over(self) -> bool:
        return self.finished_episodes == len(self.scores)

    def play(self, on_step: Callable[[int], None] = lambda _: None) -> "Evaluation":
        """`on_step` is told how many episodes have finished."""
        with closing(self):
            while not self.is_over:
                self.step()
                on_step(self.finished_episodes)
        return self

    def step(self) -> None:
        while self._started < len(self.scores) and len(self._running) < self._at_once:
            self._start_next()
        observations = np.concatenate([running.env.observations for running in self._running])
        values = self._policy.q_values(observations)
        masks = [None if it.env.masks is None else it.env.masks[0] for it in self._running]
        epsilon = self._policy.settings.eval.epsilon
        actions = epsilon_greedy(values, epsilon, self._rng, joined_masks(masks))
        for running, action, q in zip(list(self._running), actions, values, strict=True):
            outcome = running.env.step(np.array([action]))
            self.scores[running.number] += (reward := float(outcome.rewards[0]))
            has_lost_life = self._policy.settings.life_is_terminal and 0 in outcome.lost_lives
            running.steps.append((float(q[action]), reward, outcome.terminated[0] or has_lost_life))
            if (is_lost := 0 in outcome.lost) and running.tries < _MOST_TRIES:
                self.scores[running.number], running.tries = 0.0, running.tries + 1
                running.steps.clear()
            elif is_lost or outcome.terminated[0] or outcome.truncated[0]:
                self._are_truncated[running.number] = bool(outcome.truncated[0])
                self._lengths[running.number] = len(running.steps)
                self._sum_returns(running.steps)
                self.failed += is_lost
                self._running.remove(running)
                if isinstance(running.env, GymnasiumEnvs):
                    self._idle.append(running.env)
        if self.failed and self.is_over:
            logger.warning(
                "The environment failed at every try of %d games, whose scores are partial",
                self.failed,
            )

    def result(self) -> EvaluationResult:
        """Once it is over. In a grid world, it has a picture of the policy's values and actions."""
        png = None
        if self._idle and (layout := layout_of((adapter := self._idle[0].adapter).env)):
            q = self._policy.q_values(observations_of(adapter, layout))
            png = to_png(picture_of(layout, q))
        means = np.array([self._value_sum, self._return_sum]) / sum(self._lengths)
        return EvaluationResult(
            steps=self._policy.steps,
            scores=self.scores,
            lengths=self._lengths,
            truncated=self._are_truncated,
            scalars={"eval/q_value": means[0], "eval/discounted_return": means[1]},
            png=png,
        )

    def close(self) -> None:
        for env in [*self._idle, *(running.env for running in self._running)]:
            env.close()

    def _sum_returns(self, steps: list[tuple[float, float, bool]]) -> None:
        """The returns that Q should predict. If the episode was cut, its last value ends them."""
        settings, following = self._policy.settings, steps[-1][0]
        gamma = horizon(settings, self._policy.steps)[1][SCORE]
        most = 1 if settings.clip_rewards else math.inf
        for value, reward, ends in reversed(steps):
            following = min(max(reward, -most), most) + (0 if ends else gamma * following)
            self._value_sum += value
            self._return_sum += following

    def _start_next(self) -> None:
        [seed] = self._seeds.spawn(1)
        env: Envs
        if self._idle:
            self._idle[-1].restart(0, seed_number(seed))
            env = self._idle.pop()
        elif self._started:
            env = make_envs(self._policy.settings, [seed], self._guard)
        else:
            env = self._start_first(seed)
        self._running.append(_Running(self._started, env))
        self._started += 1

    def _start_first(self, seed: np.random.SeedSequence) -> Envs:
        """Also finds how many environments to run at once."""
        settings, started = self._policy.settings, time.monotonic()
        env = make_envs(settings, [seed], self._guard)
        if not isinstance(env, GymnasiumEnvs):
            self._at_once = _ENVS_AT_ONCE
        elif time.monotonic() - started < _QUICK_START_SECONDS and len(self.scores) > 1:
            env.close()
            with closing(Trial()) as trial:
                self._at_once = _ENVS_AT_ONCE if trial.copies_coexist(settings) else 1
            env = make_envs(settings, [seed], self._guard)
        return env
