"""Getting a stage's ops, and the user's code that they need, into a worker process."""

import importlib.abc
import importlib.util
import os
import sys
import sysconfig
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

from ray import cloudpickle

import feedline
from feedline.common.errors import OpError
from feedline.ops.base import Op, View


class Shipment(NamedTuple):
    """What arms a worker. Ops with user code are bytes, so they load after the rest and as the worker's own copy."""

    ops: dict[int, Op | bytes]
    version: str
    search_path: list[str]
    folder: str
    modules: dict[str, tuple[str, str]]  # the file name and source of the user's own modules


def _own_modules() -> dict[str, tuple[str, str]]:
    """The loaded modules that are not installed: the code beside the script."""
    installed = tuple({*sysconfig.get_paths().values(), os.path.dirname(feedline.__file__)} - {sys.prefix})
    found = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        own = isinstance(file, str) and file.endswith(".py") and not file.startswith(installed)
        if own and name != "__main__" and "-packages" not in file and os.path.isfile(file):
            with open(file, "rb") as source:
                found[name] = (file, importlib.util.decode_source(source.read()))
    return found


def _pickled(op: Op) -> bytes:
    try:
        return cloudpickle.dumps(op)
    except Exception as error:
        raise OpError(
            f"{op.title}: {op.describe()} cannot be sent to a worker process: {error}. Create locks, open files and "
            "connections on first use instead of in __init__, or pass python_multiprocessing=False."
        ) from error


def pack(ops: list[Op], other_hosts: bool) -> Shipment:
    working = [op for op in ops if not isinstance(op, View)]
    shipped = {op.id: _pickled(op.detached()) if op.user_code else op.detached() for op in working}
    modules = _own_modules() if other_hosts and any(op.user_code for op in working) else {}
    return Shipment(shipped, feedline.__version__, [os.path.abspath(path) for path in sys.path], os.getcwd(), modules)


class _SentModules(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports the driver's modules where the worker's own search finds none."""

    def __init__(self) -> None:
        self.sources: dict[str, tuple[str, str]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        package = any(other.startswith(name + ".") for other in self.sources)
        return ModuleSpec(name, self, is_package=package) if package or name in self.sources else None

    def exec_module(self, module: ModuleType) -> None:
        file, source = self.sources.get(module.__name__, ("", ""))
        module.__file__ = file
        exec(compile(source, file, "exec"), module.__dict__)


_sent = _SentModules()


def unpack(shipment: Shipment) -> dict[int, Op]:
    host = os.uname().nodename
    if shipment.version != feedline.__version__:
        raise OpError(f"The node {host} has feedline {feedline.__version__}, and the driver {shipment.version}.")
    sys.path += [path for path in shipment.search_path if path not in sys.path]
    importlib.invalidate_caches()
    if os.path.isdir(shipment.folder):
        os.chdir(shipment.folder)
    _sent.sources |= shipment.modules
    if shipment.modules and _sent not in sys.meta_path:
        sys.meta_path.append(_sent)
    try:
        ops = {number: cloudpickle.loads(op) if isinstance(op, bytes) else op for number, op in shipment.ops.items()}
    except Exception as error:
        raise OpError(f"The node {host} cannot load the pipeline's Python code: {error!r}.") from None
    for op in ops.values():
        for path in op.paths():
            if not os.path.exists(path):
                raise OpError(f"{op.title}: the node {host} cannot see {path}. Every node needs the data at that path.")
    return ops
