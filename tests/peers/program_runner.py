"""Runs small programs on `mindspore.dataset` or on `feedline.mindspore`, and describes what each gives.

    python program_runner.py MODULE FOLDER PROGRAMS.json OUTCOMES.json

A program is Python whose last statement is an expression. It sees the names of `program_support`, and runs in FOLDER.
A child process runs one after another, and is replaced when one of them crashes or hangs.
"""

import ast
import enum
import hashlib
import importlib
import itertools
import json
import os
import resource
import signal
import sys
import tempfile
import types
from pathlib import Path

import numpy as np

SECONDS = 8
SETTINGS = ["seed", "num_parallel_workers", "prefetch_size", "error_samples_mode", "debug_mode", "callback_timeout"]
SETTINGS += ["multiprocessing_start_method", "enable_shared_mem", "enable_watchdog", "enable_autotune", "numa_enable"]
SETTINGS += ["auto_num_workers", "auto_offload", "monitor_sampling_interval", "autotune_interval", "dynamic_shape"]


def described(value):
    """A short text that is the same for equal results of the two libraries."""
    if type(value).__module__.startswith("mindspore") and hasattr(value, "asnumpy"):
        return f"Tensor {described(value.asnumpy())}"
    if hasattr(value, "create_dict_iterator"):
        return described(list(itertools.islice(value.create_dict_iterator(num_epochs=1, output_numpy=True), 100)))
    if isinstance(value, types.FunctionType):
        return described(value())
    if hasattr(value, "getbands"):
        return f"PIL {value.mode} {described(np.array(value))}"
    if isinstance(value, np.ndarray | np.generic):
        kind = value.dtype.kind
        items = repr((np.round(value.astype(float), 4) + 0.0 if kind == "f" else value).tolist())
        items = items if len(items) < 300 else hashlib.md5(items.encode()).hexdigest()[:8]
        return f"{kind}{'' if kind in 'USO' else value.dtype.itemsize}{list(value.shape) or ''}:{items}"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}={described(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return ("[%s]" if isinstance(value, list) else "(%s)") % ", ".join(map(described, value))
    if isinstance(value, set) and all(isinstance(item, bool) for item in value):
        return str(sorted(value))
    if isinstance(value, np.dtype):
        return value.kind if value.kind in "US" else value.name
    plain = isinstance(value, bool | int | float | str | bytes | enum.Enum | None)
    return repr(value) if plain else f"<{type(value).__name__}>"


def outcome(program, names):
    """What a program gives, or the built-in class of what it raises, and whether that came while rows were read."""
    *statements, last = ast.parse(program).body
    stage = ""
    try:
        exec(compile(ast.Module(statements, []), "program", "exec"), names)
        value = eval(compile(ast.Expression(last.value), "program", "eval"), names)
        stage = " when read"
        return [described(value), ""]
    except Exception as error:
        kind = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
        return [f"raises {kind.__name__}{stage}", " ".join(str(error).replace("--", "").split())[:400]]


def run_some(ds, names, programs, results):
    defaults = {name: getattr(ds.config, f"get_{name}")() for name in SETTINGS if hasattr(ds.config, f"get_{name}")}
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))  # an odd argument may ask for any amount
    for program in programs:
        signal.alarm(SECONDS)
        with tempfile.TemporaryDirectory() as scratch:
            print(json.dumps(outcome(program, {**names, "TMP": scratch})), file=results, flush=True)
        if "config" in program or "set_seed" in program:
            for name, value in defaults.items():
                getattr(ds.config, f"set_{name}")(value)


def main(module, folder, programs_file, outcomes_file):
    import mindspore  # noqa: F401 - once, and not in each child

    ds, programs = importlib.import_module(module), json.loads(Path(programs_file).read_text())
    names = {"ds": ds, "module": module, "__name__": "__main__"}
    support = (Path(__file__).parent / "program_support.py").read_text()
    os.chdir(folder)
    exec(support, names)
    outcomes = []
    while len(outcomes) < len(programs):
        with tempfile.TemporaryFile("w+") as results:
            if not (child := os.fork()):
                os.setpgid(0, 0)
                run_some(ds, names, programs[len(outcomes) :], results)
                os.killpg(0, signal.SIGKILL)
            os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
            os.killpg(child, signal.SIGKILL)
            os.waitpid(child, 0)
            results.seek(0)
            outcomes += map(json.loads, results)
        if len(outcomes) < len(programs):
            outcomes.append(["crashes or hangs", ""])
    Path(outcomes_file).write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
