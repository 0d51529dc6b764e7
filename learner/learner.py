"""The learning loop: take segments in, update, publish weights, report and save."""

import os
from statistics import fmean
from types import TracebackType
from typing import Self

import numpy as np
import safetensors.numpy
import torch

from ..agent.checkpoints import Checkpoint, load_checkpoint, save_checkpoint
from ..agent.meters import BusyMeter, RateMeter, Timer
from ..agent.run_folder import RunFolder, write_atomically
from ..agent.schedules import learning_rate
from ..agent.settings import Settings
from ..agent.status import State, Status
from ..replay.connection import Address, RedisError
from ..replay.control import Control
from ..replay.ratio import ReplayRatio
from ..replay.sampler import fetch_batch
from ..replay.store import SegmentStore
from ..replay.weights import Weights, WeightsChannel
from .charts import Charts
from .dqn import DQN
from .ingest import Ingest
from .prefetch import Prefetcher

_MEAN_FRAME_SAMPLES = 1024
_SAMPLING_SEEDS = 3


class Learner:
    """Entering starts the run in `folder`, or resumes it; leaving saves it."""

    def __init__(
        self, settings: Settings, num_actions: int, folder: RunFolder, address: Address, device: str
    ) -> None:
        self._settings = settings
        self._folder = folder
        self._store = SegmentStore(address)
        self._weights = WeightsChannel(address)
        self._control = Control(address)

        saved = load_checkpoint(folder)
        folder.write_settings(settings)
        counters = saved.description if saved else {}
        self.dqn = DQN(settings, num_actions, torch.device(device))
        if saved:
            self.dqn.set_state(saved.groups, counters["updates"])
        self.ingest = Ingest(settings, folder, self._store, saved)
        self._ratio = ReplayRatio(settings, counters.get("samples_owed", 0) if self._is_warm else 0)
        self._samples: int = counters.get("samples", 0)
        self._eval_score: float | None = counters.get("eval_score")
        self._eval_steps: int | None = counters.get("eval_steps")
        self._saved_serial: int = counters.get("ingest", {}).get("next_serial", 0)

        self._rng = np.random.default_rng([settings.seed, _SAMPLING_SEEDS, self.dqn.updates])
        self._batches = Prefetcher(
            self.ingest.index, self._store, self.dqn, settings.learner, self._rng
        )
        self._charts = Charts(folder.tensorboard, settings, self.ingest.steps)
        self._busy = BusyMeter()
        self._step_rate, self._sample_rate = RateMeter(self.ingest.steps), RateMeter(self._samples)
        self._status_timer, self._chart_timer = Timer(1), Timer(5)
        self._checkpoint_timer = Timer(60 * settings.checkpoint_minutes)
        self._is_terminated = False
        self._is_in_tick = False
        self.is_done = False

    def __enter__(self) -> Self:
        self.save()
        if self.dqn.updates:
            self._publish_weights()
        self._write_status(self.status().at_rest("killed"))
        self._report()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._batches.close()
        # An error inside a tick may have left the state unsound, unless it was the loss of Redis.
        if not self._is_in_tick or isinstance(error, RedisError):
            self.save()
        state: State = "failed" if error else "finished" if self._is_finished else "stopped"
        if self._is_terminated:
            state = "killed"
        self._write_status(self.status().at_rest(state))
        self._charts.close()
        self.ingest.close()

    def tick(self) -> bool:
        """Take in what has arrived and make at most one update. False if there was no work."""
        self._is_in_tick = True
        orders = self._control.orders()
        with self._busy.working():
            worked = self._take_arrivals()
            should_stop = self._is_terminated or (orders.stop_learner and not worked)
            self.is_done = self._is_finished or should_stop
            if self._is_warm and self._ratio.allows_update and not self.is_done:
                self._update()
                worked = True
        step_limit = self.ingest.steps + self._ratio.steps_allowed(orders.fleet_size)
        self._control.order("step_limit", max(1, min(step_limit, self._settings.steps)))
        if self._status_timer.is_due() or self.is_done:
            self._report()
        if self._checkpoint_timer.is_due():
            self.save()
        self._is_in_tick = False
        return worked

    def terminate(self) -> None:
        """Save and end without waiting for the actors. Safe in a signal handler."""
        self._is_terminated = True

    def status(self) -> Status:
        return Status(
            state="training" if self._is_warm else "warming up",
            steps=self.ingest.steps,
            updates=self.dqn.updates,
            samples=self._samples,
            episodes=self.ingest.episodes.count,
            seconds=self.ingest.seconds,
            steps_per_second=self._step_rate.per_second(self.ingest.steps),
            samples_per_second=self._sample_rate.per_second(self._samples),
            score=self.ingest.episodes.recent_score,
            eval_score=self._eval_score,
            eval_steps=self._eval_steps,
            learner_busy_share=self._busy.share(),
            learner_pid=os.getpid(),
            replay_steps=len(self.ingest.index),
            replay_bytes=self.ingest.index.encoded_bytes,
        )

    def save(self) -> None:
        ingest_description, ingest_groups = self.ingest.get_state()
        description = {
            "num_actions": self.dqn.online.num_actions,
            "updates": self.dqn.updates,
            "samples": self._samples,
            "samples_owed": self._ratio.samples_owed,
            "eval_score": self._eval_score,
            "eval_steps": self._eval_steps,
            "ingest": ingest_description,
        }
        save_checkpoint(self._folder, Checkpoint(description, self.dqn.get_state() | ingest_groups))
        # The checkpoint before this one is kept, and would catch up along the log from its place.
        oldest_in_window = self.ingest.next_serial - self.ingest.index.segments
        self.ingest.log.prune(min(oldest_in_window, self._saved_serial))
        self._saved_serial = self.ingest.next_serial

    @property
    def _is_warm(self) -> bool:
        index = self.ingest.index
        return index.added >= self._settings.replay.min_steps and len(index) > 0

    @property
    def _is_finished(self) -> bool:
        return self.ingest.is_complete and not (self._is_warm and self._ratio.owes_update)

    def _take_arrivals(self) -> bool:
        any_arrived, was_warm = False, self._is_warm
        for arrival in self.ingest.take_arrivals():
            if was_warm:
                self._ratio.earn(arrival.segment.new_steps)
            any_arrived, was_warm = True, self._is_warm
            self._charts.note_arrival(arrival, self.ingest.steps)
        if any_arrived:
            self._batches.settle()
            self.ingest.trim()
        return any_arrived

    def _update(self) -> None:
        if self.dqn.updates == 0:
            sample = fetch_batch(
                self._store, self.ingest.index.draw(_MEAN_FRAME_SAMPLES, self._rng)
            )
            self.dqn.online.fit_mean_frame(sample.observations)
            self.dqn.sync_target()
        numbers, batch = self._batches.next(self.ingest.steps)
        result = self.dqn.update(batch, learning_rate(self._settings.learner, self.ingest.steps))
        self.ingest.index.update_priorities(numbers, result.td_errors)
        self._ratio.spend()
        self._samples += len(numbers)
        self._charts.note_update(result)
        if self.dqn.target_is_due:
            self._batches.settle()
            self.dqn.sync_target()
        if self.dqn.updates % self._settings.learner.publish_updates == 0:
            self._publish_weights()

    def _publish_weights(self) -> None:
        self._weights.publish(
            Weights(self.ingest.steps, safetensors.numpy.save(self.dqn.weights()))
        )

    def _report(self) -> None:
        for evaluation in self._control.take_evaluations():
            self._eval_score, self._eval_steps = fmean(evaluation.scores), evaluation.steps
            self._charts.note_evaluation(evaluation)
        status = self.status()
        self._control.publish_status(status)
        if self._chart_timer.is_due() or self.is_done:
            self.ingest.log.sync()
            self._charts.report(self._control.status())
            self._write_status(status.at_rest("killed"))

    def _write_status(self, status: Status) -> None:
        """The file is read only when the run is not live, so it says "killed" until a clean end."""
        write_atomically(self._folder.status, status.model_dump_json(indent=2).encode())
