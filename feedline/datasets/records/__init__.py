"""Datasets of record files."""

from feedline.datasets.records.mind import MindDataset
from feedline.datasets.records.tables import ArrowDataset, ParquetDataset
from feedline.datasets.records.tfrecord import TFRecordDataset
from feedline.datasets.records.webdataset import WebDataset

__all__ = ["ArrowDataset", "MindDataset", "ParquetDataset", "TFRecordDataset", "WebDataset"]
