"""What a save's rows depend on. A loader's state can afford to sample that; a file must never mix two versions."""

import collections
import hashlib
import itertools
import sys
from typing import Any

import numpy as np

from feedline.actors.plan.plan import Plan
from feedline.common.hashing import digest_of
from feedline.ops.base import Op, View
from feedline.ops.signature import code_signature
from feedline.ops.snapshot import Snapshot

_SAMPLED_ROWS = 1024
_MOST_NAMES = 1000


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
        if stamp := super()._file(name):
            self._stamps[self._variable].update(stamp)
        return b""

    def _by_name(self, hashes: dict[bytes, bytes]) -> dict[str, str]:
        listed = set(itertools.islice(dict.fromkeys(self.names.values()), _MOST_NAMES))  # the nearest come first
        groups = collections.defaultdict(list)
        for variable, hashed in sorted(hashes.items()):
            groups[name if (name := self.names.get(variable, "")) in listed else ""].append(hashed)
        return {name: digest_of(parts)[:12] for name, parts in groups.items()}


def _of_op(op: Op, is_thorough: bool) -> dict[str, Any]:
    with np.printoptions(threshold=sys.maxsize, floatmode="unique"):  # a transform's identity is its `repr`
        arguments = digest_of([op.name, op.identity(), op.share, isinstance(op, View) and op.batch_rows])
    variables = _Variables(functions := op.functions())
    return {
        "name": op.name,
        "arguments": arguments,
        "data": digest_of(op.data_stamps(None if is_thorough else _SAMPLED_ROWS)),
        "code": code_signature(functions) if functions else "",
        "values": variables.values,
        "files": variables.files,
    }


def provenance(plan: Plan, arguments: dict[str, Any], is_thorough: bool) -> dict[str, Any]:
    """Unless it `is_thorough`, a source with a file per row is known by some of those."""
    settings = plan.settings
    return {
        "arguments": arguments,
        "seed": plan.seed,
        "is_thorough": is_thorough,
        "python": sys.implementation.cache_tag,
        "config": {"error_samples_mode": int(settings.error_mode), "apply_exif": settings.apply_exif},
        "ops": [_of_op(op, is_thorough) for op in plan.written.ops()],
    }


def drop_own_variables(recorded: dict[str, Any], plan: Plan, kinds: tuple[str, ...]) -> None:
    """What has changed while the save ran, such as a counter or a log file, is the code's own and decides no row."""
    for op, entry in zip(plan.written.ops(), recorded["ops"]):
        now = _Variables(op.functions())
        for kind in kinds:
            entry[kind] = {
                name: hashed for name, hashed in entry[kind].items() if getattr(now, kind).get(name) == hashed
            }


def change_of_ops(recorded: dict[str, Any], now: dict[str, Any], plan: Plan) -> str:
    """How the save's arguments, its ops or theirs differ from those recorded, or "". No save resumes across that."""
    for name, value in recorded["arguments"].items():
        if now["arguments"][name] != value:
            return f"it had {name}={value or None!r}"
    if plan.settings.seed not in (None, recorded["seed"]):
        return f"it had the seed {recorded['seed']}"
    for op, old, new in zip(plan.written.ops(), recorded["ops"], now["ops"]):
        if old["name"] != new["name"]:
            return f"it had {old['name']} in the place of {op.title}"
        if old["arguments"] != new["arguments"]:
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
                    variable = f'"{name.removeprefix("$")}"' if name.lstrip("$").isidentifier() else "a value"
                    return f"{what.format(variable)}, which {op.title} uses, has changed"
    return ""
