"""Telling whether the user's code would work in a fork of the trainer's process."""

import sys
import types
from collections.abc import Iterator
from typing import Any

from feedline.ops.base import RunsIn
from feedline.ops.node import Node
from feedline.ops.signature import names_in, reachable

_WITH_THREADS = {"jax", "jaxlib", "tensorflow", "cupy"}  # in a fork, their calls wait for threads that stayed behind


def _words(value: Any) -> Iterator[str]:
    """The package that a value is from, the names in code, and the kind of device that it stands for or lies on."""
    if isinstance(value, types.CodeType):
        yield from (name.partition(".")[0] for name in names_in(value))
    elif isinstance(value, str):
        yield "cuda" if value.partition(":")[0] == "cuda" else ""
    elif isinstance(value, types.ModuleType):
        yield value.__name__.partition(".")[0]
    else:
        owner = value if isinstance(value, types.FunctionType) else type(value)
        yield (package := str(owner.__module__).partition(".")[0])
        if package == "torch":
            yield str(getattr(value, "device", value if type(value).__name__ == "device" else "")).partition(":")[0]


def survives_fork(root: Node) -> bool:
    """False if code that asks for workers refers to JAX, TensorFlow, CuPy or CUDA, and this process has that loaded."""
    loaded = _WITH_THREADS & sys.modules.keys()
    if getattr(sys.modules.get("torch.cuda"), "is_initialized", bool)():
        loaded.add("cuda")
    forked = [op for op in root.ops() if op.runs_in == RunsIn.WORKER and op.resources is None]
    functions = [function for op in forked for function in op.functions()]
    return not loaded or not any(word in loaded for value in reachable(functions) for word in _words(value))
