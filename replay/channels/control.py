"""The Redis channel for small messages between the actors, their keeper and the learner."""

from statistics import fmean
from typing import NamedTuple

from pydantic import BaseModel

from qfleet.core.status import Status

from .connection import Address, DataLost

_STATUS_EXPIRY_SECONDS = 15
_FLEET_SIZE = "fleet-size"


class Assignment(NamedTuple):
    slot: int
    fleet_size: int


class Heartbeat(BaseModel):
    serial: int
    host: str
    pid: int
    slot: int | None
    """The evaluator has none."""
    busy_share: float
    steps_played: int
    policy_lag_steps: int
    """The run's steps between the publishing of its weights and its last use of them."""
    is_starting: bool
    """It is starting games, which may take minutes."""
    longest_call_seconds: float
    """The longest that its simulator has taken for a step or a reset."""


class EvaluationResult(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    steps: int
    scores: list[float]
    png: bytes | None = None
    """In a grid world, a picture of the values and the policy."""

    @property
    def mean_score(self) -> float:
        return fmean(self.scores)


class Clip(BaseModel, ser_json_bytes="base64", val_json_bytes="base64"):
    steps: int
    gif: bytes


class Control:
    def __init__(self, address: Address, timeout_seconds: float = 5) -> None:
        self._redis = address.connect(timeout_seconds)
        self._assignments = f"{address.prefix}seats"
        self._heartbeats = f"{address.prefix}heartbeats"
        self._evaluations = f"{address.prefix}evaluations"
        self._due_evaluations = f"{address.prefix}due-evaluations"
        self._env_errors = f"{address.prefix}env-errors"
        self._clip = f"{address.prefix}clip"
        self._status = f"{address.prefix}status"

    def assign_actors(self, names: list[str]) -> None:
        """Give each actor its slot. One left out ends, even if it was given up for dead."""
        slots = {name: slot for slot, name in enumerate(names)} | {_FLEET_SIZE: len(names)}
        self._redis.pipeline().delete(self._assignments).hset(
            self._assignments, mapping=slots
        ).execute()

    def assignment(self, name: str) -> Assignment | None:
        slot, fleet_size = self._redis.hmget(self._assignments, name, _FLEET_SIZE)
        if fleet_size is None:
            raise DataLost("the actors have not been seated")
        return None if slot is None else Assignment(int(slot), int(fleet_size))

    def fleet_size(self) -> int:
        return int(self._redis.hget(self._assignments, _FLEET_SIZE) or 0)

    def is_fleet_empty(self) -> bool:
        """The run is paused or ending, which a Redis that has lost its seats does not show."""
        return bool(self._redis.hget(self._assignments, _FLEET_SIZE) == b"0")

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

    def send_env_errors(self, causes: list[str]) -> None:
        self._redis.rpush(self._env_errors, *causes)

    def take_env_errors(self) -> list[str]:
        pipeline = self._redis.pipeline().lrange(self._env_errors, 0, -1).delete(self._env_errors)
        return [cause.decode() for cause in pipeline.execute()[0]]

    def request_evaluation(self, steps: int, safetensors: bytes) -> None:
        self._redis.hset(self._due_evaluations, steps, safetensors)

    def next_due_evaluation(self) -> tuple[int, bytes] | None:
        """The steps and the weights of the oldest. It stays due until its result is sent."""
        steps = min(map(int, self._redis.hkeys(self._due_evaluations)), default=None)
        if steps is None or not (weights := self._redis.hget(self._due_evaluations, steps)):
            return None
        return steps, weights

    def send_evaluation(self, evaluation: EvaluationResult) -> None:
        pipeline = self._redis.pipeline().hdel(self._due_evaluations, evaluation.steps)
        pipeline.hset(self._evaluations, evaluation.steps, evaluation.model_dump_json()).execute()

    def take_evaluations(self) -> list[EvaluationResult]:
        pipeline = self._redis.pipeline().hvals(self._evaluations).delete(self._evaluations)
        evaluations = map(EvaluationResult.model_validate_json, pipeline.execute()[0])
        return sorted(evaluations, key=lambda evaluation: evaluation.steps)

    def send_clip(self, clip: Clip) -> None:
        self._redis.set(self._clip, clip.model_dump_json())

    def take_clip(self) -> Clip | None:
        encoded = self._redis.pipeline().get(self._clip).delete(self._clip).execute()[0]
        return Clip.model_validate_json(encoded) if encoded else None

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
