"""Waiting on the trainer's thread, which must notice Ctrl-C."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any

_SLICE = 0.2  # seconds


def wait_for(condition: threading.Condition, predicate: Callable[[], Any], timeout: float | None = None) -> bool:
    """As `condition.wait_for`, but it wakes now and then.

    The system may hand a signal to any thread. Python runs its handler only on the main one, and does not wake that.
    """
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    while not condition.wait_for(predicate, min(_SLICE, deadline - time.monotonic())):
        if time.monotonic() >= deadline:
            return False
    return True
