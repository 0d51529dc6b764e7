"""The learning loop: take segments in, update, publish weights, report and save."""

import os
from contextlib import ExitStack, suppress
from typing import Any

import torch

from qfleet.agent.networks import has_image_torso
from qfleet.core import Array, QfleetError, Settings, Spaces
from qfleet.core.checkpoints import Checkpoint, load_checkpoint, read_file
from qfleet.core.machine import replay_byte_limit
from qfleet.core.meters import BusyMeter, RateMeter, Timer
from qfleet.core.run_folder import RunFolder
from qfleet.core.status import MOST_DUE_EVALUATIONS, State, Status, saved_status, write_status
from qfleet.exploration.bonus import reward_unit
from qfleet.exploration.pictures import Places
from qfleet.replay.channels import Address, RedisError, SegmentStore
from qfleet.replay.channels.control import Clip, Control, EvaluationResult, Infos, with_actors
from qfleet.replay.log import SegmentLog
from qfleet.replay.ratio import ReplayRatio

from .background import Background
from .device.batches import BatchLoader
from .device.frame_cache import FrameCache, cached_frames
from .dqn import DQN, finite_arrays
from .evaluations import EvaluationSchedule
from .ingest.intake import Ingest
from .ingest.window import Arrival, Window
from .metrics.charts import Charts
from .metrics.episodes import Episodes
from .metrics.health import Health
from .metrics.notices import Notices
from .publisher import Publisher
from .saver import Saver
from .trainer import Trainer

_SAVED_COUNTERS = {"updates", "samples", "eval_score", "eval_steps", "env_errors"}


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
        self._settings, self._folder = settings, folder
        self._store, self._control = SegmentStore(address), Control(address)

        saved = load_checkpoint(folder, is_resume=True)
        counters = saved.description if saved else {}
        state = counters.get("ingest", {})
        self.dqn = dqn = DQN(settings, spaces, torch.device(device))
        self.places = Places()
        if saved:
            self.places.set_state(saved.groups["places"])
            dqn.set_state(saved.groups, counters["updates"])
        if not dqn.updates and folder.first_weights.exists():
            dqn.start_from(read_file(folder, folder.first_weights).groups["policy"])
        self.cache = FrameCache(spaces, cached_frames(settings, spaces, dqn.device), dqn.device)
        max_bytes = replay_byte_limit(settings, self._store.memory_limit_bytes())
        window = Window(settings, max_bytes, self.cache, dqn.last_values, state)
        log = SegmentLog(folder.replay)
        self.ingest = Ingest(settings, spaces, self._store, log, window, state)
        self.episodes = Episodes(folder, state.get("episodes"))
        self._health = Health(settings, spaces, self.episodes.earlier_rows)
        self._ratio = ReplayRatio(settings)
        for arrival, is_unsaved in self.ingest.recover(saved):
            self._tally(arrival, is_unsaved, self.ingest.is_warm)
        if self.ingest.is_warm and settings.replay.ratio:
            self._ratio.samples_owed += counters.get("samples_owed", 0)
        self.episodes.open(self.ingest.steps)
        dqn.note_largest_reward(self.ingest.largest_reward)

        self.samples: int = counters.get("samples", 0)
        reported = _last_report(folder, counters, self.ingest.steps)
        self._eval_score, self._eval_steps = reported.eval_score, reported.eval_steps
        self._notices = Notices(settings.network, reported.env_errors)
        self._evaluations = EvaluationSchedule(settings, folder, self._control, dqn)
        self._saver = Saver(folder, log, state.get("next_serial", 0), settings.checkpoint_minutes)
        self._saved_steps = self.ingest.steps

        self._intake = Background("ingest")
        self._publisher = Publisher(address, settings.sync, has_image_torso(settings, spaces))
        self._charts = Charts(folder, settings, self.ingest.steps, self.places)
        rules = self.ingest.rules
        self.loader = BatchLoader(self.cache, self._store, rules)
        self._trainer = Trainer(
            dqn, window.index, self.loader, rules, self._note_update, may_capture
        )
        self._busy = BusyMeter()
        self._step_rate, self._sample_rate = RateMeter(self.ingest.steps), RateMeter(self.samples)
        self._status_timer, self._chart_timer = Timer(1), Timer(5)

    @property
    def is_finished(self) -> bool:
        return self.ingest.is_complete and not (self.ingest.is_warm and self._ratio.owes_update)

    def start(self) -> None:
        self.save()
        if self.dqn.updates or self._settings.init:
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
            for part in (
                *(self.ingest.log, self.episodes, self._charts.board, self._saver, self._trainer),
                *(self._evaluations, self._publisher, self._intake),
            ):
                stack.callback(part.close)
            if saves:
                with suppress(RedisError):
                    self._intake.wait()
                self.save()
            self._saver.close()
            write_status(self._folder, self.status().at_rest(state))

    def status(self) -> Status:
        index, is_on_gpu = self.ingest.index, self.dqn.device.type == "cuda"
        resident_share = self.cache.share_held(index.oldest_frame_number)
        status = Status(
            state="training" if self.ingest.is_warm else "warming up",
            steps=self.ingest.steps,
            updates=self.dqn.updates,
            samples=self.samples,
            episodes=self.episodes.count,
            seconds=self.ingest.seconds,
            steps_per_second=self._step_rate.per_second(self.ingest.steps),
            samples_per_second=self._sample_rate.per_second(self.samples),
            score=self.episodes.recent_score,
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
            places=len(self.places),
            rooms=len(self.places.rooms),
        )
        return status.model_copy(update=self._health.findings(self.ingest.largest_reward))

    def save(self) -> None:
        self._start_saving()
        self._saver.wait()

    def _start_saving(self) -> None:
        self._admit_arrivals()
        self._trainer.read_results()
        self._saved_steps = self.ingest.steps
        networks, ingest_state = self.dqn.get_state(), self._intake.start(self._ingest_state)
        counters = self.dqn.spaces.to_description() | {"samples_owed": self._ratio.samples_owed}
        counters |= self.status().model_dump(include=_SAVED_COUNTERS)

        def collect() -> Checkpoint:
            description, groups = ingest_state.result()
            groups |= {name: finite_arrays(download) for name, download in networks.items()}
            return Checkpoint(counters | {"ingest": description}, groups)

        self._saver.start(self._saver.write, collect, self.ingest.oldest_needed_serial)

    def _ingest_state(self) -> tuple[dict[str, Any], dict[str, dict[str, Array]]]:
        description, groups = self.ingest.get_state()
        description["episodes"] = self.episodes.get_state()
        return description, groups | {"places": self.places.get_state()}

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
            self._tally(arrival, is_new=True, is_warm=was_warm)
            self._evaluations.note_steps(steps_before, self.ingest.steps, self.ingest.seconds)
            self._charts.note_arrival(self.ingest.steps, arrival.segment, arrival.novelty)
        return True

    def _tally(self, arrival: Arrival, is_new: bool, is_warm: bool) -> None:
        """A segment that is not new comes from the log, and the checkpoint has counted it."""
        self._health.note_segment(arrival.record.steps, segment := arrival.segment)
        if segment.ends_episode:
            self.episodes.add(arrival.record, segment, is_counted=not is_new)
        if is_new:
            self._ratio.earn(is_warm * segment.new_steps)
            self.places.update(map(tuple, segment.places.tolist()))
            if self._settings.network.is_table:
                new = slice(segment.carried_steps, None)
                self.dqn.count_visits(segment.frames[new], segment.actions[new])

    def _update(self) -> None:
        self._trainer.update(self.ingest.steps)
        self._ratio.spend()
        self.samples += self._settings.learner.batch_size
        if self.dqn.updates % self._settings.learner.publish_updates == 0:
            self._send_weights()
        has_curve = self._settings.eval.every_steps < self._settings.steps
        if has_curve and self.dqn.updates == self._settings.learner.publish_updates:
            self._evaluations.request(self.ingest.steps, self.ingest.seconds)

    def _note_update(self, scalars: dict[str, float]) -> None:
        self._charts.note_update(scalars)
        self._notices.note_update(scalars)
        self._health.note_update(scalars)

    def _send_weights(self) -> None:
        unit = reward_unit(self._settings, self.ingest.largest_reward)
        signal = self.ingest.rules.signal() | {"reward_unit": unit}
        self._publisher.send_weights(self.ingest.steps, signal, self.dqn.weights)

    def report(self, is_last: bool = False, waits: bool = False) -> None:
        self._publisher.send_status(status := self.status(), waits)
        self._evaluations.is_idle()  # This raises the error of a write that has failed.
        while self._publisher.mail:
            match self._publisher.mail.popleft():
                case str(cause):
                    self._notices.note_env_error(cause)
                case Infos(numbers=numbers):
                    self._charts.note_infos(numbers)
                case Clip(steps=steps, gif=gif):
                    self._charts.board.add_picture(steps, "eval/clip", gif)
                case EvaluationResult() as result if self._evaluations.settle(result):
                    self._eval_score, self._eval_steps = result.mean_score, result.steps
                    self._charts.board.add_evaluation(result)
        if self._chart_timer.is_due() or is_last:
            self._charts.report(
                with_actors(status, self._publisher.actors),
                is_last,
                lambda: self._health.action_shares() | self._trainer.diagnostics(),
            )
            self._saver.note_status(status.at_rest("killed"))


def _last_report(folder: RunFolder, counters: dict[str, Any], steps: int) -> Status:
    """The status file can be later than the checkpoint, as it is after a run's last evaluation."""
    saved_steps = counters.get("ingest", {}).get("steps", 0)
    with suppress(QfleetError):
        if saved_steps <= (status := saved_status(folder)).steps <= steps:
            return status
    return Status(**{key: counters[key] for key in counters.keys() & _SAVED_COUNTERS})
