"""How a run is doing: what `qfleet status` shows."""

from typing import Literal

from pydantic import BaseModel, ValidationError

from .errors import QfleetError
from .run_folder import FORMAT_VERSION, RunFolder, check_format, write_atomically

# While more than these wait for the evaluator, so do the actors, which keeps a run's end near.
MOST_DUE_EVALUATIONS = 4

type State = Literal[
    "starting",
    "warming up",
    "training",
    "waiting",
    "paused",
    "stopping",
    "evaluating",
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
    earlier_score: tuple[int, float] | None = None
    """A step about a quarter of the run back, and the score of that time."""
    loss: float | None = None
    q_value: float | None = None
    epsilon: float | None = None
    diagnosis: str = ""
    """The likely cause, if the run does not seem to learn."""
    eval_score: float | None = None
    eval_steps: int | None = None
    evaluations_due: int = 0
    env_errors: int = 0
    """Episodes lost because the environment raised, or gave a number that is not finite."""
    bottleneck: Literal["actors", "learner", "redis", "none"] = "none"
    advice: str = ""
    learner_busy_share: float = 0.0
    actors_busy_share: float = 0.0
    actors_wanted: int = 0
    actors_running: int = 0
    actor_pids: list[int] = []
    actor_hosts: list[str] = []
    policy_lag_steps: int = 0
    learner_pid: int | None = None
    replay_steps: int = 0
    replay_bytes: int = 0
    replay_is_at_byte_limit: bool = False
    gpu_frames_share: float | None = None
    """How much of the replay has its frames on the GPU, if the learner has one."""
    tensorboard: str | None = None
    """A live run's link. It holds a secret, so it is never saved."""
    places: int = 0
    rooms: int = 0

    def at_rest(self, state: State) -> "Status":
        """What stays true once the processes are gone."""
        lasting = {"steps", "updates", "samples", "episodes", "seconds", "score", "eval_score"}
        lasting |= {"eval_steps", "replay_steps", "replay_bytes", "replay_is_at_byte_limit"}
        lasting |= {"places", "rooms", "env_errors"}
        lasting |= {"earlier_score", "loss", "q_value", "epsilon", "diagnosis"}
        return Status(state=state, **self.model_dump(include=lasting))


def write_status(folder: RunFolder, status: Status) -> None:
    write_atomically(folder.status, status.model_dump_json(indent=2).encode())


def saved_status(folder: RunFolder) -> Status:
    """The status of a run that is not live. It says "killed" until a clean end."""
    if not folder.status.exists():
        return Status(state="killed")
    try:
        status = Status.model_validate_json(folder.status.read_bytes())
    except ValidationError:
        raise QfleetError(f"{folder.status} is damaged; resuming the run rewrites it") from None
    check_format(status.format_version, folder.status)
    return status
