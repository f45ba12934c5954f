"""The samplers, under MindSpore's longer import path."""

from feedline.samplers import *  # noqa: F403
from feedline.samplers import __all__ as __all__
