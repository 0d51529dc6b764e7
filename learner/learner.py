"""The learning loop: take segments in, update, publish weights, report and save."""

import os
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch

from qfleet.core.checkpoints import Checkpoint, load_checkpoint
from qfleet.core.errors import QfleetError
from qfleet.core.meters import BusyMeter, RateMeter, Timer
from qfleet.core.run_folder import RunFolder
from qfleet.core.settings import Settings
from qfleet.core.spaces import Spaces
from qfleet.core.status import MOST_DUE_EVALUATIONS, State, Status, saved_status, write_status
from qfleet.replay.channels.connection import Address, RedisError
from qfleet.replay.channels.control import Control, with_actors
from qfleet.replay.channels.observations import fetch_observations
from qfleet.replay.channels.store import SegmentStore
from qfleet.replay.ratio import ReplayRatio

from .background import Background
from .device.batches import BatchLoader
from .dqn import DQN, finite_arrays
from .evaluations import EvaluationSchedule
from .ingest.intake import Ingest
from .metrics.charts import Charts
from .metrics.notices import Notices
from .publisher import Publisher
from .saver import Saver
from .trainer import Trainer, UpdateResult


class Learner:
    """Starts the run in `folder`, or resumes it.

    Redis and the disk are left to other threads. Under `--sync` each is waited for at once, so that
    nothing depends on timing.
    """

    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        folder: RunFolder,
        address: Address,
        device: str,
        may_capture: bool = True,
    ) -> None:
        self._settings = settings
        self._folder = folder
        self._store = SegmentStore(address)
        self._control = Control(address)

        saved = load_checkpoint(folder, is_resume=True)
        counters = saved.description if saved else {}
        self.dqn = DQN(settings, spaces, torch.device(device))
        if saved:
            self.dqn.set_state(saved.groups, counters["updates"])
        self.ingest = Ingest(settings, folder, self._store, saved, self.dqn)
        self.dqn.note_largest_reward(self.ingest.largest_reward)
        samples_owed = counters.get("samples_owed", 0) if self.ingest.is_warm else 0
        self._ratio = ReplayRatio(settings, samples_owed)
        self._ratio.earn(self.ingest.unsaved_warm_steps)
        self.samples: int = counters.get("samples", 0)
        reported = _last_report(folder, counters, self.ingest.steps)
        self._eval_score, self._eval_steps = reported.eval_score, reported.eval_steps
        self._notices = Notices(settings.network, reported.env_errors)
        self._evaluations = EvaluationSchedule(settings, folder, self._control, self.dqn)
        saved_serial = counters.get("ingest", {}).get("next_serial", 0)
        self._saver = Saver(folder, self.ingest.log, saved_serial, 60 * settings.checkpoint_minutes)
        self._saved_steps = self.ingest.steps

        self._intake = Background("ingest")
        self._publisher = Publisher(address, settings.sync, settings.network.is_convolutional)
        self._charts = Charts(folder.tensorboard, settings, self.ingest.steps, self.ingest.places)
        loader = BatchLoader(self.ingest.cache, partial(fetch_observations, self._store, spaces))
        index, search = self.ingest.index, self.ingest.search
        self._trainer = Trainer(
            self.dqn, settings, index, loader, search, self._note_update, may_capture
        )
        self._busy = BusyMeter()
        self._step_rate, self._sample_rate = RateMeter(self.ingest.steps), RateMeter(self.samples)
        self._status_timer, self._chart_timer = Timer(1), Timer(5)

    @property
    def is_finished(self) -> bool:
        return self.ingest.is_complete and not (self.ingest.is_warm and self._ratio.owes_update)

    def start(self) -> None:
        self.save()
        if self.dqn.updates:
            self._send_weights()
        self._evaluations.resume(self.ingest.steps)
        write_status(self._folder, self.status().at_rest("killed"))
        self.report(waits=True)

    def tick(self, may_update: bool = True) -> bool:
        """Take in what has arrived and make at most one update. False if there was no work."""
        with self._busy.working():
            worked = self._take_in(may_update)
            if may_update and self._is_update_due:
                self._update()
                worked = True
        is_last = self.is_finished or not (may_update or worked)
        if self._status_timer.is_due() or is_last:
            self.report(is_last, waits=is_last)
        if self._saver.is_due(unsaved_steps=self.ingest.steps - self._saved_steps):
            self._start_saving()
        return worked

    def close(self, state: State, saves: bool) -> None:
        with ExitStack() as stack:
            for part in self.ingest, self._charts, self._saver, self._trainer, self._evaluations:
                stack.callback(part.close)
            stack.callback(self._publisher.close)
            stack.callback(self._intake.close)
            if saves:
                with suppress(RedisError):
                    self._intake.wait()
                self.save()
            self._saver.close()
            write_status(self._folder, self.status().at_rest(state))

    def status(self) -> Status:
        index, is_on_gpu = self.ingest.index, self.dqn.device.type == "cuda"
        resident_share = self.ingest.cache.share_held(index.oldest_frame_number)
        return Status(
            state="training" if self.ingest.is_warm else "warming up",
            steps=self.ingest.steps,
            updates=self.dqn.updates,
            samples=self.samples,
            episodes=self.ingest.episodes.count,
            seconds=self.ingest.seconds,
            steps_per_second=self._step_rate.per_second(self.ingest.steps),
            samples_per_second=self._sample_rate.per_second(self.samples),
            score=self.ingest.episodes.recent_score,
            eval_score=self._eval_score,
            eval_steps=self._eval_steps,
            evaluations_due=len(self._evaluations.due),
            env_errors=self._notices.env_errors,
            learner_busy_share=self._busy.share(),
            learner_pid=os.getpid(),
            replay_steps=len(index),
            replay_bytes=index.encoded_bytes,
            replay_is_at_byte_limit=index.is_at_byte_limit,
            gpu_frames_share=resident_share if is_on_gpu else None,
            places=len(self.ingest.places),
            rooms=len(self.ingest.places.rooms),
        )

    def save(self) -> None:
        self._start_saving()
        self._saver.wait()

    def _start_saving(self) -> None:
        self._admit_arrivals()
        self._trainer.read_results()
        self._saved_steps = self.ingest.steps
        networks, ingest_state = self.dqn.get_state(), self._intake.start(self.ingest.get_state)
        counters = {
            **self.dqn.spaces.to_description(),
            "updates": self.dqn.updates,
            "samples": self.samples,
            "samples_owed": self._ratio.samples_owed,
            "eval_score": self._eval_score,
            "eval_steps": self._eval_steps,
            "env_errors": self._notices.env_errors,
        }

        def collect() -> Checkpoint:
            description, groups = ingest_state.result()
            groups |= {name: finite_arrays(download) for name, download in networks.items()}
            return Checkpoint(counters | {"ingest": description}, groups)

        self._saver.start(collect, self.ingest.oldest_needed_serial)

    @property
    def _waits_for_evaluator(self) -> bool:
        """Under `--sync` the evaluator has its turn first anyway."""
        is_behind = len(self._evaluations.due) > MOST_DUE_EVALUATIONS
        return is_behind and self._publisher.has_evaluator and not self._settings.sync

    @property
    def _is_update_due(self) -> bool:
        return self.ingest.is_warm and self._ratio.allows_update and not self.is_finished

    def _take_in(self, may_update: bool) -> bool:
        may_overlap = may_update and not self._settings.sync
        if may_overlap and self._is_update_due and not self._intake.is_idle():
            return False
        any_arrived = self._admit_arrivals()
        self._intake.start(self._fetch_arrivals, may_update and not self._waits_for_evaluator)
        if not (may_overlap and self._is_update_due):
            any_arrived |= self._admit_arrivals()
        return any_arrived

    def _fetch_arrivals(self, lets_actors_play: bool) -> None:
        limit = self.ingest.steps + self._ratio.steps_allowed(self._control.fleet_size())
        self._store.allow(max(1, min(limit, self._settings.steps)) if lets_actors_play else 0)
        self.ingest.fetch_arrivals()

    def _admit_arrivals(self) -> bool:
        self._intake.wait()
        if not self.ingest.arrivals:
            return False
        self._trainer.settle()
        self.dqn.note_largest_reward(self.ingest.largest_reward)
        while self.ingest.arrivals:
            was_warm, steps_before = self.ingest.is_warm, self.ingest.steps
            arrival = self.ingest.admit_next()
            self._evaluations.note_steps(steps_before, self.ingest.steps)
            if was_warm:
                self._ratio.earn(arrival.segment.new_steps)
            self._charts.note_arrival(arrival)
        return True

    def _update(self) -> None:
        self._trainer.update(self.ingest.steps)
        self._ratio.spend()
        self.samples += self._settings.learner.batch_size
        if self.dqn.updates % self._settings.learner.publish_updates == 0:
            self._send_weights()
        if self.dqn.updates == self._settings.learner.publish_updates:
            self._evaluations.request(self.ingest.steps)

    def _note_update(self, result: UpdateResult) -> None:
        self._charts.note_update(result)
        self._notices.note_update(result)

    def _send_weights(self) -> None:
        ingest = self.ingest
        self._publisher.send_weights(
            ingest.steps, ingest.search.is_on, ingest.reward_unit, self.dqn.weights
        )

    def report(self, is_last: bool = False, waits: bool = False) -> None:
        self._publisher.send_status(status := self.status(), waits)
        self._evaluations.check()
        while self._publisher.evaluations:
            if self._evaluations.settle(evaluation := self._publisher.evaluations.popleft()):
                self._eval_score, self._eval_steps = evaluation.mean_score, evaluation.steps
                self._charts.note_evaluation(evaluation)
        while self._publisher.env_errors:
            self._notices.note_env_error(self._publisher.env_errors.popleft())
        while self._publisher.clips:
            self._charts.note_clip(self._publisher.clips.popleft())
        if self._chart_timer.is_due() or is_last:
            self._charts.report(with_actors(status, self._publisher.actors), is_last)
            self._saver.note_status(status.at_rest("killed"))


def _last_report(folder: RunFolder, counters: dict[str, Any], steps: int) -> Status:
    """The status file can be later than the checkpoint, as it is after a run's last evaluation."""
    saved_steps = counters.get("ingest", {}).get("steps", 0)
    with suppress(QfleetError):
        if saved_steps <= (status := saved_status(folder)).steps <= steps:
            return status
    return Status(**{key: counters[key] for key in counters.keys() & Status.model_fields.keys()})
