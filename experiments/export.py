"""Describes a policy well enough that a program without qfleet's environments can play it."""

import time
from collections.abc import Iterator
from statistics import fmean
from typing import Any

import numpy as np

from qfleet.actors.evaluation import Evaluation
from qfleet.agent.policy import Policy
from qfleet.core import Array, Settings, Spaces
from qfleet.core.config import to_values
from qfleet.core.exports import Description, Export, Observations, Scores
from qfleet.core.spaces import FRAME_SHAPE, STACK_FRAMES, greedy
from qfleet.envs.atari import FRAMES_PER_STEP, MOST_NOOPS, STICKINESS
from qfleet.envs.registry import is_atari, most_frames
from qfleet.envs.screens import show_env
from qfleet.envs.vector import Envs

_CHECKED_OBSERVATIONS, _MOST_CHECK_SECONDS = 64, 5
_OBSERVATIONS = {
    "vector": "gymnasium.spaces.flatten",
    "parts": "the one part, or the bytes of several",
    "features": "the features of each action",
    "discrete": "the state's number, from 0",
    "hashed": "the key that qfleet.envs.adapter.Adapter gives the state",
}


def write_export(export: Export, policy: Policy, evaluation: Evaluation, with_onnx: bool) -> None:
    settings, spaces, scores = policy.settings, policy.spaces, evaluation.scores
    epsilon, truncated = settings.eval.epsilon, evaluation.truncated
    with show_env(settings, seed=0) as game:
        action_names, onnx = game.action_names, None
        if with_onnx:
            from .onnx_export import to_onnx

            onnx = to_onnx(policy, np.stack(list(_observations(policy, game.envs))))
    description = Description(
        env=settings.env,
        protocol=settings.protocol if is_atari(settings.env) else None,
        steps=policy.steps,
        is_trained=policy.is_trained,
        observations=Observations(
            kind=spaces.kind,
            size=spaces.size,
            shape=list(spaces.observation_shape),
            dtype=spaces.frame_dtype,
            parts=spaces.parts,
            has_masks=spaces.has_masks,
        ),
        preprocessing=_preprocessing(settings, spaces),
        actions=action_names,
        scores=Scores(mean=fmean(scores), scores=scores, epsilon=epsilon, truncated=truncated),
        settings=to_values(settings),
    )
    export.write(description, policy.network.get_state(), onnx)


def _observations(policy: Policy, envs: Envs) -> Iterator[Array]:
    """Real ones, on which to check a graph."""
    deadline = time.monotonic() + _MOST_CHECK_SECONDS
    for _ in range(_CHECKED_OBSERVATIONS):
        yield envs.observations[0].copy()
        if time.monotonic() > deadline:
            return
        envs.step(greedy(policy.q_values(envs.observations), envs.masks))


def _preprocessing(settings: Settings, spaces: Spaces) -> dict[str, Any]:
    stack = {"frames": STACK_FRAMES, "order": "oldest first", "padding": "zero"}
    steps: dict[str, Any]
    if spaces.kind == "image":
        resize = {"to": FRAME_SHAPE, "by": "area"}
        steps = {"colour": "grey, 0 to 255", "resize": resize, "stack": stack}
    else:
        steps = {"observation": _OBSERVATIONS[spaces.kind]}
    if len(spaces.parts) > 1:
        steps["part_starts"] = spaces.part_starts[:-1]
    if spaces.parts and spaces.stack_frames > 1:
        steps["stack"] = stack | {"padding": "the first frame"}
    if not is_atari(settings.env):
        return steps
    return steps | {
        "frame_skip": FRAMES_PER_STEP,
        "max_over_last_frames": 2,
        "repeat_action_probability": STICKINESS[settings.protocol],
        "noop_max": MOST_NOOPS[settings.protocol],
        "terminal_on_life_loss": False,
        "full_action_space": False,
        "max_frames": most_frames(settings),
        **settings.env_options,
    }
