"""The method that stores a dataset's rows."""

import contextlib
import os
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from feedline.api.pipeline import Node
from feedline.common.checks import PathLike, between, checked
from feedline.common.progress import Progress
from feedline.common.settings import ErrorSamplesMode
from feedline.ops.base import ENDLESS
from feedline.ops.batching.batch import Batch
from feedline.ops.combining.chain import Repeat
from feedline.ops.ordering.views import Take, Zip
from feedline.storage.paths import locate

_ROWS_AT_ONCE = 256
TYPE_OF_ENDING = {
    ".mindrecord": "mindrecord",
    ".parquet": "parquet",
    ".tfrecord": "tfrecord",
    ".tfrecords": "tfrecord",
}


@contextlib.contextmanager
def _rows(node: Node, **overrides: Any) -> Iterator[Iterator[list[Any]]]:
    reader = node._reader(**overrides)
    try:
        yield iter(reader.next_row, None)
    finally:
        reader.close()


class Saving(Node):
    def _rows_to_save(self) -> int | None:
        """Their number, if it is known without making them."""
        total, ops = None if self._streamed() else self._count(), self._ops()
        repeats = any(isinstance(op, Repeat) and op.count is None for op in ops)
        if total == ENDLESS or (total is None and repeats and not any(type(op) in (Take, Zip) for op in ops)):
            raise RuntimeError("save: this dataset repeats without end.")
        return total

    @checked
    def save(
        self,
        file_name: PathLike,
        num_files: Annotated[int, between(1, 1000)] = 1,
        file_type: Literal["mindrecord", "parquet", "tfrecord"] = "mindrecord",
        *,
        overwrite: bool = False,
    ) -> list[str]:
        """Write one epoch to `num_files` files of consecutive rows, on the workers. Returns the files' paths.

        The files appear only when all are whole. Several MindRecord files get 0, 1, ... appended to `file_name`, and
        the others are named like `train-00000-of-00004.parquet`. On a cluster, every node must see the folder.
        """
        from feedline.ops.formats.outputs import OUTPUTS
        from feedline.ops.formats.saving import Assemble, Encode, Ledger
        from feedline.storage.staging import Staging, require_free

        target, output = locate(file_name), OUTPUTS[file_type]
        if (implied := TYPE_OF_ENDING.get(os.path.splitext(target.name)[1].lower(), file_type)) != file_type:
            raise ValueError(f'save: {target.name} would hold {file_type}. Pass file_type="{implied}".')
        names, endings = output.names(target.name, num_files), (*output.beside, "")

        def outdated() -> list[Any]:
            present = target.parent.walk(recursive=False) if target.parent.is_folder() else []
            new = {name + ending for name in names for ending in endings}
            taken = [file for file in present if file.name in new or output.is_earlier(target.name, file.name)]
            require_free("save", [target.parent / names[0], *taken], overwrite)
            return [file for file in taken if file.name not in new]

        outdated()
        total, ledger, staging = self._rows_to_save(), Ledger(), Staging(target)
        try:
            encoded = Node(Batch(_ROWS_AT_ONCE, False), [Node(Encode(output, staging.folder), [self])])
            with Progress(f"Saving {target.name}", total, "rows") as progress, _rows(encoded) as batches:
                for places, forms in batches:
                    ledger.add(places, forms)
                    progress.advance(len(places))
            if not ledger.rows:
                raise RuntimeError("save: this dataset has no rows.")
            files, moves = Node(Assemble(output, staging.folder, ledger, names)), []
            with (
                Progress(f"Writing {target.name}", num_files, "files") as progress,
                _rows(files, error_mode=ErrorSamplesMode.RETURN) as written,
            ):
                for name, (staged,) in zip(names, written):
                    moves += [(staged.item() + ending, name + ending) for ending in endings]
                    progress.advance()
            staging.publish(moves, outdated())
        finally:
            staging.remove()
        store, mark, options = target.store.partition("?")
        return [store + (target.parent / name).path + mark + options for name in names]
