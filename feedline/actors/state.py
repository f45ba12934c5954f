"""An iterator's state as JSON, and the check that it belongs to a pipeline.

Version 1 has `version`, `seed`, `epoch`, `position` (the rows consumed of that epoch), `mark` (the ops' marks,
nested as the ops are), `world` (the distinct numbers of shards) and `ops` (a hash per op, inputs first).
"""

import copy
import hashlib
from typing import Any, NamedTuple

from feedline.actors.plan.planner import Plan
from feedline.ops.base import CannotMove, Lap, Mark, Resume

VERSION = 1
_MOST_HASHES = 64


class Position(NamedTuple):
    seed: int
    epoch: int
    position: int = 0
    mark: Mark = None


def _hashes(plan: Plan) -> list[tuple[str, str]]:
    """A hash per op. In a very large pipeline, runs of ops share one."""
    ops = plan.fingerprint
    step = -(-len(ops) // _MOST_HASHES)
    runs = [ops[start : start + step] for start in range(0, len(ops), step)]
    return [(run[0][0], hashlib.blake2b(repr([h for _, h in run]).encode(), digest_size=4).hexdigest()) for run in runs]


def save(plan: Plan, at: Position) -> dict[str, Any]:
    return {"version": VERSION, **at._asdict(), "world": plan.world, "ops": [hashed for _, hashed in _hashes(plan)]}


def read(state: Any) -> Position:
    keys = ("seed", "epoch", "position")
    if not isinstance(state, dict) or not isinstance(state.get("version"), int):
        raise ValueError("This is not a feedline state: expected the dict that state_dict() returns.")
    if state["version"] != VERSION:
        raise ValueError(f"This state has format version {state['version']}; this feedline reads version {VERSION}.")
    numbers = all(type(state.get(key)) is int and state[key] >= 0 for key in keys)
    if not numbers or "mark" not in state or not all(isinstance(state.get(key), list) for key in ("world", "ops")):
        raise ValueError("This state is damaged: a field is missing or has the wrong type.")
    return Position(state["seed"], state["epoch"], state["position"], copy.deepcopy(state["mark"]))


def restore(plan: Plan, state: dict[str, Any]) -> None:
    """Set a fresh plan, made with the state's seed, to where the state was saved."""
    at = read(state)
    for (title, hashed), saved in zip(_hashes(plan), state["ops"], strict=False):
        if hashed != saved:
            raise ValueError(f"This state is from another pipeline, or the data has changed: {title} does not match.")
    if len(state["ops"]) != len(_hashes(plan)):
        raise ValueError("This state is from another pipeline: it has another number of ops.")
    if at.position:
        try:
            plan.root.restore(Lap(at.epoch), at.mark, Resume(moved=state["world"] != plan.world))
        except (TypeError, IndexError, ValueError) as error:
            if isinstance(error, CannotMove):
                raise
            raise ValueError("This state is damaged: its marks do not fit the pipeline.") from error
