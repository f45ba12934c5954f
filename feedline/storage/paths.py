"""Finding files: from the paths, globs and URIs that users give to sorted lists of files."""

import collections
import contextlib
import fnmatch
import glob
import itertools
import logging
import math
import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, NamedTuple

from feedline.common.checks import NOT_EMPTY, PathLike
from feedline.storage.places import PATH_ENCODING, PATH_ERRORS, File, Location, by_path, is_hidden, locate
from feedline.storage.requests import AT_ONCE, concurrently
from feedline.storage.stores import FOLDER, Info

__all__ = ["PATH_ENCODING", "PATH_ERRORS", "File", "Location", "Paths", "is_hidden", "locate"]

log = logging.getLogger("feedline")

Paths = PathLike | Annotated[Sequence[PathLike], NOT_EMPTY]

_WILD = re.compile(r"[*?[]")
_BRACES = re.compile(r"\{(\d+\.\.\d+|[^{}]*,[^{}]*)\}")
_MOST_NAMES = 1_000_000
_MOST_SHOWN = 5


class Listing(NamedTuple):
    """The files under a folder, or those that match `pattern` there, by relative path. None is no regular file."""

    folder: Location
    files: dict[str, File | None]
    pattern: str = ""

    def take(self, owner: str, names: Iterable[str]) -> list[File]:
        """The files of these names. Those that cannot be read are named in a warning."""
        found = {name: self.files[name] for name in names}
        broken = [name for name, file in found.items() if not file]
        warn_left_out(owner, self.folder, broken, "each is a broken link, or no regular file")
        return list(filter(None, found.values()))


def warn_left_out(owner: str, folder: Location, names: Sequence[str], cause: str) -> None:
    if names:
        more = f" and {len(names) - _MOST_SHOWN:,} more" * (len(names) > _MOST_SHOWN)
        log.warning("%s: left out %s%s in %s: %s.", owner, ", ".join(names[:_MOST_SHOWN]), more, folder, cause)


def _fits(names: Sequence[str], patterns: Sequence[str]) -> bool:
    if patterns and patterns[0] == "**":
        return any(_fits(names[skipped:], patterns[1:]) for skipped in range(len(names) + 1))
    if not names or not patterns:
        return not names and not patterns
    return fnmatch.fnmatchcase(names[0], patterns[0]) and _fits(names[1:], patterns[1:])


def fits(path: str, pattern: str) -> bool:
    """Whether a relative path matches a glob. The pattern "**" matches any number of names."""
    return _fits(path.split("/"), pattern.split("/"))


def _listing(folder: Location, pattern: str = "") -> Listing:
    """All that is under a folder, or what matches a glob there."""
    if pattern and not folder.store:
        infos = {name: folder.below(name).info() for name in glob.iglob(pattern, root_dir=folder.path, recursive=True)}
        named = [(name, info) for name, info in sorted(infos.items()) if info != FOLDER]
        return Listing(folder, {name: info and folder.below(name).file(info) for name, info in named}, pattern)
    entries = folder.entries() if "/" in pattern or pattern in ("", "**") else folder.entries(enter=None)
    named = [
        (name, info) for name, is_folder, info in entries if not is_folder and (not pattern or fits(name, pattern))
    ]
    return Listing(folder, {name: folder.below(name).file(info) for name, info in named}, pattern)


def _matches(pattern: Location) -> Listing:
    """The files that match a glob. A folder that exists, such as "run [1]", is taken as a name and not a pattern."""
    folder = pattern.parent
    while _WILD.search(folder.path) and not folder.is_folder():
        folder = folder.parent
    return _listing(folder, pattern.path[len(folder.path) :].lstrip("/"))


def _alternatives(braced: str) -> Sequence[object]:
    first, dots, last = braced.partition("..")
    return range(int(first), int(last) + 1) if dots and "," not in braced else braced.split(",")


def _spelled_out(owner: str, place: Location) -> list[Location]:
    """The places that braces stand for: "{a,b}-{08..10}" gives a-08, a-09, a-10, b-08 and so on."""
    pieces = _BRACES.split(place.path)
    choices = [_alternatives(braced) for braced in pieces[1::2]]
    if not 0 < math.prod(len(some[: _MOST_NAMES + 1]) for some in choices) <= _MOST_NAMES:
        raise ValueError(f"{owner}: the ranges in a path must stand for 1 to {_MOST_NAMES:,} files.")
    forms = [f"0{braced.index('.')}" if isinstance(some, range) else "" for braced, some in zip(pieces[1::2], choices)]
    ends = (
        "".join(f"{one:{form}}{text}" for one, form, text in zip(chosen, forms, pieces[2::2]))
        for chosen in itertools.product(*choices)
    )
    return [Location(pieces[0] + end, place.store) for end in ends]


def _listed_infos(places: Sequence[Location]) -> dict[Location, Info]:
    """Where many of the places share a folder in a store, one listing answers for them all."""
    infos: dict[Location, Info] = {}
    for folder, count in collections.Counter(place.parent for place in places if place.store).items():
        if count > AT_ONCE:
            with contextlib.suppress(OSError):  # to list may be forbidden where to read is not
                infos |= {folder.below(name): info for name, _, info in folder.entries(enter=None)}
    return infos


def _look_up(owner: str, places: Sequence[Location]) -> list[File | Listing]:
    listed = _listed_infos(places)

    def look_up(place: Location) -> Sequence[File | Listing]:
        if info := listed.get(place) or place.info():
            return [place.file(info) or _listing(place)]
        if _WILD.search(place.path) and (listing := _matches(place)).files:
            return [listing]
        if _BRACES.search(place.path):
            return _look_up(owner, _spelled_out(owner, place))
        if not place.store and os.path.lexists(place.path):
            raise ValueError(f"{owner}: {place} is a broken link, or a pipe or a device, which cannot be read twice.")
        hint = " A web server lists no folders." * bool(place.store and not place.client.lists)
        raise ValueError(
            f"{owner}: {'no file matches' if _WILD.search(place.path) else 'there is no file'} {place}.{hint}"
        )

    asks_store = any(place.store and place not in listed for place in places)
    return [one for found in concurrently(look_up, places, AT_ONCE if asks_store else 1) for one in found]


def find_files(
    owner: str, paths: Paths, endings: tuple[str, ...] = (), choose: Callable[[Listing], list[File]] | None = None
) -> list[File]:
    """Expand paths, globs, braces and URIs to a sorted list of files. `ValueError` if one of them gives no file.

    A folder expands to the files under it whose names have one of the lower-case `endings`, unless `choose` picks the
    files of each folder and glob. `owner` is the public class or function that messages name.
    """
    places = [locate(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    files = []
    for found in _look_up(owner, places):
        if isinstance(found, File):
            files.append(found)
            continue
        folder, names, pattern = found
        if not (pattern or endings):
            raise ValueError(f"{owner}: {folder} is a folder. Name its files, for example as {folder / '*'}.")
        wanted = (name for name in names if pattern or name.lower().endswith(endings))
        if not (chosen := choose(found) if choose else found.take(owner, wanted)):
            lack = f"the folder {folder} has no files ending in {', '.join(endings)}"
            raise ValueError(f"{owner}: {f'no file matches {folder.below(pattern)}' if pattern else lack}.")
        files += chosen
    return sorted(files, key=by_path)


def find_file(owner: str, path: PathLike) -> File:
    """The one file at a path or a URI, or `ValueError`."""
    if not (file := locate(path).file()):
        raise ValueError(f"{owner}: there is no file {locate(path)}.")
    return file


def find_folder(owner: str, path: PathLike) -> Location:
    """The folder at a path or a URI, or `ValueError`."""
    if not (folder := locate(path)).is_folder():
        raise ValueError(f"{owner}: there is no folder {folder}.")
    return folder


def local_paths(places: Sequence[Location]) -> list[str]:
    """The first and the last of a source's places, if they are local. This is its value for `Op.paths`."""
    return [place.path for place in (*places[:1], *places[-1:]) if not place.store]
