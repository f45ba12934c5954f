"""WebDataset shards: tar files in which neighbouring members with one stem make up a row."""

import array
import io
import json
import logging
import re
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.blocks import values
from feedline.blocks.columns import Column
from feedline.blocks.fields import Field, filled
from feedline.blocks.plain import Plain
from feedline.native import _records
from feedline.ops.formats import shard_contents
from feedline.ops.formats.record_source import PythonColumns, require_known
from feedline.ops.formats.spans import Advance, SpanSource, joined
from feedline.ops.formats.tar import Members
from feedline.storage.compression import codec_by_content, codec_by_name
from feedline.storage.index import Index, pack_texts, text_at
from feedline.storage.paths import File, is_hidden
from feedline.storage.reading import read_range

log = logging.getLogger("feedline")

KEY = "__key__"
ENDINGS = (".tar", ".tar.gz", ".tgz", ".tar.zst", ".tar.bz2", ".tar.xz")
LARGEST_MEMBER = 256 << 20  # once it is unpacked, of a member that is compressed itself
_META = re.compile(r"__[^/]*__($|/)")


def _array(data: bytes) -> np.ndarray:
    file = io.BytesIO(data)
    newer = np.lib.format.read_magic(file) > (1, 0)
    shape, fortran, dtype = (np.lib.format.read_array_header_2_0 if newer else np.lib.format.read_array_header_1_0)(
        file
    )
    if dtype.hasobject:
        raise ValueError("it holds pickled objects, which are never loaded")
    return np.frombuffer(data, dtype, offset=file.tell()).reshape(shape, order="F" if fortran else "C")


def _text(data: bytes) -> str:
    return data.decode("utf-8-sig")


def _integer(data: bytes) -> np.int64:
    return np.int64(int(_text(data)))


def _class(data: bytes) -> Any:
    return _integer(data) if re.fullmatch(r"\s*[-+]?\d+\s*", _text(data)) else _text(data)


def _json(data: bytes) -> Any:
    """What makes no array stays as it is written."""
    try:
        return values.as_value(json.loads(data))
    except json.JSONDecodeError:
        raise
    except (TypeError, ValueError):
        return Plain(json.loads(data))


_DECODERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(("cls", "cls2", "index", "id"), _integer),
    **dict.fromkeys(("txt", "text"), _text),
    "class": _class,
    "json": _json,
    "npy": _array,
}
_PYTHON_DECODERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(("cls", "cls2", "index", "inx", "id"), lambda data: int(_text(data))),
    **dict.fromkeys(("txt", "text", "transcript"), _text),
    **dict.fromkeys(("json", "jsn"), json.loads),
    "npy": _array,
}
DECODED = {*_DECODERS, *_PYTHON_DECODERS}


def _python_value(extension: str, data: bytes) -> Any:
    """A member as the `webdataset` library decodes it, less the formats that could run code."""
    *_, inner, last = "", *extension.lower().split(".")
    if last == "gz":
        data, last = (stream := zlib.decompressobj(31)).decompress(data, LARGEST_MEMBER), inner
        if not stream.eof or stream.unused_data:
            raise ValueError(f"it is not one whole gzip stream of at most {LARGEST_MEMBER:,} bytes")
    return _PYTHON_DECODERS.get(last, bytes)(data)


def member_value(extension: str, data: bytes) -> Any:
    """A member as the value that its column has."""
    decode = _DECODERS.get(extension.lower().rpartition(".")[2])
    return np.frombuffer(data, np.uint8) if decode is None else values.as_value(decode(data))


class Shards(SpanSource):
    """A row's span covers all its members. A column is named by the first of its extensions, as in "jpg;png".

    Shards that `save` wrote name their columns themselves, as `shard_contents.py` describes.
    """

    name = "WebDataset"
    scanner = staticmethod(_records.scan_tar)

    def __init__(
        self, files: Sequence[File], wanted: Sequence[str], defaults: dict[str, Any], as_python: PythonColumns = False
    ) -> None:
        super().__init__(files, wanted)
        self.as_python = as_python
        self._saved: shard_contents.Contents = {}  # `check` fills it in place, for all copies
        self.defaults: dict[str, Any] = {
            name: (Plain if self._is_python(name) else values.as_value)(value) for name, value in defaults.items()
        }

    def _is_python(self, name: str) -> bool:
        return self.as_python is True or name in (self.as_python or ())

    def identity(self) -> Any:
        return super().identity(), self.defaults, *filter(None, [self.as_python, self._saved])

    def compression(self, file: File) -> str:
        named = "GZIP" if file.name.lower().endswith(".tgz") else codec_by_name(file.name)
        return codec_by_content(read_range(file, 0, min(10, file.size))) or named

    def _contents(self, file: File, offset: int, size: int) -> str:
        if size > shard_contents.LARGEST:
            raise ValueError(f"the member {shard_contents.NAME} is damaged: it has {size:,} bytes.")
        return shard_contents.dumps(shard_contents.loads(bytes(read_range(file, offset, size)))).decode()

    def scan(self, file: File, advance: Advance) -> Index:
        keys: list[str] = []
        extensions: dict[str, int] = {}
        in_row: set[str] = set()
        found, kinds, firsts, contents = [], array.array("i"), array.array("q"), []
        for spans, names in (regular := Members(file, advance)):
            kept = []
            for number, name in enumerate(names):
                if name == shard_contents.NAME:
                    contents.append(self._contents(file, *spans[number].tolist()))
                folder, slash, base = name.rpartition("/")
                stem, _, extension = base.partition(".")
                extension = extension.lower()
                if not extension or is_hidden(base) or name.startswith("__MACOSX/") or _META.match(name):
                    continue
                if (key := folder + slash + stem) != (keys[-1] if keys else None):
                    keys.append(key)
                    firsts.append(len(kinds))
                    in_row.clear()
                if extension in in_row:
                    raise ValueError(f"at offset {spans[number, 0]}, the member {name} comes a second time.")
                in_row.add(extension)
                kinds.append(extensions.setdefault(extension, len(extensions)))
                kept.append(number)
            found.append(spans[kept])
        if len(extensions) > 1 and len(set(keys)) < len(keys) and len(kinds) < 1.5 * len(keys):
            raise ValueError("members with one stem are not next to each other. Pack it with tar --sort=name.")
        members, ends = joined(found), np.append(firsts, len(kinds)).astype(np.int64)
        starts = members[ends[:-1], 0]
        spans = np.stack([starts, members[ends[1:] - 1].sum(axis=1) - starts], axis=1)
        members[:, 0] -= np.repeat(starts, np.diff(ends))
        index = {"spans": spans[:, None], "members": members, "member_ends": ends, "kinds": np.array(kinds, np.int32)}
        index |= (
            {"_links": np.array([f"{len(regular.links):,} links, such as {regular.links[0]}"])} if regular.links else {}
        )
        index |= {"_contents": np.array(list(dict.fromkeys(contents)))} if contents else {}
        return index | pack_texts("keys", keys) | {"extensions": np.array(list(extensions), str)}

    def check(self) -> None:
        files, indexes = self.catalog.files, self.catalog.indexes
        for number, (links,) in list(indexes.each("_links").items())[:5]:
            advice = "To keep them, pack it with tar --dereference --hard-dereference."
            log.warning("%s: left out %s, in %s. %s", self.title, links, files[number], advice)
        if not len(self):
            raise ValueError(f"{files[0]} has no members with names such as 0001.jpg.")
        if len(contents := indexes.each("_contents")) == len(files):
            self._saved.update(shard_contents.common(text for texts in contents.values() for text in texts.tolist()))
        listed = {extension for members in self._saved.values() for extension in members}
        first = [*self._saved, *(extension for extension in self.first_extensions() if extension not in listed)]
        present = dict.fromkeys(name for names in indexes.each("extensions").values() for name in names.tolist())
        known = sorted({KEY, *self.defaults, *present, *self._saved})
        if self.as_python and not self._saved:  # such a column is None where a row lacks it
            first += list(present) if self.as_python is True else self.as_python
        for entry in self.wanted or dict.fromkeys([*first, *self.defaults]):
            name, options = entry.partition(";")[0], entry.lower().split(";")
            if entry in self._saved:
                name, options = entry, list(filter(None, self._saved[entry]))
            elif name not in known and not set(options) & set(known):
                require_known([entry], known, "columns_list", "the files have")
            else:
                self._saved.pop(name, None)
            self.fields[name] = options
        require_known(list(self.defaults), self.columns(), "defaults", "the columns are")
        require_known(
            [] if isinstance(self.as_python, bool) else self.as_python, self.columns(), "as_python", "the columns are"
        )

    def first_extensions(self) -> list[str]:
        index = self.catalog.indexes[self.where_is(0)[0]]
        return index["extensions"][index["kinds"][: index["member_ends"][1]]].tolist()

    def key(self, record: int) -> str:
        number, row = self.where_is(record)
        return text_at(self.catalog.indexes[number], "keys", row)

    def origin(self, record: int) -> str:
        return f"{self.key(record)} in {super().origin(record)}"

    def members(self, record: int) -> dict[str, tuple[File, int, int]]:
        """Where a row's members lie, by extension: the (unpacked) file, the offset and the size."""
        number, row = self.where_is(record)
        file, start = self.plain_file(number), int(self.catalog.indexes[number]["spans"][row, 0, 0])
        spans = self._members(number, row)
        return {name: (file, start + span[0], span[1]) for name, span in spans.items() if name != KEY}

    def _members(self, number: int, row: int) -> dict[str, Any]:
        """A row's spans by extension, and its key."""
        index = self.catalog.indexes[number]
        mine = slice(*index["member_ends"][row : row + 2].tolist())
        found = dict(zip(index["extensions"][index["kinds"][mine]].tolist(), index["members"][mine].tolist()))
        return found | ({KEY: text_at(index, "keys", row)} if KEY in self.fields else {})

    def read_columns(self, records: np.ndarray, names: Sequence[str]) -> list[Column]:
        data, places = self.fetch(records)
        numbers = np.searchsorted(self.catalog.ends, records, "right") - 1
        rows = list(map(self._members, numbers.tolist(), (records - self.catalog.ends[numbers]).tolist()))
        return [self._column(name, rows, data, places[:, 0]) for name in names]

    def _cell(self, name: str, row: dict[str, Any], data: np.ndarray) -> Any:
        """The value of a column that is `as_python`, or that `save` wrote."""
        saved = {} if self._is_python(name) else self._saved[name]
        if name == KEY:
            return Plain(row[KEY])
        if (extension := next((one for one in self.fields[name] if one in row), None)) is None:
            if saved and "" not in saved and name not in self.defaults:
                raise ValueError(f'the row has no member for "{name}", only {[key for key in row if key != KEY]}.')
            return self.defaults.get(name, Plain(None))
        start, size = row[extension]
        if (holds := saved.get(extension, "python")) == "file":
            return data[start : start + size]
        try:
            return shard_contents.restored(_python_value(extension, data[start : start + size].tobytes()), holds)
        except Exception as error:
            raise ValueError(f'the member "{extension}" cannot be decoded: {error}.') from None

    def _column(self, name: str, rows: list[dict[str, Any]], data: np.ndarray, starts: np.ndarray) -> Column:
        if self._is_python(name) or (name in self._saved and name != KEY):
            return [self._cell(name, row, data[start:]) for row, start in zip(rows, starts.tolist())]
        if name == KEY:
            return values.text([row[KEY] for row in rows])
        found = [next(filter(None, map(row.get, self.fields[name])), None) for row in rows]
        present = np.array([span is not None for span in found])
        spans = np.array(list(filter(None, found)), np.int64).reshape(-1, 2)
        spans[:, 0] += starts[present]
        decode, field = _DECODERS.get(name.lower().rpartition(".")[2]), Field(name, "uint8", (-1,))
        if decode is None:
            column = field.raw_column(data, spans)
        else:
            try:
                column = [
                    values.as_value(decode(data[start : start + size].tobytes())) for start, size in spans.tolist()
                ]
            except Exception as error:
                raise ValueError(f'the member "{name}" cannot be decoded: {error}.') from None
        if present.all():
            return column
        if name not in self.defaults:
            raise ValueError(
                f'the row has no member "{name}", only {[key for key in rows[present.argmin()] if key != KEY]}. '
                'Name alternatives in columns_list, as in "jpg;png", or pass defaults or as_python.'
            )
        default = self.defaults[name]
        return filled(
            column,
            present,
            field.value(default.item() if default.dtype == object else default) if decode is None else default,
        )
