"""What a save's rows depend on. A loader's state can afford to sample that; a file must never mix two versions."""

import collections
import contextlib
import hashlib
import itertools
import os
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from feedline.actors.plan.plan import Plan
from feedline.actors.reader import Reader
from feedline.common.hashing import digest_of
from feedline.ops.base import Map, Op, View
from feedline.ops.ordering.sampled import Sampled
from feedline.ops.ordering.shard import Shard
from feedline.ops.signature import code_signature
from feedline.ops.snapshot import Snapshot
from feedline.ops.sources.python import Recording
from feedline.ops.transform import function_name

_SAMPLED_ROWS = 1024
_MOST_NAMES = 1000
_LARGEST_MODEL_FOLDER = 2000  # entries
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".onnx", ".gguf", ".h5", ".keras", ".msgpack", ".model")


def _weights_in(folder: str) -> list[str]:
    """A model is often given by its folder. Nothing else in a folder counts: it may be the output's, or the logs'."""
    with os.scandir(folder) as listing:
        names = [entry.name for entry in itertools.islice(listing, _LARGEST_MODEL_FOLDER + 1)]
    if len(names) > _LARGEST_MODEL_FOLDER:
        return []
    return [os.path.join(folder, name) for name in sorted(names) if name.endswith(_WEIGHTS)]


class _Variables(Snapshot):
    """Hashes of the values that user code refers to, and apart from those of the files that they name, by name."""

    def __init__(self, objects: list[Any]) -> None:
        self._variable, self._stamps = b"", collections.defaultdict[bytes, Any](hashlib.sha256)
        super().__init__(objects, files=True)
        self.values = self._by_name(self.hashes)
        self.files = self._by_name({variable: stamps.digest() for variable, stamps in self._stamps.items()})

    def _parts(self, value: Any, variable: bytes) -> list[Any] | bytes:
        self._variable = variable
        return super()._parts(value, variable)

    def _file(self, name: str) -> bytes:
        """A file counts by its size and time, wherever it is. "." and "/" are more often separators than folders."""
        if name.strip("./") and super()._file(name):
            with contextlib.suppress(OSError):
                for path in filter(os.path.isfile, _weights_in(name) if os.path.isdir(name) else [name]):
                    status = os.stat(path)
                    self._stamps[self._variable].update(b"%d %d," % (status.st_size, status.st_mtime_ns))
        return b""

    def _by_name(self, hashes: dict[bytes, bytes]) -> dict[str, str]:
        listed = set(itertools.islice(dict.fromkeys(self.names.values()), _MOST_NAMES))  # the nearest come first
        groups = collections.defaultdict(list)
        for variable, hashed in sorted(hashes.items()):
            groups[name if (name := self.names.get(variable, "")) in listed else ""].append(hashed)
        return {name: digest_of(parts)[:12] for name, parts in groups.items()}


def _code_of(op: Op) -> list[Any]:
    """The user's functions and objects in an op. An iterator shows nothing of itself: its rows are checked instead."""
    if isinstance(op, Sampled) and op.user_code:
        return [op.sampler]
    return [function for function in op.functions() if not isinstance(function, Recording)]


def _of_op(op: Op, is_thorough: bool) -> dict[str, Any]:
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):  # a transform's identity is its `repr`
        arguments = digest_of([op.name, op.identity(), op.share, isinstance(op, View) and op.batch_rows])
    variables = _Variables(functions := _code_of(op))
    return {
        "name": op.name,
        "arguments": arguments,
        "offset": op.offset if isinstance(op, Shard) else None,
        "functions": ", ".join(map(function_name, functions)),
        "data": digest_of(op.data_stamps(None if is_thorough else _SAMPLED_ROWS)),
        "code": code_signature(functions) if functions else "",
        "values": variables.values,
        "files": variables.files,
    }


def provenance(reader: Reader, arguments: dict[str, Any], is_thorough: bool) -> dict[str, Any]:
    """For a reader that has not moved. Unless it `is_thorough`, a source with a file per row is known by some."""
    plan, settings = reader.plan, reader.plan.settings
    return {
        "arguments": arguments,
        "seed": plan.seed,
        "epoch": reader.epoch,
        "is_thorough": is_thorough,
        "python": sys.implementation.cache_tag,
        "config": {"error_samples_mode": int(settings.error_mode), "apply_exif": settings.apply_exif},
        "ops": [_of_op(op, is_thorough) for op in plan.written.ops()],
    }


def renewed(recorded: dict[str, Any], now: dict[str, Any]) -> dict[str, Any]:
    """The provenance of a save that is forced to carry on. What its code changes itself still does not count."""
    for old, new in zip(recorded["ops"], now["ops"]):
        new["own"] = old.get("own", {})
        for kind, own in new["own"].items():
            new[kind] = {name: hashed for name, hashed in new[kind].items() if name not in own}
    return now | {"seed": recorded["seed"]}


def drop_own_variables(recorded: dict[str, Any], plan: Plan, kinds: tuple[str, ...]) -> None:
    """What has changed while the save ran, such as a counter or a log file, is the code's own and decides no row."""
    for op, entry in zip(plan.written.ops(), recorded["ops"]):
        now = _Variables(_code_of(op))
        for kind in kinds:
            changed = [name for name, hashed in entry[kind].items() if getattr(now, kind).get(name) != hashed]
            entry[kind] = {name: hashed for name, hashed in entry[kind].items() if name not in changed}
            entry.setdefault("own", {}).setdefault(kind, []).extend(changed)


def lost_state(recorded: dict[str, Any], plan: Plan) -> Iterator[tuple[Op, str]]:
    """Each map whose code has changed variables of its own, and some of their names."""
    for op, entry in zip(plan.written.ops(), recorded["ops"]):
        if isinstance(op, Map) and (own := entry.get("own", {}).get("values")):
            yield op, ", ".join(dict.fromkeys(map(_quoted, sorted(own)[:5])))


def _quoted(variable: str) -> str:
    name = variable.removeprefix("$")
    return f'"{name}"' if name.replace(".", "_").isidentifier() else "a value"


def change_of_ops(recorded: dict[str, Any], now: dict[str, Any], plan: Plan) -> str:
    """How the save's arguments, its ops or theirs differ from those recorded, or "". No save resumes across that."""
    for name, value in recorded["arguments"].items():
        if now["arguments"][name] != value:
            return f"it had {name}={value or None!r}"
    if plan.settings.seed not in (None, recorded["seed"]):
        return f"it had the seed {recorded['seed']}"
    if recorded.get("epoch", now["epoch"]) != now["epoch"]:
        return f"it had the epoch {recorded['epoch']}"
    for op, old, new in zip(plan.written.ops(), recorded["ops"], now["ops"]):
        if old["name"] != new["name"]:
            if "save" in (old["name"], new["name"]):
                return f"it had no {op.title}" if old["name"] == "save" else f"it had {old['name']} at its end"
            return f"it had {old['name']} in the place of {op.title}"
        if old["arguments"] != new["arguments"] or old.get("offset", new["offset"]) != new["offset"]:
            if old.get("functions") and new["functions"] not in ("", old["functions"]):
                return f"{op.title} called {old['functions']}, and a mended function must keep its name"
            return f"the arguments or the data of {op.title} have changed"
    return "" if len(recorded["ops"]) == len(now["ops"]) else "it had another number of ops"


def change_of_rows(recorded: dict[str, Any], now: dict[str, Any], plan: Plan) -> str:
    """What else has changed that may change the rows, or ""."""
    for name, value in recorded["config"].items():
        if now["config"][name] != value:
            return f"config.set_{name} has changed"
    for op, old, new in zip(plan.written.ops(), recorded["ops"], now["ops"]):
        if old["data"] != new["data"]:
            return f"the data of {op.title} has changed, or a file of it was written again"
        if old["code"] != new["code"]:
            same_python = recorded["python"] == now["python"]
            return f"the code of {op.title} has changed" if same_python else "the version of Python has changed"
        for kind, what in (("values", "{}"), ("files", "a file in {}")):
            for name, hashed in old[kind].items():
                if new[kind].get(name) != hashed:
                    return f"{what.format(_quoted(name))}, which {op.title} uses, has changed"
    return ""


def unknown_rows(plan: Plan) -> str:
    """Why a finished save cannot be told from another without reading its rows again, or ""."""
    ops = (op for op in plan.written.ops() if any(isinstance(one, Recording) for one in op.functions()))
    return next((f"the iterator of {op.title} may give other rows" for op in ops), "")
