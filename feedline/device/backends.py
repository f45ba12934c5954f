"""Back ends: what a row's arrays become. This file has those that need no streams, and the choice among all."""

import contextlib
import importlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.actors.assembler import Assembler
from feedline.blocks import values
from feedline.ops.transforms.vision.finish import Finish

Row = list[Any]


def is_numeric(dtype: np.dtype) -> bool:
    """Whether frameworks have this type. Text, dates, objects and long doubles stay on the host."""
    return dtype.kind in "biufc" and dtype.char not in "gG"


def converted(value: Any, convert: Callable[[np.ndarray], Any]) -> Any:
    """A value with its numeric arrays converted, also inside dicts."""
    if isinstance(value, dict):
        return {key: converted(item, convert) for key, item in value.items()}
    return convert(value) if isinstance(value, np.ndarray) and is_numeric(value.dtype) else value


def split_offloaded(finishes: dict[str, Finish]) -> tuple[dict[str, Finish], dict[str, Finish]]:
    """The steps for the host's copy, and those for the device."""
    offloaded = {name: finish for name, finish in finishes.items() if finish.offload}
    return {name: finish for name, finish in finishes.items() if name not in offloaded}, offloaded


class Backend:
    """NumPy arrays. `hand_over` runs on the trainer's thread; `upload` and the assembler run ahead, on another."""

    framework = "numpy"
    device = "cpu"

    def assembler(self, names: Sequence[str], finishes: dict[str, Finish]) -> Assembler:
        return Assembler(names, finishes)

    def working(self) -> contextlib.AbstractContextManager[Any]:
        """Surrounds all the work of the thread that uploads."""
        return contextlib.nullcontext()

    def upload(self, row: Row) -> Any:
        return row

    def hand_over(self, uploaded: Any) -> Row:
        return uploaded


class Plain(Backend):
    """The arrays that iterating a dataset gives."""

    framework = "feedline"

    def upload(self, row: Row) -> Row:
        return list(map(values.as_tensor, row))


class TorchOnCpu(Backend):
    """The host's copy is the batch, so it also does what is offloaded."""

    framework = "torch"

    def upload(self, row: Row) -> Row:
        import torch

        return [converted(value, torch.from_numpy) for value in row]


def require(framework: str) -> Any:
    try:
        return importlib.import_module(framework)
    except ImportError as error:
        raise ImportError(f'framework="{framework}" needs that package. framework="numpy" needs none.') from error


def choose(device: Any, framework: str) -> Backend:
    """The back end for a device. One that is missing is an error."""
    if framework == "numpy":
        if device != "cpu":
            raise ValueError(f'to_device: NumPy arrays live on the device "cpu" alone, got {device!r}.')
        return Backend()
    module = require(framework)
    if framework == "jax":
        from feedline.device.jax_backend import Jax

        return Jax(device)
    if isinstance(device, bool) or not isinstance(device, str | int | module.device):
        raise TypeError(f"to_device: device must be a name, an index or a torch.device, got {device!r}.")
    try:
        device = module.device(device)
    except RuntimeError as error:
        raise RuntimeError(
            f"to_device: PyTorch has no device {device!r}. If it comes from a plug-in, such as torch_npu, import "
            f"that first. PyTorch says: {error}"
        ) from None
    if device.type == "cpu":
        return TorchOnCpu()
    from feedline.device.accelerator import Accelerator

    return Accelerator(device)
