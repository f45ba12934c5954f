"""Image transforms."""

from feedline.ops.vision.decode import Decode as Decode
from feedline.ops.vision.geometry import CenterCrop as CenterCrop
from feedline.ops.vision.geometry import Crop as Crop
from feedline.ops.vision.geometry import HorizontalFlip as HorizontalFlip
from feedline.ops.vision.geometry import RandomCropDecodeResize as RandomCropDecodeResize
from feedline.ops.vision.geometry import RandomHorizontalFlip as RandomHorizontalFlip
from feedline.ops.vision.geometry import RandomResizedCrop as RandomResizedCrop
from feedline.ops.vision.geometry import Resize as Resize
from feedline.ops.vision.image import Inter as Inter
from feedline.ops.vision.normalize import HWC2CHW as HWC2CHW
from feedline.ops.vision.normalize import Normalize as Normalize
