"""A loader's state as JSON, and the check that it belongs to a pipeline.

| Key | Value | Since version |
|---|---|---|
| `version`, `seed`, `epoch` | | 1 |
| `position` | The rows of that epoch that the trainer has taken | 1 |
| `mark` | The routers' checkpoint at that position, nested as the ops are | 1 |
| `world` | The distinct numbers of shards | 1 |
| `ops` | A hash of each op's `identity`, inputs first | 1 |
| `ranks` | The distinct shard ids: which rank the state is from | 2 |
| `any_rank` | Whether the other ranks can resume from it too | 2 |
| `batch_sizes` | Those of the batch ops, and `resized`: whether this epoch began with others, or another world | 2 |
| `code` | The version of Python, and a hash of the user's code in each op that has any | 2 |
| `dealing` | A hash of the ops that is the same for any number of ranks, and the sources that deal whole files | 3 |
| `progress` | The read rows of the rank's shards, and the read parts of rows (`ops/progress.py`), if known | 3 |
| `rest` | What earlier groups of ranks have left of this epoch and later ones. `position` counts within that | 3 |

The last three are there only where ranks can drift apart, and `rest` only after a change in their number. In version 3
the checkpoint of `pack` has another shape.
"""

import copy
import hashlib
import sys
from typing import Any, NamedTuple

from feedline.actors.plan.plan import Plan
from feedline.actors.plan.spools import Spool
from feedline.actors.scheduler.scheduler import Place
from feedline.common.errors import warn_once
from feedline.ops.base import View
from feedline.ops.positions import Lap
from feedline.ops.progress import Progress, Rest
from feedline.ops.reshares import dealing, why_not_resizable
from feedline.ops.router import CannotMove, Resume, Routing

State = dict[str, Any]

VERSION = 3
_MOST_HASHES = 64
_FIELDS: dict[int, dict[str, type]] = {1: {"world": list, "ops": list}}
_FIELDS[2] = _FIELDS[1] | {"ranks": list, "any_rank": bool, "batch_sizes": list, "resized": bool}
_FIELDS[3] = _FIELDS[2]


class Saved(NamedTuple):
    seed: int
    place: Place


def _op_hashes(plan: Plan) -> list[tuple[str, str]]:
    """A title and a hash per op. In a very large pipeline, runs of ops share one."""
    ops = plan.fingerprint
    step = -(-len(ops) // _MOST_HASHES)
    runs = [ops[start : start + step] for start in range(0, len(ops), step)]
    return [(run[0][0], hashlib.blake2b(repr([h for _, h in run]).encode(), digest_size=4).hexdigest()) for run in runs]


def _own_rows_from(plan: Plan) -> str:
    """The title of the first op whose checkpoint depends on which rank it is from, or ""."""
    for node in plan.nodes:
        if isinstance(node.op, Spool) and node.is_sharded:
            return node.op.follows
        if isinstance(node.op, View) and node.op.sums_sizes:
            if any(op.share and op.share.ranks > 1 and not op.share.padded for op in node.ops()):
                return node.op.title
    return ""


class StateFormat:
    """Writes and reads the states of one plan."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._hashes, self._own_rows_from = plan, _op_hashes(plan), _own_rows_from(plan)
        ops = plan.written.ops()
        shares = [op.share for op in ops if op.share]
        self._world = sorted({share.ranks for share in shares})
        self._ranks = sorted({share.rank for share in shares if share.ranks > 1})
        self._batch_sizes = [op.batch_rows for op in ops if isinstance(op, View) and op.batches][-_MOST_HASHES:]
        self._code = [sys.implementation.cache_tag, *(hashed for _, hashed in plan.code[:_MOST_HASHES])]
        self.share, self.dealing = plan.written.share, dealing(plan.root, plan.written)

    @property
    def obstacle(self) -> str:
        """What keeps its unread rows from being shared out among other ranks, or ""."""
        return why_not_resizable(self._plan.written)

    def at_start(self, epoch: int, rest: dict[str, Any]) -> State:
        return self.write(Place(epoch), False, None, Rest(rest))

    def write(self, place: Place, resized: bool, progress: Progress, rest: Rest) -> State:
        """The result shares its lists with other states, so copy it before the user gets it."""
        resized = resized and place.position > 0
        traced = {"dealing": self.dealing, "progress": progress if place.position else None} if self.dealing else {}
        return (
            _with_rest(rest.epochs, place.epoch)
            | traced
            | {
                "version": VERSION,
                "seed": self._plan.seed,
                "epoch": place.epoch,
                "position": place.position,
                "mark": place.checkpoint,
                "world": self._world,
                "ops": [hashed for _, hashed in self._hashes],
                "ranks": self._ranks,
                "any_rank": not (resized and self._own_rows_from),
                "batch_sizes": self._batch_sizes,
                "resized": resized,
                "code": self._code,
            }
        )

    def restore(self, state: State, routing: Routing) -> bool:
        """Set fresh routers to where a state was saved. Returns whether the batch size or the world has changed."""
        place = read(state).place
        self.check_pipeline(state)
        moved, routing.rest = state["world"] != self._world, Rest(state.get("rest", {}))
        if routing.rest.epochs and (moved or self.dealing is None):
            raise CannotMove(
                "This state is from a job that was resumed on another number of ranks. To change that number again, "
                "pass a list with the state of every rank; the error mode must stay as it was."
            )
        if not place.position:
            return False
        resized = moved or state.get("resized", False) or state.get("batch_sizes") != self._batch_sizes
        if self._own_rows_from and not moved and self._is_from_another_rank(state, resized):
            return False  # fresh routers make this rank's rows from the epoch's start, and pass over those before it
        try:
            routing.root.restore(Lap(place.epoch), place.checkpoint, Resume(moved))
        except (TypeError, IndexError, ValueError) as error:
            if isinstance(error, CannotMove):
                if moved and self.dealing:
                    raise CannotMove(f"{error} Or pass a list with the state of every rank.") from None
                raise
            raise ValueError(
                "This state is damaged, or from another error_samples_mode: its marks do not fit the pipeline."
            ) from error
        return resized

    def progress_in(self, state: State) -> Progress:
        """That of a state which has been restored, if it is this rank's."""
        is_mine = (state["world"], state.get("ranks")) == (self._world, self._ranks)
        return state.get("progress") if is_mine else None

    def check_pipeline(self, state: State, any_world: bool = False) -> None:
        """With `any_world`, the ops may differ as they do between one rank and several."""
        one_is_whole = any_world and (max(state["world"], default=1) == 1) != (self.share.ranks == 1)
        if not (one_is_whole and self.dealing and state.get("dealing", {}).get("ops") == self.dealing["ops"]):
            self._check_ops(state["ops"])
        if state["position"] or "rest" in state:
            self._check_code(state.get("code"))

    def _check_ops(self, saved: list[Any]) -> None:
        for (title, hashed), theirs in zip(self._hashes, saved, strict=False):
            if hashed != theirs:
                raise ValueError(
                    f"This state is from another pipeline, or the data has changed: {title} does not match."
                )
        if len(saved) != len(self._hashes):
            raise ValueError("This state is from another pipeline: it has another number of ops.")

    def _check_code(self, saved: Any) -> None:
        """Byte code can be compared only within one version of Python."""
        if not isinstance(saved, list) or saved[:1] != self._code[:1]:
            return
        for (node, hashed), theirs in zip(self._plan.code, saved[1:], strict=False):
            if hashed == theirs:
                continue
            if node.inputs and not node.op.one_to_one:
                raise ValueError(
                    f"This state is from another pipeline: the code of {node.op.title} has changed, and it decides "
                    'which rows there are. If it still keeps the same rows, load the state without its key "code".'
                )
            warn_once(f"The code of {node.op.title} has changed since this state was saved.")

    def _is_from_another_rank(self, state: State, resized: bool) -> bool:
        cause = f"what {self._own_rows_from} gives depends on the rank's own rows"
        if "ranks" not in state:
            warn_once(f"This state does not say which rank saved it, and {cause}. It is exact on that rank alone.")
            return False
        if state["ranks"] == self._ranks:
            return False
        theirs, mine = (", ".join(map(str, ranks)) for ranks in (state["ranks"], self._ranks))
        if resized:
            raise CannotMove(
                f"This state is from rank {theirs}, and cannot move to rank {mine} together with a change of batch "
                f"size or world size: {cause}. Save and load a state on each rank, or use serve()."
            )
        warn_once(
            f"This state is from rank {theirs}, and {cause}, so rank {mine} goes through its epoch again up to that "
            "step. The batches are exact. To resume at once, save and load a state on each rank."
        )
        return True


def read(state: Any) -> Saved:
    """Check a state's form, and say where it stands."""
    if not isinstance(state, dict) or type(version := state.get("version")) is not int:
        raise ValueError("This is not a feedline state: expected the dict that state_dict() returns.")
    if version not in _FIELDS:
        raise ValueError(f"This state has format version {version}; this feedline reads versions 1 to {VERSION}.")
    numbers = all(type(state.get(key)) is int and state[key] >= 0 for key in ("seed", "epoch", "position"))
    others = all(isinstance(state.get(key), kind) for key, kind in _FIELDS[version].items())
    others &= all(isinstance(state.get(key, {}), dict) for key in ("dealing", "rest"))
    others = others and all(type(one) is int for key in ("world", "ranks") for one in state.get(key, ()))
    others = others and all(key.isdecimal() and isinstance(one, dict) for key, one in state.get("rest", {}).items())
    if not (numbers and others and "mark" in state):
        raise ValueError("This state is damaged: a field is missing or has the wrong type.")
    return Saved(state["seed"], Place(state["epoch"], state["position"], copy.deepcopy(state["mark"])))


def _with_rest(epochs: dict[str, Any], first: int) -> State:
    kept = {epoch: rest for epoch, rest in epochs.items() if int(epoch) >= first}
    return {"rest": kept} if kept else {}


def at_start_of(epoch: int, state: State) -> State:
    """A state of the same pipeline and seed, at the start of an epoch. One that was begun starts again in full."""
    rest = _with_rest(state.get("rest", {}), max(epoch, state["epoch"] + (state["position"] > 0)))
    start = {"epoch": epoch, "position": 0, "mark": None, "any_rank": True, "resized": False}
    kept = {key: None if key == "progress" else value for key, value in state.items() if key != "rest"}
    return kept | start | rest
