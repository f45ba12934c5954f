"""Sound: decoding, the transforms of `mindspore.dataset.audio`, and batches by duration. Built on `feedline.extend`."""

from feedline.audio import transforms, utils
from feedline.audio.datasets import AudioDataset, batch_by_duration
from feedline.audio.transforms import *  # noqa: F403
from feedline.audio.utils import *  # noqa: F403

__all__ = ["AudioDataset", "batch_by_duration"]
__all__ += transforms.__all__
__all__ += utils.__all__
