"""What a loader compiles: whole batches, or the start of each sample, or nothing."""

import functools
import operator
import os
import random
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch.utils.data import default_collate

from feedline.ops.drawn import Cells, Draws
from feedline.ops.formats.image_paths import ReadImages, read_image
from feedline.ops.maps import Apply
from feedline.ops.node import Node
from feedline.ops.signature import names_in
from feedline.ops.steps import Step, fused, in_steps
from feedline.ops.transforms.vision.kernel import SeekIndex
from feedline.torch.compiler import datasets
from feedline.torch.compiler.chain import Chain
from feedline.torch.compiler.datasets import Unknown, name_of

_SEEDERS = {
    "lightning.fabric.utilities.seed.pl_worker_init_function",
    "lightning_fabric.utilities.seed.pl_worker_init_function",
    "timm.data.loader._worker_init",
    "transformers.trainer_utils.seed_worker",
}
_SEEDING_NAMES = {"torch", "numpy", "np", "random", "seed", "manual_seed", "initial_seed", "get_state", "int"}


def only_seeds(function: Any) -> bool:
    """Whether a `worker_init_fn` does no more than seed the global generators, which built-in ops do not use."""
    while isinstance(function, functools.partial):
        function = function.func
    code = getattr(function, "__code__", None)
    by_names = code is not None and not code.co_freevars and "seed" in str(names := names_in(code))
    return function is None or name_of(function) in _SEEDERS or (by_names and names <= _SEEDING_NAMES)


class _Leaf:
    """One known dataset. As a dataset itself, it runs the compiled steps and then the user's."""

    def __init__(self, dataset: Any) -> None:
        self.dataset, self.item = dataset, datasets.item_of(dataset)
        self.chain = Chain(dataset.transform)

    @functools.cached_property
    def _steps(self) -> list[Step]:
        return fused([Step(transform, draw) for draw, transform in enumerate(self.chain.steps)])

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        try:
            path, label = self.item(self.dataset, index)
            file = read_image(path)
            image = self.chain.handed_over(in_steps(self._steps, [file], random.getrandbits(64)), file)
        except Exception:
            return self.dataset[index]  # it raises the error that its user knows, or copes
        image, change = self.chain.finish(image), self.dataset.target_transform
        return image, label if change is None else change(label)


def _adapted(dataset: Any) -> Any:
    def compiled(leaf: Any) -> Any:
        try:
            return _Leaf(leaf)
        except Unknown:
            return leaf

    return datasets.with_leaves(dataset, compiled)


def _unchanged(dataset: Any) -> Any:
    return dataset


class Program:
    """If it `is_whole`, built-in ops make the batches and no worker needs the dataset.

    Otherwise `adapt` gives a dataset like the one it is given, in which the known steps are compiled.
    """

    def __init__(self, dataset: Any, collate_fn: Any, batches: bool, worker_init_fn: Any, enabled: bool) -> None:
        self._dataset, self._leaves, self._lines = dataset, dict[int, _Leaf](), list[str]()
        every = {id(leaf): leaf for leaf in datasets.leaves(dataset)}
        for key, leaf in every.items() if enabled else ():
            try:
                self._leaves[key] = _Leaf(leaf)
                self._lines += [f"{type(leaf).__name__}:", *(f"  {line}" for line in self._leaves[key].chain.explain())]
            except Unknown as why:
                self._lines.append(f"{type(leaf).__name__} runs as written: {why}.")
        self._index = SeekIndex.shared() if self._leaves else None  # so that it lasts from one epoch to the next
        self.adapt: Callable[[Any], Any] = _adapted if self._leaves else _unchanged
        why_not = self._why_not_whole(len(every), collate_fn, batches, worker_init_fn) if self._leaves else ""
        self.is_whole = bool(self._leaves) and not why_not
        if self.is_whole:
            self._lines.append("Whole batches are compiled: none of your code runs.")
        elif self._leaves:
            self._lines.append(f"Samples are made and collated one by one, as {why_not}.")
        elif not enabled:
            self._lines.append("Nothing is compiled, as compile is False.")

    def _why_not_whole(self, count: int, collate_fn: Any, batches: bool, worker_init_fn: Any) -> str:
        leaves = list(self._leaves.values())
        if len(leaves) < count or any(leaf.chain.rest for leaf in leaves):
            return "some of your code runs for each"
        if not batches or collate_fn is not default_collate:
            return "collate_fn is yours" if batches else "batch_size is None"
        if not all(leaf.chain.gives_tensor for leaf in leaves):
            return "they are not tensors"
        if any(leaf.dataset.target_transform is not None for leaf in leaves):
            return "there is a target_transform"
        if any(len(leaf) and not self._is_plain(*leaf.item(leaf.dataset, 0)) for leaf in leaves):
            return "their labels are not integers"
        if len({repr(leaf.chain.steps) for leaf in leaves}) > 1:
            return "the datasets have different transforms"
        return "" if only_seeds(worker_init_fn) else "worker_init_fn may change the dataset"

    @staticmethod
    def _is_plain(path: Any, label: Any) -> bool:
        return isinstance(path, str | os.PathLike) and type(label) in (int, np.int64) and abs(label) < 2**63

    def explain(self) -> str:
        return "\n".join(self._lines)

    @property
    def steps(self) -> list[Step]:
        """Those of a whole program."""
        return list(map(Step, next(iter(self._leaves.values())).chain.steps))

    def tree(self, draws: Draws, offload: bool = False) -> Node:
        """The samples of a whole program, for draws that hold what `files` gave."""
        if not self.is_whole:
            raise ValueError(f"DataLoader: offload needs whole compiled batches.\n{self.explain()}")
        images = Node(Cells(draws, ["image", "label"])).then(ReadImages())
        return images.then(Apply(self.steps, ["image"], ["image"], processes=True).replace(offload=offload))

    def files(self, indices: Sequence[Any]) -> tuple[list[int], list[str], list[int]] | None:
        """The indices, paths and labels of a batch. None if any is odd, so that the dataset has its say."""
        try:
            numbers = list(map(operator.index, indices[:]))
            places = [datasets.locate(self._dataset, index) for index in numbers]
            items = [self._leaves[id(leaf)].item(leaf, index) for leaf, index in places]
            if items and all(self._is_plain(*item) for item in items):
                return numbers, [os.fspath(path) for path, _ in items], [label for _, label in items]
        except (TypeError, LookupError):
            pass
        return None
