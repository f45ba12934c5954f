"""The methods that write or draw a pipeline."""

import contextlib
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

from feedline.api.pipeline import Node
from feedline.common.checks import Name, PathLike, between, checked
from feedline.ops.batching.batch import Batch
from feedline.ops.batching.bucket import Bucket
from feedline.ops.callbacks import Watched
from feedline.ops.maps import Apply, Select
from feedline.ops.transforms.vision.normalize import Normalize, NormalizePad

if TYPE_CHECKING:
    from feedline.api.dataset import Dataset

_MOST_PIXELS = 1 << 27


def _normalizers(dataset: Node) -> dict[str, Any]:
    """The last transform that normalised each column."""
    found: dict[str, Any] = {}
    for child in dataset._inputs:
        found |= _normalizers(child)
    op = dataset._op.inner if isinstance(dataset._op, Watched) else dataset._op
    if isinstance(op, Select):
        found |= {new: found[old] for old, new in op.renamed.items() if old in found}
    elif isinstance(op, Apply):
        reads = op.reads or cast("Dataset", dataset._inputs[0]).get_col_names()
        steps = [step.transform for step in op.steps if isinstance(step.transform, Normalize | NormalizePad)]
        found[(op.writes or reads)[0]] = steps[-1] if steps else found.get(reads[0])
    return found


class Describing(Node):
    def _batchings(self) -> int:
        """How many times the rows have been stacked."""
        count, op = 0, self._tree()
        while op.inputs:
            count, op = count + isinstance(op, Batch | Bucket), op.inputs[0]
        return count

    @checked
    def to_json(self, filename: PathLike = "") -> str:
        """The pipeline as JSON text, also written to `filename` if that is given. See `serialize`."""
        from feedline.api.pipeline_json.functions import written

        return written(cast("Dataset", self), filename)[1]

    @checked
    def preview(
        self,
        path: PathLike | None = None,
        count: Annotated[int, between(1, 1024)] = 16,
        *,
        size: Annotated[int, between(16, 4096)] = 224,
        image_column: Name | None = None,
        box_column: Name | None = None,
        label_column: Name | None = None,
        box_format: Literal["xywh", "xyxy", "cxcywh"] = "xywh",
    ) -> Any:
        """A PIL image of the first `count` images with their boxes and labels, also saved to `path` if that is given.

        Each image's longer side is `size` pixels. Batches are taken apart, files are decoded and `Normalize` is
        undone. Columns that are not named are found by their names and shapes. It uses up no epoch.

        >>> ds.FakeImageDataset().batch(8).preview(count=4, size=64).size
        (152, 188)
        """
        from feedline.api.preview import Sheet, unbatched

        if count * size * size > _MOST_PIXELS:
            raise ValueError(f"preview: {count} images of size {size} are over {_MOST_PIXELS:,} pixels.")
        dataset = cast("Dataset", self)
        labels = dataset.get_class_indexing().items()
        classes = {label[0] if isinstance(label, list) else label: name for name, label in labels}
        sheet = Sheet(size, image_column, box_column, label_column, box_format, classes, _normalizers(self))
        with contextlib.closing(dataset._peek()) as reader:
            batches, times = iter(reader.next_row, None), self._batchings()
            rows = (row for batch in batches for row in unbatched(dict(zip(reader.assembler.names, batch)), times))
            image = sheet.draw(rows, count)
        if path is not None:
            image.save(path)
        return image
