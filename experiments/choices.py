"""The combinations that a sweep's file asks for: its axes, named variants and random draws."""

import itertools
import math
import random
from collections import defaultdict
from contextlib import suppress
from typing import Any

from pydantic import BaseModel, FiniteFloat, StrictBool, StrictInt, ValidationError

from qfleet.core import QfleetError
from qfleet.core.config import VARIANTS, Values, flatten, is_count

MOST_CELLS = 2_000
_DRAWS = "random.draws"
_SIGNIFICANT_DIGITS = 3


class Range(BaseModel, extra="forbid"):
    min: StrictInt | FiniteFloat
    max: StrictInt | FiniteFloat
    log: StrictBool = False

    def draw(self, key: str, number: int) -> float:
        """It depends on the key and the number alone, so a file that grows keeps its draws."""
        is_whole = is_count(key, otherwise=isinstance(self.min + self.max, int))
        share, top = random.Random(f"{key} {number}").random(), self.max + is_whole
        linear = self.min + share * (top - self.min)
        value = self.min * (top / self.min) ** share if self.log else linear
        rounded = int(value // 1) if is_whole else float(f"{value:.{_SIGNIFICANT_DIGITS}g}")
        return min(max(rounded, self.min), self.max)


def cells_of(written: Values) -> list[tuple[Values, Values]]:
    """For each cell, all its settings and those that its folder is named for.

    Seeds change last, so that a sweep that is cut short has some of everything.
    """
    draws, variants = _draws(written), _variants(written)
    common = {key: it for key, it in written.items() if not key.startswith((VARIANTS, "random."))}
    recipes = [common | own for own in variants]
    count = len(draws) * sum(math.prod(map(len, _axes(it).values())) for it in recipes)
    if count > MOST_CELLS:
        raise QfleetError(f"it has {count:,} cells, and a sweep has at most {MOST_CELLS:,}")
    cells = []
    for recipe, own in zip(recipes, variants, strict=True):
        if "env" not in recipe:
            raise QfleetError('it names no games; list them as in env = ["pong", "boxing"]')
        for key in draws[0].keys() & recipe.keys():
            raise QfleetError(f"{key} is both set and drawn at random")
        axes, name = _axes(recipe), {key: own[key] for key in own.keys() & {"variant"}}
        seeds = axes.pop("seed", [recipe.get("seed", 0)])
        for place, seed in enumerate(seeds):
            for drawn, combination in itertools.product(draws, itertools.product(*axes.values())):
                chosen = name | dict(zip(axes, combination, strict=True)) | drawn | {"seed": seed}
                cells.append((place, recipe | chosen, chosen))
    return [cell[1:] for cell in sorted(cells, key=lambda cell: cell[0])]


def _axes(recipe: Values) -> dict[str, list[Any]]:
    axes = {key: value for key, value in recipe.items() if isinstance(value, list)}
    for key, values in axes.items():
        if not values:
            raise QfleetError(f"{key} is an empty list")
        if key in ("steps", "minutes"):
            raise QfleetError(f"{key} takes one value; curves show the shorter lengths")
    return axes


def _variants(written: Values) -> list[Values]:
    variants: dict[str, Values] = {}
    for key, value in written.items():
        if key.startswith(VARIANTS):
            if not isinstance(value, dict):
                raise QfleetError(f"{key} should be a table of settings, as in [{key}]")
            name = key.removeprefix(VARIANTS)
            variants[name] = {"variant": name} | dict(flatten(value))
    return list(variants.values()) or [{}]


def _draws(written: Values) -> list[Values]:
    bounds: dict[str, Values] = defaultdict(dict)
    for key, value in written.items():
        if key.startswith("random.") and key != _DRAWS:
            setting, _, bound = key.removeprefix("random.").rpartition(".")
            bounds[setting or bound][bound] = value
    count = written.get(_DRAWS, None if bounds else 1)
    if type(count) is not int or not 1 <= count <= MOST_CELLS:
        raise QfleetError(f"{_DRAWS} should be a whole number from 1 to {MOST_CELLS:,}")
    ranges = {key: _range(key, it) for key, it in bounds.items()}
    draws = [{key: it.draw(key, number) for key, it in ranges.items()} for number in range(count)]
    return list({repr(drawn): drawn for drawn in draws}.values())


def _range(key: str, bounds: Values) -> Range:
    with suppress(ValidationError):
        found = Range.model_validate(bounds)
        if found.min < found.max and (found.min > 0 or not found.log):
            return found
    raise QfleetError(
        f"random.{key} should be a range, as in {{min = 0.0001, max = 0.01, log = true}}"
    )
