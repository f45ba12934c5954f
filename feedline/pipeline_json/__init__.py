"""Pipelines as JSON."""

from feedline.pipeline_json.functions import compare, deserialize, serialize, show

__all__ = ["compare", "deserialize", "serialize", "show"]
