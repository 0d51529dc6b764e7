"""Plays one episode, and draws each moment beside the Q-values and the bonus."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from qfleet.agent.policy import Policy
from qfleet.core import Array
from qfleet.envs.screens import ShownEnv
from qfleet.exploration.behaviour import epsilon_greedy

_HEIGHT, _PANEL_WIDTH, _MARGIN, _LINE = 420, 240, 12, 15
_WIDEST_SCREEN = 640
_MOST_ACTIONS_SHOWN = 18
_BONUS_STEPS_SHOWN, _BONUS_HEIGHT = 108, 50
_BACKGROUND, _TEXT, _BAR, _CHOSEN, _NOVELTY = "#15181d", "#e6e6e6", "#566173", "#4fc3f7", "#ffb74d"
_FONT = ImageFont.load_default(12)


def render(
    policy: Policy, env: ShownEnv, bonus_of: Callable[[Array], float] | None = None
) -> Iterator[tuple[Image.Image, bool]]:
    """Each step's picture, and whether the time limit came. `bonus_of` takes a step's frame."""
    rng, score = np.random.default_rng(policy.settings.seed), 0.0
    bonuses = deque[float](maxlen=_BONUS_STEPS_SHOWN)
    while True:
        screen, q = _enlarged(env.screen()), policy.q_values(env.envs.observations)
        actions = epsilon_greedy(q, policy.settings.eval.epsilon, rng, masks := env.envs.masks)
        outcome = env.envs.step(actions)
        score += float(outcome.rewards[0])

        picture = Image.new("RGB", (screen.width + _PANEL_WIDTH, _HEIGHT), _BACKGROUND)
        picture.paste(screen, (0, (_HEIGHT - screen.height) // 2))
        draw, left = ImageDraw.Draw(picture), screen.width + _MARGIN
        draw.text((left, _MARGIN), f"score {score:,.6g}", _TEXT, _FONT)
        allowed = np.arange(q.size) if masks is None else masks[0].nonzero()[0]
        _draw_values(draw, left, q[0], allowed, int(actions[0]), env.action_names)
        if bonus_of:
            bonuses.append(bonus_of(outcome.frames))
            _draw_bonuses(draw, left, bonuses)
        yield picture, bool(outcome.truncated[0])
        if outcome.terminated[0] or outcome.truncated[0] or 0 in outcome.lost:
            return


def write_gif(pictures: Iterable[Image.Image], steps_per_second: float, file: BinaryIO) -> None:
    first, *others = (it.quantize(method=Image.Quantize.FASTOCTREE) for it in pictures)
    milliseconds = max(20, round(1000 / steps_per_second, -1))  # All that browsers can show.
    first.save(file, "GIF", save_all=True, append_images=others, duration=milliseconds, loop=0)


def _enlarged(pixels: Array | None) -> Image.Image:
    """To an even width, which MP4 needs."""
    if pixels is None:
        return Image.new("RGB", (0, 0))
    height, width = pixels.shape[:2]
    scale = min(_HEIGHT / height, _WIDEST_SCREEN / width)
    size = 2 * max(1, int(width * scale / 2)), max(1, int(height * scale))
    return Image.fromarray(pixels).resize(size, Image.Resampling.BOX)


def _draw_values(
    draw: ImageDraw.ImageDraw, left: int, q: Array, allowed: Array, chosen: int, names: list[str]
) -> None:
    """The bars run from the lowest value shown to the highest, since values differ by little."""
    draw.text((left, _MARGIN + 1.5 * _LINE), "Q-values", _TEXT, _FONT)
    shown = np.sort(allowed[np.argsort(-q[allowed])][:_MOST_ACTIONS_SHOWN])
    shares = (q[shown] - q[shown].min()) / (np.ptp(q[shown]) or 1)
    for row, (action, share) in enumerate(zip(shown, shares, strict=True)):
        top, is_chosen = _MARGIN + (row + 2.7) * _LINE, action == chosen
        colour = _CHOSEN if is_chosen else _TEXT
        draw.text((left, top), names[action][:15].lower(), colour, _FONT)
        bar = left + 90, top + 3, left + 92 + 70 * share, top + _LINE - 3
        draw.rectangle(bar, _CHOSEN if is_chosen else _BAR)
        right = left + _PANEL_WIDTH - 2 * _MARGIN
        draw.text((right, top), f"{q[action]:.3f}", colour, _FONT, anchor="ra")


def _draw_bonuses(draw: ImageDraw.ImageDraw, left: int, bonuses: Sequence[float]) -> None:
    bottom, highest = _HEIGHT - _MARGIN, max(bonuses) or 1
    draw.text(
        (left, bottom - _BONUS_HEIGHT - 1.3 * _LINE), f"bonus {bonuses[-1]:.4f}", _TEXT, _FONT
    )
    for step, bonus in enumerate(bonuses):
        x = left + 2 * step
        draw.rectangle((x, bottom - _BONUS_HEIGHT * bonus / highest, x + 1, bottom), _NOVELTY)
