"""The methods for text pipelines."""

from feedline.datasets.node import Node


class Tokens(Node):
    pass
