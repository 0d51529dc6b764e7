"""Describes a policy well enough that a program without qfleet's environments can play it."""

from statistics import fmean
from typing import Any

from qfleet.actors.evaluation import Evaluation
from qfleet.agent.policy import Policy
from qfleet.core import Settings
from qfleet.core.config import to_values
from qfleet.core.exports import Description, Export, Observations, Scores
from qfleet.core.spaces import FRAME_SHAPE, STACK_FRAMES
from qfleet.envs.atari import FRAMES_PER_STEP, MOST_NOOPS, STICKINESS
from qfleet.envs.registry import is_atari, most_frames
from qfleet.envs.screens import show_env


def write_export(export: Export, policy: Policy, evaluation: Evaluation) -> None:
    settings, spaces, scores = policy.settings, policy.spaces, evaluation.scores
    epsilon, truncated = settings.eval.epsilon, evaluation.truncated
    with show_env(settings, seed=0) as game:
        action_names = game.action_names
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
        ),
        preprocessing=_preprocessing(settings, spaces.kind),
        actions=action_names,
        scores=Scores(mean=fmean(scores), scores=scores, epsilon=epsilon, truncated=truncated),
        settings=to_values(settings),
    )
    export.write(description, policy.network.get_state())


def _preprocessing(settings: Settings, kind: str) -> dict[str, Any]:
    if kind != "image":
        steps = {
            "vector": "gymnasium.spaces.flatten",
            "features": "the features of each action",
            "discrete": "the state's number, from 0",
        }
        return {"observation": steps[kind]}
    pictures = {
        "colour": "grey, 0 to 255",
        "resize": {"to": FRAME_SHAPE, "by": "area"},
        "stack": {"frames": STACK_FRAMES, "order": "oldest first", "padding": "zero"},
    }
    if not is_atari(settings.env):
        return pictures
    return pictures | {
        "frame_skip": FRAMES_PER_STEP,
        "max_over_last_frames": 2,
        "repeat_action_probability": STICKINESS[settings.protocol],
        "noop_max": MOST_NOOPS[settings.protocol],
        "terminal_on_life_loss": False,
        "full_action_space": False,
        "max_frames": most_frames(settings),
    }
