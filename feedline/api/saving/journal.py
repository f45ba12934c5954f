"""What a save stores in its staging folder so that it can resume.

The file `journal-<n>.json` holds one JSON object. A new one is whole before the last is deleted, so the highest that
parses is the one that counts, on any store.

| Key | Value |
|---|---|
| `version` | 1. It also covers the parts and the samplers' orders, in `scratch/`, and the finished files, in `files/` |
| `name` | The target's name |
| `provenance` | What the files depend on: see `provenance.py` |
| `state` | The loader's state after the ledger's last row |
| `ledger` | The fields of `Ledger` |
| `bad_rows` | The op, the origin and the cause of each row that was skipped or replaced |
"""

import contextlib
import json
import re
import time
from collections.abc import Iterable
from typing import Any

from feedline.common.errors import BadRow
from feedline.storage.paths import Location
from feedline.storage.staging import Staging, delete, read_file, sizes_in, write_file

VERSION = 1
_SHORTEST_INTERVAL = 0.25  # seconds
_TIME_SHARE = 0.05  # of the driver's, that writing it may take
_LINE = re.compile(r":\d+")


class Journal:
    def __init__(self, staging: Staging) -> None:
        self.staging, self.entry = staging, dict[str, Any]()
        self.bad_rows: dict[tuple[str, str], str] = {}  # the cause, by op and origin
        self._earlier_ops: dict[tuple[str, str], str] = {}
        self._number = 0
        self._due = 0.0

    def load(self) -> bool:
        """Returns False if the save never came to write one."""
        folder, present = self.staging.folder, sizes_in(self.staging.folder)
        numbers = [int(found[1]) for name in present if (found := re.fullmatch(r"journal-(\d+)\.json", name))]
        for number in sorted(numbers, reverse=True):
            with contextlib.suppress(ValueError):  # the kill came while it was written
                self.entry, self._number = json.loads(read_file(self._place(number)).to_pybytes()), number
                break
        if self.entry and (version := self.entry.get("version")) != VERSION:
            raise ValueError(f"save: {folder} has format version {version}; this feedline reads version {VERSION}.")
        self.bad_rows = {(op, origin): cause for op, origin, cause in self.entry.get("bad_rows", ())}
        self._earlier_ops = {(_LINE.sub("", op), origin): op for op, origin in self.bad_rows}
        return bool(self.entry)

    def _place(self, number: int) -> Location:
        return self.staging.folder / f"journal-{number}.json"

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def add_bad_rows(self, rows: Iterable[BadRow]) -> None:
        """A row that an earlier run met too is listed once, even if the op's line has moved since."""
        for row in rows:
            op = self._earlier_ops.get((_LINE.sub("", row.op), row.origin), row.op)
            self.bad_rows[op, row.origin] = row.cause

    def bad_rows_text(self) -> bytes:
        rows = ({"op": op, "origin": origin, "cause": cause} for (op, origin), cause in self.bad_rows.items())
        return "".join(json.dumps(row) + "\n" for row in rows).encode()

    def write(self, **changes: Any) -> None:
        began = time.monotonic()
        bad_rows = [[*where, cause] for where, cause in self.bad_rows.items()]
        self.entry |= {"version": VERSION, "bad_rows": bad_rows, **changes}
        write_file(self._place(self._number + 1), json.dumps(self.entry).encode())
        self._number += 1
        if self._number > 1:
            delete(self._place(self._number - 1))
        self._due = began + max(_SHORTEST_INTERVAL, (time.monotonic() - began) / _TIME_SHARE)
