"""Profiling and autotuning."""

__all__: list[str] = []
