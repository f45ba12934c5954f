"""Decoding: usual JPEGs natively, everything else through Pillow."""

import io
import re
from dataclasses import field
from typing import Any, ClassVar

import numpy as np

from feedline.blocks import values
from feedline.blocks.keys import Rng
from feedline.common import settings
from feedline.native import _image
from feedline.ops.transform import op
from feedline.ops.transforms.vision.image import ImageOp, require_small

LARGEST_FILE = 1 << 30
# Pillow hands some other formats, such as EPS, to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "JPEG2000")
_ORIENTATION = 0x0112
_PNG = b"\x89PNG\r\n\x1a\n"
_PACKED_TEXT = (b"iCCP", b"zTXt", b"iTXt")  # the chunks of a PNG that may be compressed
_ORIENTING = (b"Raw profile type exif", b"XML:com.adobe.xmp")  # the texts that may hold an orientation
_SCAN, _MOST_SCANS = re.compile(b"\xff\xda\0[\x08\x0a\x0c\x0e][\1-\4]"), 500


def encoded(value: Any) -> np.ndarray:
    """A file's bytes as a contiguous uint8 array, from such an array or from one bytes value."""
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim == 1:
        return np.ascontiguousarray(value)
    if isinstance(value, np.ndarray) and value.size == 1 and values.kind(value) == "bytes":
        return np.frombuffer(value.item(), np.uint8)
    raise ValueError(f"expected the bytes of an image file, got {values.describe(value)}. Is it decoded already?")


def _without_packed_text(png: bytes) -> bytes:
    """Pillow refuses a colour profile or a text that unpacks to over 1 MiB, and no pixel depends on them."""
    kept, at = [_PNG], len(_PNG)
    while at < len(png):
        end = at + 12 + int.from_bytes(png[at : at + 4])
        if png[at + 4 : at + 8] not in _PACKED_TEXT or png.startswith(_ORIENTING, at + 8):
            kept.append(png[at:end])
        at = end
    return b"".join(kept)


def open_image(data: np.ndarray) -> Any:
    """A PIL image whose pixels are not yet read, and whose size is within the limit."""
    from PIL import Image

    if not len(data):
        raise ValueError("the file is empty.")
    file = data.tobytes()
    if file.startswith(_PNG) and any(name in file for name in _PACKED_TEXT):
        file = _without_packed_text(file)
    if file.startswith(b"\xff\xd8") and len(_SCAN.findall(file)) > _MOST_SCANS:
        raise ValueError(f"the JPEG has more than {_MOST_SCANS} scans.")
    Image.init()
    try:
        image = Image.open(io.BytesIO(file), formats=[name for name in _FORMATS if name in Image.OPEN])
    except Image.DecompressionBombError as error:
        raise ValueError(f"the image is too large. {error}") from None
    except (OSError, SyntaxError):
        raise ValueError(
            f"this is no image, or its header is damaged. It starts with {data[:8].tobytes()!r}."
        ) from None
    require_small(image.height, image.width)
    return image


def load_image(data: np.ndarray, upright: bool) -> Any:
    """A PIL image in the file's own mode."""
    from PIL import ImageOps

    image = open_image(data)
    try:
        image.load()
    except (OSError, SyntaxError, EOFError) as error:
        raise ValueError(f"the {image.format} file is cut short or damaged: {error}.") from None
    return ImageOps.exif_transpose(image) if upright else image


def through_pillow(data: np.ndarray, upright: bool) -> np.ndarray:
    image = load_image(data, upright)
    if image.mode.startswith("I") or image.mode == "F":  # converting these would clip them
        deep = np.asarray(image)
        full = 1.0 if image.mode == "F" else 65535
        if deep.min() < 0 or deep.max() > full:
            raise ValueError(f"its values run from {deep.min()} to {deep.max()}, which has no 8-bit RGB form.")
        return np.rint(deep * (255 / full)).astype(np.uint8)[:, :, None].repeat(3, axis=2)
    return np.array((image.convert("RGBA") if "transparency" in image.info else image).convert("RGB"))


def decode_mask(value: Any, upright: bool) -> np.ndarray:
    """An image file's own values: a palette's indices, and not its colours."""
    image = load_image(encoded(value), upright)
    if image.format == "JPEG":
        raise ValueError("the mask is a JPEG file, whose losses invent classes. Save it as PNG, or decode it first.")
    return (np.asarray(image) != 0).astype(np.uint8) if image.mode == "1" else np.asarray(image)


@op
class Decode(ImageOp):
    """Decode an image file to uint8 RGB of shape (height, width, 3), or with `to_pil` to a PIL image.

    The format is told from the content. 16-bit images are scaled to 8 bits, and transparency is dropped. EXIF
    orientation is ignored unless `config.set_exif_orientation(True)` came first.

    >>> from feedline.vision import Decode
    >>> Decode()(b"P5 2 1 255 \\x00\\x80").tolist()
    [[[0, 0, 0], [128, 128, 128]]]
    """

    to_pil: bool = False
    upright: bool = field(init=False)

    cost: ClassVar[float] = 1.5e-3
    sample: ClassVar[str] = "encoded"

    def validate(self) -> None:
        self.upright = settings.current.apply_exif

    @property
    def gives_pil(self) -> bool:
        return self.to_pil

    def accept(self, value: Any) -> Any:
        if isinstance(value, bytes | bytearray | memoryview):
            return np.frombuffer(value, np.uint8)
        if isinstance(value, np.ndarray) and value.dtype.kind == "S" and value.size == 1:
            return np.frombuffer(value.tobytes(), np.uint8)
        if not isinstance(value, np.ndarray) or value.ndim != 1:
            raise TypeError(f"{self.name}: expected bytes or a 1-D uint8 array, got {values.describe(value)}.")
        return value

    def native_size(self, data: np.ndarray) -> tuple[int, int] | None:
        """The height and width, if the native decoder may try this file."""
        size = _image.jpeg_size(data)
        if size is None:
            return None
        require_small(*size)
        return None if self.upright and open_image(data).getexif().get(_ORIENTATION, 1) != 1 else size

    def apply(self, value: Any, rng: Rng) -> Any:
        data = encoded(value)
        size = self.native_size(data)
        if size is None or _image.edit([(data, [([], image := np.empty((*size, 3), np.uint8))])])[0]:
            image = through_pillow(data, self.upright)
        return as_pil(image) if self.to_pil else image


def as_pil(image: np.ndarray) -> Any:
    from PIL import Image

    return Image.fromarray(image)
