"""Telling an audio file's format from its content, and whether all of it is there.

libsndfile gives a WAV or Ogg file that has been cut as a shorter one, and guesses the length of an MP3 file that does
not state it, so these are checked first. It gets no other formats, since for some it would look for further files.
"""

import io
import os
import struct
from typing import BinaryIO

_OPEN_ENDED = range(0x7F000000, 0x80001000), range(0xFFFFF000, 0x100000010)  # sizes that writers to a pipe put
_LONGEST_OGG_PAGE = 65307
_LARGEST_MP3 = 1 << 30  # of those whose frames must be counted
_KILOBITS = {  # by whether it is MPEG-1
    True: (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0),
    False: (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0),
}


def _read_at(file: BinaryIO, start: int, count: int) -> bytes:
    file.seek(start)
    return file.read(count)


def _require_size(stated: int, size: int) -> None:
    if stated > size + 8:  # some writers count the first 8 bytes twice
        raise ValueError(f"the file is cut: it has {size:,} of its {stated:,} bytes.")


def _require_last_page(first: bytes, tail: bytes) -> None:
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27 or not page[5] & 4 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        raise ValueError("the file is cut: its last Ogg page does not end the stream.")
    if page[14:18] != first[14:18]:
        raise ValueError("the file holds several Ogg streams, and only the first could be read.")


def _tag_size(head: bytes) -> int:
    """That of the ID3v2 tag which these bytes start, or 0."""
    if not head.startswith(b"ID3") or len(head) < 10:
        return 0
    return 10 + 10 * bool(head[5] & 16) + sum(byte << shift for byte, shift in zip(head[6:10], (21, 14, 7, 0)))


def _frame_size(head: bytes) -> int:
    """That of the frame of MPEG audio, layer III, which these bytes start, or 0."""
    if len(head) < 4 or head[0] != 0xFF or head[1] & 0xE6 != 0xE2:
        return 0
    version, rate = head[1] >> 3 & 3, (44100, 48000, 32000, 0)[head[2] >> 2 & 3]
    if version == 1 or not rate or not (kilobits := _KILOBITS[version == 3][head[2] >> 4]):
        return 0
    return kilobits * (144_000 if version else 288_000) // rate + (head[2] >> 1 & 1)


def _count_frames(data: bytes) -> int:
    """Tags between the frames are passed over, and so is whatever follows the last."""
    at = count = 0
    while step := _frame_size(head := data[at : at + 10]) or _tag_size(head) or 128 * head.startswith(b"TAG"):
        at, count = at + step, count + (head[0] == 0xFF)
    _require_size(at, len(data))
    if not head.startswith((b"APETAG", b"LYRICS")) and data.find(data[:2], at) >= 0:
        raise ValueError(f"the file is damaged after {count:,} frames.")
    return count


def _with_length(file: BinaryIO, start: int, size: int) -> BinaryIO:
    """An MP3 file whose first frame states how many follow, in the form of the Xing header."""
    head = _read_at(file, start, 64)
    mpeg1, mono = head[1] & 0x18 == 0x18, head[3] >> 6 == 3
    at = 4 + ((17 if mono else 32) if mpeg1 else (9 if mono else 17))  # past the side information
    name, flags, frames, stated = struct.unpack_from(">4sIII", head.ljust(64), at)
    if has_header := name in (b"Xing", b"Info") and flags & 3 == 3:
        _require_size(stated, size)
        if size - start < stated + 256:
            return file
    if size > _LARGEST_MP3:
        raise ValueError(f"an MP3 file that does not state its length may have {_LARGEST_MP3:,} bytes.")
    count = _count_frames(data := _read_at(file, start, size))
    if has_header and count <= frames + 1:
        return file
    data, count = (data[_frame_size(head) :], count - 1) if name in (b"Xing", b"Info") else (data, count)
    first = bytes([0xFF, head[1] | 1, 0xE0 | head[2] & 0x0C, head[3]])  # no checksum, and the highest bit rate
    return io.BytesIO(
        (first.ljust(at, b"\0") + struct.pack(">4sII", b"Xing", 1, count)).ljust(_frame_size(first), b"\0") + data
    )


def whole(file: BinaryIO) -> BinaryIO:
    """The file as libsndfile should get it, or `ValueError` if it is unknown or cut."""
    size, start = file.seek(0, os.SEEK_END), 0
    while skipped := _tag_size(head := _read_at(file, start, 32)):
        start += skipped
    kind, head = head[:4], head.ljust(32, b"\0")
    if kind + head[8:12] in (b"RIFFWAVE", b"FORMAIFF", b"FORMAIFC"):
        stated = 8 + int.from_bytes(head[4:8], "little" if kind == b"RIFF" else "big")
        _require_size(0 if any(stated in sizes for sizes in _OPEN_ENDED) else stated, size)
    elif kind == b"RF64":
        _require_size(8 + int.from_bytes(head[20:28], "little"), size)
    elif kind == b"OggS":
        _require_last_page(head, _read_at(file, max(0, size - _LONGEST_OGG_PAGE), _LONGEST_OGG_PAGE))
    elif kind != b"fLaC":
        ahead = _read_at(file, start, 4096)
        padding = len(ahead) - len(ahead.lstrip(b"\0"))  # which some taggers leave outside the tag
        if not _frame_size(ahead[padding:]):
            found = f"starts with {ahead[:12]!r}" if ahead else "is cut after its tags" if size else "is empty"
            raise ValueError(f"expected a WAV, AIFF, FLAC, MP3 or Ogg file, and this one {found}.")
        file = _with_length(file, start + padding, size)
    file.seek(0)
    return file
