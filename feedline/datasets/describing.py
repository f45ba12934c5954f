"""The methods that write or draw a pipeline."""

from feedline.datasets.node import Node


class Describing(Node):
    pass
