"""Host push: device actors, the pinned ring and the framework back ends."""

__all__: list[str] = []
