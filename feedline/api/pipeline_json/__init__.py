"""Pipelines as JSON."""
