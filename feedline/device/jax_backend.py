"""JAX arrays. JAX has its own transfer streams, and holds on to a host array until it is done with it."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from feedline.actors.assembler import Assembler
from feedline.common.errors import OpError
from feedline.device.backends import Backend, Row, converted, split_offloaded
from feedline.ops.transforms.vision.finish import Finish


def _find(device: Any) -> Any:
    if isinstance(device, jax.Device):
        return device
    if not isinstance(device, str):
        raise TypeError(f'to_device: device must be a name such as "gpu:0", or a jax.Device, got {device!r}.')
    platform, _, index = device.partition(":")
    try:
        found = jax.local_devices(backend=platform)
    except RuntimeError as error:
        raise RuntimeError(f'to_device: JAX has no device "{device}". JAX says: {error}') from None
    if not platform or not (index or "0").isdecimal() or int(index or 0) >= len(found):
        raise RuntimeError(f'to_device: JAX has no device "{device}", only {found}.')
    return found[int(index or 0)]


@functools.partial(jax.jit, static_argnums=2)
def _looked_up(images: Any, table: Any, planes: bool) -> Any:
    result = table[images, np.arange(images.shape[-1])]
    return jax.numpy.moveaxis(result, -1, -3) if planes else result


def _finished(images: Any, finish: Finish) -> Any:
    """Through a table of all 256 results, since XLA may turn a division into a product that rounds otherwise."""
    mean, std = finish.normalize.per_channel(images.shape[-1])
    return _looked_up(images, (np.arange(256, dtype=np.float32)[:, None] - mean) / std, finish.planes)


class Jax(Backend):
    framework = "jax"

    def __init__(self, device: Any) -> None:
        self._device = _find(device)
        self.device = str(self._device)

    def assembler(self, names: Sequence[str], finishes: dict[str, Finish]) -> Assembler:
        self._names = names
        on_host, self._offloaded = split_offloaded(finishes)
        return Assembler(names, on_host)

    def _put(self, name: str, array: np.ndarray) -> Any:
        narrow = jax.dtypes.canonicalize_dtype(array.dtype)
        if array.dtype.kind in "iu" and narrow != array.dtype and (array.astype(narrow) != array).any():
            raise OpError(f'to_device: column "{name}" has values that JAX would wrap to {narrow}. Set jax_enable_x64.')
        result = jax.device_put(array, self._device)
        return _finished(result, self._offloaded[name]) if name in self._offloaded else result

    def upload(self, row: Row) -> Row:
        return [converted(value, functools.partial(self._put, name)) for name, value in zip(self._names, row)]
