"""JSON objects whose wanted values are all scalars, parsed by Arrow: three times as fast, and without the GIL."""

import numpy as np
import pyarrow as pa
from pyarrow import json

from feedline.blocks.arrow.arrays import to_numpy

_TYPES = {"bool": pa.bool_(), "int": pa.int64(), "float": pa.float64(), "str": pa.large_string()}
_LARGEST = 1 << 30  # bytes that Arrow parses as one block


def flat_columns(rows: list[bytes], kinds: dict[str, str], has_others: bool) -> list[np.ndarray] | None:
    """A column for each key in `kinds`. None if a row is not exactly such an object, or Python might read it otherwise.

    `has_others` allows further keys.
    """
    data = b"\n".join(rows)
    if len(data) > _LARGEST or not all(row[0] == 123 and row[-1] == 125 for row in rows):  # braces
        return None
    schema = pa.schema([(name, _TYPES[kind]) for name, kind in kinds.items()])
    try:
        table = json.read_json(
            pa.BufferReader(data),
            json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            json.ParseOptions(schema, True, "ignore" if has_others else "error"),
        )
        if len(table) != len(rows) or any(column.null_count for column in table.columns):
            return None
        found = [
            to_numpy(column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()) for column in table.columns
        ]
    except (pa.ArrowException, UnicodeError):
        return None
    # To Python, "-0" is the integer 0.
    return None if any(np.signbit(one[one == 0]).any() for one in found if one.dtype.kind == "f") else found
