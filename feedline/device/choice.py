"""From a device and a framework, as the user names them, to a back end."""

import importlib
from typing import Any, Literal

from feedline.device.backends import Backend, TorchOnCpu

Framework = Literal["torch", "jax", "numpy"]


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
