"""Caches on disk: Arrow files that every process on the host maps into memory.

Format version 1 is `<cache folder>/rows-v1/<session>/<key>/`, with `about.txt` and one Arrow IPC file per block,
named `<time><random>-<CRC-32 of the file, in hex>.arrow`. Its first column is the rows' stamps and record numbers.
"""

import contextlib
import logging
import shutil
import time
import uuid
import zlib
from pathlib import Path

from feedline.actors.caches.usage import Usage, distinct_rows
from feedline.blocks.block import Block
from feedline.ops.cache_index import Segment
from feedline.storage.disk_cache import ROWS, write_then_rename

log = logging.getLogger("feedline")

FOLDER = ROWS.name
_MOST_OPEN = 16_384  # Linux allows a process 65,530 mappings
_verified: set[tuple[Path, int]] = set()


def _read(path: Path, verify: bool) -> Block | None:
    """None for a file that is gone or torn. A torn one is removed, so that its rows are stored again."""
    import pyarrow as pa

    from feedline.blocks import arrow

    try:
        with pa.memory_map(str(path)) as file:
            data, version = file.read_buffer(), (path, path.stat().st_mtime_ns)
        if verify and version not in _verified:
            if not path.stem.endswith(f"-{zlib.crc32(data):08x}"):
                raise ValueError("its checksum does not match")
            _verified.add(version)
        batch = pa.ipc.open_file(data).get_batch(0)
        batch.validate()
        return Block(*arrow.unpack(batch, dict.fromkeys(batch.schema.names[1:] if verify else ())))
    except (OSError, ValueError, AttributeError, pa.ArrowException):
        with contextlib.suppress(OSError):
            path.unlink()
        return None


class DiskStore:
    def __init__(self, folder: Path, limit: int, about: str) -> None:
        self._folder, self._limit, self._about = folder, limit, about
        self._known: set[str] = set()
        self._open: dict[str, Block | None] = {}
        self._full = False

    def added(self) -> list[Segment]:
        new = sorted({path.name for path in self._folder.glob("*.arrow")} - self._known)  # oldest first
        self._known.update(new)
        blocks = ((name, _read(self._folder / name, verify=False)) for name in new)
        return [Segment(name, block.tags.copy()) for name, block in blocks if block is not None]

    def open(self, name: str) -> Block | None:
        if name not in self._open:
            if len(self._open) >= _MOST_OPEN:
                self._open = {}
            return self._open.setdefault(name, _read(self._folder / name, verify=True))
        return self._open.get(name)

    def _room(self) -> int:
        free = ROWS.room(self._folder)
        return min(free, self._limit - _bytes(self._folder.parent)) if self._limit else free

    def add(self, block: Block) -> None:
        if self._full:
            return
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / "about.txt").write_text(self._about, "utf-8")
            count = min(len(block), max(0, self._room() * len(block) // block.nbytes))
            self._full = count < len(block)
            if count:
                self._write(block.take(slice(count)))
        except OSError as error:
            self._full = True
            log.warning("The cache in %s takes no more rows: %s", self._folder, error)

    def _write(self, block: Block) -> None:
        import pyarrow as pa

        from feedline.blocks import arrow

        batch, rest = arrow.pack(block.columns, block.tags)
        if others := [name for name, column in rest.items() if column is not None]:
            raise ValueError(f'column "{others[0]}" holds dicts or mixed types, which a spilled cache cannot store.')
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, batch.schema) as writer:
            writer.write_batch(batch)
        data = sink.getvalue()
        name = f"{time.time_ns():016x}{uuid.uuid4().hex[:8]}-{zlib.crc32(data):08x}.arrow"
        with write_then_rename(self._folder / name) as file:
            file.write(data)


def _bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("**/*.arrow"))


def _sessions(root: Path, session: int | None) -> list[Path]:
    return [path for path in (root / FOLDER).glob("*" if session is None else str(session)) if path.name.isdigit()]


def usage(root: Path, session: int | None) -> list[Usage]:
    found = []
    for about in (about for folder in _sessions(root, session) for about in sorted(folder.glob("*/about.txt"))):
        folder = about.parent
        rows = distinct_rows(DiskStore(folder, 0, "").added())
        found.append(Usage(int(folder.parent.name), folder.name, about.read_text("utf-8"), rows, _bytes(folder), True))
    return found


def clear(root: Path, session: int | None) -> None:
    for folder in _sessions(root, session):
        shutil.rmtree(folder)
