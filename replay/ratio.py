"""Holds the replay ratio by making whichever side is ahead wait."""

from qfleet.core import Settings


class ReplayRatio:
    """New steps earn samples, and updates spend them. The warm-up earns nothing."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._samples_per_step = settings.replay.ratio
        self._batch_size = settings.learner.batch_size
        self.samples_owed = 0.0

    @property
    def owes_update(self) -> bool:
        return self.samples_owed >= self._batch_size

    @property
    def allows_update(self) -> bool:
        return self.owes_update or not self._samples_per_step

    def earn(self, steps: int) -> None:
        self.samples_owed += steps * self._samples_per_step

    def spend(self) -> None:
        self.samples_owed = max(0.0, self.samples_owed - self._batch_size)

    def steps_allowed(self, fleet_size: int) -> int:
        """How far actors may run past what the learner has taken in; below 0 if it is behind.

        The learner waits only while it is owed less than an update, and then this is positive,
        so the two sides never both wait. With the ratio off, it still caps the backlog.
        """
        envs = max(self._settings.games, fleet_size)
        slack_steps = 2 * envs * self._settings.replay.segment_steps
        if not self._samples_per_step:
            return slack_steps
        return slack_steps + int((self._batch_size - self.samples_owed) / self._samples_per_step)
