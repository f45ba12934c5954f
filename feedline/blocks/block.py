"""The block: many rows, the unit that ops exchange. Between processes it is an Arrow record batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from feedline.blocks import columns
from feedline.blocks.columns import Column, Rows
from feedline.common.errors import Fault

# A row's tag is three uint64: the key that seeds its random draws, its record number in its source, and that source's
# op id. These are their indices.
KEY, RECORD, SOURCE = 0, 1, 2
# This bit is set in the SOURCE field of a row that was added only to make the shards equally long.
PADDING = 1 << 32


class Block:
    """Rows, as named columns and an (n, 3) array of tags. Ops never change a block or its values in place.

    `error` is the failure that cut the block short: the rows before the failing one are here, and are still delivered.
    `gaps` records the bad rows that were skipped, each as the number of kept rows before it. If rows 1 and 2 of five
    were bad, the block has three rows and the gaps [1, 1].
    """

    __slots__ = ("columns", "error", "gaps", "tags")

    def __init__(
        self, columns: dict[str, Column], tags: np.ndarray, error: Fault | None = None, gaps: Sequence[int] = ()
    ) -> None:
        self.columns = columns
        self.tags = tags
        self.error = error
        self.gaps = gaps

    @classmethod
    def empty(cls, error: Fault | None = None) -> "Block":
        """A block with no rows. It has no columns either, so check a block's length before looking one up."""
        return cls({}, np.empty((0, 3), np.uint64), error)

    def __len__(self) -> int:
        return len(self.tags)

    @property
    def nbytes(self) -> int:
        return self.tags.nbytes + sum(map(columns.nbytes, self.columns.values()))

    def tag(self, index: int) -> tuple[int, ...]:
        return tuple(self.tags[index].tolist())

    def bad_places(self) -> np.ndarray:
        """The indices that the skipped rows would have had: the gaps [1, 1, 3] give [1, 2, 5]."""
        return np.array(self.gaps, np.int64) + np.arange(len(self.gaps))

    def with_columns(self, new: dict[str, Column]) -> "Block":
        return Block(new, self.tags, self.error, self.gaps)

    def take(self, which: Rows) -> "Block":
        """A block of the rows at a slice or at indices in any order. The error and the gaps are dropped."""
        tags = self.tags[which] if isinstance(which, slice) else self.tags.take(which, axis=0)
        return Block({name: columns.take(column, which) for name, column in self.columns.items()}, tags)

    def to_pass_on(self, which: Rows) -> "Block":
        """As `take`, for one or more rows that may go to another process unread."""
        return self.take(which)

    def keep(self, which: np.ndarray) -> "Block":
        """A block of the rows at ascending indices, which may repeat. The error and the gaps are carried over.

        Keeping the rows [0, 3, 4] turns the gaps [2] into [1], since one kept row lies before that gap.
        """
        kept = self.take(which)
        kept.error = self.error
        kept.gaps = np.searchsorted(which, self.gaps).tolist() if self.gaps else ()
        return kept

    def cut(self, count: int, error: Fault | None) -> "Block":
        """A block of the first `count` rows, which ends with `error`."""
        head = self.take(slice(count))
        head.error = error
        return head

    @staticmethod
    def concat(blocks: Sequence["Block"]) -> "Block":
        """Join blocks in order. The first one that has an error is the last one taken, and the result has its error."""
        if len(blocks) == 1:
            return blocks[0]
        parts, gaps, error, count = [], [], None, 0
        for block in blocks:
            gaps += [count + gap for gap in block.gaps]
            count += len(block)
            if len(block):
                parts.append(block)
            if (error := block.error) is not None:
                break
        parts = parts or [Block.empty()]
        if len(parts) == 1:
            return Block(parts[0].columns, parts[0].tags, error, gaps)
        joined = {name: columns.concat([part.columns[name] for part in parts]) for name in parts[0].columns}
        return Block(joined, np.concatenate([part.tags for part in parts]), error, gaps)

    def __reduce__(self) -> tuple[Any, ...]:
        from feedline.blocks import arrow  # not at the top, so that `import feedline` does not load pyarrow

        return _Received, (*arrow.pack(self.columns, self.tags), self.error, self.gaps)


class _Received(Block):
    """A block from another process. It stays in Arrow until its columns are used, since many are only passed on."""

    __slots__ = ("_packed",)

    def __init__(self, batch: Any, rest: dict[str, Column | None], error: Fault | None, gaps: Sequence[int]) -> None:
        from feedline.blocks import arrow

        self._packed, self.tags, self.error, self.gaps = (batch, rest), arrow.unpack(batch, {})[1], error, gaps

    def __getattr__(self, name: str) -> dict[str, Column]:
        from feedline.blocks import arrow

        if name != "columns":
            raise AttributeError(name)
        self.columns = arrow.unpack(*self._packed)[0]
        return self.columns

    def to_pass_on(self, which: Rows) -> Block:
        batch, rest = self._packed
        if isinstance(which, slice) and all(column is None for column in rest.values()):
            return _Received(batch[which], rest, None, ())
        return self.take(which)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Received, (*self._packed, self.error, self.gaps)
