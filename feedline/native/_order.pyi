import numpy as np

def derive(key: int, /, *values: int) -> int:
    """Hash integers into a 64-bit key, one SplitMix64 step each: `derive(k, 1, 2)` is `derive(derive(k, 1), 2)`."""

def permute(positions: np.ndarray, total: int, window: int, key: int, inverse: bool = False) -> np.ndarray: ...
def tags(key: int, slots: np.ndarray, records: np.ndarray, source: int) -> np.ndarray: ...
