"""Any Gymnasium environment, as one that speaks in a policy's observations and actions."""

import logging
import math
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from qfleet.core import Array, QfleetError, Settings, Spaces
from qfleet.core.user_code import describe_error, load_function

from .encodings import action_list, encoding_of, feature_encoding
from .models import known_model, value_iteration
from .vector import stacked

type Env = gymnasium.Env[Any, Any]

# Rewards are stored in single precision, and many of them add up to a value.
LARGEST_REWARD = 1e30

logger = logging.getLogger(__name__)


class Adapter:
    """Has Gymnasium's `reset` and `step`.

    Under a fixed policy there is one action: to follow it. The Q-value of that action is the
    policy's V(s), so Q-learning is then TD(0).
    """

    def __init__(self, env: Env, settings: Settings) -> None:
        self.env = env
        self._fixed_policy = _fixed_policy(env, settings)
        self._actions = [None] if self._fixed_policy else action_list(env.action_space)
        if features := _features(env, settings):
            encoding = feature_encoding(features, env.reset(seed=0)[0], len(self._actions))
        else:
            encoding = encoding_of(env.observation_space, for_table=settings.network.is_table)
        self.to_frame = encoding.to_frame
        self.spaces = Spaces(len(self._actions), encoding.kind, encoding.size)
        self._stack: Array | None = None
        self._own_observation: Any = None

    @property
    def action_names(self) -> list[str]:
        if self._fixed_policy:
            return ["the policy's"]
        return list(self.env.metadata.get("action_names", map(str, self._actions)))

    def reset(self, seed: int | None = None) -> tuple[Array, dict[str, Any]]:
        if seed is not None:
            self.env.action_space.seed(seed + 1)  # Not the stream that the environment draws from.
        observation, info = self.env.reset(seed=seed)
        self._stack = None
        return self._see(observation), info

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        policy = self._fixed_policy
        chosen = policy(self._own_observation) if policy else self._actions[action]
        observation, reward, terminated, truncated, info = self.env.step(chosen)
        if not math.fabs(reward) <= LARGEST_REWARD:
            raise QfleetError(f"the environment gave a reward of {reward}")
        return self._see(observation), float(reward), bool(terminated), bool(truncated), info

    def close(self) -> None:
        try:
            self.env.close()
        except Exception as error:  # One that has just failed may well fail again.
            logger.warning("An environment did not close: %s", describe_error(error))

    def _see(self, observation: Any) -> Array:
        self._own_observation = observation
        frame = np.array(self.to_frame(observation), self.spaces.frame_dtype)
        if not np.isfinite(frame).all():
            raise QfleetError("the environment gave an observation that is not finite")
        self._stack = stacked(frame, self._stack) if self.spaces.kind == "image" else frame
        return self._stack


def _features(env: Env, settings: Settings) -> Callable[[Any, int], Any] | None:
    if settings.features:
        return load_function(settings.features)
    own: Callable[[Any, int], Any] | None = env.metadata.get("features")
    return own if settings.network.torso == "linear" else None


def _fixed_policy(env: Env, settings: Settings) -> Callable[[Any], Any] | None:
    if settings.policy == "best":
        best_actions = value_iteration(known_model(env), settings.gamma).argmax(axis=1)
        return lambda state: int(best_actions[state])
    if settings.policy == "random":
        return lambda _: env.action_space.sample()
    return load_function(settings.policy) if settings.policy else None
