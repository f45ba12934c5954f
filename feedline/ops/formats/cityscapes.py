"""Cityscapes: images by part and city, with their annotations in a tree of the same shape."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.blocks import values
from feedline.blocks.keys import Rng
from feedline.ops.formats.image_files import AnnotatedImages
from feedline.ops.formats.voc import DecodeMask
from feedline.storage.index import Index, pack_texts, text_at
from feedline.storage.paths import Location, is_hidden

PARTS = {"fine": ("train", "test", "val"), "coarse": ("train", "train_extra", "val")}
_IMAGES = "leftImg8bit"
_ENDINGS = {"instance": "instanceIds.png", "semantic": "labelIds.png", "color": "color.png", "polygon": "polygons.json"}


class DecodeIds(DecodeMask):
    """An image of ids with three equal channels. `Decode` would scale 16-bit ids to 8 bits."""

    def apply(self, value: Any, rng: Rng) -> np.ndarray:
        ids = super().apply(value, rng)
        return np.repeat(ids[..., None], 3, axis=2) if ids.ndim == 2 else ids[..., :3].copy()


class Cityscapes(AnnotatedImages):
    name = "CityscapesDataset"

    def __init__(self, root: Location, usage: str, quality: str, task: str) -> None:
        super().__init__(root)
        self.parts = PARTS[quality] if usage == "all" else (usage,)
        self.annotated, self.task = f"gt{quality.title()}", task

    def build(self) -> Index:
        files = []
        for part in self.parts:
            for folder in (self.root / _IMAGES / part, self.root / self.annotated / part):
                if not folder.is_folder():
                    raise ValueError(f"the folder {folder} is missing.")
            found = (file.path.split("/")[-2:] for file in (self.root / _IMAGES / part).walk())
            images = [(city, name) for city, name in found if name.endswith(f"_{_IMAGES}.png") and not is_hidden(name)]
            files += [f"{_IMAGES}/{part}/{city}/{name}" for city, name in sorted(images)]
        if not files:
            raise ValueError(f"{self.root / _IMAGES} has no files named *_{_IMAGES}.png in {list(self.parts)}.")
        return {"rows": np.arange(len(files)), **pack_texts("files", files)}

    def identity(self) -> Any:
        return super().identity(), self.annotated, self.task

    def _annotation(self, image: int) -> Location:
        stem = text_at(self.index, "files", image).removeprefix(_IMAGES).removesuffix(f"{_IMAGES}.png")
        return self.root / f"{self.annotated}{stem}{self.annotated}_{_ENDINGS[self.task]}"

    def locations(self, record: int) -> list[Location]:
        return [*super().locations(record), self._annotation(record)]

    def annotation_names(self) -> list[str]:
        return ["task"]

    def annotations(self, image: int) -> Sequence[Any]:
        data = self.fetch(place := self._annotation(image))
        if self.task != "polygon":
            return [data]
        try:
            polygons = json.loads(data.tobytes())
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{place} is no JSON: {error}.") from None
        return [values.text(json.dumps(polygons, ensure_ascii=False, separators=(",", ":"), sort_keys=True))]
