"""Text transforms, vocabularies and word vectors."""

from feedline.text import transforms, utils
from feedline.text.transforms import *  # noqa: F403
from feedline.text.utils import *  # noqa: F403

__all__ = []
__all__ += transforms.__all__
__all__ += utils.__all__
