"""Writing compressed files whose bytes depend on their content alone."""

import bz2
import gzip
import lzma
from collections.abc import Iterable
from typing import Any, BinaryIO

_STEP = 1 << 20
_GZIP_LEVEL = 6  # the gzip program's


def _compressor(file: BinaryIO, codec: str) -> Any:
    import pyarrow as pa

    match codec:
        case "GZIP":
            return gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0)
        case "BZIP2":
            return bz2.BZ2File(file, "wb")
        case "XZ":
            return lzma.LZMAFile(file, "wb")
    return pa.CompressedOutputStream(pa.PythonFile(file, "w"), codec.lower())


def write_compressed(path: str, codec: str, pieces: Iterable[Any]) -> None:
    """Write buffers to a local file as one stream. `codec` is one of those in `compression.ENDINGS`, or "" for none.

    A compressor may cut its blocks where a write ends, so it is fed in steps of one size.
    """
    with open(path, "wb") as file:
        if not codec:
            file.writelines(pieces)
            return
        with _compressor(file, codec) as stream:
            held = bytearray()
            for piece in pieces:
                held += memoryview(piece)
                while len(held) >= _STEP:
                    stream.write(held[:_STEP])
                    del held[:_STEP]
            stream.write(held)
