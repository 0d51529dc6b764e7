"""Settles a run's settings, from what the user wrote and what the environment needs."""

from contextlib import closing

from gymnasium.spaces import Discrete

from qfleet.core import QfleetError, Settings, Spaces, user_code
from qfleet.core.config import Values, to_settings, to_values
from qfleet.core.parts import IMAGE_TORSOS, LOSSES, REWARDS
from qfleet.core.presets import EXPECTED_RETURNS, PRESETS
from qfleet.core.settings import OPTION
from qfleet.envs.adapter import Env
from qfleet.envs.consoles import atari_options
from qfleet.envs.names import resolve
from qfleet.envs.near_misses import refuse_running_statistics
from qfleet.envs.observations.encodings import roles_in
from qfleet.envs.observations.states import count_states
from qfleet.envs.registry import is_atari
from qfleet.envs.trial import Trial

from .devices import choose_device

_PRESET_OF_TORSO = {"table": "tabular", "linear": "linear", "mlp": "mlp"}
_MOST_STATES_BY_DEFAULT = 2**16
_FIRST_EPSILON_WITH_INIT = 0.3
_OF_GRIDS = "pixels", "boards"
# The settings' own defaults are those of the runs that were saved before these existed.
_AS_IT_COMES: Values = {"observations": "exact", "action-masks": True}


def settle(given: Values, saved: Settings | None, trial: Trial | None = None) -> Settings:
    """`given` is what the user wrote, in flags and a file. It beats saved settings and presets."""
    if trial is None:
        with closing(Trial()) as trial:
            return settle(given, saved, trial)
    if "env" not in given and saved is None:
        raise QfleetError("name a game, as in `qfleet train pong`")
    given = _with_own_names(given)
    user_code.trust(user_code.names_in(given))
    if saved:
        return to_settings(to_values(saved) | given)
    preset = _giving_way(_preset_values(given, trial), given)
    if given.get("init"):  # Random play would teach a trained policy little.
        preset["epsilon.start"] = _FIRST_EPSILON_WITH_INIT
    return to_settings(preset | _for_the_rewards(to_settings(preset | given), given) | given)


def check_fit(settings: Settings, spaces: Spaces) -> None:
    network = settings.network
    for key, value in ("features", settings.features), ("policy", settings.policy):
        if value and is_atari(settings.env):
            raise QfleetError(f"{key} is for Gymnasium environments, and not for {settings.env}")
    if network.is_linear and network.scale_values:
        raise QfleetError(f"network.scale-values needs a hidden layer, which {network.torso} lacks")
    is_convolutional = network.torso in IMAGE_TORSOS
    if not network.is_users and spaces.kind != "parts" and is_convolutional != spaces.has_pictures:
        fitting = " or ".join(IMAGE_TORSOS if spaces.has_pictures else ["mlp", "linear"])
        raise QfleetError(
            f"{settings.env} has {spaces}, which network.torso = {network.torso!r} cannot take; "
            f"choose a preset with the {fitting} torso"
        )
    _try_users_parts(settings, spaces)


def _try_users_parts(settings: Settings, spaces: Spaces) -> None:
    """PyTorch is slow to import, so a run without such parts does not wait for it here."""
    if settings.callback:
        user_code.load_function(settings.callback)
    if settings.bonus.model or settings.bonus.reward not in REWARDS:
        from qfleet.exploration.rewards import try_reward

        try_reward(settings, spaces)
    if settings.network.is_users or settings.learner.loss not in LOSSES:
        from qfleet.learner.agreement import try_update

        try_update(settings, spaces)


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


def _preset_values(given: Values, trial: Trial) -> Values:
    keys = ("env", "preset", "device", "observations")
    known = {key: value for key, value in given.items() if key in keys or key.startswith(OPTION)}
    chosen = to_settings(_AS_IT_COMES | known)
    if is_atari(chosen.env):
        has_gpu = "preset" not in given and choose_device(chosen.device) != "cpu"
        preset = "fleet" if has_gpu else chosen.preset
        values = PRESETS[preset] | {"preset": preset}
        has_grid = atari_options(chosen.env_options).obs_type != "ram"
    else:
        env = trial.first_copy(chosen)
        refuse_running_statistics(chosen.env, env)
        with user_code.blaming(chosen.env):
            fitting = _fitting_preset(env, roles_in(env.observation_space, chosen), given)
        preset, has_grid = chosen.preset if "preset" in given else fitting, fitting in _OF_GRIDS
        values = _AS_IT_COMES | PRESETS[preset] | {"preset": preset}
        if "gamma" in env.metadata:
            values["gamma"] = env.metadata["gamma"]
    if not has_grid and values.get("network.torso") not in _PRESET_OF_TORSO:
        values["network.torso"] = "mlp"
    return values


def _giving_way(preset: Values, given: Values) -> Values:
    """Leaves out what would keep a user's setting from meaning what it says."""
    chosen = to_settings({key: given[key] for key in ("env", "clip-rewards") if key in given})
    is_clipped = _is_clipped_atari(chosen)
    has_own_head = given.keys() & {"network.atoms", "network.bins", "network.quantiles"}
    dropped = {"horizon.first-n-steps"} if "n-steps" in given or not is_clipped else set()
    if "gamma" in given or not is_clipped:
        dropped.add("horizon.first-gamma")
    if has_own_head or not is_clipped or given.get("learner.loss") in ("huber", "squared"):
        dropped |= {"network.bins", "network.scale-values"} if "network.bins" in preset else set()
    return {key: value for key, value in preset.items() if key not in dropped}


def _for_the_rewards(settings: Settings, given: Values) -> Values:
    """What changes in a preset that was made for Atari's clipped rewards."""
    network, values = settings.network, {}
    if not _is_clipped_atari(settings):
        values = EXPECTED_RETURNS | {"network.scale-values": not network.is_linear}
        if settings.learner.loss == "munchausen":
            del values["learner.loss"]
        if not settings.replay.priority_exponent:
            del values["replay.importance-exponent"]
    if network.support_size > 1 and not network.is_linear:
        # A support stays as it is only where the user or a paper has chosen it.
        is_papers = settings.preset == "rainbow" and not values
        is_users = "network.min-value" in given or "network.max-value" in given
        values["network.scale-values"] = not (is_papers or is_users)
    return values


def _is_clipped_atari(settings: Settings) -> bool:
    return is_atari(settings.env) and settings.clip_rewards


def _fitting_preset(env: Env, roles: set[str], given: Values) -> str:
    space = env.observation_space
    has_own_network = "network.module" in given or "network.torso" in given
    if preset := _PRESET_OF_TORSO.get(str(given.get("network.torso"))):
        return preset
    if "features" in given or "features" in env.metadata:
        return "mlp" if has_own_network else "linear"
    fits_a_table = isinstance(space, Discrete) or count_states(space) <= _MOST_STATES_BY_DEFAULT
    if fits_a_table and not has_own_network and given.get("preset", "tabular") == "tabular":
        return "tabular"
    return "pixels" if "picture" in roles else "boards" if roles & {"board", "words"} else "mlp"
