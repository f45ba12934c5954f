"""`zip`: the columns of several inputs side by side."""

from collections.abc import Sequence

import numpy as np

from feedline.ops.base import View
from feedline.ops.joins import side_by_side
from feedline.ops.maps import require_distinct
from feedline.ops.positions import Checkpoint, Lap, Size
from feedline.ops.progress import Handover, Pending, Progress, of_input
from feedline.ops.router import CannotMove, Part, Resume, Route, Router


class Zip(View):
    name = "zip"
    joins = passes_gaps = ends_early = pairs_rows = resizes = True

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        return require_distinct(self, [name for names in inputs for name in names])


class _ZipRouter(Router[Zip], of=Zip):
    def size(self, lap: Lap, want: int) -> Size:
        sizes = [child.size(lap, want) for child in self.inputs]
        known = min(size.known for size in sizes)
        return Size(known, any(size == (known, True) for size in sizes))

    def route(self, lap: Lap, positions: np.ndarray) -> Route:
        return Route([Part(child, lap, positions) for child in self.inputs], side_by_side)

    def own_checkpoint(self, lap: Lap, position: int, inputs: list[Checkpoint]) -> Checkpoint:
        return inputs

    def restore(self, lap: Lap, checkpoint: Checkpoint, resume: Resume) -> None:
        for child, below in zip(self.inputs, checkpoint, strict=True):
            child.restore(lap, below, resume.renumbered(self.op))

    def progress(self, lap: Lap, pending: Pending, parts: list[np.ndarray]) -> Progress:
        return [child.progress(lap, pending, parts) for child in self.inputs]

    def share_out(self, lap: Lap, ranks: list[Progress], handover: Handover) -> None:
        """The pairs stay as they were if every input has the same positions left, and deals them alike."""
        for index, child in enumerate(self.inputs):
            child.share_out(lap, of_input(ranks, index), handover)
        dealt = [node for node in self.node.walk() if node.op.reshares]
        first, *others = (handover.rest.get(node.resize_id, lap)["groups"] for node in dealt)
        if any(other != first for other in others):
            raise CannotMove(
                f"These states cannot move to another world size: the inputs of {self.op.title} are not dealt alike."
            )
