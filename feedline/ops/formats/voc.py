"""Folders in the layout of PASCAL VOC."""

import posixpath
import re
from collections.abc import Sequence
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import numpy as np

from feedline.blocks.keys import Rng
from feedline.blocks.runs import ends_of, span
from feedline.common import settings
from feedline.common.progress import Progress
from feedline.ops.formats.image_files import AnnotatedImages, Decrypt
from feedline.ops.formats.image_folder import IMAGE_EXTENSIONS
from feedline.ops.transform import Transform
from feedline.ops.transforms.vision.decode import encoded, load_image
from feedline.storage.index import Index, cached_index, pack_texts, text_at, texts
from feedline.storage.paths import File, Location
from feedline.storage.reading import read_whole
from feedline.storage.requests import AT_ONCE, concurrently

VERSION = 1
LARGEST_XML = 16 << 20
LARGEST_LIST = 1 << 30
_FLAGGED = re.compile(r"(.*\S)\s+(-1|0|1)")
_LABEL = re.compile(r"[^:]*: *(\d{1,3}), *(\d{1,3}), *(\d{1,3})")
# VOC's palette deals the bits of a class's index to red, green and blue in turn, from the top of each.
_VOC_COLOURS = [sum((index >> bit & 1) << (23 - 8 * (bit % 3) - bit // 3) for bit in range(8)) for index in range(256)]
_FLAGS = {"": 0, "0": 0, "false": 0, "unspecified": 0, "1": 1, "true": 1}


class _Annotation(NamedTuple):
    size: tuple[int, int] = (0, 0)
    objects: Sequence[tuple[str, tuple[float, ...], tuple[int, int]]] = ()  # name, box, flags
    fault: str = ""


def _refuse_entity(name: str, *rest: Any) -> None:
    raise ValueError(f'it declares the entity "{name}", and entities are not allowed')


def _xml(file: File) -> Element:
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler, parser.EntityDeclHandler = builder.data, _refuse_entity
    parser.buffer_text = parser.specified_attributes = True
    parser.Parse(read_whole(file, LARGEST_XML).tobytes().lstrip(b" \t\r\n"), True)
    return builder.close()


def _text(parent: Element | None, tag: str) -> str:
    return "" if parent is None else parent.findtext(tag, "").strip()


def _number(parent: Element | None, tag: str) -> float:
    try:
        if abs(number := float(_text(parent, tag))) < 2**31:
            return number
    except ValueError:
        pass
    raise ValueError(f"<{tag}> must be a number, and is {_text(parent, tag)[:40]!r}")


def _object(item: Element) -> tuple[str, tuple[float, ...], tuple[int, int]]:
    if not (name := _text(item, "name")) or (box := item.find("bndbox")) is None:
        raise ValueError(f"an <object> has no <{'bndbox' if name else 'name'}>")
    left, top, right, bottom = (_number(box, tag) for tag in ("xmin", "ymin", "xmax", "ymax"))
    if right < left or bottom < top:
        raise ValueError(f'the box of "{name}" ends before it starts')
    flags = [_text(item, tag).lower() for tag in ("difficult", "truncated")]
    if not all(flag in _FLAGS for flag in flags):
        raise ValueError(f"<difficult> and <truncated> must be 0 or 1, and are {flags}")
    return name, (left, top, right - left, bottom - top), (_FLAGS[flags[0]], _FLAGS[flags[1]])


def _annotation(file: File) -> _Annotation:
    """What a file says. Its faults count only if its image is listed, so they are kept."""
    try:
        root = _xml(file)
        if root.tag.lower() != "annotation":
            raise ValueError(f"its root is <{root.tag}>, not <annotation>")
        size = root.find("size")
        height, width = (max(0, int(_number(size, tag))) if _text(size, tag) else 0 for tag in ("height", "width"))
        return _Annotation((height, width), [_object(item) for item in root.findall("object")])
    except (ValueError, LookupError, expat.ExpatError) as error:
        return _Annotation(fault=str(error).rstrip("."))


def _index_annotations(files: list[File]) -> Index:
    with Progress("Indexing VOCDataset", len(files), "files") as progress:

        def parse(file: File) -> _Annotation:
            progress.advance()
            return _annotation(file)

        found = concurrently(parse, files, AT_ONCE if files and files[0].store else 1)
    objects = [item for one in found for item in one.objects]
    names = [name for name, _, _ in objects]
    labels = {name: label for label, name in enumerate(sorted(set(names)))}
    return {
        "sizes": np.array([one.size for one in found], np.int64).reshape(-1, 2),
        "object_ends": ends_of(len(one.objects) for one in found),
        "bbox": np.array([box for _, box, _ in objects], np.float32).reshape(-1, 4),
        "label": np.array([labels[name] for name in names], np.int64),
        "flags": np.array([flags for _, _, flags in objects], np.uint32).reshape(-1, 2),
        **pack_texts("classes", labels),
        **pack_texts("faults", (one.fault for one in found)),
    }


def _by_stem(folder: Location, endings: Sequence[str]) -> dict[str, tuple[str, File]]:
    """The relative path and the file for each name without its ending. Of two endings the earlier one is taken."""
    if not folder.is_folder():
        raise ValueError(f"there is no folder {folder}.")
    found = []
    for file in folder.walk():
        stem, ending = posixpath.splitext(name := file.path[len(folder.path) + 1 :])
        if ending.lower() in endings:
            found.append((endings.index(ending.lower()), stem, name, file))
    return {stem: (name, file) for _, stem, name, file in sorted(found, key=lambda one: -one[0])}


class _Voc(AnnotatedImages):
    name = "VOCDataset"

    def __init__(self, folder: Location, listing: File, decrypt: Decrypt | None, named: bool) -> None:
        super().__init__(folder / "JPEGImages", decrypt, named)
        self.folder, self.listing = folder, listing

    def listed(self) -> tuple[list[str], Index]:
        """The ids in the list, and the names of their images."""
        try:
            lines = read_whole(self.listing, LARGEST_LIST).tobytes().decode("utf-8-sig").splitlines()
        except UnicodeDecodeError:
            raise ValueError(f"{self.listing} is not UTF-8 text.") from None
        images = _by_stem(self.root, IMAGE_EXTENSIONS)
        ids = [line.strip() for line in lines if line.strip()]
        # The list of one class has every id, and after it 1 if the image shows the class, 0 if barely, and else -1.
        flagged = [None if one in images else _FLAGGED.fullmatch(one) for one in ids]
        ids = [parts[1] for parts in flagged if parts and parts[2] != "-1"] if all(flagged) else ids
        if not ids:
            raise ValueError(f"{self.listing} lists no images.")
        return ids, pack_texts("files", (images[one][0] if one in images else f"{one}.jpg" for one in ids))


class VocSegmentation(_Voc):
    def build(self) -> Index:
        ids, files = self.listed()
        return files | pack_texts("ids", ids) | {"rows": np.arange(len(ids))}

    def annotation_names(self) -> list[str]:
        return ["target"]

    def _target(self, image: int) -> Location:
        return self.folder / f"SegmentationClass/{text_at(self.index, 'ids', image)}.png"

    def locations(self, record: int) -> list[Location]:
        return [*super().locations(record), self._target(record)]

    def annotations(self, image: int) -> Sequence[Any]:
        return [self.fetch(self._target(image))]


class VocDetection(_Voc):
    """Every file in Annotations is indexed, so that all lists share one index and one numbering of the classes."""

    def __init__(
        self,
        folder: Location,
        listing: File,
        decrypt: Decrypt | None,
        named: bool,
        class_indexing: dict[str, int] | None,
        keep_empty: bool,
    ) -> None:
        super().__init__(folder, listing, decrypt, named)
        self.given, self.keep_empty = class_indexing, keep_empty

    def build(self) -> Index:
        ids, index = self.listed()
        folder = self.folder / "Annotations"
        by_id = _by_stem(folder, [".xml"])
        files, numbers = [file for _, file in by_id.values()], {one: number for number, one in enumerate(by_id)}
        every = cached_index("voc", VERSION, files, None, lambda: _index_annotations(files))
        for one in ids:
            if one not in numbers:
                raise ValueError(f"{self.listing} lists {one[:200]!r}, and {folder} has no such .xml file.")
            if fault := text_at(every, "faults", numbers[one]):
                raise ValueError(f"{files[numbers[one]]} is no VOC annotation: {fault}.")
        names = texts(every, "classes")
        labels = np.array([self.given.get(name, -1) for name in names] if self.given else range(len(names)), np.int64)
        labels = labels[every["label"]]
        picked = np.array([numbers[one] for one in ids])
        starts, counts = every["object_ends"][picked], np.diff(every["object_ends"])[picked]
        objects = np.repeat(starts - ends_of(counts)[:-1], counts) + np.arange(counts.sum())
        kept = labels[objects] >= 0
        ends, objects = ends_of(kept)[ends_of(counts)], objects[kept]
        return index | {
            "rows": self.with_objects(np.diff(ends), self.keep_empty, self.listing),
            "sizes": every["sizes"][picked],
            "object_ends": ends,
            "bbox": every["bbox"][objects],
            "label": labels[objects, None].astype(np.uint32),
            "difficult": every["flags"][objects, :1],
            "truncate": every["flags"][objects, 1:],
            **pack_texts("classes", names),
        }

    def annotation_names(self) -> list[str]:
        return ["bbox", "label", "difficult", "truncate"]

    def annotations(self, image: int) -> Sequence[Any]:
        objects = span(self.index["object_ends"], image)
        return [self.index[name][objects] for name in self.annotation_names()]


class DecodeMask(Transform):
    """A mask's class indices. A file of colours is looked up in `colours`, which are 0xRRGGBB for each class."""

    cost = 1e-3

    def __init__(self, colours: Sequence[int] = ()) -> None:
        self.upright, self.colours = settings.current.apply_exif, list(colours)

    def __repr__(self) -> str:
        return f"DecodeMask(upright={self.upright}{f', colours={self.colours}' if self.colours else ''})"

    def _indices(self, pixels: np.ndarray) -> np.ndarray:
        found, places = np.unique(
            pixels.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32), return_inverse=True
        )
        classes = {_VOC_COLOURS[255]: 255} | {
            colour: index for index, colour in reversed(list(enumerate(self.colours or _VOC_COLOURS)))
        }
        if unknown := [colour for colour in found.tolist() if colour not in classes]:
            if not self.colours and (pixels == pixels[..., :1]).all():  # indices, saved as grey
                return pixels[..., 0].copy()
            source = "is not in labelmap.txt" if self.colours else "is none of VOC's, and there is no labelmap.txt"
            raise ValueError(f"the mask is saved as colours, and #{unknown[0]:06x} {source}.")
        indices = np.array(
            [classes[colour] for colour in found.tolist()], np.uint8 if len(self.colours) <= 256 else np.int32
        )
        return indices[places].reshape(pixels.shape[:2])

    def apply(self, value: Any, rng: Rng) -> np.ndarray:
        mask = np.array(load_image(encoded(value), self.upright))
        if mask.ndim == 3:
            return self._indices(mask[..., :3]) if mask.shape[2] > 2 else mask[..., 0].copy()
        return (mask != 0).astype(np.uint8) if mask.dtype == bool else mask


def label_colours(folder: Location) -> list[int]:
    """The colour of each class in the labelmap.txt that CVAT and Datumaro write, whose lines are "name:r,g,b::"."""
    file = (folder / "labelmap.txt").file()
    lines = read_whole(file, LARGEST_XML).tobytes().decode("utf-8-sig", "replace").splitlines() if file else []
    entries = [_LABEL.match(line) for line in lines if line.strip() and not line.startswith("#")]
    return [int(one[1]) << 16 | int(one[2]) << 8 | int(one[3]) for one in entries if one] if all(entries) else []
