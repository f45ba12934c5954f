"""Host push: device actors, the pinned ring and the framework back ends."""

from feedline.device.connection import connect

__all__ = ["connect"]
