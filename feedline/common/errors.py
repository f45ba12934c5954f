"""Failures: how they travel with a block, and what the user sees."""

import functools
import logging
import os
import sys
from dataclasses import dataclass
from types import TracebackType

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


class OpError(RuntimeError):
    """An op failed while a pipeline ran. The message names the op and, where there is one, the row."""

    __module__ = "feedline"


class Blame(Exception):
    """Raised from another exception to name the transform, among several that ran as one, that failed."""


@dataclass
class Fault:
    """A failure at one row, kept as data so that the rows before it are still delivered."""

    node: int
    step: str
    tag: tuple[int, ...] | None
    cause: BaseException
    columns: tuple[str, ...] = ()
    user_code: bool = False
    advice: str = ""

    @property
    def message(self) -> str:
        plain = not self.user_code and type(self.cause) in (ValueError, TypeError, RuntimeError, OpError)
        said = str(self.cause) if plain else f"{type(self.cause).__name__}: {self.cause}"
        return f"{said.rstrip('.')}. {self.advice}" if self.advice else said


@dataclass(frozen=True)
class BadRow:
    """A row that was skipped or replaced."""

    epoch: int
    op: str
    origin: str
    cause: str


@functools.cache
def warn_once(message: str) -> None:
    logging.getLogger("feedline").warning("%s", message)


def is_own_file(filename: str) -> bool:
    return filename.startswith(_PACKAGE)


def user_frames(traceback: TracebackType | None) -> TracebackType | None:
    """The traceback from the first frame outside feedline."""
    while traceback is not None and is_own_file(traceback.tb_frame.f_code.co_filename):
        traceback = traceback.tb_next
    return traceback


def user_line() -> str:
    """The file and line of the nearest caller outside feedline."""
    frame = sys._getframe(1)
    while frame.f_back is not None and is_own_file(frame.f_code.co_filename):
        frame = frame.f_back
    return f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
