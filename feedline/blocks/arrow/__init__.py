"""The mapping between columns and Arrow arrays. Importing it loads pyarrow.

`arrays.py` makes every array, in one of three layouts. T is the Arrow type of the elements: the primitive type,
`large_string` or `large_binary`. "Shaped" is `struct<data: large_list<T>, shape: large_list<int64>>`, which holds a
2 x 2 array as `{"data": [1, 2, 3, 4], "shape": [2, 2]}`.

| The column's values | `TRANSPORT` | `STREAM` | Parquet |
|---|---|---|---|
| 0-d | T | T | T |
| numbers, all of one shape | `fixed_shape_tensor` | as below, or a tensor on request | as below |
| 1-d | shaped | `large_list<T>` | `large_list<T>` |
| 1-d uint8 | shaped | `large_list<T>` | `struct<bytes, path>` |
| 2-d or more | shaped | shaped | shaped; uint8 `data` is `large_binary` |
| of varying rank | shaped | refused | shaped |
| dicts | pickled beside the batch | a struct with a field per key | the same, or JSON if the keys differ |
| times | pickled beside the batch | refused | as numbers, in Arrow's types for them |
| `Plain` | pickled beside the batch | refused | lists and structs, with JSON where rows differ in type |
| of mixed types, complex | pickled beside the batch | refused | refused |

`TRANSPORT` (`transport.py`) is for blocks between processes and in a spilled cache, which refuses what would be
pickled. Each block has its own schema, so it takes the form that needs no copy. The Arrow C stream (`stream.py`) and
the Parquet files that `save` writes (`saved.py`) have one schema for all rows, so their types follow from the dtype and
the rank, and never from the shape.

There are four ways back. `from_arrow` trusts that it gets `TRANSPORT`. `cells.to_column` reads the files of any writer
as arrays, and checks for nulls and uneven lists. `python.to_python` gives Python's own values. `saved.to_values` gives
what was saved, by the form (`forms.py`) that is stored with a column. `cells` and `saved` are not imported here, as
they load `pyarrow.compute`.
"""

from feedline.blocks.arrow.stream import record_batch
from feedline.blocks.arrow.transport import from_arrow, pack, to_arrow, unpack

__all__ = ["from_arrow", "pack", "record_batch", "to_arrow", "unpack"]
