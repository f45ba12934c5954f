"""From a device and a framework, as the user names them, to a back end."""

import importlib
import os
from typing import Any, Literal

from feedline.device.backends import Backend

Framework = Literal["torch", "jax", "numpy"]
_WITHOUT_STREAMS = ("mps",)  # it has no `record_stream`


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
    from feedline.device.accelerator import Accelerator, checked_device
    from feedline.device.torch_backend import Torch

    if device.type == "cpu":
        return Torch(module.device("cpu"))
    device = checked_device(device)
    return Torch(device) if device.type in _WITHOUT_STREAMS else Accelerator(device)


def default_device(torch: Any, index: int | None) -> str | None:
    """The accelerator that PyTorch was built for. Unless `index` is given: the one chosen, or the local rank's."""
    from feedline.device.accelerator import require_accelerator_api

    require_accelerator_api()
    if (kind := torch.accelerator.current_accelerator()) is None:
        return None
    if index is None and torch.accelerator.device_count() > 1:  # a launcher may show each rank one device alone
        index = torch.accelerator.current_device_index() or int(os.environ.get("LOCAL_RANK", 0))
    return f"{kind.type}:{index or 0}"
