"""Memory that the processes of one machine share."""

import mmap
import os
import tempfile
import weakref
from typing import Any


class SharedFile:
    """Memory that another process can map, given the descriptor. Only the pages that are written take room.

    It has no name, so it goes with its last user however that ends. Nor does it lie in /dev/shm, which a container
    keeps small.
    """

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False

    @classmethod
    def create(cls, size: int) -> "SharedFile":
        if hasattr(os, "memfd_create"):
            made = cls(os.memfd_create("feedline"))
        else:
            with tempfile.TemporaryFile() as file:
                made = cls(os.dup(file.fileno()))
        os.ftruncate(made.descriptor, size)
        return made

    def map(self) -> memoryview:
        """All of it. The mapping lasts for as long as anything refers to it."""
        return memoryview(mmap.mmap(self.descriptor, 0))

    def __reduce__(self) -> tuple[Any, ...]:
        """Only `Packed` can pass one on. In any other pickle it becomes None."""
        return type(None), ()
