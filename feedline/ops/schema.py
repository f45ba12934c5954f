"""`Schema`: the names, types and shapes of columns."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from feedline.common.checks import Name, PathLike, as_dtype, at_least, check, checked

_LARGEST_FILE = 16 << 20
_Rows = Annotated[int, at_least(0, RuntimeError)] | None
Shape = Sequence[Annotated[int, at_least(-1)]]


def type_name(dtype: np.dtype) -> str:
    return {"U": "string", "S": "bytes"}.get(dtype.kind, dtype.name)


class Schema:
    """Column names, types and shapes, built up with `add_column` or read from a JSON file.

    `columns` is a list of dicts with `name`, `type`, `rank` and, where it is known, `shape`.
    """

    @checked
    def __init__(self, schema_file: PathLike | None = None) -> None:
        self.columns: list[dict[str, Any]] = []
        self.num_rows: int | None = None
        if schema_file is None:
            return
        if not os.path.isfile(schema_file):
            raise ValueError(f"Schema: there is no file {schema_file}.")
        if os.path.getsize(schema_file) > _LARGEST_FILE:
            raise ValueError(f"Schema: {schema_file} is over {_LARGEST_FILE >> 20} MiB.")
        try:
            self.from_json(json.loads(Path(schema_file).read_bytes()))
        except (TypeError, ValueError, RuntimeError) as error:
            raise RuntimeError(f"Schema: {schema_file} is not a valid schema: {error}") from None

    @checked
    def add_column(self, name: Name, de_type: Any, shape: Shape | None = None) -> None:
        """Add a column. In `shape`, -1 is an unknown size; without one, the column has one axis of unknown size."""
        if any(column["name"] == name for column in self.columns):
            raise RuntimeError(f'Schema: there is a column "{name}" already.')
        try:
            column = {"name": name, "type": type_name(as_dtype("Schema", de_type)), "rank": 1}
        except ValueError as error:
            raise TypeError(*error.args) from None
        self.columns.append(column if shape is None else {**column, "rank": len(shape), "shape": list(shape)})

    def parse_columns(self, columns: dict[str, Any] | Sequence[dict[str, Any]]) -> None:
        """Replace the columns by those of a list of dicts, or of a dict by name, which is read in sorted order."""
        if isinstance(columns, dict) and all(isinstance(column, dict) for column in columns.values()):
            columns = [{**columns[name], "name": name} for name in sorted(columns)]
        if not isinstance(columns, list | tuple) or not all(isinstance(column, dict) for column in columns):
            raise RuntimeError("Schema: columns must be a list of dicts, or a dict of dicts by name.")
        self.columns = []
        for column in columns:
            for key in ("name", "type"):
                if key not in column:
                    raise RuntimeError(f'Schema: the column {column} has no "{key}".')
            rank = check("Schema", "rank", column.get("rank", 1), Annotated[int, at_least(0)])
            shape = column.get("shape", None if rank == 1 else [-1] * min(rank, 32))
            self.add_column(column["name"], column["type"], shape)

    def from_json(self, json_obj: dict[str, Any]) -> None:
        """Read a parsed schema: `{"columns": ..., "numRows": ...}`."""
        if not isinstance(json_obj, dict) or not json_obj.get("columns"):
            raise RuntimeError('Schema: expected an object with "columns".')
        self.parse_columns(json_obj["columns"])
        self.num_rows = check("Schema", "numRows", json_obj.get("numRows"), _Rows) or None

    def to_json(self) -> str:
        rows = {"numRows": self.num_rows} if self.num_rows else {}
        return json.dumps({"columns": self.columns, **rows}, indent=2, sort_keys=True)


def as_schema(schema: Schema | PathLike) -> Schema:
    return schema if isinstance(schema, Schema) else Schema(schema)
