"""The base classes of what a `DataLoader` reads."""

from collections.abc import Iterator
from typing import Any, Generic, TypeVar

T_co = TypeVar("T_co", covariant=True)


class Dataset(Generic[T_co]):
    """Samples by index: define `__getitem__`, and for the built-in samplers `__len__`."""

    def __getitem__(self, index: Any) -> T_co:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__.")


class IterableDataset(Dataset[T_co]):
    """Samples in order: define `__iter__`."""

    def __iter__(self) -> Iterator[T_co]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__.")


class TensorDataset(Dataset[tuple[Any, ...]]):
    """Sample i is row i of each tensor."""

    def __init__(self, *tensors: Any) -> None:
        if len(sizes := {len(tensor) for tensor in tensors}) != 1:
            raise ValueError(f"TensorDataset: expected tensors of one length, got {sorted(sizes)}.")
        self.tensors = tensors

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])
