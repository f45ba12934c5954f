"""Datasets of record files."""

__all__: list[str] = []
