"""Writing a set of output files, on a disk or in a store, so that no failure leaves a half-written one or loses data.

The files are collected in a hidden staging folder beside their final place, and put there once all are whole.
"""

import contextlib
import ctypes
import os
import re
import secrets
import shutil
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple, Self

from feedline.common.hashing import digest_of
from feedline.storage.paths import Location
from feedline.storage.requests import concurrently

_LARGEST_COPY = 5 * 10**9  # the bytes that S3 copies in one request; a larger file passes through this process


def filesystem_of(place: Location) -> tuple[Any, str]:
    """The `pyarrow.fs.FileSystem` of a local or remote place, and the path to give to it.

    It retries each request by itself, down to the parts of an upload, so do not retry around it.
    """
    from pyarrow import fs

    return place.client.for_writing(place.path) if place.store else (fs.LocalFileSystem(), place.path)


def sizes_in(folder: Location) -> dict[str, int | None]:
    """What lies in a folder now, hidden or not: each file's size, and None for each folder."""
    from pyarrow import fs

    filesystem, path = filesystem_of(folder)
    listed = filesystem.get_file_info(fs.FileSelector(path, allow_not_found=True))
    return {one.base_name: one.size if one.is_file else None for one in listed}


def read_file(place: Location) -> Any:
    """A file's bytes, as an Arrow buffer."""
    filesystem, path = filesystem_of(place)
    with filesystem.open_input_stream(path, compression=None) as file:
        return file.read_buffer()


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


def _upload(source: BinaryIO, place: Location) -> None:
    filesystem, path = filesystem_of(place)
    out = filesystem.open_output_stream(path, compression=None)
    try:
        shutil.copyfileobj(source, out, 8 << 20)
    except BaseException:
        # Arrow cannot abort an upload, and would complete this one, cut short, when the stream is closed or freed.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(out))
        raise
    out.close()


def deliver(local: str, place: Location) -> None:
    """Put a finished local file into a staging folder: on a disk it is synced and moved, to a store it is uploaded."""
    with open(local, "rb") as source:
        if place.store:
            _upload(source, place)
        else:
            os.fsync(source.fileno())
            os.replace(local, place.path)


def delete(place: Location) -> None:
    filesystem, path = filesystem_of(place)
    with contextlib.suppress(FileNotFoundError):
        filesystem.delete_file(path)


def _delete_folder(folder: Location) -> None:
    filesystem, path = filesystem_of(folder)
    with contextlib.suppress(FileNotFoundError):
        filesystem.delete_dir(path)


def _copy(source: Location, target: Location, size: int) -> None:
    """The target appears whole or not at all."""
    if not source.store:
        delete(twin := source.parent.parent / "twin")
        try:
            os.link(source.path, twin.path)
        except OSError:  # FAT and many mounted stores have no links
            shutil.copyfile(source.path, twin.path)
        deliver(twin.path, target)
        return
    filesystem, path = filesystem_of(source)
    if size <= _LARGEST_COPY or filesystem.type_name != "s3":
        filesystem.copy_file(path, filesystem_of(target)[1])
    else:
        with filesystem.open_input_stream(path, compression=None) as file:
            _upload(file, target)


def _move(source: Location, target: Location, size: int) -> None:
    if source.store:
        _copy(source, target, size)
        delete(source)
    else:
        os.replace(source.path, target.path)


def require_free(owner: str, places: Sequence[Location], overwrite: bool) -> None:
    """Refuse to write where a folder is, or where a file is unless `overwrite` is set."""
    for place in places:
        if place.is_folder():
            raise ValueError(f"{owner}: {place} is a folder. Give the name of a file.")
        if not overwrite and place.file():
            raise RuntimeError(f"{owner}: {place} exists already. Pass overwrite=True to replace it.")


class Staged(NamedTuple):
    """A finished file: its name in `Staging.files`, the name that it is to get, and its size."""

    staged: str
    name: str
    size: int


class Staging:
    """The staging folder of one save: for the target "out/train.parquet", "out/.train.parquet.writing-<random>".

    `deliver` files into `files`, then `publish` them. Call `remove` at the end, also after a failure: it does nothing
    while the folder `has_only_copy` of the new data.
    """

    def __init__(self, target: Location, folder: Location) -> None:
        self.target, self.folder, self.files = target, folder, folder / "files"
        self.scratch = folder / "scratch"  # for whatever is on its way into the files
        self.has_only_copy = False

    @classmethod
    def create(cls, target: Location) -> Self:
        staging = cls(target, hidden_beside(target, f"writing-{secrets.token_hex(4)}"))
        for folder in (staging.files, staging.scratch):
            folder.client.make_folder(folder.path) if folder.store else os.makedirs(folder.path)
        return staging

    @classmethod
    def left_behind(cls, target: Location) -> list[Self]:
        """Those of earlier saves that did not finish."""
        pattern = re.compile(re.escape(hidden_beside(target, "writing-").name) + "[0-9a-f]{8}")
        return [
            cls(target, target.parent / name) for name in sorted(sizes_in(target.parent)) if pattern.fullmatch(name)
        ]

    def publish(self, files: Sequence[Staged], old: Sequence[Location]) -> None:
        """Put the files in their places, instead of the `old` ones. It can be done again after a kill or a failure.

        Old and new files never mix, since the old ones are deleted first, unless a single file replaces its namesake.
        So that the new data is whole in one place from then on, it is copied, and not moved, if there is old data.
        """
        self.has_only_copy, parent = True, self.target.parent
        begun: list[Staged] = []
        put, moved = _move, set[str]()  # those by an earlier attempt

        def place(file: Staged) -> None:
            begun.append(file)
            put(self.files / file.staged, parent / file.name, file.size)

        try:
            staged = sizes_in(self.files)
            moved = {file.name for file in files if file.staged not in staged}
            old = [place for place in old if place.name not in moved]
            is_swap = len(files) == 1 and [place.name for place in old] == [files[0].name]
            put = _copy if old and not is_swap else _move
            concurrently(delete, () if is_swap else old)
            concurrently(place, [file for file in files if file.name not in moved], 8 if parent.store else 1)
        except BaseException as error:
            is_back = not (begun and len(files) > 1) or self._take_back(begun)
            whole = not moved and (is_back or put is _copy) and (len(files) > 1 or not begun)
            where = (
                f"The new files are whole, in {self.files}"
                + f", but for any that are in {parent} already" * (not whole)
                + "."
            )
            if isinstance(error, OSError):
                raise OSError(f"{self.target} could not be put in place: {error}. {where}") from error
            error.add_note(where)
            raise
        self.has_only_copy = False

    def _take_back(self, files: Sequence[Staged]) -> bool:
        """Leave no part of a set where a reader would take it for the whole. Returns whether that could be done."""
        try:
            staged = sizes_in(self.files)
            for file in files:
                if file.staged in staged:
                    delete(self.target.parent / file.name)
                else:
                    _move(self.target.parent / file.name, self.files / file.staged, file.size)
        except OSError:
            return False
        return True

    def remove(self) -> None:
        """What lies at the folder's top goes last, since it tells a later save what this one was."""
        if not self.has_only_copy:
            for folder in (self.scratch, self.files, self.folder):
                _delete_folder(folder)


def hidden_beside(target: Location, ending: str) -> Location:
    """For "out/a" and "lock", "out/.a.lock". A name that would grow too long for a disk is cut, and gets a hash."""
    name = (
        target.name if len(os.fsencode(target.name)) <= 200 else f"{target.name[:40]}-{digest_of([target.name])[:16]}"
    )
    return target.parent / f".{name}.{ending}"
