"""Images with COCO annotations."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.blocks import values
from feedline.blocks.runs import span
from feedline.native import _masks
from feedline.ops.formats.coco_index import POLYGONS, VERSION, index_coco
from feedline.ops.formats.image_files import AnnotatedImages, Decrypt
from feedline.storage.index import Index, cached_index, text_at, texts
from feedline.storage.paths import File, Location

log = logging.getLogger("feedline")

COLUMNS = {
    "Detection": ["bbox", "category_id", "iscrowd"],
    "Stuff": ["segmentation", "iscrowd"],
    "Panoptic": ["bbox", "category_id", "iscrowd", "area"],
    "Keypoint": ["keypoints", "num_keypoints"],
    "Captioning": ["captions"],
}
LARGEST_VALUE = 1 << 31  # the bytes in one row's masks or polygons


def _require_small(what: str, nbytes: int) -> None:
    if nbytes > LARGEST_VALUE:
        raise ValueError(f"its {what} would take {nbytes:,} bytes; the limit is {LARGEST_VALUE:,}.")


class Coco(AnnotatedImages):
    name = "CocoDataset"

    def __init__(
        self, root: Location, file: File, task: str, masks: bool, keep_empty: bool, decrypt: Decrypt | None, named: bool
    ) -> None:
        super().__init__(root, decrypt, named)
        self.file, self.task, self.masks, self.keep_empty = file, task, masks, keep_empty
        self.cost += 5e-4 * masks

    def build(self) -> Index:
        options = self.task, self.masks
        index = cached_index("coco", VERSION, [self.file], options, lambda: index_coco(self.file, *options))
        if index["strays"]:
            log.warning("%s: %d annotations in %s are for no listed image.", self.title, index["strays"], self.file)
        return index | {"rows": self.with_objects(np.diff(index["object_ends"]), self.keep_empty, self.file)}

    def classes(self) -> dict[str, list[int]]:
        ids = self.index["class_ids"][:, : 2 if self.task == "Panoptic" else 1]
        return dict(zip(texts(self.index, "classes"), ids.tolist()))

    def annotation_names(self) -> list[str]:
        return [*COLUMNS[self.task], "masks"] if self.masks else list(COLUMNS[self.task])

    def annotations(self, image: int) -> Sequence[Any]:
        objects = span(self.index["object_ends"], image)
        made = {"segmentation": self._outlines, "keypoints": self._keypoints, "captions": self._captions}
        row = [made[name](objects) if name in made else self.index[name][objects] for name in COLUMNS[self.task]]
        return [*row, self._masks(objects, *self.index["sizes"][image].tolist())] if self.masks else row

    def _captions(self, objects: slice) -> np.ndarray:
        captions = [text_at(self.index, "captions", at) for at in range(objects.start, objects.stop)]
        return values.text(captions).reshape(-1, 1)

    def _keypoints(self, objects: slice) -> np.ndarray:
        ends = self.index["keypoint_ends"]
        own = ends[objects.start : objects.stop + 1]
        if len(widths := np.unique(np.diff(own))) > 1:
            raise ValueError(f"its objects have {widths[0] // 3} and {widths[-1] // 3} keypoints.")
        width = widths[0] if len(widths) else ends[:2][-1]
        return self.index["keypoints"][own[0] : own[-1]].reshape(len(own) - 1, width)

    def _parts(self, name: str, first: int, end: int) -> list[np.ndarray]:
        return [self.index[name][span(self.index["part_ends"], part)] for part in range(first, end)]

    def _outlines(self, objects: slice) -> np.ndarray:
        parts = [
            part for shape in self.index["shapes"][objects].tolist() for part in self._parts("outlines", *shape[:2])
        ]
        longest = max(map(len, parts), default=0)
        _require_small("polygons", 4 * len(parts) * longest)
        table = np.full((len(parts), longest), -1, np.float32)
        for row, part in zip(table, parts):
            row[: len(part)] = part
        return table

    def _masks(self, objects: slice, height: int, width: int) -> np.ndarray:
        shapes = self.index["shapes"][objects].tolist()
        if not height or not width:
            raise ValueError(f'masks need the "height" and "width" of the image in {self.file}.')
        _require_small("masks", len(shapes) * height * width)
        masks = np.zeros((len(shapes), height, width), np.uint8)
        for mask, (first, end, *size) in zip(masks, shapes):
            if size not in ([POLYGONS, POLYGONS], [height, width]):
                raise ValueError(f"{self.file} gives it the size {[height, width]}, and one of its masks {size}.")
            for part in self._parts("grid", first, end):
                if size[0] == POLYGONS:
                    _masks.fill_polygon(part, mask)
                else:  # runs of 0 and of 1 in turn, down the columns
                    mask[:] = np.repeat(np.arange(len(part)).astype(np.uint8) & 1, part).reshape(width, height).T
        return masks
