"""A ModelArts manifest: a JSON object per line with an image's `source`, its `usage` and its `annotation`."""

import io
import json
import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.blocks.runs import ends_of, span
from feedline.common.progress import Progress
from feedline.ops.formats.image_files import AnnotatedImages
from feedline.storage.index import Index, cached_index, pack_texts, text_at, texts
from feedline.storage.paths import File, Location, locate
from feedline.storage.reading import open_file

log = logging.getLogger("feedline")

VERSION = 1
LONGEST_LINE = 16 << 20
# A file must not pick a file system that loads code, nor a host to send the user's credentials to.
_STORES = ("s3://", "gs://")


def _entry(line: str) -> tuple[str, str, list[str]]:
    if len(line) > LONGEST_LINE:
        raise ValueError(f"it is above the limit of {LONGEST_LINE:,} characters")
    match json.loads(line):
        case {"source": str(source), "usage": str(usage)} as entry:
            if "://" in source and (not source.startswith(_STORES) or "?" in source):
                raise ValueError(f"a source must be a path, or a URI without options in {' or '.join(_STORES)}")
            match entry.get("annotation") or []:
                case list(items) if all(isinstance(item, dict) and isinstance(item.get("name"), str) for item in items):
                    return source, usage.lower(), [item["name"] for item in items]
            raise ValueError('its "annotation" must be a list of objects that each have a "name"')
    raise ValueError('it must be an object with a "source" and a "usage"')


def _index(file: File, usage: str) -> Index:
    sources, labelled, classes = [], [], set()
    number = 0
    with io.TextIOWrapper(open_file(file), "utf-8-sig") as lines, Progress(f"Indexing {file.name}", file.size) as shown:
        try:
            while line := lines.readline(LONGEST_LINE + 1):
                number += 1
                shown.advance(len(line))
                if line.strip():
                    source, used_for, names = _entry(line)
                    classes.update(names)
                    if used_for == usage:
                        sources.append(source)
                        labelled.append(names)
        except UnicodeDecodeError:
            raise ValueError(f"{file} is not UTF-8 text.") from None
        except (ValueError, RecursionError) as error:
            cause = f"it is no JSON: {error.msg}" if isinstance(error, json.JSONDecodeError) else error
            raise ValueError(f"line {number} of {file} is no manifest entry: {cause}.") from None
    labels = {name: label for label, name in enumerate(sorted(classes))}
    return {
        "label": np.array([labels[name] for names in labelled for name in names], np.int64),
        "label_ends": ends_of(map(len, labelled)),
        **pack_texts("files", sources),
        **pack_texts("classes", labels),
    }


class Manifest(AnnotatedImages):
    name = "ManifestDataset"

    def __init__(self, file: File, usage: str, class_indexing: dict[str, int] | None) -> None:
        super().__init__(file.parent)
        self.file, self.usage, self.given = file, usage, class_indexing
        self.working_folder = Location(os.getcwd())

    def build(self) -> Index:
        index = cached_index("manifest", VERSION, [self.file], self.usage, lambda: _index(self.file, self.usage))
        names = texts(index, "classes")
        given = self.given or {name: label for label, name in enumerate(names)}
        kept = np.array([name in given for name in names], bool)[index["label"]]
        labels = np.array([given.get(name, 0) for name in names], np.int32)[index["label"][kept]]
        ends = ends_of(kept)[index["label_ends"]]
        count = len(ends) - 1
        rows = np.arange(count) if self.usage == "inference" else np.flatnonzero(np.diff(ends))
        if not len(rows):
            among = f" and a class among {list(given)[:8]}" if count else ""
            raise ValueError(f'{self.file} has no entry with the usage "{self.usage}"{among}.')
        if len(rows) < count and not self.given:
            log.warning("%s: left out %d entries of %s that have no class.", self.title, count - len(rows), self.file)
        first = text_at(index, "files", rows[0])
        beside = "://" in first or (self.root / first).file() or not (self.working_folder / first).file()
        return index | {"label": labels, "label_ends": ends, "rows": rows, "beside": np.array(bool(beside))}

    @property
    def remote(self) -> bool:
        return bool(self.location(self.index["rows"][0]).store)

    def paths(self) -> list[str]:
        return [] if self.remote else [self.location(self.index["rows"][0]).parent.path]

    def location(self, image: int) -> Location:
        source = text_at(self.index, "files", image)
        if "://" not in source:
            return (self.root if self.index["beside"] else self.working_folder) / source
        place = locate(source)
        within = Location(place.path, self.root.store)  # in the manifest's own bucket, its options hold
        return within if str(within) == str(place) else place

    def annotation_names(self) -> list[str]:
        return ["label"]

    def annotations(self, image: int) -> Sequence[Any]:
        labels = self.index["label"][span(self.index["label_ends"], image)]
        return [labels.reshape(()) if len(labels) == 1 else labels]

    def labels(self, column: str) -> np.ndarray:
        ends, rows = self.index["label_ends"], self.index["rows"]
        if column != "label" or (np.diff(ends)[rows] != 1).any():
            raise ValueError(f'PKSampler needs one class per row of {self.name}, in the column "label".')
        return self.index["label"][ends[rows]]
