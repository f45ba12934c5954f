"""A file written by MindSpore, respelt as one of ours. Only what differs is listed here."""

import collections
import dataclasses
import enum
import typing
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.api.cache import DatasetCache
from feedline.api.pipeline_json.reading import blaming, children_of, find, transforms
from feedline.api.pipeline_json.tags import read_array
from feedline.ops.ordering.samplers import Shuffle
from feedline.ops.transforms.text.vocab import Vocab

_RENAMED = {
    "FakeImageNode": "FakeImageDataset",
    "HwcToChw": "HWC2CHW",
    "shuffle_mode": "shuffle",
    "schema_file_path": "schema",
    "callback": "callbacks",
    "normalize_form": "normalization_form",
    "py_size": "size",
}
_RENAMED_IN = {("Rotate", "degree"): "degrees", ("Mask", "op"): "operator"}
# Settings of MindSpore's engine, and facts that follow from other parameters.
_UNUSED = {
    *("connector_queue_size", "device_target", "shuffle_files", "shuffle_global", "even_dist", "seed"),
    *("children_flag_and_nums", "children_sizes", "children_start_end_index"),
}
# Parameters that feedline lacks, and the only value of each that it can load.
_FIXED = {"recursive": False, "rgb": True, "reset_each_epoch": True, "reshuffle_each_epoch": True}
_WRITTEN_BARE = {"MindDataDataset", "GeneratorDataset", "RandomDataset", "BucketBatchByLength", "SyncWait"}
_BARE = "MindSpore writes it without its arguments, so it cannot be loaded."

# Enums are written as numbers: those of these lists, and otherwise a member's place in its class.
_MEMBERS = {
    "Inter": ["BILINEAR", "NEAREST", "BICUBIC", "AREA", "PILCUBIC"],
    "Relational": ["EQ", "NE", "LT", "LE", "GT", "GE"],
    "Shuffle": ["FALSE", "FILES", "GLOBAL"],
}
_INTEGERS = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
_DTYPES = dict(enumerate(["bool", *_INTEGERS, "float16", "float32", "float64"], 1))
# One number is written as a list of one, or for a colour, of three.
_SINGLE = ("size", "kernel_size", "sigma", "value", "fill_value")


def _member(kind: Any, number: int) -> enum.Enum:
    names = _MEMBERS.get(kind.__name__) or [member.name for member in kind]
    if number not in range(len(names)):
        raise ValueError(f"{number!r} stands for no {kind.__name__}.")
    return kind[names[number]]


def _short(value: Any) -> Any:
    """0.1 for 0.10000000149011612, which is how a float32 is written."""
    if isinstance(value, list):
        return [_short(item) for item in value]
    narrow = isinstance(value, float) and abs(value) < 1e38 and float(np.float32(value)) == value
    return float(str(np.float32(value))) if narrow else value


def _tensor(written: dict[str, Any]) -> Any:
    array = read_array(written, list)
    return array if array.ndim else array.item()


def _parameters(owner: str, written: dict[str, Any]) -> dict[str, Any]:
    """Under our names, less those that are unused or, being empty, stand for the default."""
    for name, value in _FIXED.items():
        if written.get(name, value) != value:
            advice = " Write the pipeline as it is before split(), and split it after loading." * ("epoch" in name)
            raise ValueError(f"feedline has nothing like {name}={written[name]}.{advice}")
    return {
        _RENAMED_IN.get((owner, name)) or _RENAMED.get(name, name): value
        for name, value in written.items()
        if name not in _UNUSED and name not in _FIXED and value not in ([], {}) and (name, value) != ("num_samples", 0)
    }


def _sampler(written: dict[str, Any]) -> dict[str, Any]:
    if "sampler_name" not in written:
        raise ValueError("its sampler is a Python object, which MindSpore does not write.")
    sampler = _parameters(written["sampler_name"], written)
    if "shuffle_mode" in written:
        sampler["shuffle"] = _member(Shuffle, written["shuffle_mode"])
    return sampler | {"child_sampler": [_sampler(child) for child in written.get("child_sampler", ())]}


def _unshard(nodes: list[dict[str, Any]]) -> None:
    """A concatenation's sharding is also written in place of its sources' samplers. It must apply only once."""
    for node in nodes:
        if node.get("sampler", {}).get("offset", -1) >= 0:
            node["sampler"] = {"sampler_name": "SequentialSampler"}
        _unshard(node["children"])


class Translator:
    def __init__(self) -> None:
        self.transforms = transforms()
        self.nameless: collections.Counter[str] = collections.Counter()

    def _numbered(self, name: str) -> dict[str, str]:
        """For functions that the file cannot tell apart."""
        self.nameless[name] += 1
        return {"$python": name if self.nameless[name] == 1 else f"{name}#{self.nameless[name]}"}

    def node(self, written: Any) -> dict[str, Any]:
        children = [self.node(child) for child in children_of(written)]
        kind = _RENAMED.get(written["op_type"], written["op_type"])
        if kind == "Transfer" and len(children) == 1:  # `device_que`, which is for the caller to add
            return children[0]
        with blaming(kind):
            if kind in _WRITTEN_BARE:
                raise ValueError(_BARE)
            node = {name: value for name, value in _parameters(kind, written).items() if value != ""}
            respell: dict[str, Callable[[Any], Any]] = {
                "operations": lambda operations: [self.transform(one) for one in operations],
                "sampler": _sampler,
                "shuffle": lambda number: _member(Shuffle, number),
                "cache": lambda cache: DatasetCache(cache["session_id"], cache["cache_memory_size"], cache["spill"]),
                "class_indexing": lambda labels: {"$dict": [list(item) for item in labels.items()]},
                "predicate": lambda _: self._numbered("predicate"),
                "per_batch_map": lambda _: self._numbered("per_batch_map"),
            }
            node |= {name: respell[name](value) for name, value in node.items() if name in respell}
            if "schema_json_string" in node:
                node["schema"] = {"$schema": node.pop("schema_json_string")}
            if node.get("num_shards") == 1:
                del node["num_shards"], node["shard_id"]
            if kind == "Zip":
                node.pop("num_parallel_workers", None)
            if kind == "Concat" and (sampler := node.pop("sampler", None)):
                node |= {} if sampler["sampler_name"] == "SequentialSampler" else {"use_sampler": sampler}
                if sampler["sampler_name"] == "DistributedSampler":
                    _unshard(children)
            return node | {"op_type": kind, "children": children}

    def transform(self, written: dict[str, Any]) -> dict[str, Any]:
        name, given = written["tensor_op_name"], written.get("tensor_op_params")
        module = written.get("python_module")
        if module is not None and (not module.startswith("mindspore.") or "tensor_op_params" not in written):
            return self._numbered(name) if name in ("<lambda>", "function") else {"$python": name}
        kind = find(self.transforms, _RENAMED.get(name, name), "transform")
        fields = {field.name for field in dataclasses.fields(kind) if field.init}
        with blaming(kind.__name__):
            # Whether a tokenizer gives offsets shows in the map's output columns, so a wrong guess cannot go unseen.
            if given is None and fields - {"with_offsets"}:
                raise ValueError(_BARE)
            given = _parameters(name, {"fill_value": given} if name == "Fill" else given or {})
            if module is not None:  # an op that ran in Python is written as all of its attributes
                given = {key: value for key, value in given.items() if key in fields}
            parameters = {key: self._argument(kind, key, value, module is not None) for key, value in given.items()}
        return {"tensor_op_name": kind.__name__, "tensor_op_params": parameters}

    def _argument(self, kind: type, name: str, value: Any, from_python: bool) -> Any:
        hint = typing.get_type_hints(kind).get(name)
        if isinstance(hint, enum.EnumMeta):
            return hint(value) if from_python else _member(hint, value)
        if name == "vocab":
            return Vocab.from_dict(value)
        if name == "policy":
            return [[{"$tuple": [self.transform(one["tensor_op"]), one["prob"]]} for one in steps] for steps in value]
        if name == "transforms":
            return [self.transform(one) for one in value]
        if isinstance(value, dict):
            return self.transform(value) if name == "transform" else _tensor(value)
        if name == "coordinates" and not from_python:
            return value[::-1]
        if name == "dtype" and isinstance(value, int):
            return _DTYPES[value]
        if isinstance(value, list) and name in _SINGLE and len(set(value) if name == "fill_value" else value) == 1:
            value = value[0]
        return value if from_python else _short(value)
