"""The enums of the image transforms, and helpers that read, write and measure single images."""

from feedline.ops.transforms.vision.borders import SliceMode
from feedline.ops.transforms.vision.convert import ConvertMode
from feedline.ops.transforms.vision.files import (
    ImageReadMode,
    encode_jpeg,
    encode_png,
    get_image_num_channels,
    get_image_size,
    read_file,
    read_image,
    write_file,
    write_jpeg,
    write_png,
)
from feedline.ops.transforms.vision.image import Inter
from feedline.ops.transforms.vision.mixing import ImageBatchFormat
from feedline.ops.transforms.vision.moves import Border
from feedline.ops.transforms.vision.policies import AutoAugmentPolicy

__all__ = [
    "AutoAugmentPolicy",
    "Border",
    "ConvertMode",
    "ImageBatchFormat",
    "ImageReadMode",
    "Inter",
    "SliceMode",
    "encode_jpeg",
    "encode_png",
    "get_image_num_channels",
    "get_image_size",
    "read_file",
    "read_image",
    "write_file",
    "write_jpeg",
    "write_png",
]
