"""From a dataset to a JSON value, by way of the calls that made it and the fields of its transforms."""

import dataclasses
import inspect
import json
import math
import os
import types
import typing
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from feedline.api.pipeline import RECORDED, Call, Pipeline
from feedline.api.pipeline_json.limits import LARGEST, TOO_DEEP, VERSION, require_shallow
from feedline.api.pipeline_json.tags import own_classes, tagged
from feedline.common.checks import DISTINCT, PathLike, hints_of
from feedline.ops.extensions import Declared, declared_name
from feedline.ops.ordering.samplers import BaseSampler
from feedline.ops.signature import signature
from feedline.ops.transform import REGISTRY, Transform, function_name
from feedline.storage.disk_cache import write_then_rename

_MARKS = ("tensor_op_name", "sampler_name")  # the keys that make an object a transform or a sampler
_LONGEST_SHOWN = 400


def op_type(call_name: str) -> str:
    """`padded_batch` is `PaddedBatch`."""
    return "".join(word[:1].upper() + word[1:] for word in call_name.split("_"))


def _adapted_class(value: Any) -> type:
    """A value's class. An adapter's transform or sampler is written as the one that it adapts."""
    return vars(type(value)).get("_adapts", type(value))


def is_built_in(sampler: BaseSampler) -> bool:
    return _adapted_class(sampler).__module__ == BaseSampler.__module__ and not sampler._user_code


class Names:
    """Names for the user's objects. Where several have one name, the later ones are `name#2`, `name#3` and so on."""

    def __init__(self) -> None:
        self._named: dict[str, list[Any]] = {}

    def of(self, value: Any) -> str:
        name = function_name(value)
        namesakes = self._named.setdefault(name, [])
        method = isinstance(value, types.MethodType | types.BuiltinMethodType)  # made anew by each `a.b`
        index = next((i for i, one in enumerate(namesakes) if one is value or (method and value == one)), None)
        if index is None:
            index = len(namesakes)
            namesakes.append(value)
        return f"{name}#{index + 1}" if index else name

    def objects(self) -> dict[str, Any]:
        """Each that has been named, by its name."""
        return {self.of(value): value for namesakes in self._named.values() for value in namesakes}


def _takes_names(hint: Any) -> bool:
    return hint is DISTINCT or any(map(_takes_names, typing.get_args(hint)))


def _arguments(call: Call) -> dict[str, Any]:
    """Every argument but the input datasets, with the defaults, and with column names and operations as lists."""
    if (function := RECORDED.get(call.name)) is None:
        return dict(call.arguments)
    arguments = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if name not in ("self", "datasets"):
            value = call.arguments.get(name, parameter.default)
            if value is not None and (name == "operations" or _takes_names(hints_of(function).get(name))):
                value = list(value) if isinstance(value, list | tuple) else [value]
            arguments[name] = value
    return arguments


def _orientation(transforms: Iterable[Transform]) -> dict[str, bool]:
    """The setting that decoding took when it was built."""
    return next(({"exif_orientation": one.upright} for one in transforms if hasattr(one, "upright")), {})


class Writer:
    def __init__(self) -> None:
        self.names = Names()

    def node(self, dataset: Pipeline) -> dict[str, Any]:
        while (call := dataset._call) is None:  # one call may add several ops, and the last has the record
            if not dataset._inputs:
                raise TypeError(f"{type(dataset).__name__} is not a built-in source.")
            dataset = dataset._inputs[0]
        children = [self.node(child) for child in dataset._inputs]
        node = {"op_type": op_type(call.name), **self.fields(_arguments(call))}
        if call.name == "RandomDataset":
            node["seed"] = dataset._op.seed  # type: ignore[attr-defined]
        steps = [step for op in getattr(dataset, "_decode", ()) for step in getattr(op, "steps", ())]
        node |= _orientation(step.transform for step in steps)
        return node | self._later_samplers(dataset) | {"children": children}

    def _later_samplers(self, dataset: Pipeline) -> dict[str, Any]:
        """What `use_sampler` and `add_sampler` have done to the dataset."""
        now, first = getattr(dataset, "_sampler", None), getattr(dataset, "_first_sampler", None)
        if now is None or now is first:
            return {}
        if any(link is first for link in now._chain()):
            return {"add_sampler": self.sampler(now, first)}
        return {"use_sampler": self.sampler(now)}

    def sampler(self, sampler: BaseSampler, until: BaseSampler | None = None) -> dict[str, Any]:
        if is_built_in(sampler):
            names = [name for name in inspect.signature(type(sampler)).parameters if hasattr(sampler, name)]
            given = {name: getattr(sampler, name) for name in names}
            listed = {name: one.tolist() if isinstance(one, np.ndarray) else one for name, one in given.items()}
            written = {"sampler_name": type(sampler).__name__, **self.fields(listed)}
        else:
            written = {"sampler_name": self.python(sampler)}
        if sampler.child_sampler not in (None, until):
            written["child_sampler"] = [self.sampler(sampler.child_sampler, until)]  # type: ignore[arg-type]
        return written

    def transform(self, transform: Transform) -> dict[str, Any]:
        names = [field.name for field in dataclasses.fields(transform) if field.init]  # type: ignore[arg-type]
        parameters = self.fields({name: getattr(transform, name) for name in names})
        inner = () if transform.nested() else transform.flattened()
        return {"tensor_op_name": transform.name, "tensor_op_params": parameters | _orientation(inner)}

    def python(self, value: Any) -> dict[str, Any]:
        return {"$python": self.names.of(value)}

    def fields(self, given: dict[str, Any]) -> dict[str, Any]:
        return {name: self.value(value) for name, value in given.items()}

    def value(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (bool, int, str) or (kind is float and math.isfinite(value)):
            return value
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if isinstance(value, dict):
            plain = all(type(key) is str and not key.startswith("$") and key not in _MARKS for key in value)
            # The keys' order may be that of columns, so it must outlast a tool that sorts them.
            return self.fields(value) if plain and list(value) == sorted(value) else tagged(dict(value), self.value)
        if isinstance(value, os.PathLike):
            return os.fsdecode(value)
        if isinstance(value, BaseSampler):
            return self.sampler(value)
        if isinstance(value, Declared):
            return {"$custom": [declared_name(kind), self.fields(value._arguments())]}
        if _adapted_class(value) in REGISTRY:
            return self.transform(value)
        return tagged(value, self.value) or self.python(value)


class Summary(Writer):
    """For reading, not for loading: a table or a large array is given by its hash."""

    def value(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.nbytes > _LONGEST_SHOWN:
            return {"$hash": f"{value.dtype} of shape {value.shape}, {signature(value)}"}
        if own_classes().get(type(value).__name__) is type(value) and hasattr(value, "to_plain"):
            return {"$hash": f"{type(value).__name__}, {signature(json.dumps(value.to_plain(), sort_keys=True))}"}
        return super().value(value)


class Likeness(Summary):
    """For comparing: the user's objects go by their code and values, and a transform's tuples are lists."""

    _within = 0

    def python(self, value: Any) -> dict[str, Any]:
        return {"$hash": signature(value)}

    def transform(self, transform: Transform) -> dict[str, Any]:
        self._within += 1
        written = super().transform(transform)
        self._within -= 1
        return written

    def value(self, value: Any) -> Any:
        return super().value(list(value) if self._within and isinstance(value, tuple) else value)


def _replace(path: Path, text: str) -> None:
    """An earlier file stays whole unless the new one is."""
    if path.exists() and not path.is_file():  # a pipe or a terminal
        path.write_text(text, "ascii")
        return
    path = path.resolve()
    try:
        with write_then_rename(path) as file:
            file.write(text.encode("ascii"))
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None


def written(dataset: Pipeline, path: PathLike) -> tuple[dict[str, Any], str]:
    """A pipeline as a JSON value and as text, which is also stored if there is a path."""
    try:
        document = {"version": VERSION, **Writer().node(dataset)}
        require_shallow(document)
    except (ValueError, RecursionError) as error:
        reason = TOO_DEEP if isinstance(error, RecursionError) else error
        raise ValueError(f"serialize: the pipeline cannot be written: {reason}") from None
    text = json.dumps(document, indent=2)
    if len(text) >= LARGEST:
        raise ValueError(
            f"serialize: the pipeline takes over {LARGEST >> 20} MiB, with the arrays and tables that it holds. "
            "Store the rows with save(), and write a pipeline that reads them."
        )
    if path:
        _replace(Path(path), text + "\n")
    return document, text
