"""What the learner tells its user in passing, without filling the terminal."""

import logging

from qfleet.core.settings import NetworkSettings

# A new network's flat distribution loses a little at the support's ends, and that does no harm.
_NOTABLE_CUT_SHARE = 0.005

logger = logging.getLogger(__name__)


class Notices:
    def __init__(self, network: NetworkSettings, env_errors: int) -> None:
        self._network = network
        self._watches_support = network.support_size > 1 and not network.scale_values
        self.env_errors = env_errors

    def note_env_error(self, cause: str) -> None:
        self.env_errors += 1
        if self.env_errors.bit_count() == 1:
            logger.warning(
                "An episode was lost (%d so far), and its environment is made anew: %s",
                self.env_errors,
                cause,
            )

    def note_update(self, scalars: dict[str, float]) -> None:
        low, high = self._network.min_value, self._network.max_value
        if self._watches_support and scalars.get("cut_off", 0) > _NOTABLE_CUT_SHARE * (high - low):
            self._watches_support = False
            logger.warning(
                "Returns reach past the distribution's values, from %g to %g, and are cut there. "
                "In a new run with --network.scale-values, those follow the returns.",
                low,
                high,
            )
