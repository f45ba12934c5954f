"""Transforms of any column."""

from feedline.transforms import transforms as transforms
from feedline.transforms.transforms import *  # noqa: F403
from feedline.transforms.transforms import __all__ as __all__
