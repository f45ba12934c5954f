"""Runs the same direct calls of transforms under feedline and under MindSpore."""

import json
import subprocess
import sys

_SCRIPT = """
import json, sys
import numpy as np
from numpy import array as A
if sys.argv[1] == "feedline":
    import feedline as ds
    int32, float32 = np.int32, np.float32
else:
    from mindspore import dataset as ds, float32, int32
for part in ("transforms", "text"):
    exec(f"from {ds.__name__}.{part} import *")

def plain(value):
    if isinstance(value, np.ndarray):
        return [value.dtype.str[1:].rstrip("0123456789" * (value.dtype.kind == "U")), value.shape, value.tolist()]
    return list(map(plain, value)) if isinstance(value, tuple) else value

setup, calls = json.load(sys.stdin)
exec(setup)
results = {}
for call in calls:
    try:
        results[call] = plain(eval(call))
    except (TypeError, ValueError, RuntimeError) as error:
        results[call] = next(kind.__name__ for kind in (TypeError, ValueError, RuntimeError) if isinstance(error, kind))
print(json.dumps(results))
"""


def assert_same_results(mindspore_python, folder, calls, setup=""):
    """Each line of `calls` gives the same values, shapes and dtypes, or the same type of error."""
    request = json.dumps([setup, calls.strip().split("\n")])
    results = []
    for python, package in ((sys.executable, "feedline"), (mindspore_python, "mindspore")):
        done = subprocess.run(
            [python, "-c", _SCRIPT, package], input=request, cwd=folder, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        results.append(json.loads(done.stdout.splitlines()[-1]))
    ours, theirs = results
    assert ours
    differences = {call: (ours[call], theirs[call]) for call in ours if ours[call] != theirs[call]}
    assert not differences, differences
