"""How a run is doing: what `qfleet status` shows."""

from typing import Literal, TypeAlias

from pydantic import BaseModel

from .run_folder import FORMAT_VERSION

State: TypeAlias = Literal[
    "starting",
    "warming up",
    "training",
    "paused",
    "stopping",
    "stopped",
    "finished",
    "failed",
    "killed",
]


class Status(BaseModel):
    format_version: int = FORMAT_VERSION
    state: State = "starting"
    steps: int = 0
    updates: int = 0
    samples: int = 0
    episodes: int = 0
    seconds: float = 0.0
    steps_per_second: float = 0.0
    samples_per_second: float = 0.0
    score: float | None = None
    eval_score: float | None = None
    eval_steps: int | None = None
    bottleneck: Literal["actors", "learner", "none"] = "none"
    learner_busy_share: float = 0.0
    actors_busy_share: float = 0.0
    actors_wanted: int = 0
    actors_running: int = 0
    actor_pids: list[int] = []
    learner_pid: int | None = None
    replay_steps: int = 0
    replay_bytes: int = 0

    def at_rest(self, state: State) -> "Status":
        """What stays true once the processes are gone."""
        lasting = {"steps", "updates", "samples", "episodes", "seconds", "score", "eval_score"}
        lasting |= {"eval_steps", "replay_steps", "replay_bytes"}
        return Status(state=state, **self.model_dump(include=lasting))
