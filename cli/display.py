"""A run's status, for people."""

import logging
import os
from datetime import timedelta

from rich.console import Console
from rich.live import Live
from rich.table import Table

from qfleet.core.meters import Timer
from qfleet.core.status import Status

# Paths and messages are shown as they are, never read as markup.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)

_AT_BYTE_LIMIT = " (cut short by replay.max-bytes)"


class ConsoleHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING or console.is_terminal:
            console.print(record.getMessage())
        else:
            Console(stderr=True).out(record.getMessage(), highlight=False)


class Progress:
    """A table that updates in place on a terminal, and a line every 10 seconds anywhere else."""

    def __init__(self) -> None:
        # Refreshing only when told, and leaving the streams alone, keeps a debugger usable.
        self.live = Live(
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._line_timer = Timer(period_seconds=10)
        self._state, self._said = "", {""}

    def show(self, status: Status) -> None:
        if console.is_interactive:
            self.live.start()
            self.live.update(status_table(status), refresh=True)
        elif self._line_timer.is_due() or (status.state == "evaluating" != self._state):
            console.print(
                f"{clock(status.seconds)}  {status.state}  {status.steps:,} steps "
                f"({status.steps_per_second:,.0f}/s)  {status.updates:,} updates  "
                f"score {optional_score_text(status.score)}  eval {_evaluation(status)}  "
                f"actors {status.actors_running}/{status.actors_wanted}  {_learning(status)}"
                + status.replay_is_at_byte_limit
                * f"  replay {status.replay_steps:,}{_AT_BYTE_LIMIT}"
                + bool(status.env_errors) * f"  environment errors {status.env_errors:,}"
                + (status.state == "evaluating") * f"  {status.advice}"
            )
        if (
            not console.is_interactive
            and (kind := status.diagnosis.partition(":")[0]) not in self._said
        ):
            console.print(status.diagnosis)
            self._said.add(kind)
        self._state = status.state


def status_table(status: Status) -> Table:
    is_live = status.bottleneck != "none"
    rows = {
        "state": f"{status.state}, after {clock(status.seconds)}",
        "steps": f"{status.steps:,}" + is_live * f" ({status.steps_per_second:,.0f} a second)",
        "updates": f"{status.updates:,}"
        + is_live * f" ({status.samples_per_second:,.0f} samples a second)",
        "score": f"{optional_score_text(status.score)} in recent training games{_trend(status)}",
        "learning": _learning(status) or "-",
        "evaluation": _evaluation(status),
        "replay": f"{status.replay_steps:,} steps, {status.replay_bytes / 1e6:,.1f} MB"
        + status.replay_is_at_byte_limit * _AT_BYTE_LIMIT,
    }
    if status.gpu_frames_share is not None and status.gpu_frames_share < 1:
        rows["frames"] = (
            f"no longer fit on the GPU: it holds {int(100 * status.gpu_frames_share)}%, "
            "and the rest come more slowly from Redis"
        )
    if status.env_errors:
        rows["errors"] = f"{status.env_errors:,} of the environment, each of which lost an episode"
    if status.places:
        rooms = f"{status.rooms} room{'s' * (status.rooms > 1)}"
        rows["explored"] = f"{status.places:,} places in {rooms}"
    if is_live:
        rows["actors"] = f"{status.actors_running} running, {status.actors_wanted} wanted"
        rows["policy lag"] = f"{status.policy_lag_steps:,} steps"
        rows["bottleneck"] = status.bottleneck
        if status.bottleneck == "learner" and status.learner_pid is None:
            rows["bottleneck"] = "learner (it is starting, or paused)"
    if status.diagnosis:
        rows["diagnosis"] = status.diagnosis
    if status.advice:
        rows["progress" if status.state == "evaluating" else "advice"] = status.advice
    if status.tensorboard:
        rows["TensorBoard"] = status.tensorboard
    return pairs_table(rows)


def pairs_table(rows: dict[str, str]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for row in rows.items():
        table.add_row(*row)
    return table


def score_text(score: float) -> str:
    if 0 < abs(score) < 0.1:
        return f"{score:.2g}"
    return f"{score:,.{2 if abs(score) < 10 else 1}f}"


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


def program_name() -> str:
    return os.environ.get("QFLEET_PROGRAM", "qfleet")


def _trend(status: Status) -> str:
    if status.earlier_score is None:
        return ""
    steps, score = status.earlier_score
    return f"; it was {score_text(score)} at step {steps:,}"


def _learning(status: Status) -> str:
    values = {"loss": status.loss, "Q": status.q_value, "epsilon": status.epsilon}
    return ", ".join(f"{name} {it:.3g}" for name, it in values.items() if it is not None)


def _evaluation(status: Status) -> str:
    return (
        f"{optional_score_text(status.eval_score)} at step {status.eval_steps:,}"
        if status.eval_steps
        else "-"
    )


def optional_score_text(score: float | None) -> str:
    return "-" if score is None else score_text(score)
