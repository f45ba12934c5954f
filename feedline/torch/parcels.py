"""Any batch, or the exception in its place, on its way from a worker to the trainer.

A parcel is a dict, which a block carries as one value: a pickle, and beside it the bytes of each large tensor. Those go
through the worker's shared memory, so they need neither /dev/shm nor a file descriptor each.
"""

import contextlib
import io
import pickle
import traceback
import zlib
from typing import Any

import numpy as np
import torch

from feedline.blocks import memory
from feedline.common.errors import user_frames

Parcel = dict[str, Any]

_LARGE = 16 << 10  # bytes from which a buffer travels beside the pickle


def _tensor(data: Any, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]) -> torch.Tensor:
    storage = torch.frombuffer(data, dtype=torch.uint8).untyped_storage()
    return torch.empty(0, dtype=dtype, device="cpu").set_(storage, 0, shape, strides)


def _of_subclass(tensor: torch.Tensor, kind: type, attributes: dict[str, Any]) -> torch.Tensor:
    vars(made := tensor.as_subclass(kind)).update(attributes)
    return made


def is_plain_memory(tensor: torch.Tensor) -> bool:
    kind = type(tensor)
    special = tensor.requires_grad or tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg()
    inherited = all(getattr(kind, name) is getattr(torch.Tensor, name) for name in ("__reduce_ex__", "__setstate__"))
    return inherited and not special and tensor.is_cpu and tensor.layout == torch.strided and tensor.data_ptr() != 0


class _Pickler(pickle.Pickler):
    """PyTorch would pickle all the storage that a tensor is a view of, and copy it twice."""

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor) or not is_plain_memory(value) or not value.numel():
            return NotImplemented
        if type(value) is not torch.Tensor or vars(value):
            return _of_subclass, (value.as_subclass(torch.Tensor), type(value), vars(value))
        if not value.is_contiguous():
            axes = sorted(range(value.ndim), key=value.stride, reverse=True)
            value = value if value.permute(axes).is_contiguous() else value.contiguous()
        flat = value.as_strided((value.numel(),), (1,)).view(torch.uint8).numpy()
        return _tensor, (pickle.PickleBuffer(flat), value.dtype, tuple(value.shape), value.stride())


def pack(batch: Any, copy: bool) -> Parcel:
    """`copy` says that the dataset runs again before the parcel is sent, and so may reuse the batch's memory."""
    buffers: list[np.ndarray] = []

    def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
        if large := buffer.raw().nbytes >= _LARGE:
            data = np.frombuffer(buffer.raw(), np.uint8)
            buffers.append(data.copy() if copy else data)
        return not large

    _Pickler(pickled := io.BytesIO(), 5, buffer_callback=stays_in_pickle).dump(batch)
    return {"data": [np.frombuffer(pickled.getvalue(), np.uint8), *buffers]}


def _arrives(value: Any) -> bool:
    with contextlib.suppress(Exception):
        pickle.loads(pickle.dumps(value))
        return True
    return False


def _exception(kind: type[Exception], args: tuple[Any, ...], attributes: dict[str, Any]) -> Exception:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error


def pack_error(error: Exception, worker: int) -> Parcel:
    """Unpickling an exception calls its class with its `args`, which need not be what its `__init__` takes."""
    frames = user_frames(error.__traceback__)
    told = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
    note = f"In DataLoader worker {worker}:\n{told}"
    if type(error).__reduce__ is not BaseException.__reduce__ and _arrives(error):
        return {"error": error, "note": note}
    args = error.args if _arrives(error.args) else (str(error),)
    attributes = {name: value for name, value in vars(error).items() if _arrives(value)}
    return {"error": (type(error), args, attributes), "note": note}


def _own(data: np.ndarray) -> np.ndarray:
    (copy := memory.empty(data.shape, np.uint8))[:] = data
    return copy


def unpack(parcel: Parcel) -> Any:
    """The batch, in memory of its own. Raises the exception that the parcel holds in its place."""
    if (error := parcel.get("error")) is not None:
        error = _exception(*error) if isinstance(error, tuple) else error
        error.add_note(parcel["note"])
        raise error
    pickled, *buffers = parcel["data"]
    return pickle.loads(pickled, buffers=map(_own, buffers))


def nbytes(parcel: Parcel) -> int:
    return sum(map(len, parcel.get("data", ())))


def checksum(value: Any) -> int:
    """32 bits from the numbers and strings in a batch. Other objects may differ between processes, and do not count."""
    if isinstance(value, torch.Tensor) and is_plain_memory(value):
        return zlib.crc32(value.as_subclass(torch.Tensor).flatten().contiguous().view(torch.uint8).numpy())
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return zlib.crc32(value.tobytes())
    if isinstance(value, dict | list | tuple):
        value = list(map(checksum, value.values() if isinstance(value, dict) else value))
    elif not isinstance(value, str | bytes | int | float | np.generic):
        return 0
    return zlib.crc32(ascii(value).encode())
