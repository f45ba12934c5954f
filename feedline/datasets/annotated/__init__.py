"""Datasets of annotated images and of text files."""

from feedline.datasets.annotated.images import CocoDataset, ManifestDataset, VOCDataset
from feedline.datasets.annotated.small import Cifar10Dataset, Cifar100Dataset, MnistDataset
from feedline.datasets.text_files import CSVDataset, JsonLinesDataset, TextFileDataset

__all__ = [
    "CSVDataset",
    "Cifar10Dataset",
    "Cifar100Dataset",
    "CocoDataset",
    "JsonLinesDataset",
    "ManifestDataset",
    "MnistDataset",
    "TextFileDataset",
    "VOCDataset",
]
