"""Which files of a folder are its data, by the conventions of those who write such folders."""

import dataclasses
import logging
import posixpath
import re

from feedline.storage import compression
from feedline.storage.partitions import partition_of, partition_values
from feedline.storage.paths import Listing, Paths, find_files, warn_left_out
from feedline.storage.places import File
from feedline.storage.splits import SPLIT_OF_WORD, note, splits_of

log = logging.getLogger("feedline")

# Files that describe a data set, or the job that wrote it.
_NOTE = re.compile(r"(state|dataset_(dict|infos?))\.json|_SUCCESS|_(common_)?metadata|_(started|committed)_\d+")
_SIDECARS = (".crc", ".md5", ".sha1", ".sha256", ".idx", ".index", ".lock", ".metadata", ".json", ".md")
_NAMELESS_PART = re.compile(r"part-[\w-]+|\d{6}_\d+")  # as Spark and Hive name files without an ending
_MAP_RESULT = re.compile(r"cache-[0-9a-f]{16}(_\d+_of_\d+)?\.arrow")
_TABLE_LOG = re.compile(r"(^|/)(_delta_log/|metadata/.*\.metadata\.json$)")


def with_compressed(*endings: str) -> tuple[str, ...]:
    """Some endings, and each of them followed by that of a codec."""
    return endings + tuple(ending + codec for ending in endings for codec in compression.ENDINGS)


def _looks_like_data(name: str, endings: tuple[str, ...]) -> bool:
    """As "a.jsonl.lz4", "a.parquet.part" and "part-00000" do."""
    base = posixpath.basename(name).lower()
    inside = any(f"{ending}." in base for ending in endings) and not base.endswith(_SIDECARS)
    return inside or bool(_NAMELESS_PART.fullmatch(base))


def _is_bookkeeping(name: str, pattern: str) -> bool:
    """Spark, Hive and Arrow pass over names that begin with "_". A glob may still name them, and match such files."""
    if "_" not in name[:1] and "/_" not in name:
        return False
    *folders, file = name.split("/")
    asked_for = any(part.startswith("_") for part in pattern.split("/"))
    return not asked_for and any(
        part[0] == "_" and "=" not in part for part in (folders if pattern else [*folders, file])
    )


def _not_saved(listing: Listing, names: list[str]) -> set[str]:
    """The Arrow files that `datasets` has left beside the data: those that a state.json does not list."""
    extra = set()
    states = [name for name in listing.files if f"/{name}".endswith("/state.json")]
    for state in states if any(name.endswith(".arrow") for name in names) else ():
        if (listed := note(listing, state, "_data_files")) is not None:
            folder = posixpath.dirname(state)
            saved = {posixpath.join(folder, str(one.get("filename"))) for one in listed if isinstance(one, dict)}
            if missing := sorted(saved - listing.files.keys()):
                raise ValueError(f"{listing.folder.below(state)} lists {missing[0]}, which is not there.")
            extra |= {name for name in names if posixpath.dirname(name) == folder} - saved
    results = {name for name in names if "cache-" in name and _MAP_RESULT.fullmatch(posixpath.basename(name))}
    return extra | (results if len(results) < len(names) else set())


def _data_names(owner: str, listing: Listing, endings: tuple[str, ...]) -> list[str]:
    """The files of the format, less those that their writers do not count. What is left out is named in a warning."""
    folder, files, pattern = listing
    names = [name for name in files if pattern or name.lower().endswith(endings)]
    names = [name for name in names if not _NOTE.fullmatch(name.rpartition("/")[2])]
    if not pattern:
        unknown = [name for name in files if not name.lower().endswith(endings) and _looks_like_data(name, endings)]
        warn_left_out(owner, folder, unknown, "the ending is none of the format's. A glob takes any file")
        if any(map(_TABLE_LOG.search, files)):
            log.warning(
                "%s: %s is a Delta or Iceberg table. Its log is not read, so deleted rows may come too.", owner, folder
            )
    packed = (name for name in names if compression.codec_by_name(name))
    for left_out, cause in [
        ({name for name in names if _is_bookkeeping(name, pattern)}, 'a name that begins with "_" is no data to Spark'),
        (_not_saved(listing, names), "datasets wrote it for a map, and it is no part of the saved data set"),
        ({name for name in packed if name.rpartition(".")[0] in files}, "the unpacked file lies beside it"),
    ]:
        warn_left_out(owner, folder, [name for name in names if name in left_out], cause)
        names = [name for name in names if name not in left_out]
    return names


def _of_split(owner: str, listing: Listing, names: list[str], split: str | None, config_name: str | None) -> list[str]:
    splits, declared = splits_of(listing, names, split, config_name)
    if split is not None:
        key = split if declared or split in splits else SPLIT_OF_WORD.get(split.lower(), split)
        if key not in splits:
            raise ValueError(f'{listing.folder} has no split "{split}". Its splits are {list(splits)}.')
        if not (chosen := splits[key]):
            raise ValueError(f'the split "{split}" of {listing.folder} has no files of this format.')
    elif len(splits) > 1 and declared:
        raise ValueError(f"{listing.folder} has the splits {list(splits)}. Pass one as split.")
    elif declared:
        chosen = next(iter(splits.values()), [])
    else:
        if len(splits) > 1:
            message = "%s: the names in %s suggest the splits %s. All are read; split picks one."
            log.warning(message, owner, listing.folder, list(splits))
        return names
    if config_name is None:
        in_a_split = {name for some in splits.values() for name in some}
        warn_left_out(owner, listing.folder, [name for name in names if name not in in_a_split], "it is in no split")
    return chosen


def _with_partitions(owner: str, listing: Listing, files: list[File]) -> list[File]:
    skipped = len(listing.folder.path.rstrip("/"))
    if not any("=" in file.path[skipped:] for file in files):
        return files
    marked = [dataclasses.replace(file, partition=partition_of(file.path[skipped + 1 :])) for file in files]
    if len({tuple(partition_values(file)) for file in marked}) == 1:
        return marked
    log.warning("%s: the key=value folders in %s differ in their keys, so they give no columns.", owner, listing.folder)
    return files


def find_data(
    owner: str, paths: Paths, endings: tuple[str, ...], split: str | None = None, config_name: str | None = None
) -> list[File]:
    """`find_files`, with each folder and glob taken as its writer meant it."""
    listed = []

    def choose(listing: Listing) -> list[File]:
        listed.append(listing.folder)
        try:
            names = _data_names(owner, listing, endings)
            if names and (split or config_name or not listing.pattern):
                names = _of_split(owner, listing, names, split, config_name)
        except ValueError as error:
            raise ValueError(f"{owner}: {error}") from None
        return _with_partitions(owner, listing, listing.take(owner, names))

    files = find_files(owner, paths, endings, choose)
    if (split or config_name) and not listed:
        raise ValueError(f"{owner}: split and config_name pick among the files of a folder, and no path is one.")
    return files
