"""feedline's own gzip and zlib decoder, against zlib."""

import gzip
import io
import random
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from feedline.storage.compression import _inflated_pieces

STRATEGIES = [zlib.Z_DEFAULT_STRATEGY, zlib.Z_FIXED, zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE]


def inflated(data, size=1 << 20):
    pieces = list(_inflated_pieces(io.BytesIO(data), size))
    assert all(len(piece) <= size for piece in pieces)
    return b"".join(pieces)


def content(rng, size):
    """Noise, bytes so rare that their codes are long, and repeats at every distance."""
    data = bytearray(b"x")
    while len(data) < size:
        count, distance = int(2 ** rng.uniform(1, 12)), min(len(data), int(2 ** rng.uniform(0, 15)))
        if (kind := rng.random()) < 0.1:
            data += rng.randbytes(count * 8)
        elif kind < 0.3:
            data += bytes(int(rng.expovariate(0.5)) % 256 for _ in range(count))
        else:
            data += (data[-distance:][:count] * (count // distance + 1))[:count]
    return bytes(data[:size])


def packed(rng, data, container):
    packer = zlib.compressobj(rng.choice([0, 1, 6, 9]), 8, container, rng.randint(1, 9), rng.choice(STRATEGIES))
    cut = rng.randint(0, len(data))
    return packer.compress(data[:cut]) + packer.flush(zlib.Z_SYNC_FLUSH) + packer.compress(data[cut:]) + packer.flush()


@settings(max_examples=30)
@given(st.integers(), st.lists(st.sampled_from([0, 1, 300, 70_000, 1_200_000]), min_size=1, max_size=3))
def test_streams_in_a_row(seed, sizes):
    rng = random.Random(seed)
    parts, container = [content(rng, size) for size in sizes], rng.choice([15, 31])
    data = b"".join(packed(rng, part, container) for part in parts)
    assert inflated(data, rng.choice([999, 1 << 16, 1 << 22])) == b"".join(parts)


def test_every_field_of_a_gzip_header():
    header = b"\x1f\x8b\x08\x1f" + bytes(6) + b"\xff\xff" + b"e" * 65535 + b"name\0comment\0"
    data = header + (zlib.crc32(header) & 0xFFFF).to_bytes(2, "little") + gzip.compress(b"text")[10:]
    assert inflated(data * 20) == zlib.decompress(data, 31) * 20 == b"text" * 20
    with pytest.raises(OSError, match="above the limit"):
        inflated(b"\x1f\x8b\x08\x08" + bytes(6) + b"n" * 2_000_000)


@pytest.mark.parametrize("seed", range(8))
def test_damage_is_an_error_or_changes_nothing(seed):
    rng = random.Random(seed)
    data = packed(rng, text := content(rng, 600), [15, 31][seed % 2])
    for at in range(1, len(data)):
        with pytest.raises(OSError, match="Truncated"):
            inflated(data[:at])
        try:
            assert inflated(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]) == text
        except OSError:
            continue
