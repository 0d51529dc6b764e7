"""All that the processes of a run need to know about it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from qfleet.core import Settings, Spaces
from qfleet.core.run_folder import RunFolder
from qfleet.core.user_code import UserCode
from qfleet.replay.channels import Address

SECONDS_OF_SILENCE = 30
SECONDS_TO_START = 180
# On top of those, it may take this many times as long as it has before.
_TIMES_THE_LONGEST = 2


class Endpoint(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


@dataclass(frozen=True)
class Connections:
    """How a run reaches past this machine. It is never saved, so no run folder can open a port."""

    listen: Endpoint | None = None
    redis: Address | None = None
    """The user's own server."""
    ray: str | None = None
    """The user's own cluster."""
    own_ip: str | None = None
    """Where actors on other machines find this one."""

    @property
    def is_cluster(self) -> bool:
        return bool(self.listen or self.ray)


@dataclass(frozen=True)
class Launch:
    settings: Settings
    folder: RunFolder
    connections: Connections
    is_resume: bool
    device: str
    spaces: Spaces
    code: UserCode
    learner_threads: int
    actors: int
    """How many to start with; with `listen`, how many slots this machine offers."""
    room_for_actors: int
    start_seconds: float
    """How long the environment took to start."""
    is_exclusive: bool
    """Only one copy of the environment can exist at a time."""
    init: Path | None = None
    """Where the first weights are, until the run has a checkpoint."""
    total_seconds: float | None = None
    """The training time, over all invocations, at which to stop."""
    address: Address = field(default_factory=lambda: Address(""))
    """That of the run's Redis, once the supervisor has one."""

    @property
    def has_evaluator(self) -> bool:
        return self.settings.eval.every_steps > 0 and not self.is_exclusive

    def patience_seconds(self, is_starting: bool, longest_call_seconds: float) -> float:
        """How long a simulator may take before it counts as hung."""
        longest_seconds = max(is_starting * self.start_seconds, longest_call_seconds)
        least_seconds = SECONDS_TO_START if is_starting else SECONDS_OF_SILENCE
        return least_seconds + _TIMES_THE_LONGEST * longest_seconds
