"""Every setting of a run. Each is a flag and a TOML key; the defaults are the `quick` preset."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Annotated, Literal, Self, TypeAlias

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.fields import FieldInfo

_SUFFIXES = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9}


def _parse_count(value: object) -> int:
    text = str(value).strip().lower().replace("_", "")
    if match := re.fullmatch(r"([+-]?\d{1,20}(?:\.\d*)?(?:e[+-]?\d{1,2})?)([kmg]?)", text):
        number = Decimal(match[1]) * _SUFFIXES[match[2]]
        if number == int(number):
            return int(number)
    raise ValueError("should be a whole number, such as 50000, 50_000, 5e4 or 50k")


def _refuse_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number")
    return value


Count: TypeAlias = Annotated[int, Field(le=10**15), BeforeValidator(_parse_count)]
Number: TypeAlias = Annotated[float, BeforeValidator(_refuse_boolean)]
Protocol: TypeAlias = Literal["sticky", "classic"]

MAX_ACTORS = 4096


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )


class EpsilonSettings(Section):
    schedule: Literal["anneal", "ladder"] = "anneal"
    """One epsilon that falls over time, or a fixed 0.4^(1 + 7i/(N-1)) for game i of N."""
    end: Number = Field(0.01, ge=0, le=1)
    """Where the annealed epsilon ends; it starts at 1."""
    anneal_steps: Count = Field(30_000, ge=1)
    """Steps after the warm-up over which it falls."""


class NetworkSettings(Section):
    torso: Literal["small", "nature"] = "small"
    """A small network that is fast on a CPU, or that of Mnih et al. 2015."""
    dueling: bool = True
    """Learn Q as a state value plus advantages."""
    normalize: bool = True
    """Subtract the warm-up's mean frame from the input, and use LayerNorm on the hidden layer."""


class LearnerSettings(Section):
    batch_size: Count = Field(128, ge=1, le=16_384)
    """Samples in an update."""
    learning_rate: Number = Field(1e-3, gt=0)
    """The optimiser's step size at the start."""
    final_learning_rate_share: Number = Field(1.0, gt=0, le=1)
    """The share of it that is left after the decay."""
    decay_steps: Count = Field(500_000, ge=1)
    """Steps over which the learning rate falls, in a straight line."""
    optimizer: Literal["adam", "soap"] = "soap"
    """Adam, or Adam in each layer's eigenbasis (Vyas et al. 2024)."""
    double: bool = True
    """Double DQN: the online network picks the next action and the target network values it."""
    shift_pixels: Count = Field(2, ge=0, le=20)
    """Largest random shift of a training input, in the network's pixels. 0 turns it off."""
    target_sync_updates: Count = Field(100, ge=1)
    """Updates between copies of the online network to the target network."""
    publish_updates: Count = Field(16, ge=1)
    """Updates between new weights for the actors."""
    threads: Count | None = Field(None, ge=1, le=1024)
    """PyTorch's CPU threads. Unless given, up to 4 of the cores that the actors leave."""


class ReplaySettings(Section):
    capacity: Count = Field(200_000, ge=1)
    """Most steps kept; the oldest go first."""
    min_steps: Count = Field(5_000, ge=1)
    """Warm-up: steps of random play before the first update."""
    max_bytes: Count | None = Field(None, ge=10**6)
    """Most bytes kept in Redis. Unless given, half of the machine's memory."""
    ratio: Number = Field(8.0, ge=0, le=10_000)
    """Samples trained for each step played; the side that is ahead waits. 0 turns that off."""
    priority_exponent: Number = Field(0.6, ge=0, le=1)
    """A step is drawn in proportion to its TD error to this power. 0 is uniform replay."""
    importance_exponent: Number = Field(0.5, ge=0, le=1)
    """How much of the priorities' bias the loss corrects."""
    segment_steps: Count = Field(64, ge=1, le=1024)
    """Steps of one game that an actor sends together."""


class BonusSettings(Section):
    beta: Number = Field(0.05, ge=0, le=100)
    """A step's bonus is beta / sqrt(pseudo-count + 0.01). 0 turns it off."""
    head: Literal["separate", "shared"] = "separate"
    """Learn the bonus in a value head of its own, or add it to the reward as in the paper."""
    loss_weight: Number = Field(0.1, gt=0, le=100)
    """The separate head's weight in the loss and in priorities; the score head's is 1."""

    @property
    def has_own_head(self) -> bool:
        return self.beta > 0 and self.head == "separate"


class EvalSettings(Section):
    every_steps: Count = Field(100_000, ge=0)
    """Steps between evaluations during training. 0 turns them off."""
    episodes: Count = Field(3, ge=1, le=10_000)
    """Games in each of them."""
    epsilon: Number = Field(0.001, ge=0, le=1)
    """Chance of a random action in any evaluation."""


class Settings(Section):
    env: str
    """The game."""
    preset: Literal["quick", "fleet"] = "quick"
    """The recipe that other settings start from. Unless given, fleet with CUDA and else quick."""
    protocol: Protocol = "sticky"
    """sticky: actions repeat with probability 0.25. classic: up to 30 no-ops at the start."""
    steps: Count = Field(10_000_000, ge=1)
    """The run's total of agent steps, 4 frames each."""
    minutes: Number | None = Field(None, gt=0)
    """Save and stop after this long. It bounds one invocation and is not saved."""
    actors: Count | None = Field(None, ge=1, le=MAX_ACTORS)
    """Actor processes. Unless given, the preset picks from the number of cores."""
    seed: Count = Field(0, ge=0)
    """Seeds the network, the games and the sampling."""
    device: str = Field("auto", pattern=r"^(auto|cpu|cuda(:(0|[1-9][0-9]?))?)$")
    """The learner's device: auto, cpu, cuda or cuda:N."""
    sync: bool = False
    """Run everything in one process, without Ray: debuggable, and repeatable on a CPU."""
    tensorboard: bool = True
    """Serve TensorBoard on 127.0.0.1. Its files are written either way."""
    games: Count = Field(16, ge=1, le=16_384)
    """Games in flight, shared out among the actors; each actor has at least one."""
    gamma: Number = Field(0.97, ge=0, le=1)
    """The discount."""
    n_steps: Count = Field(5, ge=1, le=100)
    """Rewards summed before the target bootstraps."""
    checkpoint_minutes: Number = Field(5.0, gt=0)
    """Time between checkpoints."""
    epsilon: EpsilonSettings = EpsilonSettings()
    network: NetworkSettings = NetworkSettings()
    learner: LearnerSettings = LearnerSettings()
    replay: ReplaySettings = ReplaySettings()
    bonus: BonusSettings = BonusSettings()
    eval: EvalSettings = EvalSettings()

    @property
    def heads(self) -> int:
        """Value heads: one for score, and perhaps one for novelty."""
        return 2 if self.bonus.has_own_head else 1

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        replay = self.replay
        if replay.min_steps > replay.capacity:
            raise ValueError(
                f"replay.min-steps ({replay.min_steps:,}) is larger than "
                f"replay.capacity ({replay.capacity:,}), so the warm-up would never end"
            )
        if replay.segment_steps < self.n_steps:
            raise ValueError(f"replay.segment-steps should be at least n-steps ({self.n_steps})")
        if replay.capacity < (longest := replay.segment_steps + self.n_steps):
            raise ValueError(f"replay.capacity should hold at least one segment ({longest} steps)")
        return self


def all_fields(section: type[Section] = Settings) -> Iterator[tuple[str, FieldInfo]]:
    """Each setting under the name that users write, such as `replay.min-steps`."""
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            for key, inner in all_fields(type(field.default)):
                yield f"{name}.{key}", inner
        else:
            yield name.replace("_", "-"), field
