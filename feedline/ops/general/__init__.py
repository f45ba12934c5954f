"""Transforms of any column."""
