"""Settles a run's settings, from what the user wrote and what the environment needs."""

from contextlib import closing

from gymnasium.spaces import Discrete

from ..agent import user_code
from ..agent.config import Values, to_settings, to_values
from ..agent.errors import QfleetError
from ..agent.presets import PRESETS
from ..agent.settings import Settings
from ..agent.spaces import Spaces
from ..envs.adapter import Env
from ..envs.encodings import count_states, is_image
from ..envs.names import resolve
from ..envs.registry import is_gymnasium, make_env
from .imports import importing_for_good

_PRESET_OF_TORSO = {"table": "tabular", "linear": "linear", "mlp": "mlp"}
_MOST_STATES_BY_DEFAULT = 2**16


def settle(given: Values, saved: Settings | None) -> Settings:
    """`given` is what the user wrote, in flags and a file. It beats saved settings and presets."""
    if "env" not in given and saved is None:
        raise QfleetError("name a game, as in `qfleet train pong`")
    given = _with_own_names(given)
    user_code.trust(user_code.names_in(given))
    return to_settings((to_values(saved) if saved else _preset_values(given)) | given)


def check_fit(settings: Settings, spaces: Spaces) -> None:
    network = settings.network
    for key, value in ("features", settings.features), ("policy", settings.policy):
        if value and not is_gymnasium(settings.env):
            raise QfleetError(f"{key} is for Gymnasium environments, and not for {settings.env}")
    if settings.bonus.model:
        from ..learner.density import try_out

        try_out(settings.bonus, spaces)
    if network.module:
        from ..agent.networks import QNetwork

        QNetwork(settings, spaces)
    elif network.is_convolutional != (spaces.kind == "image"):
        fitting = "small or nature" if spaces.kind == "image" else "mlp or linear"
        raise QfleetError(
            f"{settings.env} has {spaces}, which network.torso = {network.torso!r} cannot take; "
            f"choose a preset with the {fitting} torso"
        )


def choose_device(wanted: str) -> str:
    if wanted == "cpu":
        return wanted
    devices = count_gpus()
    if wanted == "auto":
        return "cuda" if devices else "cpu"
    if int(wanted.partition(":")[2] or 0) >= devices:
        raise QfleetError(f"device = {wanted!r}: PyTorch sees {devices} CUDA devices here")
    return wanted


def count_gpus() -> int:
    with importing_for_good():
        import torch  # Slow, so not before the quicker checks.

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def _with_own_names(given: Values) -> Values:
    code = [key for key in user_code.CODE_SETTINGS if isinstance(given.get(key), str)]
    named = given | {key: user_code.canonical(given[key]) for key in code}
    if "env" not in given:
        return named
    name, implied = resolve(str(given["env"]))
    if implied and given.get("protocol", implied) != implied:
        raise QfleetError(
            f"{given['env']} means the {implied} protocol, which contradicts "
            f"protocol = {given['protocol']!r}; write the game as {name}"
        )
    return named | {"env": name} | ({"protocol": implied} if implied else {})


def _preset_values(given: Values) -> Values:
    keys = ("env", "preset", "device")
    chosen = to_settings({key: given[key] for key in keys if key in given})
    if not is_gymnasium(chosen.env):
        has_cuda = "preset" not in given and choose_device(chosen.device) != "cpu"
        preset: str = "fleet" if has_cuda else chosen.preset
        return PRESETS[preset] | {"preset": preset}
    with closing(make_env(chosen.env)) as env, user_code.blaming(chosen.env):
        fitting = _fitting_preset(env, given)
    preset = chosen.preset if "preset" in given else fitting
    values = PRESETS[preset] | {"preset": preset}
    if "gamma" in env.metadata:
        values["gamma"] = env.metadata["gamma"]
    if fitting != "pixels" and values.get("network.torso") not in _PRESET_OF_TORSO:
        values["network.torso"] = "mlp"  # A preset for images, on a task without any.
    return values


def _fitting_preset(env: Env, given: Values) -> str:
    space, has_own_network = env.observation_space, "network.module" in given
    if preset := _PRESET_OF_TORSO.get(str(given.get("network.torso"))):
        return preset
    if "features" in given or "features" in env.metadata:
        return "mlp" if has_own_network else "linear"
    if is_image(space):
        return "pixels"
    fits_a_table = isinstance(space, Discrete) or count_states(space) <= _MOST_STATES_BY_DEFAULT
    return "tabular" if fits_a_table and not has_own_network else "mlp"
