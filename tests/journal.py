"""A model that writes down what happens to it, in whichever process it lives."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np


class Doubler:
    """Each event is a line of the file `journal`. It fails on the rows in `bad`."""

    def __init__(self, journal, bad=(), seconds=0.0):
        self.journal, self.bad, self.seconds = journal, bad, seconds
        self.note("built")

    def note(self, event, rows=None):
        on_ray = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        entry = {
            "event": event,
            "rows": rows,
            "pid": os.getpid(),
            "node": on_ray and sys.modules["ray"].get_runtime_context().get_node_id(),
            "gpus": os.environ.get("CUDA_VISIBLE_DEVICES"),
            "threads": os.environ.get("OMP_NUM_THREADS"),
        }
        with open(self.journal, "a") as file:
            file.write(json.dumps(entry) + "\n")

    def __call__(self, x):
        self.note("called", x.tolist())
        time.sleep(self.seconds)
        if np.isin(x, self.bad).any():
            raise ValueError("a bad row")
        return 2 * x

    def close(self):
        self.note("closed")


def noted(journal, event, field="pid"):
    """One field of each such event so far."""
    lines = Path(journal).read_text().split("\n")[:-1] if os.path.exists(journal) else []
    return [entry[field] for entry in map(json.loads, lines) if entry["event"] == event]
