"""A line on the terminal that says how far a long pass has come."""

import sys
import threading
import time
from typing import Self

_DELAY, _INTERVAL = 1.0, 0.2


class Progress:
    """`with Progress("Saving", total, "rows") as progress:`, then `progress.advance(count)` from any thread.

    It shows only on a terminal, and only once the pass has taken a second. `total` is None if it is unknown.
    """

    def __init__(self, label: str, total: int | None, unit: str = "bytes") -> None:
        self.label, self.total, self.unit, self.done = label, total, unit, 0
        self._started = time.monotonic()
        self._due, self._shown = self._started + _DELAY, False
        self._terminal = sys.stderr is not None and sys.stderr.isatty()
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._shown:
            self._show("\n")

    def advance(self, count: int = 1) -> None:
        with self._lock:
            self.done += count
            if self._terminal and (now := time.monotonic()) >= self._due:
                self._due, self._shown = now + _INTERVAL, True
                self._show("")

    def _show(self, end: str) -> None:
        scale, unit = (1e6, "MB") if self.unit == "bytes" else (1, self.unit)
        amount = f"{self.done / scale:,.0f} {unit}"
        if self.total:
            done = min(self.done, self.total)
            amount = f"{done / self.total:.0%}, {done / scale:,.0f} of {self.total / scale:,.0f} {unit}"
        seconds = time.monotonic() - self._started
        print(f"\r{self.label}: {amount}, {seconds:.0f} s\x1b[K", end=end, file=sys.stderr, flush=True)
