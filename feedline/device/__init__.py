"""Getting batches onto a device: the device actor, the pinned ring and the framework back ends."""
