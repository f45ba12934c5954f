"""Pipelines as JSON."""

__all__: list[str] = []
