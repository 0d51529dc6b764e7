"""Watches a run for the usual reasons why one does not learn."""

import math
from collections import deque
from statistics import fmean

import numpy as np

from qfleet.core import SCORE, Array, Settings, Spaces
from qfleet.core.schedules import epsilons
from qfleet.replay.segment import Segment

_RECENT_STEPS, _RECENT_UPDATES, _MOST_EPISODES = 500, 50, 1_000
_LEAST_FIRST_EPISODES = 3
_MOST_ACTIONS_CHARTED = 18
_STANDARD_ERRORS = 3
# The share of the greedy choices, and the times the largest return that the rewards allow.
_SHARE_OF_A_TAKEOVER, _TIMES_THE_LARGEST_RETURN = 0.9, 3
_WARM_UPS_OF_A_TAKEOVER = 5
_TREND_SPACING, _TREND_SHARE = 1.05, 0.75


class Health:
    """It is told of every segment in the log, so it needs no saved state."""

    def __init__(self, settings: Settings, spaces: Spaces, episodes: Array) -> None:
        self._settings, self._spaces, self._steps = settings, spaces, 0
        self._has_reward = self._has_changed = False
        self._first_frame: Array | None = None
        self._action_counts = np.zeros(spaces.num_actions)
        self._updates = deque[tuple[float, float]](maxlen=_RECENT_UPDATES)
        self._longest_episode_steps, self._varied_at_steps = 1, 0
        self._first_scores: list[float] = []
        self._scores = deque[tuple[int, float]](maxlen=_MOST_EPISODES)
        self._trend: list[tuple[int, float]] = []
        for row in episodes[episodes["novelty_weight"] == 0][:_MOST_EPISODES]:
            self._note_first(row["step"], row["score"])
        self._steps_read = episodes["step"][-1:].sum()

    def note_segment(self, steps: int, segment: Segment) -> None:
        self._varied_at_steps, self._steps = self._varied_at_steps or steps, steps
        self._longest_episode_steps = max(self._longest_episode_steps, segment.episode_steps)
        self._has_reward = self._has_reward or bool(segment.rewards.any())
        if not self._has_changed and segment.new_steps:
            frames = segment.frames[self._spaces.stack_frames - 1 :]
            self._first_frame = frames[0] if self._first_frame is None else self._first_frame
            self._has_changed = bool((frames != self._first_frame).any())
        if segment.tag:
            return
        self._action_counts *= math.exp(-segment.new_steps / _RECENT_STEPS)
        np.add.at(self._action_counts, segment.actions[segment.carried_steps :], 1)
        counts, epsilon = self._action_counts, self._epsilon
        most = _SHARE_OF_A_TAKEOVER * (1 - epsilon) + epsilon / len(counts)
        if epsilon > 0.5 or len(counts) == 1 or counts.max() <= most * counts.sum():
            self._varied_at_steps = steps
        if segment.ends_episode:
            self._scores.append((steps, segment.episode_score))
            if steps > self._steps_read:
                self._note_first(steps, segment.episode_score)
            if not self._trend or steps > _TREND_SPACING * self._trend[-1][0]:
                self._trend.append((steps, fmean(self._latest_scores(share=0.1))))

    def note_update(self, scalars: dict[str, float]) -> None:
        self._updates.append((scalars["td_loss"], scalars.get("q_values", math.nan)))

    def action_shares(self) -> dict[str, float]:
        shares = self._action_counts / (self._action_counts.sum() or 1)
        if len(shares) > _MOST_ACTIONS_CHARTED:
            return {"actions/largest_share": shares.max()}
        return {f"actions/share_of_{action}": share for action, share in enumerate(shares)}

    def findings(self, largest_reward: float) -> dict[str, object]:
        """As fields of the status."""
        means = np.mean(self._updates, axis=0) if self._updates else [math.nan] * 2
        loss, q = (float(mean) if math.isfinite(mean) else None for mean in means)
        earlier = [it for it in self._trend if it[0] <= _TREND_SHARE * self._steps]
        return {
            "loss": loss,
            "q_value": q,
            "epsilon": self._epsilon,
            "earlier_score": earlier[-1] if earlier else None,
            "diagnosis": self._diagnosis(largest_reward),
        }

    def _diagnosis(self, largest_reward: float) -> str:
        settings, warm_up_steps = self._settings, self._settings.replay.min_steps
        horizon_steps = 1 / (1 - gamma) if (gamma := settings.gammas[SCORE]) < 1 else None
        most = largest_reward * (horizon_steps or self._longest_episode_steps) + settings.bonus.k
        q = max((q for _, q in self._updates), key=abs, default=0)
        if self._has_reward and abs(q) > _TIMES_THE_LARGEST_RETURN * most:
            return (
                f"The values diverge: Q is {q:.3g}, and the rewards allow {most:.3g} at most. Try "
                "a lower --learner.learning-rate or a larger --learner.target-sync-updates."
            )
        if self._steps < 2 * warm_up_steps or settings.policy:
            return ""
        if not (self._has_changed or self._beats_its_start):
            return "The observations never change. Check that `reset` and `step` return the state."
        if not self._has_reward:
            return (
                "No reward has been seen yet. Check that the environment gives one, and that an "
                "episode is long enough to reach it."
            )
        # A young policy often keeps to one action for a while.
        has_lasted = self._steps - self._varied_at_steps > _WARM_UPS_OF_A_TAKEOVER * warm_up_steps
        if has_lasted and not self._beats_its_start:
            action = self._action_counts.argmax()
            share = self._action_counts[action] / self._action_counts.sum()
            return (
                f"One action has taken over: number {action} is {share:.0%} of recent play, and "
                "the score is no better than at the start. Check that the observations tell what "
                "the actions need, and try a larger --epsilon.end."
            )
        return ""

    @property
    def _epsilon(self) -> float:
        return float(epsilons(self._settings, self._steps, self._settings.games).mean())

    @property
    def _beats_its_start(self) -> bool:
        first, latest = self._first_scores, self._latest_scores(share=0.5)
        if not (first and latest):
            return False
        error = math.sqrt(sum(float(np.var(it)) / len(it) for it in (first, latest)))
        return fmean(latest) - fmean(first) > _STANDARD_ERRORS * error

    def _latest_scores(self, share: float) -> list[float]:
        return [score for steps, score in self._scores if steps >= (1 - share) * self._steps]

    def _note_first(self, steps: int, score: float) -> None:
        count, is_warming_up = len(self._first_scores), steps <= self._settings.replay.min_steps
        if count < (_MOST_EPISODES if is_warming_up else _LEAST_FIRST_EPISODES):
            self._first_scores.append(score)
