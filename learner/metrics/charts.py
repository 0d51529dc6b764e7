"""What TensorBoard shows. Every curve runs over agent steps."""

import heapq
from collections import defaultdict
from collections.abc import Callable
from statistics import fmean

import numpy as np
from torch.utils.tensorboard import summary

from qfleet.core import Settings
from qfleet.core.config import to_toml
from qfleet.core.run_folder import RunFolder
from qfleet.core.schedules import scheduled_scalars
from qfleet.core.status import Status
from qfleet.exploration.pictures import NovelFrame, Novelty, Places, heat_map, novel_frames_picture
from qfleet.replay.segment import Segment

from .board import Board

LAYOUT = {
    "1 Scores": {
        "Training games": "charts/episodic_return",
        "Evaluation": "eval/score",
        "Game length": "charts/episodic_length",
    },
    "2 Learning": {
        "Loss": "losses/td_loss",
        "Q-values": "losses/q_values",
        "Epsilon": "charts/epsilon",
        "Q against the return that was got": "eval/(q_value|discounted_return)",
        "Shares of the actions": "actions/.*",
        "Action gap": "diagnostics/action_gap",
        "Share of dormant units": "diagnostics/dormant_share",
        "Age of the samples, in steps": "diagnostics/sample_age_steps",
    },
    "3 Exploration": {
        "Bonus": "bonus/mean",
        "Pseudo-count": "bonus/median_pseudo_count",
        "Explorers' games": "explorers/episodic_return",
        "Novelty Q-values": "losses/novelty_q_values",
        "Rooms reached": "exploration/rooms",
        "Places visited": "exploration/places",
    },
    "4 Fleet": {
        "Steps a second": "charts/SPS",
        "Samples a second": "charts/samples_per_second",
        "Actors": "fleet/actors",
        "Policy lag in steps": "fleet/policy_lag_steps",
        "Actors' share of time busy": "fleet/actors_busy_share",
        "Learner's share of time busy": "fleet/learner_busy_share",
    },
    "5 Replay": {"Steps": "replay/steps", "Megabytes": "replay/megabytes"},
}

# Points are at least this share of the run so far apart, so the files grow with its logarithm.
REPORT_SPACING = 1e-4
EPISODE_SPACING = 1e-5
PICTURE_SPACING = 0.05
LEAST_STEPS_BETWEEN_PICTURES = 10_000
NOVEL_FRAMES_SHOWN = 6
# Shorter episodes share a point, since writing one costs more than playing them.
LEAST_STEPS_OF_A_POINT = 100


class Charts:
    def __init__(self, folder: RunFolder, settings: Settings, steps: int, places: Places) -> None:
        self._settings, self._places = settings, places
        # Points past the resumed step would make curves run backwards. A fresh run purges too,
        # because TensorBoard ignores the first purge that it meets.
        self.board = Board(folder, settings, purge_step=steps + 1 if steps else 0)
        self._since_report: dict[str, list[float]] = defaultdict(list)
        self._reported_steps = self._pictured_steps = steps
        self._novel_frames: list[NovelFrame] = []
        self._unplotted_episodes: dict[str, list[tuple[float, int]]] = defaultdict(list)
        self._plotted_steps: dict[str, int] = defaultdict(int)
        if not steps:
            layout = {
                group: {title: ["Multiline", [f"{tags}$"]] for title, tags in charts.items()}
                for group, charts in LAYOUT.items()
            }
            self.board.add(0, summary.custom_scalars(layout))  # type: ignore[no-untyped-call]
        text = f"```toml\n{to_toml(settings)}```"
        self.board.add(steps, summary.text("settings", text))  # type: ignore[no-untyped-call]
        self.board.flush()

    def note_arrival(self, steps: int, segment: Segment, novelty: Novelty | None) -> None:
        for tag, values in novelty.scalars.items() if novelty else ():
            self._since_report[tag] += values
        if novelty and novelty.most_novel:
            candidates = [*self._novel_frames, novelty.most_novel]
            self._novel_frames = heapq.nsmallest(
                NOVEL_FRAMES_SHOWN, candidates, lambda it: it.pseudo_count
            )
        if segment.ends_episode:
            group = "explorers" if segment.tag else "charts"
            episodes = self._unplotted_episodes[group]
            episodes.append((segment.episode_score, segment.episode_steps))
            is_apart = steps - self._plotted_steps[group] >= int(steps * EPISODE_SPACING)
            if is_apart and sum(length for _, length in episodes) >= LEAST_STEPS_OF_A_POINT:
                score, length = np.mean(self._unplotted_episodes.pop(group), axis=0)
                scalars = {f"{group}/episodic_return": score, f"{group}/episodic_length": length}
                self.board.add_scalars(steps, scalars)
                self._plotted_steps[group] = steps

    def note_update(self, scalars: dict[str, float]) -> None:
        for name, value in scalars.items():
            if np.isfinite(value):
                self._since_report[f"losses/{name}"].append(value)

    def note_infos(self, numbers: dict[str, list[float]]) -> None:
        for key, values in numbers.items():
            self._since_report[f"info/{key}"] += values

    def report(
        self, status: Status, is_last: bool, diagnostics: Callable[[], dict[str, float]]
    ) -> None:
        if status.steps - self._reported_steps <= (0 if is_last else status.steps * REPORT_SPACING):
            return
        self._reported_steps = status.steps
        scalars = scheduled_scalars(self._settings, status.steps) | diagnostics()
        scalars |= {
            "charts/SPS": status.steps_per_second,
            "charts/samples_per_second": status.samples_per_second,
            "replay/steps": status.replay_steps,
            "replay/megabytes": status.replay_bytes / 1e6,
            "fleet/actors": status.actors_running,
            "fleet/policy_lag_steps": status.policy_lag_steps,
            "fleet/actors_busy_share": status.actors_busy_share,
            "fleet/learner_busy_share": status.learner_busy_share,
        }
        if status.places:
            scalars |= {"exploration/rooms": status.rooms, "exploration/places": status.places}
        if is_last:  # The actors may have left.
            scalars = {tag: value for tag, value in scalars.items() if "fleet/" not in tag}
        for tag, values in self._since_report.items():
            scalars[tag] = np.median(values) if tag.startswith("bonus/median") else fmean(values)
        self._since_report.clear()
        self.board.add_scalars(status.steps, scalars)
        spacing_steps = max(LEAST_STEPS_BETWEEN_PICTURES, status.steps * PICTURE_SPACING)
        if is_last or status.steps - self._pictured_steps >= spacing_steps:
            self._draw_pictures(status.steps)
        self.board.flush()

    def _draw_pictures(self, steps: int) -> None:
        pictures = {}
        if self._novel_frames:
            pictures["exploration/most_novel_frames"] = novel_frames_picture(self._novel_frames)
        if self._places:
            pictures["exploration/heat_map"] = heat_map(**self._places.get_state())
        for tag, pixels in pictures.items():
            self.board.add(steps, summary.image(tag, pixels, dataformats="HWC"))  # type: ignore[no-untyped-call]
        self._pictured_steps, self._novel_frames = steps, []
