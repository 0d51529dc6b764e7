"""Records a game of a run or an export as MP4 or GIF."""

import io
from collections.abc import Callable, Iterable
from fractions import Fraction
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np
from PIL import Image

from qfleet.actors.render import render, write_gif
from qfleet.agent.policy import Policy
from qfleet.core import Array, QfleetError
from qfleet.core.checkpoints import load_checkpoint
from qfleet.core.run_folder import RunFolder, write_atomically
from qfleet.core.user_code import blaming
from qfleet.envs.screens import show_env
from qfleet.exploration.rewards import CheckedReward

# All of a GIF's pictures are held in memory.
MOST_GIF_STEPS = 2_000


def record_video(
    policy: Policy, source: Path, out: Path, seed: int, most_steps: int | None
) -> tuple[int, bool]:
    """Returns the steps recorded, and whether the time limit cut the episode."""
    write = {".mp4": _write_mp4, ".gif": write_gif}.get(out.suffix.lower())
    if write is None:
        raise QfleetError(f"{out} should end in .mp4 or .gif")
    if write is write_gif and (most_steps := most_steps or MOST_GIF_STEPS) > MOST_GIF_STEPS:
        raise QfleetError(f"a GIF holds at most {MOST_GIF_STEPS:,} steps; an MP4 has no limit")
    out.parent.mkdir(parents=True, exist_ok=True)
    recording = 0, False

    def pictures() -> Iterable[Image.Image]:
        nonlocal recording
        for picture, is_cut in islice(
            render(policy, game, _bonus_function(policy, source)), most_steps
        ):
            recording = recording[0] + 1, is_cut
            yield picture

    with show_env(policy.settings, seed) as game, blaming(f"drawing {policy.settings.env}"):
        write(pictures(), game.steps_per_second, file := io.BytesIO())
    write_atomically(out, file.getvalue())
    return recording


def _bonus_function(policy: Policy, source: Path) -> Callable[[Array], float] | None:
    """From a copy of the run's intrinsic reward. An export has none."""
    settings = policy.settings.bonus
    if not (settings.beta and (checkpoint := load_checkpoint(RunFolder(source), ["counts"]))):
        return None
    reward = CheckedReward(policy.settings, policy.spaces)
    reward.set_state(checkpoint.groups["counts"])
    return lambda frames: settings.beta * float(reward(frames)[0])


def _write_mp4(pictures: Iterable[Image.Image], steps_per_second: float, file: BinaryIO) -> None:
    with av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("h264", Fraction(steps_per_second).limit_denominator(100))
        for picture in pictures:
            if not (codec := stream.codec_context).is_open:
                codec.width, codec.height = picture.size
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(picture))))
        container.mux(stream.encode())
