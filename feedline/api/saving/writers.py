"""The run that writes a save's files from their parts. It gets each file's order while it is under way."""

import dataclasses
import os
import tempfile
from collections.abc import Iterator, Sequence

import numpy as np

from feedline.actors.plan.planner import plan_to_run
from feedline.actors.reader import Reader
from feedline.api.saving.ledger import Order
from feedline.blocks.block import Block
from feedline.common.settings import ErrorSamplesMode, Settings
from feedline.ops.base import Map, RunsIn
from feedline.ops.context import Context
from feedline.ops.drawn import Cells, Draw, Drawn, Draws
from feedline.ops.formats.output_base import Output
from feedline.ops.formats.parts import Parts
from feedline.ops.node import Node
from feedline.ops.positions import ENDLESS
from feedline.storage.paths import local_paths
from feedline.storage.staging import Staging, deliver, filesystem_of
from feedline.storage.stores import stays_in_process


class Write(Map):
    """Carries out an `Order` for each row, and gives the names and sizes of what it has staged."""

    name = "save(write)"
    unit = "files"
    drops_gil = holds_resources = True

    def __init__(self, output: Output, staging: Staging, is_heavy: bool) -> None:
        self.output, self.files, self.parts = output, staging.files, Parts(staging.scratch)
        self.runs_in = RunsIn.TRAINER if stays_in_process(self.files.store) else RunsIn.ANY
        self.cost = float(is_heavy)

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        return ["sizes"]

    def paths(self) -> list[str]:
        return local_paths([self.files])

    def _write(self, order: Order) -> dict[str, np.ndarray]:
        sizes = {}
        with tempfile.TemporaryDirectory(dir=None if self.files.store else self.parts.folder.path) as scratch:
            path = os.path.join(scratch, "file")
            if order.earlier:
                filesystem, earlier = filesystem_of(self.files / order.earlier)
                with filesystem.open_input_file(earlier) as file:
                    self.output.rewrite(path, file, order.totals)
            else:
                self.output.write(path, order.number, self.parts.rows(order.runs), order.totals)
            for ending in ("", *self.output.beside):
                sizes[order.name + ending] = np.array(os.path.getsize(path + ending))
                deliver(path + ending, self.files / (order.name + ending))
        return sizes

    def apply(self, block: Block, context: Context) -> Block:
        made, context.step = [], self.name
        with context.meter.span(context.node, self.name) as span:
            for cell in block.columns["order"]:
                try:
                    made.append(self._write(cell["order"]))
                except (OSError, ValueError) as error:
                    raise type(error)(f"{cell['order'].name}: {error}") from error
            span.rows = len(block)
        return block.with_columns({"sizes": made})


class Writers:
    """Writes files side by side, and tells of them in the order in which they were asked for.

    It starts with the first order. Work that `is_heavy` goes to worker processes, and other work stays on threads.
    """

    def __init__(self, output: Output, staging: Staging, settings: Settings, is_heavy: bool) -> None:
        self._draws = draws = Draws()
        tree = Node(Cells(draws, ["order"])).then(Write(output, staging, is_heavy)).then(Drawn(draws, "row"))
        # Orders and sizes take no memory to speak of, and with a budget the first file would be written alone.
        own = dataclasses.replace(settings, error_mode=ErrorSamplesMode.RETURN, memory_budget=ENDLESS, debug=False)
        self._reader = Reader(lambda seed: plan_to_run(tree, seed, own), 0, 0)
        self._reader.run_options = {"ticket_rows": 1}
        self._reader.work_up_to(0)

    @property
    def unfinished(self) -> int:
        return len(self._draws.held)

    @property
    def is_behind(self) -> bool:
        """Whether more files wait than are needed to keep every writer busy."""
        if self.unfinished <= 2:
            return False
        stages = self._reader.start().snapshot().stages
        return self.unfinished > 2 * max(max(stage.cores, stage.replicas, 1) for stage in stages)

    def add(self, order: Order) -> None:
        number = np.array([self._draws.count])
        self._draws.add(Draw(number, number, {"order": [{"order": order}]}))
        self._reader.start().wake()

    def finished(self, wait: bool) -> Iterator[dict[str, int]]:
        """The staged names and sizes of each file that is finished, or with `wait` of at least the next one."""
        reader = self._reader
        while self.unfinished and (wait or reader.start().has_result):
            row, wait = reader.next_row(), False
            assert row is not None
            del self._draws.held[reader.position - 1]
            yield {name: int(size) for name, size in row[0].items()}

    def close(self) -> None:
        self._reader.close()
