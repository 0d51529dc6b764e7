"""An evaluation's games: separate ones, played for score alone, none of which reach the replay."""

import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass

import numpy as np

from ..agent.errors import QfleetError
from ..agent.policy import Policy
from ..envs.games import Games
from ..envs.guard import MOST_FRUITLESS_ERRORS, Guard
from ..envs.gymnasium_games import GymnasiumGames
from ..envs.pictures import layout_of, observations_of, picture_of, to_png
from ..envs.registry import find_spaces, make_games, seed_number
from .exploration import epsilon_greedy

_GAMES_AT_ONCE = 16
# A copy that takes longer to start costs more than playing beside it saves.
_QUICK_START_SECONDS = 0.2
_EVALUATION_SEEDS = 2


@dataclass
class _Running:
    number: int
    game: Games


class Match:
    """Plays a fixed set of games to their ends, so that short ones count no more than long ones.

    A game whose environment fails is begun again.
    """

    def __init__(
        self, policy: Policy, episodes: int, seed: int, guard: Guard | None = None
    ) -> None:
        self._policy, self._guard = policy, guard or Guard()
        self._seeds = np.random.SeedSequence([policy.settings.seed, _EVALUATION_SEEDS, seed])
        self._rng = np.random.default_rng(self._seeds)
        self._running: list[_Running] = []
        self._idle: list[GymnasiumGames] = []
        self._at_once = 1
        self._started = self._losses_in_a_row = 0
        self.scores = [0.0] * episodes
        self.truncated = 0
        """How many games the time limit cut."""

    @property
    def finished_games(self) -> int:
        return self._started - len(self._running)

    @property
    def is_over(self) -> bool:
        return self.finished_games == len(self.scores)

    def play(self, on_step: Callable[[int], None] = lambda _: None) -> "Match":
        """`on_step` is told how many games have finished."""
        with closing(self):
            while not self.is_over:
                self.step()
                on_step(self.finished_games)
        return self

    def step(self) -> None:
        while self._started < len(self.scores) and len(self._running) < self._at_once:
            self._start_next()
        observations = np.concatenate([running.game.observations for running in self._running])
        values = self._policy.q_values(observations)
        actions = epsilon_greedy(values, self._policy.settings.eval.epsilon, self._rng)
        for running, action in zip(list(self._running), actions, strict=True):
            outcome = running.game.step(np.array([action]))
            self.scores[running.number] += float(outcome.rewards[0])
            if outcome.is_lost(0):
                self._note_loss(running)
            elif outcome.terminated[0] or outcome.truncated[0]:
                self.truncated += bool(outcome.truncated[0])
                self._losses_in_a_row = 0
                self._running.remove(running)
                if isinstance(running.game, GymnasiumGames):
                    self._idle.append(running.game)

    def picture(self) -> bytes | None:
        """Once it is over, and in a grid world: the policy's values and actions, as a PNG."""
        if not (self._idle and (layout := layout_of((adapter := self._idle[0].adapter).env))):
            return None
        return to_png(picture_of(layout, self._policy.q_values(observations_of(adapter, layout))))

    def close(self) -> None:
        for game in [*self._idle, *(running.game for running in self._running)]:
            game.close()

    def _start_next(self) -> None:
        started, [seed] = time.monotonic(), self._seeds.spawn(1)
        game: Games
        if self._idle:
            self._idle[-1].restart(0, seed_number(seed))
            game = self._idle.pop()
        else:
            game = make_games(self._policy.settings, [seed], self._guard)
        self._running.append(_Running(self._started, game))
        self._started += 1
        if self._started == 1 and self._may_have_copies(game, time.monotonic() - started):
            self._at_once = _GAMES_AT_ONCE

    def _may_have_copies(self, first: Games, start_seconds: float) -> bool:
        if not isinstance(first, GymnasiumGames):
            return True
        with suppress(QfleetError):  # Some simulators can exist only once.
            return start_seconds < _QUICK_START_SECONDS and bool(find_spaces(self._policy.settings))
        return False

    def _note_loss(self, running: _Running) -> None:
        self.scores[running.number] = 0.0
        self._losses_in_a_row += 1
        if self._losses_in_a_row >= MOST_FRUITLESS_ERRORS * len(self._running):
            raise QfleetError(
                f"the environment failed in {self._losses_in_a_row} evaluation games in a row, "
                f"the last time with {self._guard.last_error}"
            )
