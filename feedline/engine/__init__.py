"""The classes of datasets and samplers, under MindSpore's longer import paths."""

from feedline.engine import datasets as datasets
from feedline.engine import samplers as samplers
