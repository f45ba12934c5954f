"""From a JSON value to a dataset. A file can name only recorded calls, transforms, samplers and tagged values."""

import contextlib
import copy
import difflib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from feedline.api.dataset import ConcatDataset, Dataset
from feedline.api.pipeline import RECORDED
from feedline.api.pipeline_json.tags import untagged
from feedline.api.pipeline_json.writing import op_type
from feedline.common import settings
from feedline.common.checks import Count, check, hints_of
from feedline.ops.extensions import DECLARED, import_bundled
from feedline.ops.ordering.samplers import BaseSampler
from feedline.ops.transform import REGISTRY

# What a constructor raises when a file gives it an argument of a shape that it never expected.
_BAD_INPUT = (TypeError, ValueError, RuntimeError, LookupError, AttributeError, ArithmeticError)


class Invalid(ValueError):
    """A fault whose message names the op."""


@contextlib.contextmanager
def blaming(name: Any) -> Iterator[None]:
    try:
        yield
    except Invalid:
        raise
    except _BAD_INPUT as error:
        message = f"{error} is missing." if isinstance(error, KeyError) else str(error)
        named = op_type(message.partition(":")[0]) == name
        raise Invalid(message if named else f"{name}: {message}") from error


def find(table: Mapping[str, Any], name: Any, what: str) -> Any:
    if isinstance(name, str) and name in table:
        return table[name]
    close = difflib.get_close_matches(str(name)[:80], table, 1, 0.8)
    raise Invalid(f"feedline has no {what} {name!r:.80}." + (f" Did you mean {close[0]!r}?" if close else ""))


def transforms() -> dict[str, Any]:
    return {kind.__name__: kind for kind in REGISTRY}


def children_of(node: Any) -> list[Any]:
    if not isinstance(node, dict) or not isinstance(node.get("op_type"), str):
        raise Invalid(f'expected an op, which is an object with "op_type", got {node!r:.80}.')
    if not isinstance(children := node.get("children", []), list):
        raise Invalid(f'{node["op_type"]}: "children" must be a list.')
    return children


def wanted_objects(value: Any) -> list[str]:
    """The names of the user's objects that a document needs, in the pipeline's order."""
    if isinstance(value, dict):
        if value.keys() == {"$python"}:
            return [str(value["$python"])]
        value = [value.get("children"), *(item for key, item in value.items() if key not in ("children", "$object"))]
    return [name for item in value for name in wanted_objects(item)] if isinstance(value, list) else []


@contextlib.contextmanager
def _as_written(arguments: dict[str, Any], seeded: bool = False) -> Iterator[None]:
    """Take out of `arguments` the settings that a constructor reads, and put them in force while it runs."""
    current = settings.current
    before = current.apply_exif, current.seed
    try:
        current.apply_exif = check("JSON", "exif_orientation", arguments.pop("exif_orientation", before[0]), bool)
        if seeded:
            current.seed = check("JSON", "seed", arguments.pop("seed", before[1]), Count | None)
        yield
    finally:
        current.apply_exif, current.seed = before


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _readings(value: list[Any] | str) -> Iterator[Any]:
    yield value
    if isinstance(value, str):
        yield Path(value)
        return
    yield from (tuple(value), _tuples(value))
    if all(isinstance(item, str) for item in value):
        yield list(map(Path, value))


def _fitted(arguments: dict[str, Any], owner: Any) -> dict[str, Any]:
    """A plain JSON array also serves for an argument that must be a tuple, and a string for a `Path`."""
    hints, fitted = hints_of(owner), dict(arguments)
    for name, value in arguments.items():
        if isinstance(value, list | str) and name in hints:
            for candidate in _readings(value):
                with contextlib.suppress(TypeError, ValueError, RuntimeError):
                    check("", name, candidate, hints[name])
                    fitted[name] = candidate
                    break
    return fitted


def _descendants(kind: type) -> list[Any]:
    children: list[type] = kind.__subclasses__()
    return [one for child in children for one in (child, *_descendants(child))]


def _is_public_sampler(kind: type[BaseSampler]) -> bool:
    return kind.__module__ == BaseSampler.__module__ and not kind._user_code


def _is_plain(kind: type) -> bool:
    """Whether it is feedline's own class, and neither a user's nor an adapter's."""
    return kind.__module__.startswith("feedline.") and not kind.__module__.startswith("feedline.mindspore")


class Builder:
    def __init__(self, objects: Mapping[str, Any]) -> None:
        self.objects = objects
        self.calls = {op_type(name): name for name in (*RECORDED, "concat", "split")}
        self.transforms = transforms()
        self.samplers = {kind.__name__: kind for kind in _descendants(BaseSampler) if _is_public_sampler(kind)}
        self.sources = {one.__name__: one for one in _descendants(Dataset) if _is_plain(one)}

    def node(self, node: Any) -> Dataset:
        inputs = [self.node(child) for child in children_of(node)]
        name = find(self.calls, node["op_type"], "source or op")
        with blaming(node["op_type"]):
            arguments = self.fields(node, but=("op_type", "children"))
            later = {method: arguments.pop(method) for method in ("use_sampler", "add_sampler") if method in arguments}
            with _as_written(arguments, seeded=name in ("split", "RandomDataset")):
                dataset = self._call(name, inputs, arguments)
            for method, sampler in later.items():
                getattr(dataset, method)(sampler)
            return dataset

    def _call(self, name: str, inputs: list[Dataset], arguments: dict[str, Any]) -> Dataset:
        if name in ("concat", "zip", "mix"):
            if len(inputs) < (2 if name == "zip" else 1):
                raise ValueError("it has too few children.")
            if name == "concat":
                return inputs[0]._kind(ConcatDataset)(inputs, **arguments)
            return RECORDED[name](tuple(inputs), **arguments)
        is_source = not hasattr(Dataset, name)
        if len(inputs) != (not is_source):
            raise ValueError(f"it takes {'no children' if is_source else 'one child'}, and has {len(inputs)}.")
        if name == "split":
            part = check("Split", "part", arguments.pop("part"), Count)
            return inputs[0].split(**arguments)[part]
        maker = self.sources[name] if is_source else getattr(inputs[0], name)
        return maker(**_fitted(arguments, RECORDED[name]))

    def transform(self, written: dict[str, Any]) -> Any:
        kind = find(self.transforms, written["tensor_op_name"], "transform")
        with blaming(kind.__name__):
            if extra := written.keys() - {"tensor_op_name", "tensor_op_params"}:
                raise ValueError(f'{min(extra)!r} belongs in "tensor_op_params".')
            arguments = self.fields(written.get("tensor_op_params") or {})
            with _as_written(arguments):
                return kind(**_fitted(arguments, kind))

    def custom(self, name: str, arguments: dict[str, Any]) -> Any:
        """A source or a transform from outside, whose class the program must have defined or imported by now.

        A script's classes are in `__main__`, and in another module once it is imported, so there any module will do.
        """
        module, _, short = str(name).rpartition(":")
        import_bundled(module)
        namesakes = [one for one in DECLARED.values() if one.__qualname__ == short]
        moved = [one for one in namesakes if {module, one.__module__} & {"__main__", "__mp_main__"}]
        found = [DECLARED[name]] if name in DECLARED else moved
        if len(found) != 1:
            raise Invalid(f"it uses the class {name!r:.80}. Loading imports nothing, so import that first.")
        with blaming(found[0].__name__):
            return found[0](**_fitted(self.fields(arguments), found[0]))

    def sampler(self, written: dict[str, Any]) -> BaseSampler:
        name, arguments = written["sampler_name"], self.fields(written, but=("sampler_name", "child_sampler"))
        if isinstance(name, dict):
            sampler = check("sampler", "the object given for it", self.value(name), BaseSampler)
        else:
            sampler = find(self.samplers, name, "sampler")(**arguments)
        if children := written.get("child_sampler"):
            sampler = copy.copy(sampler)
            sampler.child_sampler = None
            for child in children:
                sampler.add_child(self.value(child))
        return sampler

    def fields(self, written: dict[str, Any], but: tuple[str, ...] = ()) -> dict[str, Any]:
        return {name: self.value(value) for name, value in written.items() if name not in but}

    def value(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if not isinstance(value, dict):
            return value
        if "tensor_op_name" in value:
            return self.transform(value)
        if "sampler_name" in value:
            return self.sampler(value)
        if len(value) == 1 and (tag := str(next(iter(value)))).startswith("$"):
            if tag == "$custom":
                return self.custom(*value[tag])
            return self.objects[value[tag]] if tag == "$python" else untagged(tag, value[tag], self.value)
        return self.fields(value)
