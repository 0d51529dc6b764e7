"""A grid world's values and policy as a picture."""

import io
from typing import NamedTuple

import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv
from PIL import Image, ImageDraw, ImageFont

from qfleet.core import Array

from .adapter import Adapter, Env
from .toy.grid import MOVES, GridWorld

_ARROWS = "↑→↓←"
_CELL_PIXELS = 80
_PLAIN, _GOOD, _BAD = np.array([(245, 245, 245), (90, 190, 120), (235, 110, 100)])
_WALL = 170, 170, 170


class Layout(NamedTuple):
    labels: list[list[str]]
    """Row by row, as the states are numbered. A cell that the agent can act in has none."""
    arrows: str
    """One for each action."""


class Cell(NamedTuple):
    text: str
    arrow: str
    colour: tuple[int, ...]


type Picture = list[list[Cell]]


def layout_of(env: Env) -> Layout | None:
    world = env.unwrapped
    if (env.observation_space, env.action_space) != (world.observation_space, world.action_space):
        return None
    if isinstance(world, GridWorld):
        labels = {"#": "wall", "+": "+1", "-": "-1"}
        return Layout([[labels.get(cell, "") for cell in row] for row in world.rows], _ARROWS)
    if isinstance(world, FrozenLakeEnv):
        labels, rows = {"H": "hole", "G": "goal"}, np.asarray(world.desc, str)
        return Layout([[labels.get(cell, "") for cell in row] for row in rows], "←↓→↑")
    if isinstance(world, CliffWalkingEnv):
        height, width = world.shape
        return Layout(
            [[""] * width] * (height - 1) + [["", *["cliff"] * (width - 2), "goal"]], _ARROWS
        )
    return None


def observations_of(adapter: Adapter, layout: Layout) -> Array:
    """What a policy sees in each cell."""
    return np.array([adapter.encoding.to_frame(state) for state in range(np.size(layout.labels))])


def picture_of(layout: Layout, q: Array) -> Picture:
    """`q` has a row for each state, and -inf where nothing is known."""
    labels, values = np.ravel(layout.labels), q.max(axis=1)
    is_known = np.isfinite(values) & (labels == "")
    largest = np.abs(values[is_known]).max(initial=1e-9)

    def cell(state: int) -> Cell:
        if not is_known[state]:
            return Cell(str(labels[state]) or "?", "", _WALL)
        share = values[state] / largest
        colour = _PLAIN + abs(share) * ((_GOOD if share > 0 else _BAD) - _PLAIN)
        # Under a fixed policy there is one action, and no choice to show.
        arrow = layout.arrows[q[state].argmax()] if q.shape[1] > 1 else ""
        return Cell(f"{values[state]:.3f}", arrow, tuple(colour.astype(int).tolist()))

    return [list(map(cell, row)) for row in np.arange(len(labels)).reshape(len(layout.labels), -1)]


def to_png(picture: Picture) -> bytes:
    image = Image.new("RGB", (len(picture[0]) * _CELL_PIXELS, len(picture) * _CELL_PIXELS))
    draw, font, half = ImageDraw.Draw(image), ImageFont.load_default(16), _CELL_PIXELS // 2
    for row, cells in enumerate(picture):
        for column, (text, arrow, colour) in enumerate(cells):
            x, y = column * _CELL_PIXELS + half, row * _CELL_PIXELS + half
            draw.rectangle((x - half, y - half, x + half, y + half), colour, outline="white")
            draw.text((x, y + 16 * bool(arrow)), text, "black", font, anchor="mm")
            if arrow:
                down, right = MOVES[_ARROWS.index(arrow)]
                corners = [(12, 0), (-8, 8), (-8, -8)]
                draw.polygon(
                    [(x + a * right + b * down, y - 12 + a * down + b * right) for a, b in corners],
                    "black",
                )
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()
