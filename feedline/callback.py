"""Callbacks around the rows of a `map`."""

from feedline.ops.callbacks import DSCallback, WaitedDSCallback

__all__ = ["DSCallback", "WaitedDSCallback"]
