"""`CelebADataset`, `CityscapesDataset` and `CLUEDataset`: public data sets in the layouts that they come in."""

from collections.abc import Callable, Sequence
from typing import Literal

from feedline.api.cache import DatasetCache
from feedline.api.dataset import SourceDataset
from feedline.api.pipeline import recorded
from feedline.api.sources.arguments import SamplerLike, choose_sampler
from feedline.api.sources.image_folder import decoding
from feedline.api.sources.text_files import LinesDataset
from feedline.common.checks import Count, Name, PathLike, Positive
from feedline.ops.formats.celeba import CelebA
from feedline.ops.formats.cityscapes import PARTS, Cityscapes, DecodeIds
from feedline.ops.formats.clue import Clue
from feedline.ops.maps import Apply
from feedline.ops.ordering.samplers import PKSampler, Shuffle
from feedline.ops.steps import Step
from feedline.storage.paths import Paths, find_files, find_folder


class CelebADataset(SourceDataset):
    """The images that `list_attr_celeba.txt` names, in its order: `image`, and `attr` (uint32) with 0 or 1 for each.

    Any `usage` but "all" needs `list_eval_partition.txt` in the same folder. `extensions` match in any letter case.
    """

    @recorded
    def __init__(
        self,
        dataset_dir: PathLike,
        num_parallel_workers: Positive | None = None,
        shuffle: bool | None = None,
        usage: Literal["train", "valid", "test", "all"] | None = "all",
        sampler: SamplerLike | None = None,
        decode: bool = False,
        extensions: Sequence[Name] | None = None,
        num_samples: Count | None = None,
        num_shards: Positive | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        decrypt: Callable[[str], bytes] | None = None,
    ) -> None:
        if isinstance(sampler, PKSampler):
            raise ValueError(f"{CelebA.name}: PKSampler needs one class per row, and these have attributes.")
        endings = ["." + ending.lower().lstrip(".") for ending in extensions or ()]
        op = CelebA(find_folder(CelebA.name, dataset_dir), usage or "all", endings, decrypt)
        chosen = choose_sampler(op.name, sampler, shuffle, num_samples, num_shards, shard_id)
        super().__init__(op, chosen, num_parallel_workers, [decoding()] if decode else [], cache)


class CityscapesDataset(SourceDataset):
    """The folders `leftImg8bit` and `gtFine` or `gtCoarse`: `image`, and `task`, a PNG file or for "polygon" JSON text.

    `decode` gives three channels, in each of which "semantic" and "instance" have their ids, as uint8 and uint16.
    """

    @recorded
    def __init__(
        self,
        dataset_dir: PathLike,
        usage: Literal["train", "test", "val", "train_extra", "all"] = "train",
        quality_mode: Literal["fine", "coarse"] = "fine",
        task: Literal["instance", "semantic", "polygon", "color"] = "instance",
        num_samples: Count | None = None,
        num_parallel_workers: Positive | None = None,
        shuffle: bool | None = None,
        decode: bool | None = None,
        sampler: SamplerLike | None = None,
        num_shards: Positive | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
    ) -> None:
        if usage not in (*PARTS[quality_mode], "all"):
            raise ValueError(f'{Cityscapes.name}: the "{quality_mode}" annotations have no part "{usage}".')
        op = Cityscapes(find_folder(Cityscapes.name, dataset_dir), usage, quality_mode, task)
        chosen = choose_sampler(op.name, sampler, shuffle, num_samples, num_shards, shard_id)
        maps = [decoding()] if decode else []
        if decode and task != "polygon":
            ids = Apply([Step(DecodeIds())], ["task"], ["task"], False)
            maps.append(ids if task == "instance" else decoding("task"))
        super().__init__(op, chosen, num_parallel_workers, maps, cache)


class CLUEDataset(LinesDataset):
    """The files of one of CLUE's classification tasks, with a column for each of the task's keys, in sorted order.

    Texts are strings, and ids and places uint32. With `usage="test"` there are no labels.
    """

    @recorded
    def __init__(
        self,
        dataset_files: Paths,
        task: Literal["AFQMC", "TNEWS", "IFLYTEK", "CMNLI", "WSC", "CSL"] = "AFQMC",
        usage: Literal["train", "test", "eval"] = "train",
        num_samples: Count | None = None,
        num_parallel_workers: Positive | None = None,
        shuffle: bool | Shuffle = Shuffle.GLOBAL,
        num_shards: Positive | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
    ) -> None:
        op = Clue(find_files(Clue.name, dataset_files, (".json",)), task, usage)
        super().__init__(op, num_samples, num_parallel_workers, shuffle, num_shards, shard_id, cache, equal_rows=True)
