from typing import Any

import numpy as np

class _Scanner:
    """`feed` and `finish` give the start, length and line of each row that has ended."""

    row_start: int
    row_line: int
    stray_text: int
    def feed(self, units: np.ndarray) -> np.ndarray: ...
    def finish(self) -> np.ndarray: ...

class RowScanner(_Scanner):
    """-1 is no separator. `quoting` is "double", "none" or "backslash"."""

    open_quote: int
    has_quotes: bool
    hollow_rows: int
    def __init__(self, separator: int, skip_blank: bool, quoting: str = ...) -> None: ...

class ItemScanner(_Scanner):
    closed: bool

def flat_values(
    rows: tuple[bytes, ...], kinds: list[tuple[bytes, str]], has_others: bool
) -> list[list[Any]] | None: ...
