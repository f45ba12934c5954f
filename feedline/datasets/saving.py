"""The method that stores a dataset's rows."""

from feedline.datasets.node import Node


class Saving(Node):
    pass
