"""`save`: one pipeline encodes the rows into parts, and a second writes the files from those."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from feedline.actors.assembler import Row
from feedline.actors.reader import Reader
from feedline.api.pipeline import Pipeline
from feedline.common.checks import PathLike
from feedline.common.progress import Progress
from feedline.common.settings import ErrorSamplesMode
from feedline.ops.base import View
from feedline.ops.batching.batch import Batch
from feedline.ops.formats.output_base import TYPE_OF_ENDING, split_ending
from feedline.ops.positions import ENDLESS
from feedline.storage.paths import locate

_ROWS_AT_ONCE = 256


@contextlib.contextmanager
def _rows(pipeline: Pipeline, **overrides: Any) -> Iterator[Iterator[Row]]:
    with contextlib.closing(pipeline._reader(Reader, **overrides)) as reader:
        reader.work_up_to(reader.epoch)
        yield iter(reader.next_row, None)


def _rows_to_save(dataset: Pipeline) -> int | None:
    """Their number, if it is known without making them."""
    total, ops = None if dataset._streamed() else dataset._count(), dataset._ops()
    endless = any(op.passes == math.inf for op in ops) and not any(isinstance(op, View) and op.ends_early for op in ops)
    if total == ENDLESS or (total is None and endless):
        raise RuntimeError("save: this dataset repeats without end.")
    return total


def save(dataset: Pipeline, file_name: PathLike, num_files: int, file_type: str, overwrite: bool) -> list[Any]:
    from feedline.ops.formats.encoding import Encode
    from feedline.ops.formats.outputs import OUTPUTS
    from feedline.ops.formats.parts import Parts
    from feedline.ops.formats.saving import Assemble, Ledger
    from feedline.storage.staging import Staging, require_free

    target = locate(file_name)
    output = OUTPUTS[file_type].for_name(target.name)
    if (implied := TYPE_OF_ENDING.get(split_ending(target.name)[1].lower(), file_type)) != file_type:
        raise ValueError(f'save: {target.name} would hold {file_type}. Pass file_type="{implied}".')
    names, endings = output.names(target.name, num_files), (*output.beside, "")

    def outdated() -> list[Any]:
        present = target.parent.walk(recursive=False) if target.parent.is_folder() else []
        new = {name + ending for name in names for ending in endings}
        taken = [file for file in present if file.name in new or output.is_earlier(target.name, file.name)]
        require_free("save", [target.parent / names[0], *taken], overwrite)
        return [file for file in taken if file.name not in new]

    outdated()
    total, ledger, staging = _rows_to_save(dataset), Ledger(output), Staging(target)
    try:
        encoded = Pipeline(Batch(_ROWS_AT_ONCE, False), [Pipeline(Encode(output, Parts(staging.folder)), [dataset])])
        with Progress(f"Saving {target.name}", total, "rows") as progress, _rows(encoded) as batches:
            for places, forms in batches:
                ledger.add(places, forms)
                progress.advance(len(places))
        if not ledger.rows:
            raise RuntimeError("save: this dataset has no rows.")
        files, moves = Pipeline(Assemble(output, staging.folder, ledger, names)), []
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
    return [(target.parent / name).as_given() for name in names]
