"""Writing a set of output files, on a disk or in a store, so that a reader never finds a half-written one.

The files are collected in a hidden staging folder beside their final place, and moved there once all are whole.
"""

import contextlib
import os
import secrets
import shutil
from collections.abc import Sequence
from typing import Any

from feedline.storage.paths import Location

_LARGEST_MOVE = 5 * 10**9  # the bytes that S3 copies in one request; a larger file passes through this process


def filesystem_of(place: Location) -> tuple[Any, str]:
    """The `pyarrow.fs.FileSystem` of a local or remote place, and the path to give to it.

    It retries each request by itself, down to the parts of an upload, so do not retry around it.
    """
    from pyarrow import fs

    return place.client.for_writing(place.path) if place.store else (fs.LocalFileSystem(), place.path)


def write_file(place: Location, data: Any) -> None:
    """Write a buffer. On a disk it is synced, so that it outlasts a loss of power."""
    if place.store:
        filesystem, path = filesystem_of(place)
        with filesystem.open_output_stream(path, compression=None) as out:
            out.write(data)
        return
    with open(place.path, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def deliver(local: str, place: Location) -> None:
    """Put a finished local file into a staging folder: on a disk it is synced and moved, to a store it is uploaded."""
    with open(local, "rb") as source:
        if not place.store:
            os.fsync(source.fileno())
            os.replace(local, place.path)
            return
        filesystem, path = filesystem_of(place)
        with filesystem.open_output_stream(path, compression=None) as out:
            shutil.copyfileobj(source, out, 8 << 20)


def _move(source: Location, target: Location) -> None:
    filesystem, path = filesystem_of(source)
    if not source.store or filesystem.get_file_info(path).size <= _LARGEST_MOVE:
        filesystem.move(path, filesystem_of(target)[1])
        return
    with (
        filesystem.open_input_stream(path, None) as old,
        filesystem.open_output_stream(filesystem_of(target)[1], None) as new,
    ):
        shutil.copyfileobj(old, new, 8 << 20)


def _delete(place: Location) -> None:
    filesystem, path = filesystem_of(place)
    with contextlib.suppress(FileNotFoundError):
        filesystem.delete_file(path)


def require_free(owner: str, places: Sequence[Location], overwrite: bool) -> None:
    """Refuse to write where a folder is, or where a file is unless `overwrite` is set."""
    for place in places:
        if place.is_folder():
            raise ValueError(f"{owner}: {place} is a folder. Give the name of a file.")
        if not overwrite and place.file():
            raise RuntimeError(f"{owner}: {place} exists already. Pass overwrite=True to replace it.")


class Staging:
    """The staging folder of one save: for the target "out/train.parquet", "out/.train.parquet.writing-<random>".

    `deliver` files into `folder`, then `publish` them. Call `remove` at the end, also after a failure.
    """

    def __init__(self, target: Location) -> None:
        self.target, self.folder = target, target.parent / f".{target.name[:100]}.writing-{secrets.token_hex(4)}"
        if not target.store:
            os.makedirs(self.folder.path)

    def publish(self, moves: Sequence[tuple[str, str]], outdated: Sequence[Location] = ()) -> None:
        """Move files out of the staging folder. Each move is a (staged name, final name) pair.

        A single file replaces its predecessor in one step. For a set, the old files and the `outdated` ones are deleted
        first, so that old and new files never mix, and a failure deletes those that were moved already.
        """
        if len(moves) > 1 or outdated:
            for place in [*outdated, *(self.target.parent / name for _, name in moves)]:
                _delete(place)
        moved = []
        try:
            for staged, name in moves:
                moved.append(self.target.parent / name)
                _move(self.folder / staged, moved[-1])
        except BaseException:
            for place in moved if len(moves) > 1 else ():
                _delete(place)
            raise

    def remove(self) -> None:
        filesystem, path = filesystem_of(self.folder)
        with contextlib.suppress(OSError):
            filesystem.delete_dir(path)
