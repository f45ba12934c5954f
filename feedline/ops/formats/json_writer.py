"""Values as JSON text, and the JSON Lines files that `save` writes."""

import json
import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from feedline.blocks import columns, values
from feedline.blocks.columns import Column
from feedline.blocks.ragged import Ragged
from feedline.blocks.runs import ends_of
from feedline.ops.formats.output_base import Batches, CompressedOutput, Encoded, Totals, bytes_of, in_column
from feedline.storage.compressing import write_compressed

_TEXT = pa.large_string()
_dumps = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def _refusal(what: str) -> ValueError:
    return ValueError(f'{what}, which JSON cannot store. Convert it first, or pass file_type="parquet"')


def _require_storable(array: np.ndarray) -> None:
    if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
        raise _refusal(str(array[~finite].flat[0]))
    if values.kind(array) != "string" and (array.dtype.kind not in "biuf" or array.itemsize > 8):
        raise _refusal(values.kind(array))


def _item(value: Any) -> Any:
    """A value in the types that `json` writes as they are. It would turn keys into strings, and tuples into lists."""
    kind = type(value)
    if value is None or kind in (str, int, bool) or (kind is float and math.isfinite(value)):
        return value
    if kind is list:
        return value if set(map(type, value)) <= {int, str} else list(map(_item, value))
    if isinstance(value, dict):
        if odd := [key for key in value if not isinstance(key, str)]:
            raise _refusal(f"a dict with the key {odd[0]!r}")
        return {key: _item(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype == object:
            return _item(value.tolist())
        _require_storable(np.asarray(value))
        return value.tolist()
    raise _refusal(str(value) if kind is float else "bytes" if kind is bytes else f"a {kind.__name__}")


def json_text(value: Any) -> str:
    """A value as `values.bare` gives it. A `ValueError` continues 'the column "x" holds'."""
    return _dumps(_item(value))


def _joined(*pieces: str | pa.Array) -> pa.Array:
    """For each row, its pieces one after the other."""
    return pc.binary_join_element_wise(*(pa.scalar(one, _TEXT) if type(one) is str else one for one in (*pieces, "")))


def _texts(column: Column) -> pa.Array:
    """The `json_text` of each row."""
    if (whole := Ragged.of(column)) is None or "bytes" in whole.empty_kinds:
        return pa.array([json_text(values.bare(row)) for row in columns.rows(column)], _TEXT)
    _require_storable(flat := whole.elements)
    if flat.dtype.kind in "biu":
        texts = pa.array(flat).cast(_TEXT)
    else:
        spell: Any = float.__repr__ if flat.dtype.kind == "f" else json.encoder.encode_basestring
        texts = pa.array(list(map(spell, flat.tolist())), _TEXT)
    for axis in reversed(range(whole.rank)):
        lengths = np.repeat(whole.shapes[:, axis], whole.shapes[:, :axis].prod(axis=1))
        lists = pa.LargeListArray.from_arrays(ends_of(lengths), texts)
        texts = _joined("[", pc.binary_join(lists, pa.scalar(",", _TEXT)), "]")
    return texts


class JsonLinesOutput(CompressedOutput):
    """A part holds each row's line. Rows need not agree in type, so they have no forms."""

    def encode(self, block: dict[str, Column]) -> Encoded:
        pieces: list[str | pa.Array] = []
        for name, column in block.items():
            with in_column(name):
                pieces += [f"{',' if pieces else '{'}{_dumps(name)}:", _texts(column)]
        lines = _joined(*pieces, "}\n")
        return Encoded([lines], pc.binary_length(lines).to_numpy(), ["{}"] * len(lines))

    def write(self, path: str, number: int, batches: Batches, totals: Totals) -> None:
        write_compressed(path, self.codec, (bytes_of(batch.column(0)) for batch in batches))
