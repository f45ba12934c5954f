"""The WebDataset shards that `save` writes. A row's members are named KEY.COLUMN.EXTENSION, as in `0001.label.cls`."""

import io
import json
import re
import tarfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from feedline.blocks import columns, plain, values
from feedline.blocks.columns import Column
from feedline.blocks.plain import Plain
from feedline.ops.formats import shard_contents
from feedline.ops.formats.json_writer import json_text
from feedline.ops.formats.output_base import Batches, CompressedOutput, Encoded, Totals, in_column, row_forms
from feedline.ops.formats.shard_contents import Contents
from feedline.ops.formats.webdataset import DECODED, KEY
from feedline.storage.compressing import write_compressed

_BLOCK = tarfile.BLOCKSIZE
_BLANK = tarfile.TarInfo().tobuf(tarfile.PAX_FORMAT)  # the digits of its size begin at 124, and of its checksum at 148
_BLANK_SUM = int(_BLANK[148:154], 8) - sum(_BLANK[124:135])
_MEDIA = re.compile(
    rb"(?P<jpg>\xff\xd8\xff)|(?P<png>\x89PNG\r\n)|RIFF....((?P<webp>WEBP)|(?P<wav>WAVE))|(?P<flac>fLaC)", re.DOTALL
)
# The extensions that mean the same as another, to feedline and to the `webdataset` library.
_ALSO = {"cls": ("cls2", "index", "id"), "txt": ("text",)}
_KEY = re.compile(r"(?!__)((?!\.\.?/)[^/\0]+/)*[^./\0]+")


def _npy(array: np.ndarray) -> bytes:
    if isinstance(shown := values.shown(array, copy=False), values.ExactText):
        raise ValueError('text that ends in NUL, which an .npy member cannot store. Pass file_type="parquet"')
    np.save(file := io.BytesIO(), np.asarray(shown, order="C"), allow_pickle=False)
    return file.getvalue()


def _is_as_in_json(array: np.ndarray) -> bool:
    kind = values.kind(array)
    return kind in plain.ARRAY_KINDS.values() and array.size > 0 and (kind != "float64" or np.isfinite(array).all())


def _stored(row: Any, ending: str) -> tuple[str, str, bytes]:
    """A value's own extension, what that holds, and its bytes. Its column's `ending` wins where two would do."""
    value, is_array = values.bare(row), isinstance(row, np.ndarray)
    holds = "python" if isinstance(row, Plain) else "array"
    if is_array and ending == "json" and _is_as_in_json(row):
        return "json", "arrays", json_text(row).encode()
    if is_array and row.dtype == np.uint8 and row.ndim == 1:
        return "", "file", row.tobytes()
    if is_array and row.ndim == 0 and row.dtype.kind in "iuO" and ending != "npy":
        value, holds = row.item(), holds if row.dtype == object else row.dtype.name
    if isinstance(value, bytes):
        return "", holds, value
    if type(value) is int and (is_array or ending in ("cls", *_ALSO["cls"])):
        return "cls", holds, b"%d" % value
    if isinstance(value, str) and ending != "json" and not value.startswith("\ufeff"):  # readers drop a BOM
        return "txt", holds, value.encode()
    if isinstance(value, np.ndarray) and (is_array or value.dtype != object):
        return "npy", holds, _npy(value)
    return "json", "arrays" if isinstance(row, dict) else holds, json_text(value).encode()


def _member(name: str, row: Any) -> tuple[str, str, bytes | None]:
    """A value's whole extension, what that holds, and its bytes. None has no member."""
    if isinstance(row, Plain) and row.get() is None:
        return "", "python", None
    ending = name.rpartition(".")[2]
    own, holds, data = _stored(row, ending)
    if not own and (ending in DECODED or (ending == "gz" and holds != "file")):
        own = "bin"
    elif not own and ending not in ("jpeg", *_MEDIA.groupindex) and (found := _MEDIA.match(data)):
        own = found.lastgroup or ""
    return name if own in ("", ending) or ending in _ALSO.get(own, ()) else f"{name}.{own}", holds, data


def _key(row: Any) -> str:
    key = values.bare(row)
    key = key.item() if isinstance(key, np.ndarray) and key.ndim == 0 else key
    if type(key) not in (str, int) or not _KEY.fullmatch(str(key)):
        raise ValueError(
            f"{key!r}. A key is a number or a relative path that has no dot in its last part, and no __ at its start"
        )
    return str(key)


def _require_distinct(contents: Contents) -> None:
    owners: dict[str, str] = {}
    for name, members in contents.items():
        if not name or "/" in name or "\0" in name:
            raise ValueError(f"the column {name!r} cannot be part of a member's name. Rename it.")
        for extension in filter(None, members):
            if owners.setdefault(extension, name) != name:
                raise ValueError(f'the columns "{owners[extension]}" and "{name}" both give .{extension}. Rename one.')


def _header(name: str, size: int) -> bytes:
    """That of a member without an owner or a time. The usual one is patched into a blank, which is far quicker."""
    if not name.isascii() or len(name) > tarfile.LENGTH_NAME or size >= 8**11:
        info = tarfile.TarInfo(name)
        info.size = size
        return info.tobuf(tarfile.PAX_FORMAT, "utf-8")
    text, digits = name.encode(), b"%011o" % size
    checksum = b"%06o" % (_BLANK_SUM + sum(text) + sum(digits))
    return b"".join((text, _BLANK[len(text) : 124], digits, _BLANK[135:148], checksum, _BLANK[154:]))


def _entry(name: str, data: bytes) -> tuple[bytes, ...]:
    return _header(name, len(data)), data, bytes(-len(data) % _BLOCK)


class ShardOutput(CompressedOutput):
    """A part holds each row's key, if it has its own, and then an extension and the bytes for each other column."""

    def encode(self, block: dict[str, Column]) -> Encoded:
        count = len(next(iter(block.values())))
        with in_column(KEY):
            keys = list(map(_key, columns.rows(block[KEY]))) if KEY in block else [None] * count
            arrays, sizes, forms = [pa.array(keys, pa.large_string())], np.zeros(count, np.int64), {}
        for name, column in block.items():
            if name == KEY:
                forms[name] = ["{}"]
                continue
            with in_column(name):
                extensions, holds, data = zip(*(_member(name.lower(), row) for row in columns.rows(column)))
            arrays += [pa.array(extensions, pa.string()), pa.array(data, pa.large_binary())]
            sizes += [0 if one is None else _BLOCK - len(one) // -_BLOCK * _BLOCK for one in data]
            texts = {pair: json.dumps(dict([pair])) for pair in set(zip(extensions, holds))}
            forms[name] = list(map(texts.__getitem__, zip(extensions, holds)))
        if not sizes.all():
            raise ValueError("the row has only None, so it would have no member.")
        for form in set(by_row := row_forms(forms, count)):
            _require_distinct(json.loads(form))
        return Encoded(arrays, sizes, by_row)

    def merged(self, form: Any, other: Any) -> Any:
        return shard_contents.merged(form, other)

    def _entries(self, batches: Batches, totals: Totals) -> Iterator[tuple[bytes, ...]]:
        _require_distinct(totals.form)
        yield _entry(shard_contents.NAME, shard_contents.dumps(totals.form))
        rows = (row for batch in batches for row in zip(*(array.to_pylist() for array in batch.columns[:-1])))
        seen: dict[str, int] = {}
        for number, (key, *members) in enumerate(rows, totals.first_row):
            if key is not None and seen.setdefault(key, number) != number:
                raise ValueError(
                    f'the column "{KEY}" holds {key!r} in the rows {seen[key]} and {number}. '
                    "Make the keys distinct, or leave it out to have the rows numbered."
                )
            stem = f"{number:09}" if key is None else key
            for extension, data in zip(members[::2], members[1::2]):
                if data is not None:
                    yield _entry(f"{stem}.{extension}", data)

    def _archive(self, batches: Batches, totals: Totals) -> Iterator[bytes]:
        size = 2 * _BLOCK
        for entry in self._entries(batches, totals):
            size += sum(map(len, entry))
            yield from entry
        yield bytes(2 * _BLOCK + -size % tarfile.RECORDSIZE)

    def write(self, path: str, number: int, batches: Batches, totals: Totals) -> None:
        write_compressed(path, self.codec, self._archive(batches, totals))
