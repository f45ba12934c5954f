"""The ops that compute rows from rows: map, filter, project and rename."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from feedline.blocks import columns, keys, values
from feedline.blocks.block import KEY, PADDING, SOURCE, Block
from feedline.blocks.columns import Column
from feedline.blocks.deferred import Deferred
from feedline.blocks.pieces import shown_in_pieces
from feedline.common.errors import OpError
from feedline.ops.base import Map, Op, RunsIn
from feedline.ops.context import Context
from feedline.ops.snapshot import Watch
from feedline.ops.steps import Step
from feedline.ops.tracing import recounted
from feedline.ops.transform import Function, Transform, function_name


def require_columns(op: Op, wanted: Sequence[str], present: Sequence[str]) -> None:
    for name in wanted:
        if name not in present:
            raise OpError(f'{op.title}: there is no column "{name}". The columns are {list(present)}.')


def require_distinct(op: Op, names: list[str]) -> list[str]:
    for name in names:
        if names.count(name) > 1:
            raise OpError(f'{op.title}: two columns would be named "{name}". Rename one, or drop it with project().')
    return names


class ColumnMap(Map):
    """A map that replaces some columns. As many outputs as inputs take their places; otherwise they come first."""

    def __init__(self, reads: Sequence[str], writes: Sequence[str]) -> None:
        self.reads, self.writes = list(reads), list(writes)

    def default_reads(self, present: list[str]) -> list[str]:
        return present[:1]

    def resolved(self, inputs: Sequence[list[str]]) -> Self:
        reads = self.reads or self.default_reads(inputs[0])
        return super().resolved(inputs).replace(reads=reads, writes=self.writes or reads)

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        require_columns(self, self.reads, inputs[0])
        return require_distinct(self, self._arranged(inputs[0]))

    def _arranged(self, present: Sequence[str]) -> list[str]:
        if len(self.reads) == len(self.writes):
            renamed = dict(zip(self.reads, self.writes))
            return [renamed.get(name, name) for name in present]
        return self.writes + [name for name in present if name not in self.reads]

    def placed(self, block: Block, results: Sequence[Column]) -> Block:
        made = dict(zip(self.writes, results))
        names = self._arranged(list(block.columns))
        return block.with_columns({name: made[name] if name in made else block.columns[name] for name in names})

    def require_count(self, count: int) -> None:
        if count != len(self.writes):
            raise ValueError(f"{count} values came back for the columns {self.writes}. Name each in output_columns.")


def _is_users_subclass(transform: Transform) -> bool:
    inner = [one for one in (*transform.nested(), *transform.unfused()) if one is not transform]
    return not type(transform).__module__.startswith("feedline.") or any(map(_is_users_subclass, inner))


def _as_values(column: Column) -> Column:
    """What leaves a map is an array or a dict, or will become an array."""
    finished = np.ndarray, dict, Deferred
    if isinstance(column, np.ndarray) or all(issubclass(kind, finished) for kind in set(map(type, column))):
        return column
    return [value if isinstance(value, finished) else values.as_value(value) for value in column]


class Apply(ColumnMap):
    """`map`: transforms applied in turn to some columns."""

    name = "map"
    offload = False

    def __init__(self, steps: Sequence[Step], reads: Sequence[str], writes: Sequence[str], processes: bool) -> None:
        super().__init__(reads, writes)
        self.steps, self.processes = list(steps), processes
        self.watch = Watch(files=False)

    @property
    def cost(self) -> float:  # type: ignore[override]
        return sum(transform.cost for step in self.steps for transform in step.transform.unfused())

    @property
    def user_code(self) -> bool:  # type: ignore[override]
        return any(step.transform.user_code for step in self.steps)

    @property
    def third_party(self) -> bool:  # type: ignore[override]
        return bool(self.functions()) or any(_is_users_subclass(step.transform) for step in self.steps)

    @property
    def runs_in(self) -> RunsIn:  # type: ignore[override]
        if not self.user_code:
            return RunsIn.ANY
        return RunsIn.WORKER if self.processes else RunsIn.TRAINER

    def numbered(self, draws: Iterator[int]) -> Self:
        return self.replace(steps=[s._replace(draw=next(draws)) if s.transform.draws else s for s in self.steps])

    def functions(self) -> list[Any]:
        return [function for step in self.steps for function in step.transform.functions()]

    def describe(self) -> str:
        names = ", ".join(step.transform.name for step in self.steps if not step.transform.defers)
        return f"map({names or 'checks for the tail'}) on {', '.join(self.reads)}"

    def remarks(self) -> list[str]:
        return [remark for step in self.steps for remark in step.transform.remarks()]

    def identity(self) -> Any:
        return [repr(step.transform) for step in self.steps], self.reads, self.writes

    def apply(self, block: Block, context: Context) -> Block:
        working: Sequence[Column] = [block.columns[name] for name in self.reads]
        block = block.with_columns({name: [None] * len(block) if name in self.reads else column
                                    for name, column in block.columns.items()})  # fmt: skip
        for index, step in enumerate(self.steps):
            working, block = self._step(step, index == len(self.steps) - 1, working, block, context)
            if not len(block):
                return Block({}, block.tags, block.error, block.gaps)
        return self.placed(block, working)

    def _step(
        self, step: Step, last: bool, working: Sequence[Column], block: Block, context: Context
    ) -> tuple[Sequence[Column], Block]:
        transform = step.transform
        if type(transform).apply_block is not Transform.apply_block:
            row_keys = keys.derive_many(block.tags[:, KEY], step.draw) if transform.draws else block.tags[:, KEY]
            whole = context.whole(transform.name, block, lambda: transform.apply_block(working, row_keys))
            if whole is not None and (not last or len(whole) == len(self.writes)):
                return [_as_values(column) for column in whole] if last else whole, block
        rows = list(zip(*map(columns.rows, working)))
        width = []

        def one_row(index: int, rng: keys.Rng) -> tuple[Any, ...]:
            result = transform.apply(*rows[index], rng)
            result = result if isinstance(result, tuple) else (result,)
            if last:
                self.require_count(len(result))
                return tuple(_as_values(list(result)))
            width.append(len(result))
            if width[0] != width[-1]:
                raise ValueError(f"it returned {width[0]} values for one row and {width[-1]} for another.")
            return result

        foreign = bool(transform.functions())
        results, block = context.each_row(transform.name, block, one_row, step.draw, foreign, self.reads)
        return [list(column) for column in zip(*results)], block


class Batched(Function):
    """A user's function over whole columns: an array where the rows are alike, otherwise a list of values."""

    def apply_block(self, working: Sequence[Column], row_keys: np.ndarray) -> Sequence[Column]:
        pieces = [self._made(self.function(*arguments), count) for count, arguments in shown_in_pieces(working)]
        return pieces[0] if len(pieces) == 1 else [columns.concat(parts) for parts in zip(*pieces, strict=True)]

    @staticmethod
    def _made(result: Any, count: int) -> list[Column]:
        made: list[Column] = []
        for column in result if isinstance(result, tuple) else (result,):
            whole = [values.as_value(v) for v in column] if isinstance(column, list) else values.as_value(column)
            if isinstance(whole, dict) or getattr(whole, "ndim", 1) == 0 or len(whole) != count:
                raise ValueError("with batched=True, a function must return one value for each row that it is given.")
            made.append(whole)
        return made

    def apply(self, *args: Any) -> Any:
        keys.active.rng = None  # a row's generator would tie the result to where blocks end
        made = self.apply_block([[value] for value in args[:-1]], np.zeros(1, np.uint64))
        return tuple(columns.row(column, 0) for column in made)


class Filter(Map):
    """`filter`. With `batched`, the predicate gets columns as a `Batched` function does, and returns a mask."""

    name = "filter"
    user_code = True
    one_to_one = False
    draw: int = 0

    def __init__(self, predicate: Callable[..., Any], reads: Sequence[str], batched: bool, processes: bool) -> None:
        self.predicate, self.reads, self.batched = predicate, list(reads), batched
        self.runs_in = RunsIn.WORKER if processes else RunsIn.TRAINER

    def describe(self) -> str:
        return f"filter({function_name(self.predicate)})"

    def identity(self) -> Any:
        return function_name(self.predicate), self.reads

    def functions(self) -> list[Any]:
        return [self.predicate]

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        require_columns(self, self.reads, inputs[0])
        return inputs[0]

    def _verdict(self, answer: Any) -> bool:
        if answer is None:
            raise TypeError("the predicate returned None; it must return True or False.")
        return bool(answer)

    def _mask(self, given: Sequence[Column]) -> np.ndarray:
        keys.active.rng = None  # a row's generator would tie the result to where blocks end
        masks = []
        for count, arguments in shown_in_pieces(given):
            masks.append(mask := np.array(self.predicate(*arguments)))
            if mask.shape != (count,) or mask.dtype != bool:  # numbers may be meant as indices
                raise ValueError(
                    "with batched=True, the predicate must return True or False for each row that it is given: "
                    f"bool of shape ({count},), got {mask.dtype} of shape {mask.shape}."
                )
        return np.concatenate(masks)

    def apply(self, block: Block, context: Context) -> Block:
        name, given = function_name(self.predicate), [block.columns[name] for name in self.reads or block.columns]
        if self.batched and (mask := context.whole(name, block, lambda: self._mask(given))) is not None:
            return recounted(block, mask, context)
        rows = list(zip(*map(columns.rows, given)))

        def passes(index: int, rng: keys.Rng) -> bool:
            if self.batched:
                return self._mask([[value] for value in rows[index]])[0]
            return self._verdict(self.predicate(*map(values.shown, rows[index])))

        answers, block = context.each_row(name, block, passes, self.draw, True, self.reads)
        return recounted(block, np.array(answers, bool), context)


class Select(Map):
    """Picks and names columns: `project` and `rename`."""

    fallible = False

    def __init__(self, name: str, old: Sequence[str], new: Sequence[str], others: bool) -> None:
        self.name, self.renamed, self.others = name, dict(zip(old, new)), others

    def describe(self) -> str:
        return f"{self.name}({', '.join(self.renamed.values())})"

    def identity(self) -> Any:
        return self.renamed

    def pairs(self, present: Sequence[str]) -> list[tuple[str, str]]:
        return [(name, self.renamed.get(name, name)) for name in (present if self.others else self.renamed)]

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        require_columns(self, list(self.renamed), inputs[0])
        return require_distinct(self, [new for _, new in self.pairs(inputs[0])])

    def apply(self, block: Block, context: Context) -> Block:
        return block.with_columns({new: block.columns[old] for old, new in self.pairs(list(block.columns))})


class MarkPadding(Map):
    """Adds a column that is True for the rows that only fill up a shard."""

    name = "mark_padding"
    fallible = False

    def __init__(self, column: str) -> None:
        self.column = column

    def output_columns(self, inputs: Sequence[list[str]]) -> list[str]:
        return require_distinct(self, [*inputs[0], self.column])

    def apply(self, block: Block, context: Context) -> Block:
        return block.with_columns({**block.columns, self.column: block.tags[:, SOURCE] >= PADDING})
