"""The methods that deliver a dataset to devices, ranks and Arrow consumers."""

from feedline.datasets.node import Node


class Feeding(Node):
    pass
