"""`mindspore.dataset.engine`."""

from feedline.mindspore.engine import datasets as datasets
from feedline.mindspore.engine import samplers as samplers
from feedline.mindspore.engine.datasets import *  # noqa: F403
from feedline.mindspore.engine.samplers import *  # noqa: F403
