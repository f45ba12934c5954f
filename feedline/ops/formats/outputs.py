"""The formats that `save` writes, by `file_type`."""

from feedline.ops.formats.json_writer import JsonLinesOutput
from feedline.ops.formats.mindrecord.writer import MindOutput
from feedline.ops.formats.output_base import Output
from feedline.ops.formats.parquet import ParquetOutput
from feedline.ops.formats.shard_writer import ShardOutput
from feedline.ops.formats.tfrecord import TFRecordOutput

OUTPUTS: dict[str, Output] = {
    "mindrecord": MindOutput(),
    "tfrecord": TFRecordOutput(),
    "parquet": ParquetOutput(),
    "jsonl": JsonLinesOutput(),
    "tar": ShardOutput(),
}
