"""The order of a save's encoded rows, and where its files end. It depends on the rows alone, never on timing."""

import bisect
import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from feedline.ops.formats.output_base import Output, Totals


class Cut(NamedTuple):
    """How rows are cut into files: into `files` equal runs, or with 0 after some `rows` or some `nbytes`."""

    files: int
    rows: int | None
    nbytes: int | None


class Order(NamedTuple):
    """All that a worker needs to write a file. `runs` are as in `Parts`.

    With an `earlier` staged file, that has the rows instead, in a narrower form.
    """

    number: int
    name: str
    runs: list[list[int]]
    totals: Totals
    earlier: str = ""


@dataclass
class Ledger:
    """Its fields are JSON values, which the journal stores."""

    rows: int = 0
    nbytes: int = 0
    largest_row: int = 0
    is_final: bool = False
    ends: list[int] = field(default_factory=list)  # the number of rows up to each file's end, as far as is known
    open_bytes: int = 0  # of the rows after the last of those, if files are cut by rows or size
    forms: list[list[Any]] = field(default_factory=list)  # each row at which the columns' form widened, and that form
    # For the rows that no finished file holds: the number of a run's first row, its part, that row's index within the
    # part, and how many rows follow.
    runs: list[list[int]] = field(default_factory=list)
    written: list[dict[str, int]] = field(default_factory=list)  # the staged names and sizes of each finished file
    outdated: list[int] = field(default_factory=list)  # the files that are still to be rewritten in the last form

    def add(self, places: np.ndarray, forms: np.ndarray, output: Output, cut: Cut) -> None:
        """Take the next rows, as `Encode` describes them."""
        self._add_forms(forms, output)
        firsts = np.flatnonzero((np.diff(places[:, :2], axis=0, prepend=-1) != [0, 1]).any(axis=1))
        counts = np.diff(firsts, append=len(places))
        self.runs += np.column_stack([self.rows + firsts, places[firsts, :2], counts]).tolist()
        if not cut.files:
            self._cut_as_they_come(places[:, 2], cut)
        self.largest_row = max(self.largest_row, int(places[:, 2].max()))
        self.nbytes += int(places[:, 2].sum()) + 16 * len(places)
        self.rows += len(places)  # last, so that it tells whether an interrupt has cut this short

    def _add_forms(self, forms: np.ndarray, output: Output) -> None:
        added: list[list[Any]] = []
        for index in np.flatnonzero(np.concatenate([[True], forms[1:] != forms[:-1]])).tolist():
            form = json.loads(forms[index])
            so_far = (added or self.forms or [[0, {}]])[-1][1]
            for name, before in so_far.items():
                try:
                    form[name] = before if before == form[name] else output.merged(before, form[name])
                except ValueError as error:
                    advice = str(error) or "Give the rows one type and shape first."
                    raise RuntimeError(
                        f'save: the column "{name}" is {before} in row {max(0, self.rows + index - 1)}, and '
                        f"{form[name]} in row {self.rows + index}. {advice}"
                    ) from None
            if form != so_far or not (added or self.forms):
                added.append([self.rows + index, form])
        self.forms += added

    def _cut_as_they_come(self, sizes: np.ndarray, cut: Cut) -> None:
        """A file ends with the row that brings it to either limit."""
        sums, before = np.cumsum(sizes), -self.open_bytes  # `before` is what `sums` was when the open file began
        while True:
            by_rows = self._start(len(self.ends)) + cut.rows - self.rows if cut.rows else len(sizes) + 1
            by_size = int(np.searchsorted(sums, before + cut.nbytes)) + 1 if cut.nbytes else len(sizes) + 1
            if (count := min(by_rows, by_size)) > len(sizes):
                break
            self.ends.append(self.rows + count)
            before = int(sums[count - 1])
        self.open_bytes = int(sums[-1]) - before

    def expect(self, total: int, cut: Cut) -> None:
        """There will be this many rows."""
        if cut.files and not self.ends:
            self.ends = [-(-total * (number + 1) // cut.files) for number in range(cut.files)]

    def finish(self, output: Output, cut: Cut) -> None:
        """There are no more rows."""
        if not self.rows:
            raise RuntimeError("save: this dataset has no rows.")
        self.expect(self.rows, cut)
        if cut.files and self.ends[-1] != self.rows:
            raise RuntimeError(f"save: the dataset had {self.ends[-1]:,} rows at first, and has {self.rows:,} now.")
        if self._start(len(self.ends)) < self.rows:
            self.ends.append(self.rows)
        if output.rewrites:
            self.outdated = list(range(bisect.bisect_right(self.ends, self.forms[-1][0])))
        self.is_final = True

    def _start(self, number: int) -> int:
        return self.ends[number - 1] if number else 0

    @property
    def encoded_files(self) -> int:
        """How many files have all their rows in parts."""
        return bisect.bisect_right(self.ends, self.rows)

    @property
    def is_staged(self) -> bool:
        """Whether all files are whole, and only need their names."""
        return self.is_final and len(self.written) == len(self.ends) and not self.outdated

    def _run_at(self, row: int) -> int:
        return max(0, bisect.bisect_right(self.runs, row, key=lambda run: run[0]) - 1)

    def order(self, number: int, name: str, names: list[str]) -> Order:
        start, stop = self._start(number), self.ends[number]
        runs = [
            [part, index + max(0, start - first), min(stop, first + count) - max(start, first)]
            for first, part, index, count in self.runs[self._run_at(start) : self._run_at(stop - 1) + 1]
            if start < stop
        ]
        form = self.forms[bisect.bisect_left(self.forms, stop, key=lambda entry: entry[0]) - 1][1]
        return Order(number, name, runs, Totals(form, names, self.largest_row, self.nbytes, start))

    def rewriting(self, number: int) -> Order:
        (earlier,) = self.written[number]
        totals = Totals(self.forms[-1][1], [], self.largest_row, self.nbytes, self._start(number))
        return Order(number, f"rewritten-{earlier}", [], totals, earlier)

    def add_file(self, sizes: dict[str, int]) -> list[str]:
        """Take the next finished file. Rewritten ones come after all others. Returns the staged names it replaces."""
        if len(self.written) < len(self.ends):
            self.written.append(sizes)
            return []
        earlier, self.written[self.outdated[0]] = self.written[self.outdated[0]], sizes
        del self.outdated[0]
        return list(earlier)

    def drop_written_runs(self) -> set[int]:
        """Returns the parts that are needed no more. The latest stays, since later rows may lie in it."""
        count = self._run_at(self._start(len(self.written)))
        dropped, self.runs = self.runs[:count], self.runs[count:]
        return {run[1] for run in dropped} - {run[1] for run in self.runs} if dropped else set()
