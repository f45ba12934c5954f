"""feedline for MindSpore's programs: `import feedline.mindspore as ds`, where it was `import mindspore.dataset as ds`.

It has every name of `feedline`. Its datasets give `mindspore.Tensor`, and `mindspore.train.Model` takes them.
"""

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

import feedline
from feedline.api.pipeline_json.functions import load
from feedline.api.pipeline_json.reading import Builder
from feedline.common.checks import PathLike, checked
from feedline.mindspore import callback, config, debug, engine, samplers, text, transforms, utils, vision
from feedline.mindspore._adapter.datasets import COUNTERPARTS
from feedline.mindspore.engine.datasets import *  # noqa: F403
from feedline.mindspore.samplers import *  # noqa: F403

__all__ = sorted({*feedline.__all__, *engine.datasets.__all__, *samplers.__all__} - {"WaitedDSCallback"})
__all__ += ["callback", "config", "debug", "engine", "samplers", "text", "transforms", "utils", "vision"]


class _Builder(Builder):
    def __init__(self, objects: Mapping[str, Any]) -> None:
        super().__init__(objects)
        own = vars(vision) | vars(text) | vars(transforms)
        self.sources = {name: COUNTERPARTS.get(kind, kind) for name, kind in self.sources.items()}
        self.transforms = {name: own.get(name, kind) for name, kind in self.transforms.items()}


@checked
def deserialize(
    input_dict: dict | None = None,
    json_filepath: PathLike | None = None,
    *,
    functions: Mapping[str, Any] | Sequence[Any] = (),
) -> feedline.Dataset:
    """`feedline.deserialize`, for a dataset of this module. Given both a dict and a file, it reads the file."""
    return load(_Builder, None if json_filepath else input_dict, json_filepath, functions)


def __getattr__(name: str) -> Any:
    if name in ("audio", "dataloader", "extend", "video"):
        return importlib.import_module(f"{__name__}.{name}")
    if name.startswith("__") or not hasattr(feedline, name):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(callback if name == "WaitedDSCallback" else feedline, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
