"""Datasets of annotated images and of text files."""

__all__: list[str] = []
