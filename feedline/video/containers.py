"""Opening a video file. FFmpeg gives most cut files as shorter ones, so their sizes are checked first."""

import os
from typing import Any, BinaryIO

from feedline.extend import import_extra

MOST_PIXELS = 2**26  # in a frame
DECODING = {"max_pixels": str(MOST_PIXELS), "threads": "1"}  # the workers fill the cores

# Playlists and the like, which name other files and URLs, are not among these formats.
_ONLY_THIS_FILE = {"format_whitelist": "mov,matroska,avi,asf,mpegts,h264,hevc", "protocol_whitelist": "none"}
_MOST_BOXES = 64  # a fragmented MP4 file has more; a cut in a later one shows as a short packet
_SEGMENT = b"\x18\x53\x80\x67"
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_TRANSPORT_PACKET = 188


def pyav() -> Any:
    return import_extra("av", "video")


def _end_of_boxes(file: BinaryIO, size: int) -> int:
    """Where the last box of an MP4 file that holds media or its index ends."""
    at = end = 0
    for _ in range(_MOST_BOXES):
        file.seek(min(at, size))
        length = int.from_bytes((head := file.read(16))[:4], "big")
        if (length := int.from_bytes(head[8:], "big") if length == 1 else length) < 8:
            break
        at += length
        end = at if head[4:8] in (b"mdat", b"moov", b"moof") else end
    return end


def _end_of_segment(head: bytes) -> int:
    """Matroska's sizes start with as many zero bits as further bytes follow. All ones means that it is not known."""
    before, _, rest = head.partition(_SEGMENT)
    width = 9 - (rest or b"\0")[0].bit_length()
    unknown = (1 << 7 * width) - 1
    length = int.from_bytes(rest[:width], "big") & unknown
    return 0 if length == unknown else len(before) + len(_SEGMENT) + width + length


def _stated_size(file: BinaryIO, size: int) -> int:
    """The bytes that the file must have by its own account, or 0 if it does not say."""
    file.seek(0)
    head = file.read(4096)
    if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide", b"free"):
        return _end_of_boxes(file, size)
    if head.startswith(b"\x1a\x45\xdf\xa3"):
        return _end_of_segment(head)
    if head.startswith(b"RIFF"):
        return int.from_bytes(head[4:8], "little") % 0xFFFFFFFF
    if head.startswith(b"\x30\x26\xb2\x75"):
        return int.from_bytes(head.partition(_ASF_PROPERTIES)[2][24:32], "little")
    return size + -size % _TRANSPORT_PACKET if head[::_TRANSPORT_PACKET][:3] == b"GGG" else 0


def open_container(file: BinaryIO) -> Any:
    """The file as a container of PyAV's, or `ValueError` if it is unknown or cut."""
    av, size = pyav(), file.seek(0, os.SEEK_END)
    if (stated := _stated_size(file, size)) > size:
        raise ValueError(f"the file is cut: it has {size:,} bytes, and needs at least {stated:,}.")
    file.seek(0)
    try:
        return av.open(file, "r", options=DECODING, container_options=_ONLY_THIS_FILE, metadata_errors="replace")
    except (av.FFmpegError, OSError) as error:
        file.seek(0)
        found = f"starts with {file.read(12)!r} ({error.strerror or error})" if size else "is empty"
        raise ValueError(
            f"expected a whole MP4, MOV, MKV, WebM, AVI, WMV, MPEG-TS, H.264 or H.265 file, and this one {found}."
        ) from None
