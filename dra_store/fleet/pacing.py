"""When to try again after an error, and how often to say so."""

import logging
import random

POLL_INTERVAL_S = 1
_MAX_PAUSE_S = 30

logger = logging.getLogger(__name__)


class Outage:
    """Logs each new reason once, and the recovery."""

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._reason = ""
        self._pause_s = 0.25

    def failed(self, reason: object) -> float:
        """Returns how long to wait. It is random, so that a fleet does not come back all at once."""
        if str(reason) != self._reason:
            logger.warning("%s is held up, and will be tried again: %s", self._activity, reason)
        self._reason, self._pause_s = str(reason), min(2 * self._pause_s, _MAX_PAUSE_S)
        return random.uniform(self._pause_s / 2, self._pause_s)

    def ended(self) -> None:
        if self._reason:
            logger.info("%s has resumed", self._activity)
        self._reason, self._pause_s = "", 0.25
