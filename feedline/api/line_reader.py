"""`LineReader`."""

import os
from typing import Annotated

import numpy as np

from feedline.common.checks import PathLike, between, check, checked

_BLOCK = 1 << 20


class LineReader:
    """The lines of a UTF-8 file by number, from 1. It keeps only their offsets, and works in any thread or process."""

    @checked
    def __init__(self, filename: PathLike) -> None:
        if not os.path.isfile(filename):
            raise RuntimeError(f"LineReader: there is no file {os.fspath(filename)}.")
        self.filename = os.path.abspath(filename)
        ends, size = [np.zeros(1, np.int64)], 0
        with open(filename, "rb") as file:
            while block := file.read(_BLOCK):
                ends.append(np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + size + 1)
                size += len(block)
        self._ends = np.unique(np.concatenate([*ends, [size]]))  # the last line needs no line end

    def __len__(self) -> int:
        return len(self._ends) - 1

    def len(self) -> int:
        """The number of lines, empty ones included."""
        return len(self)

    def readline(self, line: int) -> str:
        """A line without its end. Also written `reader[line]`."""
        line = check("LineReader", "line", line, Annotated[int, between(1, len(self))])
        start, end = self._ends[line - 1 : line + 1].tolist()
        with open(self.filename, "rb") as file:
            file.seek(start)
            data = file.read(end - start)
        try:
            return data.decode("utf-8" if start else "utf-8-sig").removesuffix("\n").removesuffix("\r")
        except UnicodeDecodeError:
            raise ValueError(f"LineReader: line {line} of {self.filename} is not UTF-8 text.") from None

    __getitem__ = readline

    def close(self) -> None:
        """Has nothing to do: the file is open only while a line is read."""
