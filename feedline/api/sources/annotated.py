"""`CocoDataset`, `VOCDataset` and `ManifestDataset`."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from feedline.api.cache import DatasetCache
from feedline.api.dataset import SourceDataset
from feedline.api.pipeline import recorded
from feedline.api.sources.arguments import SamplerLike, choose_sampler
from feedline.api.sources.image_folder import decoding
from feedline.common.checks import INT32_MAX, Count, Name, PathLike, Positive, Rule, between
from feedline.ops.formats.coco import Coco
from feedline.ops.formats.manifest import Manifest
from feedline.ops.formats.voc import DecodeMask, VocDetection, VocSegmentation, label_colours
from feedline.ops.maps import Apply
from feedline.ops.steps import Step
from feedline.storage.paths import find_file, find_folder

_MANIFEST_USAGE = Rule(lambda x: x in ("train", "eval", "inference"), 'be "train", "eval" or "inference"', RuntimeError)


class _ClassesDataset(SourceDataset):
    _op: Any

    def get_class_indexing(self) -> dict[str, Any]:
        """The number of each class."""
        self._op.prepare()
        return self._op.classes()

    def num_classes(self) -> int | None:
        return len(self.get_class_indexing()) or None


class CocoDataset(_ClassesDataset):
    """Images and a COCO annotation file. After `image`, an image with k objects has these columns:

    | `task` | Columns |
    |---|---|
    | Detection | `bbox` (k, 4) as x, y, width, height; `category_id` (k, 1); `iscrowd` (k, 1) |
    | Panoptic | the same, and `area` (k, 1) |
    | Stuff | `segmentation` (polygons, longest), padded with -1; `iscrowd` (k, 1) |
    | Keypoint | `keypoints` (k, 3 * points); `num_keypoints` (k, 1) |
    | Captioning | `captions` (k, 1) |

    `masks` adds uint8 `masks` (k, height, width), and `extra_metadata` adds `_meta-filename`. Images without objects
    are left out unless `keep_empty`. `get_class_indexing()` gives `{name: [id]}`, for Panoptic `[id, isthing]`.
    """

    @recorded
    def __init__(
        self,
        dataset_dir: PathLike,
        annotation_file: PathLike,
        task: Literal["Detection", "Stuff", "Panoptic", "Keypoint", "Captioning"] = "Detection",
        num_samples: Count | None = None,
        num_parallel_workers: Positive | None = None,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: SamplerLike | None = None,
        num_shards: Positive | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        extra_metadata: bool = False,
        decrypt: Callable[[str], bytes] | None = None,
        *,
        masks: bool = False,
        keep_empty: bool = False,
    ) -> None:
        if masks and task in ("Panoptic", "Captioning"):
            raise ValueError(f"CocoDataset: the annotations of {task} hold no masks.")
        root, file = find_folder(Coco.name, dataset_dir), find_file(Coco.name, annotation_file)
        chosen = choose_sampler(Coco.name, sampler, shuffle, num_samples, num_shards, shard_id)
        op = Coco(root, file, task, masks, keep_empty, decrypt, extra_metadata)
        super().__init__(op, chosen, num_parallel_workers, [decoding()] * decode, cache)


class VOCDataset(_ClassesDataset):
    """The images that a list in a PASCAL VOC folder's `ImageSets` names.

    Segmentation gives `image` and `target`; `decode` turns the target into class indices of shape (height, width).
    Detection gives `image`, `bbox` (k, 4) as x, y, width, height, and `label`, `difficult` and `truncate` (k, 1).
    Classes are numbered in name order over all annotations, unless `class_indexing` names those to keep. Images
    without objects are left out unless `keep_empty`. `extra_metadata` adds `_meta-filename`.
    """

    @recorded
    def __init__(
        self,
        dataset_dir: PathLike,
        task: Literal["Segmentation", "Detection"] = "Segmentation",
        usage: Name = "train",
        class_indexing: dict[str, Annotated[int, between(0, INT32_MAX)]] | None = None,
        num_samples: Count | None = None,
        num_parallel_workers: Positive | None = None,
        shuffle: bool | None = None,
        decode: bool = False,
        sampler: SamplerLike | None = None,
        num_shards: Positive | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        extra_metadata: bool = False,
        decrypt: Callable[[str], bytes] | None = None,
        *,
        keep_empty: bool = False,
    ) -> None:
        boxes = task == "Detection"
        if not boxes and (class_indexing is not None or keep_empty):
            raise ValueError('VOCDataset: class_indexing and keep_empty need task="Detection".')
        folder = find_folder("VOCDataset", dataset_dir)
        place = folder / f"ImageSets/{'Main' if boxes else 'Segmentation'}/{usage}.txt"
        if not (listing := place.file()):
            raise ValueError(f'VOCDataset: there is no list {place} for {task} with usage="{usage}".')
        chosen = choose_sampler("VOCDataset", sampler, shuffle, num_samples, num_shards, shard_id)
        given = folder, listing, decrypt, extra_metadata
        op = VocDetection(*given, class_indexing, keep_empty) if boxes else VocSegmentation(*given)
        maps = [decoding()] * decode
        if decode and not boxes:
            maps.append(Apply([Step(DecodeMask(label_colours(folder)))], ["target"], ["target"], False))
        super().__init__(op, chosen, num_parallel_workers, maps, cache)


class ManifestDataset(_ClassesDataset):
    """The images that a ModelArts manifest lists for one `usage`: the columns `image` and `label` (int32).

    `label` is a scalar for an image with one class, and otherwise 1-D. Classes are numbered in name order over the
    whole file, unless `class_indexing` names those to keep.
    """

    @recorded
    def __init__(
        self,
        dataset_file: PathLike,
        usage: Annotated[str, _MANIFEST_USAGE] = "train",
        num_samples: Count | None = None,
        num_parallel_workers: Positive | None = None,
        shuffle: bool | None = None,
        sampler: SamplerLike | None = None,
        class_indexing: dict[str, Annotated[int, between(-INT32_MAX - 1, INT32_MAX)]] | None = None,
        decode: bool = False,
        num_shards: Positive | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
    ) -> None:
        op = Manifest(find_file(Manifest.name, dataset_file), usage, class_indexing)
        chosen = choose_sampler(op.name, sampler, shuffle, num_samples, num_shards, shard_id)
        super().__init__(op, chosen, num_parallel_workers, [decoding()] * decode, cache)
