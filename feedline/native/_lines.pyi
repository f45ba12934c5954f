import numpy as np

class RowScanner:
    """`feed` and `finish` give the start, length and line of each row that has ended. -1 is no separator."""

    open_quote: int
    hollow_rows: int
    def __init__(self, separator: int, skip_blank: bool) -> None: ...
    def feed(self, units: np.ndarray) -> np.ndarray: ...
    def finish(self) -> np.ndarray: ...
