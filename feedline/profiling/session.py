"""`feedline.profile()`, and the same for a whole program through `FEEDLINE_PROFILE`."""

import atexit
import html
import json
import os
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from feedline.profiling.recorder import Recorder


class Profile:
    """Measures every pipeline of this process, and its workers, from `start` to `stop` or within a `with` block.

    It may start and stop while pipelines run, and may be read before it stops. Starting again begins a new profile.
    """

    def __init__(self) -> None:
        self._recorder: Recorder | None = None
        self._running = False

    def start(self) -> Self:
        from feedline.profiling.recorder import Recorder

        if self._running:
            raise RuntimeError("This profile is running already.")
        self._recorder, self._running = Recorder(), True
        return self

    def stop(self) -> None:
        self._started().stop()
        self._running = False

    def __enter__(self) -> Self:
        return self if self._running else self.start()

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _started(self) -> "Recorder":
        if self._recorder is None:
            raise RuntimeError("This profile has not started. Call start(), or use `with feedline.profile() as p:`.")
        return self._recorder

    def summary(self) -> dict[str, Any]:
        """The figures as plain data: `ops`, `bottleneck`, `verdict` and more."""
        from feedline.profiling.summary import summarize

        return summarize(self._started().record())

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write this rank's JSON and Perfetto trace, and a report of all ranks there. Returns the report's path."""
        from feedline.profiling import files, report, trace

        recorder, folder = self._started(), Path(folder)
        record = recorder.record()
        with recorder.lock:
            events = list(recorder.events)
        folder.mkdir(parents=True, exist_ok=True)
        files.write(folder / f"profile-{record['rank']}.json", json.dumps(record))
        files.write(folder / f"trace-{record['rank']}.json", json.dumps(trace.trace(record, events)))
        return report.write(folder)

    def __str__(self) -> str:
        from feedline.profiling.summary import table

        return "A profile that has not started." if self._recorder is None else table(self.summary())

    def _repr_html_(self) -> str | None:
        """The report, in a frame that keeps its styles apart from the notebook's."""
        from feedline.profiling import report

        if self._recorder is None:
            return None
        page = html.escape(report.page([self._recorder.record()]))
        return f'<iframe sandbox title="Profile" srcdoc="{page}" style="width:100%;height:48rem;border:0"></iframe>'


def profile() -> Profile:
    """A profile of the pipelines that run within `with feedline.profile() as p:`, or from `p.start()` to `p.stop()`."""
    return Profile()


def profile_program() -> None:
    """Honour `FEEDLINE_PROFILE`. Ray's workers inherit it, as do other children, which run no pipeline of their own."""
    if not os.environ.get("FEEDLINE_PROFILE") or "RAY_RAYLET_PID" in os.environ:
        return
    folder, session, pid = Path(os.environ["FEEDLINE_PROFILE"]).expanduser().absolute(), Profile(), os.getpid()
    folder.mkdir(parents=True, exist_ok=True)  # a bad folder fails now, not after the training

    @atexit.register
    def finish() -> None:
        if os.getpid() == pid:
            session.stop()
            if session.summary()["pipelines"]:
                print(f"{session}\nReport: {session.save(folder)}", file=sys.stderr)

    def sample_before_ray_stops() -> None:
        threading.main_thread().join()  # this returns before any atexit function runs
        session._started().sample(last=True)

    session.start()
    threading.Thread(target=sample_before_ray_stops, name="feedline-profile-end", daemon=False).start()
