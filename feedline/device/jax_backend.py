"""JAX arrays. JAX has its own transfer streams, and holds on to a host array until it is done with it."""

import functools
from collections.abc import Sequence
from typing import Any

import jax

from feedline.actors.assembler import Assembler, Row
from feedline.blocks.deferred import Value, made
from feedline.common.errors import OpError
from feedline.device.backends import Backend, converted
from feedline.ops.tail import Tail, offloaded, on_jax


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


class Jax(Backend):
    framework = "jax"

    def __init__(self, device: Any) -> None:
        self._device = _find(device)
        self.device = str(self._device)

    def assembler(self, names: Sequence[str], tail: Tail) -> Assembler:
        self._names = names
        return Assembler(names, left=offloaded(tail))

    def _put(self, name: str, value: Value) -> Any:
        array = made(value)
        narrow = jax.dtypes.canonicalize_dtype(array.dtype)
        if array.dtype.kind in "iu" and narrow != array.dtype and (array.astype(narrow) != array).any():
            raise OpError(f'to_device: column "{name}" has values that JAX would wrap to {narrow}. Set jax_enable_x64.')
        return jax.device_put(array, self._device)

    def _uploaded(self, name: str, value: Value) -> Any:
        return on_jax(value, functools.partial(self._put, name))

    def upload(self, row: Row) -> Row:
        return [converted(value, functools.partial(self._uploaded, name)) for name, value in zip(self._names, row)]
