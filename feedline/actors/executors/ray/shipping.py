"""Getting a stage's ops, and the user's code that they need, into a worker that is no fork of the trainer."""

import contextlib
import functools
import hashlib
import io
import os
import sys
import sysconfig
import tempfile
import threading
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from ray import cloudpickle

from feedline.actors.executors.surroundings import Surroundings
from feedline.actors.plan.placement import Stage
from feedline.actors.plan.plan import Plan
from feedline.blocks.mapped import reduce_mapped
from feedline.common.errors import OpError, is_own_file, warn_once
from feedline.common.settings import Settings
from feedline.common.version import VERSION
from feedline.ops.node import Node

_WORTH_A_WORD = 256 << 20  # bytes that each worker gets a copy of
_registering = threading.Lock()


class Pickled(NamedTuple):
    """A node, to be loaded once the worker can import what it needs. Large arrays stay in Ray's shared memory."""

    data: bytes
    buffers: list[np.ndarray]


class Shipment(NamedTuple):
    """What a worker needs to run a stage."""

    nodes: list[Pickled]
    seed: int
    settings: Settings
    version: str
    surroundings: Surroundings
    sources: dict[str, bytes]  # of the user's own modules, by their path within an import path

    @property
    def nbytes(self) -> int:
        parts = [part for node in self.nodes for part in (node.data, *node.buffers)]
        return sum(map(len, [*parts, *self.sources.values()]))


def _own_modules() -> dict[str, ModuleType]:
    """The loaded modules that are not installed: the code beside the script."""
    installed = tuple(set(sysconfig.get_paths().values()) - {sys.prefix})
    found = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        own = isinstance(file, str) and file.endswith(".py") and not (file.startswith(installed) or is_own_file(file))
        if own and name == module.__name__ != "__main__" and "-packages" not in file and os.path.isfile(file):
            found[name] = module
    return found


@contextlib.contextmanager
def _by_value(modules: Mapping[str, ModuleType]) -> Iterator[None]:
    """Their functions and classes then travel as they are now, with the present values of the globals that they use."""
    with _registering, contextlib.ExitStack() as undo:
        for name in modules.keys() - cloudpickle.cloudpickle.list_registry_pickle_by_value():
            cloudpickle.register_pickle_by_value(modules[name])
            undo.callback(cloudpickle.unregister_pickle_by_value, modules[name])
        yield


class _LocalPickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        return reduce_mapped(value) if isinstance(value, np.ndarray) else super().reducer_override(value)


def _dumped(node: Node, other_hosts: bool) -> Pickled:
    buffers: list[Any] = []
    shared = None if node.op.user_code or node.op.third_party else buffers.append  # user code may write to its arrays
    (cloudpickle.Pickler if other_hosts else _LocalPickler)(data := io.BytesIO(), 5, shared).dump(node)
    return Pickled(data.getvalue(), [np.frombuffer(buffer.raw(), np.uint8) for buffer in buffers])


def _pickled(node: Node, modules: Mapping[str, ModuleType], other_hosts: bool) -> Pickled:
    op = node.op
    worker = "Ray worker" if op.resources is None else "worker"
    try:
        with _by_value(modules):
            pickled = _dumped(node, other_hosts)
    except Exception as error:
        if not modules:
            when = (
                "in the __init__ of a class that the map builds"
                if op.resources is not None
                else "on first use instead of in __init__, or pass python_multiprocessing=False"
            )
            raise OpError(
                f"{op.title}: {op.describe()} cannot be sent to a {worker}: {error}. Create locks, open files and "
                f"connections {when}."
            ) from error
        pickled = _pickled(node, {}, other_hosts)
        warn_once(
            f"{op.title}: a global that it uses cannot be sent to a {worker} ({error}), so workers import its "
            "module afresh, and see no value that this process has assigned there."
        )
    if len(pickled.data) > _WORTH_A_WORD:
        warn_once(
            f"{op.title}: each {worker} gets a copy of {len(pickled.data) >> 20:,} MiB for {op.describe()}. "
            "Have it open its data on first use instead."
        )
    return pickled


def _archive_name(module: ModuleType) -> str:
    return module.__name__.replace(".", "/") + ("/__init__.py" if hasattr(module, "__path__") else ".py")


def pack(stage: Stage, plan: Plan, other_hosts: bool) -> Shipment:
    modules = _own_modules() if stage.outside_code else {}
    nodes = [_pickled(node.replace(inputs=()), modules, other_hosts) for node in stage.computing]
    sources = {_archive_name(module): Path(module.__file__ or "").read_bytes() for module in modules.values()}
    return Shipment(nodes, plan.seed, plan.settings, VERSION, Surroundings.here(not other_hosts), sources)


_sources: dict[str, bytes] = {}  # in a worker: the latest that it was sent


@functools.cache
def _archive_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="feedline-code-")


def _offer(sources: dict[str, bytes]) -> None:
    """For what is imported by name, as by an `import` inside a function, on a node that lacks the user's files."""
    changed = [path for path in sources if _sources.get(path) != sources[path]]
    for path in filter(_sources.__contains__, changed):
        sys.modules.pop(path.removesuffix(".py").removesuffix("/__init__").replace("/", "."), None)
    if changed:
        _sources.update(sources)
        folder = _archive_folder().name
        name = os.path.join(folder, hashlib.sha256(b"".join(_sources.values())).hexdigest() + ".zip")
        with zipfile.ZipFile(name, "w") as archive:
            for package in {parent for path in _sources for parent in Path(path).parents[:-1]}:
                archive.mkdir(str(package))
            for path, source in _sources.items():
                archive.writestr(path, source)
        sys.path[:] = [*(path for path in sys.path if not path.startswith(folder)), name]


def load(shipment: Shipment, variables: Mapping[str, str]) -> list[Node]:
    """In a worker. Its own environment `variables` are set before any of the user's code is imported."""
    host = os.uname().nodename
    if shipment.version != VERSION:
        raise OpError(f"The node {host} has feedline {VERSION}, and the driver {shipment.version}.")
    shipment.surroundings.adopt()
    os.environ.update(variables)
    with _registering:
        _offer(shipment.sources)
    try:
        nodes = [cloudpickle.loads(node.data, buffers=node.buffers) for node in shipment.nodes]
    except Exception as error:
        raise OpError(f"The node {host} cannot load the pipeline's Python code: {error!r}.") from None
    for op in (node.op for node in nodes):
        for path in op.paths():
            if not os.path.exists(path):
                raise OpError(f"{op.title}: the node {host} cannot see {path}. Every node needs the data at that path.")
    return nodes
