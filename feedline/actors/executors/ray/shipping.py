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

from feedline.actors.plan.placement import Stage
from feedline.actors.plan.plan import Plan
from feedline.actors.runner import Runner
from feedline.common.errors import OpError, is_own_file
from feedline.common.settings import Settings
from feedline.common.version import VERSION
from feedline.ops.node import Node


class Shipment(NamedTuple):
    """What a worker needs to run a stage. Nodes with the user's code are bytes, so that they load after the rest."""

    nodes: list[Node | bytes]
    seed: int
    settings: Settings
    version: str
    search_path: list[str]
    folder: str
    modules: dict[str, tuple[str, str]]  # the file name and source of the user's own modules


def _own_modules() -> dict[str, tuple[str, str]]:
    """The loaded modules that are not installed: the code beside the script."""
    installed = tuple(set(sysconfig.get_paths().values()) - {sys.prefix})
    found = {}
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        own = isinstance(file, str) and file.endswith(".py") and not (file.startswith(installed) or is_own_file(file))
        if own and name != "__main__" and "-packages" not in file and os.path.isfile(file):
            with open(file, "rb") as source:
                found[name] = (file, importlib.util.decode_source(source.read()))
    return found


def _pickled(node: Node) -> bytes:
    op = node.op
    try:
        return cloudpickle.dumps(node)
    except Exception as error:
        raise OpError(
            f"{op.title}: {op.describe()} cannot be sent to a worker process: {error}. Create locks, open files and "
            "connections on first use instead of in __init__, or pass python_multiprocessing=False."
        ) from error


def pack(stage: Stage, plan: Plan, other_hosts: bool) -> Shipment:
    alone = [node.replace(inputs=()) for node in stage.computing]
    nodes = [_pickled(node) if node.op.user_code or node.op.third_party else node for node in alone]
    modules = _own_modules() if other_hosts and any(isinstance(node, bytes) for node in nodes) else {}
    search_path = [os.path.abspath(path) for path in sys.path]
    return Shipment(nodes, plan.seed, plan.settings, VERSION, search_path, os.getcwd(), modules)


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


def unpack(shipment: Shipment) -> Runner:
    host = os.uname().nodename
    if shipment.version != VERSION:
        raise OpError(f"The node {host} has feedline {VERSION}, and the driver {shipment.version}.")
    sys.path += [path for path in shipment.search_path if path not in sys.path]
    importlib.invalidate_caches()
    if os.path.isdir(shipment.folder):
        os.chdir(shipment.folder)
    _sent.sources |= shipment.modules
    if shipment.modules and _sent not in sys.meta_path:
        sys.meta_path.append(_sent)
    try:
        nodes = [cloudpickle.loads(node) if isinstance(node, bytes) else node for node in shipment.nodes]
    except Exception as error:
        raise OpError(f"The node {host} cannot load the pipeline's Python code: {error!r}.") from None
    for op in (node.op for node in nodes):
        for path in op.paths():
            if not os.path.exists(path):
                raise OpError(f"{op.title}: the node {host} cannot see {path}. Every node needs the data at that path.")
    return Runner(nodes, shipment.seed, shipment.settings, own_process=True)
