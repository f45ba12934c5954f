"""`DatasetCache`."""


class DatasetCache:
    pass
