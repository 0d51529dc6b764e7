"""The learning loop: take segments in, update, publish weights, report and save."""

import os
from contextlib import ExitStack
from statistics import fmean

import numpy as np
import safetensors.numpy
import torch

from ..agent.checkpoints import Checkpoint, load_checkpoint
from ..agent.meters import BusyMeter, RateMeter, Timer
from ..agent.run_folder import RunFolder
from ..agent.schedules import learning_rate
from ..agent.settings import Settings
from ..agent.status import State, Status, write_status
from ..replay.connection import Address
from ..replay.control import Control
from ..replay.ratio import ReplayRatio
from ..replay.sampler import fetch_batch
from ..replay.store import SegmentStore
from ..replay.weights import Weights, WeightsChannel
from .charts import Charts
from .dqn import DQN
from .ingest import Ingest
from .prefetch import Prefetcher
from .saver import Saver

_MEAN_FRAME_SAMPLES = 1024
_SAMPLING_SEEDS = 3


class Learner:
    """Starts the run in `folder`, or resumes it."""

    def __init__(
        self, settings: Settings, num_actions: int, folder: RunFolder, address: Address, device: str
    ) -> None:
        self._settings = settings
        self._folder = folder
        self._store = SegmentStore(address)
        self._weights = WeightsChannel(address)
        self._control = Control(address)

        saved = load_checkpoint(folder)
        counters = saved.description if saved else {}
        self.dqn = DQN(settings, num_actions, torch.device(device))
        if saved:
            self.dqn.set_state(saved.groups, counters["updates"])
        self.ingest = Ingest(settings, folder, self._store, saved)
        self._ratio = ReplayRatio(settings, counters.get("samples_owed", 0) if self._is_warm else 0)
        self._samples: int = counters.get("samples", 0)
        self._eval_score: float | None = counters.get("eval_score")
        self._eval_steps: int | None = counters.get("eval_steps")
        saved_serial = counters.get("ingest", {}).get("next_serial", 0)
        self._saver = Saver(folder, self.ingest.log, saved_serial, 60 * settings.checkpoint_minutes)

        self._rng = np.random.default_rng([settings.seed, _SAMPLING_SEEDS, self.dqn.updates])
        self._batches = Prefetcher(
            self.ingest.index, self._store, self.dqn, settings.learner, self._rng
        )
        self._charts = Charts(folder.tensorboard, settings, self.ingest.steps)
        self._busy = BusyMeter()
        self._step_rate, self._sample_rate = RateMeter(self.ingest.steps), RateMeter(self._samples)
        self._status_timer, self._chart_timer = Timer(1), Timer(5)

    @property
    def is_finished(self) -> bool:
        return self.ingest.is_complete and not (self._is_warm and self._ratio.owes_update)

    def start(self) -> None:
        self.save()
        if self.dqn.updates:
            self._publish_weights()
        write_status(self._folder, self.status().at_rest("killed"))
        self._report()

    def tick(self, may_update: bool = True) -> bool:
        """Take in what has arrived and make at most one update. False if there was no work."""
        with self._busy.working():
            worked = self._take_arrivals()
            if may_update and self._is_warm and self._ratio.allows_update and not self.is_finished:
                self._update()
                worked = True
        limit = self.ingest.steps + self._ratio.steps_allowed(self._control.fleet_size())
        self._store.allow(max(1, min(limit, self._settings.steps)) if may_update else 0)
        is_last = self.is_finished or not (may_update or worked)
        if self._status_timer.is_due() or is_last:
            self._report(is_last)
        if self._saver.is_due():
            self._start_saving()
        return worked

    def close(self, state: State, saves: bool) -> None:
        with ExitStack() as stack:
            for part in self.ingest, self._charts, self._saver, self._batches:
                stack.callback(part.close)
            if saves:
                self.save()
            write_status(self._folder, self.status().at_rest(state))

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
            replay_is_at_byte_limit=self.ingest.index.is_at_byte_limit,
        )

    def save(self) -> None:
        self._start_saving()
        self._saver.wait()

    def _start_saving(self) -> None:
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
        checkpoint = Checkpoint(description, self.dqn.get_state() | ingest_groups)
        self._saver.start(checkpoint, self.ingest.next_serial - self.ingest.index.segments)

    @property
    def _is_warm(self) -> bool:
        index = self.ingest.index
        return index.added >= self._settings.replay.min_steps and len(index) > 0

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

    def _report(self, is_last: bool = False) -> None:
        for evaluation in self._control.take_evaluations():
            self._eval_score, self._eval_steps = fmean(evaluation.scores), evaluation.steps
            self._charts.note_evaluation(evaluation)
            self._saver.keep_if_best(evaluation, self.dqn.online.num_actions)
        status = self.status()
        self._control.publish_status(status)
        if self._chart_timer.is_due() or is_last:
            self._charts.report(self._control.status(otherwise=status), is_last)
            write_status(self._folder, status.at_rest("killed"))
