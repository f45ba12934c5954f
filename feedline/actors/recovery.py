"""The two rules that keep a fault from becoming a hang: attempts are counted, and waits are timed."""

import logging
from collections.abc import Callable

from feedline.common.errors import OpError
from feedline.common.settings import Settings

log = logging.getLogger("feedline")

MOST_ATTEMPTS = 8
_FIRST_WARNING = 30.0


class Attempts:
    """Counts the failures since something last worked. Whoever recovers from a fault asks here before trying again."""

    def __init__(self) -> None:
        self.failures = 0

    def failed(self, giving_up: str) -> None:
        """Raises `OpError` once there have been too many. `{count}` in the message stands for their number."""
        self.failures += 1
        if self.failures > MOST_ATTEMPTS:
            raise OpError(giving_up.replace("{count}", str(MOST_ATTEMPTS)))

    def succeeded(self) -> None:
        self.failures = 0


class StallTimer:
    """Times one wait for a batch: it warns now and then, and raises at `config.set_stall_timeout`."""

    def __init__(self, settings: Settings, began: float) -> None:
        self._settings, self.began = settings, began
        self._next_warning = min(settings.stall_interval, _FIRST_WARNING)

    def check(self, now: float, describe: Callable[[float], str]) -> None:
        """`describe` gets the seconds waited, and says what the wait is for."""
        waited, timeout = now - self.began, self._settings.stall_timeout
        if timeout is not None and waited > timeout:
            raise OpError(describe(waited))
        if waited >= self._next_warning:
            self._next_warning = waited + self._settings.stall_interval
            log.warning("%s", describe(waited))
