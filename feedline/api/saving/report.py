"""What a save tells on stderr: its progress, and at the end a summary and the profile."""

import sys
import time
from typing import Self

from feedline.common.progress import Progress, duration
from feedline.profiling.session import Profile
from feedline.profiling.summary import table

_WORTH_A_PROFILE = 10.0  # seconds


class Report:
    """With `shown` None, a short save says nothing, and a profile is taken from its tenth second on."""

    def __init__(self, name: str, rows: int, shown: bool | None) -> None:
        self._name, self._kept_rows, self._shown = name, rows, shown
        self._began, self._has_spoken = time.monotonic(), bool(shown)
        self._profile = Profile().start() if shown else None
        self.progress = Progress(f"Saving {name}", None, "rows", rows, shown)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._end_line()
        if self._profile is not None:
            self._profile.stop()

    def _end_line(self) -> None:
        self.progress.close()
        self._has_spoken |= self.progress.has_shown

    def advance(self, count: int) -> None:
        self.progress.advance(count)
        if self._shown is None and self._profile is None and time.monotonic() - self._began > _WORTH_A_PROFILE:
            self._profile = Profile().start()

    def turn_to_files(self, written: int, total: int) -> None:
        self._end_line()
        self.progress = Progress(f"Writing {self._name}", total, "files", written, self._shown and None)

    def summarize(self, rows: int, files: int, nbytes: int, bad_rows: int) -> None:
        if not self._has_spoken:
            return
        seconds = time.monotonic() - self._began
        size = f"{nbytes / 1e6:,.1f} MB" if nbytes >= 1e5 else f"{nbytes / 1e3:.1f} kB"
        line = f"Saved {self._name}: {rows:,} rows in {files:,} file{'s' * (files > 1)}, {size}"
        line += f", in {duration(seconds)} at {(rows - self._kept_rows) / seconds:,.0f} rows/s."
        line += f" {self._kept_rows:,} rows were kept from an earlier run." * bool(self._kept_rows)
        line += f" Bad rows: {bad_rows:,}." * bool(bad_rows)
        is_telling = self._shown or seconds > 1.5 * _WORTH_A_PROFILE  # else it has seen little but the last files
        if self._profile and is_telling and (summary := self._profile.summary())["pipelines"]:
            ops = [op for op in summary["ops"] if op["runs_on"] != "consumer"]
            line += "\n" + table(summary | {"ops": ops, "pipelines": summary["pipelines"][:1]}).partition("\n\n")[0]
            # A run that its consumer limits was waiting for the other run, so its verdict says nothing.
            verdicts = (one["verdict"] for one in summary["pipelines"] if one["cause"] not in (None, "consumer"))
            line += next((f"\n\n{verdict}" for verdict in verdicts), "")
        print(line, file=sys.stderr, flush=True)
