"""`CustomDataset`."""

from feedline.api.cache import DatasetCache
from feedline.api.dataset import SourceDataset
from feedline.api.pipeline import recorded
from feedline.api.sources.arguments import SamplerLike, choose_sampler
from feedline.common.checks import Count, Positive
from feedline.ops.extensions import ExternalSource, Source


class CustomDataset(SourceDataset):
    """The rows of a `Source` of your own, with the arguments that all sources have. It shuffles unless told not to.

    >>> class Squares(Source):
    ...     count: int
    ...     def columns(self):
    ...         return ["x"]
    ...     def __len__(self):
    ...         return self.count
    ...     def read(self, index, resource):
    ...         return (index * index,)
    >>> [int(x) for (x,) in CustomDataset(Squares(4), shuffle=False)]
    [0, 1, 4, 9]
    """

    @recorded
    def __init__(
        self,
        source: Source,
        *,
        num_samples: Count | None = None,
        num_parallel_workers: Positive | None = None,
        shuffle: bool | None = None,
        sampler: SamplerLike | None = None,
        num_shards: Positive | None = None,
        shard_id: int | None = None,
        cache: DatasetCache | None = None,
    ) -> None:
        chosen = choose_sampler("CustomDataset", sampler, shuffle, num_samples, num_shards, shard_id)
        super().__init__(ExternalSource(source), chosen, num_parallel_workers, cache=cache)
