"""The formats that `save` writes, by `file_type`. Each one's class stands with that format's reader."""

from feedline.ops.formats.mindrecord.writer import MindOutput
from feedline.ops.formats.output_base import Output
from feedline.ops.formats.parquet import ParquetOutput
from feedline.ops.formats.tfrecord import TFRecordOutput

OUTPUTS: dict[str, Output] = {"mindrecord": MindOutput(), "tfrecord": TFRecordOutput(), "parquet": ParquetOutput()}
