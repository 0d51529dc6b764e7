"""The Redis channel for small messages between commands, supervisor, learner and actors."""

from typing import Literal, TypeAlias

from pydantic import BaseModel

from ..agent.status import Status
from .connection import Address

HEARTBEAT_EXPIRY_SECONDS = 30

Order: TypeAlias = Literal[
    "actors_wanted", "fleet_size", "step_limit", "stop_requested", "stop_actors", "stop_learner"
]


class Orders(BaseModel):
    actors_wanted: int = 0
    """Set by `qfleet scale`."""
    fleet_size: int = 0
    """Set by the supervisor: as many of the wanted actors as there is room for."""
    step_limit: int = 0
    """Set by the learner: actors wait while the run has this many steps."""
    stop_requested: bool = False
    """Set by `qfleet stop`. The supervisor then stops the actors, and after them the learner."""
    stop_actors: bool = False
    stop_learner: bool = False


class Heartbeat(BaseModel):
    pid: int
    busy_share: float


class Evaluation(BaseModel):
    steps: int
    scores: list[float]


class Control:
    def __init__(self, address: Address, timeout_seconds: float | None = None) -> None:
        self._redis = address.connect(timeout_seconds)
        self._prefix = address.prefix

    def orders(self) -> Orders:
        fields = self._redis.hgetall(f"{self._prefix}orders")
        return Orders.model_validate({name.decode(): int(value) for name, value in fields.items()})

    def order(self, name: Order, value: int = 1) -> None:
        self._redis.hset(f"{self._prefix}orders", name, value)

    def beat(self, slot: int, heartbeat: Heartbeat) -> None:
        self._redis.set(
            f"{self._prefix}actor:{slot}", heartbeat.model_dump_json(), ex=HEARTBEAT_EXPIRY_SECONDS
        )

    def forget_actor(self, slot: int) -> None:
        self._redis.delete(f"{self._prefix}actor:{slot}")

    def heartbeats(self) -> list[Heartbeat]:
        keys = [f"{self._prefix}actor:{slot}" for slot in range(self.orders().fleet_size)]
        return [Heartbeat.model_validate_json(beat) for beat in self._redis.mget(keys) if beat]

    def send_evaluation(self, evaluation: Evaluation) -> None:
        self._redis.rpush(f"{self._prefix}evaluations", evaluation.model_dump_json())

    def take_evaluations(self) -> list[Evaluation]:
        taken = self._redis.lpop(f"{self._prefix}evaluations", 100) or []
        return [Evaluation.model_validate_json(evaluation) for evaluation in taken]

    def publish_status(self, status: Status) -> None:
        self._redis.set(f"{self._prefix}status", status.model_dump_json())

    def status(self) -> Status:
        """The learner's last report, with the fleet as it is now."""
        published = self._redis.get(f"{self._prefix}status")
        status = Status.model_validate_json(published) if published else Status()
        orders, heartbeats = self.orders(), self.heartbeats()
        status.actors_wanted = orders.actors_wanted
        status.actors_running = len(heartbeats)
        status.actor_pids = [heartbeat.pid for heartbeat in heartbeats]
        status.actors_busy_share = sum(b.busy_share for b in heartbeats) / max(1, len(heartbeats))
        if orders.stop_requested or orders.stop_actors:
            status.state = "stopping"
        elif orders.actors_wanted == 0:
            status.state = "paused"
        learner_is_slower = status.learner_busy_share > status.actors_busy_share
        is_learning = status.state == "training" and heartbeats
        status.bottleneck = "learner" if is_learning and learner_is_slower else "actors"
        return status
