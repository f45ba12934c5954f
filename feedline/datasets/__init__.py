"""The classes that a pipeline starts from, and groups of `Dataset` methods."""
