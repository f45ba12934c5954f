"""A line on stderr that says how far a long pass has come."""

import sys
import threading
import time
from typing import Self

_DELAY, _INTERVAL = 1.0, 0.2  # seconds, on a terminal
_LOG_DELAY, _LOG_INTERVAL = 10.0, 30.0


def duration(seconds: float) -> str:
    """As in "42 s", "3 min 05 s" and "2 h 10 min"."""
    hours, rest = divmod(round(seconds), 3600)
    minutes, rest = divmod(rest, 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min {rest:02} s" if minutes else f"{rest} s"


class Progress:
    """`with Progress("Saving", total, "rows") as progress:`, then `progress.advance(count)` from any thread.

    A terminal gets one line that keeps changing, after a second. Any other stream gets a line every half minute, after
    ten seconds. With `shown` it begins at once, or never. `done` is what an earlier run did. While `total` is None, the
    caller may set `fraction` to an estimate.
    """

    def __init__(
        self, label: str, total: int | None, unit: str = "bytes", done: int = 0, shown: bool | None = None
    ) -> None:
        self.label, self.total, self.unit, self.done = label, total, unit, done
        self.fraction: float | None = None
        self._started = time.monotonic()
        self._first: tuple[float, int] | None = None  # the rate counts from the first advance, to leave out start-up
        self._terminal = sys.stderr is not None and sys.stderr.isatty()
        self._is_silent = shown is False or sys.stderr is None
        self._due = self._started + (0 if shown else _DELAY if self._terminal else _LOG_DELAY)
        self.has_shown = False
        self._lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        if self.has_shown:
            self._show(is_last=True)

    def advance(self, count: int = 1) -> None:
        with self._lock:
            self.done += count
            self._first = self._first or (time.monotonic(), self.done)
            if not self._is_silent and (now := time.monotonic()) >= self._due:
                self._due, self.has_shown = now + (_INTERVAL if self._terminal else _LOG_INTERVAL), True
                self._show(is_last=False)

    def _show(self, is_last: bool) -> None:
        scale, unit = (1e6, "MB") if self.unit == "bytes" else (1, self.unit)
        assert self._first is not None
        now, done, (since, before) = time.monotonic(), min(self.done, self.total or self.done), self._first
        total = self.total or (self.fraction and done / self.fraction)
        parts = [f"{done / scale:,.0f} {unit}", duration(now - self._started)]
        if rate := (self.done - before) / max(now - since, 1e-9):
            parts.append(f"{rate / scale:,.{int(rate < 10 * scale)}f} {unit}/s")
        if self.total:
            parts[0] = f"{done / self.total:.0%}, {done / scale:,.0f} of {self.total / scale:,.0f} {unit}"
        elif total:
            parts[0] = f"about {done / total:.0%}, {parts[0]}"
        if total and rate and not is_last:
            parts.append(f"{duration((total - done) / rate)} left")
        line = f"{self.label}: {', '.join(parts)}"
        end = "" if self._terminal and not is_last else "\n"
        print(f"\r{line}\x1b[K" if self._terminal else line, end=end, file=sys.stderr, flush=True)
