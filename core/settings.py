"""Every setting of a run. Each is a flag and a TOML key.

A run saved before a setting existed gets its default, so a new one's default must change nothing.

Plain dataclasses, so that the update needs nothing but PyTorch. `config.py` checks users' values.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import Field, dataclass, field, fields, is_dataclass, replace
from typing import Any, Literal

from .parts import LOSSES, REWARDS, TORSOS
from .presets import PRESETS

AtariProtocol = Literal["sticky", "classic"]

MAX_ACTORS = 4096
# Each keyword argument of the environment is a setting whose name begins so.
OPTION = "env-options."
# The value heads. The second exists only where the bonus has one of its own.
SCORE, NOVELTY = 0, 1


def setting(default: Any, description: str, choices: Iterable[str] = (), **limits: float) -> Any:
    metadata = {"description": description, "choices": choices, "limits": limits}
    return field(default=default, metadata=metadata)


def fixed(*arguments: Any, **options: Any) -> Any:
    """The stored network, optimiser, replay or counts would mean something else if it changed."""
    made = setting(*arguments, **options)
    return field(default=made.default, metadata=made.metadata | {"is_fixed": True})


@dataclass(frozen=True)
class EpsilonSettings:
    schedule: Literal["anneal", "ladder"] = setting(
        "anneal",
        "One epsilon that falls over time, or a fixed 0.4^(1 + 7i/(N-1)) for environment i of N.",
    )
    start: float = setting(1.0, "Where the annealed epsilon starts. With init, 0.3.", ge=0, le=1)
    end: float = setting(0.01, "Where it ends.", ge=0, le=1)
    anneal_steps: int = setting(30_000, "Steps after the warm-up over which it falls.", ge=1)


@dataclass(frozen=True)
class HorizonSettings:
    first_n_steps: int | None = fixed(
        None, "The n of the first steps' returns, which then moves to n-steps.", ge=1, le=100
    )
    first_gamma: float | None = fixed(
        None, "The first steps' discount, which then moves to gamma.", ge=0, lt=1
    )
    anneal_steps: int = fixed(1_000_000, "Steps over which both move.", ge=1)


@dataclass(frozen=True)
class NetworkSettings:
    torso: str = fixed(
        "small",
        "For pictures and boards: small and pooled are fast on a CPU, nature is that of Mnih et "
        "al. 2015, and impala needs a GPU. Otherwise: mlp, linear or table. Or your own, as "
        "module:name.",
        choices=TORSOS,
    )
    hidden_units: str | None = fixed(
        None, "The sizes of the dense hidden layers, such as 256,256. Unless given, the torso's."
    )
    table_rows: int = fixed(
        65_536, "The most states that a table takes, where they cannot be listed.", ge=1, le=2**20
    )
    module: str | None = fixed(None, "Your own whole Q-network, as module:function.")
    dueling: bool = fixed(True, "Learn Q as a state value plus advantages.")
    normalize: bool = fixed(
        True, "Centre inputs on the warm-up's mean, scale vectors by its spread, and use LayerNorm."
    )
    background: bool = fixed(
        False, "Centre images on the warm-up's median instead, which on a CPU is faster."
    )
    noisy: bool = fixed(False, "Explore by learned noise in the last two layers' weights.")
    atoms: int = fixed(
        1, "Above 1, learn each return's distribution over so many values.", ge=1, le=501
    )
    bins: int = fixed(
        1, "Above 1, learn the score's values as histograms of so many bins.", ge=1, le=501
    )
    quantiles: int = fixed(
        1, "Above 1, learn implicit quantiles of the return, so many at a time.", ge=1, le=256
    )
    min_value: float = fixed(-10.0, "The lowest atom or bin, unless values are scaled.")
    max_value: float = fixed(10.0, "The highest atom or bin, unless values are scaled.")
    scale_values: bool = fixed(
        False, "Scale the outputs to the returns, so that rewards of any size are learned alike."
    )
    mixed_precision: bool = setting(
        False, "The learner runs the torso in bfloat16, on a GPU that has it."
    )

    @property
    def support_size(self) -> int:
        return max(self.atoms, self.bins)

    @property
    def learns_distributions(self) -> bool:
        return self.atoms > 1 or self.quantiles > 1

    def atoms_by_head(self, heads: int) -> tuple[int, ...]:
        """How many outputs each head has for an action. Novelty needs no histogram."""
        return self.support_size, *[self.atoms] * (heads - 1)

    def hidden_sizes(self, *otherwise: int) -> list[int]:
        return list(map(int, self.hidden_units.split(",") if self.hidden_units else otherwise))

    @property
    def is_users(self) -> bool:
        return bool(self.module) or self.torso not in TORSOS

    @property
    def is_linear(self) -> bool:
        return self.torso in ("linear", "table") and not self.module

    @property
    def is_table(self) -> bool:
        return self.torso == "table" and not self.module


@dataclass(frozen=True)
class LearnerSettings:
    batch_size: int = setting(128, "Samples in an update.", ge=1, le=16_384)
    learning_rate: float = setting(4e-4, "The optimiser's step size at the start.", gt=0)
    final_learning_rate_share: float = setting(
        0.5, "The share of it that is left after the decay.", gt=0, le=1
    )
    decay_steps: int = setting(
        1_000_000, "Steps over which the learning rate falls, in a straight line.", ge=1
    )
    decay_visits: int = setting(
        0, "c: at visit n, a table's entry learns at c / (c + n - 1) of the rate. 0: all.", ge=0
    )
    optimizer: Literal["adam", "soap", "rmsprop", "sgd"] = fixed(
        "soap",
        "Adam, Adam in each layer's eigenbasis (Vyas et al. 2024), centred RMSProp, "
        "or a plain gradient step for each sample.",
    )
    optimizer_epsilon: float | None = setting(
        None,
        "Unless given, 0.0025 / batch in Adam, 1e-6 in SOAP and 0.01 / batch^2 in RMSProp.",
        gt=0,
    )
    loss: str = setting(
        "huber",
        "huber or squared, for which atoms, bins and quantiles each put a loss of their own, or "
        "munchausen. Or your own, as module:name.",
        choices=LOSSES,
    )
    max_gradient_norm: float = setting(10.0, "Longer gradients are shortened. 0: none is.", ge=0)
    double: bool = setting(
        True,
        "Double DQN: the online network picks the next action and the target network values it.",
    )
    monte_carlo_share: float = setting(
        0.0, "The share of a finished episode's whole return in its steps' targets.", ge=0, le=1
    )
    shift_pixels: int = setting(4, "Largest random shift of a training image.", ge=0, le=20)
    shift_steps: int = setting(
        500_000, "Steps over which the share of shifted inputs falls from all to none.", ge=1
    )
    target_sync_updates: int = setting(
        60,
        "Updates between copies of the online network to the target network. 0: no target.",
        ge=0,
    )
    average_updates: int = setting(
        100, "The policy's weights are the online network's, averaged over so many updates.", ge=1
    )
    publish_updates: int = setting(8, "Updates between new weights for the actors.", ge=1)
    compile: bool = setting(True, "On CUDA, compile the update and capture it as a graph.")
    threads: int | None = setting(
        None,
        "Threads for PyTorch and for counts. Unless given, up to 4 of the cores that actors leave.",
        ge=1,
        le=1024,
    )


@dataclass(frozen=True)
class ReplaySettings:
    capacity: int = setting(300_000, "Most steps kept; the oldest go first.", ge=1)
    min_steps: int = setting(5_000, "Warm-up: steps of random play before the first update.", ge=1)
    max_bytes: int | None = setting(
        None,
        "Most bytes kept in Redis. Unless given, half of its maxmemory or of the machine's memory.",
        ge=10**6,
    )
    resident_bytes: int | None = setting(
        None,
        "Most bytes of frames on the learner's device. Unless given, all that fit, "
        "but on a CPU no images.",
        ge=0,
    )
    ratio: float = setting(
        4.0,
        "Samples trained for each step played; the side that is ahead waits. 0 turns that off.",
        ge=0,
        le=10_000,
    )
    priority_exponent: float = setting(
        0.6,
        "A step is drawn in proportion to its TD error to this power. 0 is uniform replay.",
        ge=0,
        le=1,
    )
    importance_exponent: float = setting(
        0.5, "How much of the priorities' bias the loss corrects.", ge=0, le=1
    )
    importance_anneal_steps: int = setting(
        0, "Steps over which that rises to 1. 0 keeps it as it is.", ge=0
    )
    segment_steps: int = fixed(
        64, "Steps of one episode that an actor sends together.", ge=1, le=1024
    )


EXPLORATION_RULES = (
    *("explorers", "ez-greedy", "return-then-explore", "reward-unit", "rescaling", "centring"),
    *("first-sight", "online-bootstrap", "search", "more-explorers", "novelty-alone", "freshness"),
    *("long-returns", "self-imitation", "exact-positions", "retirement"),
)


@dataclass(frozen=True)
class BonusSettings:
    beta: float = fixed(
        0.05,
        "A step's bonus is beta times its intrinsic reward, which for a separate head is rescaled "
        "to average beta. 0 turns it off.",
        ge=0,
        le=100,
    )
    reward: str = fixed(
        "counts",
        "The intrinsic reward: counts is 1 / sqrt(pseudo-count + 0.01). Or your own, as "
        "module:name.",
        choices=REWARDS,
    )
    head: Literal["separate", "shared"] = fixed(
        "separate",
        "Learn the bonus in a value head of its own, or add it to the reward as in the paper.",
    )
    gamma: float = fixed(0.97, "The separate head's discount.", ge=0, lt=1)
    n_steps: int = setting(
        9, "Rewards summed before the target of a search's step bootstraps.", ge=1, le=100
    )
    patience_steps: int = fixed(
        200, "A search begins only where rewards come less than once in so many steps.", ge=200
    )
    model: str | None = fixed(None, "Your own density model, as module:function.")
    loss_weight: float = setting(
        0.2,
        "The separate head's weight in the loss and priority of a search's new step; "
        "the score head's is 1.",
        gt=0,
        le=100,
    )
    k: float = setting(
        0.0, "A table acts and bootstraps on Q + k / n, with n its visits, counted from 1.", ge=0
    )
    without: str | None = fixed(None, "Rules of exploration to leave out, with commas between.")

    @property
    def has_own_head(self) -> bool:
        return self.beta > 0 and self.head == "separate"

    @property
    def left_out(self) -> list[str]:
        return self.without.split(",") if self.without else []

    def has(self, rule: str) -> bool:
        return rule not in self.left_out


@dataclass(frozen=True)
class EvalSettings:
    every_steps: int = setting(
        200_000, "Steps between evaluations during training. 0 turns them off.", ge=0
    )
    episodes: int = setting(3, "Episodes in each of them.", ge=1, le=10_000)
    epsilon: float = setting(0.001, "Chance of a random action in any evaluation.", ge=0, le=1)


@dataclass(frozen=True)
class Settings:
    env: str = fixed("", "An Atari game, a Gymnasium id or module:function.")
    preset: str = fixed(
        "quick",
        "The recipe that other settings start from. Unless given, one that fits the environment.",
        choices=PRESETS,
    )
    protocol: AtariProtocol = fixed(
        "sticky",
        "Atari's. sticky: actions repeat with probability 0.25. classic: up to 30 no-ops at first.",
    )
    env_options: dict[str, Any] = field(default_factory=dict, hash=False)
    observations: Literal["exact", "simple"] = fixed(
        "simple",
        "exact, which a new run has outside Atari, keeps colour, shape and precision. simple "
        "makes a grey 84 x 84 picture or a flat vector.",
    )
    largest_side: int = fixed(
        128, "A picture with a longer side is shrunk to fit, by a whole factor.", ge=8, le=1024
    )
    action_masks: bool = fixed(
        False, "Keep to the environment's action mask, if it has one. A new run does."
    )
    features: str | None = fixed(
        None, "Features of an observation and an action, in its place, as module:function."
    )
    policy: str | None = fixed(
        None, "Learn the values of this fixed policy, by TD(0): best, random or module:function."
    )
    episode_steps: int | None = setting(
        None, "The time limit. Unless given, the environment's own, or else 27,000.", ge=1, le=10**8
    )
    clip_rewards: bool = fixed(True, "Clip rewards to [-1, 1] for learning. Scores stay raw.")
    life_is_terminal: bool = fixed(
        False, "In Atari, a return ends where a life is lost. Scores stay those of whole games."
    )
    steps: int = setting(
        10_000_000, "The run's total of agent steps, which in Atari are 4 frames each.", ge=1
    )
    minutes: float | None = setting(
        None, "Save and stop after this long. It bounds one invocation and is not saved.", gt=0
    )
    actors: int | None = setting(
        None,
        "Actor processes; with --listen, those on this machine. Unless given, the preset picks.",
        ge=0,
        le=MAX_ACTORS,
    )
    seed: int = fixed(0, "Seeds the network, the environments and the sampling.", ge=0)
    device: str = setting("auto", "The learner's device: auto, cpu, cuda or cuda:N.")
    sync: bool = setting(
        False, "Run everything in one process, without Ray: debuggable, and repeatable on a CPU."
    )
    tensorboard: bool = setting(
        True, "Serve TensorBoard on 127.0.0.1. Its files are written either way."
    )
    games: int = setting(
        16,
        "Environments that play at once, shared out among the actors; each actor has at least one.",
        ge=1,
        le=16_384,
    )
    refresh_steps: int = setting(
        64, "Steps that an actor plays between looks for new weights.", ge=1
    )
    gamma: float = fixed(
        0.99, "The discount. An environment may bring a default of its own.", ge=0, le=1
    )
    n_steps: int = fixed(3, "Rewards summed before the target bootstraps.", ge=1, le=100)
    checkpoint_minutes: float = setting(5.0, "Longest time between checkpoints.", gt=0)
    keep_every_steps: int = setting(
        0, "Steps between the policies that are kept, for --step. 0: none is.", ge=0
    )
    init: str | None = fixed(None, "A run or an export, whose weights a new run starts from.")
    variant: str | None = setting(None, "What reports call this recipe.")
    callback: str | None = setting(
        None, "Your own function of the step and TensorBoard's scalars, as module:name."
    )
    epsilon: EpsilonSettings = EpsilonSettings()
    horizon: HorizonSettings = HorizonSettings()
    network: NetworkSettings = NetworkSettings()
    learner: LearnerSettings = LearnerSettings()
    replay: ReplaySettings = ReplaySettings()
    bonus: BonusSettings = BonusSettings()
    eval: EvalSettings = EvalSettings()

    @property
    def gammas(self) -> tuple[float, ...]:
        """The discount of each value head: score's, and perhaps novelty's."""
        return (self.gamma, self.bonus.gamma) if self.bonus.has_own_head else (self.gamma,)

    @property
    def heads(self) -> int:
        return len(self.gammas)

    @property
    def first_n_steps(self) -> int:
        """No return is longer than a segment."""
        return min(self.horizon.first_n_steps or self.n_steps, self.replay.segment_steps)

    @property
    def longest_n_steps(self) -> int:
        return max(self.n_steps, self.first_n_steps)


def all_fields(section: Any = Settings) -> Iterator[tuple[str, Field[Any]]]:
    """Each setting under the name that users write, such as `replay.min-steps`."""
    for member in fields(section):
        if is_dataclass(member.default):
            for key, inner in all_fields(member.default):
                yield f"{member.name}.{key}", inner
        elif member.metadata:
            yield member.name.replace("_", "-"), member


def changed(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """A copy with other values, given under the names that users write."""
    for key, value in values.items():
        section, _, name = key.replace("-", "_").rpartition(".")
        if key.startswith(OPTION):
            name, value = section, settings.env_options | {name: value}
        elif section:
            name, value = section, replace(getattr(settings, section), **{name: value})
        settings = replace(settings, **{name: value})
    return settings
