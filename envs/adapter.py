"""Any Gymnasium environment, as one that speaks in a policy's observations and actions."""

import logging
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium
import numpy as np

from qfleet.core import Array, QfleetError, Settings, Spaces
from qfleet.core.user_code import describe_error, load_function

from .actions import MASK_KEY, action_list, flat_mask, own_mask
from .models import known_model, value_iteration
from .observations.encodings import Encoding, encoding_of, feature_encoding
from .observations.states import ranges_of
from .vector import stacked

type Env = gymnasium.Env[Any, Any]

# Rewards are stored in single precision, and many of them add up to a value.
LARGEST_REWARD = 1e30
# As Stable-Baselines3's environments give their masks.
_MASK_METHOD = "action_masks"

logger = logging.getLogger(__name__)


class Adapter:
    """Has Gymnasium's `reset` and `step`. Their `info` holds the action mask, if there is one.

    Under a fixed policy there is one action: to follow it. The Q-value of that action is the
    policy's V(s), so Q-learning is then TD(0).
    """

    def __init__(self, env: Env, settings: Settings) -> None:
        self.env, self._settings = env, settings
        self._fixed_policy = _fixed_policy(env, settings)
        self.actions = [None] if self._fixed_policy else action_list(env.action_space)
        self._choices = list(map(len, ranges_of(env.action_space) or []))
        self._has_mask_method = env.has_wrapper_attr(_MASK_METHOD)
        self._encoding: Encoding | None = None
        self._stack: Array | None = None
        self._own_observation: Any = None
        self._own_mask: Any = None
        self.mask: Array | None = None
        """Which actions are allowed now, if the environment has said."""

    @property
    def encoding(self) -> Encoding:
        """It is chosen by the first observation."""
        if self._encoding is None:
            self.reset(seed=0)
        assert self._encoding
        return self._encoding

    @property
    def spaces(self) -> Spaces:
        return self.encoding.spaces

    @property
    def action_names(self) -> list[str]:
        if self._fixed_policy:
            return ["the policy's"]
        return list(self.env.metadata.get("action_names", map(str, self.actions)))

    def reset(self, seed: int | None = None) -> tuple[Array, dict[str, Any]]:
        if seed is not None:
            self.env.action_space.seed(seed + 1)  # Not the stream that the environment draws from.
        observation, info = self.env.reset(seed=seed)
        self._encoding, self._stack = self._encoding or self._choose_encoding(observation), None
        return self._see(observation), self._with_mask(observation, info, is_over=False)

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        policy = self._fixed_policy
        chosen = policy(self._own_observation, self._own_mask) if policy else self.actions[action]
        observation, reward, terminated, truncated, info = self.env.step(chosen)
        terminated, truncated = bool(terminated), bool(truncated)
        info = self._with_mask(observation, info, is_over=terminated or truncated)
        return self._see(observation), _number(reward), terminated, truncated, info

    def try_a_step(self) -> None:
        self.step(0 if self.mask is None else int(self.mask.argmax()))

    def close(self) -> None:
        try:
            self.env.close()
        except Exception as error:  # One that has just failed may well fail again.
            logger.warning("An environment did not close: %s", describe_error(error))

    def _choose_encoding(self, sample: Any) -> Encoding:
        if features := _features(self.env, self._settings):
            spaces, to_frame = feature_encoding(features, sample, len(self.actions))
        else:
            spaces, to_frame = encoding_of(self.env.observation_space, sample, self._settings)
        return Encoding(replace(spaces, num_actions=len(self.actions)), to_frame)

    def _see(self, observation: Any) -> Array:
        self._own_observation, (spaces, to_frame) = observation, self.encoding
        frame = np.array(to_frame(observation), spaces.frame_dtype)
        if not all(np.isfinite(it).all() for it in spaces.split(frame, np) or [frame]):
            raise QfleetError("the environment gave an observation that is not finite")
        if self._stack is None and spaces.kind == "parts":
            self._stack = np.stack([frame] * spaces.stack_frames)
        if spaces.stack_frames == 1:
            return frame
        self._stack = stacked(frame, self._stack, frame.ndim)
        return self._stack

    def _with_mask(self, observation: Any, info: dict[str, Any], is_over: bool) -> dict[str, Any]:
        if not self._settings.action_masks:
            return info
        self.mask, self._own_mask = None, own_mask(observation, info)
        if self._own_mask is None and self._has_mask_method:
            method = self.env.get_wrapper_attr(_MASK_METHOD)
            self._own_mask = method() if callable(method) else method
        if self._own_mask is None or self._fixed_policy:
            return info
        if not self.spaces.has_masks:
            self._encoding = self.encoding._replace(spaces=replace(self.spaces, has_masks=True))
        mask = flat_mask(self._own_mask, self._choices)
        if not (mask.any() or is_over):
            raise QfleetError(f"the {MASK_KEY} allows no action, but the episode has not ended")
        self.mask = mask if mask.any() else ~mask
        return {**info, MASK_KEY: self.mask}


def _number(reward: Any) -> float:
    if isinstance(reward, float | int):
        number = reward
    elif (array := np.asarray(reward)).size == 1 and array.dtype.kind in "biuf":
        number = array.item()
    else:
        raise QfleetError(
            f"the environment gave the reward {reward!r:.60}, which is not one number"
        )
    if not math.fabs(number) <= LARGEST_REWARD:
        raise QfleetError(f"the environment gave a reward of {reward}")
    return float(number)


def _features(env: Env, settings: Settings) -> Callable[[Any, int], Any] | None:
    if settings.features:
        return load_function(settings.features)
    own: Callable[[Any, int], Any] | None = env.metadata.get("features")
    return own if settings.network.torso == "linear" else None


def _fixed_policy(env: Env, settings: Settings) -> Callable[[Any, Any], Any] | None:
    """From the environment's own observation and mask to its own action."""
    space = env.action_space
    if settings.policy == "best":
        best_actions = value_iteration(known_model(env), settings.gamma).argmax(axis=1)
        return lambda state, _: int(best_actions[state])
    if settings.policy == "random":
        return lambda _, mask: space.sample(mask if mask is None else _sampling_mask(mask))
    if not settings.policy:
        return None
    function = load_function(settings.policy)
    return lambda observation, _: function(observation)


def _sampling_mask(mask: Any) -> Any:
    return mask if isinstance(mask, tuple) else np.asarray(mask, np.int8)
