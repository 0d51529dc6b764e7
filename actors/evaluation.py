"""Evaluation: separate games, played for score alone, none of which reach the replay."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..agent.policy import Policy
from ..agent.settings import Settings
from ..agent.spaces import Spaces
from ..envs.games import Games
from ..envs.pictures import layout_of, observations_of, picture_of, to_png
from ..envs.registry import is_gymnasium, make_adapter, make_games
from ..replay.connection import Address
from ..replay.control import Control, Evaluation
from ..replay.store import SegmentStore
from ..replay.weights import Weights, WeightsChannel
from .clips import ClipRecorder
from .exploration import epsilon_greedy
from .pulse import Pulse

_GAMES_AT_ONCE = 16
_STEPS_PER_TICK = 8
_EVALUATION_SEEDS = 2


@dataclass
class _Running:
    number: int
    game: Games


class Match:
    """Plays a fixed set of games to their ends, so that short ones count no more than long ones."""

    def __init__(self, policy: Policy, episodes: int, seed: int) -> None:
        self._policy = policy
        self._seeds = np.random.SeedSequence([policy.settings.seed, _EVALUATION_SEEDS, seed])
        self._rng = np.random.default_rng(self._seeds)
        self._running: list[_Running] = []
        self._started = 0
        self.scores = [0.0] * episodes

    @property
    def finished_games(self) -> int:
        return self._started - len(self._running)

    @property
    def is_over(self) -> bool:
        return self.finished_games == len(self.scores)

    def play(self, on_step: Callable[[int], None] = lambda _: None) -> list[float]:
        """`on_step` is told how many games have finished."""
        while not self.is_over:
            self.step()
            on_step(self.finished_games)
        return self.scores

    def step(self) -> None:
        settings = self._policy.settings
        while self._started < len(self.scores) and len(self._running) < _GAMES_AT_ONCE:
            self._running.append(
                _Running(self._started, make_games(settings, self._seeds.spawn(1)))
            )
            self._started += 1
        observations = np.concatenate([running.game.observations for running in self._running])
        values = self._policy.q_values(observations)
        actions = epsilon_greedy(values, settings.eval.epsilon, self._rng)
        still_running = []
        for running, action in zip(self._running, actions, strict=True):
            outcome = running.game.step(np.array([action]))
            self.scores[running.number] += float(outcome.rewards[0])
            if not (outcome.terminated[0] or outcome.truncated[0]):
                still_running.append(running)
        self._running = still_running


class Evaluator:
    """During training, plays a match with the first weights and then every so many steps."""

    def __init__(self, settings: Settings, spaces: Spaces, address: Address, name: str) -> None:
        self._settings = settings.eval
        self._store = SegmentStore(address)
        self._weights = WeightsChannel(address)
        self._control = Control(address)
        self._pulse = Pulse(self._control, name)
        self._policy = Policy(settings, spaces)
        self._adapter = make_adapter(settings) if is_gymnasium(settings.env) else None
        self._clips = ClipRecorder(settings, spaces, address)
        self._playing: tuple[Match, Weights] | None = None
        self._due_at_steps = 0
        self.is_done = False

    def tick(self) -> bool:
        """Play a few steps. False means that there was nothing to do."""
        self._pulse.beat()
        self._clips.record_if_due()
        self._playing = self._playing or self._start_match_if_due()
        if self._playing is None:
            return False
        match, weights = self._playing
        for _ in range(_STEPS_PER_TICK):
            if match.is_over:
                result = Evaluation(scores=match.scores, png=self._picture(), **weights._asdict())
                self._control.send_evaluation(result)
                self._playing = None
                break
            match.step()
        return True

    def _picture(self) -> bytes | None:
        if not (self._adapter and (layout := layout_of(self._adapter.env))):
            return None
        q = self._policy.q_values(observations_of(self._adapter, layout))
        return to_png(picture_of(layout, q))

    def _start_match_if_due(self) -> tuple[Match, Weights] | None:
        steps = self._store.progress().steps
        if steps < self._due_at_steps or not (weights := self._weights.pull()):
            return None
        self._policy.load_weights(weights.safetensors)
        every_steps = self._settings.every_steps
        self._due_at_steps = (steps // every_steps + 1) * every_steps
        return Match(self._policy, self._settings.episodes, seed=steps), weights
