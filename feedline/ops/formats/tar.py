"""The members of a tar file, and where it may have zeros."""

from collections.abc import Iterator

import numpy as np

from feedline.native import _records
from feedline.ops.formats.spans import Advance, walk
from feedline.storage.paths import File

_END_MARK, _RECORD, _LARGEST_RECORD = 1024, 10240, 1 << 20


def _is_end(start: int, stop: int, archive: int, last: bool) -> bool:
    """Whether a run of zeros is how the archive that begins at `archive` ends.

    That is two blocks, and then the rest of a record, which has 10 KiB unless the writer chose a power of two.
    """
    length, size = stop - start, stop - archive
    record = max(_RECORD if size % _RECORD == 0 or last else 0, min(size & -size, _LARGEST_RECORD) if last else 0)
    return length == _END_MARK or ((last or length > _END_MARK) and length < _END_MARK + record)


class Members:
    """Iterates over the spans and names of a tar file's regular members, some at a time.

    Archives may follow one another in a file, so zeros do not end it. Those that are no archive's end are damage.
    """

    def __init__(self, file: File, advance: Advance) -> None:
        self._file, self._advance = file, advance
        self.links: list[str] = []
        self._archive = self._start = self._stop = 0  # where the archive began, and the last run of zeros

    def _close_run(self) -> None:
        if self._stop > self._start:
            if not _is_end(self._start, self._stop, self._archive, self._stop == self._file.size):
                raise ValueError(
                    f"at offset {self._start}, the tar file has at least {self._stop - self._start:,} bytes of zeros "
                    "where members should be. It is damaged, or its download did not finish."
                )
            self._archive = self._start = self._stop

    def __iter__(self) -> Iterator[tuple[np.ndarray, list[str]]]:
        for spans, names in walk(self._file, _records.scan_tar, self._advance):
            for number in (others := [number for number, name in enumerate(names) if name[:1] == b"\0"]):
                if len(names[number]) > 1:
                    self.links.append(names[number][1:].decode(errors="backslashreplace"))
                    continue
                if (offset := int(spans[number, 0])) != self._stop or self._stop - self._start > 2 * _LARGEST_RECORD:
                    self._close_run()
                    self._start = offset
                self._stop = offset + 512
            yield (
                np.delete(spans, others, 0),
                [name.decode(errors="backslashreplace") for name in names if name[:1] != b"\0"],
            )
        self._close_run()
