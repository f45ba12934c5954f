"""Write reference.md from the signatures and docstrings of every public name: `python docs/make_reference.py`."""

import dataclasses
import enum
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import feedline
import feedline.torch
from feedline.api.cache import CacheStat
from feedline.api.dataset import ConcatDataset, SourceDataset
from feedline.common.errors import BadRow
from feedline.loader.connection import Connection
from feedline.loader.device_queue import DeviceQueue
from feedline.loader.iterators import Iterator as RowIterator
from feedline.loader.loader import Loader
from feedline.ops.transform import Transform
from feedline.serving.server import Server

PAGE = Path(__file__).with_name("reference.md")
MODULES = [feedline, feedline.config, feedline.vision, feedline.transforms, feedline.text, feedline.mindrecord]
MODULES += [feedline.audio, feedline.video, feedline.extend]
MODULES += [feedline.torch, feedline.dataloader, feedline.debug, feedline.utils]
# Classes that users get from calls and never name.
RETURNED = [SourceDataset, ConcatDataset, RowIterator, BadRow, Loader, DeviceQueue, Server, Connection, CacheStat]
NOT_CALLED = [feedline.extend.Source, feedline.extend.Transform, feedline.extend.FileReader, feedline.extend.Rng]

_HEAD = """\
# Reference

Every public name, from its docstring. `python docs/make_reference.py` writes this page. The examples run as tests, with
`numpy` as `np`, `feedline` as `ds`, and the names of their own module in scope. Every dataset has the methods of
[Dataset](#dataset), and every sampler those of [Sampler](#sampler) but `reset`.
"""


class Entry(NamedTuple):
    name: str
    value: Any
    module: ModuleType
    owner: type | None = None

    @property
    def doc(self) -> str:
        """Its own docstring: neither an inherited one, nor one that `dataclass` or `NamedTuple` made up."""
        doc = self.value.__doc__ or ""
        return "" if doc.startswith(f"{self.name}(") else inspect.cleandoc(doc)


def public(module: ModuleType) -> dict[str, Any]:
    names = getattr(module, "__all__", None) or [name for name in vars(module) if not name.startswith("_")]
    found = {name: getattr(module, name) for name in sorted(names, key=str.lower)}
    return {name: value for name, value in found.items() if getattr(value, "__module__", "").startswith("feedline")}


def _methods(kind: type, listed: list[Any]) -> dict[str, Any]:
    """A class's public methods, less those that it has from a class with an entry of its own."""
    parents = [parent for parent in kind.__mro__[1:] if parent in listed]
    parents += [feedline.Sampler] * (kind is not feedline.Sampler)  # what all samplers share is listed there
    theirs = {base for parent in parents for base in parent.__mro__}
    bases = [base for base in kind.__mro__ if base not in theirs and base.__module__.startswith("feedline")]
    members = {name: value for base in reversed(bases) for name, value in vars(base).items() if name[0] != "_"}
    methods = {name: getattr(value, "fget", None) or getattr(kind, name) for name, value in sorted(members.items())}
    methods = {name: method for name, method in methods.items() if inspect.isroutine(method)}
    if (
        issubclass(kind, Transform) or feedline.extend.Transform in parents
    ):  # those meant for users check their arguments
        return {name: method for name, method in methods.items() if hasattr(method, "__wrapped__")}
    return {name: method for name, method in methods.items() if not name.endswith("_plain")}


def sections() -> Iterator[tuple[str, list[Entry]]]:
    groups = [(module.__name__, module, public(module)) for module in MODULES]
    groups.append(("Returned objects", feedline, {kind.__name__: kind for kind in RETURNED}))
    listed = [value for *_, names in groups for value in names.values()]
    for title, module, names in groups:
        entries = []
        for name, value in names.items():
            entries.append(Entry(name, value, module))
            if isinstance(value, type):
                entries += [Entry(*method, module, value) for method in _methods(value, listed).items()]
        yield title, entries


class _Spelt(str):
    def __repr__(self) -> str:
        return str(self)


def _default(value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return _Spelt(f"{type(value).__name__}.{value.name}")
    if repr(value) == "<factory>":
        return _Spelt("...")
    named = value is not inspect.Parameter.empty and callable(value)
    return _Spelt(value.__name__) if named else value


def _call(entry: Entry) -> str:
    name, value, _, owner = entry
    if owner is not None and isinstance(inspect.getattr_static(owner, name), property):
        return name
    if value in (feedline.Dataset, feedline.BatchInfo, *RETURNED, *NOT_CALLED) or (
        isinstance(value, type) and issubclass(value, Exception)
    ):
        fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        return f"{name}: {', '.join(fields)}" if fields else ""
    if isinstance(value, enum.EnumMeta):
        return f"{name}: {', '.join(value.__members__)}"
    given = [one for one in inspect.signature(value).parameters.values() if one.name != "self"]
    bare = [one.replace(annotation=one.empty, default=_default(one.default)) for one in given]
    return f"{name}{inspect.Signature(bare)}"


def _prose(doc: str) -> str:
    """A docstring as Markdown, with its examples fenced."""
    parts = [re.sub(r" +# doctest:.*", "", part) for part in doc.split("\n\n")]
    return "\n\n".join(f"```pycon\n{part}\n```" if part.startswith(">>>") else part for part in parts)


def _text(entry: Entry) -> str:
    title = f"#### {entry.owner.__name__}.{entry.name}" if entry.owner else f"### {entry.name}"
    call = _call(entry)
    return "\n\n".join(filter(None, [title, call and f"`{call}`", _prose(entry.doc)]))


def page() -> str:
    found = list(sections())
    links = [f"[{title}](#{title.lower().replace('.', '').replace(' ', '-')})" for title, _ in found]
    parts = [_HEAD.strip(), " | ".join(links)]
    for title, entries in found:
        parts += [f"## {title}", *map(_text, entries)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
