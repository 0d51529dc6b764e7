"""The Redis channel for small messages between the actors, their pool and the learner."""

from statistics import fmean
from typing import NamedTuple

import safetensors.numpy
from pydantic import BaseModel, TypeAdapter

from qfleet.core import Array
from qfleet.core.status import Status

from .connection import Address, DataLost

_STATUS_EXPIRY_SECONDS = 15
_FLEET_SIZE = "fleet-size"


class Assignment(NamedTuple):
    slot: int
    fleet_size: int


class Heartbeat(BaseModel):
    host: str
    pid: int
    serial: int = 0
    slot: int | None = None
    """The evaluator has none."""
    busy_share: float = 0
    steps_played: int = 0
    policy_lag_steps: int = 0
    """The run's steps between the publishing of its weights and its last use of them."""
    is_starting: bool = False
    """It is starting environments, which may take minutes."""
    longest_call_seconds: float = 0
    """The longest that its simulator has taken for a step or a reset."""


class EvaluationResult(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    steps: int
    scores: list[float]
    lengths: list[int]
    truncated: list[bool]
    scalars: dict[str, float] = {}
    png: bytes | None = None
    """In a grid world, a picture of the values and the policy."""

    @property
    def mean_score(self) -> float:
        return fmean(self.scores)


class Clip(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    steps: int
    gif: bytes


class Infos(BaseModel):
    numbers: dict[str, list[float]]
    """By key, the last that each of some episodes had in its `info`."""


# What actors and the evaluator send the learner. A text is the cause of an environment's error.
type Message = EvaluationResult | Clip | Infos | str
_MESSAGE = TypeAdapter[Message](Message)


class Control:
    def __init__(self, address: Address, timeout_seconds: float = 5) -> None:
        self._redis = address.connect(timeout_seconds)
        self._slots = f"{address.prefix}slots"
        self._heartbeats = f"{address.prefix}heartbeats"
        self._due_evaluations = f"{address.prefix}due-evaluations"
        self._mail = f"{address.prefix}mail"
        self._status = f"{address.prefix}status"

    def assign_actors(self, names: list[str]) -> None:
        """Give each actor its slot. One left out ends, even if it was given up for dead."""
        slots = {name: slot for slot, name in enumerate(names)} | {_FLEET_SIZE: len(names)}
        self._redis.pipeline().delete(self._slots).hset(self._slots, mapping=slots).execute()

    def assignment(self, name: str) -> Assignment | None:
        slot, fleet_size = self._redis.hmget(self._slots, name, _FLEET_SIZE)
        if fleet_size is None:
            raise DataLost("the actors have not been given their slots")
        return None if slot is None else Assignment(int(slot), int(fleet_size))

    def fleet_size(self) -> int:
        return int(self._redis.hget(self._slots, _FLEET_SIZE) or 0)

    def is_fleet_empty(self) -> bool:
        """The run is paused or ending, which a Redis that has lost its slots does not show."""
        return bool(self._redis.hget(self._slots, _FLEET_SIZE) == b"0")

    def beat(self, name: str, heartbeat: Heartbeat) -> None:
        self._redis.hset(self._heartbeats, name, heartbeat.model_dump_json())

    def forget(self, name: str) -> None:
        self._redis.hdel(self._heartbeats, name)

    def heartbeats(self) -> dict[str, Heartbeat]:
        beats = self._redis.hgetall(self._heartbeats)
        return {name.decode(): Heartbeat.model_validate_json(beat) for name, beat in beats.items()}

    def actors(self) -> list[Heartbeat]:
        beats = [beat for beat in self.heartbeats().values() if beat.slot is not None]
        return sorted(beats, key=lambda beat: beat.slot or 0)

    def has_evaluator(self) -> bool:
        return any(beat.slot is None for beat in self.heartbeats().values())

    def send(self, *messages: Message) -> None:
        """An evaluation is due no more once its result is sent."""
        pipeline = self._redis.pipeline().rpush(self._mail, *map(_MESSAGE.dump_json, messages))
        for result in (it for it in messages if isinstance(it, EvaluationResult)):
            pipeline.hdel(self._due_evaluations, result.steps)
        pipeline.execute()

    def take_mail(self) -> list[Message]:
        pipeline = self._redis.pipeline().lrange(self._mail, 0, -1).delete(self._mail)
        return list(map(_MESSAGE.validate_json, pipeline.execute()[0]))

    def request_evaluation(self, steps: int, policy: dict[str, Array]) -> None:
        self._redis.hset(self._due_evaluations, steps, safetensors.numpy.save(policy))

    def next_due_evaluation(self) -> tuple[int, bytes] | None:
        """The steps and the weights of the oldest."""
        steps = min(map(int, self._redis.hkeys(self._due_evaluations)), default=None)
        if steps is None or not (weights := self._redis.hget(self._due_evaluations, steps)):
            return None
        return steps, weights

    def publish_status(self, status: Status) -> None:
        self._redis.set(self._status, status.model_dump_json(), ex=_STATUS_EXPIRY_SECONDS)

    def withdraw_status(self) -> None:
        self._redis.delete(self._status)

    def status(self, otherwise: Status) -> Status:
        """The learner's last report, unless it has fallen silent, with the actors as they are."""
        published, actors = self._redis.get(self._status), self.actors()
        reported = Status.model_validate_json(published) if published else otherwise
        status = with_actors(reported, actors)
        learner_is_slower = status.learner_busy_share > status.actors_busy_share
        is_learning = status.state == "training" and actors
        learner_limits = not published or (is_learning and learner_is_slower)
        status.bottleneck = "learner" if learner_limits else "actors"
        return status


def with_actors(reported: Status, actors: list[Heartbeat]) -> Status:
    status, count = reported.model_copy(), max(1, len(actors))
    status.actors_running = len(actors)
    status.actor_pids = [beat.pid for beat in actors]
    status.actor_hosts = [beat.host for beat in actors]
    status.actors_busy_share = sum(beat.busy_share for beat in actors) / count
    status.policy_lag_steps = sum(beat.policy_lag_steps for beat in actors) // count
    return status
