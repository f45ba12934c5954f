"""Record files written without feedline, and the rows that the stored samples hold."""

import base64
import hashlib
import io
import json
import struct
import tarfile
from pathlib import Path

import numpy as np
from support import rows

DATA = Path(__file__).parent / "data"
QUICK_HOSTS = [("inline", True, 1), ("ray", True, 2)]


def expected(folder):
    return json.loads((DATA / folder / "expected.json").read_text())


def plain(dataset):
    """One epoch as dicts of Python values."""
    return [
        {name: value.tolist() if hasattr(value, "tolist") else value for name, value in row.items()}
        for row in rows(dataset)
    ]


def ids(dataset, name="id"):
    return [row[name].item() for row in rows(dataset)]


def _crc_of_byte(value):
    for _ in range(8):
        value = value >> 1 ^ (0x82F63B78 if value & 1 else 0)
    return value


_CRC = [_crc_of_byte(byte) for byte in range(256)]


def checksum(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ _CRC[(crc ^ byte) & 255]
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def framed(payload):
    length = struct.pack("<Q", len(payload))
    return length + checksum(length) + payload + checksum(payload)


def varint(value):
    value %= 2**64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def message(number, body):
    return varint(number << 3 | 2) + varint(len(body)) + body


def feature(items, packed=True):
    if items and isinstance(items[0], bytes):
        return message(1, b"".join(message(1, item) for item in items))
    floats = bool(items) and isinstance(items[0], float)
    parts = [struct.pack("<f", item) if floats else varint(item) for item in items]
    body = message(1, b"".join(parts)) if packed else b"".join((b"\x0d" if floats else b"\x08") + p for p in parts)
    return message(2 if floats else 3, body)


def entry(name, body):
    return message(1, message(1, name.encode()) + message(2, body))


def example(packed=True, **features):
    return framed(message(1, b"".join(entry(name, feature(items, packed)) for name, items in features.items())))


def write_tar(path, members, mode="w", **options):
    with tarfile.open(path, mode, **options) as tar:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 1.5
            tar.addfile(info, io.BytesIO(data))
    return path


def assert_mind_row(row, stored, schema):
    """`row` holds Python values and arrays, and `stored` is the row in expected.json."""
    assert sorted(row) == sorted(stored)
    for name, want in stored.items():
        got = row[name]
        if not isinstance(want, dict):
            assert got == want, name
        elif "base64" in want:
            assert got == base64.b64decode(want["base64"]), name
        elif "sha256" in want:
            assert hashlib.sha256(got.encode() if isinstance(got, str) else got).hexdigest() == want["sha256"]
        else:
            assert (got.dtype, list(got.shape)) == (schema[name]["type"], want["shape"]), name
            assert got.ravel().tolist() == want["values"], name


def varied(index):
    """A row with every kind of value that all three saved formats can hold."""
    return {
        "id": np.int64(index),
        "small": np.uint8(index % 256),
        "flag": np.bool_(index % 2),
        "score": np.float32(index / 4),
        "name": ["kettle", "", "水", "x" * 40][index % 4],
        "raw": b"\x01\x00" * (index % 5 + 1),
        "tokens": np.array([-1, 300, 70000, 2**40, -(2**63)][: index % 5 + 1]),
        "boxes": np.arange(4 * (index % 3 + 1), dtype=np.float32).reshape(-1, 4) + index,
        "pixels": np.arange(12, dtype=np.uint8).reshape(2, 2, 3) * (index % 20),
    }


def varied_dataset(count):
    import feedline as ds

    return ds.GeneratorDataset([tuple(varied(i).values()) for i in range(count)], list(varied(0)), shuffle=False)
