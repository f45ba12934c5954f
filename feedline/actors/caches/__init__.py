"""The stores that keep the rows of a `DatasetCache`."""
