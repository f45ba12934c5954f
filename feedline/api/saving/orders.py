"""A sampler of the user's may give another order in each process. So a save stores that order, and resumes in it."""

import contextlib
import io
from typing import Self

import numpy as np

from feedline.api.pipeline import Pipeline
from feedline.ops.base import Op
from feedline.ops.node import Node
from feedline.ops.ordering.sampled import Sampled
from feedline.ops.ordering.samplers import Order, Population, listed
from feedline.storage.paths import Location
from feedline.storage.staging import read_file, sizes_in, write_file


class _StoredOrder(Sampled):
    """Has a `.npy` file in `folder` for each lap. `earlier` are the names of those from earlier runs."""

    def __init__(self, op: Sampled, folder: Location, earlier: set[str]) -> None:
        super().__init__(op.sampler, op.level)
        self.where, self.folder, self.earlier, self.stores = op.where, folder, earlier, True

    def unobserved(self) -> Self:
        return super().unobserved().replace(stores=False)

    def order(self, rows: Population, key: int) -> Order:
        order, place = super().order(rows, key), self.folder / f"order-{key}-{self.level}-{rows.size}.npy"
        if place.name in self.earlier:
            with contextlib.suppress(ValueError, EOFError):  # the kill came while it was written, so no row used it
                return listed(np.load(io.BytesIO(read_file(place))))
        if self.stores:
            np.save(data := io.BytesIO(), order.pick(np.arange(order.size)))
            write_file(place, data.getvalue())
        return order


class WithStoredOrders(Pipeline):
    """Applies `op` to a dataset whose samplers store their orders in `folder`."""

    def __init__(self, op: Op, dataset: Pipeline, folder: Location) -> None:
        super().__init__(op, [dataset])
        self.folder = folder

    def _tree(self) -> Node:
        def stored(node: Node) -> Node:
            if isinstance(node.op, Sampled) and node.op.user_code:
                earlier = {name for name in sizes_in(self.folder) if name.startswith("order-")}
                return node.replace(op=_StoredOrder(node.op, self.folder, earlier))
            return node

        return super()._tree().rebuilt(stored)
