"""The splits of a data set's folder, as Hugging Face's `save_to_disk` and its Hub lay them out."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from feedline.storage.paths import Listing, fits
from feedline.storage.reading import read_whole

_LARGEST_NOTE = 16 << 20
_MOST_PATTERNS = 100_000
_CARD = re.compile(r"\s*---[ \t]*\r?\n(.*?)\r?\n---[ \t]*(?:\r?\n|$)", re.DOTALL)
_SHARD = re.compile(r"data/(\w+(?:\.\w+)*)-\d{5}-of-\d{5}[^/]*")
_WORD = re.compile(r"[^-._ /0-9]+")
_SPELLINGS = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing", "eval", "evaluation"),
}
SPLIT_OF_WORD = {word: split for split, words in _SPELLINGS.items() for word in words}


class Splits(NamedTuple):
    """The files of each split. `declared` says that the folder's writer set them down, and names alone did not."""

    files: dict[str, list[str]]
    declared: bool


def _text(listing: Listing, name: str) -> str:
    file = listing.files.get(name)
    return read_whole(file, _LARGEST_NOTE).tobytes().decode("utf-8-sig", "replace") if file else ""


def note(listing: Listing, name: str, key: str) -> list[Any] | None:
    """The list under a key of a JSON file that `save_to_disk` writes. None if there is no such file or key."""
    try:
        content = json.loads(_text(listing, name) or "{}")
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{listing.folder.below(name)} cannot be read: {error}") from None
    return found if isinstance(content, dict) and isinstance(found := content.get(key), list) else None


def _configs(listing: Listing) -> dict[str, dict[str, Any]]:
    """The configurations in the YAML header of the data set's card."""
    if not (header := _CARD.match(_text(listing, "README.md"))) or not re.search("^configs:", header[1], re.MULTILINE):
        return {}
    import yaml

    try:
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(header[1])) and "<<" in header[1]:
            raise ValueError("merged aliases are not supported")  # a few lines of them unfold to gigabytes
        configs = yaml.safe_load(header[1])["configs"] or []
        return {str(config.get("config_name", "default")): config for config in configs}
    except (yaml.YAMLError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"the configs in {listing.folder.below('README.md')} cannot be read: {error}") from None


def _patterns(listing: Listing, given: Any) -> dict[str, list[str]]:
    """The globs of each split, from the forms that `data_files` can have."""
    items = given if isinstance(given, list) else [given]
    if isinstance(given, dict):
        pairs = list(given.items())
    elif all(isinstance(item, dict) for item in items):
        pairs = [(item.get("split"), item.get("path")) for item in items]
    else:
        pairs = [("train", items)]
    found = {
        str(split): paths if isinstance(paths, list) else [paths]
        for split, paths in pairs
        if isinstance(split, str | int)
    }
    few = sum(map(len, found.values())) <= _MOST_PATTERNS
    if not (
        few and len(found) == len(pairs) and all(isinstance(path, str) for paths in found.values() for path in paths)
    ):
        raise ValueError(f"the data_files in {listing.folder.below('README.md')} are not splits with paths.")
    return found


def _by_name(names: Sequence[str], base: str, wanted: str | None) -> Splits:
    """Shards such as data/train-00000-of-00002.parquet come first, then the words in folders, then those in files."""
    inner = {name[len(base) :]: name for name in names if name.startswith(base)}
    words = SPLIT_OF_WORD | ({wanted.lower(): wanted} if wanted and wanted.lower() not in SPLIT_OF_WORD else {})
    for step in ("shards", "folders", "files"):
        found: dict[str, list[str]] = {}
        for name, whole in inner.items():
            folder, _, file = name.rpartition("/")
            if step == "shards":
                splits = {shard[1]} if (shard := _SHARD.fullmatch(name)) else set()
            else:
                parts = folder.split("/") if step == "folders" else [file.partition(".")[0].partition("-0")[0]]
                seen = _WORD.findall((folder if step == "folders" else file).lower())
                splits = {wanted} if wanted in parts else {words[word] for word in seen if word in words}
            for split in sorted(splits):
                found.setdefault(split, []).append(whole)
        if found:
            return Splits(found, step == "shards")
    return Splits({"train": list(inner.values())}, False)


def splits_of(listing: Listing, names: Sequence[str], split: str | None, config_name: str | None) -> Splits:
    """Sort the data files of a folder into splits. `split` is the one that is wanted, which may have any name."""
    configs = {} if listing.pattern else _configs(listing)
    if config_name is not None and config_name not in configs:
        raise ValueError(f'{listing.folder} has no configuration "{config_name}". Its README.md names {list(configs)}.')
    if saved := note(listing, "dataset_dict.json", "splits"):
        return Splits({str(one): [name for name in names if name.startswith(f"{one}/")] for one in saved}, True)
    if not configs:
        return _by_name(names, "", split)
    usual = [
        name for name, config in configs.items() if config.get("default") or name == "default" or len(configs) == 1
    ]
    if config_name is None and not usual:
        raise ValueError(f"{listing.folder} has the configurations {list(configs)}. Pass one as config_name.")
    config = configs[config_name or usual[0]]
    base = f"{config['data_dir'].strip('/')}/".removeprefix("./") if isinstance(config.get("data_dir"), str) else ""
    if not config.get("data_files"):
        return _by_name(names, base, split)._replace(declared=True)
    found = {}
    for one, patterns in _patterns(listing, config["data_files"]).items():
        whole = {base + pattern.removeprefix("./") for pattern in patterns}
        globs = [pattern for pattern in whole if pattern not in listing.files]
        found[one] = [name for name in names if name in whole or any(fits(name, pattern) for pattern in globs)]
    return Splits(found, True)
