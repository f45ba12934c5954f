"""`ImageFolderDataset`."""

from collections.abc import Callable, Sequence
from typing import Annotated

from feedline.api.cache import DatasetCache
from feedline.api.dataset import SourceDataset
from feedline.api.pipeline import recorded
from feedline.api.sources.arguments import SamplerLike, choose_sampler
from feedline.common.checks import INT32_MAX, Count, Name, PathLike, Positive, between
from feedline.ops.formats.image_folder import IMAGE_EXTENSIONS, ImageFolder, Listing
from feedline.ops.maps import Apply
from feedline.ops.steps import Step
from feedline.ops.transforms.vision.decode import Decode
from feedline.storage.paths import find_folder


def decoding(column: str = "image") -> Apply:
    """The map that a source's `decode=True` stands for."""
    return Apply([Step(Decode())], [column], [column], False)


class ImageFolderDataset(SourceDataset):
    """Images in one subfolder per class: the columns `image` (the file's bytes as uint8) and `label` (int32).

    Classes are numbered in the byte order of their names, unless `class_indexing` names the folders and their
    labels. Hidden entries are ignored, nested folders are searched, and `extensions` match in any letter case.
    `decrypt` is called with a file's path, in your process, and returns its bytes. `dataset_dir` may be a URI.
    """

    @recorded
    def __init__(
        self,
        dataset_dir: PathLike,
        num_samples: Count | None = None,
        num_parallel_workers: Positive | None = None,
        shuffle: bool | None = None,
        sampler: SamplerLike | None = None,
        extensions: Sequence[Name] | None = None,
        class_indexing: dict[str, Annotated[int, between(-INT32_MAX - 1, INT32_MAX)]] | None = None,
        decode: bool = False,
        num_shards: Positive | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
        decrypt: Callable[[str], bytes] | None = None,
    ) -> None:
        root = find_folder("ImageFolderDataset", dataset_dir)
        endings = ["." + ending.lower().lstrip(".") for ending in extensions or IMAGE_EXTENSIONS]
        self._listing = Listing(root, endings, class_indexing)
        chosen = choose_sampler("ImageFolderDataset", sampler, shuffle, num_samples, num_shards, shard_id)
        op = ImageFolder(self._listing, decrypt)
        super().__init__(op, chosen, num_parallel_workers, [decoding()] if decode else [], cache)

    def get_class_indexing(self) -> dict[str, int]:
        """The label of each class. Pass it as another folder's `class_indexing` to give both the same labels."""
        self._op.prepare()
        return dict(self._listing.load())

    def num_classes(self) -> int:
        return len(self.get_class_indexing())
