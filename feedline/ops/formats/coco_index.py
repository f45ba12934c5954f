"""A COCO annotation file as flat arrays, with the objects of each image side by side."""

import array
import json
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.blocks.runs import ends_of
from feedline.common.progress import Progress
from feedline.native import _masks
from feedline.storage.index import Index, pack_texts
from feedline.storage.paths import File
from feedline.storage.reading import read_range

VERSION = 1
LARGEST_FILE = 16 << 30
POLYGONS = -1  # in place of the height and width of a run-length encoding

Item = dict[str, Any]

_FARTHEST = 1e8  # of a corner, so that it fits the fine grid
_STEP = 1 << 20


class _Shapes:
    """Takes segmentations out of the objects as they are parsed, which keeps millions of floats out of memory.

    Each leaves behind (first part, end of the parts, height, width). A part is a polygon or a list of run lengths.
    """

    def __init__(self, wanted: bool, progress: Progress) -> None:
        self.wanted, self.progress, self.seen = wanted, progress, 0
        self.numbers, self.ends = array.array("d"), array.array("q", [0])

    def __call__(self, item: Item) -> Item:
        if "segmentation" in item:
            try:
                item["segmentation"] = self._taken(item["segmentation"]) if self.wanted else None
            except (TypeError, ValueError, KeyError, OverflowError) as error:
                raise ValueError(
                    f"{_named(item)} has a segmentation that is neither polygons nor RLE: {error}."
                ) from None
        self.seen += 1
        if not self.seen % 4096:
            self.progress.advance(4096)
        return item

    def _taken(self, shape: Any) -> tuple[int, int, int, int]:
        first, height, width = len(self.ends) - 1, POLYGONS, POLYGONS
        if isinstance(shape, dict):
            counts, (height, width) = shape["counts"], map(int, shape["size"])
            shape = [_masks.unpack_runs(counts) if isinstance(counts, str) else counts]
            if min(height, width, *shape[0]) < 0 or not sum(shape[0]) == height * width < 2**31:
                raise ValueError(f"its counts do not add up to {height} x {width}")
        for part in shape or ():
            if height == POLYGONS and len(part) % 2:
                raise ValueError("a polygon has an odd count of numbers")
            self.numbers.fromlist(part)
            self.ends.append(len(self.numbers))
        return first, len(self.ends) - 1, height, width

    def arrays(self, objects: list[Item], outlines: bool, masks: bool) -> Index:
        none = (0, 0, POLYGONS, POLYGONS)
        shapes = np.array([item.get("segmentation", none) for item in objects], np.int64).reshape(-1, 4)
        numbers, ends = np.frombuffer(self.numbers, np.float64), np.frombuffer(self.ends, np.int64)
        index: Index = {"shapes": shapes, "part_ends": ends}
        if outlines:
            index["outlines"] = numbers.astype(np.float32)
        if masks:
            index["grid"] = grid = np.empty(len(numbers), np.int32)  # corners on the fine grid, and run lengths
            for start in range(0, len(numbers), _STEP):
                corners = np.nan_to_num(numbers[start : start + _STEP]).clip(-_FARTHEST, _FARTHEST)
                grid[start : start + _STEP] = corners * _masks.FINE + 0.5
            for part in shapes[shapes[:, 2] != POLYGONS, 0].tolist():
                grid[ends[part] : ends[part + 1]] = numbers[ends[part] : ends[part + 1]]
        return index


def _named(item: Any) -> str:
    if not isinstance(item, dict):
        return f"the entry {reprlib.repr(item)}"
    key = "id" if "id" in item else "image_id"
    return f"the entry with the {key} {reprlib.repr(item.get(key))}"


def _field(items: list[Item], key: str, convert: Callable[[list[Any]], Any], wanted: str, default: Any = None) -> Any:
    """`convert` of the values that the items have under a key. If it fails, the first item at fault is named."""
    failures = (TypeError, ValueError, KeyError, OverflowError)
    try:
        return convert([item.get(key, default) for item in items])
    except failures:
        for item in items:
            try:
                convert([item.get(key, default)])
            except failures:
                has = reprlib.repr(json.loads(json.dumps(item[key], default=float))) if key in item else "none"
                raise ValueError(f'{_named(item)} needs {wanted} as its "{key}", and has {has}.') from None
        raise ValueError(f'the entries have "{key}" of different lengths.') from None


def _floats(found: list[Any], *shape: int) -> np.ndarray:
    numbers = np.array(found, np.float64).reshape(len(found), *shape)
    if not (np.abs(numbers) < 1e38).all():
        raise ValueError
    return numbers


def _counts(found: list[Any]) -> np.ndarray:
    numbers = _floats(found, 1)
    if not ((numbers >= 0) & (numbers < 2**32)).all():
        raise ValueError
    return numbers.astype(np.uint32)


def _strings(found: list[Any]) -> list[str]:
    if not {str}.issuperset(map(type, found)):
        raise TypeError
    return found


def _id(value: Any) -> str:
    """7, 7.0 and "7" are one id."""
    if not isinstance(value, int | float | bytes | str):
        raise TypeError
    return str(int(float(value)) if isinstance(value, float | bytes) else value)


def _ids(items: list[Item], key: str) -> list[str]:
    return _field(items, key, lambda found: list(map(_id, found)), "a number or a string")


def _numbered(items: list[Item], what: str) -> dict[str, int]:
    numbers: dict[str, int] = {}
    for number, key in enumerate(_ids(items, "id")):
        if numbers.setdefault(key, number) != number:
            raise ValueError(f"two {what} have the id {key}.")
    return numbers


def _entries(parent: Any, key: str, needed: bool = True) -> list[Item]:
    found = parent.get(key, None if needed else []) if isinstance(parent, dict) else None
    if not isinstance(found, list) or not {dict}.issuperset(map(type, found)):
        raise ValueError(f'expected a list of objects under "{key}". Is this an annotation file for the task?')
    return found


def _categories(categories: list[Item]) -> tuple[dict[str, int], Index]:
    """The number that stands for each category's id: the id itself, or if some are words, its place from 1."""
    places = _numbered(categories, "categories")
    own = all(key.isdecimal() and int(key) < 2**32 for key in places)
    numbers = {key: int(key) if own else place + 1 for key, place in places.items()}
    things = _field(categories, "isthing", _counts, "0 or 1", 0)
    names = pack_texts("classes", (str(item.get("name", key)) for item, key in zip(categories, places)))
    return numbers, names | {"class_ids": np.column_stack([np.array(list(numbers.values()), np.uint32), things])}


def _keypoints(objects: list[Item]) -> Index:
    def points(found: list[Any]) -> Index:
        lengths = np.fromiter(map(len, found), np.int64, len(found))
        flat = _floats([number for one in found for number in one]).astype(np.float32)
        if (lengths % 3).any():
            raise ValueError
        return {"keypoints": flat, "keypoint_ends": ends_of(lengths)}

    index = _field(objects, "keypoints", points, "a list of x, y and visibility")
    shown = np.diff(ends_of(index["keypoints"][2::3] > 0)[index["keypoint_ends"] // 3])
    for item, count in zip(objects, shown.tolist()):
        item.setdefault("num_keypoints", count)
    return index | {"num_keypoints": _field(objects, "num_keypoints", _counts, "a count")}


def _arrays(root: Any, task: str, masks: bool, shapes: _Shapes) -> Index:
    images, objects = _entries(root, "images"), _entries(root, "annotations", needed=False)
    image_numbers = _numbered(images, "images")
    owners = np.array([image_numbers.get(key, -1) for key in _ids(objects, "image_id")], np.int64)
    strays = int((owners < 0).sum())
    if task == "Panoptic":
        segments = [_entries(item, "segments_info") for item in objects]
        owners = np.repeat(owners, list(map(len, segments))) if objects else owners
        objects = [segment for group in segments for segment in group]
    order = np.argsort(owners, kind="stable")[(owners < 0).sum() :]
    objects = [objects[at] for at in order.tolist()]
    category_numbers, index = _categories(_entries(root, "categories", needed=False))
    index |= pack_texts("files", (name.replace("\\", "/") for name in _field(images, "file_name", _strings, "a path")))
    sides = [
        _field(images, side, lambda found: _counts([n or 0 for n in found]), "a count") for side in ("height", "width")
    ]
    index |= {"sizes": np.hstack(sides), "strays": np.array(strays)}
    index["object_ends"] = ends_of(np.bincount(owners[order], minlength=len(images)))
    if task in ("Detection", "Panoptic"):
        index["bbox"] = _field(objects, "bbox", lambda found: _floats(found, 4), "four numbers").astype(np.float32)
        index["category_id"] = _field(
            objects,
            "category_id",
            lambda found: _counts([category_numbers[_id(key)] for key in found]),
            'an id from "categories"',
        )
    if task in ("Detection", "Panoptic", "Stuff"):
        index["iscrowd"] = _field(objects, "iscrowd", _counts, "0 or 1", 0)
    if task == "Panoptic":
        index["area"] = _field(objects, "area", _counts, "a number")
    if task == "Keypoint":
        index |= _keypoints(objects)
    if task == "Captioning":
        index |= pack_texts("captions", _field(objects, "caption", _strings, "a string"))
    if shapes.wanted:
        if objects and not any("segmentation" in item for item in objects):
            raise ValueError('no annotation has a "segmentation".')
        index |= shapes.arrays(objects, task == "Stuff", masks)
    return index


def index_coco(file: File, task: str, masks: bool) -> Index:
    if file.size > LARGEST_FILE:
        raise ValueError(f"{file} has {file.size:,} bytes; the limit is {LARGEST_FILE:,}.")
    with Progress(f"Indexing {file.name}", None, "objects") as progress:
        shapes = _Shapes(masks or task == "Stuff", progress)
        # Converting the polygons' numbers is half the work. Where they are not wanted, fractions stay bytes until used.
        fraction = float if shapes.wanted else str.encode
        try:
            return _arrays(json.loads(read_range(file), object_hook=shapes, parse_float=fraction), task, masks, shapes)
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
            raise ValueError(f"{file} is cut short or is no JSON in UTF-8: {error}.") from None
        except ValueError as error:
            raise ValueError(f"in {file}, {error}") from None
