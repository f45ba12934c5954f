"""Compressed files, read from their start as a series of pieces."""

import contextlib
import functools
import lzma
from collections.abc import Callable, Generator, Iterator
from typing import Any, BinaryIO

from feedline.storage.places import File
from feedline.storage.reading import open_file, require_unchanged

# The codec that each ending stands for.
ENDINGS = {".gz": "GZIP", ".gzip": "GZIP", ".zst": "ZSTD", ".zstd": "ZSTD", ".bz2": "BZIP2", ".xz": "XZ"}
_MAGIC = {b"\x1f\x8b\x08": "GZIP", b"\x28\xb5\x2f\xfd": "ZSTD", b"\xfd7zXZ\0": "XZ"} | {
    b"BZh%d1AY&SY" % level: "BZIP2" for level in range(1, 10)
}
_ARROWS = {"GZIP": "gzip", "ZLIB": "gzip", "ZSTD": "zstd", "BZIP2": "bz2"}
_STEP = 1 << 20
_LARGEST_DICTIONARY = 256 << 20  # that an xz file may ask for. The zstd library allows a window of 128 MiB


def codec_by_name(name: str) -> str:
    """The codec that a file's ending stands for, or ""."""
    return ENDINGS.get("." + name.lower().rpartition(".")[2], "")


def codec_by_content(head: bytes) -> str:
    """The codec that a file's first ten bytes announce, or ""."""
    return next((codec for magic, codec in _MAGIC.items() if head.startswith(magic)), "")


def _xz_pieces(packed: BinaryIO, size: int) -> Iterator[bytes]:
    """`lzma.open` takes no limit on memory, and passes over damage after the first stream without a word."""
    stream, data = None, b""
    while (stream and not stream.needs_input) or (data := data or packed.read(_STEP)):
        if stream or (data := data.lstrip(b"\0")):  # streams may be padded
            stream = stream or lzma.LZMADecompressor(lzma.FORMAT_XZ, _LARGEST_DICTIONARY)
            yield stream.decompress(data, size)
            stream, data = (None, stream.unused_data) if stream.eof else (stream, b"")
    if stream:
        raise OSError("Truncated compressed stream")


def unpacked(
    file: File, codec: str, size: int = _STEP, advance: Callable[[int], Any] = lambda count: None
) -> Generator[bytes, None, None]:
    """A file's content in pieces of at most `size` bytes. It may hold several streams in a row, and "" is no codec.

    `advance` is called with each number of stored bytes read. Damage raises `ValueError`, which does not name the file.
    """
    import pyarrow as pa

    by_arrow = codec in _ARROWS
    with contextlib.ExitStack() as stack:
        # Arrow's own file needs no GIL, which it would otherwise have to wait for after every 64 KiB.
        packed: Any = stack.enter_context(
            pa.OSFile(file.path) if by_arrow and not file.store else open_file(file, 4 * _STEP)
        )
        pieces: Iterator[bytes]
        if by_arrow:
            source = pa.BufferedInputStream(pa.PythonFile(packed, "r"), _STEP) if file.store else packed
            pieces = iter(functools.partial(pa.CompressedInputStream(source, _ARROWS[codec]).read, size), b"")
        else:
            pieces = _xz_pieces(packed, size) if codec else iter(functools.partial(packed.read, size), b"")
        offset = 0
        try:
            for piece in pieces:
                if by_arrow and not file.store:
                    require_unchanged(file)
                passed, offset = offset, packed.tell()
                advance(offset - passed)
                yield piece
        except (OSError, lzma.LZMAError) as error:
            if str(file) in str(error):  # it is no fault of the data
                raise
            require_unchanged(file)
            if "Truncated" in str(error):
                raise ValueError(f"at offset {file.size}, the {codec} data is cut short.") from None
            if "memory" in str(error).lower():
                raise ValueError(f"its {codec} window is above the limit. Compress it with a smaller one.") from None
            cause = f"the file is damaged, or is not {codec} ({error})"
            raise ValueError(f"at or after offset {offset}, {cause}.") from None
    if codec and not file.size:
        raise ValueError(f"at offset 0, the {codec} data is cut short.")
